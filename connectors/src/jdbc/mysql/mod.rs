//! MySQL and MariaDB.
//!
//! Rows are written and looked up by prepared statements of many rows each. Their sizes are powers of two, so that a few
//! statements serve any batch.

mod columns;
mod settings;
mod tls;

use std::collections::HashMap;
use std::error::Error as _;
use std::fmt::Display;
use std::io;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use itertools::Itertools;
use mysql::prelude::Queryable;
use mysql::{Conn, DriverError, Row, Statement, Value};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::TypeKind;
use tamias_runtime::{Error, ErrorKind, Result};

use self::columns::{Columns, bound, remote_column};
pub(super) use self::settings::Settings;
use super::database::{Changes, Connection, OnRow, Parameter};
use super::layout::{Class, Layout, Mapped, RemoteColumn, TableName};
use super::rows::{Cell, Cells};
use super::value::Values;

const MOST_PARAMETERS: usize = u16::MAX as usize;
/// A statement of several rows binds no more than this. Old servers take packets of 4 MiB.
const STATEMENT_BYTES: usize = 2 << 20;

struct MySql {
    conn: Conn,
    columns: Columns,
    /// The zone of an instant in a `DATETIME`.
    zone: TimeZone,
    /// By the number of rows.
    statements: HashMap<(Purpose, usize), Statement>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Insert,
    Delete,
    LookUp,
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

    fn adapt(&mut self, layout: &Layout) -> Result<()> {
        let is_instant = |column: &Mapped| {
            matches!((column.kind(), column.remote.class), (TypeKind::TimestampLtz(_), Class::Instant(_)))
        };
        self.columns.is_in_utc = layout.columns.iter().any(is_instant);
        if self.columns.is_in_utc {
            self.conn.query_drop(columns::ENTER_UTC).map_err(error)?;
        }
        Ok(())
    }

    fn selected(&self, column: &Mapped) -> String {
        self.columns.selected(column)
    }

    fn operand(&self, column: &Mapped, value: &DataType, _: usize) -> String {
        self.columns.compared(column, value, "?")
    }

    fn scan(&mut self, query: &str, parameters: &[Parameter], on_row: OnRow<'_>) -> Result<()> {
        let value = |Parameter { column, value }: &Parameter| {
            bound(column, Values::new(value, column.remote.zone)?.get(0))
        };
        let parameters = parameters.iter().map(value).try_collect()?;
        // A job may take its time over the rows.
        self.conn.query_drop("SET net_write_timeout = 86400").map_err(error)?;
        let statement = self.conn.prep(query).map_err(error)?;
        self.stream(&statement, parameters, on_row)?;
        self.conn.close(statement).map_err(error)
    }

    fn look_up(&mut self, layout: &Layout, keys: &RecordBatch, on_row: OnRow<'_>) -> Result<()> {
        let columns = layout.key_columns().collect_vec();
        let (values, most) = (values_of(&columns, keys)?, most_rows(Purpose::LookUp, columns.len()));
        for first in (0..keys.num_rows()).step_by(most) {
            let len = most.min(keys.num_rows() - first);
            let mut parameters = Vec::new();
            for (row, (column, values)) in (first..first + len).cartesian_product(columns.iter().zip(&values))
            {
                // A key that the database cannot hold has no row.
                parameters.push(bound(column, values.get(row)).unwrap_or(Value::NULL));
            }
            parameters.resize(len.next_power_of_two() * columns.len(), Value::NULL);
            parameters.insert(0, Value::UInt(first as u64));
            let statement = self.statement(layout, Purpose::LookUp, len.next_power_of_two())?;
            self.stream(&statement, parameters, on_row)?;
        }
        Ok(())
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
            tracing::warn!(
                "an update of {} will add a second row: {}",
                layout.table.sql,
                layout.help_with_key()
            );
        }
        Ok(())
    }

    fn write(&mut self, layout: &Layout, changes: &Changes) -> Result<()> {
        self.conn.query_drop("BEGIN").map_err(error)?;
        self.execute(layout, Purpose::Delete, &layout.key_columns().collect_vec(), &changes.deletes)?;
        self.execute(layout, Purpose::Insert, &layout.columns.iter().collect_vec(), &changes.rows)
    }

    fn commit(&mut self) -> Result<()> {
        self.conn.query_drop("COMMIT").map_err(error)
    }
}

impl MySql {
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

    fn execute(
        &mut self,
        layout: &Layout,
        purpose: Purpose,
        columns: &[&Mapped],
        rows: &RecordBatch,
    ) -> Result<()> {
        let (values, mut done) = (values_of(columns, rows)?, 0);
        while done < rows.num_rows() {
            let most = round_down((rows.num_rows() - done).min(most_rows(purpose, columns.len())));
            let (mut parameters, mut len, mut bytes) = (Vec::with_capacity(most * columns.len()), 0, 0);
            while len < most && bytes <= STATEMENT_BYTES {
                for (column, values) in columns.iter().zip(&values) {
                    let value = bound(column, values.get(done + len))?;
                    bytes += value.bin_len() as usize;
                    parameters.push(value);
                }
                len += 1;
            }
            if bytes > STATEMENT_BYTES {
                len = round_down((len - 1).max(1));
                parameters.truncate(len * columns.len());
            }
            let statement = self.statement(layout, purpose, len)?;
            self.conn.exec_drop(&statement, parameters).map_err(error)?;
            done += len;
        }
        Ok(())
    }

    fn statement(&mut self, layout: &Layout, purpose: Purpose, rows: usize) -> Result<Statement> {
        if let Some(statement) = self.statements.get(&(purpose, rows)) {
            return Ok(statement.clone());
        }
        let text = match purpose {
            Purpose::Insert => self.columns.insert(layout, rows),
            Purpose::Delete => self.columns.delete(layout, rows),
            Purpose::LookUp => self.columns.look_up(layout, rows),
        };
        let statement = self.conn.prep(text).map_err(error)?;
        self.statements.insert((purpose, rows), statement.clone());
        Ok(statement)
    }
}

