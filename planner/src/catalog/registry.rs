//! The catalogs by name.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use parking_lot::RwLock;
use tamias_runtime::catalog::{Catalog, InMemoryCatalog};
use tamias_runtime::{Error, Result};

use crate::parser::Properties;

/// The type of catalog that needs no factory.
pub(super) const IN_MEMORY: &str = "generic_in_memory";

/// The catalogs of one or several sessions. Clones share them.
#[derive(Clone)]
pub struct CatalogRegistry(Arc<RwLock<BTreeMap<String, Registered>>>);

#[derive(Clone)]
pub(crate) struct Registered {
    pub(crate) catalog: Arc<dyn Catalog>,
    /// What `CREATE CATALOG` and `ALTER CATALOG` have said. One that a program has registered has none.
    pub(crate) properties: Properties,
    pub(super) default_database: String,
}

impl CatalogRegistry {
    /// A registry of one catalog in memory, which has one database.
    pub fn new(catalog: &str, database: &str) -> Self {
        let properties = Properties { comment: None, options: [("type", IN_MEMORY)].into_iter().collect() };
        let built_in = Registered::new(Arc::new(InMemoryCatalog::new(database)), properties);
        Self(Arc::new(RwLock::new(BTreeMap::from([(catalog.to_owned(), built_in)]))))
    }

    /// Adds a program's own catalog, or fails if its name is taken.
    pub fn register(&self, name: &str, catalog: Arc<dyn Catalog>) -> Result<()> {
        match self.add(name, Registered::new(catalog, Properties::default())) {
            true => Ok(()),
            false => Err(Error::invalid_query(format!("the catalog `{name}` already exists"))),
        }
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.0.read().keys().cloned().collect()
    }

    pub(crate) fn get(&self, name: &str) -> Result<Registered> {
        let missing =
            || Error::invalid_query(format!("there is no catalog `{name}`")).suggest(name, self.names());
        self.find(name).ok_or_else(missing)
    }

    /// Calls the catalog of this name. An error of the catalog's own says which catalog it is from.
    pub(crate) fn ask<T>(&self, name: &str, call: impl FnOnce(&dyn Catalog) -> Result<T>) -> Result<T> {
        call(self.get(name)?.catalog.as_ref()).map_err(|error| error.context(format!("in catalog `{name}`")))
    }

    pub(super) fn find(&self, name: &str) -> Option<Registered> {
        self.0.read().get(name).cloned()
    }

    /// Adds a catalog unless its name is taken, and returns whether it did.
    pub(super) fn add(&self, name: &str, catalog: Registered) -> bool {
        let mut catalogs = self.0.write();
        let Entry::Vacant(entry) = catalogs.entry(name.to_owned()) else { return false };
        entry.insert(catalog);
        true
    }

    pub(super) fn replace(&self, name: &str, catalog: Registered) {
        self.0.write().insert(name.to_owned(), catalog);
    }

    pub(super) fn remove(&self, name: &str) {
        self.0.write().remove(name);
    }
}

impl Registered {
    pub(super) fn new(catalog: Arc<dyn Catalog>, properties: Properties) -> Self {
        Self { default_database: catalog.default_database(), catalog, properties }
    }
}
