//! One accumulator that follows frames over rows which it is shown a few at a time.

use std::ops::Range;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{concat, take};
use itertools::Itertools;

use super::{BatchAggregate, FrameUpdates, GroupStates};
use crate::aggregates::{AggregateFunction, Op};
use crate::{Result, record_batch};

impl BatchAggregate {
    /// The state of one empty group, which is a frame. Rows may only leave it if it `retracts`.
    pub fn frame(&self, retracts: bool) -> Result<GroupStates> {
        Ok(GroupStates { schema: self.schema.clone(), set: self.set(retracts, 1)?, slots: 0..1 })
    }

    /// The call that has the same value when it sees the rows from the last to the first. This one must be
    /// [able to run](Self::can_run).
    #[must_use]
    pub fn mirrored(&self) -> Self {
        let mut mirrored = self.clone();
        match self.spec.function {
            AggregateFunction::FirstValue => mirrored.spec.function = AggregateFunction::LastValue,
            AggregateFunction::LastValue => mirrored.spec.function = AggregateFunction::FirstValue,
            _ => {}
        }
        mirrored
    }
}

impl GroupStates {
    /// Takes `len` rows with these `operands` from the start of a [frame](BatchAggregate::frame).
    pub fn retract(&mut self, operands: &[ArrayRef], len: usize) -> Result<()> {
        let rows = record_batch(self.schema.clone(), operands.to_vec(), len)?;
        self.set.update(&rows, &vec![0; len], &vec![Op::Retract; len])
    }

    /// Moves a [frame](BatchAggregate::frame) from the first of `frames`, which it holds, to the last, and returns the
    /// value of each. `entering` has the operands of the rows between the ends of those two frames, and `leaving` those
    /// of the rows between their starts.
    pub fn along(
        &mut self,
        frames: &[Range<usize>],
        entering: &[ArrayRef],
        leaving: &[ArrayRef],
    ) -> Result<ArrayRef> {
        let Range { start, end } = frames[0];
        let leaving_at = |row: usize| frames[frames.len() - 1].end - end + row - start;
        let mut updates = FrameUpdates::default();
        // The first frame's value comes before those that the updates give.
        updates.results.push(0);
        for (before, frame) in frames.iter().tuple_windows() {
            updates.push(before.end - end..frame.end - end, 0, Op::Add);
            updates.push(leaving_at(before.start)..leaving_at(frame.start), 0, Op::Retract);
            updates.results.push(updates.rows.len() as u32);
        }
        let positions = UInt32Array::from(updates.rows);
        let operand = |(entering, leaving): (&ArrayRef, &ArrayRef)| {
            take(&concat(&[entering, leaving])?, &positions, None)
        };
        let operands = entering.iter().zip(leaving).map(operand).try_collect()?;
        let rows = record_batch(self.schema.clone(), operands, positions.len())?;
        let first = self.set.evaluate(&[0])?;
        let rest = self.set.update_running(&rows, &updates.slots, &updates.ops)?;
        Ok(take(&concat(&[&first[0], &rest[0]])?, &UInt32Array::from(updates.results), None)?)
    }
}