fn values_of<'a>(columns: &[&Mapped], rows: &'a RecordBatch) -> Result<Vec<Values<'a>>> {
    columns.iter().zip(rows.columns()).map(|(column, array)| Values::new(array, column.remote.zone)).collect()
}

/// A long `DELETE` may make the optimizer give up on the index.
fn most_rows(purpose: Purpose, columns: usize) -> usize {
    let most = match purpose {
        Purpose::Insert => 1024,
        Purpose::Delete => 512,
        Purpose::LookUp => 4096,
    };
    round_down(((MOST_PARAMETERS - 1) / columns.max(1)).clamp(1, most))
}

fn round_down(count: usize) -> usize {
    1 << count.ilog2()
}

impl Cells for Row {
    fn cell(&self, index: usize) -> Result<Cell<'_>> {
        Ok(match self.as_ref(index) {
            Some(Value::NULL) => Cell::Null,
            Some(Value::Int(value)) => Cell::Integer(*value),
            Some(Value::UInt(value)) => i64::try_from(*value).map_or(Cell::Unsigned(*value), Cell::Integer),
            Some(Value::Float(value)) => Cell::Float(*value),
            Some(Value::Double(value)) => Cell::Double(*value),
            Some(Value::Bytes(bytes)) => Cell::Bytes(bytes),
            // Dates and times are selected as text.
            _ => return Err(Error::new(ErrorKind::Io, "the type of a column has changed")),
        })
    }
}

fn error(cause: mysql::Error) -> Error {
    let told = match cause {
        mysql::Error::MySqlError(told) => told,
        mysql::Error::DriverError(cause) => return driver_error(&cause),
        mysql::Error::CodecError(cause) if cause.to_string().contains("larger than max_allowed_packet") => {
            return driver_error(&DriverError::PacketTooLarge);
        }
        mysql::Error::CodecError(cause) => {
            return broken(&cause, cause.source().and_then(|cause| cause.downcast_ref()));
        }
        mysql::Error::IoError(cause) => return broken(&cause, Some(&cause)),
        mysql::Error::TlsError(cause) => {
            return Error::new(ErrorKind::Io, format!("TLS has failed: {cause}"));
        }
        other => return Error::internal(other.to_string()),
    };
    let error = |kind| Error::new(kind, format!("{} (error {})", told.message, told.code));
    match (told.code, told.state.get(..2).unwrap_or_default()) {
        (1153, _) => driver_error(&DriverError::PacketTooLarge),
        (1044 | 1045 | 1046 | 1049 | 1130 | 1251 | 1698 | 3159, _) => {
            error(ErrorKind::InvalidOption).help("check `username`, `password` and the database in `url`")
        }
        (1146, _) => error(ErrorKind::InvalidQuery).help("check `table-name`, and the database in `url`"),
        // The connection, a deadlock or a killed statement. Then a full disk, a lock, a failed commit, limits on
        // connections, a server that has become a replica, and one that has closed an idle connection.
        (_, "08" | "40" | "70")
        | (1021 | 1114 | 1205 | 1180 | 1203 | 1226 | 1290 | 1615 | 1836 | 3100 | 4031, _) => {
            error(ErrorKind::Io)
        }
        // A server that turns a connection away sends no SQL state: it is full, out of memory or threads, shutting
        // down or offline, or has blocked the host.
        (1037 | 1040 | 1041 | 1053 | 1129 | 1135 | 3032, _) => error(ErrorKind::Io),
        // A conflict with another transaction, too many of those, a statement's time limit, or a killed session.
        (1020 | 1637 | 3024 | 3101 | 3169, _) => error(ErrorKind::Io),
        (_, "42") => error(ErrorKind::InvalidQuery),
        _ => error(ErrorKind::BadData),
    }
}

fn broken(cause: &dyn Display, of_socket: Option<&io::Error>) -> Error {
    match of_socket.map(io::Error::kind) {
        Some(io::ErrorKind::WouldBlock) => {
            Error::new(ErrorKind::Io, "the database has not answered within socketTimeout")
        }
        _ => Error::new(ErrorKind::Io, cause.to_string()),
    }
}

fn driver_error(cause: &DriverError) -> Error {
    match cause {
        DriverError::CouldNotConnect(Some((_, reason, _))) => Error::new(ErrorKind::Io, reason),
        DriverError::PacketTooLarge => {
            Error::bad_data("a row is larger than the server takes").help("raise its max_allowed_packet")
        }
        DriverError::TlsNotSupported => {
            Error::invalid_option("`url` asks for TLS, which the server does not offer")
        }
        DriverError::UnknownAuthPlugin(name) => unknown_plugin(name),
        DriverError::CleartextPluginDisabled => unknown_plugin("mysql_clear_password"),
        other => Error::new(ErrorKind::Io, other.to_string()),
    }
}

fn unknown_plugin(name: &str) -> Error {
    Error::unsupported(format!("logging in with {name}"))
        .help("check `username`; its account needs caching_sha2_password or mysql_native_password")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_server_is_an_outage_and_a_refused_row_is_not() {
        let kind = |code| {
            let told = mysql::MySqlError { state: "HY000".to_owned(), message: String::new(), code };
            error(mysql::Error::MySqlError(told)).kind()
        };
        for code in [1020, 1040, 1041, 1053, 1129, 1135, 1203, 3024, 3032] {
            assert_eq!(kind(code), ErrorKind::Io, "{code}");
        }
        assert_eq!(kind(1366), ErrorKind::BadData);
    }
}
