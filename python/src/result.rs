//! What a statement answers, and the ways to read that.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tamias_table_api::internal::{ColumnText, TableResultExt, TextStyle};
use tamias_table_api::time::TimeZone;
use tamias_table_api::types::Field;
use tamias_table_api::{Batches, ChangeBatch, Error, JobClient, Result, ResultKind, RowKind, TableResult};

use crate::columns::Layout;
use crate::current_rows::{CurrentRows, Updates};
use crate::error::OrRaise;
use crate::interpreter::{Worker, interruptibly, wait};
use crate::job::Job;
use crate::output::StandardOutput;
use crate::stream::{ArrowStream, Content};
use crate::types::row_type;
use crate::values::Converter;

/// A statement's result.
#[pyclass(frozen, module = "tamias._engine")]
pub(crate) struct Answer {
    columns: Vec<Field>,
    zone: TimeZone,
    job: Option<JobClient>,
    #[pyo3(get)]
    is_query: bool,
    /// Whether it holds more than `OK`.
    #[pyo3(get)]
    has_content: bool,
    result: Unread,
}

/// A result, until a query's rows have been taken from it.
#[derive(Clone)]
struct Unread(Arc<Mutex<Option<TableResult>>>);

/// Executes a statement. If Ctrl-C comes meanwhile, any job that it starts is stopped, as nobody has a handle on that.
pub(crate) fn execute(
    py: Python<'_>,
    statement: impl FnOnce() -> Result<TableResult> + Send + 'static,
) -> PyResult<TableResult> {
    interruptibly(py, || statement().map(|result| Unclaimed(Some(result))))?.claim().or_raise(py)
}

/// A result that has yet to reach Python. If it never does, its job is stopped.
struct Unclaimed(Option<TableResult>);

impl Unclaimed {
    fn claim(mut self) -> Result<TableResult> {
        self.0.take().ok_or_else(|| Error::internal("a result was claimed twice"))
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let Some(job) = self.0.as_ref().and_then(TableResult::job_client) {
            job.stop();
        }
    }
}

impl From<TableResult> for Answer {
    fn from(result: TableResult) -> Self {
        Self {
            columns: result.schema().to_vec(),
            zone: result.time_zone(),
            job: result.job_client().cloned(),
            is_query: result.is_query(),
            has_content: result.kind() != ResultKind::Success,
            result: Unread(Arc::new(Mutex::new(Some(result)))),
        }
    }
}

impl Unread {
    fn take(&self, py: Python<'_>) -> PyResult<TableResult> {
        let mut kept = self.0.lock();
        let result = kept.as_ref().and_then(TableResult::try_clone).or_else(|| kept.take());
        drop(kept);
        let error = || {
            Error::invalid_query("the rows of a query can be read only once").help("execute the query again")
        };
        result.ok_or_else(error).or_raise(py)
    }
}

#[pymethods]
impl Answer {
    fn row_type<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        row_type(py, &self.columns)
    }

    fn job(&self) -> Option<Job> {
        self.job.clone().map(Job)
    }

    fn rows(&self, py: Python<'_>) -> PyResult<RowReader> {
        let batches = Mutex::new(self.result.take(py)?.batches());
        Ok(RowReader { columns: self.columns.clone(), zone: self.zone, batches })
    }

    fn stream(&self, keeps_views: bool, has_changes: bool) -> ArrowStream {
        let result = self.result.clone();
        let content = if has_changes { Content::Changes } else { Content::Rows };
        ArrowStream::of_query(
            &self.columns,
            Layout { zone: self.zone, keeps_views },
            content,
            Arc::new(move |py| result.take(py)),
        )
    }

    fn print(&self, py: Python<'_>) -> PyResult<()> {
        let result = self.result.take(py)?;
        let print = || {
            let mut out = StandardOutput::default();
            let printed = result.print_to(&mut out);
            let flushed = out.flush().map_err(|cause| Error::io("cannot print", &cause));
            printed.and(flushed)
        };
        let query = self.job.as_ref().filter(|_| self.is_query);
        Worker::start().or_raise(py)?.run(py, print, || query.into_iter().for_each(JobClient::cancel))
    }

    /// A table that shows up to `limit` of its rows.
    fn live_table(&self, py: Python<'_>, limit: usize) -> PyResult<LiveTable> {
        let result = self.result.take(py)?;
        let is_bounded = py.detach(|| self.job.as_ref().is_none_or(JobClient::is_bounded));
        let rows = match result.changelog_mode().is_insert_only() {
            true => ShownRows::Appended { batches: VecDeque::new(), count: 0, keeps_latest: !is_bounded },
            false => {
                ShownRows::Updated(Box::new(CurrentRows::new(&self.columns, Updates::InPlace).or_raise(py)?))
            }
        };
        Ok(LiveTable {
            columns: self.columns.clone(),
            zone: self.zone,
            limit,
            batches: result.batches(),
            rows,
        })
    }
}

