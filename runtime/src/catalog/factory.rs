//! How `CREATE CATALOG` makes a catalog of an outside system.

use std::sync::Arc;

use super::Catalog;
use crate::Result;
use crate::options::OptionReader;

/// Makes the catalogs whose `'type'` option is its identifier.
pub trait CatalogFactory: Send + Sync {
    /// The value of `'type'` that selects this factory.
    fn identifier(&self) -> &str;

    /// The catalog `name` with these options, in which no `${env:NAME}` has been replaced. It connects to nothing yet. Options that it
    /// does not read are refused afterwards.
    fn create(&self, name: &str, options: &OptionReader<'_>) -> Result<Arc<dyn Catalog>>;
}
