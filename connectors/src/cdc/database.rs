//! What a kind of database must provide, so that its tables can be captured.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tamias_runtime::connector::{Acknowledger, CancelToken};
use tamias_runtime::{Error, Result};

use super::changes::Changes;
use super::connections::Connections;
use super::keys::KeyColumn;
use super::saved::Saved;
use super::value::Value;

/// The server of one source, and the patterns that select its tables.
pub(super) trait Database: Send + Sync + Sized + 'static {
    type Connection: Connection<Self>;
    /// A column of a table, with all that it takes to decode its values.
    type Column: RemoteColumn;
    /// One entry of the log.
    type Event: Send + Sync;
    /// What tells whether a query has seen a transaction.
    type Transaction: Clone + PartialEq + Send;
    type Follower: Follower<Self>;

    /// The kind of server and where it is, for messages.
    fn address(&self) -> &str;

    /// The sources of a job for which this is equal share one connection to the log.
    fn log_name(&self) -> String;

    fn selects(&self, table: &TableId) -> Result<bool>;

    /// The error for patterns that select no table.
    fn no_table_matches(&self) -> Error;

    fn connect(&self) -> Result<Self::Connection>;

    /// Checks the server's settings, and connects to its log early enough for all the `requests`.
    fn open_log(requests: &[LogRequest<Self>]) -> Result<OpenLog<Self>>;

    /// What tells the server that a checkpoint needs no earlier part of its log.
    fn acknowledger(self: &Arc<Self>) -> Option<Box<dyn Acknowledger>> {
        None
    }
}

/// A source's wish to follow the log.
pub(super) struct LogRequest<D> {
    pub(super) database: Arc<D>,
    pub(super) saved: Saved,
    /// Whether the job might come back to a position that it has passed.
    pub(super) may_go_back: bool,
    /// Whether it has a snapshot to finish. Its queries must then see all transactions before its position.
    pub(super) is_in_snapshot: bool,
}

pub(super) struct OpenLog<D: Database> {
    pub(super) stream: Box<dyn LogStream<D::Event>>,
    /// One for each request, in their order.
    pub(super) starts: Vec<Start<D>>,
}

/// Where one source begins to follow a connection to the log.
pub(super) struct Start<D: Database> {
    pub(super) follower: D::Follower,
    /// What has happened to its tables since it was last connected, and the log will not tell.
    pub(super) events: Vec<TableEvent>,
    /// The tables that the source selects now.
    pub(super) tables: Vec<ListedTable>,
    /// Whether a table among them that the source does not know may have rows of which the log will not tell.
    pub(super) may_have_missed_rows: bool,
}

/// A connection to the log.
pub(super) trait LogStream<E> {
    /// The next event. It gives `None` if there has been none for a second at most.
    fn next(&mut self) -> Result<Option<Received<E>>>;

    /// Whether the sources should connect again now, although nothing has failed.
    fn is_outdated(&self) -> bool {
        false
    }

    /// Keeps the connection open while no events are taken.
    fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(super) struct Received<E> {
    pub(super) event: E,
    pub(super) bytes: usize,
    /// Whether more events of its transaction follow at once, so that no reader need be woken yet.
    pub(super) is_mid_transaction: bool,
}

/// Turns the events of the log into the changes of one source, and knows that source's position.
///
/// The connection may have started before that position, for the sake of another source.
pub(super) trait Follower<D: Database>: Send {
    /// Whether the event may tell of a [`TableEvent`]. The changes before such an event are emitted first.
    fn concerns_tables(event: &D::Event) -> bool;

    fn follow(
        &mut self,
        event: &D::Event,
        changes: &mut Changes<D>,
        connections: &Connections<D>,
    ) -> Result<Vec<TableEvent>>;

    /// All transactions that end at this offset or before it have been followed.
    fn reached(&self) -> LogOffset;

    /// When the last transaction was made, in milliseconds since the epoch; `None` if the server has said that it has no newer one.
    fn last_change_time(&self) -> Option<i64>;

    /// The position, for messages.
    fn describe_position(&self) -> String;

    /// The parts of the position that may have changed since the last call.
    fn save(&mut self) -> Vec<(String, String)>;
}

/// A place in the log of one server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LogOffset {
    pub(super) server_id: u32,
    pub(super) file: u64,
    pub(super) byte: u64,
}

/// What has happened to a table as a whole.
#[derive(Debug, PartialEq)]
pub(super) enum TableEvent {
    /// It has been made, and has no rows.
    Created(TableId),
    /// Another table has its name, with rows of which the log has not told.
    Replaced(TableId),
    /// It has been made since the source began, with rows of which the log may not have told.
    Found(TableId),
    /// It has been a partition of a selected table, and so its rows have been emitted.
    Detached(TableId),
    Altered(TableId),
    Truncated(TableId),
    Dropped(TableId),
    /// Either name is `None` if the source does not select it.
    Renamed {
        from: Option<TableId>,
        to: Option<TableId>,
    },
}

