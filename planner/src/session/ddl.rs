//! The statements that change the catalog and answer `OK`.

use std::sync::Arc;

use itertools::Itertools;
use sqlparser::ast::Ident;
use tamias_runtime::internal::{ErrorExt, Missing};
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use super::Planner;
use crate::binder::{Binder, Relation};
use crate::catalog::{CatalogTypes, Object, TableDefinition, View, single_part};
use crate::config::REDECLARE;
use crate::environment::{Environment, WhoseColumns};
use crate::parser::expr::to_span;
use crate::parser::{Ddl, Name, ObjectKind, Query, TableChange, Target};

impl Planner {
    pub(super) fn ddl(&mut self, ddl: Ddl, options: &Options) -> Result<()> {
        let at = |name: &Name, result: Result<()>| result.map_err(|error| error.at(name.span()));
        let rule = options.get(&REDECLARE)?;
        let types = CatalogTypes { factories: &self.connectors, session: options, rehearsal: self.rehearsal };
        match ddl {
            Ddl::CreateView { target, replaces, columns, comment, query } => {
                let view = self.view(query, &columns, comment, options)?;
                if replaces {
                    self.catalogs.create_or_replace(&target, view)
                } else {
                    self.catalogs
                        .create(&target, view.clone())
                        .or_else(|error| self.catalogs.redeclare_object(&target, &view, rule, error))
                }
            }
            Ddl::AlterView { target, query } => {
                let Some((id, Object::View(old))) = self.catalogs.existing(ObjectKind::View, &target)? else {
                    return Ok(());
                };
                let view = self.view(query, &[], old.comment.clone(), options)?;
                self.catalogs.alter(&id, &target, view)
            }
            Ddl::AlterTable { target, change } => {
                at(&target.name, self.alter_table(&target, &change, options))
            }
            Ddl::CreateDatabase { target, properties } => {
                let created = self.catalogs.create_database(&target, &properties);
                at(
                    &target.name,
                    created
                        .or_else(|error| self.catalogs.redeclare_database(&target, &properties, rule, error)),
                )
            }
            Ddl::CreateCatalog { target, properties } => {
                let created = self.catalogs.create_catalog(&target, &properties, types);
                at(
                    &target.name,
                    created.or_else(|error| {
                        self.catalogs.redeclare_catalog(&target, &properties, types, rule, error)
                    }),
                )
            }
            Ddl::CreateFunction { target, is_system, definition } => {
                let outcome = match self.create_function(&target, is_system, &definition) {
                    Err(error) if !is_system => {
                        self.catalogs.redeclare_function(&target, &definition, rule, error)
                    }
                    outcome => outcome,
                };
                at(&target.name, outcome)
            }
            Ddl::AlterFunction { target, definition } => {
                at(&target.name, self.alter_function(&target, &definition))
            }
            Ddl::Drop { kind, target, cascade } => at(&target.name, self.drop(kind, &target, cascade)),
            Ddl::Rename { kind, target, to } => at(&to, self.catalogs.rename(kind, &target, &to)),
            Ddl::AlterProperties { kind: ObjectKind::Catalog, target, change } => {
                at(&target.name, self.catalogs.alter_catalog(&target.name, &change, types))
            }
            Ddl::AlterProperties { target, change, .. } => {
                at(&target.name, self.catalogs.alter_database(&target.name, &change))
            }
            Ddl::Analyze(table) => {
                self.catalogs.resolve_table(&table)?;
                self.environment(options)?.note_no_effect("ANALYZE TABLE");
                Ok(())
            }
            Ddl::CoreModule(is_used) => {
                self.has_core_module = is_used;
                Ok(())
            }
            Ddl::UseCatalog(name) => at(&name, self.catalogs.use_catalog(&name)),
            Ddl::UseDatabase(name) => at(&name, self.catalogs.use_database(&name)),
        }
    }

