//! The keys by which a snapshot is cut into chunks, and their order.
//!
//! A key is the text of its columns' values, with [`SEPARATOR`] between them. Each database chooses that text, such that
//! equal values have equal text in a query and in the log. Only integers are ever ordered here. The server orders
//! everything else, since no other code has its collations.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tamias_runtime::{Error, Result};

use super::connections::Connections;
use super::database::{Connection, Database, RemoteColumn, RemoteRow, RemoteTable};

/// No part of a key contains it.
pub(super) const SEPARATOR: char = '\0';

/// The most keys that one query compares.
const KEYS_IN_A_QUERY: usize = 1000;

/// A column of a key. A frontier means the same only while all of this stays the same.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct KeyColumn {
    pub(super) name: String,
    pub(super) order: KeyOrder,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum KeyOrder {
    Integer,
    /// The server's order for a type and a collation, which the text names.
    OfServer(String),
}

/// The keys of a batch's rows.
#[derive(Default)]
pub(super) struct Keys {
    text: String,
    ends: Vec<usize>,
}

impl Keys {
    /// Adds the key that the `columns` of `row` make.
    pub(super) fn push(&mut self, row: &dyn RemoteRow, columns: &[usize]) -> Result<()> {
        write_key(row, columns, &mut self.text)?;
        self.ends.push(self.text.len());
        Ok(())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        [0].iter().chain(&self.ends).tuple_windows().map(|(&start, &end)| &self.text[start..end])
    }
}

pub(super) fn write_key(row: &dyn RemoteRow, columns: &[usize], key: &mut String) -> Result<()> {
    for (index, &column) in columns.iter().enumerate() {
        if index > 0 {
            key.push(SEPARATOR);
        }
        row.write_key_part(column, key)?;
    }
    Ok(())
}

/// Whether each of the `keys` of `table` comes before `bound` or is equal to it.
pub(super) fn are_at_most<D: Database>(
    table: &Arc<RemoteTable<D::Column>>,
    keys: &[&str],
    bound: &str,
    connections: &Connections<D>,
) -> Result<Vec<bool>> {
    if table.key_columns().all(|column| column.as_key().order == KeyOrder::Integer) {
        let bound = integers(bound)?;
        return keys.iter().map(|key| Ok(integers(key)? <= bound)).collect();
    }
    let mut verdicts = hashbrown::HashMap::new();
    for group in &keys.iter().copied().unique().chunks(KEYS_IN_A_QUERY) {
        let group = group.collect_vec();
        let asked = group.iter().map(|&key| key.to_owned()).collect_vec();
        let table = table.clone();
        let bound = bound.to_owned();
        let answers = connections.call(move |connection| connection.are_at_most(&table, &asked, &bound))?;
        if answers.len() != group.len() {
            return Err(Error::internal("the server has not compared all keys"));
        }
        verdicts.extend(group.into_iter().zip(answers));
    }
    Ok(keys.iter().map(|key| verdicts[key]).collect())
}

fn integers(key: &str) -> Result<Vec<i128>> {
    key.split(SEPARATOR).map(str::parse).try_collect().map_err(|_| key_has_changed())
}

pub(super) fn key_has_changed() -> Error {
    Error::bad_data("the table's key has changed while its snapshot was being read")
        .help("start the job afresh: run it once with -Dtamias.checkpointing.start-afresh=true")
}
