//! All the aggregates of one operator, and the number of rows in each group.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Int64Type, Schema};

use super::{Accumulator, AggregateSpec, Changes, Op};
use crate::columns::is_true;
use crate::state::{Edit, Slot, SlotValues, vec_size};
use crate::{ChangeBatch, Result};

pub(crate) struct AccumulatorSet {
    calls: Vec<(AggregateSpec, Box<dyn Accumulator>)>,
    /// Rows added less rows retracted, by slot. The operator keeps it, as it decides when a group ends.
    pub(crate) row_counts: Vec<i64>,
}

impl AccumulatorSet {
    pub(crate) fn new(input: &Schema, specs: &[AggregateSpec], retracts: bool) -> Result<Self> {
        let call = |spec: &AggregateSpec| {
            let args: Vec<DataType> =
                spec.args.iter().map(|&arg| input.field(arg).data_type().clone()).collect();
            Ok((spec.clone(), spec.accumulator(&args, retracts)?))
        };
        Ok(Self { calls: specs.iter().map(call).collect::<Result<_>>()?, row_counts: Vec::new() })
    }

    /// What each row of a changelog does.
    pub(crate) fn ops(batch: &ChangeBatch) -> Vec<Op> {
        (0..batch.len())
            .map(|row| if batch.kind(row).is_retraction() { Op::Retract } else { Op::Add })
            .collect()
    }

    pub(crate) fn update(&mut self, rows: &RecordBatch, slots: &[Slot], ops: &[Op]) -> Result<()> {
        self.apply(rows, slots, ops, |accumulator, changes| accumulator.update(changes)).map(drop)
    }

    /// Counts and applies each row of a changelog, whether or not its slot has the rows that it retracts.
    pub(crate) fn apply_changes(&mut self, batch: &ChangeBatch, slots: &[Slot]) -> Result<()> {
        let ops = Self::ops(batch);
        for (&slot, op) in slots.iter().zip(&ops) {
            self.row_counts[slot as usize] += if *op == Op::Add { 1 } else { -1 };
        }
        self.update(batch.rows(), slots, &ops)
    }

    /// See [`Accumulator::update_running`].
    pub(crate) fn update_running(
        &mut self,
        rows: &RecordBatch,
        slots: &[Slot],
        ops: &[Op],
    ) -> Result<Vec<ArrayRef>> {
        self.apply(rows, slots, ops, |accumulator, changes| accumulator.update_running(changes))
    }

    pub(crate) fn evaluate(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.calls.iter().map(|(_, accumulator)| accumulator.evaluate(slots)).collect()
    }

    fn export_with(
        &self,
        slots: &[Slot],
        export: impl Fn(&dyn Accumulator) -> Result<ArrayRef>,
    ) -> Result<Vec<ArrayRef>> {
        let counts = Int64Array::from_iter_values(slots.iter().map(|&slot| self.row_counts[slot as usize]));
        let states = self.calls.iter().map(|(_, accumulator)| export(accumulator.as_ref()));
        std::iter::once(Ok(Arc::new(counts) as ArrayRef)).chain(states).collect()
    }

    fn apply<T>(
        &mut self,
        rows: &RecordBatch,
        slots: &[Slot],
        ops: &[Op],
        apply: impl Fn(&mut dyn Accumulator, Changes<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let apply_to = |(spec, accumulator): &mut (AggregateSpec, Box<dyn Accumulator>)| {
            let args: Vec<ArrayRef> = spec.args.iter().map(|&arg| rows.column(arg).clone()).collect();
            let present = args
                .iter()
                .filter_map(|arg| arg.logical_nulls())
                .filter(|nulls| nulls.null_count() > 0 && !spec.function.sees_nulls());
            let filter = spec.filter.map(|filter| is_true(rows.column(filter)));
            let counted = present.map(|nulls| nulls.into_inner()).chain(filter).reduce(|a, b| &a & &b);
            apply(
                accumulator.as_mut(),
                Changes { args: &args, slots, ops: &skip_unless(ops, counted.as_ref()) },
            )
        };
        self.calls.iter_mut().map(apply_to).collect()
    }
}

fn skip_unless<'a>(ops: &'a [Op], counted: Option<&BooleanBuffer>) -> Cow<'a, [Op]> {
    match counted {
        None => Cow::Borrowed(ops),
        Some(counted) => {
            ops.iter().zip(counted).map(|(op, counts)| if counts { *op } else { Op::Skip }).collect()
        }
    }
}

/// Importing merges, so the exported columns are also what a combiner sends across an exchange.
impl SlotValues for AccumulatorSet {
    fn grow(&mut self, slots: usize) {
        self.row_counts.resize(slots, 0);
        self.calls.iter_mut().for_each(|(_, accumulator)| accumulator.grow(slots));
    }

    fn clear(&mut self, slot: Slot) {
        self.row_counts[slot as usize] = 0;
        self.calls.iter_mut().for_each(|(_, accumulator)| accumulator.clear(slot));
    }

    fn memory_size(&self) -> usize {
        vec_size(&self.row_counts)
            + self.calls.iter().map(|(_, accumulator)| accumulator.memory_size()).sum::<usize>()
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.export_with(slots, |accumulator| accumulator.export(slots))
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        for (&slot, count) in slots.iter().zip(columns[0].as_primitive::<Int64Type>().values()) {
            self.row_counts[slot as usize] += count;
        }
        self.calls
            .iter_mut()
            .zip(&columns[1..])
            .try_for_each(|((_, accumulator), states)| accumulator.merge(slots, states))
    }

    fn mark_saved(&mut self, slots: &[Slot]) {
        self.calls.iter_mut().for_each(|(_, accumulator)| accumulator.mark_saved(slots));
    }

    fn export_changes(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.export_with(slots, |accumulator| accumulator.export_changes(slots))
    }

    fn import_changes(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        for (&slot, count) in slots.iter().zip(columns[0].as_primitive::<Int64Type>().values()) {
            self.row_counts[slot as usize] = *count;
        }
        let mut calls = self.calls.iter_mut().zip(&columns[1..]);
        calls.try_for_each(|((_, accumulator), states)| accumulator.import_changes(slots, states))
    }

    fn adapt(&self, columns: &[ArrayRef], edit: &Edit) -> Result<Vec<ArrayRef>> {
        Ok(edit.aggregates.as_ref().map_or_else(|| columns.to_vec(), |selection| selection.apply(columns)))
    }
}
