//! Tables in an older spelling. The connectors know what that means today; this file asks them.

use std::sync::Arc;

use sqlparser::ast::Ident;
use tamias_runtime::Result;
use tamias_runtime::internal::ConnectorRegistryExt;
use tamias_runtime::internal::connector::KEY_FROM_QUERY;
use tamias_runtime::internal::warnings::{muted, warn};
use tamias_runtime::types::quote_identifier;

use super::describe::{table_clauses, table_elements};
use crate::binder::BoundInsert;
use crate::catalog::{Identifier, TableDefinition};
use crate::environment::Environment;
use crate::parser::PrimaryKey;
use crate::stream::StreamPlan;

/// The name of a primary key that a table has taken from the query that writes it.
const KEY_OF_QUERY: &str = "PK_of_query";

impl Environment<'_> {
    /// The table in today's terms. If those differ from the table's own, a warning has its DDL.
    pub(super) fn modernized(&self, id: &Identifier, table: TableDefinition) -> Result<TableDefinition> {
        let Some(migration) = self.connectors.migration() else { return Ok(table) };
        if !migration.is_outdated(&table.properties.options) {
            return Ok(table);
        }
        let older = table.to_stored();
        let mut stored = older.clone();
        migration.modernize(&mut stored);
        if stored == older {
            return Ok(table);
        }
        let table = TableDefinition::from_stored(&stored)?;
        let elements = table_elements(&table).join(", ");
        let columns = if elements.is_empty() { elements } else { format!(" ({elements})") };
        let clauses = table_clauses(&table, &table.properties.options.without_secrets());
        // A log has one line for each warning.
        let clauses = clauses.replace("(\n  ", "(").replace(",\n  ", ", ").replace("\n)\n", ")");
        let name = quote_identifier(&id.name);
        let ddl = format!("CREATE TABLE {name}{columns} {}", clauses.replace("\nWITH (", " WITH ("));
        warn(format!("table {name} has options of Flink 1.11 or before, and is taken as: {ddl}"));
        Ok(table)
    }

    /// Gives a table that [asks for it](KEY_FROM_QUERY) the key of the query that writes it. Its columns may still be NULL.
    ///
    /// A query that cannot be lowered has no key here. Its error comes when its job is planned.
    pub(super) fn with_key_from_query(&self, mut insert: BoundInsert) -> BoundInsert {
        let table = &insert.table;
        if table.definition.primary_key.is_some() || table.options().get(&KEY_FROM_QUERY) != Ok(true) {
            return insert;
        }
        let fields = insert.rows.fields();
        let physical = table.definition.physical_fields().len();
        let keys = muted(|| StreamPlan::query_keys(self, &insert.rows.plan)).unwrap_or_default();
        let usable =
            keys.into_iter().filter(|key| !key.is_empty() && key.iter().all(|column| *column < physical));
        let sorted = usable.map(|mut key| {
            key.sort_unstable();
            key
        });
        // Flink took the shortest key, with its columns in the table's order.
        if let Some(key) = sorted.min_by_key(|key| (key.len(), key.clone())) {
            let columns = key.iter().map(|column| Ident::new(&fields[*column].name)).collect();
            let key = PrimaryKey { name: Some(KEY_OF_QUERY.to_owned()), columns };
            Arc::make_mut(&mut insert.table.definition).primary_key = Some(key);
        }
        insert
    }
}

/// `table` as it was before [`Environment::with_key_from_query`].
pub(super) fn without_key_of_query(table: &Arc<TableDefinition>) -> Arc<TableDefinition> {
    let mut table = table.clone();
    if table.primary_key.as_ref().is_some_and(|key| key.name.as_deref() == Some(KEY_OF_QUERY)) {
        Arc::make_mut(&mut table).primary_key = None;
    }
    table
}
