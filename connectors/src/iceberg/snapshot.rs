//! Making a snapshot: its manifests, their list and its summary.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::executor::block_on;
use iceberg::io::FileIO;
use iceberg::spec::{
    FieldSummary, ManifestContentType, ManifestFile, ManifestListWriter, Operation, Snapshot,
    SnapshotReference, SnapshotRetention, Summary,
};
use iceberg::{TableRequirement, TableUpdate};
use itertools::Itertools;
use tamias_runtime::time::{Clock, SystemClock};
use tamias_runtime::{Error, Result};

use super::catalog::Change;
use super::model::data_file::{Content, DataFile, Entry, Status};
use super::model::manifest;
use super::model::partition::TypedSpec;
use super::model::value::Value;
use super::options::write::WriteOptions;
use super::stores::in_parallel;
use super::table::{Proposal, Table};

/// A manifest has at most so many entries. One with fewer than half as many is small, and may be merged.
const MOST_ENTRIES: usize = 4000;

/// What a snapshot does to the head of its branch.
pub(super) struct NewSnapshot<'a> {
    pub(super) id: i64,
    pub(super) operation: Operation,
    pub(super) added: Vec<Arc<DataFile>>,
    /// The sequence number of the added rows, if they are not new.
    pub(super) added_sequence: Option<i64>,
    pub(super) removed: Vec<Arc<DataFile>>,
    /// The name of the job, for the summary.
    pub(super) job: &'a str,
}

/// The entries that go into new manifests, by whether they are deletes and by their partition spec.
type NewEntries = BTreeMap<(bool, i32), Vec<Entry>>;

pub(super) fn new_snapshot_id() -> i64 {
    rand::random_range(1..=i64::MAX)
}

