//! Connects to the log: prepares the publication and the slot, finds each source's position, and asks for the earliest.

use std::time::Duration;

use itertools::Itertools;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use super::catalog::SelectedTable;
use super::connection::{PostgresConnection, connect};
use super::follower::WalFollower;
use super::known_tables::{KnownTables, watch};
use super::message::Lsn;
use super::options::Startup;
use super::position::{LOG, Position, ServerLog};
use super::stream::{PATIENCE, Stream, StreamSettings};
use super::{Postgres, publication, slot};
use crate::cdc::database::{Connection, Database, LogRequest, OpenLog, Start};
use crate::cdc::saved::{from_json, position_is_lost};
use crate::db::dialect::Dialect;
use crate::db::postgres::wire::Wire;

/// The least time for which the server may be silent. It is while it passes over a large transaction of other tables.
const LEAST_TIMEOUT: Duration = Duration::from_secs(120);

/// What is known of one of the sources that share the connection.
struct Source<'a> {
    request: &'a LogRequest<Postgres>,
    /// It is `None` if the source starts afresh.
    position: Option<Position>,
    known: KnownTables,
    selected: Vec<SelectedTable>,
}

pub(super) fn open_log(requests: &[LogRequest<Postgres>]) -> Result<OpenLog<Postgres>> {
    let first = &*requests[0].database;
    let mut connection = first.connect()?;
    check_server(&mut connection)?;
    let mut wire = connect(first, &[("replication", "database")])
        .map_err(|error| without_replication(error, &connection))?;
    let log = ServerLog::identify(&mut wire)?;
    let sources: Vec<_> =
        requests.iter().map(|request| Source::new(request, &mut connection)).try_collect()?;
    let (fresh, confirmed) = prepare(&sources, &log, &mut connection)?;

    let mut starts = Vec::new();
    let mut all_selected = Vec::new();
    let mut earliest = Lsn(u64::MAX);
    for Source { request, position, known, selected } in sources {
        let Postgres { options, confirmable } = &*request.database;
        let lsn = if options.startup == Startup::Committed { confirmed } else { fresh.lsn };
        let patterns = [options.schemas.text.clone(), options.tables.text.clone()];
        let has_new_patterns = position.as_ref().is_none_or(|position| position.patterns != patterns);
        let position = position.unwrap_or_else(|| Position { lsn, ..fresh.clone() });
        let position = Position { timeline: log.timeline, patterns, ..position };
        earliest = earliest.min(position.lsn);
        // A job that starts where its slot stands goes back there even without checkpoints.
        if request.may_go_back || options.startup == Startup::Committed {
            confirmable.await_checkpoints();
        }
        let (known, events) = known.updated(&selected, has_new_patterns);
        let tables = selected.iter().map(SelectedTable::listed).collect();
        starts.push(Start {
            follower: WalFollower::new(position, known, confirmable),
            events,
            tables,
            may_have_missed_rows: true,
        });
        all_selected.push(selected);
    }
    let databases = requests.iter().map(|request| request.database.clone()).collect_vec();
    let settings = StreamSettings {
        confirmables: databases.iter().map(|database| database.confirmable.clone()).collect(),
        domains: connection.domains()?,
        timeout: first.options.connect_timeout.max(LEAST_TIMEOUT),
        have_tables_changed: watch(databases, &all_selected)?,
    };
    start_replication(&mut wire, &fresh, earliest)?;
    Ok(OpenLog { stream: Box::new(Stream::new(wire, confirmed, settings)), starts })
}

impl<'a> Source<'a> {
    fn new(request: &'a LogRequest<Postgres>, connection: &mut PostgresConnection) -> Result<Self> {
        let database = &request.database;
        let position = request.saved.get(LOG).map(|text| from_json(text)).transpose()?;
        let selected = connection.selected_tables(database)?;
        if selected.is_empty() && position.is_none() {
            return Err(database.no_table_matches());
        }
        let source =
            Self { request, position, known: KnownTables::restore(&request.saved, database)?, selected };
        // A table that is being read fails only at a change that lacks its old row.
        for table in source.selected.iter().filter(|table| !source.knows(table)) {
            publication::check_identity(table, database, connection)?;
        }
        Ok(source)
    }

    fn knows(&self, table: &SelectedTable) -> bool {
        self.known.name_of(table.root.oid).is_some()
    }
}

