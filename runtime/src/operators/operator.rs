//! The callbacks that an operator answers.

use super::{Context, PreparedRows, Side};
use crate::state::{State, StateContext, StateVisitor};
use crate::{ChangeBatch, Error, Result};

/// The watermark after a bounded input's last row.
pub(crate) const END_OF_TIME: i64 = i64::MAX;

/// The watermark before the first one.
pub(crate) const START_OF_TIME: i64 = i64::MIN;

/// One instance of an operator. All callbacks but [`on_batch`](Self::on_batch) have defaults.
pub(crate) trait Operator: Send {
    /// Does what may take long, or fail, before the first batch.
    fn open(&mut self, _ctx: &mut Context<'_>) -> Result<()> {
        Ok(())
    }

    /// Brings into memory the state that some first rows of `batch` need, and returns the number of those rows. They are the
    /// next batch. By default each state loads its own key columns.
    fn load_state(&mut self, _side: Side, batch: &ChangeBatch) -> Result<usize> {
        let mut len = batch.len();
        self.try_each_state(&mut |_, state| {
            if state.is_saved() {
                len = if len < batch.len() { state.load(&batch.slice(0, len)) } else { state.load(batch) }?;
            }
            Ok(())
        })?;
        Ok(len)
    }

    /// Takes a batch, which is never empty.
    fn on_batch(&mut self, side: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()>;

    /// Learns that [`Context::watermark`] has advanced, and passes it on after the results that it completes.
    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        ctx.emit_watermark(watermark)
    }

    /// The processing time at which [`on_timer`](Self::on_timer) is next due.
    fn next_timer(&self) -> Option<i64> {
        None
    }

    fn on_timer(&mut self, _now: i64, _ctx: &mut Context<'_>) -> Result<()> {
        Ok(())
    }

    /// Emits whatever it holds back for efficiency alone, and so does not declare as state.
    fn flush(&mut self, _ctx: &mut Context<'_>) -> Result<()> {
        Ok(())
    }

    /// For a sink: see [`SinkWriter::prepare_commit`](crate::connector::SinkWriter::prepare_commit).
    fn prepare_commit(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// For a sink that has prepared to commit: the rows that wait for that commit, if there are any.
    fn take_prepared_rows(&mut self) -> Option<PreparedRows> {
        None
    }

    /// Learns that no more rows will come. It has been flushed.
    fn on_end_of_input(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether further input can have no effect, so that its sources may stop.
    fn is_done(&self) -> bool {
        false
    }

    /// Shows the runtime each of its states, always in the same order.
    fn declare_state(&mut self, _declare: &mut StateVisitor<'_>) {}

    fn has_state(&mut self) -> bool {
        let mut has_state = false;
        self.declare_state(&mut |_, _| has_state = true);
        has_state
    }

    /// As [`declare_state`](Self::declare_state), until `visit` fails.
    fn try_each_state(
        &mut self,
        visit: &mut dyn FnMut(&'static str, &mut dyn State) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        self.declare_state(&mut |name, state| {
            if outcome.is_ok() {
                outcome = visit(name, state);
            }
        });
        outcome
    }

    /// No watermark before this has it emit a result. It is `None` if its timers have only state to free.
    fn earliest_result(&mut self) -> Option<i64> {
        let mut earliest = None;
        self.declare_state(&mut |_, state| {
            earliest = earliest.into_iter().chain(state.earliest_timer()).min()
        });
        earliest
    }

    /// Emits changes that add up to all that it has emitted so far, if it [can](super::OperatorSpec::holds_result). It may use
    /// `context` for a state of its own meanwhile.
    fn repeat_result(&mut self, _context: &StateContext, _ctx: &mut Context<'_>) -> Result<()> {
        Err(Error::internal("an operator was asked for a result that it does not hold"))
    }

    /// The side of it that computes new aggregates from earlier rows, if it has any.
    fn as_backfill(&mut self) -> Option<&mut dyn Backfill> {
        None
    }

    /// Loads the state for `batch`, and takes it, without a task around it.
    fn feed(&mut self, side: Side, mut batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        while !batch.is_empty() {
            ctx.job().cancel.check()?;
            let len = self.load_state(side, &batch)?;
            self.on_batch(side, batch.slice(0, len), ctx)?;
            batch = batch.slice(len, batch.len() - len);
        }
        Ok(())
    }

    /// The heap of what it keeps but could fetch again, and so does not declare as state.
    fn cache_size(&self) -> usize {
        0
    }
}

/// An aggregation whose state was saved without some of its aggregates.
pub(crate) trait Backfill {
    /// Shows those aggregates some of the changes that the others have seen.
    fn backfill(&mut self, batch: &ChangeBatch) -> Result<()>;

    /// Whether the changes so far have given each group as many rows as it has.
    fn is_backfilled(&mut self) -> Result<bool>;
}
