//! The table from keys to slots, with each key's timer and time to live.
//!
//! This file has what an operator does for each row, which is all in memory. The others move keys to and from the files.

mod disk;
mod due;
mod flush;
mod header;
mod journal;
mod load;
mod restore;
mod saved_segments;
#[cfg(test)]
mod tests;
mod timers;

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::ops::Range;
use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use disk::Disk;
pub(crate) use due::Due;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use itertools::izip;
use journal::Journal;
pub(crate) use load::Access;
pub(crate) use saved_segments::SavedSegments;
use timers::Timers;

use super::containers::{LARGE_TABLE, Slab, id_with, spread};
use super::{
    Edit, EncodedRows, RowCodec, Segment, Slot, SlotValues, State, StateContext, StateSnapshot, Usage,
    vec_size,
};
use crate::time::millis;
use crate::{ChangeBatch, Result};

/// Values by key. NULL is a key like any other, and with no key columns there is a single key.
///
/// A key must be [loaded](Self::load_keys) before it is looked for, or it counts as new. Loading, and taking timers, may
/// evict all keys, so no slot or entry may be kept across those unless the state is [pinned](Self::set_pinned).
///
/// A key counts as changed when it is added or found by [`find_or_insert`](Self::find_or_insert), or its timer fires.
/// An operator that changes the values of any other says so by [`rewrite`](Self::rewrite).
pub(crate) struct KeyedState<V> {
    /// What belongs to each key, by slot.
    pub(crate) values: V,
    /// Makes values without any slot.
    new_values: Box<dyn Fn() -> Result<V> + Send>,
    key_columns: Vec<usize>,
    /// The positions, among the key's columns, of those that decide which instance gets a row.
    route: Vec<usize>,
    codec: RowCodec,
    hasher: RandomState,
    /// Each key's slot, beside the half of its hash that spares most comparisons and all rehashing.
    table: HashTable<(Slot, u32)>,
    /// The encoded keys. A key's id here is its slot.
    keys: Slab,
    timers: Timers,
    ttl: Option<Ttl>,
    /// Tracks which keys have changed. There is none until the state first has files.
    journal: Option<Journal>,
    /// There is none until the state is attached to a job.
    disk: Option<Box<Disk>>,
    is_pinned: bool,
    is_saved: bool,
    /// Whether the timers at the end of time have no hints in the files.
    hides_last_timers: bool,
}

struct Ttl {
    millis: i64,
    /// All that was last written at or before this time has expired.
    cutoff: i64,
    last_write: Vec<i64>,
    /// For each key, a time before which no part of it was written. A write does not move that time, so a write costs only a
    /// store to `last_write`. The key is looked at when the cutoff reaches it.
    oldest_writes: Timers,
}

impl<V: SlotValues> KeyedState<V> {
    /// An empty state for input of `schema`, keyed by some of its columns.
    pub(crate) fn new(
        schema: &Schema,
        key_columns: &[usize],
        new_values: impl Fn() -> Result<V> + Send + 'static,
    ) -> Result<Self> {
        Ok(Self {
            values: new_values()?,
            new_values: Box::new(new_values),
            key_columns: key_columns.to_vec(),
            route: (0..key_columns.len()).collect(),
            codec: RowCodec::of_columns(schema, key_columns),
            hasher: RandomState::default(),
            table: HashTable::new(),
            keys: Slab::default(),
            timers: Timers::default(),
            ttl: None,
            journal: None,
            disk: None,
            is_pinned: false,
            is_saved: true,
            hides_last_timers: false,
        })
    }

    /// Lets a key expire `ttl` after it was last [`touch`](Self::touch)ed.
    pub(crate) fn with_ttl(self, ttl: Option<Duration>) -> Self {
        let ttl = ttl.map(|ttl| Ttl {
            millis: millis(ttl),
            cutoff: i64::MIN,
            last_write: Vec::new(),
            oldest_writes: Timers::default(),
        });
        Self { ttl, ..self }
    }

    /// Keeps the state out of checkpoints. It has no timers, and is [drained](Self::drain) before its callback returns.
    pub(crate) fn unsaved(self) -> Self {
        Self { is_saved: false, ..self }
    }

    /// Declares that keys wait for the end of time, and that their values are never amended. As a hint is dropped only when it is
    /// due, such timers get none until then.
    pub(crate) fn with_last_timers(self) -> Self {
        Self { hides_last_timers: true, ..self }
    }

    /// Declares that the input is partitioned by only some of the key's columns.
    pub(crate) fn routed_by(self, route: Vec<usize>) -> Self {
        Self { route, ..self }
    }

    pub(crate) fn has_ttl(&self) -> bool {
        self.ttl.is_some()
    }

    /// All that was last written at or before this time has expired.
    pub(crate) fn ttl_cutoff(&self) -> i64 {
        self.ttl.as_ref().map_or(i64::MIN, |ttl| ttl.cutoff)
    }

