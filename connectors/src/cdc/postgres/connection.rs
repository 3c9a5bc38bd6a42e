//! A connection for the queries of a snapshot, and for what the server knows of its tables.

use std::fmt::Write;

use itertools::Itertools;
use postgres_protocol::escape::escape_literal;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::{Error, Result};

use super::Postgres;
use super::column::{Column, Kind, PrintedRow};
use super::message::Lsn;
use crate::cdc::database::{
    Connection, Database, KeyRange, ListedTable, LogOffset, OnRow, RemoteTable, Seen, TableId, View,
};
use crate::cdc::keys::SEPARATOR;
use crate::db::dialect::Dialect;
use crate::db::postgres::wire::Wire;

/// The settings on which the text of a value depends, and those that would cut a long snapshot short or hide rows from it.
const SESSION: [(&str, &str); 9] = [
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

pub(super) const INSUFFICIENT_PRIVILEGE: &str = "42501";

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

/// A table that can be captured.
pub(super) struct CatalogTable {
    pub(super) id: TableId,
    pub(super) oid: String,
    pub(super) is_partitioned: bool,
    /// The OID of the table whose partition it is, or else empty.
    parent: String,
    estimated_rows: u64,
    /// The letter of its `REPLICA IDENTITY`.
    pub(super) identity: String,
    pub(super) is_logged: bool,
}

/// A table that a source selects, and the partitions at all levels below it.
pub(super) struct Family {
    pub(super) root: CatalogTable,
    pub(super) partitions: Vec<CatalogTable>,
}

impl PostgresConnection {
    pub(super) fn new(database: &Postgres) -> Result<Self> {
        Ok(Self {
            wire: connect(database, &[])?,
            role: Dialect::Postgres.quote(&database.options.user),
            database: database.clone(),
        })
    }

    /// The tables that `database` selects. A partition of one of those counts as a part of that.
    pub(super) fn families(&mut self, database: &Postgres) -> Result<Vec<Family>> {
        let query = "SELECT nspname, relname, c.oid, relkind, relreplident, relpersistence, greatest(reltuples, 0)::int8, \
            (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND relispartition) \
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND relpersistence <> 't' ORDER BY 1, 2";
        let mut children = self
            .wire
            .rows(query)?
            .into_iter()
            .filter_map(CatalogTable::new)
            .into_group_map_by(|table| table.parent.clone());
        let mut families = Vec::new();
        let mut candidates = children.remove("").unwrap_or_default();
        while let Some(table) = candidates.pop() {
            let mut below = children.remove(&table.oid).unwrap_or_default();
            if !database.selects(&table.id)? {
                candidates.extend(below);
                continue;
            }
            let mut partitions = Vec::new();
            while let Some(partition) = below.pop() {
                below.extend(children.remove(&partition.oid).unwrap_or_default());
                partitions.push(partition);
            }
            families.push(Family { root: table, partitions });
        }
        Ok(families)
    }

    /// The `wanted` columns of the row whose columns have the values in `key`.
    pub(super) fn look_up(
        &mut self,
        table: &TableId,
        key: &[(String, String)],
        wanted: &[String],
    ) -> Result<Vec<Option<String>>> {
        let quote = |name: &String| Dialect::Postgres.quote(name);
        let condition = key
            .iter()
            .map(|(name, value)| format!("{} = {}", quote(name), escape_literal(value)))
            .join(" AND ");
        let mut values = Vec::new();
        let query = format!(
            "SELECT {} FROM {} WHERE {condition} LIMIT 1",
            wanted.iter().map(quote).join(", "),
            quoted(table)
        );
        self.wire.query(&query, &mut |row| {
            values = row.iter().map(|value| value.map(str::to_owned)).collect();
            Ok(())
        })?;
        Ok(values)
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

impl CatalogTable {
    fn new(row: Vec<String>) -> Option<Self> {
        let [schema, name, oid, kind, identity, persistence, rows, parent] = row.try_into().ok()?;
        Some(Self {
            id: TableId { schema, name },
            oid,
            is_partitioned: kind == "p",
            parent,
            estimated_rows: rows.parse().unwrap_or(0),
            identity,
            is_logged: persistence == "p",
        })
    }
}

impl Family {
    pub(super) fn members(&self) -> impl Iterator<Item = &CatalogTable> {
        [&self.root].into_iter().chain(&self.partitions)
    }

    pub(super) fn listed(&self) -> ListedTable {
        let leaves = self.members().filter(|table| !table.is_partitioned);
        ListedTable {
            id: self.root.id.clone(),
            estimated_rows: leaves.map(|table| table.estimated_rows).sum(),
        }
    }
}

impl Connection<Postgres> for PostgresConnection {
    fn list_tables(&mut self, database: &Postgres) -> Result<Vec<ListedTable>> {
        Ok(self.families(database)?.iter().map(Family::listed).collect())
    }

    fn describe(&mut self, table: &TableId) -> Result<Option<RemoteTable<Column>>> {
        let oid = format!(
            "(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = {} AND relname = {})",
            escape_literal(&table.schema),
            escape_literal(&table.name)
        );
        // The log lacks generated columns, so the snapshot must too.
        let columns = self.wire.rows(&format!(
            "SELECT attnum, attnotnull, attname, atttypid, atttypmod, format_type(atttypid, atttypmod) || coalesce(( \
                SELECT ' COLLATE ' || collnamespace::regnamespace || '.' || quote_ident(collname) FROM pg_collation WHERE oid = attcollation), '') \
             FROM pg_attribute a WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped \
                AND coalesce(to_jsonb(a) ->> 'attgenerated', '') = '' ORDER BY attnum"
        ))?;
        // A delete may have only the columns of the replica identity.
        let indexes = self.wire.rows(&format!(
            "SELECT indkey, coalesce(to_jsonb(i) ->> 'indnkeyatts', indnatts::text), indisunique AND indimmediate \
             FROM pg_index i JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = relam \
             WHERE indrelid = {oid} AND amname = 'btree' AND indisvalid AND indpred IS NULL \
             ORDER BY indisreplident DESC, indisprimary DESC, indexrelid"
        ))?;
        let position =
            |number: &str| columns.iter().position(|column| column[0] == number && column[1] == "t");
        let key_of =
            |index: &Vec<String>| index[0].split(' ').take(index[1].parse().ok()?).map(position).collect();
        let unique = indexes.iter().filter(|index| index[2] == "t").find_map(key_of);
        let is_key_unique = unique.is_some();
        let first_column = |index: &Vec<String>| position(index[0].split(' ').next()?);
        let key = unique.unwrap_or_else(|| Vec::from_iter(indexes.iter().find_map(first_column)));
        let column = |row: &Vec<String>| {
            let kind = Kind::of(row[3].parse().unwrap_or(0), row[4].parse().unwrap_or(-1));
            Column { name: row[2].clone(), kind, is_nullable: row[1] != "t", sql_type: row[5].clone() }
        };
        Ok((!columns.is_empty()).then(|| RemoteTable {
            id: table.clone(),
            columns: columns.iter().map(column).collect(),
            key,
            is_key_unique,
        }))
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

    fn view(&mut self) -> Result<View<u32>> {
        self.snapshot(Seen::Perhaps)
    }

    fn log_end(&mut self) -> Result<LogOffset> {
        let (flushed, inserted) = self.ends_of_log()?;
        let end = if flushed >= inserted { flushed } else { self.wire.value(FLUSH_LOG)?.parse()? };
        Ok(LogOffset { byte: end.0, ..LogOffset::default() })
    }

    fn begin_snapshot(&mut self, table: &TableId, _: bool) -> Result<(View<u32>, LogOffset)> {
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
