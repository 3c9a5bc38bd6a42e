//! Rows from Python: all at once, or from an iterator as a job asks for them.

use std::collections::VecDeque;
use std::time::Duration;

use arrow::array::RecordBatchReader;
use arrow::ffi_stream::RecordBatchStreamReader;
use arrow_pyarrow::FromPyArrow;
use itertools::Itertools;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tamias_table_api::connector::{JobContext, ScanRequest, SourceEvent, SourceReader, SplitId, TableSource};
use tamias_table_api::internal::{ErrorExt, record_batch};
use tamias_table_api::time::TimeZone;
use tamias_table_api::types::{Field, arrow_schema};
use tamias_table_api::{ChangeBatch, ChangelogMode, Error, ErrorKind, Result, RowKind};

use crate::columns::import;
use crate::error::{OrRaise, raised_by};
use crate::interpreter::with_python;
use crate::result::KINDS;
use crate::stream::BATCH_ROWS;
use crate::values::{Fault, RowsBuilder};

/// The changes for tuples, lists, dicts and `Row`s. Messages count them from `first`.
pub(crate) fn changes_of_rows(
    py: Python<'_>,
    rows: &[Bound<'_, PyAny>],
    first: usize,
    columns: &[Field],
    zone: TimeZone,
) -> Result<ChangeBatch> {
    let mut builder =
        RowsBuilder::new(py, columns, zone).map_err(|raised| raised_by(py, "the table's type", raised))?;
    let mut kinds = Vec::with_capacity(rows.len());
    for (row, number) in rows.iter().zip(first + 1..) {
        builder.push(row).map_err(|fault| refusal(py, &format!("in row {number}"), fault))?;
        kinds.push(kind_of(row));
    }
    ChangeBatch::new(record_batch(arrow_schema(columns), builder.finish()?, rows.len())?, kinds)
}

/// All that is left of another library's `stream`.
pub(crate) fn changes_of_stream(
    py: Python<'_>,
    mut stream: RecordBatchStreamReader,
    columns: &[Field],
    by_name: bool,
    zone: TimeZone,
) -> PyResult<Vec<ChangeBatch>> {
    let mut next = || {
        let batch = stream.next().transpose().map_err(|cause| {
            let error = Error::bad_data(format!("cannot read the Arrow stream: {cause}"));
            let has_untyped = stream.schema().fields().iter().any(|field| field.data_type().is_null());
            if has_untyped { error.help("cast its columns of the type Null to another type") } else { error }
        });
        batch?.map(|batch| import(&batch, columns, by_name, zone).map(ChangeBatch::from)).transpose()
    };
    let batches = std::iter::from_fn(|| {
        py.check_signals().and_then(|()| py.detach(&mut next).or_raise(py)).transpose()
    })
    .collect();
    // Its library may wait for threads of its own, which may need the GIL.
    py.detach(|| drop(stream));
    batches
}

/// The error for a value at `place` that has not become part of a table.
pub(crate) fn refusal(py: Python<'_>, place: &str, fault: Fault) -> Error {
    match fault {
        Fault::Misfit(text) => Error::bad_data(format!("{place}, {text}")),
        Fault::Raised(raised) => raised_by(py, &format!("{place}, a value"), raised),
    }
}

fn kind_of(row: &Bound<'_, PyAny>) -> RowKind {
    if row.is_instance_of::<PyTuple>() || row.is_instance_of::<PyDict>() {
        return RowKind::Insert;
    }
    let number = row
        .getattr(intern!(row.py(), "_row_kind"))
        .and_then(|kind| kind.getattr(intern!(row.py(), "value"))?.extract::<usize>());
    number.ok().and_then(|number| KINDS.get(number).copied()).unwrap_or(RowKind::Insert)
}

/// The source for a `tamias.table._feed.Feed`, which runs the user's iterator on a thread of Python's.
pub(crate) struct Feed {
    pub(crate) feed: Py<PyAny>,
    pub(crate) columns: Vec<Field>,
    pub(crate) zone: TimeZone,
    /// Whether its rows may be of any kind.
    pub(crate) updates: bool,
}

impl TableSource for Feed {
    fn is_bounded(&self) -> bool {
        false
    }

    fn changelog_mode(&self) -> ChangelogMode {
        if self.updates { ChangelogMode::ALL } else { ChangelogMode::INSERT_ONLY }
    }

    fn open(&self, _: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        let started = with_python(|py| {
            let started = self
                .feed
                .call_method1(py, "start", (job.batch_size,))
                .map_err(|raised| failure(py, raised))?;
            Ok::<_, Error>(Some(started).filter(|started| !started.is_none(py)))
        })??;
        let reading = started.ok_or_else(|| {
            Error::invalid_query("the table of an iterator can be read only once")
                .help("put its INSERTs into one statement set, or give from_iterator a function that makes a new iterator")
        })?;
        let reader = FeedReader {
            reading,
            columns: self.columns.clone(),
            zone: self.zone,
            updates: self.updates,
            rows_read: 0,
            ready: VecDeque::new(),
        };
        Ok(vec![Box::new(reader)])
    }
}

struct FeedReader {
    /// A `tamias.table._feed.Reading`.
    reading: Py<PyAny>,
    columns: Vec<Field>,
    zone: TimeZone,
    updates: bool,
    rows_read: usize,
    ready: VecDeque<ChangeBatch>,
}

impl FeedReader {
    /// Makes ready what comes within `timeout`, and returns whether the iterator may have more.
    fn fetch(&mut self, py: Python<'_>, timeout: Duration) -> Result<bool> {
        let taken = self.reading.bind(py).call_method1(intern!(py, "take"), (timeout.as_secs_f64(),));
        let items: Option<Vec<Bound<'_, PyAny>>> =
            taken.and_then(|items| items.extract()).map_err(|raised| failure(py, raised))?;
        let Some(items) = items else { return Ok(false) };
        let is_table = |item: &Bound<'_, PyAny>| {
            !item.is_instance_of::<PyTuple>()
                && item.get_type().hasattr(intern!(py, "__arrow_c_stream__")).unwrap_or(false)
        };
        for (are_tables, run) in &items.into_iter().chunk_by(is_table) {
            if !are_tables {
                self.add(changes_of_rows(py, &run.collect_vec(), self.rows_read, &self.columns, self.zone)?)?;
                continue;
            }
            for table in run {
                let stream = RecordBatchStreamReader::from_pyarrow_bound(&table);
                let batches =
                    stream.and_then(|stream| changes_of_stream(py, stream, &self.columns, true, self.zone));
                batches
                    .map_err(|raised| failure(py, raised))?
                    .into_iter()
                    .try_for_each(|batch| self.add(batch))?;
            }
        }
        Ok(true)
    }

    fn add(&mut self, changes: ChangeBatch) -> Result<()> {
        if !self.updates {
            check_inserts(&changes, self.rows_read)?;
        }
        self.rows_read += changes.len();
        self.ready.extend(in_parts(&changes));
        Ok(())
    }
}

