//! MySQL and MariaDB.
//!
//! Rows are written and looked up by prepared [`statements`] of many rows each.

mod columns;
mod statements;

use std::collections::HashMap;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use itertools::Itertools;
use mysql::prelude::Queryable;
use mysql::{Conn, Row, Statement, Value};
use tamias_runtime::Result;
use tamias_runtime::connector::InferredSchema;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::TypeKind;

use self::columns::{Columns, bound};
use self::statements::{Packets, Purpose};
use super::database::{Changes, Connection, Database, Parameter};
use super::inquiry::schema_and_name;
use super::layout::Layout;
use crate::db::Access;
use crate::db::mysql::describe::{self, TinyIntOne};
use crate::db::mysql::errors::error;
use crate::db::mysql::types::remote_column;
use crate::db::mysql::{Client, FallBack, Settings, connect};
use crate::db::rows::OnRow;
use crate::db::schema::{MappedColumn, RemoteColumn, TableName, TypeClass};
use crate::db::value::Values;

struct MySql {
    conn: Conn,
    columns: Columns,
    /// The zone of an instant in a `DATETIME`.
    zone: TimeZone,
    packets: Packets,
    /// The prepared statements, by their purpose and number of rows. One is `None` where the text for so many would be too long for a packet.
    statements: HashMap<(Purpose, usize), Option<Statement>>,
    /// The way back to the URL's first host, while the connection is to another.
    fall_back: Option<FallBack>,
}

impl Database for Settings {
    fn address(&self) -> String {
        self.address.clone()
    }

    fn connect_timeout(&self) -> Option<Duration> {
        self.total_connect_timeout()
    }

    fn connect(&self, access: Access) -> Result<Box<dyn Connection>> {
        let (client, fall_back) = connect(self, access)?;
        Ok(Box::new(MySql::new(client, fall_back)))
    }
}

impl Connection for MySql {
    fn describe(&mut self, table: &TableName) -> Result<Vec<RemoteColumn>> {
        let rows = self.texts(&format!("SHOW FULL COLUMNS FROM {}", table.sql))?;
        let column = |row: Vec<Option<String>>| {
            let (name, type_name, collation) = row.into_iter().next_tuple()?;
            Some(remote_column(name?, type_name?, collation, self.zone))
        };
        Ok(rows.into_iter().filter_map(column).collect())
    }

    fn infer_schema(&mut self, table: &TableName, tiny_int_one: TinyIntOne) -> Result<InferredSchema> {
        let (database, name) = schema_and_name(table)?;
        describe::describe_table(&mut self.conn, database, name, tiny_int_one)
    }

    fn list_databases(&mut self) -> Result<Vec<String>> {
        describe::list_databases(&mut self.conn)
    }

    fn list_tables(&mut self) -> Result<Vec<Vec<String>>> {
        Ok(describe::list_tables(&mut self.conn)?.into_iter().map(|name| vec![name]).collect())
    }

    fn adapt(&mut self, layout: &Layout) -> Result<()> {
        let is_instant = |column: &MappedColumn| {
            matches!((column.kind(), column.remote.class), (TypeKind::TimestampLtz(_), TypeClass::Instant(_)))
        };
        self.columns.is_in_utc = layout.columns.iter().any(is_instant);
        if self.columns.is_in_utc {
            self.conn.query_drop(columns::ENTER_UTC).map_err(error)?;
        }
        Ok(())
    }

    fn max_bytes(&self) -> usize {
        self.packets.usual
    }

    fn selected(&self, column: &MappedColumn) -> String {
        self.columns.selected(column)
    }

    fn operand(&self, column: &MappedColumn, value: &DataType, _: usize) -> String {
        self.columns.compared(column, value, "?")
    }

