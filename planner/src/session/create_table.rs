//! `CREATE TABLE`, with `LIKE` and `AS`.

use std::sync::Arc;

use itertools::Itertools;
use sqlparser::ast::Ident;
use tamias_runtime::internal::{ErrorExt, Missing};
use tamias_runtime::options::Options;
use tamias_runtime::types::{Field, TypeKind, quote_identifier};
use tamias_runtime::{Error, Result};

use super::operation::Creation;
use super::{Insert, Operation, Planner};
use crate::binder::Binder;
use crate::catalog::{Identifier, IfTaken, Object, TableDefinition};
use crate::config::{REDECLARE, Redeclare};
use crate::environment::{Environment, WhoseColumns};
use crate::identity::iceberg_place_of;
use crate::limits::check_types;
use crate::logical::TableReference;
use crate::parser::{ColumnDef, CreateTable, Properties, Query, Replace, Target, parse_name};

impl Planner {
    /// Creates a temporary table, as `CREATE TEMPORARY TABLE name (columns) WITH (table_options)` would.
    pub fn create_temporary_table(
        &mut self,
        name: &str,
        columns: &[Field],
        table_options: Options,
    ) -> Result<()> {
        check_types(columns.iter().map(|field| &field.ty.kind))?;
        if let Some(twice) = columns.iter().duplicates_by(|field| &field.name).next() {
            return Err(Error::invalid_query(format!("the table has two columns `{}`", twice.name)));
        }
        let columns =
            columns.iter().map(|field| ColumnDef::physical(&field.name, field.ty.clone())).collect();
        let table = TableDefinition {
            columns,
            properties: Properties { comment: None, options: table_options },
            ..TableDefinition::default()
        };
        let create = parse_name(name).and_then(|name| {
            self.catalogs.create(
                &Target { name, is_temporary: true, is_conditional: false },
                Object::Table(Arc::new(table)),
            )
        });
        create.map_err(|error| error.in_sql(name))
    }

    pub(super) fn create_table(&mut self, create: &CreateTable, options: &Options) -> Result<Operation> {
        let mut env = self.environment(options)?;
        let mut table = TableDefinition::declared_by(create)?;
        if let Some(query) = &create.query {
            let sink = self.catalogs.current.qualify(&create.target.name)?;
            env.inference.jobs = WhoseColumns::Writing(vec![sink.to_string()]);
            let insert =
                env.create_table_as(create, table, query).map_err(|error| env.inference.explained(error))?;
            return Ok(Operation::Insert(vec![insert]));
        }
        if let Some((source, like_options)) = &create.like {
            let (source_id, mut copied) = self.catalogs.resolve_table(source)?;
            let at_source = |error: Error| error.at(source.span());
            // A table that adds physical columns to those of a catalog's table saves none, so it copies any that a job has saved.
            if copied.has_physical_columns() && table.has_physical_columns() {
                copied = env.with_columns(&source_id, copied).map_err(at_source)?;
            }
            table = table.like(&source_id, &copied, like_options).map_err(at_source)?;
        }
        let id = self.catalogs.current.qualify(&create.target.name)?;
        let table = env.declared(&id, table).map_err(|error| match &create.like {
            // The fault may be in the copied table's own SQL.
            Some((source, _)) => error.without_position().at(source.span()),
            None => error.at(create.target.name.span()),
        })?;
        let table = Object::Table(table);
        match create.replace {
            Some(_) => self.catalogs.create_or_replace(&create.target, table)?,
            None => self.catalogs.create(&create.target, table.clone()).or_else(|error| {
                self.catalogs.redeclare_object(&create.target, &table, options.get(&REDECLARE)?, error)
            })?,
        }
        Ok(Operation::Done)
    }
}

