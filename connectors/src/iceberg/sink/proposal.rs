//! What a pending commit does to the table as it is now.

use std::collections::HashSet;
use std::sync::Arc;

use iceberg::spec::{ManifestContentType, Operation};
use itertools::Itertools;
use tamias_runtime::{Error, Result};

use super::pending::Pending;
use crate::iceberg::files::deletes::FileGroup;
use crate::iceberg::maintenance::TaskContext;
use crate::iceberg::maintenance::folding::{is_cheap, positions_for};
use crate::iceberg::model::data_file::{Content, DataFile, Entry};
use crate::iceberg::model::partition::TypedSpec;
use crate::iceberg::snapshot::NewSnapshot;
use crate::iceberg::table::{Proposal, Table};

pub(super) type Files = Vec<Arc<DataFile>>;

/// Returns also the files that the snapshot adds. If it `may_fold`, equality deletes become position deletes where that is cheap.
pub(super) fn propose(
    table: &Table,
    pending: &Pending,
    context: &TaskContext,
    may_fold: bool,
) -> Result<(Proposal, Files)> {
    let mut context = context.clone();
    context.options.branch.clone_from(&pending.branch);
    let first_sequence = table.state.metadata.next_sequence_number();
    let mut new = Vec::new();
    for (files, sequence) in pending.checkpoints.iter().zip(first_sequence..) {
        for file in files {
            let partition =
                TypedSpec::of(&table.state.metadata, file.partition.spec_id)?.widened(&file.partition);
            new.push(Entry::uncommitted(DataFile { partition, ..DataFile::clone(file) }.into(), sequence));
        }
    }
    let (data, deletes): (Vec<Entry>, Vec<Entry>) =
        new.into_iter().partition(|entry| entry.file.content == Content::Data);
    let removed = if pending.overwrites { replaced_by(&data, table, &pending.branch)? } else { Vec::new() };

    let mut added: Files = data.iter().map(|entry| entry.file.clone()).collect();
    let mut positions = Vec::new();
    match groups_to_fold(table, pending, data, &deletes, may_fold)? {
        Some(groups) => positions = positions_for(table, &groups, &context)?,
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
        job: &context.job,
    };
    let mut proposal = snapshot.propose(table, &context.options)?;
    proposal.own_files.extend(positions.iter().map(|file| file.path.clone()));
    Ok((proposal, snapshot.added))
}

/// The files in which the new equality `deletes` are to be looked up now, or `None` if they are committed as they are.
fn groups_to_fold(
    table: &Table,
    pending: &Pending,
    new_data: Vec<Entry>,
    deletes: &[Entry],
    may_fold: bool,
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
    if !must_fold && !may_fold {
        return Ok(None);
    }
    let old = if manifests.is_empty() { Vec::new() } else { table.live_files(&pending.branch)? };
    let old = old.into_iter().filter(|entry| entry.file.content != Content::EqualityDeletes);
    let (same_spec, other_specs): (Vec<_>, Vec<_>) =
        old.partition(|entry| entry.file.partition.spec_id == spec_id);
    let mut groups =
        FileGroup::all_of(same_spec.into_iter().chain(new_data).chain(deletes.iter().cloned()), metadata);
    // Any of the deletes may be for any of these files, so they are one group, for which the keys are loaded once.
    let (data, positions): (Vec<_>, Vec<_>) =
        other_specs.into_iter().partition(|entry| entry.file.content == Content::Data);
    if !data.is_empty() {
        groups.push(FileGroup { data, deletes: [&positions, deletes].concat(), ..FileGroup::default() });
    }
    Ok((must_fold || is_cheap(&groups, metadata)).then_some(groups))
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
