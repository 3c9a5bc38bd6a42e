//! The rows that a join keeps of one input. One key may have any number, so they are saved row by row.
//!
//! A large key sheds its rows: in the order of their times if none is ever retracted, and otherwise by what a retraction finds
//! them by. The sort key of a [comparison](super::comparison) goes before either.

use std::hint::black_box;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::JoinSpec;
use crate::operators::Side;
use crate::state::{
    Amendments, Bags, ByteStrings, Edit, EntryId, Expiry, Extent, ListWriter, OverflowVisitor, PieceSink,
    Room, RowBags, RowCodec, RowOrder, Slot, SlotValues, list_items, ordered_bytes, read_by_import, time_of,
    vec_size,
};
use crate::time::millis;
use crate::{ChangeBatch, Result};

/// How many numbers an entry has.
pub(super) const NUMBERS: usize = 3;
/// The position of the number that says how many equal rows an entry stands for.
pub(super) const COPIES: usize = 0;
/// The position of the number of rows on the other side that an entry is joined with. A checkpoint keeps that number up to
/// date only where it shows in the result. Where no match is retracted, or no pair is listed, it stops at one.
pub(super) const MATCHES: usize = 1;
/// The position of an entry's time. In a timed join, that is when it can match no more; otherwise it is when it was last
/// written.
pub(super) const TIME: usize = 2;

/// The rows of a key are written in pieces of about this size.
pub(super) const PIECE: Room =
    if cfg!(test) { Room::of_rows(2) } else { Room::of_rows(Room::ROWS).with_bytes(64 << 10) };

/// A key whose rows take more memory than this is not gone over for each row.
const LARGE_KEY_SIZE: usize = if cfg!(test) { 200 } else { 4 << 10 };
/// About the memory that a shed row would take.
const SHED_ROW_SIZE: usize = 64;

pub(super) struct SideRows {
    pub(super) rows: RowBags<NUMBERS>,
    retracts: bool,
    /// Whether it is a side of an interval join, which is sorted by time.
    has_reach: bool,
    slots: usize,
    /// What has changed since the last save. It is `None` until the first save.
    unsaved: Option<Unsaved>,
    /// For how many milliseconds shed rows may stay on disk after they have expired, where finding them means reading all.
    sweep_delay: i64,
}

enum Unsaved {
    /// For an input that never retracts: the first row of each slot that has not been saved.
    Tails(Vec<Option<EntryId>>),
    /// The rows that have changed, each with the copies that it has gained or lost.
    Differences(Box<Bags<NUMBERS>>),
}

impl SideRows {
    pub(super) fn new(spec: &JoinSpec, side: Side) -> Result<Self> {
        let input = &spec.inputs[side as usize];
        let codec = RowCodec::unsorted(&input.schema);
        let mut rows = match (input.retracts, &spec.comparison) {
            (true, _) => RowBags::indexed(codec).overflowing(RowOrder::Columns(input.upsert_key.clone())),
            (false, Some(_)) => RowBags::listed(codec).overflowing(RowOrder::Arrival),
            (false, None) => RowBags::listed(codec).overflowing(RowOrder::Time(TIME)),
        };
        if let Some(comparison) = &spec.comparison {
            rows = rows.with_sort_keys(comparison.sort_keys(side as usize, &input.schema)?);
        }
        Ok(Self {
            rows: rows.of_side(side),
            retracts: input.retracts,
            has_reach: spec.timing.is_some_and(|timing| timing.reach.is_some()),
            slots: 0,
            unsaved: None,
            sweep_delay: input.state_ttl.map_or(0, millis) / 8,
        })
    }

    /// Whether its rows have sort keys: their times, or the operands of a comparison.
    #[inline]
    pub(super) fn is_sorted(&self) -> bool {
        self.has_reach || self.rows.has_sort_keys()
    }

    #[inline]
    pub(super) fn is_large(&self, slot: Slot) -> bool {
        self.rows.size_of(slot) + self.rows.overflow.len(slot) * SHED_ROW_SIZE > LARGE_KEY_SIZE
    }