impl Environment<'_> {
    /// The definition that the catalog gets for `table`.
    ///
    /// A table without physical columns is to infer them, and what it says of those is checked once it has them. But one that
    /// has computed or metadata columns, and names no other, is complete, as it is in Flink.
    pub(super) fn declared(&self, id: &Identifier, table: TableDefinition) -> Result<Arc<TableDefinition>> {
        let mut table = self.modernized(id, table)?;
        if table.has_physical_columns() {
            return Ok(self.checked(id, table)?.definition);
        }
        table.is_inferred |= table.columns.is_empty();
        let can_infer = table.properties.options.text("connector").is_some() || !table.like.is_empty();
        match self.checked_alone(id, table.clone()) {
            Ok(checked) => Ok(checked.definition),
            Err(error) if can_infer && error.missing() == Some(Missing::Column) => {
                Ok(Arc::new(TableDefinition { is_inferred: true, ..table }))
            }
            Err(error) => Err(error),
        }
    }

    /// As [`checked`](Self::checked), for a table that may yet infer the columns that it names. A survey notes no fault of it.
    pub(crate) fn checked_alone(&self, id: &Identifier, table: TableDefinition) -> Result<TableReference> {
        let errors_before = self.findings.map(|findings| (findings, findings.error_count()));
        let checked = self.checked(id, table);
        if let Some((findings, count)) = errors_before {
            findings.keep_errors(count);
        }
        checked
    }

    /// The table, if its keys and expressions are sound. Its options are checked only when it is used.
    fn checked(&self, id: &Identifier, table: TableDefinition) -> Result<TableReference> {
        check_types(table.columns.iter().filter_map(ColumnDef::stored_type).map(|ty| &ty.kind))?;
        let table = TableReference {
            id: id.clone(),
            definition: Arc::new(table.validated()?),
            hinted: Options::default(),
        };
        Binder::new(self).scan(table.clone())?;
        Ok(table)
    }

    /// A table that has yet to be created, with the types and options that its catalog will give it.
    fn as_in_catalog(&self, table: TableReference) -> Result<TableReference> {
        match self.catalogs.previewed(&table.id, Object::Table(table.definition.clone()))? {
            Object::Table(definition) => Ok(TableReference { definition, ..table }),
            Object::View(_) => Err(Error::internal("a catalog would make a view of a table")),
        }
    }

    /// Fails if the query reads a table whose rows go with its definition, when that is replaced before the job starts.
    fn check_is_not_read(&self, replaced: &TableReference) -> Result<()> {
        let is_replaced = |(id, object): (&Identifier, &Object)| match object {
            Object::Table(definition) => {
                let read = TableReference {
                    id: id.clone(),
                    definition: definition.clone(),
                    hinted: Options::default(),
                };
                iceberg_place_of(&read) == iceberg_place_of(replaced)
            }
            Object::View(_) => false,
        };
        if !self.uses.lock().objects.iter().any(is_replaced) {
            return Ok(());
        }
        Err(Error::invalid_query(format!(
            "replacing `{}` would delete the rows that the query reads",
            replaced.id
        ))
        .help("use INSERT OVERWRITE, or create a table of another name"))
    }

    fn create_table_as(
        &self,
        create: &CreateTable,
        mut table: TableDefinition,
        query: &Query,
    ) -> Result<Insert> {
        let binder = Binder::new(self);
        let target = &create.target;
        let rows = binder.bind(query)?.into_result()?;
        binder.reject_unused(&query.hints)?;
        let fields = rows.fields();
        let names = fields.iter().map(|field| Ident::new(&field.name)).collect_vec();
        let at_name = |error: Error| error.at(target.name.span());

        let id = self.catalogs.current.qualify(&target.name)?;
        let rule = self.settings.options.get(&REDECLARE)?;
        if create.replace != Some(Replace::Existing) {
            self.catalogs.expect_table(target)?;
        }
        let redeclared = self
            .catalogs
            .find(&id)?
            .filter(|found| !found.is_temporary && create.replace.is_none() && rule.applies_to(target));
        let replace = create.replace.or(redeclared.is_some().then_some(Replace::OrCreate));
        match replace {
            Some(Replace::Existing) => drop(self.catalogs.resolve_table(&target.name)?),
            Some(Replace::OrCreate) if self.catalogs.find(&id)?.is_some() => {
                drop(self.catalogs.resolve_table(&target.name)?)
            }
            _ if self.catalogs.free_name(target)?.is_some() => {}
            _ => {
                let definition = self.catalogs.resolve_table(&target.name)?.1;
                let definition = self.with_columns(&id, definition).map_err(at_name)?;
                let existing = TableReference { id, definition, hinted: Options::default() };
                let text = format!("INSERT INTO {} {}", existing.id.quoted(), query.text);
                return Ok(Insert::new(
                    self,
                    binder.fit(existing, rows, &[], &[]).map_err(at_name)?,
                    text,
                    None,
                ));
            }
        }

        // Declared columns that the query lacks come first; the others take the place of the query's.
        let declared = std::mem::take(&mut table.columns);
        table.columns.extend(
            declared
                .iter()
                .filter(|column| !names.iter().any(|name| name.value == column.name.value))
                .cloned(),
        );
        for field in &fields {
            let own = declared.iter().find(|column| column.name.value == field.name).cloned();
            if own.is_none() && field.ty.kind == TypeKind::Null {
                return Err(at_name(
                    Error::invalid_query(format!("the column `{}` has no type", field.name))
                        .help("CAST the NULL"),
                ));
            }
            table.columns.push(own.unwrap_or_else(|| ColumnDef::physical(&field.name, field.ty.clone())));
        }
        if !create.column_order.is_empty() {
            let order: Vec<usize> =
                create.column_order.iter().map(|name| table.index_of(name)).try_collect()?;
            if order.len() != fields.len() || !order.iter().all_unique() {
                return Err(at_name(Error::invalid_query(
                    "the list must name each of the query's columns once",
                )));
            }
            table.columns = order.into_iter().map(|index| table.columns[index].clone()).collect();
        }
        let is_temporary = target.is_temporary
            || (replace.is_some() && self.catalogs.find(&id)?.is_some_and(|found| found.is_temporary));
        let written = table.properties.options.clone();
        let insert = self
            .checked(&id, table)
            .and_then(|table| if is_temporary { Ok(table) } else { self.as_in_catalog(table) })
            .and_then(|table| binder.fit(table, rows, &names, &[]));
        let insert = insert.map_err(at_name)?;
        let holds_rows = !is_temporary && insert.table.definition.is_of_iceberg_catalog();
        let deletes_rows = holds_rows && create.replace.is_some();
        if deletes_rows {
            self.check_is_not_read(&insert.table).map_err(at_name)?;
        }
        let is_repeat = redeclared.is_some() && rule == Redeclare::IfSame;
        if let Some(old) = &redeclared {
            let new = Object::Table(insert.table.definition.clone());
            rule.settle_object(&id, &old.object, &new, &written, || Ok(())).map_err(at_name)?;
        }
        let columns = fields.iter().map(|field| quote_identifier(&field.name)).join(", ");
        let text = format!("INSERT INTO {} ({columns}) {}", id.quoted(), query.text);
        let if_taken = match replace {
            Some(_) if holds_rows && redeclared.is_some() => IfTaken::Leave,
            Some(_) => IfTaken::Replace,
            None if target.is_conditional => IfTaken::Keep,
            None => IfTaken::Fail,
        };
        Ok(Insert::new(
            self,
            insert,
            text,
            Some(Creation { is_temporary, if_taken, is_repeat, holds_rows, deletes_rows }),
        ))
    }
}
