//! `LIMIT` and `OFFSET` without an order, on insert-only input and one instance.
//! State: the number of rows seen. Once it has passed its last row, its sources may stop.

use arrow::datatypes::Schema;

use super::{Context, Operator, Side};
use crate::state::{KeyedState, StateVisitor};
use crate::{ChangeBatch, Result};

/// Passes on `fetch` rows after the first `offset`.
#[derive(Debug, Clone)]
pub struct LimitSpec {
    /// The number of rows to drop first.
    pub offset: u64,
    /// The number of rows to pass on, or `None` for all.
    pub fetch: Option<u64>,
}

pub(super) struct Limit {
    start: u64,
    end: u64,
    state: KeyedState<Vec<Option<i64>>>,
    /// A copy of the state's number, which is at hand also when that is on disk.
    seen: u64,
}

impl Limit {
    pub(super) fn new(spec: &LimitSpec) -> Result<Self> {
        let end = spec.offset.saturating_add(spec.fetch.unwrap_or(u64::MAX));
        Ok(Self {
            start: spec.offset,
            end,
            state: KeyedState::new(&Schema::empty(), &[], || Ok(Vec::new()))?,
            seen: 0,
        })
    }
}

impl Operator for Limit {
    fn open(&mut self, _: &mut Context<'_>) -> Result<()> {
        self.seen =
            self.state.load_only_key()?.and_then(|slot| self.state.values[slot as usize]).unwrap_or(0) as u64;
        Ok(())
    }

    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let within_batch =
            |position: u64| position.saturating_sub(self.seen).min(batch.len() as u64) as usize;
        let from = within_batch(self.start);
        let to = within_batch(self.end);
        self.seen += batch.len() as u64;
        let (slot, _) = self.state.find_or_insert(&[]);
        self.state.values[slot as usize] = Some(self.seen as i64);
        ctx.emit(batch.slice(from, to - from))
    }

    fn is_done(&self) -> bool {
        self.seen >= self.end
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("rows-seen", &mut self.state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::Harness;

    #[test]
    fn the_range_spans_batches_and_restores() {
        let mut op = Harness::new("n INT", OperatorSpec::Limit(LimitSpec { offset: 2, fetch: Some(3) }));
        op.push("+I[1]").emits("");
        op.push("+I[2] +I[3]").emits("+I[3]");
        op.checkpoint_and_restore();
        op.push("+I[4] +I[5] +I[6]").emits("+I[4] +I[5]");
        assert!(op.is_done());
    }
}
