//! Collects the changes that a follower finds in the log, until the reader takes them as a batch.

use std::sync::Arc;

use tamias_runtime::{ChangeBatch, Result, RowKind};

use super::binding::{Binding, Scan, find};
use super::database::{Database, ListedTable, RemoteRow, TableId};
use super::keys::{key_has_changed, write_key};
use super::progress::{Progress, Stage};
use super::rows::{Extent, Rows};

/// One change of one row.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Insert(&'a dyn RemoteRow),
    /// The old row is `None` if the log does not have it, and its key has stayed the same.
    Update(Option<&'a dyn RemoteRow>, &'a dyn RemoteRow),
    Delete(&'a dyn RemoteRow),
}

/// Where and when a change was made.
pub(super) struct Origin<'a, T> {
    pub(super) binding: &'a Arc<Binding>,
    pub(super) transaction: &'a T,
    /// Milliseconds since the epoch.
    pub(super) time: i64,
}

pub(super) struct Changes<D: Database> {
    pub(super) scan: Arc<Scan>,
    pub(super) progress: Progress,
    /// The table whose snapshot is being read, and the names of the columns of its key.
    pub(super) table_in_snapshot: Option<(TableId, Vec<String>)>,
    /// Whether an earlier run may have emitted rows that are ahead of the frontier.
    has_resumed: bool,
    /// The last binding for which changes were pushed while its table's snapshot was complete.
    last_complete: Option<Arc<Binding>>,
    rows: Rows,
    kinds: Vec<RowKind>,
    keyed: Vec<KeyedRow<D::Transaction>>,
    dropped: Vec<(TableId, D::Transaction)>,
}

/// What the log has said since the last batch.
pub(super) struct LogBatch<T> {
    pub(super) changes: ChangeBatch,
    /// Those of the rows that are of the table whose snapshot is being read.
    pub(super) keyed: Vec<KeyedRow<T>>,
    /// The transactions whose changes have been left out, as the snapshot of their table has not begun.
    pub(super) dropped: Vec<(TableId, T)>,
}

pub(super) struct KeyedRow<T> {
    pub(super) row: usize,
    pub(super) key: String,
    pub(super) transaction: T,
    pub(super) role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It is emitted if it is behind the frontier, and else kept for its chunk.
    Change,
    /// As a change, but the table's options leave it out, so it is never emitted.
    Skipped,
    /// It is emitted only if it is ahead of the frontier. See [`Changes::push_sink_cleanup`].
    SinkCleanup,
}

