//! Rows that wait for the watermark. The TTL does not free a key while it has any.

use crate::state::{Expiry, RowBags, Slot};

/// After how many milliseconds a key that outlived its TTL because of such rows is checked again.
const RECHECK_DELAY: i64 = 1000;

/// The answer to [`SlotValues::expire`](crate::state::SlotValues::expire) for values that include `pending_rows`.
pub(super) fn expiry_unless_pending(pending_rows: &RowBags<1>, slot: Slot, cutoff: i64) -> Expiry {
    match pending_rows.has_rows(slot) {
        true => Expiry::Oldest(cutoff.saturating_add(RECHECK_DELAY)),
        false => Expiry::WithKey,
    }
}

/// Whether any key of a state may have rows that wait, where `pending_rows` are those in memory.
pub(super) fn may_have_pending<const N: usize>(pending_rows: &RowBags<N>, is_all_in_memory: bool) -> bool {
    !(pending_rows.is_empty() && pending_rows.overflow.is_unused() && is_all_in_memory)
}
