//! The simplest [`SlotValues`], and a macro that combines several of them in a struct.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

use super::{RowBags, SlotValues};
use crate::Result;
use crate::state::{Slot, vec_size};

/// Each key has one number, or none yet.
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
pub(crate) trait OneColumn: SlotValues {
    /// Imports the first of `columns`, and returns the others.
    fn import_first<'a>(&mut self, slots: &[Slot], columns: &'a [ArrayRef]) -> Result<&'a [ArrayRef]> {
        self.import(slots, &columns[..1])?;
        Ok(&columns[1..])
    }
}

impl OneColumn for Vec<Option<i64>> {}

impl<const N: usize> OneColumn for RowBags<N> {}

/// Writes the methods of [`SlotValues`] for a struct whose fields each implement that trait.
///
/// The fields are exported in the order given here, so that order is part of the checkpoint format. Each field before the
/// semicolon must be [`OneColumn`]. The field after it gets all the remaining columns, and is the only one that may be
/// saved by its changes.
macro_rules! delegate_to_fields {
    ($($field:ident),+; $last:ident) => {
        fn grow(&mut self, slots: usize) {
            $(SlotValues::grow(&mut self.$field, slots);)+
            SlotValues::grow(&mut self.$last, slots);
        }

        fn clear(&mut self, slot: Slot) {
            $(SlotValues::clear(&mut self.$field, slot);)+
            SlotValues::clear(&mut self.$last, slot);
        }

        fn memory_size(&self) -> usize {
            $(SlotValues::memory_size(&self.$field) +)+ SlotValues::memory_size(&self.$last)
        }

        fn export(&self, slots: &[Slot]) -> Result<Vec<arrow::array::ArrayRef>> {
            Ok([$(self.$field.export(slots)?,)+ self.$last.export(slots)?].concat())
        }

        fn import(&mut self, slots: &[Slot], columns: &[arrow::array::ArrayRef]) -> Result<()> {
            $(let columns = $crate::state::OneColumn::import_first(&mut self.$field, slots, columns)?;)+
            self.$last.import(slots, columns)
        }

        fn amendments(&self) -> $crate::state::Amendments {
            self.$last.amendments()
        }

        fn mark_saved(&mut self, slots: &[Slot]) {
            self.$last.mark_saved(slots);
        }

        fn export_changes(&self, slots: &[Slot]) -> Result<Vec<arrow::array::ArrayRef>> {
            Ok([$(self.$field.export(slots)?,)+ self.$last.export_changes(slots)?].concat())
        }

        fn import_changes(&mut self, slots: &[Slot], columns: &[arrow::array::ArrayRef]) -> Result<()> {
            $(
                slots.iter().for_each(|&slot| SlotValues::clear(&mut self.$field, slot));
                let columns = $crate::state::OneColumn::import_first(&mut self.$field, slots, columns)?;
            )+
            self.$last.import_changes(slots, columns)
        }

        fn overflows(&mut self, visit: &mut $crate::state::OverflowVisitor<'_>) {
            let mut first = 0;
            $(
                self.$field.overflows(&mut |_, overflow| visit(first, overflow));
                first += 1;
            )+
            self.$last.overflows(&mut |column, overflow| visit(first + column, overflow));
        }

        fn sheddable_size(&self, slot: Slot) -> usize {
            $(self.$field.sheddable_size(slot) +)+ self.$last.sheddable_size(slot)
        }

        fn shed(&mut self, slot: Slot, position: u64) -> Result<()> {
            $(self.$field.shed(slot, position)?;)+
            self.$last.shed(slot, position)
        }

        fn resume(&mut self, slot: Slot) -> Result<()> {
            $(self.$field.resume(slot)?;)+
            self.$last.resume(slot)
        }

        fn adapt(
            &self,
            columns: &[arrow::array::ArrayRef],
            edit: &$crate::state::Edit,
        ) -> Result<Vec<arrow::array::ArrayRef>> {
            let mut adapted = Vec::new();
            $(
                let (own, columns) = columns.split_at(columns.len().min(1));
                adapted.extend(self.$field.adapt(own, edit)?);
            )+
            adapted.extend(self.$last.adapt(columns, edit)?);
            Ok(adapted)
        }
    };
}

pub(crate) use delegate_to_fields;
