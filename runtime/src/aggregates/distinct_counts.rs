//! The `COUNT(DISTINCT x)` calls on one column, where nothing is retracted and a value fits in eight bytes.
//!
//! They differ only by their `FILTER`, so they share one set of values for each group, in which a value has a flag for
//! each call that has counted it. A call's state is exported just as that of [any other](super::distinct) is.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{AggregateFunction, AggregateSpec, Op};
use crate::Result;
use crate::data::columns::{is_true, list_range, lists, pack};
use crate::state::{
    LARGE_TABLE, ListWriter, Overflow, Slot, from_integers, integers, list_items, ordered_bytes, vec_size,
};

/// One bit for each call.
type Flags = u8;

/// A value's bytes, so that an entry needs no padding.
type Entry = ([u8; 8], Flags);

pub(super) struct DistinctCounts {
    column: usize,
    data_type: DataType,
    /// The `FILTER` column of each call.
    filters: Vec<Option<usize>>,
    /// The distinct values of each slot.
    sets: Vec<HashTable<Entry>>,
    /// The counts, by slot and then by call.
    counts: Vec<i64>,
    /// For each slot, the flags that have been set since the last save. It is `None` until the first save.
    unsaved: Option<Vec<Vec<Entry>>>,
    /// The heap behind the items of `sets` and `unsaved`.
    heap_size: usize,
    hasher: RandomState,
    /// For each call, the values that large slots have shed. A slot's summary there is its count.
    pub(super) overflows: Vec<Overflow>,
}

impl DistinctCounts {
    /// Adds the call `spec` to one of `all`, if it is a call of this kind. Returns which of `all` has it, and its position
    /// among the calls there.
    pub(super) fn add_call(
        all: &mut Vec<Self>,
        spec: &AggregateSpec,
        input: &Schema,
    ) -> Option<(usize, usize)> {
        let (AggregateFunction::Count, true, &[column]) =
            (&spec.function, spec.distinct, spec.args.as_slice())
        else {
            return None;
        };
        let data_type = input.field(column).data_type().clone();
        data_type.primitive_width().filter(|width| *width <= 8)?;
        let has_room = |counts: &Self| counts.column == column && counts.filters.len() < Flags::BITS as usize;
        let index = all.iter().position(has_room).unwrap_or_else(|| {
            all.push(Self {
                column,
                data_type,
                filters: Vec::new(),
                sets: Vec::new(),
                counts: Vec::new(),
                unsaved: None,
                heap_size: 0,
                hasher: RandomState::default(),
                overflows: Vec::new(),
            });
            all.len() - 1
        });
        all[index].filters.push(spec.filter);
        all[index].overflows.push(Overflow::ordered_by("number".to_owned()));
        Some((index, all[index].filters.len() - 1))
    }

