//! The publication, which says whose changes a slot gives, and what each table must be for those to be whole.

use std::time::Duration;

use itertools::Itertools;
use postgres_protocol::escape::escape_literal;
use tamias_runtime::{Error, ErrorKind, Result};

use super::Postgres;
use super::connection::{CatalogTable, Family, PostgresConnection, quoted};
use super::follower::lacks_old_rows;
use super::options::PublicationMode;
use crate::cdc::binding::find;
use crate::cdc::database::{Connection, TableId};
use crate::db::dialect::Dialect;

/// The one that Flink CDC makes, unless it is told another name.
const OF_DEBEZIUM: &str = "dbz_publication";

/// The first version that can publish the changes of partitions as those of their table.
const VERSION_13: u32 = 130_000;

/// Fails unless the log has all that the source needs of each change to a table.
///
/// It comes before the table is published, since the server then refuses to change one without a replica identity.
pub(super) fn check_identity(
    family: &Family,
    database: &Postgres,
    connection: &mut PostgresConnection,
) -> Result<()> {
    if let Some(table) = family.members().find(|table| !table.is_logged) {
        return Err(Error::invalid_option(format!("{} is UNLOGGED", table.id))
            .help(format!("run ALTER TABLE {} SET LOGGED", quoted(&table.id))));
    }
    let partial = family.members().filter(|table| table.identity != "f").collect_vec();
    let Some(first) = partial.first() else { return Ok(()) };
    let statements = partial
        .iter()
        .map(|table| format!("ALTER TABLE {} REPLICA IDENTITY FULL", quoted(&table.id)))
        .join("; ");
    if !database.options.is_upsert {
        let help =
            format!("run {statements}; or declare its primary key and set 'changelog-mode' = 'upsert'");
        return Err(lacks_old_rows(&first.id, "").help(help));
    }
    for table in partial {
        let identity = identity_columns(table, connection)?;
        let key = connection
            .describe(&family.root.id)?
            .map(|root| root.key_columns().map(|column| column.name.clone()).collect_vec());
        let mut needed = database.options.key.iter().chain(key.iter().flatten());
        if let Some(column) = needed.find(|name| find(&identity, name).is_none()) {
            return Err(Error::invalid_option(format!(
                "the log does not say which `{column}` a deleted row of {} had",
                table.id
            ))
            .help(format!("run {statements}; or declare the primary key that the table has")));
        }
    }
    Ok(())
}

fn identity_columns(table: &CatalogTable, connection: &mut PostgresConnection) -> Result<Vec<String>> {
    let index = match table.identity.as_str() {
        "d" => "indisprimary AND indimmediate",
        "i" => "indisreplident",
        _ => return Ok(Vec::new()),
    };
    let query = format!(
        "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) WHERE indrelid = {} AND {index}",
        table.oid
    );
    Ok(connection.wire.rows(&query)?.concat())
}

/// The publication for a job that starts afresh and names none: Flink CDC's if that has all the tables, or else its own.
pub(super) fn choose(
    slot: &str,
    families: &[&Family],
    mode: PublicationMode,
    connection: &mut PostgresConnection,
) -> Result<String> {
    let is_complete = !families.is_empty() && missing_tables(OF_DEBEZIUM, families, connection)?.is_empty();
    Ok(if is_complete || mode == PublicationMode::Disabled { OF_DEBEZIUM } else { slot }.to_owned())
}

