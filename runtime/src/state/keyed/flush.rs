//! Writes the keys that have changed as one run, and their timers as another.
//!
//! A key that is written whole gets a head, and one that is gone a head without a value. Any further piece is a record whose
//! subkey is the number of the flush and then that of the piece, so a key's records sort in the order of their writing.

use std::hint::black_box;

use hashbrown::HashMap;

use super::KeyedState;
use super::disk::Disk;
use super::due::write_hint;
use super::header::{Header, WriteTimes};
use super::journal::Journal;
use crate::state::files::{FileWriter, Record, RecordId, Table};
use crate::state::{Amendments, ByteStrings, Extent, Room, Slot, SlotValues};
use crate::{Error, Result};

/// At most this many keys are handled at once. Their memory is first touched in a tight loop, so that misses overlap.
const CHUNK_KEYS: usize = 512;
/// Exporting a key takes up to this many times its memory.
const EXPORT_FACTOR: usize = 4;
/// In a [`Change`], this bit marks a key that is gone.
const REMOVED: u32 = 1 << 31;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The keys stay in memory.
    Checkpoint,
    Eviction,
}

/// The high half of a key's position, and then its slot, or its place among the removed keys. Only these are sorted all at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Change(u64);

/// A key of the chunk at hand. It has no slot if it is gone.
struct Key<'a> {
    id: RecordId<'a>,
    slot: Option<Slot>,
    replaces: bool,
}

/// What one flush works with.
struct Flush<'a> {
    disk: &'a Disk,
    journal: &'a mut Journal,
    writer: FileWriter,
    /// For each slot that has maps in overflows, that part of its header.
    references: HashMap<Slot, Vec<u8>>,
    value: Vec<u8>,
    subkey: Vec<u8>,
}

impl Change {
    fn new(position: u64, index: u32) -> Self {
        Self(position >> 32 << 32 | u64::from(index))
    }

    fn has_same_prefix(self, other: Self) -> bool {
        self.0 >> 32 == other.0 >> 32
    }
}

impl<V: SlotValues> KeyedState<V> {
    pub(super) fn flush(&mut self, disk: &mut Disk, purpose: Purpose) -> Result<()> {
        let mut journal = self
            .journal
            .take()
            .unwrap_or_else(|| Journal::of_unsaved(self.table.iter().map(|&(slot, _)| slot)));
        let references = if disk.has_overflows {
            self.shed_large_keys(disk, &mut journal, purpose)?
        } else {
            HashMap::new()
        };
        let (mut slots, removed) = journal.take_changes();
        slots.sort_unstable();
        let change = |key: &[u8], index: u32| Change::new(disk.hasher.position(key), index);
        let mut changes = Vec::with_capacity(slots.len() + removed.len());
        changes.extend(slots.iter().map(|&slot| change(self.keys.get(slot), slot)));
        changes.extend(removed.iter().zip(0..).map(|(key, index)| change(key, REMOVED | index)));
        changes.sort_unstable();

        let is_read = disk.is_partial || purpose == Purpose::Eviction;
        for table in [&mut disk.keys, &mut disk.timers, &mut disk.expiries] {
            table.is_read = is_read;
        }
        let writer = disk.keys.writer();
        let mut flush =
            Flush { disk, journal: &mut journal, writer, references, value: Vec::new(), subkey: Vec::new() };
        let chunk_len =
            (Room::BYTES * self.table.len() / self.values.memory_size().max(1)).clamp(1, CHUNK_KEYS);
        let mut timers = Vec::new();
        let mut expiries = Vec::new();
        let mut rest = changes.as_slice();
        while !rest.is_empty() {
            let last = rest[chunk_len.min(rest.len()) - 1];
            let len = chunk_len.min(rest.len());
            let (chunk, later) =
                rest.split_at(len + rest[len..].iter().take_while(|next| next.has_same_prefix(last)).count());
            for slot in self.write_chunk(chunk, &removed, &mut flush)? {
                timers.extend(self.timers.mark_filed(slot).map(|time| (time, slot)));
                expiries.extend(
                    self.ttl
                        .as_mut()
                        .and_then(|ttl| ttl.oldest_writes.mark_filed(slot))
                        .map(|time| (time, slot)),
                );
            }
            rest = later;
        }
        let writer = flush.writer;
        drop(changes);
        disk.keys.add(writer)?;
        let position = |key: &[u8]| disk.hasher.position(key);
        timers.retain(|&(time, _)| time < i64::MAX || !self.hides_last_timers);
        self.write_timers(timers, &mut disk.timers, position)?;
        self.write_timers(expiries, &mut disk.expiries, position)?;
        if purpose == Purpose::Checkpoint && self.values.amendments() != Amendments::Never {
            self.values.mark_saved(&slots);
        }
        self.journal = Some(journal);
        Ok(())
    }

