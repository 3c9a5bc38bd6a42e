//! Committing files in place of others that hold the same, unless another writer has got in the way.

use std::collections::HashSet;
use std::sync::Arc;

use iceberg::spec::Operation;
use tamias_runtime::Result;

use super::TaskContext;
use crate::iceberg::files::deletes::FileGroup;
use crate::iceberg::model::data_file::{Content, DataFile, Entry};
use crate::iceberg::model::partition::Partition;
use crate::iceberg::snapshot::{NewSnapshot, new_snapshot_id};
use crate::iceberg::table::Table;

/// What a task has made of some partitions, as they were when it started.
pub(super) struct Rewrite<'a> {
    pub(super) operation: Operation,
    pub(super) groups: &'a [FileGroup],
    pub(super) added: Vec<Arc<DataFile>>,
    pub(super) removed: Vec<Arc<DataFile>>,
}

impl Rewrite<'_> {
    /// `table` is still in the state that the task has read. Returns false if the work had to be given up.
    pub(super) fn commit(self, table: &mut Table, context: &TaskContext) -> Result<bool> {
        let branch = &context.options.branch;
        let Some(sequence) = table.base_of(branch).map(|base| base.sequence_number()) else {
            return Ok(true);
        };
        let snapshot = NewSnapshot {
            id: new_snapshot_id(),
            operation: self.operation,
            added: self.added,
            // The rows stay as old as they were, so the equality deletes that come meanwhile still apply to them.
            added_sequence: Some(sequence),
            removed: self.removed,
            job: &context.job,
        };
        let mut is_given_up = false;
        table.commit(context.options.commit_timeout, |table, attempts| {
            if table.state.metadata.snapshot_by_id(snapshot.id).is_some() {
                return Ok(None);
            }
            if is_untouched(self.groups, sequence, &table.live_files(branch)?) {
                return snapshot.propose(table, &context.options).map(Some);
            }
            is_given_up = true;
            // What has touched the partitions might be an earlier attempt itself.
            if !attempts.may_have_succeeded {
                table.state.discard(snapshot.added.iter().map(|file| &file.path));
            }
            Ok(None)
        })?;
        Ok(!is_given_up)
    }
}

/// Whether the partitions of `groups` still have all their files among the `live` ones, and since `sequence` have gained nothing
/// but new rows and equality deletes. Position deletes might be for a file that is being replaced.
fn is_untouched(groups: &[FileGroup], sequence: i64, live: &[Entry]) -> bool {
    let partitions: HashSet<&Partition> = groups.iter().map(|group| &group.partition).collect();
    let planned = groups.iter().flat_map(|group| group.data.iter().chain(&group.deletes));
    let mut missing: HashSet<&String> = planned.map(|entry| &entry.file.path).collect();
    let is_harmless = |entry: &Entry| {
        !partitions.contains(&entry.file.partition)
            || (entry.sequence > sequence && entry.file.content != Content::PositionDeletes)
    };
    live.iter().all(|entry| missing.remove(&entry.file.path) || is_harmless(entry)) && missing.is_empty()
}
