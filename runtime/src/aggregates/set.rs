//! All the aggregates of one operator, and the number of rows in each group.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Int64Type, Schema};

use super::distinct_counts::DistinctCounts;
use super::{Accumulator, AggregateSpec, Changes, Op};
use crate::data::columns::is_true;
use crate::state::{Amendments, Edit, OverflowVisitor, Slot, SlotValues, vec_size};
use crate::{ChangeBatch, Result};

pub(crate) struct AccumulatorSet {
    calls: Vec<Call>,
    shared: Vec<DistinctCounts>,
    /// Rows added less rows retracted, by slot. The operator keeps it, as it decides when a group ends.
    pub(crate) row_counts: Vec<i64>,
}

enum Call {
    Own(AggregateSpec, Box<dyn Accumulator>),
    /// A call that one of the shared [`DistinctCounts`] computes: the position of that in `shared`, and the call's position
    /// in it.
    Shared(usize, usize),
}

impl AccumulatorSet {
    pub(crate) fn new(input: &Schema, specs: &[AggregateSpec], retracts: bool) -> Result<Self> {
        let mut shared = Vec::new();
        let call = |spec: &AggregateSpec| {
            if !retracts && let Some((index, call)) = DistinctCounts::add_call(&mut shared, spec, input) {
                return Ok(Call::Shared(index, call));
            }
            let args: Vec<DataType> =
                spec.args.iter().map(|&arg| input.field(arg).data_type().clone()).collect();
            Ok(Call::Own(spec.clone(), spec.accumulator(&args, retracts)?))
        };
        Ok(Self { calls: specs.iter().map(call).collect::<Result<_>>()?, shared, row_counts: Vec::new() })
    }

    /// What each row of a changelog does.
    pub(crate) fn ops(batch: &ChangeBatch) -> Vec<Op> {
        let Some(kinds) = batch.kinds() else { return vec![Op::Add; batch.len()] };
        kinds.iter().map(|kind| if kind.is_retraction() { Op::Retract } else { Op::Add }).collect()
    }

    pub(crate) fn update(&mut self, rows: &RecordBatch, slots: &[Slot], ops: &[Op]) -> Result<()> {
        self.shared.iter_mut().try_for_each(|counts| counts.update(rows, slots, ops, |_| {}))?;
        self.calls.iter_mut().try_for_each(|call| match call {
            Call::Own(spec, accumulator) => {
                with_changes(spec, rows, slots, ops, |changes| accumulator.update(changes))
            }
            Call::Shared(..) => Ok(()),
        })
    }

    /// As [`update`](Self::update), for only the calls at these positions. The others have seen the rows, and that includes any
    /// which share their distinct values with these.
    pub(crate) fn update_calls(
        &mut self,
        rows: &RecordBatch,
        slots: &[Slot],
        ops: &[Op],
        calls: &[usize],
    ) -> Result<()> {
        calls.iter().try_for_each(|&call| match &mut self.calls[call] {
            Call::Own(spec, accumulator) => {
                with_changes(spec, rows, slots, ops, |changes| accumulator.update(changes))
            }
            Call::Shared(index, _) => self.shared[*index].update(rows, slots, ops, |_| {}),
        })
    }

