//! The columns that a job's tables have taken from outside, which its checkpoints keep.

use serde::{Deserialize, Serialize};

/// The physical columns and the keys of a table that does not declare them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InferredTable {
    /// The table's full name, as `catalog.database.table`.
    pub table: String,
    /// A digest of the options that say where its columns are from.
    pub origin: String,
    /// Its physical columns.
    pub columns: Vec<InferredColumn>,
    /// The names of the primary key's columns.
    pub primary_key: Vec<String>,
    /// The names of the partition keys.
    pub partition_keys: Vec<String>,
}

/// A column of an [`InferredTable`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InferredColumn {
    /// Its name.
    pub name: String,
    /// Its type, as SQL.
    pub data_type: String,
}
