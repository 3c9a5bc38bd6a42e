//! The keys of equality deletes, for a scan to look its rows up in.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

/// Each key has the sequence number of its latest delete.
#[derive(Default)]
pub(super) struct KeySet {
    /// The keys, one after the other.
    bytes: Vec<u8>,
    slots: HashTable<Slot>,
    hasher: DefaultHashBuilder,
}

struct Slot {
    start: u32,
    end: u32,
    sequence: i64,
}

impl KeySet {
    /// Its caller keeps it far below 4 GiB.
    pub(super) fn insert(&mut self, key: &[u8], sequence: i64) {
        let Self { bytes, slots, hasher } = self;
        let hash = hasher.hash_one(key);
        if let Some(slot) = slots.find_mut(hash, |slot| slot.key(bytes) == key) {
            slot.sequence = slot.sequence.max(sequence);
            return;
        }
        let start = bytes.len() as u32;
        bytes.extend_from_slice(key);
        let slot = Slot { start, end: bytes.len() as u32, sequence };
        slots.insert_unique(hash, slot, |slot| hasher.hash_one(slot.key(bytes)));
    }

    /// Whether a row with this key and sequence number is deleted.
    pub(super) fn deletes(&self, key: &[u8], sequence: i64) -> bool {
        let slot = self.slots.find(self.hasher.hash_one(key), |slot| slot.key(&self.bytes) == key);
        slot.is_some_and(|slot| slot.sequence > sequence)
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes.len() + self.slots.len() * size_of::<Slot>()
    }
}

impl Slot {
    fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start as usize..self.end as usize]
    }
}