/// Makes the publication or adds tables to it, as far as `mode` allows. Returns whether it has done either.
pub(super) fn prepare(
    name: &str,
    families: &[&Family],
    mode: PublicationMode,
    connection: &mut PostgresConnection,
) -> Result<bool> {
    let publication = Dialect::Postgres.quote(name);
    let version: u32 = connection.wire.value("SHOW server_version_num")?.parse().unwrap_or(0);
    let partitioned = families.iter().find(|family| family.root.is_partitioned);
    if let Some(family) = partitioned.filter(|_| version < VERSION_13) {
        return Err(Error::unsupported(format!(
            "the partitioned table {} before PostgreSQL 13",
            family.root.id
        ))
        .help("have `table-name` match its partitions, and not the table itself"));
    }
    let settings = format!(
        "SELECT pubinsert AND pubupdate AND pubdelete, to_jsonb(p) ->> 'pubviaroot' FROM pg_publication p WHERE pubname = {}",
        escape_literal(name)
    );
    let settings = connection.wire.rows(&settings)?.pop();
    let missing = missing_tables(name, families, connection)?
        .into_iter()
        .map(|table| format!("ONLY {}", quoted(table)))
        .join(", ");
    let statement = match settings.as_deref() {
        Some([has_all_changes, _]) if has_all_changes != "t" => {
            return Err(Error::invalid_option(format!(
                "the publication `{name}` leaves out some kinds of change"
            ))
            .help(format!(
                "run ALTER PUBLICATION {publication} SET (publish = 'insert, update, delete, truncate')"
            )));
        }
        Some([_, via_root]) if partitioned.is_some() && via_root != "true" => {
            return Err(Error::invalid_option(format!(
                "the publication `{name}` has the changes of partitions under their own names"
            ))
            .help(format!("run ALTER PUBLICATION {publication} SET (publish_via_partition_root = true)")));
        }
        Some(_) if missing.is_empty() => return check_filters(name, families, connection).map(|()| false),
        Some(_) => format!("ALTER PUBLICATION {publication} ADD TABLE {missing}"),
        None => {
            let tables = match mode {
                PublicationMode::AllTables => " FOR ALL TABLES".to_owned(),
                _ if missing.is_empty() => String::new(),
                _ => format!(" FOR TABLE {missing}"),
            };
            let via_root =
                if version >= VERSION_13 { " WITH (publish_via_partition_root = true)" } else { "" };
            format!("CREATE PUBLICATION {publication}{tables}{via_root}")
        }
    };
    if mode == PublicationMode::Disabled {
        return Err(Error::invalid_option(format!(
            "there is no publication `{name}` that has all the tables"
        ))
        .help(format!("run {statement}")));
    }
    connection.wire.rows(&statement).map_err(|error| connection.needing(error, &statement))?;
    if let Some(table) = missing_tables(name, families, connection)?.first() {
        return Err(Error::invalid_option(format!("the publication `{name}` has the changes of {table} under another table's name"))
            .help("select the partitioned table, or give this source a publication of its own with `debezium.publication.name`"));
    }
    Ok(true)
}

/// A transaction that began before a table was published may have changed it, which the slot will not tell.
pub(super) fn wait_for_running_transactions(
    connection: &mut PostgresConnection,
    timeout: Duration,
) -> Result<()> {
    const PAUSE: Duration = Duration::from_millis(50);
    let next = connection.wire.value("SELECT txid_current()")?;
    let start = std::time::Instant::now();
    let mut has_warned = false;
    while connection.wire.value(&format!("SELECT txid_snapshot_xmin(txid_current_snapshot()) > {next}"))?
        != "t"
    {
        if start.elapsed() > timeout && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(
                "a job waits for the transactions to end that began before its tables were published"
            );
        }
        std::thread::sleep(PAUSE);
    }
    Ok(())
}

fn missing_tables<'a>(
    name: &str,
    families: &[&'a Family],
    connection: &mut PostgresConnection,
) -> Result<Vec<&'a TableId>> {
    let query = format!(
        "SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = {}",
        escape_literal(name)
    );
    let published: hashbrown::HashSet<_> =
        connection.wire.rows(&query)?.iter().map(|row| TableId::new(&row[0], &row[1])).collect();
    Ok(families
        .iter()
        .map(|family| &family.root.id)
        .filter(|table| !published.contains(*table))
        .unique()
        .collect())
}

/// A filter of rows or columns would hold for the log, and not for the snapshot.
fn check_filters(name: &str, families: &[&Family], connection: &mut PostgresConnection) -> Result<()> {
    let query = format!(
        "SELECT prrelid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = {} \
         AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL",
        escape_literal(name)
    );
    let filtered = connection.wire.rows(&query)?.concat();
    match families.iter().find(|family| filtered.contains(&family.root.oid)) {
        Some(family) => Err(Error::new(
            ErrorKind::InvalidOption,
            format!("the publication `{name}` has only some rows or columns of {}", family.root.id),
        )
        .help("give the job a publication of its own, with `debezium.publication.name`")),
        None => Ok(()),
    }
}
