//! What a source saves in a checkpoint: parts of JSON, each under a name. A part is written only when it has changed.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tamias_runtime::{Error, ErrorKind, Result};

use super::database::TableId;

/// All parts, by their names. It is empty for a source that starts afresh.
pub(super) type Saved = BTreeMap<String, String>;

/// A value for each of some tables. The name of its part is a prefix and then the table's name.
pub(super) struct SavedTables<V> {
    prefix: &'static str,
    values: BTreeMap<TableId, V>,
    unsaved: BTreeSet<TableId>,
}

impl<V: Serialize + DeserializeOwned> SavedTables<V> {
    pub(super) fn restore(prefix: &'static str, saved: &Saved) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (name, text) in saved {
            // A value that has been removed is saved as `null`.
            if let Some(table) = name.strip_prefix(prefix)
                && let Some(value) = from_json(text)?
            {
                values.insert(from_json(table)?, value);
            }
        }
        Ok(Self { prefix, values, unsaved: BTreeSet::new() })
    }

    /// The parts that have changed since the last call.
    pub(super) fn save(&mut self) -> Vec<(String, String)> {
        let part = |table: TableId| {
            (format!("{}{}", self.prefix, to_json(&table)), to_json(&self.values.get(&table)))
        };
        std::mem::take(&mut self.unsaved).into_iter().map(part).collect()
    }

    pub(super) fn get(&self, table: &TableId) -> Option<&V> {
        self.values.get(table)
    }

    pub(super) fn get_mut(&mut self, table: &TableId) -> Option<&mut V> {
        let value = self.values.get_mut(table)?;
        self.unsaved.insert(table.clone());
        Some(value)
    }

    pub(super) fn insert(&mut self, table: TableId, value: V) {
        self.unsaved.insert(table.clone());
        self.values.insert(table, value);
    }

    pub(super) fn remove(&mut self, table: &TableId) -> Option<V> {
        let value = self.values.remove(table)?;
        self.unsaved.insert(table.clone());
        Some(value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&TableId, &V)> {
        self.values.iter()
    }

    /// The tables whose values meet a condition.
    pub(super) fn tables_where(&self, condition: impl Fn(&TableId, &V) -> bool) -> Vec<TableId> {
        self.iter().filter(|(table, value)| condition(table, value)).map(|(table, _)| table.clone()).collect()
    }
}

/// The text under which a part of a position is saved.
pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a position has only text as the keys of its maps")
}

pub(super) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| {
        Error::new(
            ErrorKind::Checkpoint,
            format!("the saved position in the database cannot be read: {cause}"),
        )
    })
}

/// The error for a position from which a source cannot go on. It restarts no job.
pub(super) fn position_is_lost(cause: impl Into<String>, prevention: &str) -> Error {
    Error::new(ErrorKind::Checkpoint, cause).help(format!(
        "start the job afresh: run it once with -Dtamias.checkpointing.start-afresh=true, into tables that are empty. {prevention}"
    ))
}
