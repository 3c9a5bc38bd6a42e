//! What a table knows of each of its files.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::partition::Partition;
use super::value::Value;

/// A file of rows or of deletes. Checkpoints hold it as JSON, so its fields keep their names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DataFile {
    pub(crate) content: Content,
    pub(crate) path: String,
    pub(crate) format: String,
    pub(crate) partition: Partition,
    pub(crate) rows: i64,
    pub(crate) size: i64,
    pub(crate) column_sizes: ByField<i64>,
    pub(crate) value_counts: ByField<i64>,
    pub(crate) null_counts: ByField<i64>,
    pub(crate) nan_counts: ByField<i64>,
    pub(crate) lower_bounds: ByField<Value>,
    pub(crate) upper_bounds: ByField<Value>,
    pub(crate) key_metadata: Option<Value>,
    pub(crate) split_offsets: Vec<i64>,
    /// The fields by which equality deletes find their rows.
    pub(crate) equality_ids: Vec<i32>,
    pub(crate) sort_order_id: Option<i32>,
    /// The one file that position deletes are for, if their writer has said so.
    pub(crate) referenced_data_file: Option<String>,
}

/// What a file holds. The numbers are those of a manifest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Content {
    #[default]
    Data = 0,
    /// The paths and positions of deleted rows.
    PositionDeletes = 1,
    /// The keys of deleted rows. They delete only the rows of earlier snapshots.
    EqualityDeletes = 2,
}

/// Something about each of some fields, by their ids.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ByField<T>(pub(crate) Vec<(i32, T)>);

impl<T> ByField<T> {
    pub(crate) fn get(&self, id: i32) -> Option<&T> {
        self.0.iter().find(|(field, _)| *field == id).map(|(_, value)| value)
    }
}

impl<T> Default for ByField<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// A file in a manifest. Cloning is cheap.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Entry {
    pub(crate) status: Status,
    /// The snapshot that has added or deleted it.
    pub(crate) snapshot_id: i64,
    /// How old its rows are, which decides what deletes apply to them.
    pub(crate) sequence: i64,
    /// The sequence number of the snapshot that has added it. That is later than its rows' if it was made by a compaction.
    pub(crate) file_sequence: i64,
    pub(crate) file: Arc<DataFile>,
}

/// The numbers are those of a manifest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

impl Entry {
    /// A file that no snapshot has yet, whose rows count as of `sequence`.
    pub(crate) fn uncommitted(file: Arc<DataFile>, sequence: i64) -> Self {
        Self { status: Status::Added, snapshot_id: 0, sequence, file_sequence: sequence, file }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.status != Status::Deleted
    }
}
