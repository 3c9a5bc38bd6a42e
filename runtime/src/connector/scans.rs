//! How many rows a job in batch mode has read. Its tables are read within its plans, and so are no nodes of its graph.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// The rows that have been read of each table. A job has one, among its shared values.
#[derive(Debug, Default)]
pub struct ScannedRows(Mutex<BTreeMap<String, u64>>);

impl ScannedRows {
    /// Notes that so many more `rows` of `table` have been read.
    pub fn add(&self, table: &str, rows: usize) {
        *self.0.lock().entry(table.to_owned()).or_default() += rows as u64;
    }

    pub(crate) fn by_table(&self) -> BTreeMap<String, u64> {
        self.0.lock().clone()
    }
}
