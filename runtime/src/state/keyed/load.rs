//! Reads the keys that a batch needs into memory, all at once.

use std::ops::Range;

use arrow::array::ArrayRef;
use itertools::Itertools;

use super::KeyedState;
use super::disk::Disk;
use super::header::{Header, malformed};
use super::journal::Journal;
use crate::data::columns::slices;
use crate::state::files::{FoundKeys, MergedCursor, OwnedId, ReadLimits, RecordId};
use crate::state::{Amendments, ByteStrings, EncodedRows, Extent, Overflow, RowCodec, Slot, SlotValues};
use crate::{ChangeBatch, Result};

/// The most bytes that are read for one batch. Beyond that, the batch is cut.
const MAX_BYTES: usize = if cfg!(test) { 1 << 10 } else { 4 << 20 };
/// A key with more bytes than this is read a piece at a time.
const MAX_KEY_BYTES: usize = MAX_BYTES / 2;
/// A list with more bytes than this stays on disk, and is read from there each time.
const MAX_LIST_BYTES: usize = if cfg!(test) { 100 } else { 256 << 10 };

/// Reading a key of more bytes than this costs more than the rest of a batch's work on it.
const LARGE_KEY_BYTES: usize = 8 << 10;

/// What an operator is about to do with some keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Whole,
    /// It only adds to them. If the values are [lists](Amendments::Appends), nothing need be read for that.
    Append,
}

/// The saved pieces of one key, oldest first.
pub(crate) struct SavedPieces {
    cursor: MergedCursor,
    head: OwnedId,
    has_begun: bool,
}

/// One piece for each of some slots.
#[derive(Default)]
struct Round<'a> {
    slots: Vec<Slot>,
    pieces: Vec<&'a [u8]>,
}

impl<V: SlotValues> KeyedState<V> {
    /// Loads the keys of some first rows of `batch`, and returns the number of those rows. The keys are in other `columns` if
    /// the batch is from another input.
    #[inline]
    pub(crate) fn load_batch(
        &mut self,
        batch: &ChangeBatch,
        columns: Option<&[usize]>,
        access: Access,
    ) -> Result<usize> {
        self.with_disk(batch.len(), |state, disk| {
            state.evict_if_pressed(disk)?;
            let mut len = batch.len();
            let misses = disk.usage.misses;
            if disk.is_partial {
                let batch = batch.slice(0, len.min(disk.rows_per_load));
                let keys = state.codec.encode_columns(batch.rows(), columns.unwrap_or(&state.key_columns))?;
                len = state.fetch_some(disk, &keys, batch.len(), access)?;
            }
            disk.usage.hits += len.saturating_sub(disk.usage.misses - misses);
            Ok(len)
        })
    }

    /// Loads at least the first of `len` encoded `keys`, and returns how many.
    pub(crate) fn load_keys(&mut self, keys: &EncodedRows, len: usize, access: Access) -> Result<usize> {
        self.with_disk(len, |state, disk| {
            state.evict_if_pressed(disk)?;
            if disk.is_partial { state.fetch_some(disk, keys, len, access) } else { Ok(len) }
        })
    }

    /// Loads the one key of a state without key columns, and returns its slot if it is there.
    pub(crate) fn load_only_key(&mut self) -> Result<Option<Slot>> {
        self.load_keys(&EncodedRows::Empty, 1, Access::Whole)?;
        Ok(self.find(&[]))
    }

    /// Loads or adds the key of each row of `keys`, imports that row of `values` into it, and shows `after` its slot.
    pub(crate) fn merge(
        &mut self,
        keys: &[ArrayRef],
        values: &[ArrayRef],
        mut after: impl FnMut(&mut Self, Slot),
    ) -> Result<()> {
        self.for_each_load(keys, values.first().map_or(0, |column| column.len()), |state, keys, rows| {
            let slots = (0..rows.len()).map(|index| state.find_or_insert(keys.get(index)).0).collect_vec();
            state.values.import(&slots, &slices(values, rows))?;
            slots.into_iter().for_each(|slot| after(state, slot));
            Ok(())
        })
    }