    /// The sort key of each row of `batch`, if the side is sorted by a comparison.
    pub(super) fn sort_keys_of(&self, batch: &ChangeBatch) -> Result<ByteStrings> {
        self.rows.sort_keys_of(batch.rows().columns(), batch.len())
    }

    /// Brings the order of some different `slots` up to date, if the side is sorted.
    pub(super) fn sort(&mut self, slots: &[Slot]) -> Result<()> {
        if !self.is_sorted() {
            return Ok(());
        }
        let rows = &mut self.rows;
        let ids = slots.iter().flat_map(|&slot| rows.unsorted(slot)).collect_vec();
        if self.has_reach {
            for id in ids {
                let time = rows.value(id)[TIME];
                rows.sort_by_key(id, &ordered_bytes(time));
            }
            return Ok(());
        }
        for ids in Room::BATCH.chunks(&ids, |&id| rows.member(id).len()) {
            let keys =
                rows.sort_keys_of(&rows.codec.decode(ids.iter().map(|&id| rows.member(id)))?, ids.len())?;
            ids.iter().zip(keys.iter()).for_each(|(&id, key)| rows.sort_by_key(id, key));
        }
        Ok(())
    }

    /// For an input that never retracts: removes a key's rows up to `time`, and shows each to `visit` first. Returns the time of
    /// the earliest that is left.
    pub(super) fn drop_until(
        &mut self,
        slot: Slot,
        time: i64,
        visit: &mut impl FnMut(&[i64; NUMBERS], &[u8]) -> Result<()>,
    ) -> Result<Option<i64>> {
        while self.rows.earliest_shed_time(slot).is_some_and(|earliest| earliest <= time) {
            let entries =
                self.rows.overflow.take_first(slot, Room::BATCH, |subkey| time_of(subkey) <= time)?;
            entries.values.iter().flat_map(list_items).try_for_each(|(numbers, row)| visit(&numbers, row))?;
        }
        let mut earliest = self.rows.earliest_shed_time(slot);
        let is_large = self.is_large(slot);
        let uses_index = is_large && self.has_reach;
        if uses_index {
            self.sort(&[slot])?;
        }
        let mut next = if uses_index { self.rows.first_from_key(slot, &[]) } else { self.rows.first(slot) };
        while let Some(id) = next {
            next = if uses_index { self.rows.next_sorted(id) } else { self.rows.next(id) };
            match self.rows.value(id)[TIME] {
                later if later > time => {
                    earliest = Some(earliest.map_or(later, |earliest| earliest.min(later)));
                    // Outside an interval join, rows come in the order of their times.
                    if is_large {
                        break;
                    }
                }
                _ => {
                    visit(self.rows.value(id), self.rows.member(id))?;
                    self.rows.remove(id);
                }
            }
        }
        Ok(earliest)
    }

    /// For rows that are not shed by time: a time before which none of the key's shed rows was written.
    fn oldest_shed(&self, slot: Slot) -> Option<i64> {
        let summary =
            self.rows.overflow.summary(slot).first_chunk().filter(|_| self.rows.overflow.has_entries(slot));
        summary.copied().map(i64::from_le_bytes)
    }

    /// For rows that are not shed by time: drops the key's shed rows that were written at or before `cutoff`.
    fn sweep(&mut self, slot: Slot, cutoff: i64) -> Result<()> {
        let overflow = &mut self.rows.overflow;
        let mut oldest = i64::MAX;
        let mut list = ListWriter::default();
        let mut next = Some(Vec::new());
        while let Some(start) = next {
            let entries = overflow.scan(slot, &start, Room::BATCH, |_| true)?;
            for (subkey, rows) in entries.subkeys.iter().zip(entries.values.iter()) {
                let mut has_rows = false;
                for (numbers, row) in
                    list_items::<NUMBERS>(rows).filter(|(numbers, _)| numbers[TIME] > cutoff)
                {
                    list.push(&numbers, row);
                    oldest = oldest.min(numbers[TIME]);
                    has_rows = true;
                }
                match list.finish() {
                    kept if kept == rows => {}
                    kept if has_rows => overflow.replace(slot, subkey, kept)?,
                    _ => overflow.remove(slot, subkey)?,
                }
            }
            next = entries.next;
        }
        overflow.set_summary(slot, &oldest.to_le_bytes());
        Ok(())
    }

