//! A `CREATE` whose name is taken, where a script is run again against a catalog that has outlasted it.
//!
//! Each method is given the `error` with which the `CREATE` has failed, and returns that unless the rule has a remedy.

use std::fmt::Display;
use std::mem::take;

use tamias_runtime::catalog::{CatalogFunction, CatalogTable};
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use super::databases::{CatalogTypes, database_of};
use super::functions::permanent_function;
use super::{CatalogManager, Identifier, Object, single_part};
use crate::config::{REDECLARE, Redeclare};
use crate::parser::{ObjectKind, Properties, Target};

impl Redeclare {
    pub(crate) fn applies_to(self, target: &Target) -> bool {
        self != Self::Never && !target.is_temporary && !target.is_conditional
    }

    /// As [`settle`](Self::settle). An Iceberg table is never replaced, since that would drop the values of columns, and
    /// properties that others have set. `written` are the options that the statement has, before its catalog adds any.
    pub(crate) fn settle_object(
        self,
        id: &Identifier,
        old: &Object,
        new: &Object,
        written: &Options,
        replace: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        match (old, new) {
            (Object::Table(old), Object::Table(new)) if old.is_of_iceberg_catalog() => {
                let Some(difference) = difference(old.to_stored(), new.to_stored(), written) else {
                    return Ok(());
                };
                Err(Error::invalid_query(format!(
                    "the Iceberg table `{id}` already exists, and differs in {difference}"
                ))
                .help("change it by ALTER TABLE first, so that it is as the script declares it"))
            }
            _ => self.settle(old.kind(), id, old.to_stored() == new.to_stored(), replace),
        }
    }

    /// Has `replace` replace what has the name, unless that `is_same` or is not to be replaced.
    pub(crate) fn settle(
        self,
        kind: ObjectKind,
        name: &dyn Display,
        is_same: bool,
        replace: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        match self {
            _ if is_same => Ok(()),
            Self::Always => replace().inspect(|()| {
                warn(format!("the {kind} `{name}` gets another definition, for all who use it from now on"))
            }),
            _ => Err(Error::invalid_query(format!(
                "the {kind} `{name}` already exists, with another definition"
            ))
            .help(format!(
                "to replace it, give --replace or SET '{}' = 'always'; or use another name",
                REDECLARE.key
            ))),
        }
    }
}

/// What an Iceberg table has otherwise than it is declared. Of its properties, only those count that are `written`.
fn difference(mut old: CatalogTable, mut new: CatalogTable, written: &Options) -> Option<String> {
    let (old_options, new_options) = (take(&mut old.options), take(&mut new.options));
    // A table does not show its `location`.
    let differs = |key: &&str| *key != "location" && old_options.text(key) != new_options.text(key);
    match written.iter().map(|(key, _)| key).find(differs) {
        Some(key) => Some(format!("the option `{key}`")),
        None => (old != new).then(|| "its columns, its keys or its comment".to_owned()),
    }
}

impl CatalogManager {
    pub(crate) fn redeclare_object(
        &mut self,
        target: &Target,
        object: &Object,
        rule: Redeclare,
        error: Error,
    ) -> Result<()> {
        if !rule.applies_to(target) {
            return Err(error);
        }
        let id = self.current.qualify(&target.name)?;
        let Some(old) = self.find_permanent(&id)?.filter(|old| old.kind() == object.kind()) else {
            return Err(error);
        };
        let new = self.previewed(&id, object.clone())?;
        let written = match object {
            Object::Table(table) => table.properties.options.clone(),
            Object::View(_) => Options::default(),
        };
        rule.settle_object(&id, &old, &new, &written, || self.alter(&id, target, object.clone()))
            .map_err(|error| error.at(target.name.span()))
    }

    pub(crate) fn redeclare_function(
        &self,
        target: &Target,
        function: &CatalogFunction,
        rule: Redeclare,
        error: Error,
    ) -> Result<()> {
        if !rule.applies_to(target) {
            return Err(error);
        }
        let id = self.function_id(target)?;
        let Some(old) = permanent_function(&self.registry, &id)? else { return Err(error) };
        rule.settle(ObjectKind::Function, &id, old == *function, || {
            self.registry.ask(&id.path.catalog, |catalog| {
                catalog.drop_function(&id.path.database, &id.name)?;
                catalog.create_function(&id.path.database, &id.name, function.clone())
            })
        })
    }

    pub(crate) fn redeclare_database(
        &self,
        target: &Target,
        properties: &Properties,
        rule: Redeclare,
        error: Error,
    ) -> Result<()> {
        if !rule.applies_to(target) {
            return Err(error);
        }
        let path = self.current.database(&target.name)?;
        let Some(old) = self.find_database(&path)? else { return Err(error) };
        let new = database_of(properties.clone());
        rule.settle(ObjectKind::Database, &path, old == new, || {
            self.registry.ask(&path.catalog, |catalog| catalog.alter_database(&path.database, new))
        })
    }

    pub(crate) fn redeclare_catalog(
        &self,
        target: &Target,
        properties: &Properties,
        types: CatalogTypes<'_>,
        rule: Redeclare,
        error: Error,
    ) -> Result<()> {
        let name = single_part(&target.name)?;
        let declared = self.registry.find(name).filter(|old| !old.properties.options.is_empty());
        let Some(old) = declared.filter(|_| rule.applies_to(target)) else { return Err(error) };
        let is_same =
            old.properties.options == properties.options && old.properties.comment == properties.comment;
        rule.settle(ObjectKind::Catalog, &name, is_same, || {
            self.registry.replace(name, types.new_catalog(name, properties.clone())?);
            Ok(())
        })
    }
}
