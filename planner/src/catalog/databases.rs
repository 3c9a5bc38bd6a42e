//! Creating, altering, dropping and using catalogs and databases.

use std::sync::Arc;

use itertools::Itertools;
use tamias_runtime::catalog::{CatalogDatabase, InMemoryCatalog};
use tamias_runtime::connector::ConnectorRegistry;
use tamias_runtime::internal::ConnectorRegistryExt;
use tamias_runtime::internal::catalog::CatalogContext;
use tamias_runtime::internal::options::hide_secrets;
use tamias_runtime::options::{OptionReader, Options};
use tamias_runtime::{Error, Result};

use super::manager::{taken, unless_overtaken};
use super::registry::{IN_MEMORY, Registered};
use super::rehearsal::{Rehearsal, RehearsedCatalog};
use super::{CatalogManager, Path, single_part};
use crate::parser::{Name, ObjectKind, Properties, PropertyChange, Target, parse_type};

const DEFAULT_DATABASE: &str = "default-database";

/// What it takes to make the catalog of a declaration.
#[derive(Clone, Copy)]
pub(crate) struct CatalogTypes<'a> {
    pub(crate) factories: &'a ConnectorRegistry,
    /// The options of the session that declares it.
    pub(crate) session: &'a Options,
    pub(crate) rehearsal: Option<Rehearsal>,
}

impl CatalogManager {
    /// Fails unless the database exists.
    pub(crate) fn check_database(&self, path: &Path) -> Result<()> {
        self.database(path).map(drop)
    }

    pub(crate) fn create_catalog(
        &self,
        target: &Target,
        properties: &Properties,
        types: CatalogTypes<'_>,
    ) -> Result<()> {
        let name = single_part(&target.name)?;
        if self.registry.find(name).is_none() {
            let catalog = types.new_catalog(name, properties.clone())?;
            if self.registry.add(name, catalog) {
                return Ok(());
            }
        }
        taken(ObjectKind::Catalog, &name, target)
    }

    pub(crate) fn create_database(&self, target: &Target, properties: &Properties) -> Result<()> {
        let path = self.current.database(&target.name)?;
        self.registry.rehearse(&path.catalog, |catalog| catalog.expect_database(&path.database))?;
        if self.find_database(&path)?.is_some() {
            return taken(ObjectKind::Database, &path, target);
        }
        let created = self.registry.ask(&path.catalog, |catalog| {
            catalog.create_database(&path.database, database_of(properties.clone()))
        });
        unless_overtaken(created, target, || Ok(self.find_database(&path)?.is_some()))
    }

    pub(crate) fn alter_catalog(
        &self,
        name: &Name,
        change: &PropertyChange,
        types: CatalogTypes<'_>,
    ) -> Result<()> {
        let name = single_part(name)?;
        let mut registered = self.registry.get(name)?;
        if registered.properties.options.is_empty() {
            return Err(Error::unsupported(format!(
                "altering the catalog `{name}`, which the program has registered"
            )));
        }
        let kind = registered.properties.options.text("type").map(str::to_owned);
        change.apply(&mut registered.properties);
        let altered = types.new_catalog(name, registered.properties.clone())?;
        if registered.properties.options.text("type") != kind.as_deref() {
            return Err(
                Error::unsupported("changing the `type` of a catalog").help("drop it, and create another")
            );
        }
        if kind.as_deref() != Some(IN_MEMORY) {
            registered = altered;
        } else if let Some(database) = registered.properties.options.text(DEFAULT_DATABASE) {
            if registered.catalog.get_database(database)?.is_none() {
                registered.catalog.create_database(database, CatalogDatabase::default())?;
            }
            database.clone_into(&mut registered.default_database);
        }
        self.registry.replace(name, registered);
        Ok(())
    }

    pub(crate) fn alter_database(&self, name: &Name, change: &PropertyChange) -> Result<()> {
        let path = self.current.database(name)?;
        let CatalogDatabase { comment, options, .. } = self.database(&path)?;
        let mut properties = Properties { comment, options };
        change.apply(&mut properties);
        self.registry
            .ask(&path.catalog, |catalog| catalog.alter_database(&path.database, database_of(properties)))
    }

    pub(crate) fn drop_catalog(&mut self, target: &Target) -> Result<()> {
        let name = single_part(&target.name)?;
        match self.registry.get(name) {
            Err(missing) => return if target.is_conditional { Ok(()) } else { Err(missing) },
            Ok(catalog) if catalog.is_home => {
                return Err(Error::invalid_query(format!(
                    "cannot drop the catalog `{name}`, in which all sessions start"
                )));
            }
            Ok(_) => {}
        }
        if name == self.current.catalog {
            return Err(Error::invalid_query(format!("cannot drop the catalog `{name}` while it is in use"))
                .help("USE CATALOG another first"));
        }
        self.registry.remove(name);
        self.parsed.get_mut().retain(|id, _| id.path.catalog != name);
        Ok(())
    }

