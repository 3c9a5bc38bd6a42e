//! The simplest values of a key, and values side by side.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

use super::{Edit, RowBags, Slot, SlotValues, vec_size};
use crate::Result;

/// A number, or nothing yet.
impl SlotValues for Vec<Option<i64>> {
    fn grow(&mut self, slots: usize) {
        self.resize(slots, None);
    }

    fn clear(&mut self, slot: Slot) {
        self[slot as usize] = None;
    }

    fn memory_size(&self) -> usize {
        vec_size(self)
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(slots.iter().map(|&slot| self[slot as usize]).collect::<Int64Array>())])
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        slots
            .iter()
            .zip(columns[0].as_primitive::<Int64Type>())
            .for_each(|(&slot, number)| self[slot as usize] = number);
        Ok(())
    }
}

/// Values that are exported as one column.
pub(crate) trait OneColumn: SlotValues {}

impl OneColumn for Vec<Option<i64>> {}

impl<const N: usize> OneColumn for RowBags<N> {}

impl<A: OneColumn, V: SlotValues> SlotValues for (A, V) {
    fn grow(&mut self, slots: usize) {
        SlotValues::grow(&mut self.0, slots);
        self.1.grow(slots);
    }

    fn clear(&mut self, slot: Slot) {
        SlotValues::clear(&mut self.0, slot);
        self.1.clear(slot);
    }

    fn memory_size(&self) -> usize {
        SlotValues::memory_size(&self.0) + self.1.memory_size()
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        Ok([self.0.export(slots)?, self.1.export(slots)?].concat())
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        self.0.import(slots, &columns[..1])?;
        self.1.import(slots, &columns[1..])
    }

    fn adapt(&self, columns: &[ArrayRef], edit: &Edit) -> Result<Vec<ArrayRef>> {
        let (first, rest) = columns.split_at(columns.len().min(1));
        Ok([self.0.adapt(first, edit)?, self.1.adapt(rest, edit)?].concat())
    }
}
