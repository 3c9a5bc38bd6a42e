//! Connects to the binary log: finds each source's position, checks that the server still has it, and asks for the earliest.

use std::sync::Arc;

use itertools::Itertools;
use mysql::BinlogRequest;
use mysql::prelude::Queryable;
use mysql_common::packets::Sid;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use super::MySql;
use super::connection::{MySqlConnection, log_in};
use super::definitions::{Definition, Definitions};
use super::events::Transaction;
use super::follower::BinlogFollower;
use super::gtid::Gtids;
use super::options::Startup;
use super::position::{FileOffset, LOG, Position};
use super::server::{LogFile, Server, error, first_text, gtids, mariadb_snapshot};
use super::stream::Stream;
use crate::cdc::database::{Connection, Database, ListedTable, LogRequest, OpenLog, Seen, Start};
use crate::cdc::saved::{from_json, position_is_lost};

/// The numbers from which a job without `server-id` draws one. They are far from those that people choose.
const RANDOM_SERVER_IDS: std::ops::Range<u32> = 1 << 30..1 << 31;

/// What MariaDB must be told, for it to send its own kinds of event.
const KNOWS_MARIADB_GTIDS: &str = "SET @mariadb_slave_capability = 4";

pub(super) fn open_log(requests: &[LogRequest<MySql>]) -> Result<OpenLog<MySql>> {
    let first = &requests[0].database;
    let mut connection = first.connect()?;
    connection.server.check_settings(&mut connection.conn)?;
    let mut starts = Vec::new();
    let mut positions = Vec::new();
    for request in requests {
        request.database.samples.lock().clear();
        let (position, start) = start_of(request, &mut connection)?;
        positions.push(position);
        starts.push(start);
    }
    let MySqlConnection { mut conn, server, .. } = connection;
    let files = server.log_files(&mut conn)?;
    let own_id = requests.iter().find_map(|request| request.database.options.server_id);
    let own_id = own_id.unwrap_or_else(|| rand::random_range(RANDOM_SERVER_IDS));
    if own_id == server.id {
        return Err(Error::invalid_option(format!(
            "`server-id` is {own_id}, which is that of the server itself"
        ))
        .help("choose another, or leave the option out to get a random one"));
    }

    let mut conn = log_in(&first.options.for_log)?;
    if Server::new(&mut conn)?.identity() != server.identity() {
        return Err(Error::new(ErrorKind::Io, "two connections have reached different servers"));
    }
    let heartbeat = requests
        .iter()
        .map(|request| request.database.options.heartbeat)
        .min()
        .unwrap_or_default()
        .as_nanos();
    let session = format!(
        "SET @master_heartbeat_period = {heartbeat}, @source_heartbeat_period = {heartbeat}, net_write_timeout = 86400"
    );
    conn.query_drop(session).map_err(error)?;
    conn.query_drop(KNOWS_MARIADB_GTIDS).map_err(error)?;
    let request = BinlogRequest::new(own_id);
    let offset = positions.iter().map(|position| position.offset).min().flatten();
    let gtids = positions
        .iter()
        .map(|position| position.gtids.clone())
        .reduce(|a, b| Some(a?.earlier(&b?)))
        .flatten();
    let request = match (gtids, offset) {
        (Some(gtids), _) if !server.is_mariadb() => request.with_use_gtid(true).with_sids(sids(&gtids)?),
        (Some(gtids), None) => {
            conn.query_drop(format!("SET @slave_connect_state = '{}'", gtids.to_connect_state()))
                .map_err(error)?;
            request
        }
        _ => {
            let offset = offset.unwrap_or(start_of_log(&files));
            let file = files
                .iter()
                .find(|file| file.end.file == offset.file)
                .ok_or_else(|| purged(offset, &server))?;
            request.with_filename(file.name.clone().into_bytes()).with_pos(offset.byte)
        }
    };
    let events = conn.get_binlog_stream(request).map_err(|cause| server.log_error(cause))?;
    Ok(OpenLog { stream: Box::new(Stream::new(events, server, own_id, files)), starts })
}

