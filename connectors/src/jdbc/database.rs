//! What the connector needs of a database.
//!
//! Errors are sorted by kind: [`Io`](tamias_runtime::ErrorKind::Io) may pass and is retried, and nothing else is.

use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use tamias_runtime::Result;
use tamias_runtime::connector::InferredSchema;

use super::layout::Layout;
use crate::db::Access;
use crate::db::rows::OnRow;
use crate::db::schema::{MappedColumn, RemoteColumn, TableName};
use crate::format::infer::mysql::TinyIntOne;

/// Where a database is, and how to log in.
pub(super) trait Database: Send + Sync {
    /// The database's address for messages, as in `db:5432/shop`. It holds no password.
    fn address(&self) -> String;

    /// How long [`connect`](Self::connect) may take in all.
    fn connect_timeout(&self) -> Option<Duration>;

    fn connect(&self, access: Access) -> Result<Box<dyn Connection>>;
}

/// One connection. After an error it is dropped, which undoes what has not been committed.
pub(super) trait Connection {
    /// All the columns that the table has.
    fn describe(&mut self, table: &TableName) -> Result<Vec<RemoteColumn>>;

    /// The table's columns in Flink's types, and its primary key.
    fn infer_schema(&mut self, table: &TableName, tiny_int_one: TinyIntOne) -> Result<InferredSchema>;

    /// The server's databases, without its own.
    fn list_databases(&mut self) -> Result<Vec<String>>;

    /// The tables and views of the connection's database. Each is the parts of its name, of which PostgreSQL has two.
    fn list_tables(&mut self) -> Result<Vec<Vec<String>>>;

    /// Fits the connection to the columns that it will serve.
    fn adapt(&mut self, _layout: &Layout) -> Result<()> {
        Ok(())
    }

    /// The most bytes that the text of a statement may have, and likewise its parameters.
    fn max_bytes(&self) -> usize {
        usize::MAX
    }

    /// What to select of the table `t` for a column.
    fn selected(&self, column: &MappedColumn) -> String;

    /// The parameter `number`, counted from one, as it is compared with a column.
    fn operand(&self, column: &MappedColumn, value: &DataType, number: usize) -> String;

    /// Streams the result of a query.
    fn scan(&mut self, query: &str, parameters: &[Parameter], on_row: OnRow<'_>) -> Result<()>;

    /// Finds the rows that the database holds equal to each of `keys`, by the layout's key. A row's last cell is the
    /// position of its key.
    fn look_up(&mut self, layout: &Layout, keys: &RecordBatch, on_row: OnRow<'_>) -> Result<()>;

    /// Fails if the table cannot be written as the layout says. It changes nothing.
    fn check_writable(&mut self, layout: &Layout) -> Result<()>;

    /// Begins a transaction, and makes the changes in it.
    fn write(&mut self, layout: &Layout, changes: &Changes) -> Result<()>;

    fn commit(&mut self) -> Result<()>;

    /// Gives up the open transaction, and says whether that has undone all of its changes.
    fn roll_back(&mut self) -> Result<bool>;
}

/// A constant of a query.
pub(super) struct Parameter {
    /// The column that the constant is compared with.
    pub(super) column: MappedColumn,
    /// The constant, as an array of one row.
    pub(super) value: ArrayRef,
}

/// What one transaction writes. No key comes twice.
pub(super) struct Changes {
    /// The keys of the rows to delete, which is done first.
    pub(super) deletes: RecordBatch,
    /// The rows to insert, or with a key to upsert.
    pub(super) rows: RecordBatch,
}
