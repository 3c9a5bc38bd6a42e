//! The columns of the tables that declare none.
//!
//! They are those that a job has saved, so that it resumes as it started. Failing that, the table's connector is asked, once in
//! a session, so that all statements see the same columns.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tamias_runtime::connector::InferredSchema;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::internal::checkpoint::SavedColumns;
use tamias_runtime::internal::graph::{InferredColumn, InferredTable, digest};
use tamias_runtime::options::Options;
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use super::Environment;
use crate::catalog::{Identifier, TableDefinition};
use crate::logical::TableReference;

/// Reads the columns in the checkpoints and savepoints that jobs with these options may start from, the likeliest first.
pub type SavedColumnsReader = fn(&Options) -> Result<Vec<SavedColumns>>;

/// The options that say which data a table is, apart from the server that has it.
const ORIGIN_KEYS: [&str; 9] = [
    "connector",
    "path",
    "topic",
    "topic-pattern",
    "database-name",
    "schema-name",
    "table-name",
    "format",
    "value.format",
];

/// What a session knows of such tables.
#[derive(Default)]
pub(crate) struct SessionInference {
    pub(crate) read_saved: Option<SavedColumnsReader>,
    tables: Mutex<BTreeMap<Identifier, Completed>>,
}

/// What one statement knows of them.
pub(crate) struct Inference<'a> {
    session: &'a SessionInference,
    /// The full names of the tables that the statement writes.
    pub(crate) sinks: Vec<String>,
    /// It is read when the statement first needs it.
    saved: OnceLock<Result<Vec<SavedColumns>>>,
}

/// A table as its catalog has it, and with its columns. While both stay the same, a job's scans of it share a source.
struct Completed {
    declared: Arc<TableDefinition>,
    whole: Arc<TableDefinition>,
}

impl<'a> Inference<'a> {
    pub(crate) fn new(session: &'a SessionInference) -> Self {
        Self { session, sinks: Vec::new(), saved: OnceLock::new() }
    }

    /// What a job has saved of a table, and where. The statement's own job comes before any other.
    fn find_saved(
        &self,
        options: &Options,
        table: &str,
        origin: &str,
    ) -> Result<Option<(&str, &InferredTable)>> {
        let Some(read) = self.session.read_saved else { return Ok(None) };
        let all = self.saved.get_or_init(|| read(options)).as_ref().map_err(Error::clone)?;
        let found = all.iter().filter_map(|saved| {
            Some((saved, saved.tables.iter().find(|known| known.table == table && known.origin == origin)?))
        });
        let is_own = |saved: &SavedColumns| {
            saved.job.as_ref().is_some_and(|job| self.sinks.iter().any(|sink| job.sinks.contains(sink)))
        };
        let best = found.min_by_key(|(saved, _)| !is_own(saved));
        Ok(best.map(|(saved, table)| (saved.folder.as_str(), table)))
    }
}

impl Environment<'_> {
    /// The table `id` with all its columns. It stays as it is `declared` if it has its own, or if its connector cannot tell any.
    pub(crate) fn with_columns(
        &self,
        id: &Identifier,
        declared: Arc<TableDefinition>,
    ) -> Result<Arc<TableDefinition>> {
        if !declared.is_inferred {
            return Ok(declared);
        }
        let table =
            TableReference { id: id.clone(), definition: declared.clone(), hinted: Options::default() };
        let in_table = |error: Error| error.without_position().context(format!("in table `{id}`"));
        let origin = origin_of(&table.options());
        let saved =
            self.inference.find_saved(&self.settings.options, &id.to_string(), &origin).map_err(in_table)?;

        let mut tables = self.inference.session.tables.lock();
        let known = tables.get(id).filter(|known| Arc::ptr_eq(&known.declared, &declared));
        if let Some(Completed { whole, .. }) = known
            && saved.is_none_or(|(_, saved)| whole.inferred.as_deref() == Some(saved))
        {
            return Ok(whole.clone());
        }
        let inferred = match saved {
            Some((folder, saved)) => {
                tracing::info!("table `{}` has the columns that the job in `{folder}` started with", id.name);
                saved.clone()
            }
            None => match self.current_schema(&table)? {
                Some(schema) => as_saved(id, origin, schema),
                None => return without_columns(&table).map(|()| declared).map_err(in_table),
            },
        };
        let whole = Arc::new(declared.with_inferred(Arc::new(inferred)).map_err(in_table)?);
        tables.insert(id.clone(), Completed { declared, whole: whole.clone() });
        Ok(whole)
    }

    /// As [`with_columns`](Self::with_columns), but a table that lacks a required option stays as it is. Such a table only holds
    /// options for `LIKE` to copy.
    pub(crate) fn with_columns_if_complete(
        &self,
        id: &Identifier,
        declared: Arc<TableDefinition>,
    ) -> Result<Arc<TableDefinition>> {
        match self.with_columns(id, declared.clone()) {
            Err(error) if lacks_option(&error) => Ok(declared),
            outcome => outcome,
        }
    }

    /// What the table's catalog or its connector says now.
    fn current_schema(&self, table: &TableReference) -> Result<Option<InferredSchema>> {
        if table.definition.has_physical_columns() {
            return Ok(Some(table.definition.schema()));
        }
        // A connector that only Flink has may still run the table on a cluster.
        if table.options().text("connector").is_none_or(|connector| self.connectors.get(connector).is_err()) {
            return Ok(None);
        }
        table.ask(self.connectors, &self.settings, |factory, table| {
            factory.infer_schema(table).map_err(|error| {
                error.context("while inferring the table's columns").or_help("declare the table's columns")
            })
        })
    }
}

/// Fails if a table whose columns cannot be inferred has a key on them.
fn without_columns(table: &TableReference) -> Result<()> {
    TableDefinition::clone(&table.definition)
        .validated()
        .map(drop)
        .map_err(|error| error.help("declare the table's columns, as its connector cannot infer them"))
}

fn lacks_option(error: &Error) -> bool {
    error.message().starts_with("the required option")
}

fn origin_of(options: &Options) -> String {
    let options = options.without_secrets();
    let is_of_origin = |key: &str| ORIGIN_KEYS.contains(&key) || key.ends_with(".include");
    digest(options.iter().filter(|(key, _)| is_of_origin(key)).flat_map(<[&str; 2]>::from))
}

fn as_saved(id: &Identifier, origin: String, schema: InferredSchema) -> InferredTable {
    let column = |field: Field| InferredColumn { data_type: field.ty.to_string(), name: field.name };
    InferredTable {
        table: id.to_string(),
        origin,
        columns: schema.columns.into_iter().map(column).collect(),
        primary_key: schema.primary_key,
        partition_keys: schema.partition_keys,
    }
}