fn check_server(connection: &mut PostgresConnection) -> Result<()> {
    match connection.wire.value("SHOW wal_level")?.as_str() {
        "logical" => Ok(()),
        level => Err(Error::invalid_option(format!("the server's `wal_level` is {level}"))
            .help("as an administrator, run ALTER SYSTEM SET wal_level = logical, and restart the server")),
    }
}

/// The error for a connection that has failed only because it was one for replication.
fn without_replication(error: Error, connection: &PostgresConnection) -> Error {
    match error.kind() {
        ErrorKind::Io if error.message().contains("max_wal_senders") => error
            .help("as an administrator, run ALTER SYSTEM SET max_wal_senders = 20, and restart the server"),
        ErrorKind::Io => error,
        _ => Error::invalid_option(error.message())
            .help(format!("as an administrator, run ALTER ROLE {} REPLICATION", connection.role)),
    }
}

/// Sees to the publication and the slot. Returns the position of a source that starts now, and where the slot stands.
fn prepare(
    sources: &[Source<'_>],
    log: &ServerLog,
    connection: &mut PostgresConnection,
) -> Result<(Position, Lsn)> {
    let options = &sources[0].request.database.options;
    let resumed = sources.iter().find_map(|source| source.position.as_ref());
    let slot = choose_slot(sources, resumed);
    let confirmed = slot::find(&slot, connection)?;
    sources
        .iter()
        .flat_map(|source| &source.position)
        .try_for_each(|position| position.check(log, &slot, confirmed))?;

    let tables = sources.iter().flat_map(|source| &source.selected).collect_vec();
    let publication = match (resumed, &options.publication) {
        (Some(position), _) => position.publication.clone(),
        (None, Some(name)) => name.clone(),
        (None, None) => publication::choose(&slot, &tables, options.publication_mode, connection)?,
    };
    let known = sources
        .iter()
        .flat_map(|source| source.selected.iter().filter(|table| source.knows(table)))
        .collect_vec();
    if let Some(table) = publication::missing_tables(&publication, &known, connection)?.first() {
        let cause = format!(
            "{table} has been taken out of the publication `{publication}`, so the log lacks its changes"
        );
        return Err(position_is_lost(cause, "A publication must stay as it is while a job reads it"));
    }
    let needs_truncates = sources.iter().any(|source| !source.request.database.options.skips_truncates);
    publication::check_kinds_of_change(&publication, needs_truncates, connection)?;
    let has_new_tables = publication::prepare(&publication, &tables, options.publication_mode, connection)?;
    let confirmed = match confirmed {
        Some(_) if has_new_tables && resumed.is_none() && options.startup == Startup::Committed => {
            return Err(Error::invalid_option(format!("the publication `{publication}` lacked some of the tables where the slot `{slot}` stands"))
                .help("start from a snapshot, with 'scan.startup.mode' = 'initial'; or name the slot's publication in `debezium.publication.name`"));
        }
        Some(confirmed) => confirmed,
        None => slot::create(&slot, connection)?,
    };
    let lsn = Lsn(connection.log_end()?.byte).max(confirmed);
    let ServerLog { system, timeline, .. } = log;
    let patterns = Default::default();
    Ok((
        Position {
            system: system.clone(),
            timeline: *timeline,
            slot,
            publication,
            patterns,
            lsn,
            unfinished: None,
        },
        confirmed,
    ))
}

/// A job stays with its slot, whichever of its tables had named that.
fn choose_slot(sources: &[Source<'_>], resumed: Option<&Position>) -> String {
    let named = sources.iter().map(|source| &source.request.database.options.slot).min();
    let slot = resumed.map(|position| &position.slot).or(named).cloned().unwrap_or_default();
    for source in sources.iter().filter(|source| source.position.is_none()) {
        let options = &source.request.database.options;
        if options.slot != slot {
            warn(format!(
                "the slot `{}` is not used, as the job reads all its tables in {} through `{slot}`",
                options.slot, options.address
            ));
        }
    }
    slot
}

fn start_replication(wire: &mut Wire, of: &Position, start: Lsn) -> Result<()> {
    let publication = Dialect::Postgres.quote(&of.publication).replace('\'', "''");
    let command = format!(
        "START_REPLICATION SLOT \"{}\" LOGICAL {start} (proto_version '1', publication_names '{publication}')",
        of.slot
    );
    wire.start_copy(&command, PATIENCE)
}
