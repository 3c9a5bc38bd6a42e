//! What the server's catalog says of tables.

use itertools::Itertools;
use postgres_protocol::escape::escape_literal;
use tamias_runtime::Result;

use super::Postgres;
use super::column::{Column, Domains, Kind};
use super::connection::PostgresConnection;
use crate::cdc::database::{Database, ListedTable, RemoteTable, TableId};

/// A table that can be captured.
pub(super) struct CatalogTable {
    pub(super) id: TableId,
    pub(super) oid: u32,
    pub(super) is_partitioned: bool,
    /// The OID of the table whose partition it is, if any.
    parent: Option<u32>,
    estimated_rows: u64,
    /// The letter of its `REPLICA IDENTITY`.
    pub(super) identity: String,
    pub(super) is_logged: bool,
}

/// A table that a source selects, and the partitions at all levels below it.
pub(super) struct SelectedTable {
    pub(super) root: CatalogTable,
    pub(super) partitions: Vec<CatalogTable>,
}

/// An index that orders all rows of its table.
struct Index {
    /// The positions of its columns, or `None` for an expression and for a column that can be NULL.
    columns: Vec<Option<usize>>,
    is_unique: bool,
}

impl PostgresConnection {
    /// The tables that `database` selects. A partition of one of those counts as a part of that.
    pub(super) fn selected_tables(&mut self, database: &Postgres) -> Result<Vec<SelectedTable>> {
        let query = "SELECT nspname, relname, c.oid, relkind, relreplident, relpersistence, greatest(reltuples, pg_stat_get_live_tuples(c.oid), 0)::int8, \
            (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND relispartition) \
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND relpersistence <> 't' ORDER BY 1, 2";
        let mut children = self
            .wire
            .rows(query)?
            .into_iter()
            .filter_map(CatalogTable::new)
            .into_group_map_by(|table| table.parent);
        let mut tables = Vec::new();
        let mut candidates = children.remove(&None).unwrap_or_default();
        while let Some(table) = candidates.pop() {
            let mut below = children.remove(&Some(table.oid)).unwrap_or_default();
            if !database.selects(&table.id)? {
                candidates.extend(below);
                continue;
            }
            let mut partitions = Vec::new();
            while let Some(partition) = below.pop() {
                below.extend(children.remove(&Some(partition.oid)).unwrap_or_default());
                partitions.push(partition);
            }
            tables.push(SelectedTable { root: table, partitions });
        }
        Ok(tables)
    }

    pub(super) fn describe_table(&mut self, table: &TableId) -> Result<Option<RemoteTable<Column>>> {
        let oid = format!(
            "(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = {} AND relname = {})",
            escape_literal(&table.schema),
            escape_literal(&table.name)
        );
        let (numbers, columns): (Vec<_>, Vec<_>) = self.columns(&oid)?.into_iter().unzip();
        let position = |number: &str| {
            numbers.iter().position(|own| own == number).filter(|position| !columns[*position].is_nullable)
        };
        let indexes = self.indexes(&oid, position)?;
        let unique = indexes
            .iter()
            .filter(|index| index.is_unique)
            .find_map(|index| index.columns.iter().copied().collect());
        let is_key_unique = unique.is_some();
        let key = unique
            .unwrap_or_else(|| Vec::from_iter(indexes.iter().find_map(|index| *index.columns.first()?)));
        Ok((!columns.is_empty()).then(|| RemoteTable { id: table.clone(), columns, key, is_key_unique }))
    }

    pub(super) fn domains(&mut self) -> Result<Domains> {
        let domain = |row: Vec<String>| {
            let [oid, base, modifier] = row.try_into().ok()?;
            Some((oid.parse().ok()?, (base.parse().ok()?, modifier.parse().ok()?)))
        };
        let rows = self.wire.rows("SELECT oid, typbasetype, typtypmod FROM pg_type WHERE typtype = 'd'")?;
        Ok(rows.into_iter().filter_map(domain).collect())
    }

    /// Each column with its number. The log lacks generated columns, so the snapshot must too.
    fn columns(&mut self, table_oid: &str) -> Result<Vec<(String, Column)>> {
        let domains = self.domains()?;
        let rows = self.wire.rows(&format!(
            "SELECT attnum, attnotnull, attname, atttypid, atttypmod, format_type(atttypid, atttypmod) || coalesce(( \
                SELECT ' COLLATE ' || collnamespace::regnamespace || '.' || quote_ident(collname) \
                FROM pg_collation WHERE oid = attcollation), '') \
             FROM pg_attribute a WHERE attrelid = {table_oid} AND attnum > 0 AND NOT attisdropped \
                AND coalesce(to_jsonb(a) ->> 'attgenerated', '') = '' ORDER BY attnum"
        ))?;
        let column = |row: Vec<String>| {
            let [number, not_null, name, type_oid, modifier, sql_type] = row.try_into().ok()?;
            let kind = Kind::of(type_oid.parse().ok()?, modifier.parse().ok()?, &domains);
            Some((number, Column { name, kind, is_nullable: not_null != "t", sql_type }))
        };
        Ok(rows.into_iter().filter_map(column).collect())
    }

    /// The best comes first. That is the replica identity, since a delete may have only its columns.
    fn indexes(&mut self, table_oid: &str, position: impl Fn(&str) -> Option<usize>) -> Result<Vec<Index>> {
        let rows = self.wire.rows(&format!(
            "SELECT indkey, coalesce(to_jsonb(i) ->> 'indnkeyatts', indnatts::text), indisunique AND indimmediate \
             FROM pg_index i JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = relam \
             WHERE indrelid = {table_oid} AND amname = 'btree' AND indisvalid AND indpred IS NULL \
             ORDER BY indisreplident DESC, indisprimary DESC, indexrelid"
        ))?;
        let index = |row: Vec<String>| {
            let [numbers, count, is_unique] = row.try_into().ok()?;
            Some(Index {
                columns: numbers.split(' ').take(count.parse().ok()?).map(&position).collect(),
                is_unique: is_unique == "t",
            })
        };
        Ok(rows.into_iter().filter_map(index).collect())
    }
}

impl CatalogTable {
    fn new(row: Vec<String>) -> Option<Self> {
        let [schema, name, oid, kind, identity, persistence, rows, parent] = row.try_into().ok()?;
        Some(Self {
            id: TableId { schema, name },
            oid: oid.parse().ok()?,
            is_partitioned: kind == "p",
            parent: parent.parse().ok(),
            estimated_rows: rows.parse().unwrap_or(0),
            identity,
            is_logged: persistence == "p",
        })
    }
}

impl SelectedTable {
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
