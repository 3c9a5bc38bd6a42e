//! What an operator sees of the task that it runs in.

use crate::connector::{JobContext, RejectKind};
use crate::data::columns::string_bytes;
use crate::state::Room;
use crate::{ChangeBatch, Result};

/// The task's side of a [`Context`]: where an operator's output goes, and how far its input has come.
pub(crate) trait Host {
    fn emit(&mut self, batch: ChangeBatch, job: &JobContext) -> Result<()>;

    fn emit_watermark(&mut self, watermark: i64, job: &JobContext) -> Result<()>;

    fn input_watermark(&self) -> i64;

    fn operator_name(&self) -> &str;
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
        if batch.is_empty() { Ok(()) } else { self.host.emit(batch, self.job) }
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