impl TableEvent {
    pub(super) fn concerns(&self, table: &TableId) -> bool {
        match self {
            Self::Created(own)
            | Self::Replaced(own)
            | Self::Found(own)
            | Self::Detached(own)
            | Self::Altered(own)
            | Self::Truncated(own)
            | Self::Dropped(own) => own == table,
            Self::Renamed { from, to } => from.as_ref() == Some(table) || to.as_ref() == Some(table),
        }
    }
}

/// A connection for queries. A key in its methods is written as [`keys`](super::keys) says.
pub(super) trait Connection<D: Database>: Send + 'static {
    fn list_tables(&mut self, database: &D) -> Result<Vec<ListedTable>>;

    /// The table as it is now, or `None` if there is none.
    fn describe(&mut self, table: &TableId) -> Result<Option<RemoteTable<D::Column>>>;

    /// Reads all columns of `table`, in the order of its key.
    fn read(&mut self, table: &RemoteTable<D::Column>, range: KeyRange<'_>, on_row: OnRow<'_>) -> Result<()>;

    /// Whether each of the `keys` comes before `bound` or is equal to it, in the order of [`read`](Self::read).
    fn are_at_most(
        &mut self,
        table: &RemoteTable<D::Column>,
        keys: &[String],
        bound: &str,
    ) -> Result<Vec<bool>>;

    /// Waits until every later query sees the transactions of which the log may not tell the source.
    fn wait_for_writers(&mut self, _table: &TableId, _cancel: &CancelToken) -> Result<()> {
        Ok(())
    }

    /// Tells which transactions every later query is sure to see.
    fn view(&mut self) -> Result<View<D::Transaction>>;

    /// An offset by which all transactions end that any earlier query has seen.
    fn log_end(&mut self) -> Result<LogOffset>;

    /// Has all queries until [`end_snapshot`](Self::end_snapshot) see the same transactions, and tells which those are.
    fn begin_snapshot(
        &mut self,
        table: &TableId,
        precision: Precision,
    ) -> Result<(View<D::Transaction>, LogOffset)>;

    fn end_snapshot(&mut self) -> Result<()>;
}

pub(super) type View<T> = Box<dyn Fn(&T) -> Seen + Send>;

/// Whether a view may answer [`Seen::Perhaps`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Precision {
    AsFound,
    /// It may not, even if that takes a lock.
    Exact,
}

/// Whether a query has seen a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Seen {
    Yes,
    Perhaps,
    No,
}

/// The rows of a table that a query reads. The default is all of them.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct KeyRange<'a> {
    pub(super) after: Option<&'a str>,
    pub(super) up_to: Option<&'a str>,
    pub(super) offset: usize,
    pub(super) limit: Option<usize>,
}

pub(super) type OnRow<'a> = &'a mut dyn FnMut(&dyn RemoteRow) -> Result<()>;

/// A row of a query or of the log.
pub(super) trait RemoteRow {
    /// The value of a column. Text that has to be built goes into `buffer`, which is empty.
    fn value<'a>(&'a self, column: usize, buffer: &'a mut String) -> Result<Value<'a>>;

    /// Appends the column's value as a part of a key.
    fn write_key_part(&self, column: usize, key: &mut String) -> Result<()>;
}

pub(super) trait RemoteColumn: Clone + Send + Sync + 'static {
    fn name(&self) -> &str;

    fn is_nullable(&self) -> bool;

    fn as_key(&self) -> KeyColumn;
}

/// The name of a table. In MySQL, the schema is the database.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct TableId {
    pub(super) schema: String,
    pub(super) name: String,
}

impl TableId {
    pub(super) fn new(schema: &str, name: &str) -> Self {
        Self { schema: schema.to_owned(), name: name.to_owned() }
    }
}

impl Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}.{}`", self.schema, self.name)
    }
}

pub(super) struct ListedTable {
    pub(super) id: TableId,
    pub(super) estimated_rows: u64,
}

impl ListedTable {
    /// A table of unknown size.
    pub(super) fn of(id: TableId) -> Self {
        Self { id, estimated_rows: 0 }
    }
}

#[derive(Clone)]
pub(super) struct RemoteTable<C> {
    pub(super) id: TableId,
    pub(super) columns: Vec<C>,
    /// The positions of the columns by which its snapshot is cut, none of which can be NULL. They are those of a unique key
    /// if it has one, and else the first of some index, or none.
    pub(super) key: Vec<usize>,
    pub(super) is_key_unique: bool,
}

impl<C: RemoteColumn> RemoteTable<C> {
    pub(super) fn key_columns(&self) -> impl Iterator<Item = &C> {
        self.key.iter().map(|&position| &self.columns[position])
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name().to_owned()).collect()
    }

    /// The table with only its key, and after that the columns at `positions`.
    pub(super) fn narrowed(&self, positions: impl Iterator<Item = usize>) -> Self {
        let others = positions.filter(|position| !self.key.contains(position));
        let columns = self.key.iter().copied().chain(others).map(|position| self.columns[position].clone());
        Self {
            id: self.id.clone(),
            columns: columns.collect(),
            key: (0..self.key.len()).collect(),
            is_key_unique: self.is_key_unique,
        }
    }
}
