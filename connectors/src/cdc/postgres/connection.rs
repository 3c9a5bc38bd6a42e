//! A connection for the queries of a snapshot.

use std::fmt::Write;
use std::time::Duration;

use itertools::Itertools;
use postgres_protocol::escape::escape_literal;
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::{Error, ErrorKind, Result};

use super::Postgres;
use super::catalog::SelectedTable;
use super::column::{Column, PrintedRow};
use super::message::Lsn;
use super::waiting::wait_for_writers_of;
use crate::cdc::database::{
    Connection, Database, KeyRange, ListedTable, LogOffset, OnRow, Precision, RemoteTable, Seen, TableId,
    View,
};
use crate::cdc::keys::SEPARATOR;
use crate::db::dialect::Dialect;
use crate::db::postgres::wire::Wire;

/// The settings on which the text of a value depends, and those that would cut a long snapshot short or hide rows from it.
const SESSION: [(&str, &str); 10] = [
    ("lc_monetary", "C"),
    ("default_transaction_isolation", "read committed"),
    ("DateStyle", "ISO"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("row_security", "off"),
];

/// Puts the operators of all types on the search path. `>` might otherwise compare a key as text, and `ORDER BY` not.
const FIND_ALL_ORDERS: &str = "SELECT set_config('search_path', string_agg(DISTINCT opcnamespace::regnamespace::text, ','), false) FROM pg_opclass";

const UNDEFINED_COLUMN: &str = "42703";

/// How often a lookup asks whether its transaction has become visible, and the pause in between.
const VISIBILITY_ATTEMPTS: usize = 200;
const VISIBILITY_PAUSE: Duration = Duration::from_millis(5);

const INSUFFICIENT_PRIVILEGE: &str = "42501";

/// The position up to which a slot can be read now, and the one at which the next record will be written.
const ENDS_OF_LOG: &str = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END, \
    CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END";

/// Has the server flush its log, by committing an empty message. A query may have seen a commit that it has not flushed yet.
const FLUSH_LOG: &str =
    "SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'tamias', '')";

pub(super) struct PostgresConnection {
    pub(super) wire: Wire,
    /// The user, quoted.
    pub(super) role: String,
    database: Postgres,
}

impl PostgresConnection {
    pub(super) fn new(database: &Postgres) -> Result<Self> {
        let mut wire = connect(database, &[])?;
        wire.rows(FIND_ALL_ORDERS)?;
        Ok(Self { wire, role: Dialect::Postgres.quote(&database.options.user), database: database.clone() })
    }

    /// The `wanted` columns of the row whose columns have the values in `key`, at some time after `transaction`. It gives
    /// `None` if there is no such row by then, and NULLs if the table no longer has all those columns.
    pub(super) fn look_up(
        &mut self,
        table_oid: u32,
        key: &[(String, String)],
        wanted: &[String],
        transaction: u32,
    ) -> Result<Option<Vec<Option<String>>>> {
        let mut attempts = 0..VISIBILITY_ATTEMPTS;
        while self.view()?(&transaction) != Seen::Yes {
            attempts.next().ok_or_else(|| {
                Error::new(ErrorKind::Io, "the server has yet to commit a transaction that the job has read")
            })?;
            std::thread::sleep(VISIBILITY_PAUSE);
        }
        // The table may have been renamed or dropped since.
        let table =
            self.wire.value(&format!("SELECT oid::regclass FROM pg_class WHERE oid = {table_oid}"))?;
        if table.is_empty() {
            return Ok(None);
        }
        let quote = |name: &String| Dialect::Postgres.quote(name);
        let condition = key
            .iter()
            .map(|(name, value)| format!("{} = {}", quote(name), escape_literal(value)))
            .join(" AND ");
        let query =
            format!("SELECT {} FROM {table} WHERE {condition} LIMIT 1", wanted.iter().map(quote).join(", "));
        let mut values = None;
        let outcome = self.wire.query(&query, &mut |row| {
            values = Some(row.iter().map(|value| value.map(str::to_owned)).collect());
            Ok(())
        });
        match outcome {
            Err(error) if error.kind() != ErrorKind::Io && self.wire.last_state() == UNDEFINED_COLUMN => {
                Ok(Some(vec![None; wanted.len()]))
            }
            other => other.map(|()| values),
        }
    }

    /// The position up to which a slot can be read now, and the end of all that has been written.
    pub(super) fn ends_of_log(&mut self) -> Result<(Lsn, Lsn)> {
        let row = self.wire.rows(ENDS_OF_LOG)?.concat();
        let (flushed, inserted) =
            row.iter().collect_tuple().ok_or_else(|| Error::internal("a query has given no row"))?;
        Ok((flushed.parse()?, inserted.parse()?))
    }

    /// Adds `statement` as help, if `error` is that the user lacks a privilege.
    pub(super) fn needing(&self, error: Error, statement: &str) -> Error {
        match self.wire.last_state() {
            INSUFFICIENT_PRIVILEGE => {
                Error::invalid_option(error.message()).help(format!("as an administrator, run {statement}"))
            }
            _ => error,
        }
    }

    /// The statements that let the user read a table.
    fn grants(&self, table: &TableId) -> String {
        let schema = Dialect::Postgres.quote(&table.schema);
        format!("GRANT USAGE ON SCHEMA {schema} TO {0}; GRANT SELECT ON {1} TO {0}", self.role, quoted(table))
    }

    /// Which transactions a query sees now.
    fn snapshot(&mut self, otherwise: Seen) -> Result<View<u32>> {
        let text = self.wire.value("SELECT txid_current_snapshot()")?;
        // The first transaction that is still running, the first that has not started, and those between that are running.
        let numbers: Option<Vec<_>> = text
            .split([':', ','])
            .filter(|part| !part.is_empty())
            .map(|part| Some(part.parse::<u64>().ok()? as u32))
            .collect();
        let Some([_, next, running @ ..]) = numbers.as_deref() else {
            return Err(Error::bad_data(format!("the server has given '{text}' for a snapshot")));
        };
        let next = *next;
        let running: hashbrown::HashSet<u32> = running.iter().copied().collect();
        // The numbers wrap around.
        let is_seen =
            move |number: &u32| number.wrapping_sub(next).cast_signed() < 0 && !running.contains(number);
        Ok(Box::new(move |number| if is_seen(number) { Seen::Yes } else { otherwise }))
    }
}

impl Connection<Postgres> for PostgresConnection {
    fn list_tables(&mut self, database: &Postgres) -> Result<Vec<ListedTable>> {
        Ok(self.selected_tables(database)?.iter().map(SelectedTable::listed).collect())
    }

    fn describe(&mut self, table: &TableId) -> Result<Option<RemoteTable<Column>>> {
        self.describe_table(table)
    }

    fn read(&mut self, table: &RemoteTable<Column>, range: KeyRange<'_>, on_row: OnRow<'_>) -> Result<()> {
        let name = quoted(&table.id);
        // The rows of a table that inherits from this one are in the log under their own table's name.
        let only = format!(
            "SELECT CASE relkind WHEN 'p' THEN '' ELSE 'ONLY' END FROM pg_class WHERE oid = to_regclass({})",
            escape_literal(&name)
        );
        let grants = self.grants(&table.id);
        let only = self.wire.value(&only).map_err(|error| self.needing(error, &grants))?;
        let key = table.key_columns().map(Column::quoted).join(", ");
        let mut query = format!(
            "SELECT {} FROM {only} {name} WHERE true",
            table.columns.iter().map(Column::quoted).join(", ")
        );
        for (operator, bound) in [(">", range.after), ("<=", range.up_to)] {
            if let Some(bound) = bound {
                _ = write!(query, " AND ({key}) {operator} ({})", literals(table, bound));
            }
        }
        if let Some(limit) = range.limit {
            _ = write!(query, " ORDER BY {key} LIMIT {limit} OFFSET {}", range.offset);
        }
        let kinds = table.columns.iter().map(|column| column.kind).collect_vec();
        let outcome = self.wire.query(&query, &mut |values| on_row(&PrintedRow { kinds: &kinds, values }));
        outcome.map_err(|error| match error.message().contains("row-level security") {
            true => self.needing(error, &format!("ALTER ROLE {} BYPASSRLS", self.role)),
            false => self.needing(error, &grants),
        })
    }

    fn are_at_most(
        &mut self,
        table: &RemoteTable<Column>,
        keys: &[String],
        bound: &str,
    ) -> Result<Vec<bool>> {
        let bound = literals(table, bound);
        let comparisons =
            keys.iter().map(|key| format!("({}) <= ({bound})", literals(table, key))).join(", ");
        let answers = self.wire.value(&format!("SELECT array_to_string(ARRAY[{comparisons}], '')"))?;
        Ok(answers.chars().map(|letter| letter == 't').collect())
    }

    fn wait_for_writers(&mut self, table: &TableId, cancel: &CancelToken) -> Result<()> {
        let selected = self
            .selected_tables(&self.database.clone())?
            .into_iter()
            .find(|selected| selected.root.id == *table);
        selected.map_or(Ok(()), |selected| wait_for_writers_of(&selected, cancel, self))
    }

    fn view(&mut self) -> Result<View<u32>> {
        self.snapshot(Seen::Perhaps)
    }

    fn log_end(&mut self) -> Result<LogOffset> {
        let (flushed, inserted) = self.ends_of_log()?;
        let end = if flushed >= inserted { flushed } else { self.wire.value(FLUSH_LOG)?.parse()? };
        Ok(LogOffset { byte: end.0, ..LogOffset::default() })
    }

    fn begin_snapshot(&mut self, table: &TableId, _: Precision) -> Result<(View<u32>, LogOffset)> {
        // Any query takes this lock, which holds up no writer. Without it, a table that is rewritten now would look empty.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE {} IN ACCESS SHARE MODE",
            quoted(table)
        );
        self.wire.rows(&begin).map_err(|error| self.needing(error, &self.grants(table)))?;
        let view = self.snapshot(Seen::No)?;
        // Flushing the log takes a transaction of its own.
        Ok((view, self.database.connect()?.log_end()?))
    }

    fn end_snapshot(&mut self) -> Result<()> {
        self.wire.rows("COMMIT").map(drop)
    }
}

/// Connects with the settings of a source's sessions, and some `more`.
pub(super) fn connect(database: &Postgres, more: &[(&str, &str)]) -> Result<Wire> {
    Wire::connect(&database.options.settings, &[&SESSION, more].concat()).map_err(in_own_terms)
}

/// The client's errors speak of the `jdbc` connector's options.
pub(super) fn in_own_terms(error: Error) -> Error {
    error.hiding("the database in `url`", "`database-name`").hiding("`url`", "`debezium.database.*`")
}

pub(super) fn quoted(table: &TableId) -> String {
    format!("{}.{}", Dialect::Postgres.quote(&table.schema), Dialect::Postgres.quote(&table.name))
}

fn literals(table: &RemoteTable<Column>, key: &str) -> String {
    table.key_columns().zip(key.split(SEPARATOR)).map(|(column, part)| column.literal(part)).join(", ")
}
