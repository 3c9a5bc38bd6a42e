//! The first half of a two-phase aggregate: it folds the rows of each key ahead of an exchange.
//!
//! Input is insert-only. An output row is a key, then the number of rows folded into it, then each
//! aggregate's exported state. No state: what it holds is flushed when the mini-batch ends.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};

use super::mini_batch::{MiniBatch, MiniBatchTrigger};
use super::{Aggregation, Context, END_OF_TIME, Operator, Side};
use crate::aggregates::AccumulatorSet;
use crate::state::{KeyedState, Slot, SlotValues};
use crate::{ChangeBatch, Result, record_batch};

/// See [`Aggregation::is_combined`] for the second half.
#[derive(Debug, Clone)]
pub struct CombineSpec {
    /// The keys and aggregates.
    pub aggregation: Aggregation,
    /// For how long, and over how many rows, the operator may fold before it emits.
    pub mini_batch: MiniBatch,
}

impl CombineSpec {
    /// The schema of the operator's output.
    pub fn output(&self) -> Result<SchemaRef> {
        let Aggregation { input, keys, aggregates, .. } = &self.aggregation;
        let states = AccumulatorSet::new(input, aggregates, false)?.export(&[])?;
        let states = states
            .iter()
            .enumerate()
            .map(|(index, state)| Field::new(format!("$state{index}"), state.data_type().clone(), true));
        Ok(Arc::new(Schema::new(
            keys.iter().map(|&key| input.field(key).clone()).chain(states).collect::<Vec<_>>(),
        )))
    }
}

pub(super) struct Combine {
    aggregation: Aggregation,
    groups: KeyedState<AccumulatorSet>,
    /// The groups, in the order of their first rows.
    slots: Vec<Slot>,
    trigger: MiniBatchTrigger,
    output: SchemaRef,
}

impl Combine {
    pub(super) fn new(spec: &CombineSpec) -> Result<Self> {
        Ok(Self {
            aggregation: spec.aggregation.clone(),
            groups: spec.aggregation.groups()?,
            slots: Vec::new(),
            trigger: MiniBatchTrigger::new(spec.mini_batch),
            output: spec.output()?,
        })
    }
}

impl Operator for Combine {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let mut rest = Some(batch);
        while let Some(batch) = self.trigger.take_fitting(&mut rest) {
            let slots = self.groups.slots_of(&batch)?;
            for &slot in &slots {
                let rows = &mut self.groups.values.row_counts[slot as usize];
                if *rows == 0 {
                    self.slots.push(slot);
                }
                *rows += 1;
            }
            self.groups.values.update(batch.rows(), &slots, &AccumulatorSet::ops(&batch))?;
            if self.trigger.add(&batch, ctx.processing_time()) {
                self.flush(ctx)?;
            }
        }
        Ok(())
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        if watermark == END_OF_TIME {
            self.flush(ctx)?;
        }
        ctx.emit_watermark(watermark)
    }

    fn next_timer(&self) -> Option<i64> {
        self.trigger.due()
    }

    fn on_timer(&mut self, _: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.flush(ctx)
    }

    fn flush(&mut self, ctx: &mut Context<'_>) -> Result<()> {
        self.trigger.reset();
        if self.slots.is_empty() {
            return Ok(());
        }
        for slots in self.slots.chunks(ctx.job().batch_size) {
            let mut columns = self.groups.decode_keys(slots)?;
            columns.extend(self.groups.values.export(slots)?);
            ctx.emit(record_batch(self.output.clone(), columns, slots.len())?.into())?;
        }
        // Starting anew costs less than taking each key, and each distinct value, out of its table.
        self.slots.clear();
        self.groups = self.aggregation.groups()?;
        Ok(())
    }
}
