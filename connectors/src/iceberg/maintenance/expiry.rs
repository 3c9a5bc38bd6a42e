//! Removing old snapshots from a table, and then deleting the files that only they had.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;
use iceberg::spec::{ManifestFile, SnapshotRef, SnapshotRetention};
use iceberg::{TableRequirement, TableUpdate};
use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::internal::time::millis;
use tamias_runtime::time::{Clock, SystemClock};

use super::TaskContext;
use crate::iceberg::catalog::{Change, TableState};
use crate::iceberg::options::maintenance::{FIVE_DAYS, Retention};
use crate::iceberg::stores::in_parallel;
use crate::iceberg::table::{Proposal, Table};

/// A table that has never been looked after may have very many snapshots, so their lists are read a portion at a time.
const LISTS_IN_MEMORY: usize = 64;

/// Which files a table's snapshots need. It remembers what it has read, since neither lists nor manifests ever change.
///
/// A file is known by a hash of its name. So no way of spelling its folder can make it seem unneeded, and a collision only keeps a file.
#[derive(Default)]
pub(super) struct Reachability {
    hasher: DefaultHashBuilder,
    /// The manifests of each list.
    lists: HashMap<u64, Vec<u64>>,
    /// The live files of each manifest.
    manifests: HashMap<u64, Vec<u64>>,
}

pub(super) fn run(
    table: &mut Table,
    context: &TaskContext,
    retention: Retention,
    reachability: &mut Reachability,
) -> Result<()> {
    let mut expired: Vec<SnapshotRef> = Vec::new();
    let mut statistics: Vec<String> = Vec::new();
    table.commit(context.options.commit_timeout, |table, _| {
        let state = &table.state;
        let due = due_to_expire(state, retention, SystemClock.now());
        if due.is_empty() {
            return Ok(None);
        }
        let ids = due.iter().map(|snapshot| snapshot.snapshot_id()).collect_vec();
        let mut updates = vec![TableUpdate::RemoveSnapshots { snapshot_ids: ids.clone() }];
        for snapshot_id in ids {
            if let Some(file) = state.metadata.statistics_for_snapshot(snapshot_id) {
                updates.push(TableUpdate::RemoveStatistics { snapshot_id });
                statistics.push(file.statistics_path.clone());
            }
            if let Some(file) = state.metadata.partition_statistics_for_snapshot(snapshot_id) {
                updates.push(TableUpdate::RemovePartitionStatistics { snapshot_id });
                statistics.push(file.statistics_path.clone());
            }
        }
        // A branch may have been rolled back to one of these snapshots meanwhile.
        let unmoved = state.refs.iter().map(|(name, head)| TableRequirement::RefSnapshotIdMatch {
            r#ref: name.clone(),
            snapshot_id: Some(head.snapshot_id),
        });
        expired.extend(due);
        Ok(Some(Proposal { change: Change::new(unmoved.collect(), updates), own_files: Vec::new() }))
    })?;
    if expired.is_empty() {
        return Ok(());
    }

    // What is deleted follows from what the table has now, whatever became of each attempt.
    let needed = reachability.needed_by(table)?;
    let is_unneeded = |path: &str| !needed.contains(&reachability.id_of(path));
    let expired = expired.into_iter().unique_by(|snapshot| snapshot.snapshot_id());
    let expired = expired.filter(|snapshot| is_unneeded(snapshot.manifest_list())).collect_vec();
    let mut manifests: HashMap<String, ManifestFile> = HashMap::new();
    for portion in expired.chunks(LISTS_IN_MEMORY) {
        let lists = in_parallel(portion, |snapshot| table.manifests(snapshot))?;
        let unneeded = lists.into_iter().flatten().filter(|manifest| is_unneeded(&manifest.manifest_path));
        manifests.extend(unneeded.map(|manifest| (manifest.manifest_path.clone(), manifest)));
    }
    let files = in_parallel(&manifests.values().collect_vec(), |manifest| {
        let entries = table.entries(manifest)?;
        let live = entries.iter().filter(|entry| entry.is_live()).map(|entry| &entry.file.path);
        Ok(live.filter(|path| is_unneeded(path)).cloned().collect_vec())
    })?;
    table
        .state
        .delete(files.iter().flatten().unique().chain(statistics.iter().filter(|path| is_unneeded(path))))?;
    table.state.delete(manifests.keys())?;
    table.state.delete(expired.iter().map(|snapshot| snapshot.manifest_list()))
}