impl<D: Database> Changes<D> {
    pub(super) fn new(scan: &Arc<Scan>, progress: Progress, has_resumed: bool) -> Self {
        Self {
            scan: scan.clone(),
            progress,
            table_in_snapshot: None,
            has_resumed,
            last_complete: None,
            rows: Rows::new(scan),
            kinds: Vec::new(),
            keyed: Vec::new(),
            dropped: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, origin: &Origin<'_, D::Transaction>, change: Change<'_>) -> Result<()> {
        let binding = origin.binding;
        if self.last_complete.as_ref().is_some_and(|last| Arc::ptr_eq(last, binding)) {
            return self.push_rows(origin, change, None);
        }
        let table = &binding.table;
        if self.progress.stage(table).is_none() {
            self.progress.add(ListedTable::of(table.clone()), Stage::first(&self.scan.options));
        }
        let stage = self.progress.stage(table);
        let is_complete = stage == Some(&Stage::Complete);
        if stage != Some(&Stage::Unread) {
            self.progress.note_columns(binding, &self.scan)?;
            self.progress.note_change(table);
        }
        match &self.table_in_snapshot {
            _ if is_complete => {
                self.last_complete = Some(binding.clone());
                self.push_rows(origin, change, None)
            }
            Some((current, key)) if current == table => {
                let key: Option<Vec<_>> = key.iter().map(|name| find(&binding.remote_names, name)).collect();
                let key = key.ok_or_else(key_has_changed)?;
                self.push_sink_cleanup(origin, change, Some(&key))?;
                self.push_rows(origin, change, Some(&key))
            }
            _ => {
                self.push_sink_cleanup(origin, change, None)?;
                self.leave_out(table, origin.transaction);
                Ok(())
            }
        }
    }

    /// Whether none of the table's rows has been emitted, so that its changes need not be read.
    pub(super) fn is_unread(&self, table: &TableId) -> bool {
        self.progress.stage(table) == Some(&Stage::Unread)
    }

    /// Notes that a transaction has changed a table that [is unread](Self::is_unread). The snapshot must then see it.
    pub(super) fn leave_out(&mut self, table: &TableId, transaction: &D::Transaction) {
        if !self.dropped.last().is_some_and(|last| (&last.0, &last.1) == (table, transaction)) {
            self.dropped.push((table.clone(), transaction.clone()));
        }
    }

    /// `key` has the positions of the key's columns, if the table's snapshot is being read.
    fn push_rows(
        &mut self,
        origin: &Origin<'_, D::Transaction>,
        change: Change<'_>,
        key: Option<&[usize]>,
    ) -> Result<()> {
        use RowKind::{Delete, Insert, UpdateAfter, UpdateBefore};
        let skipped = self.scan.options.skipped;
        let first = self.kinds.len();
        let (old, new, is_skipped) = match change {
            Change::Insert(new) => (None, Some(new), skipped.inserts),
            Change::Update(old, new) => (old, Some(new), skipped.updates),
            Change::Delete(old) => (Some(old), None, skipped.deletes),
        };
        if is_skipped && key.is_none() {
            return Ok(());
        }
        for (row, extent) in [(old, self.extent_of_old_rows()), (new, Extent::WholeRow)] {
            if let Some(row) = row {
                self.note_key(origin, row, key, if is_skipped { Role::Skipped } else { Role::Change })?;
                self.rows.push(origin.binding, row, origin.time, extent)?;
            }
        }
        match change {
            Change::Insert(_) => self.kinds.push(Insert),
            Change::Delete(_) => self.kinds.push(Delete),
            Change::Update(None, _) => self.kinds.push(UpdateAfter),
            Change::Update(Some(_), _) => {
                // An update that moves a row to another key might also move it across the snapshot's frontier.
                let has_moved =
                    matches!(&self.keyed[..], [.., old, new] if old.row == first && old.key != new.key);
                let is_same_row = !has_moved && self.rows.last_two_have_same_key();
                self.kinds.extend(if is_same_row { [UpdateBefore, UpdateAfter] } else { [Delete, Insert] });
            }
        }
        Ok(())
    }

    /// Adds the old row of a change ahead of the frontier, and takes it back at once, which comes to nothing in any result.
    ///
    /// A run that was killed may have emitted that row after its last checkpoint. A sink that writes at least once then has
    /// it, and would never hear of its end, since the new snapshot does not find it.
    fn push_sink_cleanup(
        &mut self,
        origin: &Origin<'_, D::Transaction>,
        change: Change<'_>,
        key: Option<&[usize]>,
    ) -> Result<()> {
        let options = &self.scan.options;
        let is_upsert = options.is_upsert;
        let (old, kinds): (_, &[RowKind]) = match change {
            _ if !self.has_resumed || options.is_append_only || options.skipped.describe().is_some() => {
                return Ok(());
            }
            Change::Delete(old) | Change::Update(Some(old), _) if is_upsert => (old, &[RowKind::Delete]),
            Change::Delete(old) | Change::Update(Some(old), _) => (old, &[RowKind::Insert, RowKind::Delete]),
            Change::Insert(_) | Change::Update(None, _) => return Ok(()),
        };
        for kind in kinds {
            self.note_key(origin, old, key, Role::SinkCleanup)?;
            self.rows.push(origin.binding, old, origin.time, self.extent_of_old_rows())?;
            self.kinds.push(*kind);
        }
        Ok(())
    }

    fn extent_of_old_rows(&self) -> Extent {
        if self.scan.options.is_upsert { Extent::AtLeastKey } else { Extent::WholeRow }
    }

    /// Notes the key of the row that is pushed next, if the positions of its `columns` are given.
    fn note_key(
        &mut self,
        origin: &Origin<'_, D::Transaction>,
        row: &dyn RemoteRow,
        columns: Option<&[usize]>,
        role: Role,
    ) -> Result<()> {
        if let Some(columns) = columns {
            let mut key = String::new();
            write_key(row, columns, &mut key)?;
            self.keyed.push(KeyedRow {
                row: self.rows.len(),
                key,
                transaction: origin.transaction.clone(),
                role,
            });
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kinds.is_empty() && self.dropped.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.kinds.len() + self.dropped.len() >= self.scan.job.batch_size || self.rows.is_large()
    }

    /// Whether the job reads a remote column of this name.
    pub(super) fn reads(&self, column: &str) -> bool {
        self.scan.columns.iter().any(|read| read.name.to_lowercase() == column.to_lowercase())
    }

    pub(super) fn take(&mut self) -> Result<LogBatch<D::Transaction>> {
        self.last_complete = None;
        Ok(LogBatch {
            changes: ChangeBatch::new(self.rows.finish()?, std::mem::take(&mut self.kinds))?,
            keyed: std::mem::take(&mut self.keyed),
            dropped: std::mem::take(&mut self.dropped),
        })
    }
}