    /// Adds saved numbers to those of an entry, and returns whether it then has no copy. Copies add up, which also serves
    /// rows that have become equal because a column is needed no more.
    #[inline]
    fn add_saved(rows: &mut Bags<NUMBERS>, id: EntryId, [gained, matches, time]: [i64; NUMBERS]) -> bool {
        let [copies, _, last_time] = *rows.value(id);
        *rows.value_mut(id) =
            [copies + gained, matches, if copies == 0 { time } else { time.max(last_time) }];
        copies + gained <= 0
    }

    /// Removes those of `entries` that have no copy left.
    fn remove_spent(&mut self, mut entries: Vec<EntryId>) {
        entries.sort_unstable();
        entries.dedup();
        entries.retain(|&id| self.rows.value(id)[COPIES] <= 0);
        entries.into_iter().for_each(|id| self.rows.remove(id));
    }

    /// The bags that have what is to be written of a slot, and the first entry of that.
    fn first_to_write(&self, slot: Slot, extent: Extent) -> (&Bags<NUMBERS>, Option<EntryId>) {
        match (&self.unsaved, extent) {
            (None, _) | (_, Extent::Whole) => (&self.rows, self.rows.first(slot)),
            (Some(Unsaved::Tails(tails)), _) => (&self.rows, tails[slot as usize]),
            (Some(Unsaved::Differences(bags)), _) => (bags, bags.first(slot)),
        }
    }

    /// Readies the entries of some rows, each with its slot, for a [`change`](Self::change).
    pub(super) fn prefetch(&self, rows: &[(Slot, &[u8])]) {
        self.rows.prefetch(rows.iter().copied());
        if let Some(Unsaved::Differences(differences)) = &self.unsaved {
            differences.prefetch(rows.iter().copied());
            black_box(rows.iter().map(|&(slot, _)| differences.peek(slot)).fold(0, usize::wrapping_add));
        }
    }

    /// Gives an entry one copy more or less, and its other numbers.
    #[inline]
    pub(super) fn change(&mut self, slot: Slot, id: EntryId, delta: i64, matches: i64, time: i64) {
        let copies = self.rows.value(id)[COPIES] + delta;
        *self.rows.value_mut(id) = [copies, matches, time];
        match &mut self.unsaved {
            None => {}
            Some(Unsaved::Tails(tails)) => _ = tails[slot as usize].get_or_insert(id),
            Some(Unsaved::Differences(differences)) => {
                let entry = differences.find_or_insert(slot, self.rows.member(id));
                let gained = differences.value(entry)[COPIES] + delta;
                *differences.value_mut(entry) = [gained, matches, time];
                if gained == 0 && copies == 0 {
                    differences.remove(entry);
                }
            }
        }
    }
}

impl Unsaved {
    fn grow(&mut self, slots: usize) {
        match self {
            Self::Tails(tails) => tails.resize(slots, None),
            Self::Differences(differences) => differences.grow(slots),
        }
    }

    fn clear(&mut self, slot: Slot) {
        match self {
            Self::Tails(tails) => tails[slot as usize] = None,
            Self::Differences(differences) => differences.clear(slot),
        }
    }
}

