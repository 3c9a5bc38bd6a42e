//! The rows that a join keeps of one input.

use arrow::array::ArrayRef;

use crate::Result;
use crate::state::{Expiry, RowBags, Slot, SlotValues};

/// How many equal rows an entry stands for.
pub(super) const COPIES: usize = 0;
/// How many rows of the other side it is joined with.
pub(super) const MATCHES: usize = 1;
/// In a timed join the time at which it can match no more, and otherwise that of its last write.
pub(super) const TIME: usize = 2;

pub(super) struct SideRows(pub(super) RowBags<3>);

impl SlotValues for SideRows {
    fn grow(&mut self, slots: usize) {
        SlotValues::grow(&mut self.0, slots);
    }

    fn clear(&mut self, slot: Slot) {
        SlotValues::clear(&mut self.0, slot);
    }

    fn memory_size(&self) -> usize {
        SlotValues::memory_size(&self.0)
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.0.export(slots)
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        self.0.import(slots, columns)
    }

    /// Each row has a TTL of its own, so that a busy key does not keep its old rows for ever.
    fn expire(&mut self, slot: Slot, cutoff: i64) -> Expiry {
        self.0.retain(slot, |_, numbers| numbers[TIME] > cutoff);
        self.0.entries(slot).map(|id| self.0.value(id)[TIME]).min().map_or(Expiry::Empty, Expiry::Oldest)
    }
}
