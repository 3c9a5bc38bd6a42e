//! A job's `INSERT`s as SQL that needs no session, for another engine to run.
//!
//! The catalog's history is not replayed. Binding notes what each `INSERT` reads and calls, and only that is declared.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tamias_runtime::options::Options;
use tamias_runtime::types::quote_identifier;
use tamias_runtime::{Error, Result};

use super::Insert;
use super::describe::{table_clauses, table_elements};
use crate::catalog::{Identifier, Object, Path, TableDefinition, View};
use crate::environment::Uses;
use crate::functions::Calls;
use crate::logical::TableReference;

/// An `INSERT` as it was written, and what it meant then.
pub(super) struct InsertText {
    pub(super) text: String,
    pub(super) path: Path,
    pub(super) uses: Uses,
    pub(super) calls: Calls,
}

/// A table's options, for [`PlannerExt::restate`](super::PlannerExt::restate) to have translated.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableUse {
    /// Whether any of the job's `INSERT`s reads the table.
    pub is_read: bool,
    /// Whether any of them writes it.
    pub is_written: bool,
    /// With each `${env:NAME}` replaced.
    pub options: Options,
}

/// See [`PlannerExt::restate`](super::PlannerExt::restate).
pub(super) fn restate(
    inserts: &[Insert],
    translate: impl FnMut(TableUse) -> Result<Options>,
) -> Result<Vec<String>> {
    let uses = inserts.iter().filter_map(|insert| insert.written.as_deref()).map(|written| &written.uses);
    let mut script = Script {
        statements: Vec::new(),
        path: None,
        declared: BTreeMap::new(),
        read: uses.flat_map(|uses| uses.objects.keys().cloned()).collect(),
        written: inserts.iter().filter_map(Insert::table).map(|sink| sink.id.clone()).collect(),
        tables: BTreeMap::new(),
        translate,
    };
    inserts.iter().try_for_each(|insert| script.add(insert))?;
    Ok(script.statements)
}

struct Script<F> {
    statements: Vec<String>,
    /// The current database.
    path: Option<Path>,
    declared: BTreeMap<Identifier, String>,
    /// What the job as a whole reads and writes. One declaration of a table serves for both.
    read: BTreeSet<Identifier>,
    written: BTreeSet<Identifier>,
    /// The tables that have been declared, each with its translated options.
    tables: BTreeMap<Identifier, (Arc<TableDefinition>, Options)>,
    translate: F,
}

impl<F: FnMut(TableUse) -> Result<Options>> Script<F> {
    fn add(&mut self, insert: &Insert) -> Result<()> {
        let (Some(InsertText { text, path, uses, calls }), Some(sink)) =
            (insert.written.as_deref(), insert.table())
        else {
            return Err(Error::unsupported("restating a query whose rows go back to the caller"));
        };
        if let Some(id) = uses.ambiguous.first() {
            return Err(defined_twice(id));
        }
        for (name, declaration) in calls {
            let declaration = declaration.as_deref().ok_or_else(|| {
                Error::unsupported(format!("the program's own function `{name}` on a Flink cluster"))
                    .help("declare it by CREATE FUNCTION, with a Java class or a module of PyFlink's; a Rust function can be a class's stand-in")
            })?;
            self.statements.push(declaration.to_owned());
        }
        for (id, object) in &uses.objects {
            match object {
                Object::Table(table) => self.table(id, table)?,
                Object::View(view) => self.view(id, view, uses.reshaped.contains(id))?,
            }
        }
        self.table(&sink.id, &sink.definition)?;
        uses.hinted.iter().chain([sink]).try_for_each(|table| self.check_hint(table))?;
        self.enter(path);
        self.statements.push(text.clone());
        Ok(())
    }

