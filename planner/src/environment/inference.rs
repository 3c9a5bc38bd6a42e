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
    /// The tables with the columns that their connectors or catalogs gave.
    current: Completions,
    /// The tables with other columns, which jobs have saved.
    restored: Completions,
}

/// What one statement knows of them.
pub(crate) struct Inference<'a> {
    session: &'a SessionInference,
    pub(crate) jobs: WhoseColumns,
    /// It is read when the statement first needs it.
    saved: OnceLock<Result<Vec<SavedColumns>>>,
}

/// The jobs whose saved columns a statement takes.
pub(crate) enum WhoseColumns {
    /// The statement is no job, and may serve any.
    AnyJob,
    /// The statement is a job that writes the tables of these full names. A query writes none.
    Writing(Vec<String>),
    NoJob,
}

/// Each table with its columns. While a table stays the same, a job's scans of it share a source.
#[derive(Default)]
struct Completions(Mutex<BTreeMap<Identifier, Completion>>);

struct Completion {
    /// The table as its catalog has it.
    declared: Arc<TableDefinition>,
    whole: Arc<TableDefinition>,
}

impl Completions {
    fn get(&self, table: &TableReference) -> Option<Arc<TableDefinition>> {
        let all = self.0.lock();
        let known = all.get(&table.id).filter(|known| Arc::ptr_eq(&known.declared, &table.definition))?;
        Some(known.whole.clone())
    }

    fn add(&self, table: &TableReference, inferred: InferredTable) -> Result<Arc<TableDefinition>> {
        let declared = table.definition.clone();
        let whole = Arc::new(declared.with_inferred(Arc::new(inferred))?);
        self.0.lock().insert(table.id.clone(), Completion { declared, whole: whole.clone() });
        Ok(whole)
    }
}

impl<'a> Inference<'a> {
    pub(crate) fn new(session: &'a SessionInference) -> Self {
        Self { session, jobs: WhoseColumns::AnyJob, saved: OnceLock::new() }
    }

    /// Whether the statement has come across any saved columns.
    pub(crate) fn has_found_saved(&self) -> bool {
        matches!(self.saved.get(), Some(Ok(all)) if all.iter().any(|saved| !saved.tables.is_empty()))
    }

    /// What a job has saved of a table, and where. The statement's own job comes before any other.
    fn find_saved(
        &self,
        options: &Options,
        table: &str,
        origin: &str,
    ) -> Result<Option<(&str, &InferredTable)>> {
        let (Some(read), WhoseColumns::AnyJob | WhoseColumns::Writing(_)) =
            (self.session.read_saved, &self.jobs)
        else {
            return Ok(None);
        };
        let all = self.saved.get_or_init(|| read(options)).as_ref().map_err(Error::clone)?;
        let is_own = |saved: &SavedColumns| match (&self.jobs, &saved.job) {
            (WhoseColumns::Writing(sinks), Some(job)) => sinks.iter().any(|sink| job.sinks.contains(sink)),
            (jobs, _) => matches!(jobs, WhoseColumns::AnyJob),
        };
        let found = all.iter().filter(|saved| saved.is_chosen || is_own(saved)).filter_map(|saved| {
            Some((saved, saved.tables.iter().find(|known| known.table == table && known.origin == origin)?))
        });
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
        let table = TableReference { id: id.clone(), definition: declared, hinted: Options::default() };
        let in_table = |error: Error| error.without_position().context(format!("in table `{id}`"));
        let SessionInference { current, restored, .. } = self.inference.session;
        let origin = origin_of(&table.options());
        let saved =
            self.inference.find_saved(&self.settings.options, &id.to_string(), &origin).map_err(in_table)?;
        if let Some((folder, saved)) = saved {
            let mut known = [current, restored].into_iter().filter_map(|completions| completions.get(&table));
            if let Some(whole) = known.find(|whole| whole.inferred.as_deref() == Some(saved)) {
                return Ok(whole);
            }
            tracing::info!("table `{}` has the columns that the job in `{folder}` started with", id.name);
            return restored.add(&table, saved.clone()).map_err(in_table);
        }
        if let Some(whole) = current.get(&table) {
            return Ok(whole);
        }
        match self.current_schema(&table)? {
            Some(schema) => current.add(&table, as_saved(id, origin, schema)).map_err(in_table),
            None => without_columns(&table).map(|()| table.definition).map_err(in_table),
        }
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
    let url = options.text("url").and_then(|url| url.split('?').next());
    let database = url.and_then(|url| url.rsplit('/').next());
    digest(options.iter().filter(|(key, _)| is_of_origin(key)).flat_map(<[&str; 2]>::from).chain(database))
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
