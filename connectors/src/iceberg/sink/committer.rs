//! Making one snapshot of the files that a checkpoint has, exactly once.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use iceberg::spec::{ManifestContentType, Operation};
use itertools::Itertools;
use tamias_runtime::connector::{CommitPoint, Committer, JobContext, WriteRequest};
use tamias_runtime::internal::JobContextExt;
use tamias_runtime::{Error, ErrorKind, Result};

use super::pending::{Mark, Pending};
use crate::iceberg::files::deletes::FileGroup;
use crate::iceberg::maintenance::Maintenance;
use crate::iceberg::maintenance::folding::{is_cheap, positions_for};
use crate::iceberg::model::data_file::{Content, DataFile, Entry};
use crate::iceberg::model::partition::TypedSpec;
use crate::iceberg::options::write::WriteOptions;
use crate::iceberg::snapshot::{NewSnapshot, new_snapshot_id};
use crate::iceberg::stores::in_parallel;
use crate::iceberg::table::{Proposal, Table};

/// A commit that has met other writers so often is kept short from then on, so that it does not meet them again and again.
const ATTEMPTS_WITH_FOLDING: usize = 3;

type Files = Vec<Arc<DataFile>>;

pub(super) struct SnapshotCommitter {
    table: Table,
    snapshots: SnapshotMaker,
    maintenance: Maintenance,
    /// What marks this job's commits in all its runs, if it can resume.
    writer: Option<String>,
    pending: Option<Pending>,
    is_ending: bool,
}

/// Decides what a pending commit does to the table as it is now.
struct SnapshotMaker {
    options: WriteOptions,
    /// Whether equality deletes are turned into position deletes at once, where that is cheap.
    folds: bool,
    job: Arc<str>,
    temporary_folder: PathBuf,
}

impl SnapshotCommitter {
    /// Makes the commit that an earlier run has left, if it has.
    pub(super) fn open(
        table: Table,
        options: WriteOptions,
        maintenance: Maintenance,
        write: &WriteRequest,
        job: &JobContext,
    ) -> Result<Self> {
        let mut committer = Self {
            table,
            snapshots: SnapshotMaker {
                options,
                folds: maintenance.folds(),
                job: job.name.clone(),
                temporary_folder: job.spill_folder(),
            },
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
        if !pending.is_due && !self.snapshots.options.overwrites {
            return refusal(
                format!("the job's checkpoint is of an overwrite of `{name}`"),
                "finish that, or start the job afresh",
            );
        }
        if pending.is_committed(&self.table)? {
            return Ok(());
        }
        let files = pending.files().collect_vec();
        let is_gone =
            in_parallel(&files, |file| Ok(self.table.state.locate(&file.path)?.info_if_there()?.is_none()))?;
        if let Some((file, _)) = files.iter().zip(is_gone).find(|(_, is_gone)| *is_gone) {
            // A process that this one has taken over from may have made the commit just now, and a compaction may have followed.
            self.table.refresh()?;
            if pending.is_committed(&self.table)? {
                return Ok(());
            }
            return refusal(
                format!("`{}` has been deleted, and the job's checkpoint has yet to commit it", file.path),
                "a search for orphan files does that to a job that is down for longer than its least age; start from a savepoint, or afresh",
            );
        }
        self.pending = Some(pending);
        self.publish().map(drop)
    }

    /// Commits what is due, and returns whether anything was.
    fn publish(&mut self) -> Result<bool> {
        let Some(pending) = self.pending.as_ref().filter(|pending| pending.is_due) else { return Ok(false) };
        let mut unused = Vec::new();
        self.table.commit(self.snapshots.options.commit_timeout, |table, attempt| {
            if pending.is_committed(table)? {
                // It is not known which attempt has succeeded, so none of the files can be said to be unused.
                unused.clear();
                return Ok(None);
            }
            let (mut proposal, added) = self.snapshots.propose(table, pending, attempt)?;
            proposal.change.updates.extend(pending.mark.iter().flat_map(|mark| mark.updates(table)));
            let added: HashSet<&String> = added.iter().map(|file| &file.path).collect();
            unused = pending.files().map(|file| &file.path).filter(|path| !added.contains(path)).collect();
            Ok(Some(proposal))
        })?;
        self.table.state.delete(unused)?;
        self.pending = None;
        Ok(true)
    }
}

impl Committer for SnapshotCommitter {
    fn prepare(&mut self, committables: Vec<String>, point: CommitPoint) -> Result<Vec<String>> {
        self.is_ending = point == CommitPoint::End;
        let files = committables.iter().map(|json| serde_json::from_str(json));
        let files: Files = files.try_collect().map_err(|cause| Error::internal(cause.to_string()))?;
        let options = &self.snapshots.options;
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
        let has_committed = self.publish()?;
        self.maintenance.after_checkpoint(&mut self.table, has_committed, self.is_ending)
    }