    /// Counts and applies each row of a changelog, whether or not its slot has the rows that it retracts.
    pub(crate) fn apply_changes(&mut self, batch: &ChangeBatch, slots: &[Slot]) -> Result<()> {
        let ops = Self::ops(batch);
        for (&slot, op) in slots.iter().zip(&ops) {
            self.row_counts[slot as usize] += *op as i64;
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
        let shared: Vec<_> = self
            .shared
            .iter_mut()
            .map(|counts| counts.update_running(rows, slots, ops))
            .collect::<Result<_>>()?;
        let values = |call: &mut Call| match call {
            Call::Own(spec, accumulator) => {
                with_changes(spec, rows, slots, ops, |changes| accumulator.update_running(changes))
            }
            Call::Shared(index, call) => Ok(shared[*index][*call].clone()),
        };
        self.calls.iter_mut().map(values).collect()
    }

    pub(crate) fn evaluate(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        let values = |call: &Call| match *call {
            Call::Own(_, ref accumulator) => accumulator.evaluate(slots),
            Call::Shared(index, call) => Ok(self.shared[index].evaluate(call, slots)),
        };
        self.calls.iter().map(values).collect()
    }

    /// As [`export`](SlotValues::export), for only the calls at these positions.
    pub(crate) fn export_calls(&self, slots: &[Slot], calls: &[usize]) -> Result<Vec<ArrayRef>> {
        self.export_with(slots, calls.iter().map(|&call| self.export_call(&self.calls[call], slots)))
    }

    fn export_call(&self, call: &Call, slots: &[Slot]) -> Result<ArrayRef> {
        match *call {
            Call::Own(_, ref accumulator) => accumulator.export(slots),
            Call::Shared(index, call) => self.shared[index].export(call, slots),
        }
    }

    /// The row counts of `slots`, and then the calls' `columns`.
    fn export_with(
        &self,
        slots: &[Slot],
        columns: impl Iterator<Item = Result<ArrayRef>>,
    ) -> Result<Vec<ArrayRef>> {
        let counts = Int64Array::from_iter_values(slots.iter().map(|&slot| self.row_counts[slot as usize]));
        std::iter::once(Ok(Arc::new(counts) as ArrayRef)).chain(columns).collect()
    }

    /// Gives each call its column of `states`. The shared counts only ever gain values, so they always merge.
    fn import_with(
        &mut self,
        slots: &[Slot],
        states: &[ArrayRef],
        import: impl Fn(&mut dyn Accumulator, &ArrayRef) -> Result<()>,
    ) -> Result<()> {
        for (call, states) in self.calls.iter_mut().zip(states) {
            match call {
                Call::Own(_, accumulator) => import(accumulator.as_mut(), states)?,
                Call::Shared(index, call) => self.shared[*index].merge(*call, slots, states)?,
            }
        }
        Ok(())
    }

    fn accumulators(&mut self) -> impl Iterator<Item = &mut Box<dyn Accumulator>> {
        self.calls.iter_mut().filter_map(|call| match call {
            Call::Own(_, accumulator) => Some(accumulator),
            Call::Shared(..) => None,
        })
    }
}

/// Shows `apply` the rows as the call `spec` sees them.
fn with_changes<T>(
    spec: &AggregateSpec,
    rows: &RecordBatch,
    slots: &[Slot],
    ops: &[Op],
    apply: impl FnOnce(Changes<'_>) -> T,
) -> T {
    let args: Vec<ArrayRef> = spec.args.iter().map(|&arg| rows.column(arg).clone()).collect();
    let present = args
        .iter()
        .filter_map(|arg| arg.logical_nulls())
        .filter(|nulls| nulls.null_count() > 0 && !spec.function.sees_nulls());
    let filter = spec.filter.map(|filter| is_true(rows.column(filter)));
    let counted = present.map(|nulls| nulls.into_inner()).chain(filter).reduce(|a, b| &a & &b);
    apply(Changes { args: &args, slots, ops: &skip_unless(ops, counted.as_ref()) })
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
        self.accumulators().for_each(|accumulator| accumulator.grow(slots));
        self.shared.iter_mut().for_each(|counts| counts.grow(slots));
    }

    fn clear(&mut self, slot: Slot) {
        self.row_counts[slot as usize] = 0;
        self.accumulators().for_each(|accumulator| accumulator.clear(slot));
        self.shared.iter_mut().for_each(|counts| counts.clear(slot));
    }

    fn memory_size(&self) -> usize {
        let own =
            |call: &Call| if let Call::Own(_, accumulator) = call { accumulator.memory_size() } else { 0 };
        let sizes = self.calls.iter().map(own).chain(self.shared.iter().map(DistinctCounts::memory_size));
        vec_size(&self.row_counts) + sizes.sum::<usize>()
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.export_with(slots, self.calls.iter().map(|call| self.export_call(call, slots)))
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        for (&slot, count) in slots.iter().zip(columns[0].as_primitive::<Int64Type>().values()) {
            self.row_counts[slot as usize] += count;
        }
        self.import_with(slots, &columns[1..], |accumulator, states| accumulator.merge(slots, states))
    }

    fn amendments(&self) -> Amendments {
        let tracks_changes = |call: &Call| match call {
            Call::Own(_, accumulator) => accumulator.tracks_changes(),
            Call::Shared(..) => true,
        };
        if self.calls.iter().any(tracks_changes) { Amendments::Differences } else { Amendments::Never }
    }

    fn overflows(&mut self, visit: &mut OverflowVisitor<'_>) {
        for (column, call) in (1..).zip(&mut self.calls) {
            match call {
                Call::Own(_, accumulator) => {
                    accumulator.overflow().into_iter().for_each(|own| visit(column, own))
                }
                Call::Shared(index, call) => visit(column, &mut self.shared[*index].overflows[*call]),
            }
        }
    }

    fn sheddable_size(&self, slot: Slot) -> usize {
        let own = |call: &Call| {
            if let Call::Own(_, accumulator) = call { accumulator.sheddable_size(slot) } else { 0 }
        };
        self.calls.iter().map(own).chain(self.shared.iter().map(|counts| counts.sheddable_size(slot))).sum()
    }

    fn shed(&mut self, slot: Slot, position: u64) -> Result<()> {
        self.accumulators().try_for_each(|accumulator| accumulator.shed(slot, position))?;
        self.shared.iter_mut().try_for_each(|counts| counts.shed(slot, position))
    }

    fn resume(&mut self, slot: Slot) -> Result<()> {
        self.shared.iter_mut().for_each(|counts| counts.resume(slot));
        self.accumulators().try_for_each(|accumulator| accumulator.resume(slot))
    }

    fn mark_saved(&mut self, slots: &[Slot]) {
        self.accumulators().for_each(|accumulator| accumulator.mark_saved(slots));
        self.shared.iter_mut().for_each(|counts| counts.mark_saved(slots));
    }

    fn export_changes(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        let changes = |call: &Call| match *call {
            Call::Own(_, ref accumulator) => accumulator.export_changes(slots),
            Call::Shared(index, call) => self.shared[index].export_changes(call, slots),
        };
        self.export_with(slots, self.calls.iter().map(changes))
    }

    fn import_changes(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        for (&slot, count) in slots.iter().zip(columns[0].as_primitive::<Int64Type>().values()) {
            self.row_counts[slot as usize] = *count;
        }
        self.import_with(slots, &columns[1..], |accumulator, states| {
            accumulator.import_changes(slots, states)
        })
    }

    fn adapt(&self, columns: &[ArrayRef], edit: &Edit) -> Result<Vec<ArrayRef>> {
        match (&edit.aggregates, columns.first()) {
            (Some(selection), Some(counts)) => selection.apply(columns, counts.len()),
            _ => Ok(columns.to_vec()),
        }
    }
}
