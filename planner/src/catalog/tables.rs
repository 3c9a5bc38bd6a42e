//! Creating, replacing, renaming and dropping tables and views.

use std::sync::Arc;

use sqlparser::ast::Ident;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, Result};

use super::manager::{Found, Parsed, taken, unless_overtaken};
use super::{CatalogManager, Identifier, Object, TableDefinition, stored};
use crate::parser::{Name, ObjectKind, Target};

/// What a `CREATE TABLE AS` does to a table that has its name.
#[derive(Clone, Copy)]
pub(crate) enum IfTaken {
    Fail,
    /// With `IF NOT EXISTS`.
    Keep,
    /// Where a script is run again, and the table is known to be as it declares it.
    Leave,
    Replace,
}

impl CatalogManager {
    /// Adds a table or view, unless its name is taken and the statement allows for that.
    pub(crate) fn create(&mut self, target: &Target, object: Object) -> Result<()> {
        let Some(id) = self.free_name(target)? else { return Ok(()) };
        let created = self.store(id.clone(), target.is_temporary, object, Change::Create);
        unless_overtaken(created, target, || Ok(self.find_permanent(&id)?.is_some()))
    }

    pub(crate) fn add_temporary(&mut self, id: Identifier, object: Object) {
        self.temporary_objects.insert(id, object);
    }

    /// Tells a catalog that only rehearses its changes that `target` is about to be created, or dropped if it exists.
    pub(crate) fn expect_table(&self, target: &Target) -> Result<()> {
        if target.is_temporary {
            return Ok(());
        }
        let id = self.current.qualify(&target.name)?;
        self.registry.rehearse(&id.path.catalog, |catalog| catalog.expect_table(&id.path.database, &id.name))
    }

    /// The `object` as its catalog will give it once it has been created under the name `id`.
    pub(crate) fn previewed(&self, id: &Identifier, object: Object) -> Result<Object> {
        let given = stored::write(&object);
        let kept = self.registry.ask(&id.path.catalog, |catalog| {
            catalog.preview_table(&id.path.database, &id.name, given.clone())
        })?;
        if kept == given { Ok(object) } else { stored::parse(&kept) }
    }

    /// The full name of a new table or view, or `None` if it is taken and the statement allows for that.
    pub(crate) fn free_name(&self, target: &Target) -> Result<Option<Identifier>> {
        let id = self.current.qualify(&target.name)?;
        let existing = if target.is_temporary {
            self.temporary_objects.get(&id).cloned()
        } else {
            self.expect_table(target)?;
            if !self
                .registry
                .find(&id.path.catalog)
                .is_some_and(|found| found.catalog.takes_unknown_databases())
            {
                self.check_database(&id.path).map_err(|error| error.at(target.name.span()))?;
            }
            self.find_permanent(&id)?
        };
        match existing {
            None => Ok(Some(id)),
            Some(object) => taken(object.kind(), &id, target).map(|()| None),
        }
    }

    /// Gives the table or view of an `ALTER` its new definition.
    pub(crate) fn alter(&mut self, id: &Identifier, target: &Target, object: Object) -> Result<()> {
        let altered = self.store(id.clone(), target.is_temporary, object, Change::Alter);
        unless_overtaken(altered, target, || self.is_gone(id))
    }

    /// As [`alter`](Self::alter), where the column `from` has become `to`.
    pub(crate) fn rename_column(
        &mut self,
        id: &Identifier,
        target: &Target,
        from: &str,
        to: &str,
        object: Object,
    ) -> Result<()> {
        let altered = self.store(id.clone(), target.is_temporary, object, Change::RenameColumn { from, to });
        unless_overtaken(altered, target, || self.is_gone(id))
    }

    /// Adds the table of a `CREATE TABLE AS`, whose name may have been taken since the statement was bound.
    pub(crate) fn create_planned(
        &mut self,
        id: Identifier,
        is_temporary: bool,
        table: &Arc<TableDefinition>,
        if_taken: IfTaken,
    ) -> Result<()> {
        let new = Object::Table(table.clone());
        let existing =
            if is_temporary { self.temporary_objects.get(&id).cloned() } else { self.find_permanent(&id)? };
        let existing = match existing {
            Some(existing) => existing,
            None => match self.store(id.clone(), is_temporary, new.clone(), Change::Create) {
                Ok(()) => return Ok(()),
                // Another session may have been quicker.
                Err(error) => self.find_permanent(&id).ok().flatten().ok_or(error)?,
            },
        };
        match (existing, if_taken) {
            // The same statement has been compiled before.
            (Object::Table(existing), _) if Arc::ptr_eq(&existing, table) => Ok(()),
            (existing, IfTaken::Fail) | (existing @ Object::View(_), IfTaken::Leave | IfTaken::Replace) => {
                Err(Error::invalid_query(format!("the {} `{id}` already exists", existing.kind()))
                    .help("it was created after this statement was read; drop it, or use another name"))
            }
            (existing, IfTaken::Keep) => {
                if stored::write(&existing) != stored::write(&new) {
                    warn(format!(
                        "`{id}` was created meanwhile with another definition, which stays; the job writes with the columns \
                         and options of its own statement"
                    ));
                }
                Ok(())
            }
            (Object::Table(_), IfTaken::Leave) => Ok(()),
            (Object::Table(_), IfTaken::Replace) => self.replace(id, is_temporary, new),
        }
    }

