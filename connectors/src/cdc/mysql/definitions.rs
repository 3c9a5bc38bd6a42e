//! The columns of tables as they are at a source's position in the log.
//!
//! These are the tables that the source selects, and any other that it has seen being made in their databases, since a
//! tool that changes a table online makes a copy and later gives that the table's name.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tamias_runtime::Result;

use super::column::{Column, Kind};
use super::ddl::{Alteration, ColumnClause, DEFAULT_CHARSET, Place};
use crate::cdc::database::{Saved, TableId, from_json, to_json};

/// The start of the name under which a definition is saved. Its [`TableId`] follows, as JSON.
const PREFIX: &str = "definition ";

#[derive(Default)]
pub(super) struct Definitions {
    tables: BTreeMap<TableId, Definition>,
    unsaved: BTreeSet<TableId>,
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
        let mut tables = BTreeMap::new();
        for (name, text) in saved {
            // One that has been removed is saved as `null`.
            if let Some(id) = name.strip_prefix(PREFIX)
                && let Some(definition) = from_json(text)?
            {
                tables.insert(from_json(id)?, definition);
            }
        }
        Ok(Self { tables, unsaved: BTreeSet::new() })
    }

    /// Those that have changed since the last call.
    pub(super) fn save(&mut self) -> Vec<(String, String)> {
        let entry = |id: TableId| (format!("{PREFIX}{}", to_json(&id)), to_json(&self.tables.get(&id)));
        std::mem::take(&mut self.unsaved).into_iter().map(entry).collect()
    }

    pub(super) fn get(&self, table: &TableId) -> Option<&Definition> {
        self.tables.get(table)
    }

    /// `None` removes it. Returns what it was.
    pub(super) fn set(&mut self, table: &TableId, definition: Option<Definition>) -> Option<Definition> {
        let before = match definition {
            Some(definition) => self.tables.insert(table.clone(), definition),
            None => Some(self.tables.remove(table)?),
        };
        self.unsaved.insert(table.clone());
        before
    }

    pub(super) fn tables_in(&self, database: &str) -> Vec<TableId> {
        self.tables.keys().filter(|table| table.schema == database).cloned().collect()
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
