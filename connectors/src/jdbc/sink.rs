//! Writes changes in transactions of a buffer each. With a key, a buffer comes down to the last change of each key, so
//! writing it twice does no harm. Without one it is appended, at least once.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashSet;
use tamias_runtime::connector::{JobContext, OpenSink, SinkWriter, TableSink, WriteRequest};
use tamias_runtime::internal::time::millis;
use tamias_runtime::{ChangeBatch, ChangelogMode, Error, Result, RowKind};

use super::JdbcTable;
use super::database::Changes;
use super::layout::WantedColumns;
use super::refusal;
use super::session::Session;
use crate::db::Access;
use crate::db::dialect::Dialect;

pub(super) struct JdbcSink(Arc<JdbcTable>);

impl JdbcSink {
    pub(super) fn new(table: JdbcTable) -> Result<Self> {
        if table.remote.parts.is_empty() {
            return Err(Error::invalid_option("`table-name` is a query, which can only be read"));
        }
        if let Some(column) =
            table.key.iter().map(|&key| &table.columns[key]).find(|key| key.ty.kind.is_nested())
        {
            return Err(Error::unsupported(format!("writing by a key with the array `{}`", column.name)));
        }
        Ok(Self(Arc::new(table)))
    }
}

impl TableSink for JdbcSink {
    fn changelog_mode(&self, produced: ChangelogMode) -> ChangelogMode {
        if self.0.key.is_empty() {
            ChangelogMode::INSERT_ONLY
        } else {
            produced.without(RowKind::UpdateBefore)
        }
    }

    /// SQLite has one writer at a time anyway.
    fn parallelism(&self) -> Option<usize> {
        self.0.options.sink_parallelism.or((self.0.dialect == Dialect::Sqlite).then_some(1))
    }

    fn open(&self, write: &WriteRequest, job: &JobContext) -> Result<OpenSink> {
        let writer = |index| {
            let wanted = WantedColumns { columns: self.0.columns.clone(), key: self.0.key.clone() };
            let mut session = Session::open(&self.0, Access::Write, wanted, job)?;
            if index == 0 {
                let mut retries = 0;
                while let Err(error) = session.run(|connection, layout| connection.check_writable(layout)) {
                    session.before_retry(error, &mut retries, self.0.options.sink_retries)?;
                }
            }
            Ok(Box::new(Writer { session, buffer: Vec::new(), buffered: 0, due: None }) as _)
        };
        Ok(OpenSink::new((0..write.parallelism).map(writer).collect::<Result<_>>()?))
    }
}

struct Writer {
    session: Session,
    buffer: Vec<ChangeBatch>,
    /// The number of changes in the buffer.
    buffered: usize,
    due: Option<i64>,
}

impl SinkWriter for Writer {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        let options = &self.session.table.options;
        let most = options.flush_rows.unwrap_or(usize::MAX);
        let interval = options.flush_interval;
        let mut done = 0;
        while done < batch.len() {
            let len = (most - self.buffered).min(batch.len() - done);
            self.buffer.push(batch.slice(done, len));
            self.buffered += len;
            done += len;
            if self.buffered == most {
                self.flush()?;
            }
        }
        if self.buffered > 0 && self.due.is_none() {
            self.due = interval.map(|interval| self.session.job.clock.now().saturating_add(millis(interval)));
        }
        Ok(())
    }

    fn next_timer(&self) -> Option<i64> {
        self.due
    }

    fn on_timer(&mut self, _now: i64) -> Result<()> {
        self.flush()
    }

    fn prepare_commit(&mut self) -> Result<Vec<String>> {
        self.flush().map(|()| Vec::new())
    }

    fn pending_rows(&self) -> Option<usize> {
        Some(self.buffered)
    }

    fn finish(&mut self) -> Result<()> {
        self.flush()
    }
}

impl Writer {
    fn flush(&mut self) -> Result<()> {
        let Some(schema) = self.buffer.first().map(|first| first.rows().schema()) else { return Ok(()) };
        let changes =
            Arc::new(reduce(&ChangeBatch::concat(&schema, &self.buffer)?, &self.session.table.key)?);
        let mut retries = 0;
        while let Err(error) = self.transact(changes.clone()) {
            self.session.before_retry(error, &mut retries, self.session.table.options.sink_retries)?;
        }
        self.buffer.clear();
        self.buffered = 0;
        self.due = None;
        Ok(())
    }

    fn transact(&mut self, changes: Arc<Changes>) -> Result<()> {
        self.session.run(move |connection, layout| {
            let outcome = connection.write(layout, &changes);
            outcome.map_err(|error| refusal::with_row(error, connection, layout, &changes))
        })?;
        self.session.job.cancel.check()?;
        self.session.run(|connection, _| connection.commit())
    }
}

/// The last change of each key, in their order.
fn reduce(batch: &ChangeBatch, key: &[usize]) -> Result<Changes> {
    let rows = batch.rows();
    let keys = batch.rows().project(key)?;
    if key.is_empty() {
        return Ok(Changes { deletes: keys.slice(0, 0), rows: rows.clone() });
    }
    let types = keys.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let encoded = RowConverter::new(types.collect())?.convert_columns(keys.columns())?;
    let mut seen = HashSet::with_capacity(batch.len());
    let last = (0..batch.len()).rev().filter(|&row| seen.insert(encoded.row(row)));
    let (deleted, kept): (Vec<_>, Vec<_>) = last.partition(|&row| batch.kind(row).is_retraction());
    let take = |from: &RecordBatch, backwards: Vec<usize>| match backwards.len() == from.num_rows() {
        true => Ok(from.clone()),
        false => take_record_batch(
            from,
            &backwards.into_iter().rev().map(|row| row as u32).collect::<UInt32Array>(),
        ),
    };
    Ok(Changes { deletes: take(&keys, deleted)?, rows: take(rows, kept)? })
}
