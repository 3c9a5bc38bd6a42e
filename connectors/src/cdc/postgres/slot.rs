//! The replication slot, which keeps the log that a job has yet to read.

use std::time::{Duration, Instant};

use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use super::connection::PostgresConnection;
use super::message::Lsn;
use super::waiting::wait_for_all_writers;
use crate::cdc::saved::position_is_lost;

/// How long the server may take to notice that the slot's last user has gone, as when a job is started again at once.
const RELEASE_TIME: Duration = Duration::from_secs(5);

const TOO_MANY_SLOTS: &str = "53400";

/// Where the slot stands, or `None` if there is none. It fails for one that the job cannot use.
///
/// Its `name` has only letters, digits and underscores.
pub(super) fn find(name: &str, connection: &mut PostgresConnection) -> Result<Option<Lsn>> {
    let query = format!(
        "SELECT active_pid, plugin, database = current_database(), confirmed_flush_lsn, to_jsonb(s) ->> 'wal_status' \
         FROM pg_replication_slots s WHERE slot_name = '{name}'"
    );
    let start = Instant::now();
    loop {
        let row = connection.wire.rows(&query)?.concat();
        let [process, plugin, is_of_database, confirmed, status] = &row[..] else { return Ok(None) };
        let unfit = |problem: &str| {
            Err(Error::invalid_option(format!("the slot `{name}` {problem}")).help(format!(
                "choose another `slot.name`; or if nothing needs this slot, run {}",
                drop_statement(name)
            )))
        };
        if is_of_database != "t" {
            return unfit("is not of this database");
        }
        if plugin != "pgoutput" {
            return unfit(&format!("has the plug-in {plugin}, and Tamias reads only pgoutput"));
        }
        if status == "lost" {
            return Err(position_is_lost(
                format!("the server has deleted the log that the slot `{name}` had kept"),
                &format!("Run {} first, and raise `max_slot_wal_keep_size`", drop_statement(name)),
            ));
        }
        if process.is_empty() {
            return confirmed.parse().map(Some);
        }
        if start.elapsed() >= RELEASE_TIME {
            return Err(Error::new(ErrorKind::Io, format!("the slot `{name}` is in use, by the server's process {process}")).help(format!(
                "give each job a `slot.name` of its own; or if that job has gone, run SELECT pg_terminate_backend({process})"
            )));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Makes the slot, and returns where it stands.
pub(super) fn create(name: &str, connection: &mut PostgresConnection) -> Result<Lsn> {
    wait_for_all_writers(connection)?;
    let created = connection
        .wire
        .value(&format!("SELECT lsn FROM pg_create_logical_replication_slot('{name}', 'pgoutput')"));
    let lsn = created.map_err(|error| match connection.wire.last_state() {
        TOO_MANY_SLOTS => Error::invalid_option(error.message())
            .help("drop one that nothing needs, or run ALTER SYSTEM SET max_replication_slots = 20 and restart the server"),
        _ => connection.needing(error, &format!("ALTER ROLE {} REPLICATION", connection.role)),
    })?;
    warn(format!(
        "the slot `{name}` has been made. The server keeps its log for it even while no job runs, so when it is no longer needed, run {}",
        drop_statement(name)
    ));
    lsn.parse()
}

fn drop_statement(name: &str) -> String {
    format!("SELECT pg_drop_replication_slot('{name}')")
}
