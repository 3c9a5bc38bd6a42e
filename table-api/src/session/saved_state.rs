//! The states in a checkpoint or a savepoint, as tables of a session.

use std::path::Path;
use std::sync::Arc;

use arrow::array::Int64Array;
use itertools::Itertools;
use tamias_connectors::internal::s3::locate;
use tamias_planner::TextRows;
use tamias_planner::internal::TextRowsExt;
use tamias_runtime::internal::checkpoint::{SavedTable, SavedTables};
use tamias_runtime::types::TypeKind;
use tamias_runtime::{Error, ErrorKind, Result};

use super::TableEnvironment;
use crate::program_table::ProgramTable;
use crate::result::TableResult;

impl TableEnvironment {
    pub(super) fn saved_state_list(&self, path: &Path) -> Result<TableResult> {
        let tables = self.find_saved_state(path, false)?;
        let texts = |table: &SavedTable| {
            let columns = table.schema.fields().iter().map(|field| field.name()).join(", ");
            [table.name.clone(), table.description.clone(), columns]
        };
        let numbers = |number: fn(&SavedTable) -> Option<u64>| {
            Arc::new(Int64Array::from_iter(tables.iter().map(|table| number(table).map(u64::cast_signed))))
        };
        let rows = TextRows::new(["table", "state of", "columns"], tables.iter().map(texts))
            .with("keys", TypeKind::BigInt, numbers(|table| table.keys))
            .with("bytes", TypeKind::BigInt, numbers(|table| table.bytes));
        TableResult::of_rows(&rows, &self.config().snapshot())
    }

    pub(super) fn create_saved_state_tables(&self, path: &Path) -> Result<()> {
        for table in self.find_saved_state(path, true)? {
            self.create_program_table(&table.name.clone(), ProgramTable::of_saved_state(table)?)?;
        }
        Ok(())
    }

    fn find_saved_state(&self, path: &Path, opens: bool) -> Result<Vec<SavedTable>> {
        let options = self.config().snapshot();
        let saved = SavedTables::find(&locate(path, &options)?, opens, &self.job_context("state", &options)?)
            .map_err(|error| match error.kind() {
                // Nothing is about to resume.
                ErrorKind::Checkpoint => Error::bad_data(error.message().to_owned())
                    .help("name a savepoint, a checkpoint, or a job's folder"),
                _ => error,
            })?;
        tracing::info!("the state is that of `{}`", saved.folder);
        Ok(saved.tables)
    }
}
