//! A session, and the stream environment that may lie beneath one.

mod table;

use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::ffi_stream::RecordBatchStreamReader;
use arrow_pyarrow::FromPyArrow;
use pyo3::prelude::*;
use tamias_table_api::internal::{
    Embedding, ProgramData, StreamExecutionEnvironmentExt, TableEnvironmentExt, record_batch,
};
use tamias_table_api::time::TimeZone;
use tamias_table_api::types::{Field, arrow_schema};
use tamias_table_api::{
    ChangeBatch, EnvironmentSettings, Error, Result, StreamExecutionEnvironment, StreamTableEnvironment,
    Table, TableEnvironment,
};

pub(crate) use self::table::{Query, Statements};
use crate::columns::{column_of, columns_of_schema};
use crate::error::OrRaise;
use crate::feed::{Feed, changes_of_rows, changes_of_stream, check_inserts, in_parts, refusal};
use crate::functions;
use crate::interpreter::interruptibly;
use crate::job::{Job, watch};
use crate::output::{print, start_logging};
use crate::result::{Answer, execute};
use crate::types::{columns_of, row_type};

/// The settings beneath a session, and the job that its statement sets attach to.
#[pyclass(frozen, module = "tamias._engine")]
pub(crate) struct StreamEnvironment(StreamExecutionEnvironment);

#[pymethods]
impl StreamEnvironment {
    #[new]
    fn new() -> Self {
        start_logging();
        Self(StreamExecutionEnvironment::get_execution_environment())
    }

    fn set_option(&self, py: Python<'_>, key: &str, value: &str) -> PyResult<()> {
        py.detach(|| self.0.config().set(key, value).map(drop)).or_raise(py)
    }

    fn option(&self, py: Python<'_>, key: &str) -> Option<String> {
        py.detach(|| self.0.config().get(key))
    }

    /// Starts what has been attached, as one job.
    fn execute(&self, py: Python<'_>, name: String) -> PyResult<Job> {
        let stream = self.0.clone();
        interruptibly(py, move || stream.execute_async(&name).map(Job))
    }
}

/// A `TableEnvironment`.
#[pyclass(frozen, skip_from_py_object, module = "tamias._engine")]
#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) tables: TableEnvironment,
    on_stream: Option<StreamTableEnvironment>,
    _in_use: Arc<()>,
}

impl Session {
    pub(crate) fn of(tables: TableEnvironment, on_stream: Option<StreamTableEnvironment>) -> Self {
        tamias::internal::prepare_allocator();
        tables.wrap_function_loader(functions::loader);
        Self { _in_use: watch(tables.engine()), tables, on_stream }
    }

    pub(crate) fn zone(&self, py: Python<'_>) -> PyResult<TimeZone> {
        py.detach(|| self.tables.time_zone()).or_raise(py)
    }

    fn query(
        &self,
        py: Python<'_>,
        make: impl FnOnce(&TableEnvironment) -> Result<Table> + Send + 'static,
    ) -> PyResult<Query> {
        let session = self.clone();
        interruptibly(py, move || Ok(Query { table: make(&session.tables)?, session }))
    }

    /// The columns of `schema`. Those of a key that is declared are NOT NULL.
    fn declared_columns(
        &self,
        py: Python<'_>,
        schema: &str,
        declare: &Option<String>,
    ) -> PyResult<Vec<Field>> {
        let columns = columns_of(schema).or_raise(py)?;
        if declare.is_none() {
            return Ok(columns);
        }
        let count = columns.len();
        let empty = self.table_of_changes(py, columns, declare.clone(), &[])?;
        Ok(empty.table.schema()[..count].to_vec())
    }

    fn table_of_changes(
        &self,
        py: Python<'_>,
        columns: Vec<Field>,
        declare: Option<String>,
        batches: &[ChangeBatch],
    ) -> PyResult<Query> {
        let data = ProgramData::Batches(batches.iter().flat_map(in_parts).collect());
        self.query(py, move |tables| tables.table_of(&columns, declare.as_deref(), data))
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python<'_>,
        options: Vec<(String, String)>,
        catalog: &str,
        database: &str,
        stream: Option<&StreamEnvironment>,
    ) -> PyResult<Self> {
        let create = || {
            let settings = settings_of(&options)?
                .with_built_in_catalog_name(catalog)
                .with_built_in_database_name(database);
            let on_stream = stream.map(|stream| StreamTableEnvironment::create(&stream.0, settings.clone()));
            let tables = on_stream.as_deref().cloned().unwrap_or_else(|| TableEnvironment::create(settings));
            tables.redirect_print(print);
            Ok(Self::of(tables, on_stream))
        };
        py.detach(create).or_raise(py)
    }

    fn set_option(&self, py: Python<'_>, key: &str, value: &str) -> PyResult<()> {
        py.detach(|| self.tables.config().set(key, value).map(drop)).or_raise(py)
    }

    fn reset_option(&self, py: Python<'_>, key: &str) {
        py.detach(|| self.tables.config().reset(key));
    }

    fn options(&self, py: Python<'_>) -> Vec<(String, String)> {
        py.detach(|| {
            self.tables.options().iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
        })
    }