/// A branch's own settings come before `retention`, and a tag keeps its snapshot.
fn due_to_expire(state: &TableState, retention: Retention, now: i64) -> Vec<SnapshotRef> {
    let mut kept = HashSet::new();
    let mut on_a_branch = HashSet::new();
    for head in state.refs.values() {
        kept.insert(head.snapshot_id);
        let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } = head.retention
        else {
            continue;
        };
        let last = min_snapshots_to_keep.map_or(retention.last, |last| last.max(0) as usize);
        let age = max_snapshot_age_ms.unwrap_or(millis(retention.age));
        for (index, snapshot) in state.ancestors(Some(head.snapshot_id)).enumerate() {
            on_a_branch.insert(snapshot.snapshot_id());
            if index < last || (age > 0 && snapshot.timestamp_ms() > now.saturating_sub(age)) {
                kept.insert(snapshot.snapshot_id());
            }
        }
    }
    // A snapshot on no branch may be waiting to be published, so only its age can make it expire.
    let age = if retention.age.is_zero() { FIVE_DAYS } else { retention.age };
    let is_due = |snapshot: &&SnapshotRef| {
        let id = snapshot.snapshot_id();
        !kept.contains(&id)
            && (on_a_branch.contains(&id) || snapshot.timestamp_ms() < now.saturating_sub(millis(age)))
    };
    state.metadata.snapshots().filter(is_due).cloned().collect()
}

impl Reachability {
    pub(super) fn id_of(&self, path: &str) -> u64 {
        self.hasher.hash_one(path.rsplit('/').next())
    }

    /// The ids of all lists, manifests and files that any snapshot of the table has, and of its statistics.
    pub(super) fn needed_by(&mut self, table: &Table) -> Result<HashSet<u64>> {
        let metadata = &table.state.metadata;
        let unread = metadata
            .snapshots()
            .filter(|snapshot| !self.lists.contains_key(&self.id_of(snapshot.manifest_list())));
        for portion in unread.collect_vec().chunks(LISTS_IN_MEMORY) {
            let lists = in_parallel(portion, |snapshot| table.manifests(snapshot))?;
            let is_unread =
                |manifest: &&ManifestFile| !self.manifests.contains_key(&self.id_of(&manifest.manifest_path));
            let unread = lists
                .iter()
                .flatten()
                .filter(is_unread)
                .unique_by(|manifest| &manifest.manifest_path)
                .collect_vec();
            let contents = in_parallel(&unread, |manifest| {
                let entries = table.entries(manifest)?;
                let live =
                    entries.iter().filter(|entry| entry.is_live()).map(|entry| self.id_of(&entry.file.path));
                Ok((self.id_of(&manifest.manifest_path), live.collect()))
            })?;
            self.manifests.extend(contents);
            for (snapshot, manifests) in portion.iter().zip(lists) {
                let manifests =
                    manifests.iter().map(|manifest| self.id_of(&manifest.manifest_path)).collect();
                self.lists.insert(self.id_of(snapshot.manifest_list()), manifests);
            }
        }
        let mut needed: HashSet<u64> =
            metadata.snapshots().map(|snapshot| self.id_of(snapshot.manifest_list())).collect();
        self.lists.retain(|list, _| needed.contains(list));
        needed.extend(self.lists.values().flatten());
        self.manifests.retain(|manifest, _| needed.contains(manifest));
        needed.extend(self.manifests.values().flatten());
        needed.extend(metadata.statistics_iter().map(|file| self.id_of(&file.statistics_path)));
        needed.extend(metadata.partition_statistics_iter().map(|file| self.id_of(&file.statistics_path)));
        Ok(needed)
    }
}
