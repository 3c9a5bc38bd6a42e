//! Stores the rows of a batch on their own side of a join, one by one, as the join gets to each.

use std::ops::Range;

use arrow::buffer::NullBuffer;
use hashbrown::{HashMap, HashSet};
use itertools::Itertools;

use super::JoinSpec;
use super::pairs::can_match;
use super::side::{COPIES, SideRows, TIME};
use crate::operators::Context;
use crate::operators::upsert_key::{UpsertKeyLookup, report_unmatched};
use crate::state::{EncodedRows, EntryId, KeyedState, Slot};
use crate::{ChangeBatch, Result, RowKind};

/// How many rows' entries are prefetched at a time. More would not stay in the processor's nearest caches until they are used.
const ROWS_AHEAD: usize = 128;

pub(super) struct Store<'a> {
    pub(super) spec: &'a JoinSpec,
    /// The side that the batch is from, and its state.
    pub(super) own: usize,
    pub(super) state: &'a mut KeyedState<SideRows>,
    upsert_key: Option<&'a mut UpsertKeyLookup>,
    pub(super) batch: &'a ChangeBatch,
    /// For each row of the batch: its key, its bytes, the time that its entry gets, and whether it can match at all.
    pub(super) keys: EncodedRows,
    pub(super) rows: EncodedRows,
    pub(super) times: &'a [i64],
    can_match: Option<NullBuffer>,
    /// The entries of the rows before this one have been prefetched.
    first_unfetched: usize,
    /// The slot of a key whose only row has been retracted, and is about to be updated. It stays for that.
    vacant: Option<Slot>,
    /// The retractions that have found no row.
    unmatched: usize,
}

/// An input row that has been given its entry.
pub(super) struct OwnRow {
    pub(super) index: usize,
    pub(super) slot: Slot,
    pub(super) id: EntryId,
    pub(super) change: RowKind,
    /// Whether the entry is not equal to the row, but has its upsert key. It is then what the output shows.
    pub(super) is_recalled: bool,
}

/// A key that both the batch and the other side have.
pub(super) struct SharedKey {
    /// The batch's rows with that key.
    pub(super) rows: Vec<usize>,
    /// Its slot on the other side.
    pub(super) other_slot: Slot,
}

impl<'a> Store<'a> {
    pub(super) fn new(
        spec: &'a JoinSpec,
        own: usize,
        state: &'a mut KeyedState<SideRows>,
        mut upsert_key: Option<&'a mut UpsertKeyLookup>,
        batch: &'a ChangeBatch,
        times: &'a [i64],
    ) -> Result<Self> {
        upsert_key.iter_mut().try_for_each(|lookup| lookup.start_batch(batch))?;
        let mut store = Self {
            keys: state.encode_keys_at(batch, &spec.inputs[own].keys)?,
            rows: state.values.rows.codec.encode(batch.rows().columns())?,
            can_match: can_match(spec, own, batch),
            first_unfetched: 0,
            vacant: None,
            unmatched: 0,
            spec,
            own,
            state,
            upsert_key,
            batch,
            times,
        };
        if spec.inputs[own].retracts && !store.state.values.rows.overflow.is_unused() {
            store.recall_shed()?;
        }
        Ok(store)
    }

    /// For each row, the slot of the rows on the `other` side that it may match.
    pub(super) fn partners(&self, other: &KeyedState<SideRows>) -> Vec<Option<Slot>> {
        let mut slots = other.find_all(&self.keys, 0..self.batch.len());
        for (slot, can_match) in slots.iter_mut().zip(self.can_match.iter().flatten()) {
            slot.take_if(|_| !can_match);
        }
        slots
    }

    /// The keys that the `other` side has too, in the order of their first rows.
    pub(super) fn shared_keys(&self, other: &KeyedState<SideRows>) -> Vec<SharedKey> {
        let mut keys = Vec::new();
        let mut positions = HashMap::new();
        for (index, other_slot) in self.partners(other).into_iter().enumerate() {
            let Some(other_slot) = other_slot else { continue };
            let position = *positions.entry(other_slot).or_insert_with(|| {
                keys.push(SharedKey { rows: Vec::new(), other_slot });
                keys.len() - 1
            });
            keys[position].rows.push(index);
        }
        keys
    }

    /// The slot that each of `keys` now has on this side, if any. Those slots are [sorted](SideRows::sort).
    pub(super) fn sorted_slots(&mut self, keys: &[SharedKey]) -> Result<Vec<Option<Slot>>> {
        let slots = keys.iter().map(|key| self.state.find(self.keys.get(key.rows[0]))).collect_vec();
        self.state.values.sort(&slots.iter().flatten().copied().collect_vec())?;
        Ok(slots)
    }

    /// Finds or makes the entry of an input row. A retraction of a row that has expired, or never came, has none.
    #[inline(always)]
    pub(super) fn enter(&mut self, index: usize) -> Result<Option<OwnRow>> {
        self.look_ahead(index);
        let change = self.batch.kind(index);
        let slot = self.vacant.take().unwrap_or_else(|| self.state.find_or_insert(self.keys.get(index)).0);
        let rows = &mut self.state.values.rows;
        let id = rows.entry(slot, self.rows.get(index));
        if !change.is_retraction() {
            if let Some(lookup) = &self.upsert_key {
                lookup.note_stored(rows, id, index);
            }
        } else if rows.value(id)[COPIES] == 0 {
            rows.remove(id);
            let stored = self
                .upsert_key
                .as_mut()
                .map(|lookup| lookup.find(rows, slot, self.batch, index))
                .transpose()?
                .flatten();
            if stored.is_none() {
                self.unmatched += 1;
                self.keep_or_remove(slot, index);
            }
            return Ok(stored.map(|id| OwnRow { index, slot, id, change, is_recalled: true }));
        }
        Ok(Some(OwnRow { index, slot, id, change, is_recalled: false }))
    }

