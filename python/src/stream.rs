//! Rows for another library, through Arrow's C stream interface.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchIterator, StringViewArray};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ffi::FFI_ArrowSchema;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tamias_table_api::types::{Field, TypeKind};
use tamias_table_api::{Batches, ChangeBatch, Error, Result, TableResult};

use crate::columns::{Layout, export};
use crate::current_rows::{CurrentRows, Updates};
use crate::error::OrRaise;
use crate::interpreter::{wait, with_python};

/// The rows in each batch of a table that is given or gathered whole.
pub(crate) const BATCH_ROWS: usize = 8192;

/// Gives the result whose rows a stream reads.
pub(crate) type Start = Arc<dyn Fn(Python<'_>) -> PyResult<TableResult> + Send + Sync>;

/// What a stream has of a result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    /// The rows that are left at its end.
    Rows,
    /// Its changes, each after its kind.
    Changes,
}

/// What any library can read that knows `__arrow_c_stream__`.
#[pyclass(frozen, module = "tamias._engine")]
pub(crate) struct ArrowStream {
    schema: SchemaRef,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Ready(Vec<RecordBatch>),
    /// It starts only when its first batch is asked for, since DuckDB also opens a stream just for its schema.
    Query(Start, Content),
}

impl ArrowStream {
    pub(crate) fn of_batch(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), source: Source::Ready(vec![batch]) }
    }

    pub(crate) fn of_query(columns: &[Field], layout: Layout, content: Content, start: Start) -> Self {
        let mut columns = columns.to_vec();
        if content == Content::Changes {
            let mut name = "op".to_owned();
            while columns.iter().any(|column| column.name == name) {
                name.insert(0, '_');
            }
            columns.insert(0, Field::new(name, TypeKind::STRING.not_null()));
        }
        Self { schema: layout.schema(&columns), source: Source::Query(start, content) }
    }

    fn reader(&self) -> Reader {
        Reader { schema: self.schema.clone(), state: State::Unopened(self.source.clone()) }
    }
}

#[pymethods]
impl ArrowStream {
    /// The same rows, read to their end now. An error is then raised as itself, rather than as one of the reading library's.
    fn gathered(&self, py: Python<'_>) -> PyResult<Self> {
        let mut reader = self.reader();
        let batches = std::iter::from_fn(|| reader.next(py).transpose()).collect::<PyResult<_>>()?;
        Ok(Self { schema: self.schema.clone(), source: Source::Ready(batches) })
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(self.schema.as_ref()).map_err(Error::from).or_raise(py)?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    /// The interface allows a producer to keep its own schema, and leave any cast to the consumer.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches: Box<dyn Iterator<Item = _> + Send> = match &self.source {
            Source::Ready(batches) => Box::new(batches.clone().into_iter().map(Ok)),
            Source::Query(..) => Box::new(LibraryReader(Some(self.reader()))),
        };
        let stream =
            FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches, self.schema.clone())));
        PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
    }
}

struct Reader {
    schema: SchemaRef,
    state: State,
}

enum State {
    Unopened(Source),
    Ready(std::vec::IntoIter<RecordBatch>),
    Running(Batches, Content),
    Ended,
}

impl Reader {
    /// After an error the query has been cancelled, and there are no more batches.
    fn next(&mut self, py: Python<'_>) -> PyResult<Option<RecordBatch>> {
        loop {
            match std::mem::replace(&mut self.state, State::Ended) {
                State::Ended => return Ok(None),
                State::Unopened(Source::Ready(batches)) => self.state = State::Ready(batches.into_iter()),
                State::Unopened(Source::Query(start, content)) => {
                    self.state = self.open(py, start(py)?, content)?
                }
                State::Ready(mut batches) => {
                    let batch = batches.next();
                    self.state = State::Ready(batches);
                    return Ok(batch);
                }
                State::Running(mut batches, content) => {
                    let Some(changes) = next_changes(py, &mut batches)? else { return Ok(None) };
                    let batch = py.detach(|| self.exported(&changes, content)).or_raise(py)?;
                    self.state = State::Running(batches, content);
                    return Ok(Some(batch));
                }
            }
        }
    }

    /// The rows of a result that updates are known only at its end, so that is waited for here.
    fn open(&self, py: Python<'_>, result: TableResult, content: Content) -> PyResult<State> {
        if content == Content::Changes || result.changelog_mode().is_insert_only() {
            return Ok(State::Running(result.batches(), content));
        }
        let mut rows = CurrentRows::new(result.schema(), Updates::MoveToEnd).or_raise(py)?;
        let mut batches = result.batches();
        while let Some(changes) = next_changes(py, &mut batches)? {
            py.detach(|| rows.apply(&changes)).or_raise(py)?;
        }
        let exported = |batch: Result<RecordBatch>| self.exported(&batch?.into(), Content::Rows);
        let batches: Result<Vec<_>> = py.detach(|| rows.batches(BATCH_ROWS).map(exported).collect());
        Ok(State::Ready(batches.or_raise(py)?.into_iter()))
    }

    fn exported(&self, changes: &ChangeBatch, content: Content) -> Result<RecordBatch> {
        let mut columns = changes.rows().columns().to_vec();
        if content == Content::Changes {
            let kinds = StringViewArray::from_iter_values(
                (0..changes.len()).map(|row| changes.kind(row).short_string()),
            );
            columns.insert(0, Arc::new(kinds) as ArrayRef);
        }
        export(&columns, changes.len(), &self.schema)
    }
}

/// A reader that a library may call and drop on any thread, with the GIL or without.
struct LibraryReader(Option<Reader>);

impl Iterator for LibraryReader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let reader = self.0.as_mut()?;
        let next = with_python(|py| reader.next(py).map_err(|raised| as_text(py, &raised)));
        let next = next.unwrap_or_else(|error| Err(error.to_string()));
        next.map_err(|text| ArrowError::ExternalError(text.replace('\0', "\\0").into())).transpose()
    }
}

impl Drop for LibraryReader {
    fn drop(&mut self) {
        // It may have the last reference to a function of Python's.
        let _ = with_python(|_| self.0 = None);
    }
}

/// Only text passes the interface, so Ctrl-C is noted again for when the library has returned.
fn as_text(py: Python<'_>, raised: &PyErr) -> String {
    let text = raised.to_string();
    if raised.is_instance_of::<PyKeyboardInterrupt>(py) {
        let _ = py.import("_thread").and_then(|module| module.call_method0("interrupt_main"));
    }
    text
}

fn next_changes(py: Python<'_>, batches: &mut Batches) -> PyResult<Option<ChangeBatch>> {
    wait(py, |patience| batches.next_timeout(patience))?.transpose().or_raise(py)
}
