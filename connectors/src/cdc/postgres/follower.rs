//! Follows the messages of a slot for one source.

use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tamias_runtime::{Error, Result};

use super::Postgres;
use super::column::{Kind, PrintedRow};
use super::connection::quoted;
use super::message::{Lsn, Message, Operation, Relation, Tuple, malformed};
use super::stream::Confirmable;
use crate::cdc::binding::Binding;
use crate::cdc::changes::{Change, Changes, Origin};
use crate::cdc::connections::Connections;
use crate::cdc::database::{Database, Follower, LogOffset, TableEvent, TableId, to_json};

/// The name under which the position is saved.
pub(super) const LOG: &str = "log";

/// The transactions whose commits start before `lsn` have been emitted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Position {
    /// The identifier of the cluster, which its standbys share.
    pub(super) system: String,
    pub(super) slot: String,
    pub(super) publication: String,
    pub(super) lsn: Lsn,
    /// The start of the commit of a transaction, and how many of its changes to the source's tables have been emitted.
    pub(super) unfinished: Option<(Lsn, u64)>,
}

pub(super) struct WalFollower {
    position: Position,
    confirmable: Arc<Confirmable>,
    /// How far this connection has come, which may be before the position.
    reached: Lsn,
    /// It is `None` between transactions, and in one that is before the position.
    open: Option<OpenTransaction>,
    /// The tables that the source selects, by their OIDs.
    tables: HashMap<u32, Table>,
    last_change_time: Option<i64>,
}

struct OpenTransaction {
    number: u32,
    commit: Lsn,
    time: i64,
    /// How many changes of the source's tables it has had so far.
    changes: u64,
}

struct Table {
    binding: Arc<Binding>,
    kinds: Vec<Kind>,
    identity: Vec<usize>,
}

impl WalFollower {
    pub(super) fn new(position: Position, confirmable: &Arc<Confirmable>) -> Self {
        Self {
            position,
            confirmable: confirmable.clone(),
            reached: Lsn(0),
            open: None,
            tables: HashMap::new(),
            last_change_time: None,
        }
    }

    fn reach(&mut self, lsn: Lsn) {
        self.reached = self.reached.max(lsn);
        self.position.lsn = self.position.lsn.max(lsn);
        self.position.unfinished.take_if(|(commit, _)| *commit < lsn);
        self.confirmable.pass(self.position.lsn);
    }

    /// Counts a change of the open transaction, and returns whether it is yet to be emitted.
    fn count_change(&mut self) -> bool {
        let Some(open) = &mut self.open else { return false };
        open.changes += 1;
        let is_new = self.position.unfinished.is_none_or(|emitted| emitted < (open.commit, open.changes));
        if is_new {
            self.position.unfinished = Some((open.commit, open.changes));
        }
        is_new
    }

    fn describe(
        &mut self,
        relation: &Relation,
        changes: &Changes<Postgres>,
        database: &Postgres,
    ) -> Result<Vec<TableEvent>> {
        let Relation { oid, table, names, kinds, identity } = relation;
        let before = self.tables.remove(oid);
        let is_selected = database.selects(table)?;
        let event = match &before {
            Some(before) if before.binding.table != *table => Some(TableEvent::Renamed {
                from: Some(before.binding.table.clone()),
                to: is_selected.then(|| table.clone()),
            }),
            Some(before) if (&before.binding.remote_names, &before.kinds) != (names, kinds) => {
                Some(TableEvent::Altered(table.clone()))
            }
            _ => None,
        };
        if is_selected {
            let binding = Arc::new(changes.scan.bind(table, names.clone())?);
            self.tables.insert(*oid, Table { binding, kinds: kinds.clone(), identity: identity.clone() });
        }
        Ok(event.filter(|_| self.open.is_some()).into_iter().collect())
    }

