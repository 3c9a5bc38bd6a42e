//! The functions of `CREATE FUNCTION`. A catalog knows only their classes; the session has the code for those.

use std::collections::BTreeMap;

use tamias_runtime::catalog::CatalogFunction;
use tamias_runtime::{Error, Result};

use super::manager::{taken, unless_overtaken};
use super::{CatalogManager, CatalogRegistry, Identifier, Path};
use crate::parser::{ObjectKind, Target};

/// A function of a database.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeclaredFunction {
    /// Its name is in lower case.
    pub(crate) id: Identifier,
    pub(crate) is_temporary: bool,
    pub(crate) definition: CatalogFunction,
}

/// Finds the functions of databases by the names that SQL calls them.
#[derive(Clone)]
pub(crate) struct FunctionLookup {
    registry: CatalogRegistry,
    temporary: BTreeMap<Identifier, CatalogFunction>,
}

impl FunctionLookup {
    /// The function that `name`, in lower case, means from `path`. A temporary one comes first. Of databases whose
    /// names differ only in case, the last in sorted order counts.
    pub(crate) fn find(&self, path: &Path, name: &str) -> Result<Option<DeclaredFunction>> {
        let is_meant = |id: &Identifier| unqualified(name, &id.path, path).contains(&id.name.as_str());
        if let Some((id, definition)) = self.temporary.iter().rfind(|(id, _)| is_meant(id)) {
            return Ok(Some(DeclaredFunction {
                id: id.clone(),
                is_temporary: true,
                definition: definition.clone(),
            }));
        }
        for database in self.databases_for(path, name)?.into_iter().rev() {
            for name in unqualified(name, &database, path) {
                let id = Identifier { path: database.clone(), name: name.to_owned() };
                if let Some(definition) = permanent_function(&self.registry, &id)? {
                    return Ok(Some(DeclaredFunction { id, is_temporary: false, definition }));
                }
            }
        }
        Ok(None)
    }

    /// The names of the functions of a database.
    pub(crate) fn names_in(&self, path: &Path) -> Result<Vec<String>> {
        let mut names = self.registry.ask(&path.catalog, |catalog| catalog.list_functions(&path.database))?;
        names.extend(self.temporary.keys().filter(|id| id.path == *path).map(|id| id.name.clone()));
        Ok(names)
    }

    /// The functions of the database that the qualifier of `name` means from `path`, each with that qualifier.
    pub(crate) fn names_beside(&self, path: &Path, name: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for database in self.databases_for(path, name)? {
            for own in unqualified(name, &database, path) {
                let qualifier = name.strip_suffix(own).unwrap_or_default();
                names.extend(self.names_in(&database)?.iter().map(|other| format!("{qualifier}{other}")));
            }
        }
        Ok(names)
    }

    /// The databases that `name` may lead to from `path`. No part of a function's name has a case, so they are listed.
    fn databases_for(&self, path: &Path, name: &str) -> Result<Vec<Path>> {
        if !name.contains('.') {
            return Ok(vec![path.clone()]);
        }
        let mut databases = Vec::new();
        for catalog in self.registry.names() {
            if catalog == path.catalog || without_qualifier(name, &catalog).is_some() {
                let names = self.registry.ask(&catalog, |catalog| catalog.list_databases())?;
                databases
                    .extend(names.into_iter().map(|database| Path { catalog: catalog.clone(), database }));
            }
        }
        databases.sort();
        Ok(databases)
    }
}

impl CatalogManager {
    pub(crate) fn function_lookup(&self) -> FunctionLookup {
        FunctionLookup { registry: self.registry.clone(), temporary: self.temporary_functions.clone() }
    }

    /// Adds a function and returns it, unless its name is taken and the statement allows for that.
    pub(crate) fn create_function(
        &mut self,
        target: &Target,
        definition: &CatalogFunction,
    ) -> Result<Option<DeclaredFunction>> {
        let id = self.function_id(target)?;
        if !target.is_temporary {
            self.check_database(&id.path)?;
        }
        if self.has_function(&id, target.is_temporary)? {
            return taken(ObjectKind::Function, &id, target).map(|()| None);
        }
        if target.is_temporary {
            self.temporary_functions.insert(id.clone(), definition.clone());
        } else {
            let created = self.registry.ask(&id.path.catalog, |catalog| {
                catalog.create_function(&id.path.database, &id.name, definition.clone())
            });
            if created.is_err() {
                return unless_overtaken(created, target, || self.has_function(&id, false)).map(|()| None);
            }
        }
        Ok(Some(DeclaredFunction { id, is_temporary: target.is_temporary, definition: definition.clone() }))
    }

    pub(crate) fn drop_function(&mut self, target: &Target) -> Result<()> {
        let id = self.function_id(target)?;
        if !self.has_function(&id, target.is_temporary)? {
            let temporary = if target.is_temporary { "temporary " } else { "" };
            let missing = Error::invalid_query(format!("there is no {temporary}function `{id}`"));
            return if target.is_conditional { Ok(()) } else { Err(missing) };
        }
        if target.is_temporary {
            self.temporary_functions.remove(&id);
            return Ok(());
        }
        let dropped =
            self.registry.ask(&id.path.catalog, |catalog| catalog.drop_function(&id.path.database, &id.name));
        unless_overtaken(dropped, target, || Ok(!self.has_function(&id, false)?))
    }

    pub(crate) fn has_permanent_function(&self, target: &Target) -> Result<bool> {
        self.has_function(&self.function_id(target)?, false)
    }

    fn has_function(&self, id: &Identifier, is_temporary: bool) -> Result<bool> {
        if is_temporary {
            return Ok(self.temporary_functions.contains_key(id));
        }
        Ok(permanent_function(&self.registry, id)?.is_some())
    }

    pub(super) fn function_id(&self, target: &Target) -> Result<Identifier> {
        let id = self.current.qualify(&target.name)?;
        Ok(Identifier { name: id.name.to_lowercase(), ..id })
    }
}

/// The definition of a permanent function. A catalog that does not exist has no functions.
pub(super) fn permanent_function(
    registry: &CatalogRegistry,
    id: &Identifier,
) -> Result<Option<CatalogFunction>> {
    if registry.find(&id.path.catalog).is_none() {
        return Ok(None);
    }
    registry.ask(&id.path.catalog, |catalog| catalog.get_function(&id.path.database, &id.name))
}

/// Each name within `database` that `name` could mean from the database `from`.
fn unqualified<'a>(name: &'a str, database: &Path, from: &Path) -> Vec<&'a str> {
    let mut names = Vec::new();
    if database == from {
        names.push(name);
    }
    if database.catalog == from.catalog {
        names.extend(without_qualifier(name, &database.database));
    }
    names.extend(without_qualifier(name, &database.to_string()));
    names
}

fn without_qualifier<'a>(name: &'a str, qualifier: &str) -> Option<&'a str> {
    name.strip_prefix(&qualifier.to_lowercase())?.strip_prefix('.')
}