    /// While a state is pinned, its keys are neither evicted nor expired, so their slots stay valid.
    pub(crate) fn set_pinned(&mut self, is_pinned: bool) {
        self.is_pinned = is_pinned;
    }

    /// The key of each row.
    pub(crate) fn encode_keys(&self, batch: &ChangeBatch) -> Result<EncodedRows> {
        let keys = self.codec.encode_columns(batch.rows(), &self.key_columns)?;
        self.prefetch(&keys, batch.len());
        Ok(keys)
    }

    /// The key of each row of an input that has its key in other `columns`.
    pub(crate) fn encode_keys_at(&self, batch: &ChangeBatch, columns: &[usize]) -> Result<EncodedRows> {
        self.codec.encode_columns(batch.rows(), columns)
    }

    /// The key columns of `slots`.
    pub(crate) fn decode_keys(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.codec.decode(slots.iter().map(|&slot| self.keys.get(slot)))
    }

    #[inline]
    pub(crate) fn find(&self, key: &[u8]) -> Option<Slot> {
        self.find_hashed(key, self.hash(key))
    }

    #[inline(always)]
    fn find_hashed(&self, key: &[u8], hash: u32) -> Option<Slot> {
        let found =
            self.table.find(spread(hash), |&(slot, other)| other == hash && self.keys.holds(slot, key));
        found.map(|&(slot, _)| slot)
    }

    /// The slot of each of these `rows` of `keys`, if it has one. In a large table that is much faster than one by one.
    pub(crate) fn find_all(&self, keys: &EncodedRows, rows: Range<usize>) -> Vec<Option<Slot>> {
        if self.table.is_empty() {
            return vec![None; rows.len()];
        }
        let hashes = self.hashes(keys, rows.clone());
        let mut slots = self.likely_slots(&hashes);
        for (row, slot, hash) in izip!(rows, &mut slots, hashes) {
            if slot.is_some_and(|slot| !self.keys.holds(slot, keys.get(row))) {
                *slot = self.find_hashed(keys.get(row), hash);
            }
        }
        slots
    }

    /// Readies a large table for a search for the first `len` of `keys`.
    fn prefetch(&self, keys: &EncodedRows, len: usize) {
        if self.table.len() > LARGE_TABLE {
            self.likely_slots(&self.hashes(keys, 0..len));
        }
    }

    fn hashes(&self, keys: &EncodedRows, rows: Range<usize>) -> Vec<u32> {
        rows.map(|row| self.hash(keys.get(row))).collect()
    }

    /// For each of `hashes`, the slot of some key that has it. They are looked up in loops so tight that many misses of the
    /// processor's cache are waited for at once, and so the keys and their values are there for the next search.
    fn likely_slots(&self, hashes: &[u32]) -> Vec<Option<Slot>> {
        let slots: Vec<_> = hashes.iter().map(|&hash| id_with(&self.table, hash)).collect();
        let peek = |&slot: &Slot| self.keys.get(slot).len() ^ self.values.peek(slot);
        black_box(slots.iter().flatten().map(peek).fold(0, usize::wrapping_add));
        slots
    }

    /// The key's slot, and whether the key is new.
    #[inline]
    pub(crate) fn find_or_insert(&mut self, key: &[u8]) -> (Slot, bool) {
        self.find_or_insert_hashed(key, self.hash(key))
    }

    #[inline(always)]
    fn find_or_insert_hashed(&mut self, key: &[u8], hash: u32) -> (Slot, bool) {
        let is_match = |&(slot, other): &(Slot, u32)| other == hash && self.keys.holds(slot, key);
        match self.table.entry(spread(hash), is_match, |&(_, hash)| spread(hash)) {
            Entry::Occupied(entry) => {
                let slot = entry.get().0;
                if let Some(journal) = &mut self.journal {
                    journal.change(slot);
                }
                (slot, false)
            }
            Entry::Vacant(entry) => {
                let limit = self.keys.id_limit();
                let slot = self.keys.insert(key);
                entry.insert((slot, hash));
                // Doubling keeps this off the path of most new keys.
                if slot as usize == limit && (limit + 1).is_power_of_two() {
                    self.values.grow((limit + 1) * 2);
                }
                if let Some(journal) = &mut self.journal {
                    journal.add(slot);
                }
                (slot, true)
            }
        }
    }

    /// The slot of each row's key, adding the keys that are new.
    pub(crate) fn slots_of(&mut self, batch: &ChangeBatch) -> Result<Vec<Slot>> {
        let keys = self.encode_keys_at(batch, &self.key_columns)?;
        Ok(self.insert_all(&keys, batch.len()))
    }

    /// The slot of each of the first `len` of `keys`, adding those that are new.
    pub(crate) fn insert_all(&mut self, keys: &EncodedRows, len: usize) -> Vec<Slot> {
        let hashes = self.hashes(keys, 0..len);
        if self.table.len() > LARGE_TABLE {
            self.likely_slots(&hashes);
        }
        let slot = |(row, hash)| self.find_or_insert_hashed(keys.get(row), hash).0;
        hashes.into_iter().enumerate().map(slot).collect()
    }

