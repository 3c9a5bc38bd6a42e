//! A script's jobs under a test's control, as in `tamias test`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tamias_table_api::internal::{TestEnvironmentExt, Variables, with_variables};
use tamias_table_api::testing::{TestEnvironment, TextRow};
use tamias_table_api::types::Field;
use tamias_table_api::{Error, Result, Row, split_script};

use crate::error::OrRaise;
use crate::interpreter::Worker;
use crate::result::{KINDS, kind_number};
use crate::session::{Session, settings_of};
use crate::values::Converter;

/// A `TestEnvironment`. Its jobs all run on one thread, so that each of their functions is opened once.
#[pyclass(frozen, module = "tamias._engine")]
pub(crate) struct TestSession {
    test: Arc<Mutex<TestEnvironment>>,
    variables: Arc<Variables>,
    session: Session,
    worker: Worker,
}

impl TestSession {
    fn with_test<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut TestEnvironment) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let test = self.test.clone();
        self.worker.run(py, move || work(&mut test.lock()), || {})
    }
}

#[pymethods]
impl TestSession {
    #[new]
    fn new(
        py: Python<'_>,
        options: Vec<(String, String)>,
        variables: Vec<(String, String)>,
        env: BTreeMap<String, String>,
    ) -> PyResult<Self> {
        let create = || {
            let test = TestEnvironment::create(with_variables(&env, || settings_of(&options))?, env)?;
            Ok(Self {
                session: Session::of(test.session().clone(), None),
                test: Arc::new(Mutex::new(test)),
                variables: Arc::new(Variables::new(variables)?),
                worker: Worker::start()?,
            })
        };
        py.detach(create).or_raise(py)
    }

    fn create_function(&self, name: String, function: &Bound<'_, PyAny>) -> PyResult<()> {
        self.session.create_function(name, true, function)
    }

    /// Executes each statement of a script. `origin` is what messages call that.
    fn execute_script(&self, py: Python<'_>, script: String, origin: String) -> PyResult<()> {
        let variables = self.variables.clone();
        self.with_test(py, move |test| {
            let script = variables.fill_script(&script)?;
            split_script(&script).into_iter().try_for_each(|statement| {
                test.execute_sql(statement.text).map_err(|error| {
                    error.in_script(&script, statement.start).context(format!("in {origin}"))
                })
            })
        })
    }

    /// Has the jobs read `rows`, each of which is the value of its `RowKind` and its cells as text.
    fn add_rows(
        &self,
        py: Python<'_>,
        table: String,
        columns: Vec<String>,
        rows: Vec<(usize, Vec<Option<String>>)>,
    ) -> PyResult<()> {
        let rows: Vec<TextRow> = rows
            .into_iter()
            .zip(1..)
            .map(|((kind, cells), line)| TextRow::new(line, KINDS.get(kind).copied(), cells))
            .collect();
        self.with_test(py, move |test| {
            test.add_rows(&table, "the given rows", &columns, &rows).and_then(|()| test.run())
        })
    }

    fn add_file(&self, py: Python<'_>, table: String, path: PathBuf, format: Option<String>) -> PyResult<()> {
        self.with_test(py, move |test| {
            test.add_file(&table, &path, format.as_deref()).and_then(|()| test.run())
        })
    }

    fn advance_watermark(&self, py: Python<'_>, table: String, to: String) -> PyResult<()> {
        self.with_test(py, move |test| test.run().and_then(|()| test.advance_watermark(&table, &to)))
    }

    fn advance_clock(&self, py: Python<'_>, by: Duration) -> PyResult<()> {
        self.with_test(py, move |test| test.advance_clock(by))
    }

    fn set_clock(&self, py: Python<'_>, to: String) -> PyResult<()> {
        self.with_test(py, move |test| test.set_clock(&to))
    }

    fn end_input(&self, py: Python<'_>) -> PyResult<()> {
        self.with_test(py, TestEnvironment::end_input)
    }

    /// The `Row`s that a table holds, or else all its changes.
    fn written<'py>(
        &self,
        py: Python<'py>,
        table: String,
        has_changes: bool,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (columns, rows): (Vec<Field>, Vec<Row>) = self.with_test(py, move |test| {
            Ok((
                test.columns(&table)?,
                if has_changes { test.changelog(&table)? } else { test.contents(&table)? },
            ))
        })?;
        let converter = Converter { py, zone: self.session.zone(py)?, shows_names: true };
        let mut converted = Vec::new();
        for row in rows {
            let array = |column| {
                Ok(row
                    .value(column)
                    .ok_or_else(|| Error::internal("a test's row lacks a value"))?
                    .to_array()?)
            };
            let arrays = (0..columns.len()).map(array).collect::<Result<Vec<_>>>().or_raise(py)?;
            converted.extend(converter.rows(&arrays, &columns, Some(vec![kind_number(row.kind())]))?);
        }
        Ok(converted)
    }
}