    /// Carries out `CREATE OR REPLACE`. The old object stays if the catalog refuses the new one.
    pub(crate) fn create_or_replace(&mut self, target: &Target, object: Object) -> Result<()> {
        self.expect_table(target)?;
        let if_exists = Target { is_conditional: true, ..target.clone() };
        let (id, _) = match self.existing(object.kind(), &if_exists)? {
            Some(existing) => existing,
            None => match self.create(target, object.clone()) {
                Ok(()) => return Ok(()),
                // Another session may have been quicker.
                Err(error) => self.existing(object.kind(), &if_exists).ok().flatten().ok_or(error)?,
            },
        };
        self.replace(id, target.is_temporary, object)
    }

    /// Replaces a table or view, or creates it if another session has dropped it meanwhile.
    fn replace(&mut self, id: Identifier, is_temporary: bool, object: Object) -> Result<()> {
        match self.store(id.clone(), is_temporary, object.clone(), Change::Replace) {
            Err(_) if self.is_gone(&id).unwrap_or(false) => {
                self.store(id, is_temporary, object, Change::Create)
            }
            outcome => outcome,
        }
    }

    fn is_gone(&self, id: &Identifier) -> Result<bool> {
        Ok(self.find_permanent(id)?.is_none())
    }

    /// The table or view that an `ALTER` or `DROP` is about, or `None` if it is missing and may be.
    pub(crate) fn existing(&self, kind: ObjectKind, target: &Target) -> Result<Option<(Identifier, Object)>> {
        let id = self.current.qualify(&target.name)?;
        let refusal = |message: String| Error::invalid_query(message).at(target.name.span());
        match self.find(&id)? {
            Some(Found { object, is_temporary })
                if is_temporary == target.is_temporary && object.kind() == kind =>
            {
                Ok(Some((id, object)))
            }
            Some(Found { object, is_temporary: true })
                if !target.is_temporary && (object.kind() == kind || !target.is_conditional) =>
            {
                Err(refusal(format!("`{id}` is a temporary {}", object.kind()))
                    .help("a temporary object cannot be altered, and is removed by DROP TEMPORARY"))
            }
            _ if target.is_conditional => Ok(None),
            Some(Found { object, .. }) if object.kind() != kind => {
                Err(refusal(format!("`{id}` is a {}, not a {kind}", object.kind())))
            }
            Some(_) => Err(refusal(format!("`{id}` is not temporary"))),
            None => Err(self.missing(&id, &kind.to_string()).at(target.name.span())),
        }
    }

    pub(crate) fn drop_object(&mut self, kind: ObjectKind, target: &Target) -> Result<()> {
        if target.is_conditional {
            self.expect_table(target)?;
        }
        let Some((id, _)) = self.existing(kind, target)? else { return Ok(()) };
        if target.is_temporary {
            self.temporary_objects.remove(&id);
        } else {
            let dropped = self.drop_permanent(&id);
            unless_overtaken(dropped, target, || self.is_gone(&id))?;
        }
        Ok(())
    }

    pub(crate) fn drop_permanent(&mut self, id: &Identifier) -> Result<()> {
        self.parsed.get_mut().remove(id);
        self.registry.ask(&id.path.catalog, |catalog| catalog.drop_table(&id.path.database, &id.name))
    }

    pub(crate) fn rename(&mut self, kind: ObjectKind, target: &Target, to: &Name) -> Result<()> {
        let Some((id, object)) = self.existing(kind, target)? else { return Ok(()) };
        // An object stays in its database, whatever the new name's qualifier.
        let parts =
            [&id.path.catalog, &id.path.database].map(Ident::new).into_iter().chain(to.0.last().cloned());
        let renamed =
            Target { name: Name(parts.collect()), is_temporary: target.is_temporary, is_conditional: false };
        let Some(new_id) = self.free_name(&renamed)? else { return Ok(()) };
        if target.is_temporary {
            self.temporary_objects.remove(&id);
            self.temporary_objects.insert(new_id, object);
        } else {
            let outcome = self.registry.ask(&id.path.catalog, |catalog| {
                catalog.rename_table(&id.path.database, &id.name, &new_id.name)
            });
            unless_overtaken(outcome, target, || self.is_gone(&id))?;
            let parsed = self.parsed.get_mut();
            if let Some(known) = parsed.remove(&id) {
                parsed.insert(new_id, known);
            }
        }
        Ok(())
    }

    fn store(
        &mut self,
        id: Identifier,
        is_temporary: bool,
        object: Object,
        change: Change<'_>,
    ) -> Result<()> {
        if is_temporary {
            self.temporary_objects.insert(id, object);
            return Ok(());
        }
        let stored = stored::write(&object);
        self.registry.ask(&id.path.catalog, |catalog| match change {
            Change::Create => catalog.create_table(&id.path.database, &id.name, stored.clone()),
            Change::Alter => catalog.alter_table(&id.path.database, &id.name, stored.clone()),
            Change::RenameColumn { from, to } => {
                catalog.rename_column(&id.path.database, &id.name, from, to, stored.clone())
            }
            Change::Replace => catalog.replace_table(&id.path.database, &id.name, stored.clone()),
        })?;
        self.parsed.get_mut().insert(id, Parsed { stored, object });
        Ok(())
    }
}

enum Change<'a> {
    Create,
    Alter,
    RenameColumn { from: &'a str, to: &'a str },
    Replace,
}
