//! Applies the statements of the log to a source's [`Definitions`], and says what they have done to its tables.

use tamias_runtime::{Error, Result};

use super::MySql;
use super::column::Kind;
use super::ddl::{Alteration, DEFAULT_CHARSET, Statement, TableBody};
use super::definitions::{Definition, Definitions};
use crate::cdc::changes::Changes;
use crate::cdc::connections::Connections;
use crate::cdc::database::{Database, TableEvent, TableId};

pub(super) struct History<'a> {
    pub(super) definitions: &'a mut Definitions,
    pub(super) changes: &'a Changes<MySql>,
    pub(super) connections: &'a Connections<MySql>,
    /// Whether the server keeps the names of tables in lower case, however a statement spells them.
    pub(super) folds_names: bool,
    /// Whether the statement is from before the source's start, and so changes only definitions.
    pub(super) is_silent: bool,
    pub(super) events: Vec<TableEvent>,
}

impl History<'_> {
    pub(super) fn apply(&mut self, statement: Statement) -> Result<()> {
        match statement {
            Statement::Create { table, if_not_exists, body } => {
                self.create(self.folded(table), if_not_exists, body)?
            }
            Statement::Alter { table, alterations } => self.alter(self.folded(table), &alterations)?,
            Statement::Rename(pairs) => self.rename(pairs)?,
            Statement::Drop(tables) => self.drop_tables(tables)?,
            Statement::DropDatabase(name) => {
                let name = if self.folds_names { name.to_lowercase() } else { name };
                self.drop_tables(self.definitions.tables.tables_where(|table, _| table.schema == name))?;
            }
            Statement::Truncate(table) => self.tell(self.folded(table), TableEvent::Truncated)?,
            Statement::ChangeRows(tables) => {
                for table in tables.into_iter().map(|table| self.folded(table)) {
                    if !self.is_silent && self.definitions.get(&table).is_some() && self.selects(&table)? {
                        return Err(Error::bad_data(format!("the log has a statement that changes {table}, in place of its rows")).help(
                            "a session had another `binlog_format`; run SET GLOBAL binlog_format = 'ROW', have all clients \
                             connect again, and start the job afresh",
                        ));
                    }
                }
            }
            Statement::RollBackPrepared => {
                self.warn("a prepared XA transaction has been rolled back. Any changes that it made to the table stay in the results");
            }
        }
        Ok(())
    }

    fn create(&mut self, table: TableId, if_not_exists: bool, body: Option<TableBody>) -> Result<()> {
        // The server logs the statement even if the table was there.
        if !self.connections.database().selects_database(&table.schema)?
            || (if_not_exists && self.definitions.get(&table).is_some())
        {
            return Ok(());
        }
        let definition = match body {
            Some(TableBody::Like(model)) => self.definitions.get(&self.folded(model)).cloned(),
            Some(TableBody::Columns { columns, charset }) => {
                let schema = table.schema.clone();
                let charset = match charset.filter(|charset| charset != DEFAULT_CHARSET) {
                    Some(charset) => charset,
                    None => {
                        self.connections.call(move |connection| connection.charset_of_database(&schema))?
                    }
                };
                Some(Definition::of_clauses(&columns, charset))
            }
            None => None,
        };
        self.define(&table, definition)?;
        self.tell(table, TableEvent::Created)
    }

    fn alter(&mut self, table: TableId, alterations: &[Alteration]) -> Result<()> {
        let is_selected = self.selects(&table)?;
        let changes_columns = |alteration: &Alteration| {
            !matches!(
                alteration,
                Alteration::RenameTo(_) | Alteration::TruncatePartition | Alteration::MoveRows
            )
        };
        if let Some(before) =
            self.definitions.get(&table).cloned().filter(|_| alterations.iter().any(changes_columns))
        {
            // A definition from later already has what the statement does.
            let after = before.altered(alterations).filter(|_| !before.is_from_later);
            match &after {
                Some(after) if is_selected => self.warn_of_rounding(&table, &before, after),
                None if before.is_from_later && self.changes.progress.has_given_rows(&table) => self.warn(&format!(
                    "{table} has been altered, and its earlier changes were read by the columns that it had later. If \
                     a column that is read has changed its place, its sign, its character set or its labels, start the job afresh from a snapshot"
                )),
                _ => {}
            }
            self.define(&table, after)?;
        }
        self.tell(table.clone(), TableEvent::Altered)?;
        for alteration in alterations {
            match alteration {
                Alteration::TruncatePartition => self.tell(table.clone(), TableEvent::Truncated)?,
                Alteration::MoveRows if is_selected => self.warn(&format!(
                    "a partition or the tablespace of {table} has been dropped or replaced. The results keep its old rows, and get no new ones"
                )),
                Alteration::RenameTo(new) => self.rename(vec![(table.clone(), new.clone())])?,
                _ => {}
            }
        }
        Ok(())
    }

    fn rename(&mut self, pairs: Vec<(TableId, TableId)>) -> Result<()> {
        let pairs: Vec<_> =
            pairs.into_iter().map(|(from, to)| (self.folded(from), self.folded(to))).collect();
        let before: Vec<_> = pairs.iter().map(|(_, to)| self.definitions.get(to).cloned()).collect();
        for (index, (from, to)) in pairs.iter().enumerate() {
            let definition = self.definitions.set(from, None);
            if let (Some(before), Some(after), true) = (&before[index], &definition, self.selects(to)?) {
                self.warn_of_rounding(to, before, after);
            }
            self.define(to, definition)?;
            let to = self.selects(to)?.then(|| to.clone());
            // A table that makes way for a copy of itself has been replaced, and its rows are still those of its name.
            let is_replaced = to.is_none() && pairs[index + 1..].iter().any(|(_, later)| later == from);
            let from = (!is_replaced && self.selects(from)?).then(|| from.clone());
            if from.is_some() || to.is_some() {
                self.events.push(TableEvent::Renamed { from, to });
            }
        }
        Ok(())
    }

    fn drop_tables(&mut self, tables: Vec<TableId>) -> Result<()> {
        for table in tables {
            let table = self.folded(table);
            if self.definitions.set(&table, None).is_some() || self.changes.progress.has_given_rows(&table) {
                self.tell(table, TableEvent::Dropped)?;
            }
        }
        Ok(())
    }

    /// The server is asked for a definition that is needed and not known, before the table changes again.
    fn define(&mut self, table: &TableId, definition: Option<Definition>) -> Result<()> {
        if definition.is_none() && self.selects(table)? {
            return self.definitions.ask(table, self.connections);
        }
        self.definitions.set(table, definition);
        Ok(())
    }

    /// A new type may change the values that a column has, of which the log says nothing.
    fn warn_of_rounding(&self, table: &TableId, before: &Definition, after: &Definition) {
        for old in before.columns.iter().filter(|column| self.changes.reads(&column.name)) {
            if after.column(&old.name).is_some_and(|new| !keeps_values(&old.kind, &new.kind)) {
                self.warn(&format!(
                    "the column `{}` of {table} has a new type. If that has changed its values, the results keep the old ones",
                    old.name
                ));
            }
        }
    }

    fn tell(&mut self, table: TableId, event: fn(TableId) -> TableEvent) -> Result<()> {
        if self.selects(&table)? {
            self.events.push(event(table));
        }
        Ok(())
    }

    fn warn(&self, text: &str) {
        if !self.is_silent {
            self.changes.scan.warn(text);
        }
    }

    fn selects(&self, table: &TableId) -> Result<bool> {
        self.connections.database().selects(table)
    }

    fn folded(&self, table: TableId) -> TableId {
        match self.folds_names {
            true => TableId { schema: table.schema.to_lowercase(), name: table.name.to_lowercase() },
            false => table,
        }
    }
}

fn keeps_values(old: &Kind, new: &Kind) -> bool {
    match (old, new) {
        (Kind::Decimal(old), Kind::Decimal(new))
        | (Kind::Time(old), Kind::Time(new))
        | (Kind::DateTime(old), Kind::DateTime(new))
        | (Kind::Timestamp(old), Kind::Timestamp(new)) => old <= new,
        (Kind::Signed | Kind::Unsigned, Kind::Signed | Kind::Unsigned | Kind::Decimal(_))
        | (Kind::Text(_) | Kind::Enum(_), Kind::Text(_) | Kind::Enum(_))
        | (Kind::Set(_), Kind::Set(_)) => true,
        _ => old == new,
    }
}
