//! Queries as values, and statement sets.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tamias_table_api::{Result, StatementSet, Table, TableResult};

use super::Session;
use crate::columns::Layout;
use crate::interpreter::interruptibly;
use crate::result::{Answer, execute};
use crate::stream::{ArrowStream, Content};
use crate::types::row_type;

/// A `Table`.
#[pyclass(frozen, module = "tamias._engine")]
pub(crate) struct Query {
    pub(crate) session: Session,
    pub(crate) table: Table,
}

impl Query {
    fn start(&self, py: Python<'_>) -> PyResult<TableResult> {
        let table = self.table.clone();
        execute(py, move || table.execute())
    }
}

#[pymethods]
impl Query {
    fn row_type<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        row_type(py, self.table.schema())
    }

    fn execute(&self, py: Python<'_>) -> PyResult<Answer> {
        self.start(py).map(Answer::from)
    }

    fn execute_insert(&self, py: Python<'_>, path: String, overwrites: bool) -> PyResult<Answer> {
        let table = self.table.clone();
        let insert = move || {
            if overwrites { table.execute_insert_overwrite(&path) } else { table.execute_insert(&path) }
        };
        execute(py, insert).map(Answer::from)
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        let table = self.table.clone();
        interruptibly(py, move || table.explain())
    }

    /// Its rows. Each reading of them runs the query.
    fn stream(&self, py: Python<'_>, keeps_views: bool) -> PyResult<ArrowStream> {
        let layout = Layout { zone: self.session.zone(py)?, keeps_views };
        let query = Self { session: self.session.clone(), table: self.table.clone() };
        let start = move |py: Python<'_>| query.start(py);
        Ok(ArrowStream::of_query(self.table.schema(), layout, Content::Rows, Arc::new(start)))
    }
}

/// A `StatementSet`.
#[pyclass(frozen, module = "tamias._engine")]
pub(crate) struct Statements {
    _session: Session,
    set: Arc<Mutex<StatementSet>>,
}

impl Statements {
    pub(crate) fn new(session: Session, set: StatementSet) -> Self {
        Self { _session: session, set: Arc::new(Mutex::new(set)) }
    }

    fn with_set<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut StatementSet) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let set = self.set.clone();
        interruptibly(py, move || work(&mut set.lock()))
    }
}

#[pymethods]
impl Statements {
    fn add_insert_sql(&self, py: Python<'_>, statement: String) -> PyResult<()> {
        self.with_set(py, move |set| set.add_insert_sql(&statement).map(drop))
    }

    fn add_insert(&self, py: Python<'_>, path: String, query: &Query, overwrites: bool) -> PyResult<()> {
        let table = query.table.clone();
        self.with_set(py, move |set| match overwrites {
            true => set.add_insert_overwrite(&path, &table).map(drop),
            false => set.add_insert(&path, &table).map(drop),
        })
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        self.with_set(py, |set| set.explain())
    }

    fn attach(&self, py: Python<'_>) -> PyResult<()> {
        self.with_set(py, StatementSet::attach_as_data_stream)
    }

    fn execute(&self, py: Python<'_>) -> PyResult<Answer> {
        let set = self.set.clone();
        execute(py, move || set.lock().execute()).map(Answer::from)
    }
}
