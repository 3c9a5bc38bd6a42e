//! The catalogs by name.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tamias_runtime::catalog::{Catalog, InMemoryCatalog};
use tamias_runtime::connector::ConnectorRegistry;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use super::databases::CatalogTypes;
use super::rehearsal::RehearsedCatalog;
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
    /// Whether it is the one in which a server's sessions start, which cannot be dropped.
    pub(super) is_home: bool,
    /// The same catalog, if it only rehearses its changes.
    pub(super) rehearsed: Option<Arc<RehearsedCatalog>>,
}

/// What `CREATE CATALOG` and `ALTER CATALOG` have said of a catalog. Its options are as they were written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogDeclaration {
    comment: Option<String>,
    options: Options,
}

impl CatalogDeclaration {
    /// Whether the catalog's contents end with the process.
    pub fn is_in_memory(&self) -> bool {
        self.options.text("type") == Some(IN_MEMORY)
    }
}

impl CatalogRegistry {
    /// A registry of one catalog in memory, which has one database.
    pub fn new(catalog: &str, database: &str) -> Self {
        let properties = Properties { comment: None, options: [("type", IN_MEMORY)].into_iter().collect() };
        let built_in = Registered::new(Arc::new(InMemoryCatalog::new(database)), properties);
        Self(Arc::new(RwLock::new(BTreeMap::from([(catalog.to_owned(), built_in)]))))
    }

    /// A registry of one catalog, which has these `options` and can be neither altered nor dropped. It fails if that cannot be read.
    pub fn with_home(name: &str, options: &Options, types: &ConnectorRegistry) -> Result<Self> {
        let types = CatalogTypes { factories: types, session: &Options::default(), rehearsal: None };
        let home = types.new_catalog(name, Properties { comment: None, options: options.clone() })?;
        let home = Registered { is_home: true, properties: Properties::default(), ..home };
        home.catalog.list_databases()?;
        Ok(Self(Arc::new(RwLock::new(BTreeMap::from([(name.to_owned(), home)])))))
    }

    /// The catalogs that SQL has declared, by name.
    pub fn declarations(&self) -> BTreeMap<String, CatalogDeclaration> {
        let declaration = |(name, catalog): (&String, &Registered)| {
            let Properties { comment, options } = catalog.properties.clone();
            (!options.is_empty()).then(|| (name.clone(), CatalogDeclaration { comment, options }))
        };
        self.0.read().iter().filter_map(declaration).collect()
    }

    /// Adds one of the [`declarations`](Self::declarations) of an earlier registry. `config` stands in for the options of the session that made it.
    pub fn declare(
        &self,
        name: &str,
        declaration: CatalogDeclaration,
        types: &ConnectorRegistry,
        config: &Options,
    ) -> Result<()> {
        let CatalogDeclaration { comment, options } = declaration;
        let types = CatalogTypes { factories: types, session: config, rehearsal: None };
        self.add(name, types.new_catalog(name, Properties { comment, options })?);
        Ok(())
    }

    /// Adds a catalog in memory, unless its name is taken.
    pub(crate) fn add_in_memory(&self, name: &str, database: &str) {
        self.add(name, Registered::new(Arc::new(InMemoryCatalog::new(database)), Properties::default()));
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

    /// Calls the catalog of this name if it only rehearses its changes.
    pub(super) fn rehearse(
        &self,
        name: &str,
        call: impl FnOnce(&RehearsedCatalog) -> Result<()>,
    ) -> Result<()> {
        let Some(catalog) = self.find(name).and_then(|catalog| catalog.rehearsed) else { return Ok(()) };
        call(&catalog).map_err(|error| error.context(format!("in catalog `{name}`")))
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
        Self {
            default_database: catalog.default_database(),
            catalog,
            properties,
            is_home: false,
            rehearsed: None,
        }
    }
}
