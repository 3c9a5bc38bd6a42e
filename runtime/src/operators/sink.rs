//! A connector's writer as the last operator of a chain.

use super::{Context, Operator, Side};
use crate::connector::SinkWriter;
use crate::{ChangeBatch, Result};

pub(crate) struct SinkOperator {
    pub(crate) writer: Box<dyn SinkWriter>,
    /// Whether it gets neither rows nor watermarks, because its table has had those already.
    pub(crate) is_muted: bool,
}

impl Operator for SinkOperator {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, _: &mut Context<'_>) -> Result<()> {
        if self.is_muted { Ok(()) } else { self.writer.write(&batch) }
    }

    fn on_watermark(&mut self, watermark: i64, _: &mut Context<'_>) -> Result<()> {
        if self.is_muted { Ok(()) } else { self.writer.on_watermark(watermark) }
    }

    fn next_timer(&self) -> Option<i64> {
        self.writer.next_timer()
    }

    fn on_timer(&mut self, now: i64, _: &mut Context<'_>) -> Result<()> {
        self.writer.on_timer(now)
    }

    fn prepare_commit(&mut self) -> Result<Vec<String>> {
        self.writer.prepare_commit()
    }

    fn on_end_of_input(&mut self) -> Result<()> {
        self.writer.finish()
    }
}
