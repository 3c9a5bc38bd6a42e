//! SQLite. It has few types, so decimals, dates and times are written as the text that its own functions read.

mod affinity;
mod types;

use std::path::PathBuf;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use itertools::Itertools;
use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, OpenFlags, Row, Statement};
use tamias_runtime::connector::InferredSchema;
use tamias_runtime::options::{local_path, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::{Field, LogicalType};
use tamias_runtime::{Error, ErrorKind, Result};

use self::affinity::{check_kept, remote_column};
use self::types::column_type;
use super::database::{Changes, Connection, Database, Parameter};
use super::inquiry::schema_and_name;
use super::layout::Layout;
use crate::db::Access;
use crate::db::dialect::Dialect;
use crate::db::rows::{Cell, Cells, OnRow};
use crate::db::schema::{MappedColumn, RemoteColumn, TableName};
use crate::db::url::{Login, Parameters, split_parameters};
use crate::db::value::{Value, Values, with_same_digits};
use crate::format::infer::mysql::TinyIntOne;

const PRAGMAS: [&str; 6] =
    ["cache_size", "foreign_keys", "journal_mode", "recursive_triggers", "synchronous", "temp_store"];
const MAX_PARAMETERS: usize = 32_766;

pub(super) struct Settings {
    path: PathBuf,
    is_read_only: bool,
    busy_timeout: Duration,
    pragmas: Vec<(&'static str, String)>,
}

impl Settings {
    pub(super) fn new(text: &str, login: Option<&Login>) -> Result<Self> {
        let (path, parameters) = split_parameters(text)?;
        if login.is_some() {
            return Err(
                Error::invalid_option("SQLite has no users").help("leave out `username` and `password`")
            );
        }
        if path.is_empty() || path.contains(":memory:") {
            return Err(Error::invalid_option("`url` names a database in memory, which has no tables")
                .help("give a file, as in 'jdbc:sqlite:shop.db'"));
        }
        let parameters = Parameters::new(&parameters);
        let mut pragmas = Vec::new();
        let word = |text: &str| {
            let is_word =
                !text.is_empty() && text.trim_start_matches('-').chars().all(|c| c.is_ascii_alphanumeric());
            if is_word { Ok(text.to_owned()) } else { Err("a word or a number".to_owned()) }
        };
        for key in PRAGMAS {
            pragmas.extend(parameters.get(key, word)?.map(|value| (key, value)));
        }
        let busy_timeout = parameters.get("busy_timeout", parse::integer::<i32>)?.unwrap_or(60_000);
        let settings = Self {
            path: local_path(path)?,
            is_read_only: parameters
                .get("mode", |text| parse::one_of(text, &[("ro", true), ("rw", false)]))?
                == Some(true),
            busy_timeout: Duration::from_millis(busy_timeout.try_into().unwrap_or(0)),
            pragmas,
        };
        parameters.finish(Dialect::Sqlite, "").map(|()| settings)
    }
}

impl Database for Settings {
    fn address(&self) -> String {
        self.path.display().to_string()
    }

    fn connect_timeout(&self) -> Option<Duration> {
        None
    }

    fn connect(&self, _: Access) -> Result<Box<dyn Connection>> {
        let access = if self.is_read_only {
            OpenFlags::SQLITE_OPEN_READ_ONLY
        } else {
            OpenFlags::SQLITE_OPEN_READ_WRITE
        };
        let file =
            rusqlite::Connection::open_with_flags(&self.path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)
                .map_err(error)?;
        file.busy_timeout(self.busy_timeout).map_err(error)?;
        // The library that is built in enforces foreign keys unless it is told not to, which the usual one does not.
        file.pragma_update(None, "foreign_keys", false).map_err(error)?;
        self.pragmas
            .iter()
            .try_for_each(|(key, value)| file.pragma_update(None, key, value))
            .map_err(error)?;
        Ok(Box::new(Sqlite(file)))
    }
}

struct Sqlite(rusqlite::Connection);

impl Sqlite {
    fn rows<T>(
        &self,
        query: &str,
        parameters: impl rusqlite::Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.0.prepare(query).map_err(error)?;
        statement.query_map(parameters, read).and_then(Iterator::collect).map_err(error)
    }
}

impl Connection for Sqlite {
    fn describe(&mut self, table: &TableName) -> Result<Vec<RemoteColumn>> {
        // This is what says that there is no such table.
        self.0.prepare(&format!("SELECT * FROM {}", table.sql)).map_err(error)?;
        let query = "SELECT name, type, (SELECT strict FROM pragma_table_list(?1)) IS TRUE FROM pragma_table_xinfo(?1)";
        let mut statement = self.0.prepare(query).map_err(error)?;
        let columns = statement
            .query_map([table.parts.last()], |row| Ok(remote_column(row.get(0)?, row.get(1)?, row.get(2)?)));
        columns.and_then(Iterator::collect).map_err(error)
    }

    fn infer_schema(&mut self, table: &TableName, _: TinyIntOne) -> Result<InferredSchema> {
        let (_, name) = schema_and_name(table)?;
        // This is what says that there is no such table.
        self.0.prepare(&format!("SELECT * FROM {}", table.sql)).map_err(error)?;
        let column = |row: &Row<'_>| {
            let kind = column_type(&row.get::<_, String>(1)?);
            Ok(Field::new(row.get::<_, String>(0)?, LogicalType { kind, nullable: !row.get::<_, bool>(2)? }))
        };
        let columns =
            "SELECT name, type, `notnull` FROM pragma_table_xinfo(?1) WHERE hidden <> 1 ORDER BY cid";
        let mut schema = InferredSchema::new(self.rows(columns, [name], column)?);
        let key = "SELECT name FROM pragma_table_xinfo(?1) WHERE pk > 0 ORDER BY pk";
        schema.primary_key = self.rows(key, [name], |row| row.get(0))?;
        Ok(schema)
    }

    fn list_databases(&mut self) -> Result<Vec<String>> {
        self.rows("SELECT name FROM pragma_database_list WHERE name <> 'temp'", [], |row| row.get(0))
    }

    fn list_tables(&mut self) -> Result<Vec<Vec<String>>> {
        let query =
            "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'";
        self.rows(query, [], |row| Ok(vec![row.get(0)?]))
    }

    /// The plus keeps a copy of the value from being converted.
    fn selected(&self, column: &MappedColumn) -> String {
        format!("+{}", column.qualified())
    }

    fn operand(&self, _: &MappedColumn, _: &DataType, _: usize) -> String {
        "?".to_owned()
    }

    /// Without a write-ahead log, a reader keeps writers out, and so would block a job that writes to the same file for
    /// ever. The rows are then copied first, to a temporary table that is not in the file.
    fn scan(&mut self, query: &str, parameters: &[Parameter], on_row: OnRow<'_>) -> Result<()> {
        let journal: String =
            self.0.pragma_query_value(None, "journal_mode", |row| row.get(0)).map_err(error)?;
        let copy = if journal == "wal" { "" } else { "CREATE TEMP TABLE tamias_scan AS " };
        let mut statement = self.0.prepare(&format!("{copy}{query}")).map_err(error)?;
        let mut text = String::new();
        for (Parameter { column, value }, number) in parameters.iter().zip(1..) {
            bind(&mut statement, number, column, Values::new(value, TimeZone::UTC)?.get(0), &mut text)?;
        }
        if copy.is_empty() {
            return stream(&mut statement, on_row);
        }
        statement.raw_execute().map_err(error)?;
        stream(&mut self.0.prepare("SELECT * FROM temp.tamias_scan").map_err(error)?, on_row)?;
        self.0.execute_batch("DROP TABLE temp.tamias_scan").map_err(error)
    }

    fn look_up(&mut self, layout: &Layout, keys: &RecordBatch, on_row: OnRow<'_>) -> Result<()> {
        let values = values_of(keys)?;
        let width = layout.key.len() + 1;
        let mut text = String::new();
        let selected = layout.columns.iter().map(|column| self.selected(column)).join(", ");
        let matches = layout
            .key_columns()
            .zip(2..)
            .map(|(column, number)| format!("{} = k.column{number}", column.qualified()));
        let matches = matches.collect_vec().join(" AND ");
        let most = 1 << (MAX_PARAMETERS / width).max(1).ilog2();
        for first in (0..keys.num_rows()).step_by(most) {
            let len = most.min(keys.num_rows() - first);
            // The rows that are left unbound are NULL, and find nothing.
            let rows =
                std::iter::repeat_n(format!("({})", vec!["?"; width].join(", ")), len.next_power_of_two())
                    .join(", ");
            let query = format!(
                "SELECT {selected}, k.column1 FROM (VALUES {rows}) AS k JOIN {} AS t ON {matches}",
                layout.table.sql
            );
            let mut statement = self.0.prepare_cached(&query).map_err(error)?;
            for (row, number) in (first..first + len).zip((1..).step_by(width)) {
                statement.raw_bind_parameter(number, row as i64).map_err(error)?;
                for ((column, values), number) in layout.key_columns().zip(&values).zip(number + 1..) {
                    bind(&mut statement, number, column, values.get(row), &mut text)?;
                }
            }
            stream(&mut statement, on_row)?;
        }
        Ok(())
    }

    fn check_writable(&mut self, layout: &Layout) -> Result<()> {
        self.0.prepare(&insert(layout)).map(drop).map_err(error).map_err(|error| {
            match error.message().contains("ON CONFLICT") {
                true => error.help(layout.help_with_key()),
                false => error,
            }
        })
    }

    fn write(&mut self, layout: &Layout, changes: &Changes) -> Result<()> {
        self.0.execute_batch("BEGIN IMMEDIATE").map_err(error)?;
        if changes.deletes.num_rows() > 0 {
            let matches = layout.key_columns().map(|column| format!("{} = ?", column.sql)).join(" AND ");
            let delete = format!("DELETE FROM {} WHERE {matches}", layout.table.sql);
            self.execute(&delete, layout, &layout.key, &changes.deletes)?;
        }
        self.execute(&insert(layout), layout, &Vec::from_iter(0..layout.columns.len()), &changes.rows)
    }

    fn commit(&mut self) -> Result<()> {
        self.0.execute_batch("COMMIT").map_err(error)
    }

    fn roll_back(&mut self) -> Result<bool> {
        // A constraint or a trigger may have ended the transaction already.
        if !self.0.is_autocommit() {
            self.0.execute_batch("ROLLBACK").map_err(error)?;
        }
        Ok(true)
    }
}

impl Sqlite {
    /// `columns` are the positions in the layout of the columns that `rows` has.
    fn execute(&self, sql: &str, layout: &Layout, columns: &[usize], rows: &RecordBatch) -> Result<()> {
        let mut statement = self.0.prepare_cached(sql).map_err(error)?;
        let values = values_of(rows)?;
        let mut text = String::new();
        for row in 0..rows.num_rows() {
            for ((index, values), number) in columns.iter().zip(&values).zip(1..) {
                let column = &layout.columns[*index];
                let value = values.get(row);
                bind(&mut statement, number, column, value, &mut text)?;
                check_kept(column, layout.key.contains(index), value, &text)?;
            }
            statement.raw_execute().map_err(error)?;
        }
        Ok(())
    }
}

fn insert(layout: &Layout) -> String {
    format!(
        "{} VALUES ({}){}",
        layout.insert_into(),
        vec!["?"; layout.columns.len()].join(", "),
        layout.on_conflict()
    )
}

fn values_of(rows: &RecordBatch) -> Result<Vec<Values<'_>>> {
    rows.columns().iter().map(|array| Values::new(array, TimeZone::UTC)).collect()
}

