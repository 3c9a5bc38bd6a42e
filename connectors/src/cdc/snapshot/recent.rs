//! The changes ahead of the frontier that a query may have missed.
//!
//! A change is kept until the view of a chunk shows that it has been seen, as all later chunks then see it too. Memory is
//! bounded: past a limit only the transactions are remembered, and a chunk that has missed one of those is read again.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch, interleave_record_batch};
use hashbrown::HashMap;
use indexmap::IndexMap;
use itertools::Itertools;
use tamias_runtime::{ChangeBatch, Result};

use crate::cdc::changes::{KeyedRow, Role};
use crate::cdc::database::{Seen, TableId, View};
use crate::cdc::keys::Keys;

const MOST_BYTES: usize = 64 << 20;

/// The memory that a kept row takes beside its values and its key, roughly.
const ROW_OVERHEAD: usize = 128;

pub(super) struct RecentChanges<T> {
    /// The table of the `batches`.
    table: Option<TableId>,
    /// The oldest comes first.
    batches: Vec<KeptBatch<T>>,
    bytes: usize,
    /// For each table, the transactions that have changed rows ahead of its frontier, and whose rows are not kept.
    without_rows: HashMap<TableId, Vec<T>>,
}

struct KeptBatch<T> {
    changes: ChangeBatch,
    /// The rows of `changes` that are kept.
    rows: Vec<KeyedRow<T>>,
    bytes: usize,
}

impl<T> Default for RecentChanges<T> {
    fn default() -> Self {
        Self { table: None, batches: Vec::new(), bytes: 0, without_rows: HashMap::new() }
    }
}

impl<T: PartialEq> RecentChanges<T> {
    /// Keeps some `rows` of a batch. The rows of any other table must have been forgotten.
    pub(super) fn add(&mut self, table: &TableId, changes: &ChangeBatch, rows: Vec<KeyedRow<T>>) {
        if rows.is_empty() {
            return;
        }
        self.table = Some(table.clone());
        let key_bytes: usize = rows.iter().map(|row| row.key.len() + ROW_OVERHEAD).sum();
        let bytes = changes.rows().get_array_memory_size() + key_bytes;
        self.batches.push(KeptBatch { changes: changes.clone(), rows, bytes });
        self.bytes += bytes;
        if self.bytes > MOST_BYTES {
            self.forget_rows();
        }
    }

    pub(super) fn add_without_row(&mut self, table: &TableId, transaction: T) {
        let transactions = self.without_rows.entry(table.clone()).or_default();
        if transactions.last() != Some(&transaction) {
            transactions.push(transaction);
        }
    }

    /// Keeps only the transactions.
    pub(super) fn forget_rows(&mut self) {
        self.bytes = 0;
        let Some(table) = self.table.take() else { return };
        for row in std::mem::take(&mut self.batches).into_iter().flat_map(|batch| batch.rows) {
            self.add_without_row(&table, row.transaction);
        }
    }

    pub(super) fn forget_seen(&mut self, view: &View<T>) {
        self.without_rows.retain(|_, transactions| {
            transactions.retain(|transaction| view(transaction) != Seen::Yes);
            !transactions.is_empty()
        });
        self.retain(|row| view(&row.transaction) != Seen::Yes);
    }

    /// Whether all is kept that a query of `table` may have missed, after [`forget_seen`](Self::forget_seen) with its view.
    pub(super) fn has_all_rows_of(&self, table: &TableId) -> bool {
        !self.without_rows.contains_key(table)
    }

    /// Whether the view leaves it open if a query has seen any of the changes that `are_within` its range.
    pub(super) fn is_in_doubt(&self, view: &View<T>, are_within: &[bool]) -> bool {
        self.rows()
            .zip(are_within)
            .any(|(row, is_within)| *is_within && view(&row.transaction) == Seen::Perhaps)
    }

    pub(super) fn keys(&self) -> Vec<&str> {
        self.rows().map(|row| row.key.as_str()).collect()
    }

    /// Replaces, adds and removes rows of a chunk, by the changes that `are_within` it. Those are then forgotten.
    /// `are_within` has an entry for each of the [`keys`](Self::keys).
    pub(super) fn lay_over(
        &mut self,
        chunk: RecordBatch,
        chunk_keys: &Keys,
        are_within: &[bool],
    ) -> Result<RecordBatch> {
        // For each key, the batch and the row of its last version, or `None` if it has been deleted.
        let mut last_versions = IndexMap::new();
        let rows = self
            .batches
            .iter()
            .enumerate()
            .flat_map(|(index, batch)| batch.rows.iter().map(move |row| (index, row)));
        for ((index, row), _) in rows.zip(are_within).filter(|(_, is_within)| **is_within) {
            let is_there = !self.batches[index].changes.kind(row.row).is_retraction();
            last_versions.insert(row.key.as_str(), is_there.then_some((index, row.row)));
        }
        if last_versions.is_empty() {
            return Ok(chunk);
        }
        let are_unchanged: BooleanArray =
            chunk_keys.iter().map(|key| Some(!last_versions.contains_key(key))).collect();
        let mut parts = vec![filter_record_batch(&chunk, &are_unchanged)?];
        let versions = last_versions.into_values().flatten().collect_vec();
        if chunk.num_columns() == 0 {
            parts.push(tamias_runtime::record_batch(chunk.schema(), Vec::new(), versions.len())?);
        } else {
            let batches = self.batches.iter().map(|batch| batch.changes.rows()).collect_vec();
            parts.push(interleave_record_batch(&batches, &versions)?);
        }
        self.forget(are_within);
        Ok(concat_batches(&chunk.schema(), &parts)?)
    }

    /// Takes the changes that `are_within` a range, in their order.
    pub(super) fn take(&mut self, are_within: &[bool]) -> Vec<ChangeBatch> {
        let rows = self.batches.iter().flat_map(|batch| batch.rows.iter().map(move |row| (batch, row)));
        let shown =
            rows.zip(are_within).filter(|((_, row), is_within)| **is_within && row.role == Role::Change);
        let changes = shown.map(|((batch, row), _)| batch.changes.slice(row.row, 1)).collect();
        self.forget(are_within);
        changes
    }

    fn forget(&mut self, are_within: &[bool]) {
        let mut are_within = are_within.iter();
        self.retain(|_| are_within.next() == Some(&false));
    }

    fn rows(&self) -> impl Iterator<Item = &KeyedRow<T>> {
        self.batches.iter().flat_map(|batch| &batch.rows)
    }

    fn retain(&mut self, mut keep: impl FnMut(&KeyedRow<T>) -> bool) {
        for batch in &mut self.batches {
            batch.rows.retain(&mut keep);
        }
        self.batches.retain(|batch| !batch.rows.is_empty());
        self.bytes = self.batches.iter().map(|batch| batch.bytes).sum();
    }
}
