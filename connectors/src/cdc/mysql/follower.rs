//! Follows the binary log for one source.

use tamias_runtime::Result;

use super::definitions::Definitions;
use super::events::{Event, Transaction};
use super::history::History;
use super::mapped_tables::{MappedTable, MappedTables, Surroundings};
use super::open_transaction::OpenTransaction;
use super::position::{FileOffset, LOG, Position};
use super::server::Server;
use super::{MySql, ddl};
use crate::cdc::changes::Changes;
use crate::cdc::connections::Connections;
use crate::cdc::database::{Follower, LogOffset, TableEvent};
use crate::cdc::saved::to_json;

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
    tables: MappedTables,
    last_change_time: Option<i64>,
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
            tables: MappedTables::default(),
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
        self.open = Some(OpenTransaction::new(transaction.clone(), emitted_before));
        self.tables.trim();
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
        self.definitions.reach(offset);
    }

    /// Follows an event that has rows of the open transaction, or says what becomes of those.
    fn follow_rows(
        &mut self,
        event: &Event,
        changes: &mut Changes<MySql>,
        connections: &Connections<MySql>,
    ) -> Result<()> {
        let Some(open) = self.open.as_mut().filter(|_| self.position.not_before.is_none()) else {
            return Ok(());
        };
        match event {
            Event::TableMap(event) => {
                self.tables.add(
                    event,
                    Surroundings {
                        server: &self.server,
                        definitions: &mut self.definitions,
                        changes,
                        connections,
                    },
                )?;
            }
            Event::Rows(rows) => match self.tables.get(rows.table_number)? {
                MappedTable::NotSelected => {}
                MappedTable::Selected(table) => open.add_rows(table, rows, changes)?,
                MappedTable::Unreadable(table, _) if changes.is_unread(table) => {
                    changes.leave_out(table, &open.transaction)
                }
                MappedTable::Unreadable(_, error) => return Err(error.clone()),
            },
            Event::Savepoint(name) => open.add_savepoint(name),
            Event::RollBack(savepoint) => open.roll_back(savepoint.as_deref(), changes)?,
            _ => {}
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
        if !open.count_statement() {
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
            Event::TableMap(_) | Event::Rows(_) | Event::Savepoint(_) | Event::RollBack(_) => {
                self.follow_rows(event, changes, connections)?
            }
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
        position.unfinished.extend(self.open.as_ref().map(OpenTransaction::unfinished));
        let mut parts = self.definitions.tables.save();
        parts.push((LOG.to_owned(), to_json(&position)));
        parts
    }
}
