//! Follows the messages of a slot for one source.

use std::sync::Arc;

use hashbrown::HashMap;
use tamias_runtime::Result;

use super::Postgres;
use super::known_tables::KnownTables;
use super::message::{Lsn, Message, Relation};
use super::position::{LOG, Position};
use super::stream::Confirmable;
use super::table::{Table, Transaction};
use crate::cdc::changes::Changes;
use crate::cdc::connections::Connections;
use crate::cdc::database::{Database, Follower, LogOffset, TableEvent};
use crate::cdc::saved::to_json;

pub(super) struct WalFollower {
    position: Position,
    known: KnownTables,
    confirmable: Arc<Confirmable>,
    /// How far this connection has come, which may be before the position.
    reached: Lsn,
    /// It is `None` between transactions, and in one that is before the position.
    open: Option<OpenTransaction>,
    /// The tables that the source selects, by their OIDs.
    tables: HashMap<u32, Table>,
    /// The last message, if it was of this kind.
    last_relation: Option<Relation>,
    last_change_time: Option<i64>,
}

struct OpenTransaction {
    transaction: Transaction,
    commit: Lsn,
    /// How many changes it has had so far.
    changes: u64,
}

impl WalFollower {
    pub(super) fn new(position: Position, known: KnownTables, confirmable: &Arc<Confirmable>) -> Self {
        Self {
            position,
            known,
            confirmable: confirmable.clone(),
            reached: Lsn(0),
            open: None,
            tables: HashMap::new(),
            last_relation: None,
            last_change_time: None,
        }
    }

    fn reach(&mut self, lsn: Lsn) {
        self.reached = self.reached.max(lsn);
        self.position.lsn = self.position.lsn.max(lsn);
        self.position.unfinished.take_if(|(commit, _)| *commit < lsn);
        self.confirmable.pass(self.position.lsn);
    }

    /// Counts a change, and gives its transaction if it is yet to be emitted.
    fn count_change(&mut self) -> Option<Transaction> {
        let open = self.open.as_mut()?;
        open.changes += 1;
        if self.position.unfinished.is_some_and(|emitted| emitted >= (open.commit, open.changes)) {
            return None;
        }
        self.position.unfinished = Some((open.commit, open.changes));
        Some(open.transaction)
    }

    fn describe(
        &mut self,
        relation: &Relation,
        changes: &Changes<Postgres>,
        database: &Postgres,
    ) -> Result<Vec<TableEvent>> {
        let before = self.tables.remove(&relation.oid);
        let name = match self.known.name_of(relation.oid) {
            _ if !database.selects(&relation.table)? => return Ok(Vec::new()),
            Some(name) => name,
            // Another table of a known name is left for the next connection, which finds it in the catalog.
            None if self.known.tables.get(&relation.table).is_some() => return Ok(Vec::new()),
            None => &relation.table,
        };
        let binding = Arc::new(changes.scan.bind(name, relation.names.clone())?);
        let is_altered = before.as_ref().is_some_and(|before| !before.has_columns_of(relation));
        self.tables.insert(relation.oid, Table::new(relation, binding, before));
        Ok(Vec::from_iter(is_altered.then(|| TableEvent::Altered(name.clone()))))
    }
}

impl Follower<Postgres> for WalFollower {
    fn concerns_tables(message: &Message) -> bool {
        matches!(message, Message::Relation(_) | Message::Truncate(_))
    }

    fn follow(
        &mut self,
        message: &Message,
        changes: &mut Changes<Postgres>,
        connections: &Connections<Postgres>,
    ) -> Result<Vec<TableEvent>> {
        let last_relation = self.last_relation.take();
        match *message {
            Message::Begin { transaction: number, commit, time } => {
                self.last_change_time = Some(time);
                let open = OpenTransaction { transaction: Transaction { number, time }, commit, changes: 0 };
                self.open = (commit >= self.position.lsn).then_some(open);
            }
            Message::Commit(end) => {
                self.open = None;
                self.reach(end);
            }
            Message::Reached(lsn) => {
                self.last_change_time = None;
                self.reach(lsn);
            }
            Message::Relation(ref relation) => {
                self.last_relation = Some(relation.clone());
                return self.describe(relation, changes, connections.database());
            }
            Message::Change { relation, operation, ref rows } => {
                let transaction = self.count_change();
                let Some(table) = self.tables.get_mut(&relation) else { return Ok(Vec::new()) };
                if let Some(partition) = last_relation.filter(|last| last.oid != relation) {
                    table.note_partition(partition, &changes.scan);
                }
                if let Some(transaction) = transaction {
                    table.read_change(operation, rows, transaction, changes, connections)?;
                }
            }
            Message::Truncate(ref relations) if self.count_change().is_some() => {
                let tables = relations.iter().filter_map(|oid| self.tables.get(oid));
                return Ok(tables.map(|table| TableEvent::Truncated(table.name().clone())).collect());
            }
            Message::Truncate(_) => {}
        }
        Ok(Vec::new())
    }

    fn reached(&self) -> LogOffset {
        LogOffset { byte: self.reached.0, ..LogOffset::default() }
    }

    fn last_change_time(&self) -> Option<i64> {
        self.last_change_time
    }

    fn describe_position(&self) -> String {
        format!("position {} of the slot `{}`", self.position.lsn, self.position.slot)
    }

    fn save(&mut self) -> Vec<(String, String)> {
        let mut parts = self.known.tables.save();
        parts.push((LOG.to_owned(), to_json(&self.position)));
        parts
    }
}
