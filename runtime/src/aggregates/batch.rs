//! The accumulators as batch mode drives them: over densely numbered groups, and over the frames of sorted rows.

mod running;
mod values;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{concat, take, take_arrays};
use arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;

use super::{AccumulatorSet, AggregateFunction, AggregateSpec, Op};
use crate::connector::CancelToken;
use crate::state::{Slot, SlotValues};
use crate::{Result, record_batch};

/// About how many rows go into an accumulator at once, where frames are aggregated one by one.
const CHUNK: usize = 16_384;

/// One aggregate call, with the columns that it reads.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BatchAggregate {
    /// The call, with its columns numbered by their position in `operands`.
    spec: AggregateSpec,
    operands: Vec<usize>,
    schema: SchemaRef,
}

/// The state of a [`BatchAggregate`] for the groups from zero up.
pub struct GroupStates {
    schema: SchemaRef,
    set: AccumulatorSet,
    /// The slot of each group. The slots before this range belong to groups that have been taken out.
    slots: Range<usize>,
}

impl BatchAggregate {
    /// The call `spec`, on rows of `input`.
    pub fn new(spec: &AggregateSpec, input: &Schema) -> Result<Self> {
        let operands = spec.args.iter().chain(&spec.filter).copied().collect_vec();
        let arity = spec.args.len();
        Ok(Self {
            spec: AggregateSpec {
                args: (0..arity).collect(),
                filter: spec.filter.map(|_| arity),
                ..spec.clone()
            },
            schema: Arc::new(input.project(&operands)?),
            operands,
        })
    }

    /// The input's columns that it reads: the arguments, and then the filter.
    pub fn operands(&self) -> &[usize] {
        &self.operands
    }

    /// The columns of `rows` that it reads.
    pub fn operands_of(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.operands.iter().map(|&operand| rows.column(operand).clone()).collect()
    }

    /// The same call, on rows that have only its [operands](Self::operands).
    pub fn on_operands(&self) -> Self {
        Self { operands: (0..self.operands.len()).collect(), ..self.clone() }
    }

    /// The state of no group.
    pub fn groups(&self) -> Result<GroupStates> {
        Ok(GroupStates { schema: self.schema.clone(), set: self.set(false, 0)?, slots: 0..0 })
    }

    /// The aggregate of each of `frames`, which are ranges of `rows` whose starts and ends never go back.
    pub fn over(
        &self,
        rows: &RecordBatch,
        frames: &[Range<usize>],
        cancel: &CancelToken,
    ) -> Result<ArrayRef> {
        let operands = self.operands_of(rows);
        let overlaps = frames.iter().dedup().map(Range::len).sum::<usize>() > rows.num_rows();
        if overlaps && self.can_run() {
            let updates = FrameUpdates::along(frames.iter().cloned());
            if self.retracts_exactly() || !updates.retracts() {
                return self.apply(&operands, updates);
            }
            // Frames that only shrink are frames that only grow, when read from the last row.
            let len = rows.num_rows();
            let mut updates =
                FrameUpdates::along(frames.iter().rev().map(|frame| len - frame.end..len - frame.start));
            if !updates.retracts() {
                updates.rows.iter_mut().for_each(|row| *row = len as u32 - 1 - *row);
                updates.results.reverse();
                return self.apply(&operands, updates);
            }
        }
        self.one_by_one(rows, frames, cancel)
    }

    /// Whether one accumulator can give the values of frames that only grow, for less than it costs to start afresh.
    pub fn can_run(&self) -> bool {
        self.retracts_exactly() || self.is_arithmetic()
    }

    /// Whether one accumulator can also follow frames that rows leave.
    pub fn retracts_exactly(&self) -> bool {
        use AggregateFunction as F;
        match self.spec.function {
            F::Count | F::Min | F::Max => true,
            F::FirstValue | F::LastValue => !self.spec.distinct,
            // Taking a float out of a total again leaves its rounding behind, or a NaN.
            _ => self.is_arithmetic() && !self.schema.field(0).data_type().is_floating(),
        }
    }

    /// Whether its value is about as large as all its rows together.
    pub fn result_grows(&self) -> bool {
        use AggregateFunction as F;
        matches!(self.spec.function, F::ListAgg(_) | F::ArrayAgg { .. } | F::Collect | F::JsonObjectAgg)
    }

    /// How many rows the values of `frames` hold together, if its [result grows](Self::result_grows). Equal frames
    /// share the bytes of one string, but each has its own copy of an array or a multiset.
    pub fn rows_in_results(&self, frames: &[Range<usize>]) -> usize {
        use AggregateFunction as F;
        match self.spec.function {
            F::ListAgg(_) | F::JsonObjectAgg => frames.iter().dedup().map(Range::len).sum(),
            _ => frames.iter().map(Range::len).sum(),
        }
    }

    fn is_arithmetic(&self) -> bool {
        use AggregateFunction as F;
        matches!(self.spec.function, F::Sum | F::Avg | F::Variance { .. })
    }

    fn apply(&self, operands: &[ArrayRef], updates: FrameUpdates) -> Result<ArrayRef> {
        let mut set =
            self.set(updates.retracts(), updates.slots.last().map_or(0, |last| *last as usize + 1))?;
        let values = set.update_running(&self.rows(operands, updates.rows)?, &updates.slots, &updates.ops)?;
        Ok(take(&values[0], &UInt32Array::from(updates.results), None)?)
    }

