//! Keeps the first row of each key. Input and output are insert-only.
//!
//! By arrival, a key's first row passes at once. By event time, the earliest row so far waits until the watermark
//! reaches it, and a row behind the watermark is late.
//!
//! State: each key, freed only by the TTL, after which it passes again; and the rows that wait.

use std::time::Duration;

use arrow::array::BooleanArray;
use arrow::datatypes::SchemaRef;

use super::changes::RowChanges;
use super::late::drop_late;
use super::{Context, Operator, Side};
use crate::data::columns::epoch_millis;
use crate::state::{Due, KeyedState, RowBags, StateVisitor};
use crate::{ChangeBatch, Result, RowKind};

/// The settings of [`OperatorSpec::KeepFirst`](super::OperatorSpec::KeepFirst).
#[derive(Debug, Clone)]
pub struct KeepFirstSpec {
    /// The schema of the operator's input and output.
    pub schema: SchemaRef,
    /// The key columns.
    pub key: Vec<usize>,
    /// The event time column that decides which row is first, or `None` to go by arrival. Of rows with equal times, the
    /// earlier arrival is first.
    pub time_column: Option<usize>,
    /// How long a key outlives its row.
    pub state_ttl: Option<Duration>,
}

pub(super) struct KeepFirst {
    spec: KeepFirstSpec,
    /// The row that waits, with its time. A key without one has had its row emitted.
    keys: KeyedState<RowBags<1>>,
}

impl KeepFirst {
    pub(super) fn new(spec: &KeepFirstSpec) -> Result<Self> {
        let schema = spec.schema.clone();
        let keys = KeyedState::new(&spec.schema, &spec.key, move || Ok(RowBags::of(&schema)))?;
        Ok(Self { spec: spec.clone(), keys: keys.with_ttl(spec.state_ttl) })
    }
}

impl Operator for KeepFirst {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let Some(time_column) = self.spec.time_column else {
            let keys = self.keys.encode_keys(&batch)?;
            let now = ctx.processing_time();
            let is_first = |row| {
                // A key that is only found has not changed, and so is not written again.
                let is_new = self.keys.find(keys.get(row)).is_none();
                if is_new {
                    let (slot, _) = self.keys.find_or_insert(keys.get(row));
                    self.keys.touch(slot, now);
                }
                is_new
            };
            return ctx.emit(batch.filter(&(0..batch.len()).map(is_first).collect::<BooleanArray>())?);
        };
        let times = epoch_millis(batch.rows().column(time_column))?;
        let batch = drop_late(batch, |row| times.value(row) < ctx.watermark(), ctx)?;
        let keys = self.keys.encode_keys(&batch)?;
        let times = epoch_millis(batch.rows().column(time_column))?;
        let rows = self.keys.values.codec.encode(batch.rows().columns())?;
        for (row, &time) in times.values().iter().enumerate() {
            let (slot, is_new) = self.keys.find_or_insert(keys.get(row));
            let waiting = &mut self.keys.values;
            match waiting.first(slot) {
                Some(later) if time < waiting.value(later)[0] => waiting.remove(later),
                _ if is_new => {}
                _ => continue,
            }
            waiting.push_with(slot, rows.get(row), [time]);
            self.keys.set_timer(slot, time);
        }
        Ok(())
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        let mut due = Due::until(watermark);
        while let Some(slots) = self.keys.take_due(&mut due)? {
            let mut changes = RowChanges::default();
            for slot in slots {
                let waiting = &mut self.keys.values;
                waiting.entries(slot).for_each(|id| changes.stored(RowKind::Insert, waiting.member(id)));
                waiting.clear(slot);
                // The TTL starts only now, so that it cannot take a row that waits.
                self.keys.touch(slot, ctx.processing_time());
                if changes.is_whole_batch(ctx) {
                    changes.emit(&self.spec.schema, &self.keys.values.codec, None, ctx)?;
                }
            }
            changes.emit(&self.spec.schema, &self.keys.values.codec, None, ctx)?;
        }
        ctx.emit_watermark(watermark)
    }

    fn earliest_result(&mut self) -> Option<i64> {
        if self.keys.values.is_empty() && self.keys.is_all_in_memory() {
            None
        } else {
            self.keys.next_timer()
        }
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("first-rows", &mut self.keys);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, schema};

    fn keeping(time_column: Option<usize>) -> Harness {
        let columns = "k STRING, ts TIMESTAMP";
        let state_ttl = Some(Duration::from_secs(60));
        Harness::new(
            columns,
            OperatorSpec::KeepFirst(KeepFirstSpec {
                schema: schema(columns),
                key: vec![0],
                time_column,
                state_ttl,
            }),
        )
    }

    #[test]
    fn a_key_passes_again_only_after_its_ttl() {
        let mut op = keeping(None);
        op.push("+I[a, 10] +I[b, 7] +I[a, 12]").emits("+I[a, 10] +I[b, 7]");
        op.checkpoint_and_restore();
        op.push("+I[b, 9]").emits("");
        op.advance_processing_time(Duration::from_secs(61)).push("+I[b, 11]").emits("+I[b, 11]");
    }

    #[test]
    fn by_event_time_the_earliest_row_waits_for_the_watermark() {
        let mut op = keeping(Some(1));
        op.push("+I[a, 10] +I[b, 9] +I[a, 8]").emits("");
        op.checkpoint_and_restore();
        op.watermark(9).emits("+I[a, 8] +I[b, 9]");
        op.push("+I[a, 9] +I[c, 8]").watermark(99).emits("");
    }
}