    /// Moves the entries of large keys to the overflows, and flushes those. Returns what each key's header must say of them.
    ///
    /// While there is memory, a key stays whole in it, as that is faster. One that has shed already sheds again whenever it is
    /// written, so that only what has been added or recalled since is.
    fn shed_large_keys(
        &mut self,
        disk: &Disk,
        journal: &mut Journal,
        purpose: Purpose,
    ) -> Result<HashMap<Slot, Vec<u8>>> {
        let size = |slot: Slot| {
            Some(self.values.sheddable_size(slot)).filter(|size| *size > disk.context.large_key_size)
        };
        let has_no_room =
            |slot: Slot| size(slot).is_some_and(|size| !disk.lease.has_room_for(EXPORT_FACTOR * size));
        let mut large: Vec<Slot> = match purpose {
            Purpose::Eviction => journal.live_slots().filter(|&slot| size(slot).is_some()).collect(),
            Purpose::Checkpoint => journal.changed_slots().filter(|&slot| has_no_room(slot)).collect(),
        };
        self.values.overflows(&mut |_, overflow| {
            large.extend(overflow.slots().filter(|&slot| journal.has_changed(slot)))
        });
        large.sort_unstable();
        large.dedup();
        for &slot in &large {
            self.values.shed(slot, disk.hasher.position(self.keys.get(slot)))?;
            journal.rewrite(slot);
        }
        let mut references = HashMap::<Slot, Vec<u8>>::new();
        let mut outcome = Ok(());
        self.values.overflows(&mut |column, overflow| {
            if outcome.is_ok() {
                outcome = overflow.flush();
            }
            for &slot in large.iter().filter(|&&slot| overflow.has_map(slot)) {
                let mut reference = Vec::new();
                overflow.write_reference(slot, &mut reference);
                Header::push_reference(references.entry(slot).or_default(), column, &reference);
            }
        });
        outcome.map(|()| references)
    }

