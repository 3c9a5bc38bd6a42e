//! Making one snapshot of the files that a checkpoint has, exactly once.

use std::collections::HashSet;

use itertools::Itertools;
use tamias_runtime::connector::{CommitPoint, Committer, JobContext, WriteRequest};
use tamias_runtime::{Error, ErrorKind, Result};

use super::pending::{Mark, Pending};
use super::proposal::{Files, propose};
use crate::iceberg::maintenance::{Maintenance, TaskContext};
use crate::iceberg::snapshot::new_snapshot_id;
use crate::iceberg::stores::in_parallel;
use crate::iceberg::table::Table;

/// A commit that has met other writers so often is kept short from then on, so that it does not meet them again and again.
const ATTEMPTS_WITH_FOLDING: usize = 3;

pub(super) struct SnapshotCommitter {
    table: Table,
    context: TaskContext,
    maintenance: Maintenance,
    /// What marks this job's commits in all its runs, if it can resume.
    writer: Option<String>,
    pending: Option<Pending>,
    is_ending: bool,
}

impl SnapshotCommitter {
    /// Makes the commit that an earlier run has left, if it has.
    pub(super) fn open(
        table: Table,
        context: TaskContext,
        maintenance: Maintenance,
        write: &WriteRequest,
        job: &JobContext,
    ) -> Result<Self> {
        let mut committer = Self {
            table,
            context,
            maintenance,
            writer: write.tag.as_ref().map(|tag| format!("{tag:.16}-{:016x}", job.lineage)),
            pending: None,
            is_ending: false,
        };
        for json in &write.recovered {
            let pending = serde_json::from_str(json).map_err(|cause| {
                Error::new(
                    ErrorKind::Checkpoint,
                    format!("the checkpoint's commit to `{}` is damaged: {cause}", committer.table.name),
                )
            })?;
            committer.recover(pending)?;
        }
        Ok(committer)
    }

    fn recover(&mut self, pending: Pending) -> Result<()> {
        let name = &self.table.name;
        let refusal =
            |message: String, help: &str| Err(Error::new(ErrorKind::Checkpoint, message).help(help));
        if pending.table_uuid != self.table.state.metadata.uuid().to_string() {
            return refusal(
                format!("the job's checkpoint has files for another table than `{name}` is now"),
                "if the table was dropped, start the job afresh; to move the job to another, resume it unchanged and stop it first",
            );
        }
        if !pending.is_due && !self.context.options.overwrites {
            return refusal(
                format!("the job's checkpoint is of an overwrite of `{name}`"),
                "finish that, or start the job afresh",
            );
        }
        if pending.is_committed(&self.table, true)? {
            return match pending.is_due {
                true => Ok(()),
                false => refusal(
                    format!(
                        "the job's checkpoint is from the middle of an overwrite of `{name}`, which has been finished since"
                    ),
                    "start the job afresh",
                ),
            };
        }
        let spec_id = self.table.state.metadata.default_partition_spec_id();
        if !pending.is_due && pending.files().any(|file| file.partition.spec_id != spec_id) {
            return refusal(
                format!("the partitioning of `{name}` has changed in the middle of the job's overwrite"),
                "start the job afresh",
            );
        }
        let files = pending.files().collect_vec();
        let is_gone =
            in_parallel(&files, |file| Ok(self.table.state.locate(&file.path)?.info_if_there()?.is_none()))?;
        if let Some((file, _)) = files.iter().zip(is_gone).find(|(_, is_gone)| *is_gone) {
            // A process that this one has taken over from may have made the commit just now, and a compaction may have followed.
            self.table.refresh()?;
            if pending.is_due && pending.is_committed(&self.table, true)? {
                return Ok(());
            }
            return refusal(
                format!("`{}` has been deleted, and the job's checkpoint has yet to commit it", file.path),
                "a search for orphan files does that to a job that is down for longer than its least age; start from a savepoint, or afresh",
            );
        }
        self.pending = Some(pending);
        self.publish(true).map(drop)
    }

    /// Commits what is due, and returns whether anything was. If it `is_recovered`, an earlier run may have done so.
    fn publish(&mut self, is_recovered: bool) -> Result<bool> {
        let Some(pending) = self.pending.as_ref().filter(|pending| pending.is_due) else { return Ok(false) };
        let mut unused = Vec::new();
        self.table.commit(self.context.options.commit_timeout, |table, attempts| {
            if pending.is_committed(table, is_recovered || attempts.may_have_succeeded)? {
                // It is not known which attempt has succeeded, so none of the files can be said to be unused.
                unused.clear();
                return Ok(None);
            }
            let may_fold = self.maintenance.folds() && attempts.count < ATTEMPTS_WITH_FOLDING;
            let (mut proposal, added) = propose(table, pending, &self.context, may_fold)?;
            proposal.change.updates.extend(pending.mark.iter().flat_map(|mark| mark.updates(table)));
            let added: HashSet<&String> = added.iter().map(|file| &file.path).collect();
            unused = pending.files().map(|file| &file.path).filter(|path| !added.contains(path)).collect();
            Ok(Some(proposal))
        })?;
        self.table.state.discard(unused);
        self.pending = None;
        Ok(true)
    }
}

impl Committer for SnapshotCommitter {
    fn prepare(&mut self, committables: Vec<String>, point: CommitPoint) -> Result<Vec<String>> {
        self.is_ending = point == CommitPoint::End;
        let files = committables.iter().map(|json| serde_json::from_str(json));
        let files: Files = files.try_collect().map_err(|cause| Error::internal(cause.to_string()))?;
        let options = &self.context.options;
        if !files.is_empty() {
            let pending = self.pending.get_or_insert_with(|| Pending {
                table_uuid: self.table.state.metadata.uuid().to_string(),
                branch: options.branch.clone(),
                snapshot_id: new_snapshot_id(),
                mark: self.writer.as_ref().map(|writer| Mark::next(&self.table, writer)),
                overwrites: options.overwrites,
                is_due: false,
                checkpoints: Vec::new(),
            });
            pending.checkpoints.push(files);
        }
        let Some(pending) = &mut self.pending else {
            if self.is_ending && options.overwrites {
                tracing::warn!(
                    "`{}` stays as it is: an overwrite replaces the partitions that it has rows for, and this has none",
                    self.table.name
                );
            }
            return Ok(Vec::new());
        };
        pending.is_due = self.is_ending || !pending.overwrites;
        Ok(vec![serde_json::json!(pending).to_string()])
    }

    fn commit(&mut self) -> Result<()> {
        let has_committed = self.publish(false)?;
        if self.holds_rows_back() {
            return Ok(());
        }
        self.maintenance.after_checkpoint(&mut self.table, &self.context, has_committed, self.is_ending)
    }

    fn holds_rows_back(&self) -> bool {
        self.pending.is_some()
    }

    fn table_id(&self) -> Option<String> {
        Some(self.table.state.metadata.uuid().to_string())
    }
}