impl SlotValues for SideRows {
    fn grow(&mut self, slots: usize) {
        self.slots = slots;
        SlotValues::grow(&mut self.rows, slots);
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.grow(slots);
        }
    }

    fn clear(&mut self, slot: Slot) {
        SlotValues::clear(&mut self.rows, slot);
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.clear(slot);
        }
    }

    fn memory_size(&self) -> usize {
        SlotValues::memory_size(&self.rows)
            + match &self.unsaved {
                None => 0,
                Some(Unsaved::Tails(tails)) => vec_size(tails),
                Some(Unsaved::Differences(differences)) => differences.memory_size(),
            }
    }

    #[inline]
    fn peek(&self, slot: Slot) -> usize {
        self.rows.peek(slot)
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.rows.export(slots)
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        self.rows.recall_exported(slots, columns[0].as_list())?;
        let mut spent = Vec::new();
        self.rows.import_entries(slots, &columns[0], |rows, id, numbers, _| {
            spent.extend(Self::add_saved(rows, id, numbers).then_some(id));
        })?;
        self.remove_spent(spent);
        Ok(())
    }

    fn write(&self, slots: &[(Slot, Extent)], sink: &mut PieceSink<'_>) -> Result<()> {
        let mut list = ListWriter::default();
        for (index, &(slot, extent)) in slots.iter().enumerate() {
            let (bags, first) = self.first_to_write(slot, extent);
            let mut room = PIECE;
            for id in std::iter::successors(first, |&id| bags.next(id)) {
                if room.is_spent() {
                    sink(index, list.finish())?;
                    room = PIECE;
                }
                room.take(bags.member(id).len());
                list.push(bags.value(id), bags.member(id));
            }
            sink(index, list.finish())?;
        }
        Ok(())
    }

    fn read(&mut self, types: &[DataType], slots: &[Slot], pieces: &[&[u8]], extent: Extent) -> Result<()> {
        if extent == Extent::Changes && slots.iter().any(|&slot| self.rows.overflow.has_entries(slot)) {
            return read_by_import(self, types, slots, pieces, extent);
        }
        let mut spent = Vec::new();
        for (&slot, piece) in slots.iter().zip(pieces) {
            for (numbers, row) in list_items(piece) {
                let id = self.rows.entry(slot, row);
                spent.extend(Self::add_saved(&mut self.rows, id, numbers).then_some(id));
            }
        }
        self.remove_spent(spent);
        Ok(())
    }

    fn overflows(&mut self, visit: &mut OverflowVisitor<'_>) {
        self.rows.overflows(visit);
    }

    fn sheddable_size(&self, slot: Slot) -> usize {
        self.rows.sheddable_size(slot)
    }

    fn shed(&mut self, slot: Slot, position: u64) -> Result<()> {
        let oldest =
            self.rows.entries(slot).map(|id| self.rows.value(id)[TIME]).chain(self.oldest_shed(slot)).min();
        self.rows.shed(slot, position)?;
        self.rows.overflow.set_summary(slot, &oldest.unwrap_or(i64::MAX).to_le_bytes());
        Ok(())
    }

    fn amendments(&self) -> Amendments {
        Amendments::Differences
    }

    fn adapt(&self, columns: &[ArrayRef], edit: &Edit) -> Result<Vec<ArrayRef>> {
        self.rows.adapt(columns, edit)
    }

    fn mark_saved(&mut self, slots: &[Slot]) {
        let unsaved = self.unsaved.get_or_insert_with(|| match self.retracts {
            true => Unsaved::Differences(Box::default()),
            false => Unsaved::Tails(Vec::new()),
        });
        unsaved.grow(self.slots);
        slots.iter().for_each(|&slot| unsaved.clear(slot));
    }

    fn import_changes(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        self.import(slots, columns)
    }

    /// Each row has a TTL of its own, so that a busy key does not keep its old rows for ever.
    fn expire(&mut self, slot: Slot, cutoff: i64) -> Result<Expiry> {
        if !self.retracts && !self.rows.has_sort_keys() {
            return Ok(self
                .drop_until(slot, cutoff, &mut |_, _| Ok(()))?
                .map_or(Expiry::Empty, Expiry::Oldest));
        }
        self.rows.retain(slot, |_, numbers| numbers[TIME] > cutoff);
        let next_sweep =
            |this: &Self| this.oldest_shed(slot).map(|oldest| oldest.saturating_add(this.sweep_delay));
        if next_sweep(self).is_some_and(|time| time <= cutoff) {
            self.sweep(slot, cutoff)?;
        }
        let oldest =
            self.rows.entries(slot).map(|id| self.rows.value(id)[TIME]).chain(next_sweep(self)).min();
        // Going over a large key whenever a row of it expires would cost each row the whole key.
        let least = if self.is_large(slot) { cutoff.saturating_add(self.sweep_delay / 8) } else { i64::MIN };
        Ok(oldest.map_or(Expiry::Empty, |oldest| Expiry::Oldest(oldest.max(least))))
    }
}
