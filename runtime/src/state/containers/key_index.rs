//! Finding a member of some [`Bags`] by a key of its own, rather than by all its bytes.

use hashbrown::HashSet;

use super::{Bags, EntryId};
use crate::state::{Slot, vec_size};

/// For each slot and key, the entry that was last given that key.
#[derive(Debug, Default)]
pub(super) struct KeyIndex {
    /// The keys. The number that is stored with each key is the entry that has it.
    keys: Bags<1>,
    /// For each entry, the id of its key in `keys`.
    key_of_entry: Vec<Option<EntryId>>,
    /// The slots all of whose members have keys.
    pub(super) keyed_slots: HashSet<Slot>,
}

impl KeyIndex {
    pub(super) fn grow(&mut self, slots: usize) {
        self.keys.grow(slots);
    }

    pub(super) fn find(&self, slot: Slot, key: &[u8]) -> Option<EntryId> {
        self.keys.find(slot, key).map(|key| self.keys.value(key)[0] as EntryId)
    }

    pub(super) fn insert(&mut self, slot: Slot, key: &[u8], entry: EntryId) {
        if let Some(earlier) = self.find(slot, key) {
            self.key_of_entry[earlier as usize] = None;
        }
        let key = self.keys.find_or_insert(slot, key);
        *self.keys.value_mut(key) = [entry.into()];
        if self.key_of_entry.len() <= entry as usize {
            self.key_of_entry.resize(entry as usize + 1, None);
        }
        self.key_of_entry[entry as usize] = Some(key);
    }

    pub(super) fn remove(&mut self, entry: EntryId) {
        if let Some(key) = self.key_of_entry.get_mut(entry as usize).and_then(Option::take) {
            self.keys.remove(key);
        }
    }

    pub(super) fn memory_size(&self) -> usize {
        self.keys.memory_size() + vec_size(&self.key_of_entry) + self.keyed_slots.allocation_size()
    }
}
