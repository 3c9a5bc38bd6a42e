//! Where a table's current metadata is found, and replaced at one stroke.
//!
//! The catalogs of the `iceberg` crate commit nothing but appends, and it has none for a folder. These two take any of its updates.

mod hadoop;
mod rest;
mod state;

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use iceberg::{TableCreation, TableRequirement, TableUpdate};
use tamias_runtime::connector::CancelToken;
use tamias_runtime::{Error, Result};

pub(super) use self::state::TableState;
use super::options::catalog::{CatalogKind, CatalogOptions};

pub(super) type Properties = HashMap<String, String>;

/// A catalog in Iceberg's sense. A database is a namespace directly within its `base-namespace`.
pub(super) trait TableCatalog: Send + Sync {
    fn list_databases(&self) -> Result<Vec<String>>;

    fn database(&self, name: &str) -> Result<Option<Properties>>;

    fn create_database(&self, name: &str, properties: Properties) -> Result<()>;

    fn alter_database(&self, name: &str, updates: Properties, removals: Vec<String>) -> Result<()>;

    /// Removes a database that has no tables.
    fn drop_database(&self, name: &str) -> Result<()>;

    fn list_tables(&self, database: &str) -> Result<Vec<String>>;

    /// The table as it is now. If it is still as it was `known`, that need not be read again.
    fn load(&self, name: &TableName, known: Option<&TableState>) -> Result<Option<TableState>>;

    fn create(&self, name: &TableName, creation: TableCreation) -> Result<()>;

    /// Applies `change`, unless the table has moved on from `base`. An error too may leave open whether it has.
    fn commit(&self, name: &TableName, base: &TableState, change: Change) -> Result<Outcome>;

    /// Finishes what a writer has left undone when it was killed just after its commit.
    fn mend(&self, _state: &TableState) -> Result<()> {
        Ok(())
    }

    fn rename(&self, name: &TableName, new_name: &str) -> Result<()>;

    /// Removes a table with its files.
    fn drop_table(&self, name: &TableName) -> Result<()>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct TableName {
    pub(super) database: String,
    pub(super) table: String,
}

/// What a commit does to a table's metadata.
#[derive(Default)]
pub(super) struct Change {
    /// What must still be as it was. A catalog may ask for more.
    pub(super) requirements: Vec<TableRequirement>,
    pub(super) updates: Vec<TableUpdate>,
    /// Whether a catalog that writes the files of metadata itself deletes the old ones, unless the table's properties say.
    pub(super) deletes_old_metadata: bool,
}

pub(super) enum Outcome {
    Committed(TableState),
    /// Another writer was quicker, and nothing has changed.
    Conflict,
    /// It may have taken effect, or may yet. Only the table can tell.
    Unknown(Error),
}

/// The catalog that `options` describe. No request is made yet. That of a job has the job's `cancel`, and outlasts outages.
pub(super) fn open(options: &CatalogOptions, cancel: Option<&CancelToken>) -> Result<Arc<dyn TableCatalog>> {
    Ok(match &options.kind {
        CatalogKind::Hadoop { warehouse } => {
            Arc::new(hadoop::HadoopCatalog::new(warehouse, options, cancel)?)
        }
        CatalogKind::Rest { uri } => Arc::new(rest::RestCatalog::new(uri, options, cancel)?),
    })
}

impl Change {
    pub(super) fn new(requirements: Vec<TableRequirement>, updates: Vec<TableUpdate>) -> Self {
        Self { requirements, updates, deletes_old_metadata: false }
    }
}

impl TableName {
    pub(super) fn new(database: &str, table: &str) -> Self {
        Self { database: database.to_owned(), table: table.to_owned() }
    }

    pub(super) fn missing(&self) -> Error {
        Error::invalid_query(format!("there is no Iceberg table `{self}`"))
    }
}

impl Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}
