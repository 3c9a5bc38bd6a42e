//! `DISTINCT` in front of any aggregate: it counts each group's arguments, and lets through only the first
//! row to bring a value and the last to take it away.

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Int64Type};

use super::{Accumulator, AggregateFunction, Changes, Op};
use crate::Result;
use crate::data::columns::list_range;
use crate::state::{Bags, Overflow, RowBags, RowCodec, RowOrder, Slot, SlotValues};

/// Wraps `inner`, which computes `function`, in `DISTINCT`.
///
/// A `COUNT` saves only the values that have changed. Any other function may depend on the order of its values, so its groups
/// are saved whole. A large group sheds its values if the function's own state is small.
pub(super) fn accumulator(
    function: &AggregateFunction,
    args: &[DataType],
    inner: Box<dyn Accumulator>,
    retracts: bool,
) -> Box<dyn Accumulator> {
    use AggregateFunction::{Avg, Count, Sum, Variance};
    let mut counts = RowBags::indexed(RowCodec::of_types(args.iter().cloned()));
    let sheds = matches!(function, Count | Sum | Avg | Variance { .. });
    if sheds {
        counts = counts.overflowing(RowOrder::Columns(None));
    }
    Box::new(Distinct {
        counts,
        inner,
        is_count: *function == Count,
        sheds,
        retracts,
        slots: 0,
        unsaved: None,
    })
}

struct Distinct {
    counts: RowBags<1>,
    inner: Box<dyn Accumulator>,
    is_count: bool,
    sheds: bool,
    retracts: bool,
    slots: usize,
    /// How the counts have changed since the last save. Where nothing is retracted, only new values matter.
    unsaved: Option<Bags<1>>,
}

impl Distinct {
    /// Changes a value's count, and says what that means to the function.
    #[inline]
    fn count(&mut self, slot: Slot, value: &[u8], delta: i64) -> Op {
        let id = self.counts.find_or_insert(slot, value);
        let [count] = self.counts.value_mut(id);
        let before = *count;
        let after = *count + delta;
        *count = after;
        if after == 0 {
            self.counts.remove(id);
        }
        if let Some(unsaved) = &mut self.unsaved
            && (self.retracts || before == 0)
        {
            let id =
                if self.retracts { unsaved.find_or_insert(slot, value) } else { unsaved.push(slot, value) };
            unsaved.value_mut(id)[0] += delta;
            if unsaved.value(id)[0] == 0 {
                unsaved.remove(id);
            }
        }
        match (before > 0, after > 0) {
            (false, true) => Op::Add,
            (true, false) => Op::Retract,
            _ => Op::Skip,
        }
    }

    fn distinct_ops(&mut self, changes: Changes<'_>) -> Result<Vec<Op>> {
        if !self.counts.overflow.is_unused() {
            let slots =
                changes.slots.iter().zip(changes.ops).map(|(&slot, &op)| (op != Op::Skip).then_some(slot));
            self.counts.recall_matching(&slots.collect::<Vec<_>>(), changes.args, |_| true)?;
        }
        let values = self.counts.codec.encode(changes.args)?;
        let counted = (0..changes.ops.len()).filter(|&row| changes.ops[row] != Op::Skip);
        self.counts.prefetch(counted.map(|row| (changes.slots[row], values.get(row))));
        let op = |(row, (&slot, op)): (usize, (&Slot, &Op))| match op {
            Op::Add => self.count(slot, values.get(row), 1),
            Op::Retract => self.count(slot, values.get(row), -1),
            Op::Skip => Op::Skip,
        };
        Ok(changes.slots.iter().zip(changes.ops).enumerate().map(op).collect())
    }
}