    /// As [`over`](Self::over), but aggregates each distinct frame afresh.
    pub fn one_by_one(
        &self,
        rows: &RecordBatch,
        frames: &[Range<usize>],
        cancel: &CancelToken,
    ) -> Result<ArrayRef> {
        let operands = &self.operands_of(rows);
        let mut distinct = frames.iter().dedup().peekable();
        let mut values = Vec::new();
        while distinct.peek().is_some() {
            cancel.check()?;
            let mut rows = Vec::new();
            let mut slots = Vec::new();
            let mut count = 0;
            while let Some(frame) = distinct.next_if(|_| rows.len() < CHUNK) {
                rows.extend(frame.start as u32..frame.end as u32);
                slots.resize(rows.len(), count);
                count += 1;
            }
            let mut set = self.set(false, count as usize)?;
            set.update(&self.rows(operands, rows)?, &slots, &vec![Op::Add; slots.len()])?;
            values.extend(set.evaluate(&(0..count).collect_vec())?);
        }
        let repeats = frames.iter().dedup_with_count().zip(0..);
        let positions = repeats.flat_map(|((count, _), position)| std::iter::repeat_n(position, count));
        let values = concat(&values.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?;
        Ok(take(&values, &UInt32Array::from_iter_values(positions), None)?)
    }

    fn set(&self, retracts: bool, slots: usize) -> Result<AccumulatorSet> {
        let mut set = AccumulatorSet::new(&self.schema, std::slice::from_ref(&self.spec), retracts)?;
        set.grow(slots);
        Ok(set)
    }

    fn rows(&self, operands: &[ArrayRef], rows: Vec<u32>) -> Result<RecordBatch> {
        let len = rows.len();
        record_batch(self.schema.clone(), take_arrays(operands, &UInt32Array::from(rows), None)?, len)
    }
}

/// The rows to add and retract, in order, that take an accumulator from each frame to the next.
#[derive(Default)]
struct FrameUpdates {
    rows: Vec<u32>,
    slots: Vec<Slot>,
    ops: Vec<Op>,
    /// For each frame, the position of the update after which its slot holds exactly that frame.
    results: Vec<u32>,
}

impl FrameUpdates {
    fn along(frames: impl Iterator<Item = Range<usize>>) -> Self {
        let mut updates = Self::default();
        let mut held = 0..0;
        let mut slot = 0;
        for frame in frames {
            // A frame that shares no row with the last one starts over, in a new slot.
            if frame.start >= held.end {
                held = frame.start..frame.start;
                slot += 1;
                updates.push(0..usize::from(frame.is_empty()), slot, Op::Skip);
            }
            updates.push(held.end..frame.end, slot, Op::Add);
            updates.push(held.start..frame.start, slot, Op::Retract);
            updates.results.push(updates.rows.len() as u32 - 1);
            held = frame;
        }
        updates
    }

    fn push(&mut self, rows: Range<usize>, slot: Slot, op: Op) {
        self.rows.extend(rows.start as u32..rows.end as u32);
        self.slots.resize(self.rows.len(), slot);
        self.ops.resize(self.rows.len(), op);
    }

    fn retracts(&self) -> bool {
        self.ops.contains(&Op::Retract)
    }
}

impl GroupStates {
    /// Makes room for `count` groups in all.
    pub fn grow(&mut self, count: usize) {
        self.slots.end = self.slots.end.max(self.slots.start + count);
        self.set.grow(self.slots.end);
    }

    /// Adds a row to each of `groups`. The first of `columns` are the [operands](BatchAggregate::operands).
    pub fn update(&mut self, columns: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let operands = columns[..self.schema.fields().len()].to_vec();
        let rows = record_batch(self.schema.clone(), operands, groups.len())?;
        self.set.update(&rows, &self.slots_of(groups), &vec![Op::Add; groups.len()])
    }

    /// Adds one of the `states` from [`take_states`](Self::take_states) to each of `groups`.
    pub fn merge(&mut self, states: &ArrayRef, groups: &[usize]) -> Result<()> {
        let no_rows = Arc::new(Int64Array::from_value(0, groups.len()));
        self.set.import(&self.slots_of(groups), &[no_rows, states.clone()])
    }

    /// Removes the first `count` groups, or all that there are, and returns their values. The others move up.
    pub fn take_values(&mut self, count: usize) -> Result<ArrayRef> {
        self.take(count, |set, slots| Ok(set.evaluate(slots)?.swap_remove(0)))
    }

    /// As [`take_values`](Self::take_values), but returns states that can be merged.
    pub fn take_states(&mut self, count: usize) -> Result<ArrayRef> {
        self.take(count, |set, slots| Ok(set.export(slots)?.swap_remove(1)))
    }

    /// The bytes that it holds, roughly.
    pub fn memory_size(&self) -> usize {
        self.set.memory_size()
    }

    fn take(
        &mut self,
        count: usize,
        read: fn(&AccumulatorSet, &[Slot]) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let slots = self.slots.by_ref().take(count).map(|slot| slot as Slot).collect_vec();
        let column = read(&self.set, &slots)?;
        slots.into_iter().for_each(|slot| self.set.clear(slot));
        if self.slots.is_empty() {
            self.slots = 0..0;
        }
        Ok(column)
    }

    fn slots_of(&self, groups: &[usize]) -> Vec<Slot> {
        groups.iter().map(|group| (self.slots.start + group) as Slot).collect()
    }
}