    /// Loads the `len` rows of `keys` a part at a time. `visit` gets the positions of each part's rows, and the encoded keys from
    /// its first row on.
    pub(crate) fn for_each_load(
        &mut self,
        keys: &[ArrayRef],
        len: usize,
        mut visit: impl FnMut(&mut Self, &EncodedRows, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut start = 0;
        while start < len {
            let keys = self.codec.encode(&slices(keys, start..len))?;
            let end = start + self.load_keys(&keys, len - start, Access::Whole)?;
            visit(self, &keys, start..end)?;
            start = end;
        }
        Ok(())
    }

    /// Whether the slot is a list of which only the part since it was last saved is in memory.
    #[inline]
    pub(crate) fn is_unread(&self, slot: Slot) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.is_unread(slot))
    }

    /// The pieces that the files have of a slot, if the state is attached.
    pub(crate) fn saved_pieces(&mut self, slot: Slot) -> Result<Option<SavedPieces>> {
        self.with_disk(None, |state, disk| SavedPieces::new(disk, state.keys.get(slot)).map(Some))
    }

    /// Shows `visit` what a slot has shed, a batch of entries at a time. Each entry is a row of the exported columns, and
    /// importing them all into one slot gives that what [`export`](SlotValues::export) leaves out.
    pub(crate) fn export_shed(
        &mut self,
        slot: Slot,
        mut visit: impl FnMut(&[ArrayRef]) -> Result<()>,
    ) -> Result<()> {
        let Some(disk) = self.disk.as_ref().filter(|disk| disk.has_overflows) else { return Ok(()) };
        let codec = RowCodec::of_types(disk.value_types.iter().cloned());
        let mut export = |column: usize, overflow: &mut Overflow| {
            let mut next = overflow.has_entries(slot).then(Vec::new);
            while let Some(start) = next {
                let entries = overflow.scan_pieces(slot, &start, column, disk.value_types.len())?;
                visit(&codec.decode(entries.values.iter())?)?;
                next = entries.next;
            }
            Ok(())
        };
        let mut outcome = Ok(());
        self.values.overflows(&mut |column, overflow| {
            if outcome.is_ok() {
                outcome = export(column, overflow);
            }
        });
        outcome
    }

    /// Whether any key in memory has shed entries.
    pub(crate) fn has_shed(&mut self) -> bool {
        let mut has_shed = false;
        self.values.overflows(&mut |_, overflow| has_shed |= !overflow.is_unused());
        has_shed
    }

    /// Loads as many of the first `len` keys as fit into one load, and returns how many those are.
    pub(super) fn fetch_some(
        &mut self,
        disk: &mut Disk,
        keys: &EncodedRows,
        len: usize,
        access: Access,
    ) -> Result<usize> {
        let mut len = len.min(disk.rows_per_load);
        loop {
            match self.fetch(disk, keys, len, access)? {
                None => {
                    len = len.div_ceil(2);
                    disk.rows_per_load = len;
                }
                Some(bytes) => {
                    if bytes < MAX_BYTES / 4 && len == disk.rows_per_load {
                        disk.rows_per_load *= 2;
                    }
                    self.expire_in_memory()?;
                    return Ok(len);
                }
            }
        }
    }

    /// Loads the first `len` keys and returns the bytes read, unless those would be too many.
    fn fetch(
        &mut self,
        disk: &mut Disk,
        keys: &EncodedRows,
        len: usize,
        access: Access,
    ) -> Result<Option<usize>> {
        let is_list = self.values.amendments() == Amendments::Appends;
        let appends = is_list && access == Access::Append;
        let mut journal = self.journal.take().unwrap_or_default();
        self.prefetch(keys, len);
        let mut heads = Vec::new();
        for key in (0..len).map(|row| keys.get(row)) {
            let is_missing = match self.find(key) {
                Some(slot) => is_list && !appends && journal.is_readable(slot),
                None => !journal.is_removed(key),
            };
            if is_missing && heads.last().is_none_or(|last: &RecordId<'_>| last.key != key) {
                heads.push(RecordId::head(disk.hasher.position(key), key));
            }
        }
        heads.sort_unstable();
        heads.dedup();
        let outcome = if appends {
            self.note_unread_lists(disk, &mut journal, &heads).map(|()| Some(0))
        } else {
            let limits = ReadLimits {
                in_all: if len > 1 { MAX_BYTES } else { usize::MAX },
                for_each_key: if is_list { MAX_LIST_BYTES } else { MAX_KEY_BYTES },
                for_oversized_key: if is_list { 0 } else { MAX_KEY_BYTES },
            };
            disk.keys.find_keys(&heads, limits).and_then(|found| {
                let Some(found) = found else { return Ok(None) };
                let size_before = self.values.memory_size();
                self.install(disk, &mut journal, &heads, &found)?;
                let is_kept_whole = |(head, &size): (&RecordId<'_>, &usize)| {
                    size > LARGE_KEY_BYTES
                        && self.find(head.key).is_some_and(|slot| self.values.sheddable_size(slot) < size / 2)
                };
                if !is_list && heads.iter().zip(&found.sizes).any(is_kept_whole) {
                    let growth = self.values.memory_size().saturating_sub(size_before);
                    disk.whole_keys_size = disk.whole_keys_size.max(growth);
                }
                Ok(Some(found.total_size))
            })
        };
        self.journal = Some(journal);
        outcome
    }

    /// Gives a slot to each list that the files may have, so that it is not taken for new.
    fn note_unread_lists(
        &mut self,
        disk: &mut Disk,
        journal: &mut Journal,
        heads: &[RecordId<'_>],
    ) -> Result<()> {
        for (head, _) in heads.iter().zip(disk.keys.may_have_keys(heads)?).filter(|(_, may_have)| *may_have) {
            let slot = self.insert_saved(disk, head.key);
            journal.set_unread(slot, true, false);
        }
        Ok(())
    }

    /// Puts what has been `found` of the keys with these `heads` into slots.
    fn install(
        &mut self,
        disk: &mut Disk,
        journal: &mut Journal,
        heads: &[RecordId<'_>],
        found: &FoundKeys,
    ) -> Result<()> {
        let is_list = self.values.amendments() == Amendments::Appends;
        let (unsaved_slots, unsaved) =
            if is_list { self.take_unsaved(journal, heads, found)? } else { Default::default() };
        let mut slots = Vec::new();
        let mut resumed = Vec::new();
        let mut wholes = Round::default();
        let mut changes = Vec::<Round<'_>>::new();
        for pieces in found.pieces.chunk_by(|a, b| a.key == b.key) {
            let head = heads[pieces[0].key];
            let slot = self.insert_saved(disk, head.key);
            let mut last_header = Header::default();
            for (index, found_piece) in pieces.iter().enumerate() {
                let (header, piece) = Header::split(found.values.get(found_piece.value))?;
                // The pieces of a list can all be read at once. Other changes are applied one after the other.
                let round = if is_list { 0 } else { index.saturating_sub(1) };
                changes.resize_with(changes.len().max(round + 1), Round::default);
                let round = if found_piece.is_head { &mut wholes } else { &mut changes[round] };
                round.slots.push(slot);
                round.pieces.push(piece);
                self.note_read(journal, slot, found_piece.is_head, &header, piece);
                last_header = header;
            }
            self.apply_header(slot, head.position, &last_header)?;
            resumed.extend((!last_header.overflows.is_empty()).then_some(slot));
            slots.push(slot);
        }
        let rounds = std::iter::once((wholes, Extent::Whole))
            .chain(changes.into_iter().map(|round| (round, Extent::Changes)));
        for (round, extent) in rounds.filter(|(round, _)| !round.slots.is_empty()) {
            self.values.read(&disk.value_types, &round.slots, &round.pieces, extent)?;
        }
        resumed.into_iter().try_for_each(|slot| self.values.resume(slot))?;
        disk.usage.misses += slots.len() + found.oversized.len();
        for head in found.oversized.iter().map(|&key| heads[key]) {
            let slot = self.insert_saved(disk, head.key);
            match is_list {
                true => journal.set_unread(slot, true, true),
                false => self.read_piece_by_piece(disk, journal, slot, head)?,
            }
        }
        if self.values.amendments() != Amendments::Never {
            self.values.mark_saved(&slots);
        }
        if unsaved_slots.is_empty() {
            return Ok(());
        }
        self.values.read(&disk.value_types, &unsaved_slots, &unsaved.iter().collect_vec(), Extent::Changes)
    }

    /// Empties the unread lists among `heads` whose saved parts are now at hand, and returns what they had gained since.
    fn take_unsaved(
        &mut self,
        journal: &mut Journal,
        heads: &[RecordId<'_>],
        found: &FoundKeys,
    ) -> Result<(Vec<Slot>, ByteStrings)> {
        let fitting = heads.iter().enumerate().filter(|(key, _)| !found.oversized.contains(key));
        let lists =
            fitting.filter_map(|(_, head)| Some((self.find(head.key)?, Extent::Changes))).collect_vec();
        let mut slots = Vec::new();
        let mut pieces = ByteStrings::default();
        self.values.write(&lists, &mut |index, piece| {
            slots.push(lists[index].0);
            pieces.push(piece);
            Ok(())
        })?;
        for (slot, _) in lists {
            self.values.clear(slot);
            journal.set_unread(slot, false, false);
        }
        Ok((slots, pieces))
    }

    /// Reads a key that may not fit into memory, and sheds what it has whenever memory is short.
    fn read_piece_by_piece(
        &mut self,
        disk: &mut Disk,
        journal: &mut Journal,
        slot: Slot,
        head: RecordId<'_>,
    ) -> Result<()> {
        let mut pieces = SavedPieces::new(disk, head.key)?;
        let mut last_header = Vec::new();
        let mut has_shed = false;
        while let Some((header, piece)) = pieces.next_with_header()? {
            let is_head = last_header.is_empty();
            last_header.clear();
            header.write(&mut last_header);
            if is_head {
                self.apply_header(slot, head.position, &header)?;
            }
            let extent = if is_head { Extent::Whole } else { Extent::Changes };
            self.values.read(&disk.value_types, &[slot], &[piece], extent)?;
            if is_head && !header.overflows.is_empty() {
                self.values.resume(slot)?;
            }
            self.note_read(journal, slot, is_head, &header, piece);
            self.measure(disk);
            if disk.lease.must_give_back() && self.values.sheddable_size(slot) > MAX_KEY_BYTES {
                self.values.shed(slot, head.position)?;
                has_shed = true;
            }
            if self.values.amendments() != Amendments::Never {
                self.values.mark_saved(&[slot]);
            }
        }
        self.apply_header(slot, head.position, &Header { overflows: &[], ..Header::split(&last_header)?.0 })?;
        if has_shed {
            journal.rewrite(slot);
        }
        Ok(())
    }

    /// The slot of a key that the files have. The journal is not told.
    fn insert_saved(&mut self, disk: &mut Disk, key: &[u8]) -> Slot {
        let (slot, is_new) = self.find_or_insert(key);
        disk.usage.keys = disk.usage.keys.saturating_sub(usize::from(is_new));
        slot
    }

    fn note_read(&self, journal: &mut Journal, slot: Slot, is_head: bool, header: &Header<'_>, piece: &[u8]) {
        match self.values.amendments() {
            Amendments::Never => journal.note_saved(slot),
            Amendments::Differences => journal.note_piece(slot, is_head, header.is_amendment, piece.len()),
            Amendments::Appends => journal.note_saved_list(slot),
        }
    }

    /// Gives a slot the timers and the maps that `header` has.
    #[inline]
    fn apply_header(&mut self, slot: Slot, position: u64, header: &Header<'_>) -> Result<()> {
        self.timers.cancel(slot);
        if let Some(time) = header.timer {
            self.timers.set_at_latest(slot, time);
            self.timers.mark_filed(slot);
        }
        if let Some(ttl) = &mut self.ttl {
            ttl.oldest_writes.cancel(slot);
            if let Some(times) = header.ttl {
                ttl.last_write.resize(self.keys.id_limit(), 0);
                ttl.last_write[slot as usize] = times.last;
                ttl.oldest_writes.set_at_latest(slot, times.oldest);
                ttl.oldest_writes.mark_filed(slot);
            }
        }
        for (wanted, reference) in header.references() {
            let mut outcome = None;
            self.values.overflows(&mut |column, overflow| {
                if column == wanted {
                    outcome = overflow.read_reference(slot, position, reference);
                }
            });
            outcome.ok_or_else(malformed)?;
        }
        Ok(())
    }
}

impl SavedPieces {
    fn new(disk: &mut Disk, key: &[u8]) -> Result<Self> {
        let head = RecordId::head(disk.hasher.position(key), key);
        Ok(Self { cursor: disk.keys.cursor_within_key(head)?, head: head.into(), has_begun: false })
    }

    pub(crate) fn next(&mut self) -> Result<Option<&[u8]>> {
        Ok(self.next_with_header()?.map(|(_, piece)| piece))
    }

    fn next_with_header(&mut self) -> Result<Option<(Header<'_>, &[u8])>> {
        if std::mem::replace(&mut self.has_begun, true) {
            self.cursor.advance()?;
        }
        // A list that was removed and has been added to since has a head without a value.
        if self.cursor.record().is_some_and(|record| record.value.is_none()) {
            self.cursor.advance()?;
        }
        let record = self.cursor.record().filter(|record| record.id.has_same_key(self.head.get()));
        record.and_then(|record| record.value).map(Header::split).transpose()
    }
}