    fn zone_name(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.zone(py)?.to_string())
    }

    fn execute_sql(&self, py: Python<'_>, statement: String) -> PyResult<Answer> {
        let tables = self.tables.clone();
        execute(py, move || tables.execute_sql(&statement)).map(Answer::from)
    }

    fn explain_sql(&self, py: Python<'_>, statement: String) -> PyResult<String> {
        let tables = self.tables.clone();
        interruptibly(py, move || tables.explain_sql(&statement))
    }

    fn sql_query(&self, py: Python<'_>, query: String) -> PyResult<Query> {
        self.query(py, move |tables| tables.sql_query(&query))
    }

    fn table_at(&self, py: Python<'_>, path: String) -> PyResult<Query> {
        self.query(py, move |tables| tables.from_path(&path))
    }

    /// A table of Python's own rows. Here and below, `schema` is a `ROW` type as SQL text.
    fn table_of_rows(
        &self,
        py: Python<'_>,
        rows: Vec<Bound<'_, PyAny>>,
        schema: &str,
        declare: Option<String>,
    ) -> PyResult<Query> {
        let columns = self.declared_columns(py, schema, &declare)?;
        let changes = changes_of_rows(py, &rows, 0, &columns, self.zone(py)?).or_raise(py)?;
        check_inserts(&changes, 0).or_raise(py)?;
        self.table_of_changes(py, columns, declare, &[changes])
    }

    /// A table whose columns are each an Arrow array, or a list of Python's values.
    fn table_of_columns(
        &self,
        py: Python<'_>,
        values: Vec<Bound<'_, PyAny>>,
        schema: &str,
        declare: Option<String>,
    ) -> PyResult<Query> {
        let columns = self.declared_columns(py, schema, &declare)?;
        let zone = self.zone(py)?;
        let array = |(values, column): (_, &Field)| {
            column_of(values, &column.ty, zone)
                .map_err(|fault| refusal(py, &format!("in `{}`", column.name), fault))
        };
        let arrays = values.iter().zip(&columns).map(array).collect::<Result<Vec<_>>>().or_raise(py)?;
        let rows = arrays.first().map_or(0, |array| array.len());
        let batch = record_batch(arrow_schema(&columns), arrays, rows).or_raise(py)?;
        self.table_of_changes(py, columns, declare, &[batch.into()])
    }

    /// A table of anything with `__arrow_c_stream__`. `schema_for` is given that stream's own `RowType`.
    fn table_of_stream(
        &self,
        data: &Bound<'_, PyAny>,
        schema_for: &Bound<'_, PyAny>,
        by_name: bool,
        declare: Option<String>,
    ) -> PyResult<Query> {
        let py = data.py();
        let stream = RecordBatchStreamReader::from_pyarrow_bound(data)?;
        let own = columns_of_schema(&stream.schema()).or_raise(py)?;
        let schema: String = schema_for.call1((row_type(py, &own)?,))?.extract()?;
        let columns = self.declared_columns(py, &schema, &declare)?;
        let batches = changes_of_stream(py, stream, &columns, by_name, self.zone(py)?)?;
        self.table_of_changes(py, columns, declare, &batches)
    }

    /// An unbounded table of what a `tamias.table._feed.Feed` gives.
    fn table_of_feed(
        &self,
        py: Python<'_>,
        feed: Py<PyAny>,
        schema: &str,
        declare: Option<String>,
        updates: bool,
    ) -> PyResult<Query> {
        let columns = self.declared_columns(py, schema, &declare)?;
        let source = Arc::new(Feed { feed, columns: columns.clone(), zone: self.zone(py)?, updates });
        self.query(py, move |tables| {
            tables.table_of(&columns, declare.as_deref(), ProgramData::Source(source))
        })
    }

    fn create_temporary_view(&self, py: Python<'_>, path: String, query: &Query) -> PyResult<()> {
        let tables = self.tables.clone();
        let table = query.table.clone();
        interruptibly(py, move || tables.create_temporary_view(&path, &table))
    }

    /// Adds a function that `udf`, `udtf` or `udaf` has made.
    pub(crate) fn create_function(
        &self,
        path: String,
        is_system: bool,
        function: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let py = function.py();
        let tables = self.tables.clone();
        let config = tables.config().clone();
        let function = functions::registered(function, config)?;
        interruptibly(py, move || tables.create_hosted_function(&path, is_system, function))
    }

    fn statements(&self) -> Statements {
        let set = self
            .on_stream
            .as_ref()
            .map_or_else(|| self.tables.create_statement_set(), StreamTableEnvironment::create_statement_set);
        Statements::new(self.clone(), set)
    }
}

pub(crate) fn settings_of(options: &[(String, String)]) -> Result<EnvironmentSettings, Error> {
    start_logging();
    options
        .iter()
        .try_fold(EnvironmentSettings::default(), |settings, (key, value)| settings.with_option(key, value))
}

/// A name such as `db.orders` with each part in quotes, so that it is safe within a statement.
#[pyfunction]
pub(crate) fn quote_path(py: Python<'_>, path: &str) -> PyResult<String> {
    tamias_table_api::internal::quote_path(path).or_raise(py)
}
