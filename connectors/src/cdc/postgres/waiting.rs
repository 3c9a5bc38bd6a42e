//! Waiting for other sessions' transactions, with a warning that says whose they are.

use std::time::{Duration, Instant};

use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::warnings::warn;

use super::catalog::SelectedTable;
use super::connection::PostgresConnection;

const PAUSE: Duration = Duration::from_millis(20);

/// A longer wait gets a warning.
const SILENT_WAIT: Duration = Duration::from_secs(3);

/// Waits for the transactions that are writing a table now, so that a snapshot sees them.
///
/// The slot may not tell of those: one may have begun before its table was published, or be in the log and wait for a standby.
pub(super) fn wait_for_writers_of(
    table: &SelectedTable,
    cancel: &CancelToken,
    connection: &mut PostgresConnection,
) -> Result<()> {
    let oids = table.members().map(|table| table.oid).join(",");
    let condition = format!(
        "mode = 'RowExclusiveLock' AND relation = ANY ('{{{oids}}}') AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    );
    wait_for_locks(&condition, &format!("the snapshot of {}", table.root.id), cancel, connection)
}

/// Waits for all transactions that have written anything. Making a slot would wait for them too, but in silence.
pub(super) fn wait_for_all_writers(connection: &mut PostgresConnection) -> Result<()> {
    wait_for_locks(
        "locktype = 'transactionid' AND granted",
        "a new slot",
        &CancelToken::default(),
        connection,
    )
}

fn wait_for_locks(
    condition: &str,
    waiter: &str,
    cancel: &CancelToken,
    connection: &mut PostgresConnection,
) -> Result<()> {
    let query = format!("SELECT DISTINCT virtualtransaction, pid FROM pg_locks WHERE {condition}");
    let mut holders = connection.wire.rows(&query)?;
    let mut warning_due = Some(Instant::now() + SILENT_WAIT);
    while let Some([_, process]) = holders.first().map(Vec::as_slice) {
        if warning_due.take_if(|due| *due <= Instant::now()).is_some() {
            warn(format!(
                "{waiter} waits for the transaction of the server's process {process}; SELECT pg_terminate_backend({process}) would end it"
            ));
        }
        cancel.sleep(PAUSE)?;
        let now = connection.wire.rows(&query)?;
        holders.retain(|holder| now.contains(holder));
    }
    Ok(())
}
