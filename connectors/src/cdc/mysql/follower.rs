//! Follows the binary log for one source.

use std::sync::Arc;

use hashbrown::HashMap;
use mysql_common::io::ParseBuf;
use tamias_runtime::{Error, Result};

use super::column::Kind;
use super::definitions::{Definition, Definitions};
use super::events::{Event, Operation, RowsEvent, Transaction};
use super::history::History;
use super::position::{FileOffset, LOG, Position, Unfinished};
use super::row_image::{Layout, RowImage, malformed};
use super::server::Server;
use super::table_map::{Encoding, TableMap, split_names, split_table_number};
use super::{MySql, ddl};
use crate::cdc::binding::Binding;
use crate::cdc::changes::{Change, Changes, Origin};
use crate::cdc::connections::Connections;
use crate::cdc::database::{Database, Follower, LogOffset, TableEvent, TableId, to_json};

/// The server gives a table a new number whenever it opens it again, so the numbers that are known are dropped at times.
const MOST_TABLE_NUMBERS: usize = 50_000;

pub(super) struct BinlogFollower {
    server: Server,
    /// It does not count the transaction that is `open`.
    position: Position,
    definitions: Definitions,
    /// How far this connection has come, which may be before the position.
    reached: FileOffset,
    /// It is `None` between transactions, and in one that is before the position.
    open: Option<OpenTransaction>,
    /// The GTID of the last transaction that has begun is added to the position when that ends.
    last_begun: Option<Transaction>,
    tables: HashMap<u64, MappedTable>,
    last_change_time: Option<i64>,
}

struct OpenTransaction {
    transaction: Transaction,
    /// How many changes of the source's tables it has had so far.
    changes: u64,
    /// How many had been emitted before this connection was made.
    emitted_before: u64,
}

/// What a table's number stands for.
struct MappedTable {
    /// The event that has said so.
    event: Vec<u8>,
    /// It is `None` if the source does not select the table.
    selected: Option<(Layout, Arc<Binding>)>,
}

impl BinlogFollower {
    pub(super) fn new(server: Server, position: Position, definitions: Definitions) -> Self {
        Self {
            server,
            position,
            definitions,
            reached: FileOffset::default(),
            open: None,
            last_begun: None,
            tables: HashMap::new(),
            last_change_time: None,
        }
    }

    fn begin(&mut self, transaction: &Transaction, time: i64) {
        self.last_begun = Some(transaction.clone());
        self.last_change_time = Some(time * 1000);
        self.open = None;
        if self.position.is_after(transaction) {
            return;
        }
        self.position.not_before.take_if(|second| *second <= time);
        let emitted_before = self.position.take_unfinished(transaction);
        self.open = Some(OpenTransaction { transaction: transaction.clone(), changes: 0, emitted_before });
        if self.tables.len() > MOST_TABLE_NUMBERS {
            self.tables.clear();
        }
    }

    fn commit(&mut self, end: FileOffset) {
        self.open = None;
        if let (Some(gtids), Some(Transaction { gtid: Some(gtid), .. })) =
            (&mut self.position.gtids, self.last_begun.take())
        {
            gtids.add(&gtid);
        }
        self.reach(end);
    }

    fn reach(&mut self, offset: FileOffset) {
        self.reached = offset;
        self.position.advance(offset);
    }

    fn map_table(
        &mut self,
        event: &[u8],
        changes: &Changes<MySql>,
        connections: &Connections<MySql>,
    ) -> Result<()> {
        let (number, body) = split_table_number(event).ok_or_else(malformed)?;
        if self.tables.get(&number).is_some_and(|known| known.event == body) {
            return Ok(());
        }
        let (database, name, description) = split_names(body).ok_or_else(malformed)?;
        let table = TableId::new(database, name);
        let mut selected = None;
        if connections.database().selects(&table)? {
            let map = TableMap::parse(description)
                .ok_or_else(|| Error::unsupported(format!("the type of a column of {table}")))?;
            let (layout, names) = self.lay_out(&table, map, changes, connections)?;
            selected = Some((layout, Arc::new(changes.scan.bind(&table, names)?)));
        }
        self.tables.insert(number, MappedTable { event: body.to_vec(), selected });
        Ok(())
    }

    /// Finds the name and the kind of each column of an event.
    fn lay_out(
        &mut self,
        table: &TableId,
        map: TableMap,
        changes: &Changes<MySql>,
        connections: &Connections<MySql>,
    ) -> Result<(Layout, Vec<String>)> {
        let is_mariadb = self.server.is_mariadb();
        let fit = |definition: &Definition| fit(&map, definition, is_mariadb, |name| changes.reads(name));
        let mut columns = self.definitions.get(table).and_then(fit);
        if columns.is_none() {
            let asked = table.clone();
            let current = connections.call(move |connection| connection.define(&asked))?;
            let Some(current) = current else {
                return Err(Error::bad_data(format!(
                    "the log has rows of {table}, whose columns the server does not show"
                ))
                .help(format!(
                    "if the table is still there, {}",
                    self.server.grant("SELECT", &super::connection::quoted(table))
                )));
            };
            columns = fit(&current);
            self.definitions.set(table, Some(Definition { is_from_later: true, ..current }));
        }
        let (names, kinds) = columns.ok_or_else(|| {
            Error::bad_data(format!(
                "the log has rows of {table} from when it had other columns, and does not say which"
            ))
            .help(
                "start the job afresh, from a snapshot or from after the table was altered; \
                 SET GLOBAL binlog_row_metadata = 'FULL' has later logs name their columns",
            )
        })?;
        let whole_suffix = if self.server.is_before_8() { "" } else { ".0" };
        Ok((Layout { wire: map.columns, kinds, whole_suffix }, names))
    }

