//! The query behind a `Table` of the table API.
//!
//! As in Flink, a `Table` goes on reading the tables and views that it was made from, whatever becomes of their names. It is kept as
//! a view without a name, which has those objects [pinned](Pinned), and is bound again under the options of each statement that uses it.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use itertools::Itertools;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::options::Options;
use tamias_runtime::types::{Field, arrow_schema, quote_identifier};
use tamias_runtime::{Error, Result};

use super::{Insert, Planner, operation};
use crate::catalog::{Identifier, Object, Pinned, ProgramRows, TableDefinition, View};
use crate::environment::Environment;
use crate::limits::on_deep_stack;
use crate::parser::{
    CreateTable, Query, Statement, Target, parse_name, parse_statement, warn_of_literal_environment,
};

/// A query that has been checked, and can be run, inserted or named any number of times.
#[derive(Debug, Clone)]
pub struct TableQuery {
    view: Arc<View>,
    fields: Arc<[Field]>,
}

impl TableQuery {
    /// Its columns.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Its SQL.
    pub fn sql(&self) -> &str {
        &self.view.query.text
    }
}

/// What a [`Planner`] does with a [`TableQuery`].
pub trait TableQueryPlanner {
    /// Checks the query `sql`. Any other statement is refused, and has no effect.
    fn table_query(&self, sql: &str, options: &Options) -> Result<TableQuery>;

    /// All rows of the table or the view at `path`.
    fn table_query_of_path(&self, path: &str, options: &Options) -> Result<TableQuery>;

    /// All rows of a table that is in no catalog.
    fn table_query_of_source(&self, source: UnlistedTable<'_>, options: &Options) -> Result<TableQuery>;

    /// The query as a statement whose rows go back to the caller.
    fn prepare_table_query(&self, table: &TableQuery, options: &Options) -> Result<operation::Query>;

    /// The query as an `INSERT` into the table at `path`.
    fn prepare_table_insert(
        &self,
        table: &TableQuery,
        path: &str,
        overwrites: bool,
        options: &Options,
    ) -> Result<Vec<Insert>>;

    /// The operators, chains and changelog modes of the query's job.
    fn explain_table_query(&self, table: &TableQuery, options: &Options) -> Result<String>;

    /// Gives the query the name `path`.
    fn create_temporary_view(&mut self, path: &str, table: &TableQuery) -> Result<()>;
}

/// A table that only one [`TableQuery`] knows of.
pub struct UnlistedTable<'a> {
    /// What plans and messages call it.
    pub name: &'a str,
    /// Its physical columns.
    pub columns: &'a [Field],
    /// What `CREATE TABLE` would list after those: computed columns, a watermark, a key.
    pub declarations: Option<&'a str>,
    /// Its connector's options.
    pub options: Options,
    /// What must be kept for as long as the table can be read.
    pub rows: ProgramRows,
}

impl TableQueryPlanner for Planner {
    fn table_query(&self, sql: &str, options: &Options) -> Result<TableQuery> {
        warn_of_literal_environment(sql);
        let check = || {
            let query = parse_query(sql)?;
            let mut env = self.environment(options)?;
            let fields = Self::query(&mut env, &query)?.fields();
            let mut uses = env.uses.lock();
            let is_inferred = uses.has_inferred_columns();
            let pinned = Pinned { objects: take(&mut uses.unpinned), rows: None };
            Ok(self.pin(query, fields, is_inferred, pinned))
        };
        on_deep_stack(check).map_err(|error: Error| error.in_sql(sql))
    }

    fn table_query_of_path(&self, path: &str, options: &Options) -> Result<TableQuery> {
        self.table_query(&format!("SELECT * FROM {}", quote_path(path)?), options)
    }

    fn table_query_of_source(&self, source: UnlistedTable<'_>, options: &Options) -> Result<TableQuery> {
        let UnlistedTable { name, columns, declarations, options: table_options, rows } = source;
        if columns.is_empty() {
            return Err(Error::invalid_query("a table needs at least one column"));
        }
        // The declarations have lines of their own, so that an error quotes nothing else.
        let elements = columns
            .iter()
            .map(Field::to_string)
            .chain(declarations.map(|text| format!("\n{text}\n")))
            .join(", ");
        let quoted = quote_identifier(name);
        let ddl = format!("CREATE TABLE {quoted} ({elements})");
        let id = Identifier { path: self.catalogs.current.clone(), name: name.to_owned() };
        let declare = || {
            let mut table = match parse_statement(&ddl)? {
                Statement::CreateTable(create) if has_only_elements(&create) => {
                    TableDefinition::declared_by(&create)?
                }
                _ => return Err(more_than_declarations()),
            };
            if table.physical_fields().len() != columns.len() {
                return Err(more_than_declarations());
            }
            table.properties.options = table_options;
            let env = self.environment(options)?;
            let table = env.declared(&id, table)?;
            let pinned = Pinned { objects: BTreeMap::from([(id, Object::Table(table))]), rows: Some(rows) };
            let mut unchecked =
                self.pin(parse_query(&format!("SELECT * FROM {quoted}"))?, Vec::new(), false, pinned);
            let view = &*unchecked.view;
            let fields = Self::query(&mut Environment { table: Some(view), ..env }, &view.query)?.fields();
            Arc::make_mut(&mut unchecked.view).columns = same_names(&fields);
            Ok(TableQuery { fields: fields.into(), ..unchecked })
        };
        on_deep_stack(declare).map_err(|error: Error| error.in_sql(&ddl))
    }