    /// The length of the slot's encoded key.
    #[inline]
    pub(crate) fn key_len(&self, slot: Slot) -> usize {
        self.keys.get(slot).len()
    }

    /// Has the next flush write all of the key's values.
    #[inline]
    pub(crate) fn rewrite(&mut self, slot: Slot) {
        if let Some(journal) = &mut self.journal {
            journal.rewrite(slot);
        }
    }

    /// Forgets the key, but keeps its slot readable and out of use until it is [`release`](Self::release)d.
    pub(crate) fn detach(&mut self, slot: Slot) {
        let hash = self.hash(self.keys.get(slot));
        if let Ok(entry) = self.table.find_entry(spread(hash), |&(other, _)| other == slot) {
            entry.remove();
        }
        self.timers.cancel(slot);
        if let Some(ttl) = &mut self.ttl {
            ttl.oldest_writes.cancel(slot);
        }
        if let Some(journal) = &mut self.journal {
            journal.remove(slot, self.keys.get(slot));
        }
    }

    /// Frees a detached slot.
    pub(crate) fn release(&mut self, slot: Slot) {
        self.values.clear(slot);
        self.keys.remove(slot);
    }

    /// Forgets the key and its values.
    pub(crate) fn remove(&mut self, slot: Slot) {
        self.detach(slot);
        self.release(slot);
    }

    /// Notes a write to the key at processing time `now`.
    #[inline]
    pub(crate) fn touch(&mut self, slot: Slot, now: i64) {
        if let Some(ttl) = &mut self.ttl {
            ttl.last_write.resize(self.keys.id_limit(), 0);
            ttl.last_write[slot as usize] = now;
            ttl.oldest_writes.set_at_latest(slot, now);
        }
    }

    /// Makes the key due at `time`, unless it is due earlier. A key has one timer; an operator that needs
    /// more sets the next when the first fires.
    #[inline]
    pub(crate) fn set_timer(&mut self, slot: Slot, time: i64) {
        self.timers.set_at_latest(slot, time);
    }

    /// The heap of the keys that are in memory.
    fn cache_size(&self) -> usize {
        let ttl =
            self.ttl.as_ref().map_or(0, |ttl| vec_size(&ttl.last_write) + ttl.oldest_writes.memory_size());
        self.table.allocation_size()
            + self.keys.memory_size()
            + self.timers.memory_size()
            + ttl
            + self.journal.as_ref().map_or(0, Journal::memory_size)
            + self.values.memory_size()
    }

    /// Calls `act` with the state's files, or returns `otherwise` if it is not attached.
    fn with_disk<T>(
        &mut self,
        otherwise: T,
        act: impl FnOnce(&mut Self, &mut Disk) -> Result<T>,
    ) -> Result<T> {
        let Some(mut disk) = self.disk.take() else { return Ok(otherwise) };
        let outcome = act(self, &mut disk);
        self.disk = Some(disk);
        outcome
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish() as u32
    }
}

impl<V: SlotValues> State for KeyedState<V> {
    fn attach(&mut self, context: &StateContext) -> Result<()> {
        self.disk = Some(Box::new(Disk::new(self, context)?));
        Ok(())
    }

    fn load(&mut self, batch: &ChangeBatch) -> Result<usize> {
        self.load_batch(batch, None, Access::Whole)
    }

    fn maintain(&mut self, now: i64) -> Result<bool> {
        let has_more = !self.is_pinned && self.expire(now)?;
        self.with_disk((), |state, disk| state.tidy(disk, now))?;
        Ok(has_more)
    }

    fn relieve(&mut self) -> Result<()> {
        self.with_disk((), |state, disk| {
            disk.whole_keys_size = 0;
            state.evict_if_pressed(disk)
        })
    }

    fn usage(&self) -> Usage {
        let mut usage = Usage { keys: self.table.len(), memory_bytes: self.cache_size(), ..Usage::default() };
        if let Some(disk) = &self.disk {
            usage += disk.usage;
        }
        usage
    }

    fn earliest_timer(&self) -> Option<i64> {
        if self.table.is_empty() && self.is_all_in_memory() { None } else { self.next_timer() }
    }

    fn is_saved(&self) -> bool {
        self.is_saved
    }

    fn save(&mut self, now: i64) -> Result<StateSnapshot> {
        self.with_disk(StateSnapshot::default(), |state, disk| state.snapshot(disk, now))
    }

    fn restore(&mut self, snapshot: &StateSnapshot, edit: &Edit) -> Result<()> {
        self.restore_from(snapshot, edit)
    }

    fn route(&self) -> &[usize] {
        &self.route
    }

    fn replay(&mut self, segment: &Segment, edit: &Edit) -> Result<()> {
        self.replay_segment(segment, edit)
    }
}
