//! How far the snapshot of each of a source's tables has come. Checkpoints hold this, a table under each name.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tamias_runtime::Result;

use super::binding::{Binding, Scan};
use super::database::{ListedTable, Saved, TableId, from_json, to_json};
use super::keys::KeyColumn;
use super::options::CaptureOptions;

/// The start of the name under which a table is saved. Its [`TableId`] follows, as JSON.
const PREFIX: &str = "table ";

#[derive(Default)]
pub(super) struct Progress {
    tables: BTreeMap<TableId, TableProgress>,
    /// The tables whose snapshot is not complete.
    unfinished: BTreeSet<TableId>,
    unsaved: BTreeSet<TableId>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct TableProgress {
    stage: Stage,
    rows_read: u64,
    estimated_rows: u64,
    /// Whether the log has had a change of it since its snapshot began.
    has_changed: bool,
    /// For each column that the job has read, whether the table had it.
    had_column: BTreeMap<String, bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Stage {
    /// None of its rows has been emitted.
    #[default]
    Unread,
    /// The rows up to the `frontier` have been emitted. At most one table is at this stage.
    Partial {
        key: Vec<KeyColumn>,
        frontier: String,
    },
    Complete,
}

impl Stage {
    /// The stage of a table that the source finds with rows in it.
    pub(super) fn first(options: &CaptureOptions) -> Self {
        if options.takes_snapshot { Self::Unread } else { Self::Complete }
    }
}

impl Progress {
    pub(super) fn restore(saved: &Saved) -> Result<Self> {
        let mut progress = Self::default();
        for (name, text) in saved {
            // A table that has been forgotten is saved as `null`.
            if let Some(id) = name.strip_prefix(PREFIX)
                && let Some(table) = from_json(text)?
            {
                progress.insert(from_json(id)?, table);
            }
        }
        progress.unsaved.clear();
        Ok(progress)
    }

    /// The tables that have changed since the last call.
    pub(super) fn save(&mut self) -> Vec<(String, String)> {
        let entry = |id: TableId| (format!("{PREFIX}{}", to_json(&id)), to_json(&self.tables.get(&id)));
        std::mem::take(&mut self.unsaved).into_iter().map(entry).collect()
    }

    pub(super) fn tables(&self) -> Vec<TableId> {
        self.tables.keys().cloned().collect()
    }

    /// `None` for a table that the source does not know.
    pub(super) fn stage(&self, table: &TableId) -> Option<&Stage> {
        self.tables.get(table).map(|table| &table.stage)
    }

    /// Adds a table, unless it is known.
    pub(super) fn add(&mut self, ListedTable { id, estimated_rows }: ListedTable, stage: Stage) {
        if !self.tables.contains_key(&id) {
            self.insert(id, TableProgress { stage, estimated_rows, ..TableProgress::default() });
        }
    }

    pub(super) fn advance(&mut self, table: &TableId, stage: Stage) {
        let before = self.remove(table).unwrap_or_default();
        self.insert(table.clone(), TableProgress { stage, ..before });
    }

    /// Notes that `rows` more of a table's snapshot have been read. They are saved with its next stage.
    pub(super) fn count_rows(&mut self, table: &TableId, rows: usize) {
        if let Some(table) = self.tables.get_mut(table) {
            table.rows_read += rows as u64;
        }
    }

    pub(super) fn forget(&mut self, table: &TableId) {
        self.remove(table);
    }

    /// Has all that is known of one table hold for another name.
    pub(super) fn rename(&mut self, from: &TableId, to: TableId) {
        if let Some(table) = self.remove(from) {
            self.insert(to, table);
        }
    }

    /// The table whose snapshot is to be read now.
    pub(super) fn next_to_read(&self) -> Option<&TableId> {
        let is_begun = |table: &&TableId| self.stage(table) != Some(&Stage::Unread);
        self.unfinished.iter().find(is_begun).or(self.unfinished.first())
    }

    /// Notes the columns of a table whose rows are being emitted, and fails if the job cannot do with those.
    pub(super) fn note_columns(&mut self, binding: &Binding, scan: &Scan) -> Result<()> {
        let Some(table) = self.tables.get_mut(&binding.table) else { return Ok(()) };
        let has = scan
            .columns
            .iter()
            .zip(&binding.sources)
            .map(|(column, source)| (&column.name, source.is_some()));
        if has.clone().any(|(name, has)| table.had_column.get(name) != Some(&has)) {
            scan.check_change(binding, |name| table.had_column.get(name).copied())?;
            table.had_column = has.map(|(name, has)| (name.clone(), has)).collect();
            self.unsaved.insert(binding.table.clone());
        }
        Ok(())
    }

    pub(super) fn note_change(&mut self, id: &TableId) {
        if let Some(table) = self.tables.get_mut(id).filter(|table| !table.has_changed) {
            table.has_changed = true;
            self.unsaved.insert(id.clone());
        }
    }

    /// Whether any row of the table may have been emitted.
    pub(super) fn has_given_rows(&self, table: &TableId) -> bool {
        self.tables.get(table).is_some_and(|table| table.has_changed || table.rows_read > 0)
    }

    pub(super) fn rows_read(&self) -> u64 {
        self.tables.values().map(|table| table.rows_read).sum()
    }

    /// An estimate, which is at least one for each table that is not complete.
    pub(super) fn rows_left(&self) -> u64 {
        let left = |table: &TableProgress| table.estimated_rows.saturating_sub(table.rows_read).max(1);
        self.unfinished.iter().map(|id| left(&self.tables[id])).sum()
    }

    fn insert(&mut self, id: TableId, table: TableProgress) {
        match table.stage {
            Stage::Complete => self.unfinished.remove(&id),
            _ => self.unfinished.insert(id.clone()),
        };
        self.unsaved.insert(id.clone());
        self.tables.insert(id, table);
    }

    fn remove(&mut self, id: &TableId) -> Option<TableProgress> {
        let table = self.tables.remove(id)?;
        self.unfinished.remove(id);
        self.unsaved.insert(id.clone());
        Some(table)
    }
}
