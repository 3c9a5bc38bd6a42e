//! The changes of the transaction that a source is in.
//!
//! The log may have rows that their transaction then rolls back, if that has also touched a table that cannot be rolled back.
//! So the last events are kept, and a rollback emits their opposites.

use std::collections::VecDeque;
use std::sync::Arc;

use mysql_common::io::ParseBuf;
use tamias_runtime::{Error, Result};

use super::MySql;
use super::events::{Operation, RowsEvent, Transaction};
use super::mapped_tables::SelectedTable;
use super::position::{ChangeCounts, Unfinished};
use super::row_image::{RowImage, malformed};
use crate::cdc::changes::{Change, Changes, Origin};

/// The most bytes of rows that a rollback can take back.
const MOST_KEPT_BYTES: usize = 16 << 20;

/// The label under which statements are counted.
const STATEMENTS: &str = "";

pub(super) struct OpenTransaction {
    pub(super) transaction: Transaction,
    counts: ChangeCounts,
    /// What had been emitted before this connection was made.
    emitted_before: ChangeCounts,
    /// The last events of the source's tables, and how many before those have been let go.
    kept: VecDeque<(Arc<SelectedTable>, Arc<RowsEvent>)>,
    kept_bytes: usize,
    let_go: usize,
    /// The name of each savepoint, and how many events come before it.
    savepoints: Vec<(String, usize)>,
}

impl OpenTransaction {
    pub(super) fn new(transaction: Transaction, emitted_before: ChangeCounts) -> Self {
        Self {
            transaction,
            counts: ChangeCounts::new(),
            emitted_before,
            kept: VecDeque::new(),
            kept_bytes: 0,
            let_go: 0,
            savepoints: Vec::new(),
        }
    }

    pub(super) fn add_rows(
        &mut self,
        table: &Arc<SelectedTable>,
        event: &Arc<RowsEvent>,
        changes: &mut Changes<MySql>,
    ) -> Result<()> {
        if !event.is_whole {
            return Err(Error::bad_data(format!("the log has only some columns of a row of {}", table.binding.table)).help(
                "a session had another `binlog_row_image`; run SET GLOBAL binlog_row_image = 'FULL', have all clients connect \
                 again, and start the job afresh",
            ));
        }
        let mut input = ParseBuf(&event.rows);
        let mut images = [RowImage::new(&table.layout), RowImage::new(&table.layout)];
        while !input.is_empty() {
            read_images(event.operation, &mut input, &mut images).ok_or_else(malformed)?;
            let change = match event.operation {
                Operation::Insert => Change::Insert(&images[0]),
                Operation::Delete => Change::Delete(&images[0]),
                Operation::Update | Operation::PartialUpdate => Change::Update(Some(&images[0]), &images[1]),
            };
            self.emit(table, event, change, changes)?;
        }
        self.kept_bytes += event.rows.len();
        self.kept.push_back((table.clone(), event.clone()));
        while self.kept_bytes > MOST_KEPT_BYTES
            && let Some((_, oldest)) = self.kept.pop_front()
        {
            self.kept_bytes -= oldest.rows.len();
            self.let_go += 1;
        }
        Ok(())
    }

    pub(super) fn add_savepoint(&mut self, name: &str) {
        self.savepoints.push((plain_name(name), self.let_go + self.kept.len()));
    }

    /// Takes back what has followed a savepoint, or without one the whole transaction.
    pub(super) fn roll_back(&mut self, savepoint: Option<&str>, changes: &mut Changes<MySql>) -> Result<()> {
        let find = |name: &str| self.savepoints.iter().rfind(|(own, _)| *own == plain_name(name));
        let first = savepoint.and_then(find).map_or(0, |(_, events)| *events);
        let first = first.checked_sub(self.let_go).ok_or_else(|| {
            Error::bad_data("a transaction has rolled back more rows that are in the log than the job can take back")
                .help("start the job afresh; such rows are logged if a transaction also touches a temporary or a MyISAM table")
        })?;
        for (table, event) in self.kept.split_off(first.min(self.kept.len())).iter().rev() {
            self.kept_bytes -= event.rows.len();
            let mut input = ParseBuf(&event.rows);
            let mut rows = Vec::new();
            while !input.is_empty() {
                let mut images = [RowImage::new(&table.layout), RowImage::new(&table.layout)];
                read_images(event.operation, &mut input, &mut images).ok_or_else(malformed)?;
                rows.push(images);
            }
            for [first, second] in rows.iter().rev() {
                let opposite = match event.operation {
                    Operation::Insert => Change::Delete(first),
                    Operation::Delete => Change::Insert(first),
                    Operation::Update | Operation::PartialUpdate => Change::Update(Some(second), first),
                };
                self.emit(table, event, opposite, changes)?;
            }
        }
        Ok(())
    }

    /// Returns whether a statement is yet to be applied. A checkpoint may have come between it and its transaction's end.
    pub(super) fn count_statement(&mut self) -> bool {
        self.count(&STATEMENTS.into())
    }

    pub(super) fn unfinished(&self) -> Unfinished {
        let mut changes = self.emitted_before.clone();
        for (label, count) in &self.counts {
            let saved = changes.entry(label.clone()).or_default();
            *saved = *count.max(saved);
        }
        Unfinished { start: self.transaction.start, gtid: self.transaction.gtid.clone(), changes }
    }

    fn emit(
        &mut self,
        table: &SelectedTable,
        event: &RowsEvent,
        change: Change<'_>,
        changes: &mut Changes<MySql>,
    ) -> Result<()> {
        if !self.count(&table.label) {
            return Ok(());
        }
        changes.push(
            &Origin { binding: &table.binding, transaction: &self.transaction, time: event.time * 1000 },
            change,
        )
    }

    /// Counts a change, and returns whether it is yet to be emitted.
    fn count(&mut self, label: &Arc<str>) -> bool {
        let count = self.counts.entry(label.clone()).or_default();
        *count += 1;
        self.emitted_before.get(label).is_none_or(|emitted| *count > *emitted)
    }
}

/// Reads one change's rows. Only an update has a second.
fn read_images<'a>(
    operation: Operation,
    input: &mut ParseBuf<'a>,
    [first, second]: &mut [RowImage<'a>; 2],
) -> Option<()> {
    first.read(input)?;
    match operation {
        Operation::Insert | Operation::Delete => Some(()),
        Operation::Update => second.read(input),
        Operation::PartialUpdate => second.read_partial(input, first),
    }
}

/// How a savepoint's name is quoted depends on the session's settings at the time.
fn plain_name(name: &str) -> String {
    name.replace(['`', '"'], "").to_lowercase()
}
