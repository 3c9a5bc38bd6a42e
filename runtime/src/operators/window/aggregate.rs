//! Aggregates by keys that include a window's bounds. Input may update; output is insert-only: the keys,
//! then the aggregates, once the window is complete. A row for a complete window is late, and dropped.
//!
//! State: one entry for each key and open window, freed when the window is emitted.

use arrow::datatypes::SchemaRef;

use super::WindowTime;
use crate::aggregates::AccumulatorSet;
use crate::data::columns::epoch_millis;
use crate::operators::chunk_size::ChunkSize;
use crate::operators::late::drop_late;
use crate::operators::{Aggregation, Context, Operator, Side};
use crate::state::{Due, KeyedState, Slot, SlotValues, StateVisitor};
use crate::{ChangeBatch, Result, record_batch};

/// A window aggregate.
#[derive(Debug, Clone)]
pub struct WindowAggregateSpec {
    /// The keys and aggregates.
    pub aggregation: Aggregation,
    /// Which of the keys is the window's end.
    pub end_key: usize,
    /// What closes the windows.
    pub time: WindowTime,
    /// The schema of the output: the keys, then the aggregates.
    pub output: SchemaRef,
}

pub(in crate::operators) struct WindowAggregate {
    spec: WindowAggregateSpec,
    groups: KeyedState<AccumulatorSet>,
    chunk_size: ChunkSize,
}

impl WindowAggregate {
    pub(in crate::operators) fn new(spec: &WindowAggregateSpec) -> Result<Self> {
        Ok(Self { spec: spec.clone(), groups: spec.aggregation.groups()?, chunk_size: ChunkSize::new() })
    }

    fn close_windows(&mut self, time: i64, ctx: &mut Context<'_>) -> Result<()> {
        let mut due = Due::until(time);
        while let Some(slots) = self.groups.take_due(&mut due)? {
            let has_rows = |slot: &Slot| self.groups.values.row_counts[*slot as usize] > 0;
            let filled: Vec<Slot> = slots.iter().copied().filter(has_rows).collect();
            self.chunk_size.each_chunk(&filled, ctx.job().batch_size, |slots| {
                let columns = [self.groups.decode_keys(slots)?, self.groups.values.evaluate(slots)?].concat();
                ctx.emit(record_batch(self.spec.output.clone(), columns.clone(), slots.len())?.into())?;
                Ok(columns)
            })?;
            slots.into_iter().for_each(|slot| self.groups.remove(slot));
        }
        Ok(())
    }
}

impl Operator for WindowAggregate {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let WindowAggregateSpec { aggregation, end_key, time, .. } = &self.spec;
        let end_column = if aggregation.is_combined { *end_key } else { aggregation.keys[*end_key] };
        let ends = epoch_millis(batch.rows().column(end_column))?;
        let batch = drop_late(batch, |row| time.is_late(ends.value(row), ctx), ctx)?;
        let keys = self.groups.encode_keys(&batch)?;
        let ends = epoch_millis(batch.rows().column(end_column))?;
        let slot_of = |row| {
            let (slot, is_new) = self.groups.find_or_insert(keys.get(row));
            if is_new {
                self.groups.set_timer(slot, time.last_instant(ends.value(row)));
            }
            slot
        };
        let slots: Vec<Slot> = (0..batch.len()).map(slot_of).collect();
        let accumulators = &mut self.groups.values;
        if aggregation.is_combined {
            return accumulators.import(&slots, &batch.rows().columns()[aggregation.keys.len()..]);
        }
        accumulators.apply_changes(&batch, &slots)
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.close_windows(watermark, ctx)?;
        ctx.emit_watermark(watermark)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("windows", &mut self.groups);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aggregates::AggregateFunction::Sum;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, call, schema};
    use crate::time::TimeZone;

    #[test]
    fn a_window_is_emitted_at_its_last_millisecond_and_then_forgotten() {
        let columns = "end TIMESTAMP, n INT";
        let aggregates = vec![call(Sum, &[1], "INT")];
        let aggregation = Aggregation {
            input: schema(columns),
            keys: vec![0],
            aggregates,
            retracts: true,
            is_combined: false,
        };
        let time = WindowTime { is_processing_time: false, zone: TimeZone::UTC };
        let spec = WindowAggregateSpec { aggregation, end_key: 0, time, output: schema(columns) };
        let mut op = Harness::new(columns, OperatorSpec::WindowAggregate(spec));
        op.push("+I[20, 1] +I[10, 2] +I[10, 4] +I[30, 8] -D[30, 8]").emits("");
        op.watermark(8).emits("");
        op.checkpoint_and_restore();
        op.watermark(9).emits("+I[10, 6]");
        op.push("+I[10, 16] +I[20, 32]").emits("");
        op.watermark(40).emits("+I[20, 33]");
        assert_eq!((op.state_keys(), op.rejects()), (0, vec!["test dropped 1 late row".to_owned()]));
    }
}