impl NewSnapshot<'_> {
    /// Writes its files, as a child of the snapshot that the branch in `options` is at.
    pub(super) fn propose(&self, table: &Table, options: &WriteOptions) -> Result<Proposal> {
        let metadata = &table.state.metadata;
        let branch = &options.branch;
        let retention = match table.state.refs.get(branch) {
            Some(head) if head.is_branch() => head.retention.clone(),
            Some(_) => {
                return Err(Error::invalid_option(format!(
                    "`{branch}` is a tag, so it cannot be written to"
                )));
            }
            None => SnapshotRetention::branch(None, None, None),
        };
        let head = table.state.head(branch).map(|head| head.snapshot_id());
        let parent = table.base_of(branch);
        let sequence = metadata.next_sequence_number();
        let folder = table.state.folder_for("metadata");
        let attempt = uuid::Uuid::new_v4();

        let (kept, entries) = self.arrange(table, sequence, options)?;
        let parts =
            entries.values().flat_map(|entries| entries.chunks(MOST_ENTRIES)).enumerate().collect_vec();
        let mut manifests = in_parallel(&parts, |(index, entries)| {
            self.write_manifest(table, format!("{folder}/{attempt}-m{index}.avro"), entries, sequence)
        })?;
        let mut own_files = manifests.iter().map(|manifest| manifest.manifest_path.clone()).collect_vec();
        manifests.extend(kept);

        let parent_id = parent.map(Snapshot::snapshot_id);
        let list_path = format!("{folder}/snap-{}-1-{attempt}.avro", self.id);
        let list = block_on(self.encode_list(manifests, parent_id, sequence));
        let list = list.map_err(|cause| Error::bad_data(format!("cannot write `{list_path}`: {cause}")))?;
        table.state.locate(&list_path)?.put(&*list)?;
        own_files.push(list_path.clone());

        let snapshot = Snapshot::builder()
            .with_snapshot_id(self.id)
            .with_parent_snapshot_id(parent_id)
            .with_sequence_number(sequence)
            // Time travel needs times that never go back, whatever the writers' clocks say.
            .with_timestamp_ms(SystemClock.now().max(metadata.last_updated_ms()))
            .with_manifest_list(list_path)
            .with_summary(self.summary(parent))
            .with_schema_id(metadata.current_schema_id())
            .build();
        let reference = SnapshotReference::new(self.id, retention);
        let change = Change::new(
            vec![TableRequirement::RefSnapshotIdMatch { r#ref: branch.clone(), snapshot_id: head }],
            vec![
                TableUpdate::AddSnapshot { snapshot },
                TableUpdate::SetSnapshotRef { ref_name: branch.clone(), reference },
            ],
        );
        Ok(Proposal { change, own_files })
    }

    /// The parent's manifests that stay as they are, and the entries of the new ones.
    fn arrange(
        &self,
        table: &Table,
        sequence: i64,
        options: &WriteOptions,
    ) -> Result<(Vec<ManifestFile>, NewEntries)> {
        let mut entries = NewEntries::new();
        let mut add = |entry: Entry| {
            entries
                .entry((entry.file.content != Content::Data, entry.file.partition.spec_id))
                .or_default()
                .push(entry);
        };
        let manifests = table.live_manifests(&options.branch)?;
        let is_small = |manifest: &ManifestFile| {
            let files = [manifest.added_files_count, manifest.existing_files_count]
                .into_iter()
                .flatten()
                .sum::<u32>();
            (files as usize) < MOST_ENTRIES / 2
        };
        let merges =
            manifests.iter().filter(|manifest| is_small(manifest)).count() >= options.manifests_to_merge;
        let removed: HashSet<&str> = self.removed.iter().map(|file| file.path.as_str()).collect();
        let is_removed = |entry: &Entry| entry.is_live() && removed.contains(entry.file.path.as_str());

        let is_due = |manifest: &ManifestFile| (merges && is_small(manifest)) || lacks_counts(manifest);
        let (candidates, mut kept): (Vec<_>, Vec<_>) =
            manifests.into_iter().partition(|manifest| is_due(manifest) || !removed.is_empty());
        let contents = in_parallel(&candidates, |manifest| table.entries(manifest))?;
        for (manifest, old_entries) in candidates.into_iter().zip(contents) {
            if !is_due(&manifest) && !old_entries.iter().any(is_removed) {
                kept.push(manifest);
                continue;
            }
            for entry in old_entries.iter().filter(|entry| entry.is_live()) {
                add(match is_removed(entry) {
                    true => Entry { status: Status::Deleted, snapshot_id: self.id, ..entry.clone() },
                    false => Entry { status: Status::Existing, ..entry.clone() },
                });
            }
        }
        for file in &self.added {
            let new = Entry::uncommitted(file.clone(), self.added_sequence.unwrap_or(sequence));
            add(Entry { snapshot_id: self.id, file_sequence: sequence, ..new });
        }
        Ok((kept, entries))
    }

    /// `entries` are some of one spec, and either all deletes or none.
    fn write_manifest(
        &self,
        table: &Table,
        path: String,
        entries: &[Entry],
        sequence: i64,
    ) -> Result<ManifestFile> {
        let first = &entries[0].file;
        let content = if first.content == Content::Data {
            ManifestContentType::Data
        } else {
            ManifestContentType::Deletes
        };
        let spec = TypedSpec::of(&table.state.metadata, first.partition.spec_id)?;
        let bytes =
            manifest::write(entries, content, table.state.metadata.current_schema(), &spec, sequence)?;
        table.state.locate(&path)?.put(bytes.as_slice())?;

        let with_status = |status: Status| entries.iter().filter(move |entry| entry.status == status);
        let files = |status| Some(with_status(status).count() as u32);
        let rows = |status| Some(with_status(status).map(|entry| entry.file.rows.cast_unsigned()).sum());
        let live_sequences = entries.iter().filter(|entry| entry.is_live()).map(|entry| entry.sequence);
        Ok(ManifestFile {
            manifest_path: path,
            manifest_length: bytes.len() as i64,
            partition_spec_id: first.partition.spec_id,
            content,
            sequence_number: sequence,
            min_sequence_number: live_sequences.min().unwrap_or(sequence),
            added_snapshot_id: self.id,
            added_files_count: files(Status::Added),
            existing_files_count: files(Status::Existing),
            deleted_files_count: files(Status::Deleted),
            added_rows_count: rows(Status::Added),
            existing_rows_count: rows(Status::Existing),
            deleted_rows_count: rows(Status::Deleted),
            partitions: Some((0..spec.types.len()).map(|index| summarize(entries, &spec, index)).collect()),
            key_metadata: None,
            first_row_id: None,
        })
    }

    async fn encode_list(
        &self,
        manifests: Vec<ManifestFile>,
        parent: Option<i64>,
        sequence: i64,
    ) -> iceberg::Result<bytes::Bytes> {
        let file = FileIO::new_with_memory().new_output("memory:///list")?;
        let mut list = ManifestListWriter::v2(file.writer().await?, self.id, parent, sequence);
        list.add_manifests(manifests.into_iter())?;
        list.close().await?;
        file.to_input_file().read().await
    }

    /// The counts that other engines show and plan by. A total is known only if the parent's is.
    fn summary(&self, parent: Option<&Snapshot>) -> Summary {
        type Measure = fn(&DataFile) -> i64;
        fn rows_of(file: &DataFile, content: Content) -> i64 {
            if file.content == content { file.rows } else { 0 }
        }
        let measures: [(&str, &str, Measure); 6] = [
            ("data-files", "deleted", |file| (file.content == Content::Data).into()),
            ("records", "deleted", |file| rows_of(file, Content::Data)),
            ("files-size", "removed", |file| file.size),
            ("delete-files", "removed", |file| (file.content != Content::Data).into()),
            ("position-deletes", "removed", |file| rows_of(file, Content::PositionDeletes)),
            ("equality-deletes", "removed", |file| rows_of(file, Content::EqualityDeletes)),
        ];
        let mut properties = HashMap::from([
            ("engine-name".to_owned(), "tamias".to_owned()),
            ("engine-version".to_owned(), env!("CARGO_PKG_VERSION").to_owned()),
            ("tamias.job-name".to_owned(), self.job.to_owned()),
        ]);
        for (name, taken_away, measure) in measures {
            let [added, removed] =
                [&self.added, &self.removed].map(|files| files.iter().map(|file| measure(file)).sum::<i64>());
            for (change, amount) in [("added", added), (taken_away, removed)] {
                if amount > 0 {
                    properties.insert(format!("{change}-{name}"), amount.to_string());
                }
            }
            let key = format!("total-{name}");
            let before = parent
                .map_or(Some(0_i64), |parent| parent.summary().additional_properties.get(&key)?.parse().ok());
            if let Some(total) =
                before.and_then(|before| before.checked_add(added - removed)).filter(|total| *total >= 0)
            {
                properties.insert(key, total.to_string());
            }
        }
        Summary { operation: self.operation.clone(), additional_properties: properties }
    }
}

/// A manifest of format version 1 may lack the counts that a list of version 2 must have.
fn lacks_counts(manifest: &ManifestFile) -> bool {
    [manifest.added_files_count, manifest.existing_files_count, manifest.deleted_files_count].contains(&None)
        || [manifest.added_rows_count, manifest.existing_rows_count, manifest.deleted_rows_count]
            .contains(&None)
}

/// The range of one partition field over `entries`.
fn summarize(entries: &[Entry], spec: &TypedSpec, index: usize) -> FieldSummary {
    let ty = &spec.types[index];
    let values = || entries.iter().map(|entry| entry.file.partition.values[index].as_ref());
    let is_nan = |value: &Value| value.datum(ty).is_some_and(|datum| datum.is_nan());
    let ordered = values().flatten().dedup().filter(|value| !is_nan(value));
    let range = ordered.minmax_by(|a, b| a.compare(b, ty).unwrap_or(std::cmp::Ordering::Equal)).into_option();
    FieldSummary {
        contains_null: values().any(|value| value.is_none()),
        contains_nan: Some(values().flatten().any(is_nan)),
        lower_bound: range.map(|(least, _)| least.0.clone().into()),
        upper_bound: range.map(|(_, greatest)| greatest.0.clone().into()),
    }
}
