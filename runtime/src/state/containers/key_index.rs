//! Finding a member of some [`Bags`] by a key of its own, rather than by all its bytes.

use hashbrown::HashSet;

use super::{Bags, EntryId};
use crate::state::{Slot, vec_size};

/// For each slot and key, the entries that have that key, in the order in which they got it.
#[derive(Debug, Default)]
pub(super) struct KeyIndex {
    keys: Bags<0>,
    /// A bag for each of `keys`, whose slot is that key's id. The number of each member is an entry that has the key.
    holders: Bags<1>,
    /// The number of bags in `holders`.
    holder_slots: usize,
    /// For each entry, its member of `holders`.
    holder_of_entry: Vec<Option<EntryId>>,
    /// The slots all of whose members have keys.
    pub(super) keyed_slots: HashSet<Slot>,
}

impl KeyIndex {
    pub(super) fn grow(&mut self, slots: usize) {
        self.keys.grow(slots);
    }

    /// The entry that has had the key for longest.
    pub(super) fn find(&self, slot: Slot, key: &[u8]) -> Option<EntryId> {
        let holder = self.holders.first(self.keys.find(slot, key)?)?;
        Some(self.holders.value(holder)[0] as EntryId)
    }

    /// An entry that has a key keeps it.
    pub(super) fn insert(&mut self, slot: Slot, key: &[u8], entry: EntryId) {
        if self.holder_of_entry.len() <= entry as usize {
            self.holder_of_entry.resize(entry as usize + 1, None);
        }
        if self.holder_of_entry[entry as usize].is_some() {
            return;
        }
        let key = self.keys.find_or_insert(slot, key);
        if self.holder_slots <= key as usize {
            self.holder_slots = 2 * (key as usize + 1);
            self.holders.grow(self.holder_slots);
        }
        self.holder_of_entry[entry as usize] = Some(self.holders.push_with(key, &[], [entry.into()]));
    }

    pub(super) fn remove(&mut self, entry: EntryId) {
        let Some(holder) = self.holder_of_entry.get_mut(entry as usize).and_then(Option::take) else {
            return;
        };
        let key = self.holders.slot_of(holder);
        self.holders.remove(holder);
        if self.holders.first(key).is_none() {
            self.keys.remove(key);
        }
    }

    pub(super) fn memory_size(&self) -> usize {
        self.keys.memory_size()
            + self.holders.memory_size()
            + vec_size(&self.holder_of_entry)
            + self.keyed_slots.allocation_size()
    }
}