    fn holds_rows_back(&self) -> bool {
        self.pending.is_some()
    }
}

impl SnapshotMaker {
    /// Returns also the files that the snapshot adds.
    fn propose(&self, table: &Table, pending: &Pending, attempt: usize) -> Result<(Proposal, Files)> {
        let mut options = self.options.clone();
        options.branch.clone_from(&pending.branch);
        let first_sequence = table.state.metadata.next_sequence_number();
        let mut new = Vec::new();
        for (files, sequence) in pending.checkpoints.iter().zip(first_sequence..) {
            for file in files {
                let partition =
                    TypedSpec::of(&table.state.metadata, file.partition.spec_id)?.widened(&file.partition);
                new.push(Entry::uncommitted(
                    DataFile { partition, ..DataFile::clone(file) }.into(),
                    sequence,
                ));
            }
        }
        let (data, deletes): (Vec<Entry>, Vec<Entry>) =
            new.into_iter().partition(|entry| entry.file.content == Content::Data);
        let removed =
            if pending.overwrites { replaced_by(&data, table, &options.branch)? } else { Vec::new() };

        let mut added: Files = data.iter().map(|entry| entry.file.clone()).collect();
        let mut positions = Vec::new();
        match self.groups_to_fold(table, pending, data, &deletes, attempt)? {
            Some(groups) => positions = positions_for(table, &groups, &options, &self.temporary_folder)?,
            None => added.extend(deletes.into_iter().map(|entry| entry.file)),
        }
        added.extend(positions.iter().cloned());

        let has = |is_data: bool| added.iter().any(|file| (file.content == Content::Data) == is_data);
        let operation = match (has(true), has(false)) {
            _ if pending.overwrites => Operation::Overwrite,
            (_, false) => Operation::Append,
            (true, true) => Operation::Overwrite,
            (false, true) => Operation::Delete,
        };
        // Deletes that have found no row leave nothing to do but to mark the commit as made.
        if added.is_empty() && removed.is_empty() && pending.mark.is_some() {
            return Ok((Proposal::default(), added));
        }
        let snapshot = NewSnapshot {
            id: pending.snapshot_id,
            operation,
            added,
            added_sequence: None,
            removed,
            job: &self.job,
        };
        let mut proposal = snapshot.propose(table, &options)?;
        proposal.own_files.extend(positions.iter().map(|file| file.path.clone()));
        Ok((proposal, snapshot.added))
    }

    /// The files in which the new equality `deletes` are to be looked up now, or `None` if they are committed as they are.
    fn groups_to_fold(
        &self,
        table: &Table,
        pending: &Pending,
        new_data: Vec<Entry>,
        deletes: &[Entry],
        attempt: usize,
    ) -> Result<Option<Vec<FileGroup>>> {
        let metadata = &table.state.metadata;
        let Some(spec_id) = deletes.first().map(|entry| entry.file.partition.spec_id) else {
            return Ok(None);
        };
        let mut manifests =
            if pending.overwrites { Vec::new() } else { table.live_manifests(&pending.branch)? };
        manifests.retain(|manifest| manifest.content == ManifestContentType::Data);
        // An equality delete reaches neither the rows of its own snapshot, nor those of another partition spec.
        let has_other_spec = manifests.iter().any(|manifest| manifest.partition_spec_id != spec_id);
        let must_fold = pending.checkpoints.len() > 1 || has_other_spec || manifests.is_empty();
        let may_fold = self.folds && attempt < ATTEMPTS_WITH_FOLDING;
        if !must_fold && !may_fold {
            return Ok(None);
        }
        let old = if manifests.is_empty() { Vec::new() } else { table.live_files(&pending.branch)? };
        let old_data = old.into_iter().filter(|entry| entry.file.content == Content::Data);
        let mut groups = FileGroup::all_of(old_data.chain(new_data).chain(deletes.iter().cloned()), metadata);
        for group in groups.iter_mut().filter(|group| group.partition.spec_id != spec_id) {
            group.deletes = deletes.to_vec();
        }
        Ok((must_fold || is_cheap(&groups, metadata)).then_some(groups))
    }
}

/// The files that an overwrite with the `new` ones removes: as in Flink, those of the partitions that it has rows for.
fn replaced_by(new: &[Entry], table: &Table, branch: &str) -> Result<Files> {
    let Some(spec_id) = new.first().map(|entry| entry.file.partition.spec_id) else { return Ok(Vec::new()) };
    let old = table.live_files(branch)?.into_iter().map(|entry| entry.file).collect_vec();
    if TypedSpec::of(&table.state.metadata, spec_id)?.spec.is_unpartitioned() {
        return Ok(old);
    }
    if old.iter().any(|file| file.content == Content::Data && file.partition.spec_id != spec_id) {
        return Err(Error::unsupported(format!(
            "overwriting partitions of `{}`, which has files of another partition spec",
            table.name
        ))
        .help("their rows of those partitions would stay; have another engine rewrite the files first"));
    }
    let partitions: HashSet<_> = new.iter().map(|entry| &entry.file.partition).collect();
    Ok(old.into_iter().filter(|file| partitions.contains(&file.partition)).collect())
}