fn start_of(
    request: &LogRequest<MySql>,
    connection: &mut MySqlConnection,
) -> Result<(Position, Start<MySql>)> {
    let database = &request.database;
    let saved: Option<Position> = request.saved.get(LOG).map(|text| from_json(text)).transpose()?;
    let selection = database.options.selection();
    let has_new_selection = saved.as_ref().is_none_or(|position| position.selection != selection);
    let mut definitions = Definitions::restore(&request.saved)?;
    let (mut position, tables) = match saved {
        Some(position) => (position, connection.list_tables(database)?),
        None => first_position(database, connection, &mut definitions)?,
    };
    position.selection = selection;
    let earlier_server = position.server.clone();
    fit_to_server(&mut position, connection)?;
    if position.server != earlier_server {
        tracing::info!(
            "the server has changed from {earlier_server} to {}, so its log is found by GTIDs",
            position.server
        );
    }
    if has_new_selection {
        for ListedTable { id, .. } in &tables {
            if definitions.get(id).is_none() {
                definitions.set(
                    id,
                    connection.define(id)?.map(|current| Definition { is_from_later: true, ..current }),
                );
            }
        }
        check_that_changes_are_logged(&tables, connection)?;
    }
    definitions.asked_at = Some(connection.end_of_log()?);
    // Without GTIDs, the snapshot itself gives those transactions time.
    if request.is_in_snapshot && connection.server.has_gtids() {
        check_that_position_is_visible(&position, connection)?;
    }
    let follower = BinlogFollower::new(connection.server.clone(), position.clone(), definitions);
    Ok((position, Start { follower, events: Vec::new(), tables, may_have_missed_rows: has_new_selection }))
}

/// Where a source starts afresh, and its tables. It also finds their `definitions`.
fn first_position(
    database: &Arc<MySql>,
    connection: &mut MySqlConnection,
    definitions: &mut Definitions,
) -> Result<(Position, Vec<ListedTable>)> {
    let mut before = None;
    loop {
        let position = position_of_startup(&database.options.startup, connection)?;
        let tables = connection.list_tables(database)?;
        let found: Vec<_> = tables
            .iter()
            .map(|table| Ok::<_, Error>((table.id.clone(), connection.define(&table.id)?)))
            .try_collect()?;
        let is_from_later = !matches!(database.options.startup, Startup::Now);
        // They hold at the position if they were the same before it and after it.
        if is_from_later || before.as_ref() == Some(&found) {
            for (table, definition) in found {
                definitions
                    .set(&table, definition.map(|definition| Definition { is_from_later, ..definition }));
            }
            return Ok((position, tables));
        }
        before = Some(found);
    }
}

fn position_of_startup(startup: &Startup, connection: &mut MySqlConnection) -> Result<Position> {
    let MySqlConnection { conn, server, .. } = connection;
    let mut position = Position { server: server.identity().to_owned(), ..Position::default() };
    match startup {
        Startup::Now if server.is_mariadb() => {
            let (file, offset) = mariadb_snapshot(conn)?;
            let query = format!("SELECT BINLOG_GTID_POS(X'{}', {})", hex::encode(file), offset.byte);
            position.gtids = Some(gtids(conn, &query)?);
            position.offset = Some(offset);
        }
        Startup::Now if server.has_gtids() => {
            position.gtids = Some(gtids(conn, "SELECT @@global.gtid_executed")?)
        }
        Startup::Now => position.offset = Some(server.log_status(conn)?.end),
        Startup::Earliest => position.offset = Some(start_of_log(&server.log_files(conn)?)),
        Startup::Time(millis) => {
            position.offset = Some(start_of_log(&server.log_files(conn)?));
            position.not_before = Some(millis.div_euclid(1000));
        }
        Startup::File { name, byte } => {
            let offset = FileOffset::new(name, FileOffset::FIRST_BYTE.max((*byte).into()));
            let error = || {
                Error::invalid_option(format!("'{name}' is not the name of a binary log"))
                    .help("SHOW BINARY LOGS lists them")
            };
            position.offset = Some(offset.ok_or_else(error)?);
        }
        Startup::After(_) if !server.has_gtids() => {
            return Err(Error::invalid_option(
                "the job is to start at a set of GTIDs, but the server's `gtid_mode` is not ON",
            )
            .help("give a file and a position instead"));
        }
        Startup::After(gtids) => position.gtids = Some(gtids.clone()),
    }
    Ok(position)
}