    /// Writes the records of some changes, and returns their slots in the order of those.
    fn write_chunk(
        &self,
        chunk: &[Change],
        removed: &ByteStrings,
        flush: &mut Flush<'_>,
    ) -> Result<Vec<Slot>> {
        let live = || chunk.iter().map(|change| change.0 as u32).filter(|index| index & REMOVED == 0);
        black_box(live().fold(0, |sum, slot| sum ^ self.keys.get(slot).len() ^ self.values.peek(slot)));
        let key = |change: &Change| {
            let slot = Some(change.0 as u32).filter(|index| index & REMOVED == 0);
            let key = slot.map_or_else(
                || removed.get((change.0 as u32 & !REMOVED) as usize),
                |slot| self.keys.get(slot),
            );
            let replaces = slot.is_none_or(|slot| flush.journal.is_saved(slot));
            Key { id: RecordId::head(flush.disk.hasher.position(key), key), slot, replaces }
        };
        let mut keys: Vec<Key<'_>> = chunk.iter().map(key).collect();
        keys.sort_unstable_by_key(|key| (key.id, key.slot.is_none()));
        // A key that is gone and has come again needs only its new head.
        keys.dedup_by(|gone, again| {
            again.replaces |= gone.id == again.id;
            gone.id == again.id
        });
        if !keys.iter().all(|key| flush.disk.context.range.contains(key.id.position)) {
            return Err(Error::internal("a key has reached an instance that does not own it"));
        }
        let slots: Vec<(Slot, Extent)> =
            keys.iter().filter_map(|key| key.slot).map(|slot| (slot, flush.journal.extent(slot))).collect();

        let amendments = self.values.amendments();
        let mut keys = keys.iter();
        let mut current = None;
        self.values.write(&slots, &mut |index, piece| {
            let (key, number) = match current {
                Some((last_index, key, number)) if last_index == index => (key, number + 1),
                _ => (
                    flush
                        .write_removed(&mut keys)?
                        .ok_or_else(|| Error::internal("a piece without a key"))?,
                    0,
                ),
            };
            current = Some((index, key, number));
            let (slot, extent) = slots[index];
            let is_head = extent == Extent::Whole && number == 0;
            let ttl = self.ttl.as_ref().and_then(|ttl| {
                Some(WriteTimes { oldest: ttl.oldest_writes.get(slot)?, last: ttl.last_write[slot as usize] })
            });
            let overflows = if flush.references.is_empty() { None } else { flush.references.get(&slot) };
            let is_amendment = extent == Extent::Changes;
            let header = Header {
                timer: self.timers.get(slot),
                ttl,
                overflows: overflows.map_or(&[], Vec::as_slice),
                is_amendment,
            };
            flush.value.clear();
            header.write(&mut flush.value);
            flush.value.extend_from_slice(piece);
            flush.subkey.clear();
            if !is_head {
                push_sortable(&mut flush.subkey, flush.writer.sequence());
                push_sortable(&mut flush.subkey, number);
            }
            let id = RecordId { subkey: &flush.subkey, ..key.id };
            flush.writer.add(Record { id, value: Some(&flush.value), replaces: is_head && key.replaces })?;
            match amendments {
                Amendments::Never => flush.journal.note_saved(slot),
                Amendments::Differences => flush.journal.note_piece(slot, is_head, is_amendment, piece.len()),
                Amendments::Appends => flush.journal.note_saved_list(slot),
            }
            Ok(())
        })?;
        match flush.write_removed(&mut keys)? {
            None => Ok(slots.into_iter().map(|(slot, _)| slot).collect()),
            Some(_) => Err(Error::internal("a key without a piece")),
        }
    }

    /// Writes a hint for each of `timers`, which are in the order of their keys' records.
    fn write_timers(
        &self,
        mut timers: Vec<(i64, Slot)>,
        table: &mut Table,
        position: impl Fn(&[u8]) -> u64,
    ) -> Result<()> {
        if timers.is_empty() {
            return Ok(());
        }
        timers.sort_by_key(|&(time, _)| time);
        let mut writer = table.writer();
        let mut hint = Vec::new();
        for (time, slot) in timers {
            let key = self.keys.get(slot);
            write_hint(&mut writer, time, RecordId::head(position(key), key), &mut hint)?;
        }
        table.add(writer)
    }
}

impl Flush<'_> {
    /// Writes the deletions that come next among `keys`, and returns the key after them.
    #[inline]
    fn write_removed<'a, 'b>(
        &mut self,
        keys: &mut impl Iterator<Item = &'a Key<'b>>,
    ) -> Result<Option<&'a Key<'b>>> {
        for key in keys {
            if key.slot.is_some() {
                return Ok(Some(key));
            }
            self.writer.add(Record { id: key.id, value: None, replaces: true })?;
        }
        Ok(None)
    }
}

/// Appends the count of a number's significant bytes, and then those from the highest on.
fn push_sortable(out: &mut Vec<u8>, number: u64) {
    let zeros = number.leading_zeros() as usize / 8;
    out.push(8 - zeros as u8);
    out.extend_from_slice(&number.to_be_bytes()[zeros..]);
}
