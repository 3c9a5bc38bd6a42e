//! The methods of a [`TableEnvironment`] that only the command and its servers call.

use std::path::Path;

use tamias_runtime::Result;

use super::TableEnvironment;
use crate::engine::Engine;
use crate::result::TableResult;

/// What the `tamias` command needs of a [`TableEnvironment`].
pub trait TableEnvironmentExt {
    /// The engine that it is a session of.
    fn engine(&self) -> &Engine;

    /// One row for each state of the checkpoint or the savepoint at `path`.
    fn list_saved_state(&self, path: &Path) -> Result<TableResult>;

    /// Creates a temporary table for each of those. They can be read also once their job has deleted that checkpoint.
    fn create_tables_of_saved_state(&self, path: &Path) -> Result<()>;
}

impl TableEnvironmentExt for TableEnvironment {
    fn engine(&self) -> &Engine {
        &self.0.engine
    }

    fn list_saved_state(&self, path: &Path) -> Result<TableResult> {
        self.saved_state_list(path)
    }

    fn create_tables_of_saved_state(&self, path: &Path) -> Result<()> {
        self.create_saved_state_tables(path)
    }
}
