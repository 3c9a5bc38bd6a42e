//! What the numbers stand for by which the log's rows name their tables.

use std::sync::Arc;

use hashbrown::HashMap;
use tamias_runtime::{Error, Result};

use super::MySql;
use super::column::Kind;
use super::connection::quoted;
use super::definitions::{Definition, Definitions};
use super::row_image::{Layout, malformed};
use super::server::Server;
use super::table_map::{Encoding, TableMap, WireColumn, split_names, split_table_number};
use crate::cdc::binding::Binding;
use crate::cdc::changes::Changes;
use crate::cdc::connections::Connections;
use crate::cdc::database::{Database, TableId};

/// The server gives a table a new number whenever it opens it again, so the numbers that are known are dropped at times.
const MOST_NUMBERS: usize = 50_000;

/// For each number, the event that has given it and what that says.
#[derive(Default)]
pub(super) struct MappedTables(HashMap<u64, (Vec<u8>, MappedTable)>);

pub(super) enum MappedTable {
    NotSelected,
    Selected(Arc<SelectedTable>),
    /// Its columns are not known, for this reason. That does not matter while its snapshot has not begun.
    Unreadable(TableId, Error),
}

pub(super) struct SelectedTable {
    pub(super) layout: Layout,
    pub(super) binding: Arc<Binding>,
    /// The name under which a position counts its changes.
    pub(super) label: Arc<str>,
}

/// What it takes to find the columns of a table.
pub(super) struct Surroundings<'a> {
    pub(super) server: &'a Server,
    pub(super) definitions: &'a mut Definitions,
    pub(super) changes: &'a Changes<MySql>,
    pub(super) connections: &'a Connections<MySql>,
}

impl MappedTables {
    pub(super) fn add(&mut self, event: &[u8], mut surroundings: Surroundings<'_>) -> Result<()> {
        let (number, body) = split_table_number(event).ok_or_else(malformed)?;
        if self.0.get(&number).is_some_and(|(known, _)| known == body) {
            return Ok(());
        }
        let (database, name, description) = split_names(body).ok_or_else(malformed)?;
        let table = TableId::new(database, name);
        let mut mapped = MappedTable::NotSelected;
        if surroundings.connections.database().selects(&table)? {
            let map = TableMap::parse(description)
                .ok_or_else(|| Error::unsupported(format!("the type of a column of {table}")))?;
            mapped = surroundings.lay_out(table, map)?;
        }
        self.0.insert(number, (body.to_vec(), mapped));
        Ok(())
    }

    pub(super) fn get(&self, number: u64) -> Result<&MappedTable> {
        self.0.get(&number).map(|(_, table)| table).ok_or_else(|| {
            Error::bad_data("the log has rows that no description of their table precedes")
                .help("start where a transaction starts")
        })
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Keeps its memory bounded. No transaction may be open.
    pub(super) fn trim(&mut self) {
        if self.0.len() > MOST_NUMBERS {
            self.clear();
        }
    }
}

impl Surroundings<'_> {
    /// Finds the name and the kind of each column of an event.
    fn lay_out(&mut self, table: TableId, map: TableMap) -> Result<MappedTable> {
        let Self { server, definitions, changes, connections } = self;
        let fit =
            |definition: &Definition| fit(&map, definition, server.is_mariadb(), |name| changes.reads(name));
        if definitions.get(&table).and_then(fit).is_none() {
            definitions.ask(&table, connections)?;
        }
        let error = match definitions.get(&table).map(fit) {
            Some(Some((names, kinds))) => {
                let whole_suffix = if server.is_before_8() { "" } else { ".0" };
                return Ok(MappedTable::Selected(Arc::new(SelectedTable {
                    layout: Layout { wire: map.columns, kinds, whole_suffix },
                    binding: Arc::new(changes.scan.bind(&table, names)?),
                    label: quoted(&table).into(),
                })));
            }
            Some(None) => Error::bad_data(format!(
                "the log has rows of {table} from when it had other columns, and does not say which"
            ))
            .help(
                "start the job afresh, from a snapshot or from after the table was altered; \
                 SET GLOBAL binlog_row_metadata = 'FULL' has later logs name their columns",
            ),
            None => Error::bad_data(format!(
                "the log has rows of {table}, whose columns the server does not show"
            ))
            .help(format!("if the table is still there, {}", server.grant("SELECT", &quoted(&table)))),
        };
        Ok(MappedTable::Unreadable(table, error))
    }
}

/// The names and the kinds of an event's columns, if it can be of a table with this definition.
fn fit(
    map: &TableMap,
    definition: &Definition,
    is_mariadb: bool,
    is_read: impl Fn(&str) -> bool,
) -> Option<(Vec<String>, Vec<Kind>)> {
    if map.names.is_none() && map.columns.len() < definition.columns.len() {
        return None;
    }
    let column = |(index, wire): (usize, &WireColumn)| {
        let name = map.names.as_ref().map(|names| &names[index]);
        let defined = name.map_or(definition.columns.get(index), |name| definition.column(name));
        match (defined, name) {
            (Some(column), _) if wire.encoding.fits(&column.kind) => {
                Some((column.name.clone(), column.kind.clone()))
            }
            (_, Some(name)) if !is_read(name) => Some((name.clone(), Kind::Binary)),
            // MariaDB has a hidden column for the hash of each long unique key.
            (None, None) if is_mariadb && wire.encoding == Encoding::Integer(8) => {
                Some((String::new(), Kind::Unsigned))
            }
            _ => None,
        }
    };
    map.columns.iter().enumerate().map(column).collect()
}
