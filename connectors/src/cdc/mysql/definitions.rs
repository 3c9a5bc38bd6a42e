//! The columns of tables as they are at a source's position in the log.
//!
//! These are the tables that the source selects, and any other that it has seen being made in their databases, since a
//! tool that changes a table online makes a copy and later gives that the table's name.

use serde::{Deserialize, Serialize};
use tamias_runtime::Result;

use super::MySql;
use super::column::{Column, Kind};
use super::ddl::{Alteration, ColumnClause, DEFAULT_CHARSET, Place};
use super::position::FileOffset;
use crate::cdc::connections::Connections;
use crate::cdc::database::TableId;
use crate::cdc::saved::{Saved, SavedTables};

pub(super) struct Definitions {
    pub(super) tables: SavedTables<Definition>,
    /// Where the log ended when a definition was last asked of the server. From there on, none is from later.
    pub(super) asked_at: Option<FileOffset>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Definition {
    pub(super) columns: Vec<ColumnDefinition>,
    /// That of the text columns that name none.
    pub(super) charset: String,
    /// Whether it is what the server had at a later time than the position.
    pub(super) is_from_later: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ColumnDefinition {
    pub(super) name: String,
    pub(super) kind: Kind,
}

impl Definitions {
    pub(super) fn restore(saved: &Saved) -> Result<Self> {
        Ok(Self { tables: SavedTables::restore("definition ", saved)?, asked_at: None })
    }

    pub(super) fn get(&self, table: &TableId) -> Option<&Definition> {
        self.tables.get(table)
    }

    /// `None` removes it. Returns what it was.
    pub(super) fn set(&mut self, table: &TableId, definition: Option<Definition>) -> Option<Definition> {
        let before = self.tables.remove(table);
        if let Some(definition) = definition {
            self.tables.insert(table.clone(), definition);
        }
        before
    }

    /// Takes the definition that the server has now, or none if it has no such table.
    pub(super) fn ask(&mut self, table: &TableId, connections: &Connections<MySql>) -> Result<()> {
        let asked = table.clone();
        let (current, end) =
            connections.call(move |connection| Ok((connection.define(&asked)?, connection.end_of_log()?)))?;
        self.set(table, current.map(|current| Definition { is_from_later: true, ..current }));
        self.asked_at = Some(end);
        Ok(())
    }

    /// Notes that the log has been followed up to `offset`.
    pub(super) fn reach(&mut self, offset: FileOffset) {
        if self.asked_at.take_if(|end| *end <= offset).is_none() {
            return;
        }
        for table in self.tables.tables_where(|_, definition| definition.is_from_later) {
            if let Some(definition) = self.tables.get_mut(&table) {
                definition.is_from_later = false;
            }
        }
    }
}

impl Definition {
    pub(super) fn of_columns(columns: &[Column], charset: String) -> Self {
        let define =
            |column: &Column| ColumnDefinition { name: column.name.clone(), kind: column.kind.clone() };
        Self { columns: columns.iter().map(define).collect(), charset, is_from_later: false }
    }

    pub(super) fn of_clauses(columns: &[ColumnClause], charset: String) -> Self {
        let columns = columns.iter().map(|column| define(column, &charset)).collect();
        Self { columns, charset, is_from_later: false }
    }

    pub(super) fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.position(name).map(|position| &self.columns[position])
    }

    /// The definition after one `ALTER TABLE`, unless that does not fit this one.
    ///
    /// As in the server, the old names are those from before the statement, and places are named as after it.
    pub(super) fn altered(&self, alterations: &[Alteration]) -> Option<Self> {
        let mut altered = self.clone();
        let mut is_converted = false;
        for alteration in alterations {
            match alteration {
                Alteration::Unknown => return None,
                Alteration::DefaultCharset(charset) | Alteration::ConvertTo(charset) => {
                    altered.charset = Some(charset.clone()).filter(|charset| charset != DEFAULT_CHARSET)?;
                    is_converted |= matches!(alteration, Alteration::ConvertTo(_));
                }
                _ => {}
            }
        }
        let charset = altered.charset.clone();
        altered.columns = self
            .columns
            .iter()
            .filter_map(|column| altered_in_place(column, alterations, &charset))
            .collect();
        for alteration in alterations {
            match alteration {
                Alteration::Add { column, if_not_exists } => match altered.position(&column.name) {
                    Some(_) if *if_not_exists => {}
                    Some(_) => return None,
                    None => altered.insert(column)?,
                },
                Alteration::Change { old_name, column }
                    if column.place.is_some() && self.position(old_name).is_some() =>
                {
                    altered.columns.remove(altered.position(&column.name)?);
                    altered.insert(column)?;
                }
                _ => {}
            }
        }
        for column in
            altered.columns.iter_mut().filter(|column| is_converted && matches!(column.kind, Kind::Text(_)))
        {
            column.kind = Kind::text(&charset);
        }
        Some(altered)
    }

    fn insert(&mut self, column: &ColumnClause) -> Option<()> {
        let position = match &column.place {
            None => self.columns.len(),
            Some(Place::First) => 0,
            Some(Place::After(name)) => self.position(name)? + 1,
        };
        self.columns.insert(position, define(column, &self.charset));
        Some(())
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| is_same_name(&column.name, name))
    }
}

/// What becomes of a column that is there before the statement, or `None` if it is dropped.
fn altered_in_place(
    old: &ColumnDefinition,
    alterations: &[Alteration],
    charset: &str,
) -> Option<ColumnDefinition> {
    for alteration in alterations {
        match alteration {
            Alteration::Drop(name) if is_same_name(name, &old.name) => return None,
            Alteration::Change { old_name, column } if is_same_name(old_name, &old.name) => {
                return Some(define(column, charset));
            }
            Alteration::RenameColumn { old_name, new_name } if is_same_name(old_name, &old.name) => {
                return Some(ColumnDefinition { name: new_name.clone(), kind: old.kind.clone() });
            }
            _ => {}
        }
    }
    Some(old.clone())
}

fn define(column: &ColumnClause, table_charset: &str) -> ColumnDefinition {
    let kind = match &column.kind {
        Kind::Text(charset) if charset == DEFAULT_CHARSET => Kind::text(table_charset),
        other => other.clone(),
    };
    ColumnDefinition { name: column.name.clone(), kind }
}

fn is_same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}
