//! A selected table as the log describes it, and the reading of its changes.

use std::sync::Arc;

use tamias_runtime::{Error, Result};

use super::Postgres;
use super::column::{Kind, PrintedRow};
use super::connection::quoted;
use super::message::{Operation, Relation, Tuple, malformed};
use crate::cdc::binding::{Binding, Scan};
use crate::cdc::changes::{Change, Changes, Origin};
use crate::cdc::connections::Connections;
use crate::cdc::database::TableId;

pub(super) struct Table {
    oid: u32,
    binding: Arc<Binding>,
    kinds: Vec<Kind>,
    /// The positions of the columns that an old row has.
    identity: Vec<usize>,
    /// The partitions whose old rows have only their keys. A new partition does not get its table's replica identity.
    partitions_without_old_rows: Vec<Relation>,
}

#[derive(Clone, Copy)]
pub(super) struct Transaction {
    pub(super) number: u32,
    /// Milliseconds since the epoch.
    pub(super) time: i64,
}

impl Table {
    /// `before` is the last description of the same table.
    pub(super) fn new(relation: &Relation, binding: Arc<Binding>, before: Option<Self>) -> Self {
        let partitions_without_old_rows =
            before.map(|before| before.partitions_without_old_rows).unwrap_or_default();
        Self {
            oid: relation.oid,
            binding,
            kinds: relation.kinds.clone(),
            identity: relation.identity.clone(),
            partitions_without_old_rows,
        }
    }

    pub(super) fn name(&self) -> &TableId {
        &self.binding.table
    }

    pub(super) fn has_columns_of(&self, relation: &Relation) -> bool {
        self.binding.remote_names == relation.names && self.kinds == relation.kinds
    }

    pub(super) fn note_partition(&mut self, partition: Relation, scan: &Scan) {
        self.partitions_without_old_rows.retain(|known| known.oid != partition.oid);
        if !partition.has_whole_old_rows && !scan.options.is_upsert {
            scan.warn(&format!(
                "the job will fail at an update or a delete in the partition {}, unless you run ALTER TABLE {} REPLICA IDENTITY FULL",
                partition.table,
                quoted(&partition.table)
            ));
            self.partitions_without_old_rows.push(partition);
        }
    }

    pub(super) fn read_change(
        &self,
        operation: Operation,
        mut input: &[u8],
        transaction: Transaction,
        changes: &mut Changes<Postgres>,
        connections: &Connections<Postgres>,
    ) -> Result<()> {
        let mut next_tuple = || Tuple::parse(&mut input, self.kinds.len()).ok_or_else(malformed);
        let first = next_tuple()?;
        let (old, new) = match operation {
            Operation::Update if first.tag != b'N' => (Some(first), Some(next_tuple()?)),
            Operation::Delete => (Some(first), None),
            _ => (None, Some(first)),
        };
        if operation != Operation::Insert && !changes.scan.options.is_upsert {
            self.check_that_row_is_whole(old.as_ref())?;
        }
        let origin =
            Origin { binding: &self.binding, transaction: &transaction.number, time: transaction.time };
        let old_row = old.as_ref().map(|old| self.row(old));
        let Some(mut new) = new else {
            return old_row.map_or(Ok(()), |old| changes.push(&origin, Change::Delete(&old)));
        };
        new.unchanged.retain(|&column| {
            new.values[column] = old.as_ref().and_then(|old| old.values[column]);
            new.values[column].is_none() && self.binding.sources.contains(&Some(column))
        });
        let Some(fetched) = self.fetch_unchanged(&new, transaction, connections)? else {
            // A later change deletes the row or gives it another key, and until then it is left out.
            return changes.push(&origin, Change::Delete(&old_row.unwrap_or_else(|| self.row(&new))));
        };
        for (&column, value) in new.unchanged.iter().zip(&fetched) {
            new.values[column] = value.as_deref();
        }
        let new = self.row(&new);
        let change = match &old_row {
            Some(old) => Change::Update(Some(old), &new),
            None if operation == Operation::Update => Change::Update(None, &new),
            None => Change::Insert(&new),
        };
        changes.push(&origin, change)
    }

    fn row<'a>(&'a self, tuple: &'a Tuple<'a>) -> PrintedRow<'a> {
        PrintedRow { kinds: &self.kinds, values: &tuple.values }
    }

    /// The server calls the old row of a partition whole if its table's would be.
    fn check_that_row_is_whole(&self, old: Option<&Tuple<'_>>) -> Result<()> {
        let may_be_of = |partition: &&Relation| {
            let is_key =
                |name: &String| partition.identity.iter().any(|&column| partition.names[column] == *name);
            let mut values = self.binding.remote_names.iter().zip(old.iter().flat_map(|old| &old.values));
            let has_other_columns = partition.identity.len() < partition.names.len();
            old.is_none()
                || (has_other_columns && values.all(|(name, value)| value.is_none() || is_key(name)))
        };
        let table = match self.partitions_without_old_rows.iter().find(may_be_of) {
            Some(partition) => &partition.table,
            None if old.is_some_and(|old| old.tag == b'O') => return Ok(()),
            None => self.name(),
        };
        Err(lacks_old_rows(table, "; then start the job afresh"))
    }

    /// Asks the table for the large values that an update has left out, as it does without `REPLICA IDENTITY FULL`.
    ///
    /// They may be newer than the update, and then a later change has them too. It gives `None` if the row has gone.
    fn fetch_unchanged(
        &self,
        row: &Tuple<'_>,
        transaction: Transaction,
        connections: &Connections<Postgres>,
    ) -> Result<Option<Vec<Option<String>>>> {
        if row.unchanged.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let names = &self.binding.remote_names;
        let oid = self.oid;
        let wanted: Vec<_> = row.unchanged.iter().map(|&column| names[column].clone()).collect();
        let key = self
            .identity
            .iter()
            .map(|&column| (names[column].clone(), row.values[column].unwrap_or_default().to_owned()));
        let key: Vec<_> = key.collect();
        connections.call(move |connection| connection.look_up(oid, &key, &wanted, transaction.number))
    }
}

pub(super) fn lacks_old_rows(table: &TableId, more_help: &str) -> Error {
    Error::invalid_option(format!(
        "the log does not have the old rows of {table}, which the job needs to retract them"
    ))
    .help(format!(
        "run ALTER TABLE {} REPLICA IDENTITY FULL, or set 'changelog-mode' = 'upsert'{more_help}",
        quoted(table)
    ))
}
