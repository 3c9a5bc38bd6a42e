//! `MIN` and `MAX` of input that retracts. A group keeps all its values, sorted and counted, so that the next one is at hand
//! when the extreme leaves.
//!
//! A large group sheds all but its best few values. Before a batch it recalls the values that the batch has, and if the batch
//! retracts, also the best of the others. So its extreme is always in memory.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use super::values::{Domain, Owned};
use super::{Accumulator, Changes, Op};
use crate::Result;
use crate::data::columns::{list_range, lists, pack};
use crate::state::{ByteStrings, Overflow, Room, RowCodec, Slot, vec_size};

/// How many values a group keeps in memory when it sheds.
const KEPT_VALUES: usize = if cfg!(test) { 1 } else { 16 };

/// A count goes below zero when a retraction overtakes its row, as it can across an exchange.
type Counts<D> = BTreeMap<Owned<D>, i64>;

pub(super) struct Multisets<D: Domain> {
    domain: D,
    is_greatest: bool,
    groups: Vec<Counts<D>>,
    /// The heap behind `groups`, kept up to date so that measuring does not visit them.
    heap_size: usize,
    /// The values that have been shed, best first.
    overflow: Overflow,
}

impl<D: Domain> Multisets<D> {
    pub(super) fn new(domain: D, is_greatest: bool) -> Self {
        Self {
            domain,
            is_greatest,
            groups: Vec::new(),
            heap_size: 0,
            overflow: Overflow::ordered_by(D::sort_key_name()),
        }
    }

    #[inline]
    fn count(&mut self, slot: Slot, value: &D::Value, delta: i64) {
        let counts = &mut self.groups[slot as usize];
        match counts.get_mut(value) {
            Some(count) if *count + delta == 0 => {
                counts.remove(value);
                self.heap_size -= Self::size_of(value, counts.is_empty());
                if counts.is_empty() {
                    *counts = Counts::<D>::new();
                }
            }
            Some(count) => *count += delta,
            None => {
                self.heap_size += Self::size_of(value, counts.is_empty());
                counts.insert(value.to_owned(), delta);
            }
        }
    }

    /// The memory of a value in a tree whose nodes are half full. A group's only value has a node of eleven to itself.
    fn size_of(value: &D::Value, is_only: bool) -> usize {
        size_of::<(Owned<D>, i64)>() * if is_only { 12 } else { 2 } + D::heap_size(value)
    }

    fn extreme(&self, slot: Slot) -> Option<&D::Value> {
        let mut present = self.groups[slot as usize].iter().filter(|(_, count)| **count > 0);
        let extreme = if self.is_greatest { present.next_back() } else { present.next() };
        extreme.map(|(value, _)| value.borrow())
    }

    #[inline]
    fn apply(&mut self, changes: Changes<'_>, mut after_each: impl FnMut(&Self, Slot)) -> Result<()> {
        let column = self.domain.column(&changes.args[0])?;
        let rows = || changes.slots.iter().zip(changes.ops).enumerate();
        self.recall(rows().map(|(row, (&slot, &op))| (slot, D::get(&column, row), op as i64)))?;
        for (row, (&slot, &op)) in rows() {
            if op != Op::Skip {
                self.count(slot, D::get(&column, row), op as i64);
            }
            after_each(self, slot);
        }
        Ok(())
    }

