//! The commit that a checkpoint has promised, and how a later run knows whether it was made.
//!
//! A snapshot's id would tell that only until the snapshot expires. So each commit also sets a property of the table, which has the
//! number of its writer's last commit.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::TableUpdate;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tamias_runtime::time::{Clock, SystemClock};
use tamias_runtime::{Error, ErrorKind, Result};

use crate::iceberg::ddl::COMMIT_MARK_PREFIX;
use crate::iceberg::model::data_file::DataFile;
use crate::iceberg::table::Table;

/// A table keeps the marks of so many writers. Each job that starts afresh is a new one.
const MOST_MARKS: usize = 200;

/// Checkpoints hold it as JSON, so its fields keep their names.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Pending {
    pub(super) table_uuid: String,
    pub(super) branch: String,
    pub(super) snapshot_id: i64,
    /// For a job that can resume.
    pub(super) mark: Option<Mark>,
    pub(super) overwrites: bool,
    /// Whether it is to be committed. An overwrite is only at the end of its job.
    pub(super) is_due: bool,
    /// The files of each checkpoint. Only an overwrite has those of several.
    pub(super) checkpoints: Vec<Vec<Arc<DataFile>>>,
}

/// A writer, and the number of one of its commits.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Mark {
    writer: String,
    number: u64,
}

impl Pending {
    pub(super) fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.checkpoints.iter().flatten()
    }

    /// `may_be` says whether any attempt, of this run or of an earlier one, may have succeeded.
    pub(super) fn is_committed(&self, table: &Table, may_be: bool) -> Result<bool> {
        if table.state.metadata.snapshot_by_id(self.snapshot_id).is_some() {
            return Ok(true);
        }
        let Some(Mark { writer, number }) = &self.mark else { return Ok(false) };
        match last_number(table, writer).unwrap_or(0) {
            last if last >= *number && may_be => Ok(true),
            last if last >= *number => Err(Error::new(
                ErrorKind::Checkpoint,
                format!("another process commits to `{}` as this job", table.name),
            )
            .help("do not run a job from a copy of its checkpoints beside the original; start the second one with --from")),
            last if last + 1 == *number || !may_be => Ok(false),
            _ => Err(Error::new(
                ErrorKind::Checkpoint,
                format!("`{}` has lost its property `{COMMIT_MARK_PREFIX}{writer}`, which says what the job has committed", table.name),
            )
            .help(format!(
                "set it to '{number}' if the table has had the snapshot {}, and otherwise to '{}'",
                self.snapshot_id,
                number - 1
            ))),
        }
    }
}

impl Mark {
    /// That of the `writer`'s next commit.
    pub(super) fn next(table: &Table, writer: &str) -> Self {
        Self { writer: writer.to_owned(), number: last_number(table, writer).unwrap_or(0) + 1 }
    }

    /// Sets the writer's property to its number and the time, and removes those that have gone unused for longest.
    pub(super) fn updates(&self, table: &Table) -> Vec<TableUpdate> {
        let own_key = format!("{COMMIT_MARK_PREFIX}{}", self.writer);
        let others = table
            .state
            .metadata
            .properties()
            .iter()
            .filter(|(key, _)| key.starts_with(COMMIT_MARK_PREFIX) && **key != own_key);
        let time = |value: &str| value.split_once('@').and_then(|(_, time)| time.parse::<i64>().ok());
        let newest_first = others.sorted_by_key(|(_, value)| std::cmp::Reverse(time(value)));
        let removals = newest_first.skip(MOST_MARKS - 1).map(|(key, _)| key.clone()).collect_vec();

        let own = HashMap::from([(own_key, format!("{}@{}", self.number, SystemClock.now()))]);
        let mut updates = vec![TableUpdate::SetProperties { updates: own }];
        if !removals.is_empty() {
            updates.push(TableUpdate::RemoveProperties { removals });
        }
        updates
    }
}

fn last_number(table: &Table, writer: &str) -> Option<u64> {
    table.state.property(&format!("{COMMIT_MARK_PREFIX}{writer}"))?.split('@').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This text stands for the checkpoints that exist, so it is never edited.
    const SAVED: &str = r#"{"table_uuid":"u","branch":"main","snapshot_id":7,"mark":{"writer":"w","number":2},"overwrites":false,
        "is_due":true,"checkpoints":[[{"content":"equality-deletes","path":"p","format":"PARQUET",
        "partition":{"spec_id":1,"values":["01000000",null]},"rows":3,"size":4,"column_sizes":[[1,5]],"value_counts":[[1,3]],
        "null_counts":[[1,0]],"nan_counts":[],"lower_bounds":[[1,"61"]],"upper_bounds":[[1,"62"]],"key_metadata":null,
        "split_offsets":[4],"equality_ids":[1],"sort_order_id":null,"referenced_data_file":null}]]}"#;

    #[test]
    fn all_that_a_checkpoint_has_saved_is_read() {
        let pending: Pending = serde_json::from_str(SAVED).unwrap();
        assert_eq!(serde_json::json!(pending), serde_json::from_str::<serde_json::Value>(SAVED).unwrap());
    }
}
