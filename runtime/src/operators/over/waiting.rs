//! A key's rows that wait for the watermark, which its TTL must not take.

use arrow::array::ArrayRef;

use crate::Result;
use crate::state::{Edit, Expiry, RowBags, Slot, SlotValues};

/// After how many milliseconds a key that was spared is looked at again.
const REPRIEVE: i64 = 1000;

/// The rows that wait, each with its time, and the key's other values.
pub(in crate::operators) struct Waiting<V>(pub(in crate::operators) RowBags<1>, pub(in crate::operators) V);

impl<V: SlotValues> SlotValues for Waiting<V> {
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

    fn expire(&mut self, slot: Slot, cutoff: i64) -> Expiry {
        self.0.first(slot).map_or(Expiry::WithKey, |_| Expiry::Oldest(cutoff.saturating_add(REPRIEVE)))
    }
}