    /// Brings back what these changes to the counts of some values need.
    fn recall<'a>(&mut self, changes: impl Iterator<Item = (Slot, &'a D::Value, i64)>) -> Result<()> {
        if self.overflow.is_unused() {
            return Ok(());
        }
        let changes =
            changes.filter(|&(slot, _, delta)| delta != 0 && self.overflow.has_entries(slot)).collect_vec();
        let subkeys = changes.iter().map(|&(slot, value, _)| (slot, self.subkey(value))).collect_vec();
        let (slots, entries) =
            self.overflow.take_each(subkeys.iter().map(|(slot, subkey)| (*slot, &subkey[..])))?;
        self.add_entries(&slots, &entries)?;
        for slot in changes.iter().filter(|(.., delta)| *delta < 0).map(|&(slot, ..)| slot).unique() {
            // The batch leaves alone what is still on disk, so one present value from there outlasts it.
            while self.overflow.has_entries(slot) {
                let entries = self.overflow.take_first(slot, Room::of_rows(1), |_| true)?.values;
                if self.add_entries(&vec![slot; entries.len()], &entries)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Adds entries from the overflow to their slots, and returns whether any has a count above zero.
    fn add_entries(&mut self, slots: &[Slot], entries: &ByteStrings) -> Result<bool> {
        let exported =
            RowCodec::of_types([self.export(&[])?.data_type().clone()]).decode(entries.iter())?.remove(0);
        let mut has_present = false;
        self.each_exported(slots, &exported, |this, entries| {
            for (slot, value, count) in entries {
                this.count(*slot, value, *count);
                has_present |= *count > 0;
            }
            Ok(())
        })?;
        Ok(has_present)
    }

    /// Shows `act` the slot, the value and the count of each entry of the `exported` lists.
    fn each_exported(
        &mut self,
        slots: &[Slot],
        exported: &ArrayRef,
        act: impl FnOnce(&mut Self, &[(Slot, &D::Value, i64)]) -> Result<()>,
    ) -> Result<()> {
        let exported = exported.as_list::<i32>();
        let entries = exported.values().as_struct();
        let values = self.domain.column(entries.column(0))?;
        let counts = entries.column(1).as_primitive::<Int64Type>();
        let rows = slots
            .iter()
            .enumerate()
            .flat_map(|(row, &slot)| list_range(exported, row).map(move |entry| (slot, entry)));
        act(
            self,
            &rows.map(|(slot, entry)| (slot, D::get(&values, entry), counts.value(entry))).collect_vec(),
        )
    }

    /// A list of each of `lengths`, over consecutive `entries`.
    fn export_entries<'a>(
        &self,
        lengths: impl Iterator<Item = usize>,
        entries: impl Iterator<Item = (&'a Owned<D>, &'a i64)>,
    ) -> Result<ArrayRef> {
        let mut values = D::Builder::default();
        let mut counts = Vec::new();
        for (value, count) in entries {
            self.domain.push(&mut values, Some(value.borrow()));
            counts.push(*count);
        }
        let len = counts.len();
        lists(
            lengths,
            pack(vec![self.domain.finish(values)?, Arc::new(Int64Array::from(counts))], len)?,
            None,
        )
    }

    fn subkey(&self, value: &D::Value) -> Vec<u8> {
        let mut subkey = D::sort_key(value);
        if self.is_greatest {
            subkey.iter_mut().for_each(|byte| *byte = !*byte);
        }
        subkey
    }

    /// Takes a batch of the worst values out of a group, but none of those that it is to keep.
    fn take_worst(&mut self, slot: Slot) -> Vec<(Owned<D>, i64)> {
        let extreme = self.extreme(slot).map(ToOwned::to_owned);
        let counts = &mut self.groups[slot as usize];
        let mut room = Room::BATCH;
        let mut worst = Vec::new();
        while counts.len() > KEPT_VALUES && !room.is_spent() {
            let entry = if self.is_greatest { counts.first_entry() } else { counts.last_entry() };
            let Some(entry) = entry.filter(|entry| Some(entry.key()) != extreme.as_ref()) else { break };
            let size = Self::size_of(entry.key().borrow(), false);
            room.take(size);
            self.heap_size -= size;
            worst.push(entry.remove_entry());
        }
        worst
    }
}

impl<D: Domain> Accumulator for Multisets<D> {
    fn grow(&mut self, slots: usize) {
        self.groups.resize_with(slots, Counts::<D>::new);
    }

    fn clear(&mut self, slot: Slot) {
        let counts = std::mem::take(&mut self.groups[slot as usize]);
        let sizes = counts.keys().enumerate().map(|(index, value)| Self::size_of(value.borrow(), index == 0));
        self.heap_size -= sizes.sum::<usize>();
        self.overflow.clear(slot);
    }

    fn update(&mut self, changes: Changes<'_>) -> Result<()> {
        self.apply(changes, |_, _| {})
    }

    fn update_running(&mut self, changes: Changes<'_>) -> Result<ArrayRef> {
        let mut results = D::Builder::default();
        self.apply(changes, |this, slot| this.domain.push(&mut results, this.extreme(slot)))?;
        self.domain.finish(results)
    }

    fn evaluate(&self, slots: &[Slot]) -> Result<ArrayRef> {
        let mut results = D::Builder::default();
        slots.iter().for_each(|&slot| self.domain.push(&mut results, self.extreme(slot)));
        self.domain.finish(results)
    }

    fn export(&self, slots: &[Slot]) -> Result<ArrayRef> {
        let groups = || slots.iter().map(|&slot| &self.groups[slot as usize]);
        self.export_entries(groups().map(Counts::<D>::len), groups().flatten())
    }

    fn merge(&mut self, slots: &[Slot], states: &ArrayRef) -> Result<()> {
        self.each_exported(slots, states, |this, entries| {
            this.recall(entries.iter().copied())?;
            entries.iter().for_each(|&(slot, value, count)| this.count(slot, value, count));
            Ok(())
        })
    }

    fn overflow(&mut self) -> Option<&mut Overflow> {
        Some(&mut self.overflow)
    }

    fn sheddable_size(&self, slot: Slot) -> usize {
        let counts = &self.groups[slot as usize];
        let sample = counts.keys().next().map_or(0, |value| Self::size_of(value.borrow(), false));
        counts.len().saturating_sub(KEPT_VALUES) * sample
    }

    fn shed(&mut self, slot: Slot, position: u64) -> Result<()> {
        loop {
            let worst = self.take_worst(slot);
            if worst.is_empty() {
                return Ok(());
            }
            let entries = self
                .export_entries(worst.iter().map(|_| 1), worst.iter().map(|(value, count)| (value, count)))?;
            let entries = RowCodec::of_types([entries.data_type().clone()]).encode(&[entries])?;
            self.overflow.open(slot, position);
            for (row, (value, _)) in worst.iter().enumerate() {
                self.overflow.insert(slot, &self.subkey(value.borrow()), entries.get(row))?;
            }
        }
    }

    fn memory_size(&self) -> usize {
        vec_size(&self.groups) + self.heap_size + self.overflow.memory_size()
    }
}