    fn prepare_table_query(&self, table: &TableQuery, options: &Options) -> Result<operation::Query> {
        let sql = table.sql();
        // It is parsed again, so that the positions in errors are those of this text.
        let query =
            on_deep_stack(|| Self::query(&mut self.environment_of(table, options)?, &parse_query(sql)?));
        let query = query.map_err(|error| error.in_sql(sql))?;
        let fields = query.fields();
        if arrow_schema(&fields) != arrow_schema(table.fields()) {
            let message = format!(
                "the table's columns were ({}), and are now ({})",
                table.fields().iter().join(", "),
                fields.iter().join(", ")
            );
            return Err(Error::invalid_query(message)
                .help("a function or a source of it has changed, so call sql_query again"));
        }
        Ok(query.written_as(sql))
    }

    fn prepare_table_insert(
        &self,
        table: &TableQuery,
        path: &str,
        overwrites: bool,
        options: &Options,
    ) -> Result<Vec<Insert>> {
        let sink = parse_name(path)
            .and_then(|name| self.catalogs.current.qualify(&name))
            .map_err(|error| error.in_sql(path))?;
        let verb = if overwrites { "OVERWRITE" } else { "INTO" };
        let sql = format!("INSERT {verb} {}\n{}", sink.quoted(), table.sql());
        let inserts = on_deep_stack(|| match parse_statement(&sql)? {
            Statement::Insert(inserts) => self.inserts_in(self.environment_of(table, options)?, &inserts),
            _ => Err(Error::internal("a table's INSERT was parsed as another statement")),
        });
        inserts.map(|inserts| operation::written_as(inserts, &sql)).map_err(|error| error.in_sql(&sql))
    }

    fn explain_table_query(&self, table: &TableQuery, options: &Options) -> Result<String> {
        let query = self.prepare_table_query(table, options)?;
        self.explain(&[query.into_sink(Arc::new(operation::Unopened))], options)
            .map_err(|error| error.in_sql(table.sql()))
    }

    fn create_temporary_view(&mut self, path: &str, table: &TableQuery) -> Result<()> {
        self.bound_views.clear();
        let create = parse_name(path).and_then(|name| {
            self.catalogs.create(
                &Target { name, is_temporary: true, is_conditional: false },
                Object::View(table.view.clone()),
            )
        });
        create.map_err(|error| error.in_sql(path))
    }
}

impl Planner {
    fn environment_of<'a>(&'a self, table: &'a TableQuery, options: &Options) -> Result<Environment<'a>> {
        Ok(Environment { table: Some(&table.view), ..self.environment(options)? })
    }

    fn pin(&self, query: Query, fields: Vec<Field>, is_inferred: bool, pinned: Pinned) -> TableQuery {
        let view = View {
            query,
            path: self.catalogs.current.clone(),
            columns: same_names(&fields),
            is_inferred,
            comment: None,
            pinned: Some(Arc::new(pinned)),
        };
        TableQuery { view: Arc::new(view), fields: fields.into() }
    }
}

/// A name such as `db.orders`, with each of its parts in quotes. It is an error if `path` holds anything but a name.
pub fn quote_path(path: &str) -> Result<String> {
    let name = parse_name(path).map_err(|error| error.in_sql(path))?;
    Ok(name.0.iter().map(|part| quote_identifier(&part.value)).join("."))
}

fn has_only_elements(create: &CreateTable) -> bool {
    let CreateTable { properties, distribution, partition_keys, like, query, .. } = create;
    properties.options.is_empty()
        && distribution.is_none()
        && partition_keys.is_empty()
        && like.is_none()
        && query.is_none()
}

fn more_than_declarations() -> Error {
    Error::invalid_query("only computed columns, a watermark and a key can be declared here")
}

fn parse_query(sql: &str) -> Result<Query> {
    match parse_statement(sql)? {
        Statement::Query(query) => Ok(query),
        _ => Err(Error::invalid_query("sql_query takes only a query").help("use execute_sql")),
    }
}

fn same_names(fields: &[Field]) -> Vec<(String, String)> {
    fields.iter().map(|field| (field.name.clone(), field.name.clone())).collect()
}