    fn read_change(
        &self,
        table: &Table,
        operation: Operation,
        mut input: &[u8],
        changes: &mut Changes<Postgres>,
        connections: &Connections<Postgres>,
    ) -> Result<()> {
        let Some(open) = &self.open else { return Ok(()) };
        let mut next_tuple = || Tuple::parse(&mut input, table.kinds.len()).ok_or_else(malformed);
        let first = next_tuple()?;
        let (old, mut new) = match operation {
            Operation::Update if first.tag != b'N' => (Some(first), Some(next_tuple()?)),
            Operation::Delete => (Some(first), None),
            _ => (None, Some(first)),
        };
        let has_whole_old_row = old.as_ref().is_some_and(|old| old.tag == b'O');
        if operation != Operation::Insert && !has_whole_old_row && !changes.scan.options.is_upsert {
            return Err(lacks_old_rows(&table.binding.table, "; then start the job afresh"));
        }
        let fetched;
        if let Some(new) = &mut new {
            new.unchanged.retain(|&column| {
                let known = old.as_ref().and_then(|old| old.values[column]);
                new.values[column] = known;
                known.is_none() && table.binding.sources.contains(&Some(column))
            });
            fetched = fetch_unchanged(table, new, connections)?;
            for (&column, value) in new.unchanged.iter().zip(&fetched) {
                new.values[column] = value.as_deref();
            }
        }
        let [old, new] = [&old, &new].map(|tuple| {
            tuple.as_ref().map(|tuple| PrintedRow { kinds: &table.kinds, values: &tuple.values })
        });
        let change = match (&old, &new) {
            (Some(old), Some(new)) => Change::Update(Some(old), new),
            (None, Some(new)) if operation == Operation::Update => Change::Update(None, new),
            (None, Some(new)) => Change::Insert(new),
            (Some(old), None) => Change::Delete(old),
            (None, None) => return Ok(()),
        };
        changes.push(&Origin { binding: &table.binding, transaction: &open.number, time: open.time }, change)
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
        match *message {
            Message::Begin { transaction: number, commit, time } => {
                self.last_change_time = Some(time);
                self.open = (commit >= self.position.lsn).then_some(OpenTransaction {
                    number,
                    commit,
                    time,
                    changes: 0,
                });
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
                return self.describe(relation, changes, connections.database());
            }
            Message::Change { relation, operation, ref rows } => {
                if self.tables.contains_key(&relation) && self.count_change() {
                    self.read_change(&self.tables[&relation], operation, rows, changes, connections)?;
                }
            }
            Message::Truncate(ref relations) => {
                let tables = relations.iter().filter_map(|oid| self.tables.get(oid));
                let events: Vec<_> =
                    tables.map(|table| TableEvent::Truncated(table.binding.table.clone())).collect();
                if !events.is_empty() && self.count_change() {
                    return Ok(events);
                }
            }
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
        vec![(LOG.to_owned(), to_json(&self.position))]
    }
}

/// Asks the table for the large values that an update has left out, as it does without `REPLICA IDENTITY FULL`.
///
/// They may be newer than the update, or NULL if the row has gone. A later change then puts the row right.
fn fetch_unchanged(
    table: &Table,
    row: &Tuple<'_>,
    connections: &Connections<Postgres>,
) -> Result<Vec<Option<String>>> {
    if row.unchanged.is_empty() {
        return Ok(Vec::new());
    }
    let names = &table.binding.remote_names;
    let id = table.binding.table.clone();
    let wanted: Vec<_> = row.unchanged.iter().map(|&column| names[column].clone()).collect();
    let key = table
        .identity
        .iter()
        .map(|&column| (names[column].clone(), row.values[column].unwrap_or_default().to_owned()));
    let key: Vec<_> = key.collect();
    connections.call(move |connection| connection.look_up(&id, &key, &wanted))
}

pub(super) fn lacks_old_rows(table: &TableId, more_help: &str) -> Error {
    Error::invalid_option(format!("the log does not have the old rows of {table}, which the job needs to retract them")).help(format!(
        "run ALTER TABLE {} REPLICA IDENTITY FULL, or declare its primary key and set 'changelog-mode' = 'upsert'{more_help}",
        quoted(table)
    ))
}