    /// Whether the row at `index` and the next are an update of a stored row to the same values, which the join may leave out.
    #[inline]
    pub(super) fn is_idle_update(&mut self, index: usize) -> bool {
        use RowKind::{UpdateAfter, UpdateBefore};
        let is_update = self.spec.inputs[self.own].folds_updates
            && self
                .batch
                .kinds()
                .is_some_and(|kinds| kinds[index..].starts_with(&[UpdateBefore, UpdateAfter]));
        if !is_update || self.rows.get(index) != self.rows.get(index + 1) {
            return false;
        }
        // A feed that starts late may show a row first in its update.
        self.look_ahead(index);
        let slot = self.state.find(self.keys.get(index));
        slot.and_then(|slot| self.state.values.rows.find(slot, self.rows.get(index))).is_some()
    }

    #[inline(always)]
    fn look_ahead(&mut self, index: usize) {
        if index >= self.first_unfetched {
            self.first_unfetched = self.batch.len().min(index + ROWS_AHEAD);
            self.prefetch(index..self.first_unfetched);
        }
    }

    #[inline(never)]
    fn prefetch(&self, rows: Range<usize>) {
        let slots = self.state.find_all(&self.keys, rows.clone());
        if self.spec.inputs[self.own].retracts {
            let members = rows.zip(slots).filter_map(|(row, slot)| Some((slot?, self.rows.get(row))));
            self.state.values.prefetch(&members.collect_vec());
        }
    }

    /// Passes over an input row that is not entered. Each row must be one or the other, in order.
    pub(super) fn pass_over(&mut self) {
        if let Some(slot) = self.vacant.take() {
            self.state.remove(slot);
        }
    }

    /// Stores the change of a row that has been [entered](Self::enter), and has so many `matches`.
    #[inline]
    pub(super) fn settle(&mut self, row: &OwnRow, matches: i64) {
        let time = self.times[row.index];
        self.state.values.change(row.slot, row.id, delta_of(row.change), matches, time);
        if self.state.values.rows.value(row.id)[COPIES] == 0 {
            self.state.values.rows.remove(row.id);
        }
        self.keep_or_remove(row.slot, row.index);
    }

    pub(super) fn finish(self, ctx: &Context<'_>) {
        report_unmatched(self.unmatched, ctx);
    }

    /// Frees a key without rows. Any other has its timer or its TTL set for the input row at `index`.
    #[inline]
    fn keep_or_remove(&mut self, slot: Slot, index: usize) {
        let is_updated_next = || {
            self.batch.kinds().and_then(|kinds| kinds.get(index + 1)) == Some(&RowKind::UpdateAfter)
                && self.keys.get(index + 1) == self.keys.get(index)
        };
        match self.state.values.rows.has_rows(slot) {
            false if is_updated_next() => self.vacant = Some(slot),
            false => self.state.remove(slot),
            true if self.spec.timing.is_some() => self.state.set_timer(slot, self.times[index]),
            true => self.state.touch(slot, self.times[index]),
        }
    }

    /// Brings back the shed rows that the batch's rows equal or retract.
    fn recall_shed(&mut self) -> Result<()> {
        let slots = self.state.find_all(&self.keys, 0..self.batch.len());
        let cutoff = self.state.ttl_cutoff();
        let side = &mut self.state.values;
        side.rows.recall_matching(&slots, self.batch.rows().columns(), |numbers| numbers[TIME] > cutoff)?;
        let (Some(lookup), true) = (self.upsert_key.as_deref(), side.rows.has_sort_keys()) else {
            return Ok(());
        };
        // A retraction that is no copy of its row may have another sort key, so that row can be anywhere.
        let upsert_keys = lookup.keys_of(self.batch.rows().columns())?;
        let mut added = HashSet::new();
        let mut missing = HashMap::<Slot, HashSet<&[u8]>>::new();
        for (index, slot) in slots.into_iter().enumerate() {
            let Some(slot) = slot.filter(|&slot| side.rows.overflow.has_entries(slot)) else { continue };
            let row = self.rows.get(index);
            if !self.batch.kind(index).is_retraction() {
                added.insert(row);
            } else if !added.contains(row) && side.rows.find(slot, row).is_none() {
                missing.entry(slot).or_default().insert(upsert_keys.get(index));
            }
        }
        missing.into_iter().try_for_each(|(slot, wanted)| {
            side.rows.recall_where(
                slot,
                |numbers| numbers[TIME] > cutoff,
                |columns, len| {
                    let keys = lookup.keys_of(columns)?;
                    Ok((0..len).map(|row| wanted.contains(keys.get(row))).collect())
                },
            )
        })
    }
}

#[inline]
pub(super) fn delta_of(change: RowKind) -> i64 {
    if change.is_retraction() { -1 } else { 1 }
}
