//! The columns of a CDC table that is declared without any.

use tamias_runtime::Result;
use tamias_runtime::connector::InferredSchema;

use super::database::{Connection, Database, TableId};

/// Those of the tables that the source selects, which `describe` gives one by one.
///
/// Shards give each column that any of them has, and no primary key, as their keys need not be unique together.
pub(super) fn infer<D: Database>(
    database: &D,
    connection: &mut D::Connection,
    mut describe: impl FnMut(&mut D::Connection, &TableId) -> Result<InferredSchema>,
) -> Result<InferredSchema> {
    let mut tables: Vec<_> = connection.list_tables(database)?.into_iter().map(|table| table.id).collect();
    tables.sort();
    let (first, shards) = tables.split_first().ok_or_else(|| database.no_table_matches())?;
    let mut schema = describe(connection, first)?;
    for shard in shards {
        schema.primary_key.clear();
        for column in describe(connection, shard)?.columns {
            if !schema.columns.iter().any(|known| known.name == column.name) {
                schema.columns.push(column);
            }
        }
    }
    // A column that is NOT NULL today may be altered or dropped while the job runs.
    for column in schema.columns.iter_mut().filter(|column| !schema.primary_key.contains(&column.name)) {
        column.ty.nullable = true;
    }
    Ok(schema)
}