    pub(crate) fn drop_database(&mut self, target: &Target, cascade: bool) -> Result<()> {
        let path = self.current.database(&target.name)?;
        if target.is_conditional {
            self.registry.rehearse(&path.catalog, |catalog| catalog.expect_database(&path.database))?;
            if self.lacks_database(&path)? {
                return Ok(());
            }
        }
        let dropped = self.remove_database(&path, cascade);
        unless_overtaken(dropped, target, || self.lacks_database(&path))
    }

    fn remove_database(&mut self, path: &Path, cascade: bool) -> Result<()> {
        self.check_database(path)?;
        if *path == self.current {
            return Err(Error::invalid_query(format!(
                "cannot drop the database `{path}` while it is in use"
            ))
            .help("USE another first"));
        }
        if !cascade && !self.is_empty(path)? {
            return Err(Error::invalid_query(format!("the database `{path}` is not empty"))
                .help("add CASCADE to drop all that is in it"));
        }
        self.registry.ask(&path.catalog, |catalog| catalog.drop_database(&path.database))?;
        self.parsed.get_mut().retain(|id, _| id.path != *path);
        Ok(())
    }

    pub(crate) fn use_catalog(&mut self, name: &Name) -> Result<()> {
        let catalog = single_part(name)?.to_owned();
        if catalog != self.current.catalog {
            self.current = Path { database: self.registry.get(&catalog)?.default_database, catalog };
        }
        Ok(())
    }

    pub(crate) fn use_database(&mut self, name: &Name) -> Result<()> {
        let path = self.current.database(name)?;
        self.check_database(&path)?;
        self.current = path;
        Ok(())
    }

    pub(super) fn find_database(&self, path: &Path) -> Result<Option<CatalogDatabase>> {
        self.registry.ask(&path.catalog, |catalog| catalog.get_database(&path.database))
    }

    fn lacks_database(&self, path: &Path) -> Result<bool> {
        Ok(self.registry.find(&path.catalog).is_none() || self.find_database(path)?.is_none())
    }

    fn database(&self, path: &Path) -> Result<CatalogDatabase> {
        if let Some(found) = self.find_database(path)? {
            return Ok(found);
        }
        let Path { catalog, database } = path;
        let others = self.registry.ask(catalog, |catalog| catalog.list_databases())?;
        Err(Error::invalid_query(format!("there is no database `{database}` in `{catalog}`"))
            .suggest(database, others))
    }

    fn is_empty(&self, path: &Path) -> Result<bool> {
        self.registry.ask(&path.catalog, |catalog| {
            Ok(catalog.list_functions(&path.database)?.is_empty()
                && catalog.list_tables(&path.database)?.is_empty())
        })
    }
}

impl PropertyChange {
    pub(super) fn apply(&self, properties: &mut Properties) {
        match self {
            Self::Set(options) => properties.options.extend(options.iter()),
            Self::Reset(keys) => keys.iter().for_each(|key| properties.options.remove(key)),
            Self::Comment(comment) => properties.comment = Some(comment.clone()),
        }
    }
}

pub(super) fn database_of(properties: Properties) -> CatalogDatabase {
    let mut database = CatalogDatabase::default();
    database.comment = properties.comment;
    database.options = properties.options;
    database
}

impl CatalogTypes<'_> {
    pub(super) fn new_catalog(self, name: &str, properties: Properties) -> Result<Registered> {
        let options = &properties.options;
        let known = std::iter::once(IN_MEMORY)
            .chain(self.factories.catalog_types().map(|factory| factory.identifier()));
        let help = format!("the types of catalog are {}", known.format(", "));
        let reader = OptionReader::new(options);
        let Some(kind) = reader.text("type") else {
            return Err(Error::invalid_option("the required option `type` is missing").help(help));
        };
        // Flink's factories all accept `property-version`, and none of them uses it.
        reader.text("property-version");
        let factory = self.factories.catalog_types().find(|factory| factory.identifier() == kind);
        let context = CatalogContext { name, session: self.session, parse_type };
        let catalog = match factory {
            Some(factory) => {
                factory.create(&context, &reader).map_err(|error| hide_secrets(error, options))?
            }
            None if kind == IN_MEMORY => {
                Arc::new(InMemoryCatalog::new(reader.text(DEFAULT_DATABASE).unwrap_or("default")))
            }
            None => return Err(Error::unsupported(format!("the catalog type `{kind}`")).help(help)),
        };
        reader.reject_unread("a catalog")?;
        match self.rehearsal {
            Some(rehearsal) if factory.is_some_and(|factory| factory.is_writable()) => {
                let rehearsed = Arc::new(RehearsedCatalog::new(name, catalog, rehearsal));
                Ok(Registered {
                    rehearsed: Some(rehearsed.clone()),
                    ..Registered::new(rehearsed, properties)
                })
            }
            _ => Ok(Registered::new(catalog, properties)),
        }
    }
}
