//! Which keys in memory differ from what the files hold.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::state::{ByteStrings, Extent, Slot, vec_size};

/// The slot holds a key.
const LIVE: u8 = 1;
/// The slot is in [`Journal::changed`].
const LISTED: u8 = 2;
/// The files have the key.
const SAVED: u8 = 4;
/// The values track all that has changed in the slot since it was saved, so those changes are enough.
const AMENDABLE: u8 = 8;
/// The slot is a list whose saved part has not been read.
const UNREAD: u8 = 16;
/// That part is known to be too large to be read at once.
const OVERSIZED: u8 = 32;

/// A key with less credit than this is not worth amending.
const LEAST_CREDIT: i32 = if cfg!(test) { 1 } else { 256 };

#[derive(Default)]
pub(super) struct Journal {
    /// The flags of each slot.
    marks: Vec<u8>,
    changed: Vec<Slot>,
    /// For each slot that is amended by differences: the bytes that were last written whole, less those of its amendments.
    credits: Vec<i32>,
    /// The saved keys that are gone.
    removed: ByteStrings,
    /// The positions in `removed` of those keys that have been indexed so far.
    removed_index: HashTable<u32>,
    hasher: RandomState,
}

impl Journal {
    /// The journal of a state that holds `slots`, and has saved none.
    pub(super) fn of_unsaved(slots: impl Iterator<Item = Slot>) -> Self {
        let mut journal = Self::default();
        slots.for_each(|slot| journal.add(slot));
        journal
    }

    #[inline]
    pub(super) fn add(&mut self, slot: Slot) {
        self.set(slot, LIVE);
        self.change(slot);
    }

    #[inline]
    pub(super) fn change(&mut self, slot: Slot) {
        let marks = &mut self.marks[slot as usize];
        if *marks & LISTED == 0 {
            *marks |= LISTED;
            self.changed.push(slot);
        }
    }

    /// Notes a change that the key's values do not track themselves.
    #[inline]
    pub(super) fn rewrite(&mut self, slot: Slot) {
        self.marks[slot as usize] &= !(AMENDABLE | UNREAD | OVERSIZED);
        self.change(slot);
    }

    pub(super) fn remove(&mut self, slot: Slot, key: &[u8]) {
        let marks = &mut self.marks[slot as usize];
        if *marks & SAVED != 0 {
            self.removed.push(key);
        }
        *marks &= LISTED;
    }

    /// Notes that the slot is as the files have it, and is to be written whole if it changes.
    #[inline]
    pub(super) fn note_saved(&mut self, slot: Slot) {
        self.set(slot, LIVE | SAVED);
        self.marks[slot as usize] &= !AMENDABLE;
    }

    /// Notes that the slot is a list which the files have, and which is amended from here on.
    #[inline]
    pub(super) fn note_saved_list(&mut self, slot: Slot) {
        self.set(slot, LIVE | SAVED | AMENDABLE);
    }

    /// Notes that a piece of `len` bytes has been written or read, for values that are amended by differences. A piece that is
    /// part of a whole adds to the credit, and an amendment uses that up.
    pub(super) fn note_piece(&mut self, slot: Slot, is_head: bool, is_amendment: bool, len: usize) {
        self.note_saved(slot);
        if self.credits.len() <= slot as usize {
            self.credits.resize(self.marks.len(), 0);
        }
        let len = i32::try_from(len).unwrap_or(i32::MAX);
        let credit = &mut self.credits[slot as usize];
        *credit = if is_head { len } else { credit.saturating_add(if is_amendment { -len } else { len }) };
        if *credit >= LEAST_CREDIT {
            self.marks[slot as usize] |= AMENDABLE;
        }
    }

    /// Says whether the saved part of a list is missing from memory, and if so whether it is too large to be read.
    pub(super) fn set_unread(&mut self, slot: Slot, is_unread: bool, is_oversized: bool) {
        self.note_saved_list(slot);
        let marks = &mut self.marks[slot as usize];
        *marks = *marks & !(UNREAD | OVERSIZED)
            | (UNREAD * u8::from(is_unread))
            | (OVERSIZED * u8::from(is_oversized));
    }

    #[inline]
    pub(super) fn is_unread(&self, slot: Slot) -> bool {
        self.marks[slot as usize] & UNREAD != 0
    }

    /// Whether the slot is a list whose saved part could be read, but has not been.
    #[inline]
    pub(super) fn is_readable(&self, slot: Slot) -> bool {
        self.marks[slot as usize] & (UNREAD | OVERSIZED) == UNREAD
    }

    #[inline]
    pub(super) fn is_saved(&self, slot: Slot) -> bool {
        self.marks[slot as usize] & SAVED != 0
    }

    /// How much of the slot the next flush has to write.
    #[inline]
    pub(super) fn extent(&self, slot: Slot) -> Extent {
        if self.marks[slot as usize] & AMENDABLE == 0 { Extent::Whole } else { Extent::Changes }
    }

    pub(super) fn live_slots(&self) -> impl Iterator<Item = Slot> {
        (0..).zip(&self.marks).filter(|(_, marks)| **marks & LIVE != 0).map(|(slot, _)| slot)
    }

    pub(super) fn changed_slots(&self) -> impl Iterator<Item = Slot> {
        self.changed.iter().copied().filter(|&slot| self.marks[slot as usize] & LIVE != 0)
    }

    #[inline]
    pub(super) fn has_changed(&self, slot: Slot) -> bool {
        self.marks[slot as usize] & LISTED != 0
    }

    pub(super) fn removed_len(&self) -> usize {
        self.removed.len()
    }

    /// Whether `key` is one that the files still have, but that is gone.
    #[inline]
    pub(super) fn is_removed(&mut self, key: &[u8]) -> bool {
        let hash = |index: &u32| self.hasher.hash_one(self.removed.get(*index as usize));
        for index in self.removed_index.len() as u32..self.removed.len() as u32 {
            self.removed_index.insert_unique(hash(&index), index, hash);
        }
        let is_key = |index: &u32| self.removed.get(*index as usize) == key;
        !self.removed_index.is_empty() && self.removed_index.find(self.hasher.hash_one(key), is_key).is_some()
    }

    /// The slots that have changed, and the saved keys that are gone. From here on, neither counts as a change.
    pub(super) fn take_changes(&mut self) -> (Vec<Slot>, ByteStrings) {
        let mut changed = std::mem::take(&mut self.changed);
        changed.retain(|&slot| {
            self.marks[slot as usize] &= !LISTED;
            self.marks[slot as usize] & LIVE != 0
        });
        self.removed_index = HashTable::new();
        (changed, std::mem::take(&mut self.removed))
    }

    pub(super) fn memory_size(&self) -> usize {
        vec_size(&self.marks)
            + vec_size(&self.changed)
            + vec_size(&self.credits)
            + self.removed.memory_size()
            + self.removed_index.allocation_size()
    }

    #[inline]
    fn set(&mut self, slot: Slot, flags: u8) {
        if self.marks.len() <= slot as usize {
            self.marks.resize(slot as usize + 1, 0);
        }
        self.marks[slot as usize] |= flags;
    }
}