/// Leaves a value that is bound as text in `text`.
fn bind(
    statement: &mut Statement<'_>,
    number: usize,
    column: &MappedColumn,
    value: Value<'_>,
    text: &mut String,
) -> Result<()> {
    let bound = match value {
        Value::Null => ValueRef::Null,
        Value::Boolean(value) => ValueRef::Integer(value.into()),
        Value::Integer(value) => ValueRef::Integer(value),
        Value::Float(value) => ValueRef::Real(with_same_digits(value)),
        Value::Double(value) => ValueRef::Real(value),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
        Value::Decimal(..) | Value::Date(_) | Value::Time(_) | Value::Timestamp(..) => {
            text.clear();
            value.write(text, value.digits_in(column.kind()));
            ValueRef::Text(text.as_bytes())
        }
    };
    statement.raw_bind_parameter(number, bound).map_err(error)
}

fn stream(statement: &mut Statement<'_>, on_row: OnRow<'_>) -> Result<()> {
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(error)? {
        on_row(row)?;
    }
    Ok(())
}

impl Cells for Row<'_> {
    fn cell(&self, index: usize) -> Result<Cell<'_>> {
        Ok(match self.get_ref(index).map_err(error)? {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(value) => Cell::Integer(value),
            ValueRef::Real(value) => Cell::Double(value),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes),
        })
    }
}

fn error(cause: rusqlite::Error) -> Error {
    let kind = match cause.sqlite_error_code() {
        Some(
            ErrorCode::DatabaseBusy
            | ErrorCode::DatabaseLocked
            | ErrorCode::CannotOpen
            | ErrorCode::DiskFull
            | ErrorCode::SchemaChanged
            | ErrorCode::SystemIoFailure
            | ErrorCode::FileLockingProtocolFailed,
        ) => ErrorKind::Io,
        Some(ErrorCode::NotADatabase | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            ErrorKind::InvalidOption
        }
        Some(ErrorCode::Unknown) | None => ErrorKind::InvalidQuery,
        _ => ErrorKind::BadData,
    };
    match cause {
        // The library's own text for this error would quote the whole statement.
        rusqlite::Error::SqlInputError { msg, .. } => Error::new(kind, msg),
        other => Error::new(kind, other.to_string()),
    }
}
