//! How far the snapshot of each of a source's tables has come. Checkpoints hold this, a table under each name.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tamias_runtime::Result;

use super::binding::{Binding, Scan};
use super::database::{ListedTable, TableId};
use super::keys::KeyColumn;
use super::options::CaptureOptions;
use super::saved::{Saved, SavedTables};

pub(super) struct Progress {
    tables: SavedTables<TableProgress>,
    /// The tables whose snapshot is not complete.
    unfinished: BTreeSet<TableId>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct TableProgress {
    stage: Stage,
    rows_read: u64,
    estimated_rows: u64,
    /// Whether a change from the log may have been emitted.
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
    /// Its rows have been emitted, and then an edit has left it out. The source has missed its changes since.
    Deselected,
}

impl Stage {
    /// The stage of a table that the source finds with rows in it.
    pub(super) fn first(options: &CaptureOptions) -> Self {
        if options.takes_snapshot { Self::Unread } else { Self::Complete }
    }
}

impl Progress {
    pub(super) fn restore(saved: &Saved) -> Result<Self> {
        let tables = SavedTables::<TableProgress>::restore("table ", saved)?;
        let unfinished = tables
            .tables_where(|_, table| !matches!(table.stage, Stage::Complete | Stage::Deselected))
            .into_iter()
            .collect();
        Ok(Self { tables, unfinished })
    }

    /// The tables that have changed since the last call.
    pub(super) fn save(&mut self) -> Vec<(String, String)> {
        self.tables.save()
    }

    pub(super) fn tables(&self) -> Vec<TableId> {
        self.tables.tables_where(|_, _| true)
    }

    /// `None` for a table that the source does not know.
    pub(super) fn stage(&self, table: &TableId) -> Option<&Stage> {
        self.tables.get(table).map(|table| &table.stage)
    }

    /// Adds a table, unless it is known.
    pub(super) fn add(&mut self, ListedTable { id, estimated_rows }: ListedTable, stage: Stage) {
        if self.tables.get(&id).is_none() {
            self.insert(id, TableProgress { stage, estimated_rows, ..TableProgress::default() });
        }
    }

    pub(super) fn advance(&mut self, table: &TableId, stage: Stage) {
        let before = self.remove(table).unwrap_or_default();
        self.insert(table.clone(), TableProgress { stage, ..before });
    }

    /// Notes that `rows` more of a table's snapshot have been read.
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
        let Some(table) = self.tables.get(&binding.table) else { return Ok(()) };
        let has = scan
            .columns
            .iter()
            .zip(&binding.sources)
            .map(|(column, source)| (&column.name, source.is_some()));
        if has.clone().all(|(name, has)| table.had_column.get(name) == Some(&has)) {
            return Ok(());
        }
        scan.check_change(binding, |name| table.had_column.get(name).copied())?;
        if let Some(table) = self.tables.get_mut(&binding.table) {
            table.had_column = has.map(|(name, has)| (name.clone(), has)).collect();
        }
        Ok(())
    }

    pub(super) fn note_change(&mut self, table: &TableId) {
        if !self.has_given_rows(table)
            && let Some(table) = self.tables.get_mut(table)
        {
            table.has_changed = true;
        }
    }

    /// Whether any row of the table may have been emitted.
    pub(super) fn has_given_rows(&self, table: &TableId) -> bool {
        self.tables.get(table).is_some_and(|table| table.has_changed || table.rows_read > 0)
    }

    pub(super) fn rows_read(&self) -> u64 {
        self.tables.iter().map(|(_, table)| table.rows_read).sum()
    }

    /// An estimate, which is at least one for each table that is not complete.
    pub(super) fn rows_left(&self) -> u64 {
        let left = |table: &TableProgress| table.estimated_rows.saturating_sub(table.rows_read).max(1);
        self.unfinished.iter().filter_map(|id| self.tables.get(id)).map(left).sum()
    }

    fn insert(&mut self, id: TableId, table: TableProgress) {
        match table.stage {
            Stage::Complete | Stage::Deselected => self.unfinished.remove(&id),
            _ => self.unfinished.insert(id.clone()),
        };
        self.tables.insert(id, table);
    }

    fn remove(&mut self, id: &TableId) -> Option<TableProgress> {
        self.unfinished.remove(id);
        self.tables.remove(id)
    }
}