    fn scan(&mut self, query: &str, parameters: &[Parameter], on_row: OnRow<'_>) -> Result<()> {
        let value = |Parameter { column, value }: &Parameter| {
            bound(column, Values::new(value, column.remote.zone)?.get(0))
        };
        let parameters = parameters.iter().map(value).try_collect()?;
        // The server must not give up on a job that takes its rows slowly.
        self.conn.query_drop("SET net_write_timeout = 86400").map_err(error)?;
        let statement = self.conn.prep(query).map_err(error)?;
        self.stream(&statement, parameters, on_row)?;
        self.conn.close(statement).map_err(error)
    }

    fn look_up(&mut self, layout: &Layout, keys: &RecordBatch, on_row: OnRow<'_>) -> Result<()> {
        self.fall_back_if_due(layout);
        self.in_statements(layout, Purpose::LookUp, keys, |this, statement, parameters| {
            this.stream(statement, parameters, on_row)
        })
    }

    fn check_writable(&mut self, layout: &Layout) -> Result<()> {
        self.statement(layout, Purpose::Insert, 1)?;
        if layout.key.is_empty() {
            return Ok(());
        }
        // Each row is a column of an index: whether that is not unique, its name, and the column's.
        let parts = self.texts(&format!("SHOW INDEX FROM {}", layout.table.sql))?;
        let unique = parts.iter().filter(|part| part.len() > 4 && part[1].as_deref() == Some("0"));
        let is_of_key =
            |name: &Option<String>| layout.key_columns().any(|key| Some(&key.remote.name) == name.as_ref());
        let indexes = unique.map(|part| (&part[2], &part[4])).into_group_map();
        if !indexes.values().any(|names| names.iter().copied().all(is_of_key)) {
            warn(format!(
                "an update of {} will add a second row: {}",
                layout.table.sql,
                layout.help_with_key()
            ));
        }
        Ok(())
    }

    fn write(&mut self, layout: &Layout, changes: &Changes) -> Result<()> {
        self.fall_back_if_due(layout);
        self.conn.query_drop("BEGIN").map_err(error)?;
        for (purpose, rows) in [(Purpose::Delete, &changes.deletes), (Purpose::Insert, &changes.rows)] {
            self.in_statements(layout, purpose, rows, |this, statement, parameters| {
                this.conn.exec_drop(statement, parameters).map_err(error)
            })?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.conn.query_drop("COMMIT").map_err(error)
    }

    /// The server warns if it has changed a table without transactions, such as one of MyISAM.
    fn roll_back(&mut self) -> Result<bool> {
        let result = self.conn.query_iter("ROLLBACK").map_err(error)?;
        Ok(result.warnings() == 0)
    }
}

impl MySql {
    fn new(client: Client, fall_back: Option<FallBack>) -> Self {
        Self {
            conn: client.conn,
            columns: Columns { zero_dates: client.zero_dates, is_in_utc: false },
            zone: client.zone,
            packets: Packets::new(client.server_packet_bytes, client.url_packet_bytes),
            statements: HashMap::new(),
            fall_back,
        }
    }

    fn texts(&mut self, query: &str) -> Result<Vec<Vec<Option<String>>>> {
        let text = |value| if let Value::Bytes(bytes) = value { String::from_utf8(bytes).ok() } else { None };
        self.conn.query_map(query, |row: Row| Row::unwrap(row).into_iter().map(text).collect()).map_err(error)
    }

    fn stream(&mut self, statement: &Statement, parameters: Vec<Value>, on_row: OnRow<'_>) -> Result<()> {
        let mut rows = self.conn.exec_iter(statement, parameters).map_err(error)?;
        let outcome = rows.try_for_each(|row| on_row(&row.map_err(error)?));
        if outcome.is_err() {
            // Dropping it would read the rest, only for the connection to be closed.
            std::mem::forget(rows);
        }
        outcome
    }

    /// Moves to the URL's first host if that is back. No transaction may be open.
    fn fall_back_if_due(&mut self, layout: &Layout) {
        if let Some(mut first) =
            self.fall_back.as_mut().and_then(FallBack::poll).map(|client| Self::new(client, None))
            && first.conn.ping().is_ok()
            && first.adapt(layout).is_ok()
        {
            *self = first;
        }
    }
}
