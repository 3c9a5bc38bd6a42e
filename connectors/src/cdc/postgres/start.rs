//! Connects to the log: prepares the publication and the slot, finds each source's position, and asks for the earliest.

use std::time::Duration;

use itertools::Itertools;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use super::connection::{Family, PostgresConnection, connect};
use super::follower::{LOG, Position, WalFollower};
use super::message::Lsn;
use super::options::Startup;
use super::stream::{PATIENCE, Stream};
use super::{Postgres, publication, slot};
use crate::cdc::database::{Connection, Database, LogRequest, OpenLog, Start, from_json, position_is_lost};
use crate::db::dialect::Dialect;
use crate::db::postgres::wire::Wire;

/// The least time for which the server may be silent. It is while it passes over a large transaction of other tables.
const LEAST_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) fn open_log(requests: &[LogRequest<Postgres>]) -> Result<OpenLog<Postgres>> {
    let first = &*requests[0].database;
    let mut connection = first.connect()?;
    check_server(&mut connection)?;
    let mut wire = connect(first, &[("replication", "database")])
        .map_err(|error| without_replication(error, &connection))?;
    let system = wire.value("IDENTIFY_SYSTEM")?;

    let saved: Vec<Option<Position>> = requests
        .iter()
        .map(|request| request.saved.get(LOG).map(|text| from_json(text)).transpose())
        .try_collect()?;
    let mut families = Vec::new();
    for (request, saved) in requests.iter().zip(&saved) {
        let database = &request.database;
        let own = connection.families(database)?;
        if own.is_empty() && saved.is_none() {
            return Err(database.no_table_matches());
        }
        own.iter().try_for_each(|family| publication::check_identity(family, database, &mut connection))?;
        families.push(own);
    }
    let (fresh, confirmed) =
        prepare(requests, &saved, &families.iter().flatten().collect_vec(), system, &mut connection)?;

    let mut starts = Vec::new();
    let mut earliest = Lsn(u64::MAX);
    for ((request, saved), families) in requests.iter().zip(saved).zip(families) {
        let Postgres { options, confirmable } = &*request.database;
        let lsn = if options.startup == Startup::Committed { confirmed } else { fresh.lsn };
        let position = saved.unwrap_or_else(|| Position { lsn, ..fresh.clone() });
        earliest = earliest.min(position.lsn);
        // A job that starts where its slot stands goes back there even without checkpoints.
        if request.may_go_back || options.startup == Startup::Committed {
            confirmable.await_checkpoints();
        }
        let tables = families.iter().map(Family::listed).collect();
        starts.push(Start {
            follower: WalFollower::new(position, confirmable),
            tables,
            may_have_missed_rows: true,
        });
    }
    start_replication(&mut wire, &fresh, earliest)?;
    let confirmables = requests.iter().map(|request| request.database.confirmable.clone()).collect();
    let stream = Stream::new(wire, confirmables, confirmed, first.options.connect_timeout.max(LEAST_TIMEOUT));
    Ok(OpenLog { stream: Box::new(stream), starts })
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
    requests: &[LogRequest<Postgres>],
    saved: &[Option<Position>],
    families: &[&Family],
    system: String,
    connection: &mut PostgresConnection,
) -> Result<(Position, Lsn)> {
    let options = &requests[0].database.options;
    let named = || requests.iter().map(|request| &request.database.options.slot);
    // A job stays with its slot, whichever of its tables had named that.
    let resumed = saved.iter().flatten().next();
    let slot = resumed.map(|position| &position.slot).or(named().min()).unwrap_or(&options.slot).clone();
    for unused in named().filter(|name| **name != slot).unique().filter(|_| saved.iter().any(Option::is_none))
    {
        warn(format!(
            "the slot `{unused}` is not used, as the job reads all its tables in {} through `{slot}`",
            options.address
        ));
    }
    let confirmed = slot::find(&slot, connection)?;
    saved.iter().flatten().try_for_each(|position| check_position(position, &slot, confirmed, &system))?;

    let publication = match (resumed, &options.publication) {
        (Some(position), _) => position.publication.clone(),
        (None, Some(name)) => name.clone(),
        (None, None) => publication::choose(&slot, families, options.publication_mode, connection)?,
    };
    let has_new_tables = publication::prepare(&publication, families, options.publication_mode, connection)?;
    let confirmed = match confirmed {
        Some(_) if has_new_tables && resumed.is_none() && options.startup == Startup::Committed => {
            return Err(Error::invalid_option(format!("the publication `{publication}` lacked some of the tables where the slot `{slot}` stands"))
                .help("start from a snapshot, with 'scan.startup.mode' = 'initial'; or name the slot's publication in `debezium.publication.name`"));
        }
        Some(confirmed) => {
            // An earlier run may have been killed between publishing a table and this wait.
            if has_new_tables || saved.iter().any(Option::is_none) {
                publication::wait_for_running_transactions(connection, options.connect_timeout)?;
            }
            confirmed
        }
        None => slot::create(&slot, connection)?,
    };
    let lsn = Lsn(connection.log_end()?.byte).max(confirmed);
    Ok((Position { system, slot, publication, lsn, unfinished: None }, confirmed))
}

/// The server would go on from wherever the slot stands, and say nothing of what is missing.
fn check_position(position: &Position, slot: &str, confirmed: Option<Lsn>, system: &str) -> Result<()> {
    let lost = |cause: String, prevention: &str| Err(position_is_lost(cause, prevention));
    let own = &position.slot;
    match confirmed {
        _ if position.system != system => {
            lost("the job has read the log of another cluster".to_owned(), "Check `hostname` first")
        }
        _ if own != slot => lost(
            format!("the job's tables in this database were read through two slots, `{own}` and `{slot}`"),
            "Or give those tables the `hostname` and `username` that they had",
        ),
        None => lost(
            format!("the slot `{slot}`, which has kept the job's log, has gone"),
            "A standby has a slot only if it is told to keep a copy",
        ),
        Some(confirmed) if confirmed > position.lsn => lost(
            format!(
                "the job is at position {}, but the slot `{slot}` has been moved on to {confirmed}",
                position.lsn
            ),
            "A slot serves one job, and only its last few checkpoints",
        ),
        Some(_) => Ok(()),
    }
}

fn start_replication(wire: &mut Wire, of: &Position, start: Lsn) -> Result<()> {
    let publication = Dialect::Postgres.quote(&of.publication).replace('\'', "''");
    let command = format!(
        "START_REPLICATION SLOT \"{}\" LOGICAL {start} (proto_version '1', publication_names '{publication}')",
        of.slot
    );
    wire.start_copy(&command, PATIENCE)
}