impl Accumulator for Distinct {
    fn grow(&mut self, slots: usize) {
        self.counts.grow(slots);
        self.inner.grow(slots);
        self.slots = slots;
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.grow(slots);
        }
    }

    fn clear(&mut self, slot: Slot) {
        SlotValues::clear(&mut self.counts, slot);
        self.inner.clear(slot);
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.clear(slot);
        }
    }

    fn update(&mut self, changes: Changes<'_>) -> Result<()> {
        let ops = self.distinct_ops(changes)?;
        self.inner.update(Changes { ops: &ops, ..changes })
    }

    fn update_running(&mut self, changes: Changes<'_>) -> Result<ArrayRef> {
        let ops = self.distinct_ops(changes)?;
        self.inner.update_running(Changes { ops: &ops, ..changes })
    }

    fn evaluate(&self, slots: &[Slot]) -> Result<ArrayRef> {
        self.inner.evaluate(slots)
    }

    /// Exports only the counted values, as merging them rebuilds the function's own state.
    fn export(&self, slots: &[Slot]) -> Result<ArrayRef> {
        Ok(self.counts.export(slots)?.remove(0))
    }

    fn merge(&mut self, slots: &[Slot], states: &ArrayRef) -> Result<()> {
        let states = states.as_list::<i32>();
        let columns = states.values().as_struct().columns();
        let counts = columns[0].as_primitive::<Int64Type>();
        let args = &columns[1..];
        self.counts.recall_exported(slots, states)?;
        let values = self.counts.codec.encode(args)?;
        let mut rows = Vec::new();
        let mut changed_slots = Vec::new();
        let mut ops = Vec::new();
        let entries = slots
            .iter()
            .enumerate()
            .flat_map(|(row, &slot)| list_range(states, row).map(move |entry| (slot, entry)));
        for entries in entries.collect::<Vec<_>>().chunks(1024) {
            self.counts.prefetch(entries.iter().map(|&(slot, entry)| (slot, values.get(entry))));
            for &(slot, entry) in entries {
                let op = self.count(slot, values.get(entry), counts.value(entry));
                if op != Op::Skip {
                    rows.push(entry as u32);
                    changed_slots.push(slot);
                    ops.push(op);
                }
            }
        }
        let args = take_arrays(args, &UInt32Array::from(rows), None)?;
        self.inner.update(Changes { args: &args, slots: &changed_slots, ops: &ops })
    }

    fn tracks_changes(&self) -> bool {
        self.is_count
    }

    fn overflow(&mut self) -> Option<&mut Overflow> {
        self.sheds.then_some(&mut self.counts.overflow)
    }

    fn sheddable_size(&self, slot: Slot) -> usize {
        self.counts.sheddable_size(slot)
    }

    /// The function's own state can then no longer be rebuilt from the values in memory, so it is noted beside them.
    fn shed(&mut self, slot: Slot, position: u64) -> Result<()> {
        self.counts.shed(slot, position)?;
        if self.counts.overflow.has_map(slot) {
            let state = self.inner.export(&[slot])?;
            let summary = RowCodec::of_types([state.data_type().clone()]).encode(&[state])?;
            self.counts.overflow.set_summary(slot, summary.get(0));
        }
        Ok(())
    }

    fn resume(&mut self, slot: Slot) -> Result<()> {
        if !self.counts.overflow.has_map(slot) {
            return Ok(());
        }
        let codec = RowCodec::of_types([self.inner.export(&[])?.data_type().clone()]);
        self.inner.merge(&[slot], &codec.decode([self.counts.overflow.summary(slot)])?[0])
    }

    fn mark_saved(&mut self, slots: &[Slot]) {
        if self.is_count {
            let unsaved = self.unsaved.get_or_insert_default();
            unsaved.grow(self.slots);
            slots.iter().for_each(|&slot| unsaved.clear(slot));
        }
    }

    fn export_changes(&self, slots: &[Slot]) -> Result<ArrayRef> {
        let Some(unsaved) = &self.unsaved else { return self.export(slots) };
        self.counts.export_entries(unsaved, slots, |slot| unsaved.entries(slot))
    }

    fn import_changes(&mut self, slots: &[Slot], states: &ArrayRef) -> Result<()> {
        if !self.is_count {
            slots.iter().for_each(|&slot| self.clear(slot));
        }
        self.merge(slots, states)
    }

    fn memory_size(&self) -> usize {
        SlotValues::memory_size(&self.counts)
            + self.unsaved.as_ref().map_or(0, Bags::memory_size)
            + self.inner.memory_size()
    }
}