impl SourceReader for FeedReader {
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent> {
        if self.ready.is_empty() && !with_python(|py| self.fetch(py, timeout))?? {
            return Ok(SourceEvent::Finished);
        }
        Ok(self.ready.pop_front().map_or(SourceEvent::Pending, |batch| SourceEvent::Rows(SplitId(0), batch)))
    }
}

impl Drop for FeedReader {
    fn drop(&mut self) {
        let _ = with_python(|py| self.reading.call_method0(py, "stop").map(drop));
    }
}

/// Refuses any change but an insert. Messages count the rows from `first`.
pub(crate) fn check_inserts(changes: &ChangeBatch, first: usize) -> Result<()> {
    match changes.kinds().unwrap_or_default().iter().find_position(|kind| **kind != RowKind::Insert) {
        Some((index, kind)) => Err(Error::bad_data(format!(
            "row {} is of the kind {kind}, but its table has only inserts",
            first + index + 1
        ))
        .help("use from_iterator(.., changelog=True)")),
        None => Ok(()),
    }
}

/// `changes`, in batches of a size that operators take well.
pub(crate) fn in_parts(changes: &ChangeBatch) -> impl Iterator<Item = ChangeBatch> {
    (0..changes.len())
        .step_by(BATCH_ROWS)
        .map(|start| changes.slice(start, BATCH_ROWS.min(changes.len() - start)))
}

/// No one row is at fault, so this must not pass for bad data, which a job may be told to drop.
fn failure(py: Python<'_>, raised: PyErr) -> Error {
    raised_by(py, "the table's iterator", raised).with_kind(ErrorKind::Io)
}
