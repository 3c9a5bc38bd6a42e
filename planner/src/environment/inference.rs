//! The columns of the tables that declare none.
//!
//! They are those that a job has saved, so that it resumes as it started. Failing that, the table's connector is asked, once in
//! a session, so that all statements see the same columns. A table that is declared `LIKE` such a table, its model, has the model's
//! columns. They too are found only when it is used.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, PathBuf};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use parking_lot::Mutex;
use tamias_runtime::catalog::CatalogLike;
use tamias_runtime::connector::InferredSchema;
use tamias_runtime::internal::checkpoint::SavedColumns;
use tamias_runtime::internal::graph::{InferredColumn, InferredTable, digest};
use tamias_runtime::internal::options::with_environment;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::internal::{ErrorExt, Missing};
use tamias_runtime::options::{Options, local_path};
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use super::Environment;
use crate::catalog::{Identifier, Object, Path, TableDefinition};
use crate::logical::TableReference;

/// Reads the columns in the checkpoints and savepoints that jobs with these options may start from, the likeliest first.
pub type SavedColumnsReader = fn(&Options) -> Result<Vec<SavedColumns>>;

/// The options beside `path` that say which data a table is, apart from the server that has it.
const ORIGIN_KEYS: [&str; 11] = [
    "connector",
    "catalog-database",
    "catalog-table",
    "topic",
    "topic-pattern",
    "database-name",
    "schema-name",
    "table-name",
    "format",
    "key.format",
    "value.format",
];
/// What the options of formats that do so end with.
const ORIGIN_SUFFIXES: [&str; 3] = [".include", ".schema", ".subject"];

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
    /// The names of the tables to which the statement has given saved columns.
    restored: Mutex<BTreeSet<String>>,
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
        Self { session, jobs: WhoseColumns::AnyJob, saved: OnceLock::new(), restored: Mutex::default() }
    }

    /// The other columns that a statement which is no job could take: the current ones, and those of each job. There are none
    /// unless a job has saved any.
    pub(crate) fn alternatives(&self, options: &Options) -> Vec<WhoseColumns> {
        let all = self.all_saved(options).unwrap_or_default();
        let with_columns = all.iter().filter(|saved| !saved.tables.is_empty()).collect_vec();
        if with_columns.is_empty() {
            return Vec::new();
        }
        let jobs = with_columns.iter().filter_map(|saved| saved.job.as_ref());
        let jobs = jobs.map(|job| WhoseColumns::Writing(job.sinks.iter().cloned().collect()));
        std::iter::once(WhoseColumns::NoJob).chain(jobs).collect()
    }

    /// Adds to the error about a missing column that the job has kept the columns that it started with, if it has.
    pub(crate) fn explained(&self, error: Error) -> Error {
        let restored = self.restored.lock();
        if restored.is_empty() || error.missing() != Some(Missing::Column) {
            return error;
        }
        let tables = restored.iter().map(|name| format!("`{name}`")).join(", ");
        let advice = format!(
            "the job keeps the columns that it started with for {tables}, also when it is rebuilt; to use a new one, declare the table's columns"
        );
        let help = error.help_text().into_iter().chain([advice.as_str()]).join("\n      ");
        error.help(help)
    }

    fn all_saved(&self, options: &Options) -> Result<&[SavedColumns]> {
        let Some(read) = self.session.read_saved else { return Ok(&[]) };
        self.saved.get_or_init(|| read(options)).as_deref().map_err(Error::clone)
    }

    /// What a job has saved of a table, and where. The statement's own job comes before any other.
    fn find_saved(
        &self,
        options: &Options,
        table: &str,
        origin: &str,
    ) -> Result<Option<(&str, &InferredTable)>> {
        if matches!(self.jobs, WhoseColumns::NoJob) {
            return Ok(None);
        }
        let all = self.all_saved(options)?;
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
        let Some((folder, saved)) = self.saved_columns(&table).map_err(|error| in_table(error, id))? else {
            return self.with_current_columns(&table);
        };
        self.inference.restored.lock().insert(id.name.clone());
        let SessionInference { current, restored, .. } = self.inference.session;
        let mut known = [current, restored].into_iter().filter_map(|completions| completions.get(&table));
        if let Some(whole) = known.find(|whole| whole.inferred.as_deref() == Some(&saved)) {
            return Ok(whole);
        }
        tracing::info!("table `{}` has the columns that the job in `{folder}` started with", id.name);
        if table.definition.has_physical_columns() {
            warn_of_changes(&table, &saved, folder);
        }
        restored.add(&table, saved).map_err(|error| in_table(error, id))
    }

    /// As [`with_columns`](Self::with_columns), but a table that lacks a required option stays as it is. Such a table only holds
    /// options for `LIKE` to copy.
    pub(crate) fn with_columns_if_complete(
        &self,
        id: &Identifier,
        declared: Arc<TableDefinition>,
    ) -> Result<Arc<TableDefinition>> {
        match self.with_columns(id, declared.clone()) {
            Err(error) if error.missing() == Some(Missing::Option) => Ok(declared),
            outcome => outcome,
        }
    }

    /// What a job has saved of the table, or else of one of its models, and where.
    fn saved_columns(&self, table: &TableReference) -> Result<Option<(&str, InferredTable)>> {
        let find = |table: &TableReference| {
            self.inference.find_saved(&self.settings.options, &table.id.to_string(), &origin_of(table))
        };
        if let Some((folder, saved)) = find(table)? {
            return Ok(Some((folder, saved.clone())));
        }
        for (index, like) in table.definition.like.iter().enumerate() {
            if let Some((folder, saved)) = find(&self.model(table, index))? {
                return Ok(Some((folder, copied(saved, like, table))));
            }
        }
        Ok(None)
    }

    /// The table with the columns of its first model that can infer any, or else with those of its own data.
    fn with_current_columns(&self, table: &TableReference) -> Result<Arc<TableDefinition>> {
        let current = &self.inference.session.current;
        if let Some(whole) = current.get(table) {
            return Ok(whole);
        }
        let TableDefinition { like, columns, .. } = &*table.definition;
        for (index, like) in like.iter().enumerate() {
            let inferred = match self.own_columns(&self.model(table, index)) {
                Err(error) if error.missing() == Some(Missing::Option) => None,
                outcome => outcome
                    .map_err(|error| error.context(format!("for table `{}`, which is LIKE it", table.id)))?,
            };
            if let Some(inferred) = inferred {
                return current
                    .add(table, copied(&inferred, like, table))
                    .map_err(|error| in_table(error, &table.id));
            }
        }
        // Its models have given it only options, so it is complete if it would be without `LIKE`.
        if !like.is_empty()
            && !columns.is_empty()
            && self.checked_alone(&table.id, TableDefinition::clone(&table.definition)).is_ok()
        {
            return Ok(table.definition.clone());
        }
        match self.current_schema(table)? {
            Some(schema) => current.add(table, as_saved(table, schema)),
            None => without_columns(table).map(|()| table.definition.clone()),
        }
        .map_err(|error| in_table(error, &table.id))
    }

    /// The columns of a `model`'s own data. The session keeps them for the model too, so both tables have the same.
    fn own_columns(&self, model: &TableReference) -> Result<Option<Arc<InferredTable>>> {
        let current = &self.inference.session.current;
        if let Some(whole) = current.get(model) {
            return Ok(whole.inferred.clone());
        }
        let Some(schema) = self.current_schema(model)? else { return Ok(None) };
        let inferred = as_saved(model, schema);
        if self.in_catalog(&model.id).is_some_and(|table| Arc::ptr_eq(&table, &model.definition)) {
            current.add(model, inferred.clone()).map_err(|error| in_table(error, &model.id))?;
        }
        Ok(Some(Arc::new(inferred)))
    }

    /// One of the models of `table`. If that has been altered or dropped since, it is made of the options that it had.
    fn model(&self, table: &TableReference, index: usize) -> TableReference {
        let earlier = &table.definition.like[..index];
        let like = &table.definition.like[index];
        let path = Path { catalog: like.catalog.clone(), database: like.database.clone() };
        let id = Identifier { path, name: like.name.clone() };
        let is_unchanged = |model: &Arc<TableDefinition>| {
            model.awaits_columns()
                && model.properties.options == like.options
                && model.like.iter().map(|like| &like.options).eq(earlier.iter().map(|like| &like.options))
        };
        let definition = self.in_catalog(&id).filter(is_unchanged).unwrap_or_else(|| {
            let mut model =
                TableDefinition { like: earlier.to_vec(), ..TableDefinition::clone(&table.definition) };
            model.properties.options.clone_from(&like.options);
            Arc::new(model)
        });
        TableReference { id, definition, hinted: Options::default() }
    }

    fn in_catalog(&self, id: &Identifier) -> Option<Arc<TableDefinition>> {
        match self.catalogs.find(id).ok()??.object {
            Object::Table(table) => Some(table),
            Object::View(_) => None,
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

fn in_table(error: Error, id: &Identifier) -> Error {
    error.without_position().context(format!("in table `{id}`"))
}

/// Warns if the columns that a catalog has for `table` are no longer those that a job has `saved`.
fn warn_of_changes(table: &TableReference, saved: &InferredTable, folder: &str) {
    let current = as_saved(table, table.definition.schema());
    let only_in = |own: &InferredTable, other: &InferredTable| {
        let columns = own.columns.iter().filter(|column| !other.columns.contains(column));
        columns.take(10).map(|column| format!("`{}` {}", column.name, column.data_type)).join(", ")
    };
    let sides = [("the table", only_in(&current, saved)), ("the job", only_in(saved, &current))];
    let differences = sides.iter().filter(|(_, columns)| !columns.is_empty());
    let differences = differences.map(|(side, columns)| format!("only {side} has {columns}")).join("; ");
    if !differences.is_empty() {
        warn(format!(
            "table `{}` has changed since the job in `{folder}` started: {differences}. The job keeps its columns, so it reads no \
             new one and rounds to the old types; to give it others, declare the table with its columns",
            table.id.name
        ));
    }
}

/// A digest of the options that say which data the table and its models are.
fn origin_of(table: &TableReference) -> String {
    let mut parts = Vec::new();
    let written =
        table.definition.like.iter().map(|like| &like.options).chain([&table.definition.properties.options]);
    for options in written {
        let resolved = |(key, value): (&str, &str)| {
            (key.to_owned(), with_environment(key, value).unwrap_or_else(|_| value.to_owned()))
        };
        let options = options.iter().map(resolved).collect::<Options>().without_secrets();
        for (key, value) in options.iter() {
            if key == "path" {
                parts.extend([key.to_owned(), plain_path(value)]);
            } else if ORIGIN_KEYS.contains(&key) || ORIGIN_SUFFIXES.iter().any(|suffix| key.ends_with(suffix))
            {
                parts.extend([key.to_owned(), value.to_owned()]);
            }
        }
        let url = options.text("url").and_then(|url| url.split('?').next());
        let database = url.and_then(|url| url.rsplit('/').next());
        parts.extend(database.map(str::to_owned));
    }
    digest(parts.iter().map(String::as_str))
}

/// One spelling for `in`, `./in` and `in/`, and for `/in` and `file:///in`.
fn plain_path(written: &str) -> String {
    let path = local_path(written).unwrap_or_else(|_| written.into());
    path.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>().display().to_string()
}

/// The columns of a `model` as those of the `table` that is `like` it.
fn copied(model: &InferredTable, like: &CatalogLike, table: &TableReference) -> InferredTable {
    let mut copy = InferredTable { table: table.id.to_string(), origin: origin_of(table), ..model.clone() };
    if like.excludes_constraints {
        copy.primary_key.clear();
    }
    if like.excludes_partitions {
        copy.partition_keys.clear();
    }
    copy
}

fn as_saved(table: &TableReference, schema: InferredSchema) -> InferredTable {
    let column = |field: Field| InferredColumn { data_type: field.ty.to_string(), name: field.name };
    InferredTable {
        table: table.id.to_string(),
        origin: origin_of(table),
        columns: schema.columns.into_iter().map(column).collect(),
        primary_key: schema.primary_key,
        partition_keys: schema.partition_keys,
    }
}
