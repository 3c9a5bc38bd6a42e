//! A state as a checkpoint holds it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::codec::SavedType;
use super::files::RunRef;

/// The files of some instances of a state, and what their bytes mean.
#[derive(Clone, Default)]
pub(crate) struct StateSnapshot {
    pub(crate) layout: Layout,
    /// The processing time at which it was saved.
    pub(crate) time: i64,
    /// About how many keys it has.
    pub(crate) keys: u64,
    /// The runs of each table that has any, by the table's name. Those of one instance are oldest first.
    pub(crate) tables: BTreeMap<String, Vec<RunRef>>,
}

/// All that decides whether a state can use files as they are. If it differs, their keys are read and written anew.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) keys: Vec<SavedType>,
    /// The columns that the values export.
    pub(crate) values: Vec<SavedType>,
    pub(super) has_ttl: bool,
    /// How the subkeys of each [`Overflow`](super::Overflow) with files are made, by its table's name.
    pub(super) orders: BTreeMap<String, String>,
}

impl StateSnapshot {
    /// Adds another instance of the same state.
    pub(crate) fn merge(&mut self, other: &Self) {
        let mut orders = std::mem::take(&mut self.layout.orders);
        orders.extend(other.layout.orders.clone());
        self.layout = Layout { orders, ..other.layout.clone() };
        self.time = self.time.max(other.time);
        self.keys += other.keys;
        for (name, runs) in &other.tables {
            self.tables.entry(name.clone()).or_default().extend_from_slice(runs);
        }
    }

    pub(crate) fn runs(&self, table: &str) -> &[RunRef] {
        self.tables.get(table).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
impl StateSnapshot {
    /// The exact number of keys in the files of one instance.
    pub(crate) fn count_keys(&self) -> usize {
        use super::files::{MergedCursor, OwnedId, RecordId};

        let mut cursor = MergedCursor::of_runs(self.runs("keys"), RecordId::default()).unwrap();
        let mut keys = std::collections::BTreeSet::new();
        while let Some(record) = cursor.record() {
            keys.extend(
                record.value.map(|_| OwnedId::from(RecordId::head(record.id.position, record.id.key))),
            );
            cursor.advance().unwrap();
        }
        keys.len()
    }
}
