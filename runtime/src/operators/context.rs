//! What an operator sees of the task that it runs in.

use super::{FailedRow, START_OF_TIME};
use crate::connector::{JobContext, RejectKind};
use crate::data::columns::string_bytes;
use crate::state::Room;
use crate::{ChangeBatch, Error, Result};

/// The task's side of a [`Context`]: where an operator's output goes, and how far its input has come.
pub(crate) trait Host {
    fn emit(&mut self, batch: ChangeBatch, job: &JobContext) -> Result<()>;

    fn emit_watermark(&mut self, watermark: i64, job: &JobContext) -> Result<()>;

    fn input_watermark(&self) -> i64;

    fn operator_name(&self) -> &str;

    /// The rows for which an expression has failed, here or in the chain after, and that have yet to be traced back.
    fn failed_rows(&mut self) -> &mut Vec<FailedRow>;

    /// Whether the job goes on without a row for which this operator's expressions fail.
    fn drops_failing_rows(&self) -> bool;
}

/// The host of an operator that is in no task. It hands the rows to a function.
pub(crate) struct Relay<'a> {
    name: &'a str,
    take: &'a mut dyn FnMut(ChangeBatch) -> Result<()>,
    drops_failing_rows: bool,
    failed_rows: Vec<FailedRow>,
}

impl<'a> Relay<'a> {
    pub(crate) fn new(
        name: &'a str,
        drops_failing_rows: bool,
        take: &'a mut dyn FnMut(ChangeBatch) -> Result<()>,
    ) -> Self {
        Self { name, take, drops_failing_rows, failed_rows: Vec::new() }
    }
}

impl Host for Relay<'_> {
    fn emit(&mut self, batch: ChangeBatch, _: &JobContext) -> Result<()> {
        (self.take)(batch)
    }

    fn emit_watermark(&mut self, _: i64, _: &JobContext) -> Result<()> {
        Ok(())
    }

    fn input_watermark(&self) -> i64 {
        START_OF_TIME
    }

    fn operator_name(&self) -> &str {
        self.name
    }

    fn failed_rows(&mut self) -> &mut Vec<FailedRow> {
        &mut self.failed_rows
    }

    fn drops_failing_rows(&self) -> bool {
        self.drops_failing_rows
    }
}

/// Every callback of an operator gets one.
pub(crate) struct Context<'a> {
    host: &'a mut dyn Host,
    job: &'a JobContext,
}

impl<'a> Context<'a> {
    pub(crate) fn new(host: &'a mut dyn Host, job: &'a JobContext) -> Self {
        Self { host, job }
    }

    /// Hands rows to the consumers, and blocks while they are behind.
    pub(crate) fn emit(&mut self, batch: ChangeBatch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let known = self.host.failed_rows().len();
        let outcome = self.host.emit(batch, self.job);
        // Which input rows these came from is not known.
        self.host
            .failed_rows()
            .drain(known..)
            .try_for_each(|failed| failed.reject(None, self.job))
            .and(outcome)
    }

    /// As [`emit`](Self::emit), for rows that each come from one row of the batch at hand. `source_of` gives its position.
    pub(crate) fn emit_traced(
        &mut self,
        batch: ChangeBatch,
        source_of: impl Fn(usize) -> usize,
    ) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let known = self.host.failed_rows().len();
        let outcome = self.host.emit(batch, self.job);
        self.host.failed_rows()[known..].iter_mut().for_each(|failed| failed.row = source_of(failed.row));
        outcome
    }

    /// Notes that an expression has failed for a `row` of the batch at hand. It returns the `error`, unless such rows are dropped.
    #[cold]
    pub(crate) fn fail_row(&mut self, batch: &ChangeBatch, row: usize, error: Error) -> Result<()> {
        if !self.host.drops_failing_rows() {
            self.host.failed_rows().push(FailedRow::fatal(row));
            return Err(error);
        }
        let failed = FailedRow::dropped(batch, row, self.operator_name(), &error)?;
        self.host.failed_rows().push(failed);
        Ok(())
    }

    /// As [`emit`](Self::emit), for rows that may share their strings many times over. A consumer that copies those would
    /// need far more memory than the batch has, so it gets a part at a time.
    pub(crate) fn emit_in_parts(&mut self, batch: ChangeBatch) -> Result<()> {
        let bytes: usize = batch.rows().columns().iter().map(|column| string_bytes(column)).sum();
        if bytes <= 2 * Room::BYTES || batch.len() < 2 {
            return self.emit(batch);
        }
        let half = batch.len() / 2;
        self.emit_in_parts(batch.slice(0, half))?;
        self.emit_in_parts(batch.slice(half, batch.len() - half))
    }

    /// Tells the consumers that event time has reached `watermark`, unless they know that already.
    pub(crate) fn emit_watermark(&mut self, watermark: i64) -> Result<()> {
        self.host.emit_watermark(watermark, self.job)
    }

    /// The watermark of the operator's inputs.
    pub(crate) fn watermark(&self) -> i64 {
        self.host.input_watermark()
    }

    pub(crate) fn processing_time(&self) -> i64 {
        self.job.clock.now()
    }

    pub(crate) fn job(&self) -> &JobContext {
        self.job
    }

    /// Adds to the tally of this operator's rejected rows.
    pub(crate) fn count_rejects(&self, kind: RejectKind, count: usize) {
        self.job.rejects.count(self.operator_name(), kind, count as u64);
    }

    pub(crate) fn operator_name(&self) -> &str {
        self.host.operator_name()
    }
}
