//! The rows of one table, by its primary key or else by their digests.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;

use super::LedgerSpec;
use super::digest::digests;
use crate::state::{KeyedState, RowBags, RowCodec, Slot};
use crate::{ChangeBatch, Result};

/// The position of the number of times that the table has an entry's row.
pub(super) const COPIES: usize = 0;
/// The position of the digest of an entry's row.
pub(super) const DIGEST: usize = 1;

type Entries = RowBags<2>;

pub(super) struct Book {
    /// A key has one entry, unless it is a digest that several rows share. An entry's bytes are its row, or else empty.
    pub(super) state: KeyedState<Entries>,
    key: Vec<usize>,
    keeps_rows: bool,
}

impl Book {
    pub(super) fn new(spec: &LedgerSpec, keeps_rows: bool) -> Result<Self> {
        let codec = if keeps_rows { RowCodec::unsorted(&spec.schema) } else { RowCodec::Empty };
        let entries = move || Ok(Entries::listed(codec.clone()));
        let state = match spec.key.is_empty() {
            true => KeyedState::new(
                &Schema::new(vec![Field::new("digest", DataType::Int64, true)]),
                &[0],
                entries,
            ),
            false => KeyedState::new(&spec.schema, &spec.key, entries),
        };
        Ok(Self { state: state?, key: spec.key.clone(), keeps_rows })
    }

    /// Applies changes as their table does.
    pub(super) fn record(&mut self, batch: &ChangeBatch) -> Result<()> {
        let columns = batch.rows().columns();
        let digests = digests(batch.rows())?;
        let is_keyed = !self.key.is_empty();
        let keys: Vec<ArrayRef> = match is_keyed {
            true => self.key.iter().map(|&column| columns[column].clone()).collect(),
            false => vec![Arc::new(Int64Array::from(digests.clone()))],
        };
        let encoder = self.state.values.codec.encoder(columns)?;
        let mut buffer = Vec::new();
        self.state.for_each_load(&keys, batch.len(), |state, keys, rows| {
            for (index, row) in rows.enumerate() {
                let (slot, _) = state.find_or_insert(keys.get(index));
                let entries = &mut state.values;
                let bytes = encoder.get(row, &mut buffer);
                let gain = if batch.kind(row).is_retraction() { -1 } else { 1 };
                let old = entries.entries(slot).find(|&id| is_keyed || entries.member(id) == bytes);
                let copies = match is_keyed {
                    true => gain.max(0),
                    false => old.map_or(0, |id| entries.value(id)[COPIES]) + gain,
                };
                if let Some(id) = old {
                    entries.remove(id);
                }
                if copies != 0 {
                    entries.push_with(slot, bytes, [copies, digests[row]]);
                } else if entries.first(slot).is_none() {
                    state.remove(slot);
                }
            }
            Ok(())
        })
    }

    /// Shows `visit` all keys, some at a time: this book's state, the other's, and each key's slot in both.
    pub(super) fn compare_with(
        &mut self,
        other: &mut Self,
        mut visit: impl FnMut(&KeyedState<Entries>, &KeyedState<Entries>, &[(Slot, Option<Slot>)]) -> Result<()>,
    ) -> Result<()> {
        self.state.scan(|own, slots| {
            other.state.for_each_load(&own.decode_keys(slots)?, slots.len(), |other, keys, rows| {
                let others = other.find_all(keys, 0..rows.len());
                visit(own, other, &slots[rows].iter().copied().zip(others).collect_vec())
            })
        })
    }

    /// Takes over some `slots` of a book that keeps rows. Their keys are new to this one.
    pub(super) fn copy_from(&mut self, source: &KeyedState<Entries>, slots: &[Slot]) -> Result<()> {
        let entries = &source.values;
        let keeps_rows = self.keeps_rows;
        self.state.for_each_load(&source.decode_keys(slots)?, slots.len(), |state, keys, rows| {
            for (index, row) in rows.enumerate() {
                for id in entries.entries(slots[row]).filter(|&id| entries.value(id)[COPIES] > 0) {
                    let (slot, _) = state.find_or_insert(keys.get(index));
                    state.values.push_with(
                        slot,
                        if keeps_rows { entries.member(id) } else { &[] },
                        *entries.value(id),
                    );
                }
            }
            Ok(())
        })
    }
}

/// How many copies of `row` a slot has.
pub(super) fn copies(entries: &Entries, slot: Option<Slot>, row: &[u8]) -> i64 {
    let equal =
        slot.into_iter().flat_map(|slot| entries.entries(slot)).filter(|&id| entries.member(id) == row);
    equal.map(|id| entries.value(id)[COPIES]).sum()
}
