//! How `CREATE CATALOG` makes a catalog of an outside system.

use std::sync::Arc;

use super::Catalog;
use crate::Result;
use crate::options::{OptionReader, Options};
use crate::types::LogicalType;

/// Makes the catalogs whose `'type'` option is its identifier.
pub trait CatalogFactory: Send + Sync {
    /// The value of `'type'` that selects this factory.
    fn identifier(&self) -> &str;

    /// The catalog with these options, in which no `${env:NAME}` has been replaced. It connects to nothing yet. Options that it
    /// does not read are refused afterwards.
    fn create(&self, context: &CatalogContext<'_>, options: &OptionReader<'_>) -> Result<Arc<dyn Catalog>>;

    /// Whether DDL changes its catalogs, so that `--check` and `tamias test` must keep their changes apart.
    fn is_writable(&self) -> bool {
        false
    }
}

/// What a new catalog is given beside its options.
#[derive(Debug, Clone, Copy)]
pub struct CatalogContext<'a> {
    /// Its name.
    pub name: &'a str,
    /// The configuration of the session that declares it, as that is now.
    pub session: &'a Options,
    /// For a catalog that keeps types in a form of its own.
    pub parse_type: TypeParser,
}

/// Reads a type as a definition spells it.
pub type TypeParser = fn(&str) -> Result<LogicalType>;