    fn view(
        &self,
        query: Query,
        aliases: &[Ident],
        comment: Option<String>,
        options: &Options,
    ) -> Result<Object> {
        let env = self.environment(options)?;
        let (env, rows) = match self.bind_view(&env, &query) {
            Ok(rows) => (env, rows),
            Err(error) => self.bind_view_again(&env, &query, options, error)?,
        };
        let is_inferred = aliases.is_empty() && env.uses.lock().has_inferred_columns();
        let names = match aliases {
            [] => rows.fields().into_iter().map(|field| Ident::new(field.name)).collect(),
            _ => aliases.to_vec(),
        };
        let in_query = rows.into_result()?.fields();
        if names.len() != in_query.len() {
            let message =
                format!("the view names {} columns, but its query has {}", names.len(), in_query.len());
            return Err(Error::invalid_query(message).at(to_span(names[0].span)));
        }
        if let Some(twice) = names.iter().duplicates_by(|name| &name.value).next() {
            let error = Error::invalid_query(format!("the view has two columns `{}`", twice.value));
            return Err(error.at(to_span(twice.span)).help("give one of them an alias"));
        }
        let columns = in_query.into_iter().zip(names).map(|(field, name)| (field.name, name.value)).collect();
        Ok(Object::View(Arc::new(View {
            query,
            path: self.catalogs.current.clone(),
            columns,
            is_inferred,
            comment,
            pinned: None,
        })))
    }

    fn bind_view(&self, env: &Environment<'_>, query: &Query) -> Result<Relation> {
        let binder = Binder::new(env).reusing(&self.bound_views);
        let rows = binder.bind(query)?;
        binder.reject_unused(&query.hints)?;
        Ok(rows)
    }

    /// Binds a view's query that has `failed` with `error`, without what earlier statements have bound.
    ///
    /// A table beneath the view may have been changed from elsewhere since then. And it is not known yet which job the view is for,
    /// so it is sound if it fits the inferred columns of any job, or the current ones.
    fn bind_view_again(
        &self,
        failed: &Environment<'_>,
        query: &Query,
        options: &Options,
        mut error: Error,
    ) -> Result<(Environment<'_>, Relation)> {
        // A survey starts with nothing bound, and must see each fault once.
        let same = self.findings.is_none().then_some(WhoseColumns::AnyJob);
        for jobs in same.into_iter().chain(failed.inference.alternatives(&failed.settings.options)) {
            let is_same = matches!(jobs, WhoseColumns::AnyJob);
            let mut env = self.environment(options)?;
            env.inference.jobs = jobs;
            self.bound_views.clear();
            let rows = self.bind_view(&env, query);
            self.bound_views.clear();
            match rows {
                Ok(rows) => return Ok((env, rows)),
                Err(fresh) if is_same => error = fresh,
                Err(_) => {}
            }
        }
        Err(error)
    }

    fn alter_table(&mut self, target: &Target, change: &TableChange, options: &Options) -> Result<()> {
        let Some((id, Object::Table(old))) = self.catalogs.existing(ObjectKind::Table, target)? else {
            return Ok(());
        };
        let mut altered = TableDefinition::clone(&old).altered(change).map_err(|error| {
            if old.awaits_columns() && error.missing() == Some(Missing::Column) {
                return error.help("an inferred column cannot be altered, so declare the table's columns; SHOW CREATE TABLE prints them");
            }
            error
        })?;
        // Once its physical columns have been edited, they are the user's.
        altered.is_inferred &= altered.physical_fields() == old.physical_fields();
        if !altered.is_inferred {
            altered.like.clear();
        }
        // The fault may be in SQL that an earlier statement gave.
        let table = self.environment(options)?.declared(&id, altered).map_err(Error::without_position)?;
        match change {
            TableChange::RenameColumn(from, to) => {
                self.catalogs.rename_column(&id, target, &from.value, &to.value, Object::Table(table))
            }
            _ => self.catalogs.alter(&id, target, Object::Table(table)),
        }
    }

    fn drop(&mut self, kind: ObjectKind, target: &Target, cascade: bool) -> Result<()> {
        match kind {
            ObjectKind::Table | ObjectKind::View => self.catalogs.drop_object(kind, target),
            ObjectKind::Database => self.catalogs.drop_database(target, cascade),
            ObjectKind::Catalog => self.catalogs.drop_catalog(target),
            ObjectKind::Function => self.catalogs.drop_function(target),
            ObjectKind::SystemFunction
                if self.functions.remove(single_part(&target.name)?) || target.is_conditional =>
            {
                Ok(())
            }
            ObjectKind::SystemFunction => {
                Err(Error::invalid_query(format!("there is no system function `{}`", target.name)))
            }
        }
    }
}
