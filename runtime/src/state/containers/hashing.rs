//! What the hash tables of keys and of members share. Each entry of theirs is an id, beside 32 bits of its hash.

use hashbrown::HashTable;

/// A hash table with more entries than this does not stay in the processor's cache.
pub(crate) const LARGE_TABLE: usize = 1 << 16;

/// Brings the places of `hashes` in a large table into the processor's cache. They are looked up for nothing, in a loop
/// so tight that many are waited for at once. Gives the ids that were found, which may be others with the same hash.
pub(in crate::state) fn prefetch(
    table: &HashTable<(u32, u32)>,
    hashes: impl Iterator<Item = u32>,
) -> Vec<u32> {
    if table.len() <= LARGE_TABLE {
        return Vec::new();
    }
    hashes.collect::<Vec<_>>().into_iter().filter_map(|hash| id_with(table, hash)).collect()
}

/// The id of some entry with this hash.
#[inline(always)]
pub(in crate::state) fn id_with(table: &HashTable<(u32, u32)>, hash: u32) -> Option<u32> {
    table.find(spread(hash), |entry| entry.1 == hash).map(|entry| entry.0)
}

/// The table takes its bucket from the low bits of a hash, and its tag from the high ones.
#[inline]
pub(in crate::state) fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
