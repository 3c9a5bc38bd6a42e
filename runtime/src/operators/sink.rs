//! A connector's writer as the last operator of a chain. It also counts the rows that have yet to be published.

use std::sync::Arc;

use super::{Context, Operator, Side};
use crate::connector::SinkWriter;
use crate::memory::Counter;
use crate::{ChangeBatch, Result};

pub(crate) struct SinkOperator {
    writer: Box<dyn SinkWriter>,
    mode: SinkMode,
    /// The unpublished rows of all the sink's instances.
    unpublished: Arc<Counter>,
    /// This instance's share of those, without the ones that it has handed over for a commit.
    pending: usize,
}

/// How a sink's writers are used in one run.
#[derive(Clone, Copy, Default)]
pub(crate) struct SinkMode {
    /// Whether they get neither rows nor watermarks, because their table has had those already.
    pub(crate) is_muted: bool,
    pub(crate) has_committer: bool,
}

/// Rows that count as unpublished until their commit is done.
pub(crate) struct PreparedRows {
    unpublished: Arc<Counter>,
    count: usize,
}

impl SinkOperator {
    pub(crate) fn new(writer: Box<dyn SinkWriter>, mode: SinkMode, unpublished: Arc<Counter>) -> Self {
        Self { writer, mode, unpublished, pending: 0 }
    }

    /// Calls the writer, and then asks it what it has left unpublished.
    fn call<T>(&mut self, call: impl FnOnce(&mut dyn SinkWriter) -> Result<T>) -> Result<T> {
        let outcome = call(self.writer.as_mut())?;
        let by_default = if self.mode.has_committer { self.pending } else { 0 };
        self.unpublished.adjust(&mut self.pending, self.writer.pending_rows().unwrap_or(by_default));
        Ok(outcome)
    }
}

impl Operator for SinkOperator {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, _: &mut Context<'_>) -> Result<()> {
        if self.mode.is_muted {
            return Ok(());
        }
        // These rows are pending for as long as the write lasts, and stay so if it fails.
        let pending = self.pending + batch.len();
        self.unpublished.adjust(&mut self.pending, pending);
        self.call(|writer| writer.write(&batch))
    }

    fn on_watermark(&mut self, watermark: i64, _: &mut Context<'_>) -> Result<()> {
        if self.mode.is_muted { Ok(()) } else { self.call(|writer| writer.on_watermark(watermark)) }
    }

    fn next_timer(&self) -> Option<i64> {
        self.writer.next_timer()
    }

    fn on_timer(&mut self, now: i64, _: &mut Context<'_>) -> Result<()> {
        self.call(|writer| writer.on_timer(now))
    }

    fn prepare_commit(&mut self) -> Result<Vec<String>> {
        self.call(|writer| writer.prepare_commit())
    }

    fn take_prepared_rows(&mut self) -> Option<PreparedRows> {
        let count = std::mem::take(&mut self.pending);
        (count > 0).then(|| PreparedRows { unpublished: self.unpublished.clone(), count })
    }

    fn on_end_of_input(&mut self) -> Result<()> {
        self.call(|writer| writer.finish())
    }
}

impl PreparedRows {
    pub(crate) fn mark_published(mut self) {
        self.unpublished.adjust(&mut self.count, 0);
    }
}