    pub(super) fn grow(&mut self, slots: usize) {
        self.sets.resize_with(slots, HashTable::new);
        self.counts.resize(slots * self.filters.len(), 0);
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.resize_with(slots, Vec::new);
        }
    }

    pub(super) fn clear(&mut self, slot: Slot) {
        self.overflows.iter_mut().for_each(|overflow| overflow.clear(slot));
        let slot = slot as usize;
        let calls = self.filters.len();
        self.heap_size -= std::mem::take(&mut self.sets[slot]).allocation_size();
        self.heap_size -=
            self.unsaved.as_mut().map_or(0, |unsaved| vec_size(&std::mem::take(&mut unsaved[slot])));
        self.counts[slot * calls..][..calls].fill(0);
    }

    /// Counts the rows that are not skipped, and shows `after_each` the counts of each row's slot.
    #[inline]
    pub(super) fn update(
        &mut self,
        rows: &RecordBatch,
        slots: &[Slot],
        ops: &[Op],
        mut after_each: impl FnMut(&[i64]),
    ) -> Result<()> {
        let column = rows.column(self.column);
        let calls = self.filters.len();
        let mut flags = vec![Flags::MAX >> (Flags::BITS as usize - calls); slots.len()];
        for (call, filter) in self.filters.iter().enumerate() {
            for (flags, passes) in
                flags.iter_mut().zip(filter.map(|filter| is_true(rows.column(filter))).iter().flatten())
            {
                *flags &= !(Flags::from(!passes) << call);
            }
        }
        flags.iter_mut().zip(ops).for_each(|(flags, op)| *flags *= Flags::from(*op == Op::Add));
        for (flags, is_valid) in flags.iter_mut().zip(column.nulls().into_iter().flatten()) {
            *flags *= Flags::from(is_valid);
        }
        let values = integers(column);
        for call in 0..calls {
            let counted = slots.iter().zip(&values).zip(&flags).filter(|(_, flags)| **flags >> call & 1 == 1);
            self.recall(call, counted.map(|((&slot, &value), _)| (slot, value)))?;
        }
        // As for the table of keys, lookups that are made for nothing let many misses of the cache overlap.
        if self.heap_size > LARGE_TABLE * size_of::<Entry>() {
            let is_there = |(&slot, &value): (&Slot, &i64)| {
                self.sets[slot as usize]
                    .find(self.hasher.hash_one(value), |_| true)
                    .map_or(0, |entry| entry.1)
            };
            std::hint::black_box(slots.iter().zip(&values).map(is_there).fold(0, Flags::wrapping_add));
        }
        for ((&slot, &value), flags) in slots.iter().zip(&values).zip(flags) {
            self.add(slot, value, flags);
            after_each(&self.counts[slot as usize * calls..][..calls]);
        }
        Ok(())
    }

    /// As [`update`](Self::update), and gives each call's count after each row.
    pub(super) fn update_running(
        &mut self,
        rows: &RecordBatch,
        slots: &[Slot],
        ops: &[Op],
    ) -> Result<Vec<ArrayRef>> {
        let calls = self.filters.len();
        let mut all = Vec::with_capacity(slots.len() * self.filters.len());
        self.update(rows, slots, ops, |counts| all.extend_from_slice(counts))?;
        let column = |call| Int64Array::from_iter_values(all.chunks_exact(calls).map(|counts| counts[call]));
        Ok((0..calls).map(|call| Arc::new(column(call)) as _).collect())
    }

    pub(super) fn evaluate(&self, call: usize, slots: &[Slot]) -> ArrayRef {
        let count = |&slot: &Slot| self.counts[slot as usize * self.filters.len() + call];
        Arc::new(Int64Array::from_iter_values(slots.iter().map(count)))
    }

    pub(super) fn export(&self, call: usize, slots: &[Slot]) -> Result<ArrayRef> {
        self.export_entries(call, slots.iter().map(|&slot| &self.sets[slot as usize]))
    }

    pub(super) fn export_changes(&self, call: usize, slots: &[Slot]) -> Result<ArrayRef> {
        let Some(unsaved) = &self.unsaved else { return self.export(call, slots) };
        self.export_entries(call, slots.iter().map(|&slot| &unsaved[slot as usize]))
    }

    pub(super) fn merge(&mut self, call: usize, slots: &[Slot], states: &ArrayRef) -> Result<()> {
        let states = states.as_list::<i32>();
        let values = integers(states.values().as_struct().column(1));
        let entries = || {
            let lists = slots.iter().enumerate().map(|(row, &slot)| (slot, &values[list_range(states, row)]));
            lists.flat_map(|(slot, values)| values.iter().map(move |&value| (slot, value)))
        };
        self.recall(call, entries())?;
        entries().for_each(|(slot, value)| self.add(slot, value, 1 << call));
        Ok(())
    }

    pub(super) fn sheddable_size(&self, slot: Slot) -> usize {
        self.sets[slot as usize].len() * size_of::<Entry>()
    }

    /// Moves all values of a slot to the overflows.
    pub(super) fn shed(&mut self, slot: Slot, position: u64) -> Result<()> {
        let set = std::mem::take(&mut self.sets[slot as usize]);
        self.heap_size -= set.allocation_size();
        let calls = self.filters.len();
        let mut list = ListWriter::default();
        for (call, overflow) in self.overflows.iter_mut().enumerate() {
            for (value, _) in set.iter().filter(|(_, flags)| flags >> call & 1 == 1) {
                let value = i64::from_le_bytes(*value);
                list.push(&[1, value], &[]);
                overflow.open(slot, position);
                overflow.insert(slot, &ordered_bytes(value), list.finish())?;
            }
            overflow.set_summary(slot, &self.counts[slot as usize * calls + call].to_le_bytes());
        }
        Ok(())
    }

    pub(super) fn resume(&mut self, slot: Slot) {
        for (call, overflow) in self.overflows.iter().enumerate() {
            if let Some(count) = overflow.summary(slot).first_chunk() {
                self.counts[slot as usize * self.filters.len() + call] = i64::from_le_bytes(*count);
            }
        }
    }

    pub(super) fn mark_saved(&mut self, slots: &[Slot]) {
        let unsaved = self.unsaved.get_or_insert_with(|| vec![Vec::new(); self.sets.len()]);
        for &slot in slots {
            self.heap_size -= vec_size(&std::mem::take(&mut unsaved[slot as usize]));
        }
    }

    pub(super) fn memory_size(&self) -> usize {
        vec_size(&self.sets)
            + vec_size(&self.counts)
            + self.unsaved.as_ref().map_or(0, vec_size)
            + self.heap_size
            + self.overflows.iter().map(Overflow::memory_size).sum::<usize>()
    }

    /// Brings back those of the slots' values that a call has shed. They have been counted already.
    fn recall(&mut self, call: usize, values: impl Iterator<Item = (Slot, i64)>) -> Result<()> {
        let overflow = &mut self.overflows[call];
        if overflow.is_unused() {
            return Ok(());
        }
        let is_in_memory = |slot: Slot, value: i64| {
            let entry = self.sets[slot as usize]
                .find(self.hasher.hash_one(value), |entry| entry.0 == value.to_le_bytes());
            entry.is_some_and(|(_, flags)| flags >> call & 1 == 1)
        };
        let wanted = values.filter(|&(slot, value)| overflow.has_entries(slot) && !is_in_memory(slot, value));
        let wanted: Vec<_> = wanted.map(|(slot, value)| (slot, ordered_bytes(value))).collect();
        let (slots, lists) = overflow.take_each(wanted.iter().map(|(slot, subkey)| (*slot, &subkey[..])))?;
        for (slot, ([_, value], _)) in slots.into_iter().zip(lists.iter().flat_map(list_items)) {
            self.add(slot, value, 1 << call);
            self.counts[slot as usize * self.filters.len() + call] -= 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, slot: Slot, value: i64, flags: Flags) {
        if flags == 0 {
            return;
        }
        let set = &mut self.sets[slot as usize];
        let calls = self.filters.len();
        let hash = self.hasher.hash_one(value);
        let value = value.to_le_bytes();
        let new = match set.find_mut(hash, |entry| entry.0 == value) {
            Some((_, known)) => flags & !std::mem::replace(known, *known | flags),
            None => {
                self.heap_size -= set.allocation_size();
                set.insert_unique(hash, (value, flags), |entry| {
                    self.hasher.hash_one(i64::from_le_bytes(entry.0))
                });
                self.heap_size += set.allocation_size();
                flags
            }
        };
        if new == 0 {
            return;
        }
        for (call, count) in self.counts[slot as usize * calls..][..calls].iter_mut().enumerate() {
            *count += i64::from(new >> call & 1);
        }
        if let Some(unsaved) = self.unsaved.as_mut().map(|unsaved| &mut unsaved[slot as usize]) {
            self.heap_size -= vec_size(unsaved);
            unsaved.push((value, new));
            self.heap_size += vec_size(unsaved);
        }
    }

    /// For each group, a list of its values with how often each came, which is once as far as it matters.
    fn export_entries<'a>(
        &self,
        call: usize,
        groups: impl Iterator<Item = impl IntoIterator<Item = &'a Entry>>,
    ) -> Result<ArrayRef> {
        let mut values = Vec::new();
        let mut lengths = Vec::new();
        for entries in groups {
            let start = values.len();
            let own = entries.into_iter().filter(|entry| entry.1 >> call & 1 == 1);
            values.extend(own.map(|entry| i64::from_le_bytes(entry.0)));
            lengths.push(values.len() - start);
        }
        let len = values.len();
        let columns = vec![
            Arc::new(Int64Array::from_value(1, len)) as _,
            from_integers(&self.data_type, values, None)?,
        ];
        lists(lengths, pack(columns, len)?, None)
    }
}