/// A result's changes as `Row`s. Dropping it cancels its query.
#[pyclass(frozen, module = "tamias._engine")]
pub(crate) struct RowReader {
    columns: Vec<Field>,
    zone: TimeZone,
    batches: Mutex<Batches>,
}

#[pymethods]
impl RowReader {
    /// The rows of the next batch, or `None` at the end.
    fn next_batch<'py>(&self, py: Python<'py>) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let next = wait(py, |patience| self.batches.lock().next_timeout(patience))?;
        let Some(changes) = next.transpose().or_raise(py)? else { return Ok(None) };
        let kinds = changes.kinds().map(|kinds| kinds.iter().copied().map(kind_number).collect());
        Converter { py, zone: self.zone, shows_names: false }
            .rows(changes.rows().columns(), &self.columns, kinds)
            .map(Some)
    }
}

/// The kinds of row, by the values of Python's `RowKind`.
pub(crate) const KINDS: [RowKind; 4] =
    [RowKind::Insert, RowKind::UpdateBefore, RowKind::UpdateAfter, RowKind::Delete];

pub(crate) fn kind_number(kind: RowKind) -> u8 {
    KINDS.iter().take_while(|other| **other != kind).count() as u8
}

/// A result as a notebook shows it: its changes so far, applied.
#[pyclass(module = "tamias._engine")]
pub(crate) struct LiveTable {
    columns: Vec<Field>,
    zone: TimeZone,
    limit: usize,
    batches: Batches,
    rows: ShownRows,
}

enum ShownRows {
    /// Only the rows that are shown are kept: the first of a result that ends, and the latest of any other.
    Appended {
        batches: VecDeque<RecordBatch>,
        count: usize,
        keeps_latest: bool,
    },
    Updated(Box<CurrentRows>),
}

#[pymethods]
impl LiveTable {
    /// Applies the changes that come within `millis`, and returns whether more may follow.
    fn advance(&mut self, py: Python<'_>, millis: u64) -> PyResult<bool> {
        let deadline = Instant::now() + Duration::from_millis(millis);
        let advanced = wait(py, |patience| match self.batches.next_timeout(patience) {
            Poll::Ready(None) => Poll::Ready(Ok(false)),
            Poll::Ready(Some(changes)) => match changes.and_then(|changes| self.apply(&changes)) {
                Ok(()) if Instant::now() < deadline => Poll::Pending,
                outcome => Poll::Ready(outcome.map(|()| true)),
            },
            Poll::Pending if Instant::now() < deadline => Poll::Pending,
            Poll::Pending => Poll::Ready(Ok(true)),
        });
        advanced?.or_raise(py)
    }

    /// How many rows it has, shown or not.
    fn count(&self) -> usize {
        match &self.rows {
            ShownRows::Appended { count, .. } => *count,
            ShownRows::Updated(rows) => rows.len(),
        }
    }

    /// Whether it shows its last rows, rather than its first.
    fn shows_latest(&self) -> bool {
        matches!(self.rows, ShownRows::Appended { keeps_latest: true, .. })
    }

    /// The values of the rows that are shown, as SQL text.
    fn texts(&self, py: Python<'_>) -> PyResult<Vec<Vec<Option<String>>>> {
        let batches: Vec<RecordBatch> = match &self.rows {
            ShownRows::Appended { batches, .. } => batches.iter().cloned().collect(),
            ShownRows::Updated(rows) => {
                rows.batches(self.limit).take(1).collect::<Result<_>>().or_raise(py)?
            }
        };
        let mut rows = Vec::new();
        for batch in batches {
            let text = |(array, column): (_, &Field)| {
                ColumnText::new(array, &column.ty.kind, self.zone, TextStyle::Result)
            };
            let texts: Vec<ColumnText> =
                batch.columns().iter().zip(&self.columns).map(text).collect::<Result<_>>().or_raise(py)?;
            rows.extend((0..batch.num_rows()).map(|row| texts.iter().map(|text| text.value(row)).collect()));
        }
        Ok(rows)
    }
}

impl LiveTable {
    fn apply(&mut self, changes: &ChangeBatch) -> Result<()> {
        match &mut self.rows {
            ShownRows::Updated(rows) => return rows.apply(changes),
            ShownRows::Appended { batches, count, keeps_latest: false } => {
                let room = self.limit.saturating_sub(*count).min(changes.len());
                batches.extend((room > 0).then(|| changes.rows().slice(0, room)));
                *count += changes.len();
            }
            ShownRows::Appended { batches, count, keeps_latest: true } => {
                batches.extend((!changes.is_empty()).then(|| changes.rows().clone()));
                *count += changes.len();
                let mut excess =
                    batches.iter().map(RecordBatch::num_rows).sum::<usize>().saturating_sub(self.limit);
                while let Some(oldest) = batches.pop_front_if(|oldest| oldest.num_rows() <= excess) {
                    excess -= oldest.num_rows();
                }
                if let Some(oldest) = batches.front_mut() {
                    *oldest = oldest.slice(excess, oldest.num_rows() - excess);
                }
            }
        }
        Ok(())
    }
}
