//! The publication, which says whose changes a slot gives, and what each table must be for those to be whole.

use itertools::Itertools;
use postgres_protocol::escape::escape_literal;
use tamias_runtime::{Error, ErrorKind, Result};

use super::Postgres;
use super::catalog::{CatalogTable, SelectedTable};
use super::connection::{PostgresConnection, quoted};
use super::options::PublicationMode;
use super::table::lacks_old_rows;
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
    selected: &SelectedTable,
    database: &Postgres,
    connection: &mut PostgresConnection,
) -> Result<()> {
    if let Some(table) = selected.members().find(|table| !table.is_logged) {
        return Err(Error::invalid_option(format!("{} is UNLOGGED", table.id))
            .help(format!("run ALTER TABLE {} SET LOGGED", quoted(&table.id))));
    }
    let partial = selected.members().filter(|table| table.identity != "f").collect_vec();
    let Some(first) = partial.first() else { return Ok(()) };
    let statements = partial
        .iter()
        .map(|table| format!("ALTER TABLE {} REPLICA IDENTITY FULL", quoted(&table.id)))
        .join("; ");
    if !database.options.is_upsert {
        let help = format!(
            "run {statements}; or set 'changelog-mode' = 'upsert', which needs a declared primary key"
        );
        return Err(lacks_old_rows(&first.id, "").help(help));
    }
    for table in partial {
        let identity = identity_columns(table, connection)?;
        let key = connection
            .describe(&selected.root.id)?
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
    tables: &[&SelectedTable],
    mode: PublicationMode,
    connection: &mut PostgresConnection,
) -> Result<String> {
    let is_complete = !tables.is_empty() && missing_tables(OF_DEBEZIUM, tables, connection)?.is_empty();
    Ok(if is_complete || mode == PublicationMode::Disabled { OF_DEBEZIUM } else { slot }.to_owned())
}

/// Makes the publication or adds tables to it, as far as `mode` allows. Returns whether it has done either.
pub(super) fn prepare(
    name: &str,
    tables: &[&SelectedTable],
    mode: PublicationMode,
    connection: &mut PostgresConnection,
) -> Result<bool> {
    let publication = Dialect::Postgres.quote(name);
    let version: u32 = connection.wire.value("SHOW server_version_num")?.parse().unwrap_or(0);
    let partitioned = tables.iter().find(|selected| selected.root.is_partitioned);
    if let Some(selected) = partitioned.filter(|_| version < VERSION_13) {
        return Err(Error::unsupported(format!(
            "the partitioned table {} before PostgreSQL 13",
            selected.root.id
        ))
        .help("have `table-name` match its partitions, and not the table itself"));
    }
    let query = format!(
        "SELECT to_jsonb(p) ->> 'pubviaroot' FROM pg_publication p WHERE pubname = {}",
        escape_literal(name)
    );
    let via_root = connection.wire.rows(&query)?.concat().pop();
    let missing = missing_tables(name, tables, connection)?
        .into_iter()
        .map(|table| format!("ONLY {}", quoted(table)))
        .join(", ");
    let statement = match via_root {
        Some(via_root) if partitioned.is_some() && via_root != "true" => {
            return Err(Error::invalid_option(format!(
                "the publication `{name}` has the changes of partitions under their own names"
            ))
            .help(format!("run ALTER PUBLICATION {publication} SET (publish_via_partition_root = true)")));
        }
        Some(_) if missing.is_empty() => return check_filters(name, tables, connection).map(|()| false),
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
    if let Some(table) = missing_tables(name, tables, connection)?.first() {
        return Err(Error::invalid_option(format!("the publication `{name}` has the changes of {table} under another table's name"))
            .help("select the partitioned table, or give this source a publication of its own with `debezium.publication.name`"));
    }
    Ok(true)
}

/// Fails if the publication is there, and leaves out a kind of change.
pub(super) fn check_kinds_of_change(
    name: &str,
    needs_truncates: bool,
    connection: &mut PostgresConnection,
) -> Result<()> {
    let query = format!(
        "SELECT pubinsert AND pubupdate AND pubdelete AND (NOT {needs_truncates} OR coalesce(to_jsonb(p) ->> 'pubtruncate', 'true')::bool) \
         FROM pg_publication p WHERE pubname = {}",
        escape_literal(name)
    );
    if connection.wire.value(&query)? != "f" {
        return Ok(());
    }
    Err(Error::invalid_option(format!("the publication `{name}` leaves out some kinds of change")).help(
        format!(
            "run ALTER PUBLICATION {} SET (publish = 'insert, update, delete, truncate')",
            Dialect::Postgres.quote(name)
        ),
    ))
}

pub(super) fn missing_tables<'a>(
    name: &str,
    tables: &[&'a SelectedTable],
    connection: &mut PostgresConnection,
) -> Result<Vec<&'a TableId>> {
    let query = format!(
        "SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = {}",
        escape_literal(name)
    );
    let published: hashbrown::HashSet<_> =
        connection.wire.rows(&query)?.iter().map(|row| TableId::new(&row[0], &row[1])).collect();
    Ok(tables
        .iter()
        .map(|selected| &selected.root.id)
        .filter(|table| !published.contains(*table))
        .unique()
        .collect())
}

/// A filter of rows or columns would hold for the log, and not for the snapshot.
fn check_filters(name: &str, tables: &[&SelectedTable], connection: &mut PostgresConnection) -> Result<()> {
    let query = format!(
        "SELECT prrelid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = {} \
         AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL",
        escape_literal(name)
    );
    let filtered = connection.wire.rows(&query)?.concat();
    match tables.iter().find(|selected| filtered.contains(&selected.root.oid.to_string())) {
        Some(selected) => Err(Error::new(
            ErrorKind::InvalidOption,
            format!("the publication `{name}` has only some rows or columns of {}", selected.root.id),
        )
        .help("give the job a publication of its own, with `debezium.publication.name`")),
        None => Ok(()),
    }
}