/// Leaves of a position what means something on this server, and fails if the server cannot go on from there.
fn fit_to_server(position: &mut Position, connection: &mut MySqlConnection) -> Result<()> {
    let MySqlConnection { conn, server, .. } = connection;
    position.gtids.take_if(|_| !server.has_gtids());
    if position.server != server.identity() {
        if position.gtids.is_none() {
            return Err(position_is_lost(
                format!(
                    "the job has read the log of another server, {}, and has no GTIDs by which to go on here",
                    position.server
                ),
                "A job can move to a replica if both have `gtid_mode = ON`",
            ));
        }
        position.server = server.identity().to_owned();
        position.offset = None;
    }
    let files = server.log_files(conn)?;
    let is_in_log =
        |offset: &FileOffset| files.iter().any(|file| file.end.file == offset.file && *offset <= file.end);
    if let Some(offset) = position.offset.take_if(|offset| !is_in_log(offset))
        && position.gtids.is_none()
    {
        return Err(purged(offset, server));
    }
    let Some(own) = position.gtids.as_ref().filter(|_| !server.is_mariadb()) else { return Ok(()) };
    let gone = gtids(conn, "SELECT @@global.gtid_purged")?.without(own);
    if !gone.is_empty() {
        return Err(position_is_lost(
            format!("the server has purged transactions that the job has not read: {gone}"),
            server.keep_logs_longer(),
        ));
    }
    // A replica may catch up.
    match own.without(&gtids(conn, "SELECT @@global.gtid_executed")?) {
        lacking if lacking.is_empty() => Ok(()),
        lacking => Err(Error::new(
            ErrorKind::Io,
            format!("the server lacks transactions that the job has read: {lacking}"),
        )),
    }
}

/// A transaction may be in the log for long before it is committed, if it waits for a replica.
fn check_that_position_is_visible(position: &Position, connection: &mut MySqlConnection) -> Result<()> {
    let view = connection.view()?;
    let last = position
        .offset
        .map(|end| Transaction { start: FileOffset { byte: end.byte.saturating_sub(1), ..end }, gtid: None });
    let unfinished =
        position.unfinished.iter().map(|own| Transaction { start: own.start, gtid: own.gtid.clone() });
    if last.into_iter().chain(unfinished).all(|transaction| view(&transaction) == Seen::Yes) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Io, "the server has yet to commit a transaction that the job has read"))
}

fn check_that_changes_are_logged(tables: &[ListedTable], connection: &mut MySqlConnection) -> Result<()> {
    let status = connection.server.log_status(&mut connection.conn)?;
    for database in tables.iter().map(|table| table.id.schema.as_str()).unique() {
        let has = |list: &str| list.split(',').any(|name| name.eq_ignore_ascii_case(database));
        let is_logged = if status.only_databases.is_empty() {
            !has(&status.ignored_databases)
        } else {
            has(&status.only_databases)
        };
        if !is_logged {
            return Err(Error::invalid_option(format!(
                "the server leaves the database `{database}` out of its log"
            ))
            .help("restart it without `binlog_do_db` and `binlog_ignore_db` in its configuration"));
        }
    }
    let logs_cascades = first_text(
        &mut connection.conn,
        "SHOW VARIABLES WHERE Variable_name = 'innodb_native_foreign_keys' AND Value = 'OFF'",
    )?;
    if logs_cascades.is_empty() {
        for table in
            connection.tables_with_cascades()?.iter().filter(|id| tables.iter().any(|table| table.id == **id))
        {
            warn(format!(
                "{table} has a foreign key with CASCADE or SET NULL. The log lacks the changes that this makes, and so will the job"
            ));
        }
    }
    Ok(())
}

fn start_of_log(files: &[LogFile]) -> FileOffset {
    FileOffset { file: files.first().map_or(0, |file| file.end.file), byte: FileOffset::FIRST_BYTE }
}

fn purged(offset: FileOffset, server: &Server) -> Error {
    let FileOffset { file, byte } = offset;
    let cause = format!(
        "the job is at position {byte} of the binary log number {file}, which the server has purged or never had"
    );
    position_is_lost(cause, server.keep_logs_longer())
}

fn sids(gtids: &Gtids) -> Result<Vec<Sid<'static>>> {
    let sid = |part: String| {
        part.parse().map_err(|_| Error::invalid_option(format!("'{part}' is not a set of MySQL's GTIDs")))
    };
    gtids.parts().map(sid).collect()
}