    fn read_rows(&mut self, event: &RowsEvent, changes: &mut Changes<MySql>) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        let table = self.tables.get(&event.table_number).ok_or_else(|| {
            Error::bad_data("the log has rows that no description of their table precedes")
                .help("start where a transaction starts")
        })?;
        let Some((layout, binding)) = &table.selected else { return Ok(()) };
        if !event.is_whole {
            return Err(Error::bad_data(format!("the log has only some columns of a row of {}", binding.table)).help(
                "a session had another `binlog_row_image`; run SET GLOBAL binlog_row_image = 'FULL', have all clients connect \
                 again, and start the job afresh",
            ));
        }
        let origin = Origin { binding, transaction: &open.transaction, time: event.time * 1000 };
        let mut input = ParseBuf(&event.rows);
        let mut row = RowImage::new(layout);
        let mut new_row = RowImage::new(layout);
        while !input.is_empty() {
            row.read(&mut input).ok_or_else(malformed)?;
            let change = match event.operation {
                Operation::Insert => Some(Change::Insert(&row)),
                Operation::Delete => Some(Change::Delete(&row)),
                Operation::Update => new_row.read(&mut input).map(|()| Change::Update(Some(&row), &new_row)),
                Operation::PartialUpdate => {
                    new_row.read_partial(&mut input, &row).map(|()| Change::Update(Some(&row), &new_row))
                }
            };
            let change = change.ok_or_else(malformed)?;
            if open.changes >= open.emitted_before {
                changes.push(&origin, change)?;
            }
            open.changes += 1;
        }
        Ok(())
    }

    fn apply_statement(
        &mut self,
        sql: &str,
        database: &str,
        changes: &Changes<MySql>,
        connections: &Connections<MySql>,
    ) -> Result<Vec<TableEvent>> {
        let (Some(open), Some(statement)) = (&mut self.open, ddl::parse(sql, database)) else {
            return Ok(Vec::new());
        };
        // A statement counts as a change, so that it is applied once even if a checkpoint comes before its transaction ends.
        open.changes += 1;
        if open.changes <= open.emitted_before {
            return Ok(Vec::new());
        }
        self.tables.clear();
        let is_silent = self.position.not_before.is_some();
        let folds_names = self.server.variable("lower_case_table_names") != "0";
        let mut history = History {
            definitions: &mut self.definitions,
            changes,
            connections,
            folds_names,
            is_silent,
            events: Vec::new(),
        };
        history.apply(statement)?;
        Ok(if is_silent { Vec::new() } else { history.events })
    }
}

impl Follower<MySql> for BinlogFollower {
    fn concerns_tables(event: &Event) -> bool {
        matches!(event, Event::Statement { .. })
    }

    fn follow(
        &mut self,
        event: &Event,
        changes: &mut Changes<MySql>,
        connections: &Connections<MySql>,
    ) -> Result<Vec<TableEvent>> {
        let reads_rows = self.open.is_some() && self.position.not_before.is_none();
        match event {
            Event::FileStart(gtids) => {
                if self.position.gtids.is_none()
                    && self.server.has_gtids()
                    && self.position.offset <= Some(self.reached)
                {
                    self.position.gtids = Some(gtids.clone());
                }
            }
            Event::Begin(transaction, time) => self.begin(transaction, *time),
            Event::TableMap(event) if reads_rows => self.map_table(event, changes, connections)?,
            Event::Rows(rows) if reads_rows => self.read_rows(rows, changes)?,
            Event::TableMap(_) | Event::Rows(_) => {}
            Event::Statement { database, sql } => {
                return self.apply_statement(sql, database, changes, connections);
            }
            Event::Commit(end) => self.commit(*end),
            Event::Reached { offset, is_idle } => {
                self.reach(*offset);
                self.last_change_time.take_if(|_| *is_idle);
            }
        }
        Ok(Vec::new())
    }

    fn reached(&self) -> LogOffset {
        self.server.log_offset(self.reached)
    }

    fn last_change_time(&self) -> Option<i64> {
        self.last_change_time
    }

    fn describe_position(&self) -> String {
        format!("position {} of the binary log number {}", self.reached.byte, self.reached.file)
    }

    fn save(&mut self) -> Vec<(String, String)> {
        let mut position = self.position.clone();
        if let Some(OpenTransaction { transaction, changes, emitted_before }) = &self.open {
            let changes = *changes.max(emitted_before);
            position.unfinished.push(Unfinished {
                start: transaction.start,
                gtid: transaction.gtid.clone(),
                changes,
            });
        }
        let mut parts = self.definitions.save();
        parts.push((LOG.to_owned(), to_json(&position)));
        parts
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
    let column = |(index, wire): (usize, &super::table_map::WireColumn)| {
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