    fn table(&mut self, id: &Identifier, table: &Arc<TableDefinition>) -> Result<()> {
        if self.tables.get(id).is_some_and(|(declared, _)| Arc::ptr_eq(declared, table)) {
            return Ok(());
        }
        let unhinted =
            TableReference { id: id.clone(), definition: table.clone(), hinted: Options::default() };
        let elements = table_elements(table).join(", ");
        let options = self.options(&unhinted)?;
        self.tables.insert(id.clone(), (table.clone(), options.clone()));
        self.declare(
            id,
            format!(
                "CREATE TEMPORARY TABLE {} ({elements})\n{}",
                id.quoted(),
                table_clauses(table, &options)
            ),
        )
    }

    /// A view's columns go by name, and a `*` would give them by position.
    fn view(&mut self, id: &Identifier, view: &View, is_reshaped: bool) -> Result<()> {
        let (in_query, in_view): (Vec<_>, Vec<_>) = view
            .columns
            .iter()
            .map(|(in_query, in_view)| (quote_identifier(in_query), quote_identifier(in_view)))
            .unzip();
        let names = if in_query == in_view { String::new() } else { format!(" ({})", in_view.join(", ")) };
        let query = match is_reshaped {
            true => format!("SELECT {} FROM ({}\n)", in_query.join(", "), view.query.text),
            false => view.query.text.clone(),
        };
        self.enter(&view.path);
        self.declare(id, format!("CREATE TEMPORARY VIEW {}{names} AS {query}", id.quoted()))
    }

    fn declare(&mut self, id: &Identifier, statement: String) -> Result<()> {
        match self.declared.insert(id.clone(), statement.clone()) {
            None => self.statements.push(statement),
            Some(earlier) if earlier == statement => {}
            Some(_) => return Err(defined_twice(id)),
        }
        Ok(())
    }

    /// A hint stays in its query's text, and Flink lays it over the declared options. So that must give what translating
    /// the hinted table would.
    fn check_hint(&mut self, table: &TableReference) -> Result<()> {
        if table.hinted.is_empty() {
            return Ok(());
        }
        let needed = self.options(table)?;
        let in_table = |error: Error| Err(error.context(format!("in table `{}`", table.id)));
        if let Some((key, _)) = table.hinted.iter().find(|(key, value)| needed.text(key) != Some(value)) {
            return in_table(
                Error::unsupported(format!("this `{key}` in an OPTIONS hint on a Flink cluster"))
                    .help("set it in the table's WITH clause, where it is translated"),
            );
        }
        let mut given = self.tables.get(&table.id).map(|(_, options)| options.clone()).unwrap_or_default();
        given.extend(table.hinted.iter());
        match needed.iter().find(|(key, value)| given.text(key) != Some(value)) {
            None => Ok(()),
            Some((key, _)) => in_table(
                Error::unsupported(format!(
                    "an OPTIONS hint with which a Flink cluster needs another `{key}`"
                ))
                .help("set the hint's options in the table's WITH clause, where they are translated"),
            ),
        }
    }

    fn options(&mut self, table: &TableReference) -> Result<Options> {
        let is_read = self.read.contains(&table.id);
        let is_written = self.written.contains(&table.id);
        let options = table.check_environment().map(|()| table.options());
        options
            .and_then(|options| (self.translate)(TableUse { is_read, is_written, options }))
            .map_err(|error| error.context(format!("in table `{}`", table.id)))
    }

    fn enter(&mut self, path: &Path) {
        if self.path.replace(path.clone()).as_ref() != Some(path) {
            let catalog = quote_identifier(&path.catalog);
            let database = quote_identifier(&path.database);
            self.statements.extend([
                format!("CREATE CATALOG IF NOT EXISTS {catalog} WITH ('type' = 'generic_in_memory')"),
                format!("CREATE DATABASE IF NOT EXISTS {catalog}.{database}"),
                format!("USE {catalog}.{database}"),
            ]);
        }
    }
}

fn defined_twice(id: &Identifier) -> Error {
    Error::unsupported(format!("two definitions of `{id}` in one job on a Flink cluster"))
        .help("give the second another name")
}
