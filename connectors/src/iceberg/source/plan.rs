//! Which snapshots and files a scan reads.

use std::sync::{Arc, OnceLock};

use iceberg::spec::{MAIN_BRANCH, ManifestContentType, ManifestFile, Operation, Snapshot, SnapshotRef};
use itertools::Itertools;
use tamias_runtime::{Error, Result};

use crate::iceberg::files::deletes::{FileGroup, RowSet};
use crate::iceberg::files::filter::Filter;
use crate::iceberg::model::data_file::{Content, Entry, Status};
use crate::iceberg::options::read::Choice;
use crate::iceberg::stores::in_parallel;
use crate::iceberg::table::Table;

/// One data file to read.
pub(super) struct Split {
    group: Arc<SharedGroup>,
    index: usize,
}

/// The files of one partition. Whichever reader comes to it first finds the deleted rows of all.
struct SharedGroup {
    files: FileGroup,
    deleted: OnceLock<Result<Vec<RowSet>>>,
}

impl Split {
    pub(super) fn entry(&self) -> &Entry {
        &self.group.files.data[self.index]
    }

    pub(super) fn deleted_rows(&self, table: &Table) -> Result<&RowSet> {
        let all = self.group.deleted.get_or_init(|| self.group.files.deleted_rows(table));
        Ok(&all.as_ref().map_err(Error::clone)?[self.index])
    }
}

/// The id of a snapshot, or `None` for the `main` of a table that has never been written.
pub(super) fn choose(table: &Table, choice: &Choice) -> Result<Option<i64>> {
    let name = &table.name;
    match choice {
        Choice::Id(id) => snapshot(table, *id).map(|_| Some(*id)),
        Choice::Ref(wanted) => match table.state.head(wanted) {
            None if wanted != MAIN_BRANCH => {
                Err(Error::invalid_option(format!("`{name}` has no branch or tag `{wanted}`"))
                    .suggest(wanted, table.state.refs.keys()))
            }
            head => Ok(head.map(|head| head.snapshot_id())),
        },
        Choice::AsOf(time) => {
            let history = table.state.metadata.history();
            let Some(current) = history.iter().rfind(|change| change.timestamp_ms <= *time) else {
                let oldest = history.first().map_or("it has none".to_owned(), |oldest| {
                    format!("its oldest is of {}", oldest.timestamp_ms)
                });
                return Err(Error::invalid_option(format!("`{name}` has no snapshot as of {time}"))
                    .help(format!("{oldest}; the time is in milliseconds since 1970")));
            };
            Ok(Some(current.snapshot_id))
        }
    }
}

pub(super) fn snapshot(table: &Table, id: i64) -> Result<&SnapshotRef> {
    table.state.metadata.snapshot_by_id(id).ok_or_else(|| {
        Error::invalid_option(format!("`{}` has no snapshot {id}", table.name)).help("it may have expired")
    })
}

/// The snapshots that lead from `after`, or from nothing, to `until`, with the oldest first. It fails if one has expired.
pub(super) fn between(table: &Table, after: Option<i64>, until: Option<i64>) -> Result<Vec<SnapshotRef>> {
    let later = table.state.ancestors(until).take_while(|snapshot| Some(snapshot.snapshot_id()) != after);
    let mut snapshots = later.cloned().collect_vec();
    snapshots.reverse();
    if snapshots.first().map_or(until, |oldest| oldest.parent_snapshot_id()) == after {
        return Ok(snapshots);
    }
    let place = after.map_or("its start".to_owned(), |id| format!("its snapshot {id}"));
    Err(Error::invalid_query(format!("cannot read what has been appended to `{}` since {place}", table.name))
        .help("snapshots since then have expired, or the table has been rolled back; read it anew from a later one"))
}

/// The splits of the table as it is at a `snapshot`.
pub(super) fn whole_table(table: &Table, snapshot: &Snapshot, filter: &Filter) -> Result<Vec<Split>> {
    splits(table, &table.manifests(snapshot)?, filter, Entry::is_live)
}

/// The splits of what a `snapshot` has appended.
pub(super) fn appended(table: &Table, snapshot: &Snapshot, filter: &Filter) -> Result<Vec<Split>> {
    if snapshot.summary().operation != Operation::Append {
        return Ok(Vec::new());
    }
    let id = snapshot.snapshot_id();
    let mut manifests = table.manifests(snapshot)?;
    manifests
        .retain(|manifest| manifest.added_snapshot_id == id && manifest.content == ManifestContentType::Data);
    splits(table, &manifests, filter, |entry| entry.status == Status::Added && entry.snapshot_id == id)
}

/// What to tell the user of a `snapshot` that has changed rows in a way that a read of appends does not show.
pub(super) fn warning_of_skipped(table: &Table, snapshot: &Snapshot) -> Option<String> {
    matches!(snapshot.summary().operation, Operation::Overwrite | Operation::Delete).then(|| {
        format!(
            "the snapshot {} of `{}` updates or deletes rows, and only appends are read; it and any other such are left out",
            snapshot.snapshot_id(),
            table.name
        )
    })
}

/// They are in the order of their sequence numbers, and then of their paths.
fn splits(
    table: &Table,
    manifests: &[ManifestFile],
    filter: &Filter,
    is_wanted: impl Fn(&Entry) -> bool + Sync,
) -> Result<Vec<Split>> {
    let may_match = |entry: &Entry| match entry.file.content {
        Content::Data => filter.may_match_file(&entry.file),
        _ => filter.may_match_partition(&entry.file.partition),
    };
    let manifests = manifests.iter().filter(|manifest| filter.may_match_manifest(manifest)).collect_vec();
    let entries = in_parallel(&manifests, |manifest| {
        Ok(table
            .entries(manifest)?
            .iter()
            .filter(|entry| is_wanted(entry) && may_match(entry))
            .cloned()
            .collect_vec())
    })?;
    let mut splits = Vec::new();
    for files in FileGroup::all_of(entries.into_iter().flatten(), &table.state.metadata) {
        let group = Arc::new(SharedGroup { files, deleted: OnceLock::new() });
        splits.extend((0..group.files.data.len()).map(|index| Split { group: group.clone(), index }));
    }
    splits.sort_by(|a, b| {
        (a.entry().sequence, &a.entry().file.path).cmp(&(b.entry().sequence, &b.entry().file.path))
    });
    Ok(splits)
}
