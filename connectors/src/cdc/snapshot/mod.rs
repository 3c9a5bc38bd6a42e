//! Reads the rows that a source's tables have, one table after another, and fits them into the changes of the log.
//!
//! A chunk is a range of keys, read by one query without a lock. The query has seen some transactions that the reader has
//! not reached yet, and has missed some that it has. So the chunk waits until the reader is past all that it can have
//! seen, and then gets the last version of each row that it may have missed, which [`recent`] has kept. It is then right
//! for the reader's position, and the frontier moves to its end.
//!
//! In a table without a unique key, no row stands for another. There, a range is read by a query whose view is exact, and the
//! changes that this has missed follow its rows. It comes in parts, between which no checkpoint can be taken. Without an
//! index, the whole table is one range.

mod fetcher;
mod recent;

use std::sync::Arc;
use std::time::Instant;

use arrow::array::BooleanArray;
use itertools::Itertools;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{ChangeBatch, Error, ErrorKind, Result};

use self::fetcher::{Chunk, Fetcher, Task};
use self::recent::RecentChanges;
use super::binding::find;
use super::changes::{Changes, LogBatch, Role};
use super::connections::{Connections, Outage};
use super::database::{Connection, Database, LogOffset, RemoteColumn, RemoteTable, TableId};
use super::keys::{KeyColumn, are_at_most, key_has_changed};
use super::log::Inbox;
use super::options::CaptureOptions;
use super::progress::Stage;

/// How often a query is repeated that the server refuses, as it does one that comes just after a change of the table.
const RETRIES_AFTER_REFUSAL: u32 = 3;

pub(super) struct Snapshot<D: Database> {
    connections: Connections<D>,
    /// What the fetchers wake when they have a chunk.
    inbox: Arc<Inbox<D>>,
    current: Option<CurrentTable<D>>,
    recent: RecentChanges<D::Transaction>,
    /// The last table of which a fetcher has given a chunk.
    last_fetched: Option<TableId>,
    outage: Outage,
    refusals: u32,
}

/// The table that is being read.
struct CurrentTable<D: Database> {
    table: Arc<RemoteTable<D::Column>>,
    /// The rows of a chunk. It is less than the option says if rows are wide.
    chunk_rows: usize,
    /// It is `None` until `next_attempt`, if the last has been given up.
    fetcher: Option<Fetcher<D>>,
    next_attempt: Instant,
    first_attempt: Instant,
    /// The chunk that starts at the frontier, while it waits for the log.
    waiting: Option<Chunk<D>>,
    /// While a range comes in parts, how many of its rows have been emitted.
    rows_of_open_range: Option<usize>,
}

impl<D: Database> Snapshot<D> {
    pub(super) fn new(connections: &Connections<D>, inbox: &Arc<Inbox<D>>) -> Self {
        Self {
            connections: connections.clone(),
            inbox: inbox.clone(),
            current: None,
            recent: RecentChanges::default(),
            last_fetched: None,
            outage: Outage::default(),
            refusals: 0,
        }
    }

    /// Whether no frontier accounts for the rows that have been emitted. No event of the log may be followed then.
    pub(super) fn is_between_positions(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.rows_of_open_range.is_some())
    }

    /// Gives up what has been read ahead of the frontier, as the table or the server may no longer be the same.
    pub(super) fn abandon(&mut self, changes: &mut Changes<D>) {
        self.current = None;
        changes.table_in_snapshot = None;
        self.recent.forget_rows();
    }

    /// The changes of a batch that are to be emitted, which are those behind the frontier.
    pub(super) fn keep_behind_frontier(
        &mut self,
        batch: LogBatch<D::Transaction>,
        changes: &Changes<D>,
    ) -> Result<ChangeBatch> {
        let LogBatch { changes: rows, keyed, dropped } = batch;
        for (table, transaction) in dropped {
            self.recent.add_without_row(&table, transaction);
        }
        let Some(current) = self.current.as_ref().filter(|_| !keyed.is_empty()) else { return Ok(rows) };
        let are_behind = match changes.progress.stage(&current.table.id) {
            Some(Stage::Partial { frontier, .. }) => {
                let keys = keyed.iter().map(|row| row.key.as_str()).collect_vec();
                are_at_most(&current.table, &keys, frontier, &self.connections)?
            }
            _ => vec![false; keyed.len()],
        };
        let mut is_emitted = vec![true; rows.len()];
        let mut ahead = Vec::new();
        for (row, is_behind) in keyed.into_iter().zip(are_behind) {
            is_emitted[row.row] = row.role == if is_behind { Role::Change } else { Role::SinkCleanup };
            if !is_behind && row.role != Role::SinkCleanup {
                ahead.push(row);
            }
        }
        self.recent.add(&current.table.id, &rows, ahead);
        rows.filter(&BooleanArray::from(is_emitted))
    }

    /// Makes sure that a table is being read if one is left. This must precede any event of the log, as the changes of a
    /// table that has a frontier must not be dropped. It returns false, after a pause, while that table is not there.
    pub(super) fn begin_table(&mut self, changes: &mut Changes<D>) -> Result<bool> {
        while self.current.is_none() {
            let Some(id) = changes.progress.next_to_read().cloned() else {
                self.recent = RecentChanges::default();
                return Ok(true);
            };
            let asked = id.clone();
            let table = self.connections.call(move |connection| connection.describe(&asked))?;
            match (table, changes.progress.stage(&id)) {
                (Some(table), stage) => {
                    let table = with_chunk_key(table, stage, &changes.scan.options)
                        .map_err(|error| error.context(format!("in {id}")))?;
                    let key = table.key_columns().map(|column| column.name().to_owned()).collect();
                    changes.table_in_snapshot = Some((id, key));
                    self.current = Some(CurrentTable::new(Arc::new(table), changes.scan.options.chunk_rows));
                }
                (None, Some(Stage::Partial { .. })) => {
                    return self.wait_for_table(&id, changes).map(|()| false);
                }
                // Should it come back, the log will tell.
                (None, _) => changes.progress.forget(&id),
            }
        }
        Ok(true)
    }

    /// The next rows, if they are ready. The log has been followed up to `reached`, which is `None` without a log.
    pub(super) fn poll(
        &mut self,
        reached: Option<LogOffset>,
        changes: &mut Changes<D>,
    ) -> Result<Option<ChangeBatch>> {
        let Some(mut chunk) = self.next_chunk(reached.is_some(), changes)? else { return Ok(None) };
        let Some(current) = &mut self.current else { return Ok(None) };
        self.last_fetched = Some(current.table.id.clone());
        if let (Some(reached), Some((view, log_end))) = (reached, &chunk.seen) {
            self.recent.forget_seen(view);
            if reached.server_id != log_end.server_id {
                let message = "its queries reach another server than its connection to the log";
                return self.retry(Error::new(ErrorKind::Io, message), changes).map(|()| None);
            }
            if reached < *log_end {
                current.waiting = Some(chunk);
                return Ok(None);
            }
            let is_in_doubt = !current.table.is_key_unique
                && self
                    .recent
                    .is_in_doubt(view, &are_within(&chunk, &current.table, &self.recent, &self.connections)?);
            if is_in_doubt || !self.recent.has_all_rows_of(&current.table.id) {
                current.fetcher = None;
                return Ok(None);
            }
        }
        self.outage = Outage::default();
        self.refusals = 0;
        changes.progress.note_columns(&chunk.binding, &changes.scan)?;
        if let Some(start_signal) = chunk.start_signal.take() {
            _ = start_signal.send(());
        }
        self.emit(chunk, changes).map(Some)
    }

    fn next_chunk(&mut self, has_log: bool, changes: &mut Changes<D>) -> Result<Option<Chunk<D>>> {
        let Some(current) = &mut self.current else { return Ok(None) };
        if let Some(chunk) = current.waiting.take() {
            return Ok(Some(chunk));
        }
        if current.fetcher.is_none() && Instant::now() >= current.next_attempt {
            let frontier = match changes.progress.stage(&current.table.id) {
                Some(Stage::Partial { frontier, .. }) => Some(frontier.clone()),
                _ => None,
            };
            current.fetcher = Some(Fetcher::start(Task {
                table: &current.table,
                frontier,
                chunk_rows: current.chunk_rows,
                has_log,
                is_first: self.last_fetched.as_ref() != Some(&current.table.id),
                time_spent: current.first_attempt.elapsed(),
                scan: &changes.scan,
                connections: &self.connections,
                inbox: &self.inbox,
            })?);
        }
        match current.fetcher.as_mut().and_then(Fetcher::poll) {
            Some(Err(error)) => {
                let error = error.context(format!("in the snapshot of {}", current.table.id));
                self.retry(error, changes).map(|()| None)
            }
            outcome => outcome.transpose(),
        }
    }

    /// Has the table described and read again, unless `error` is there to stay.
    fn retry(&mut self, error: Error, changes: &mut Changes<D>) -> Result<()> {
        let rows_of_open_range = self.current.as_ref().and_then(|current| current.rows_of_open_range);
        if rows_of_open_range.unwrap_or(0) > 0 {
            return Err(error.context(
                "in the middle of a range, which in a table without a unique key is read in one go",
            ));
        }
        if error.kind() == ErrorKind::InvalidQuery && self.refusals < RETRIES_AFTER_REFUSAL {
            self.refusals += 1;
            self.abandon(changes);
            return Ok(());
        }
        let pause = self.connections.pause_after(error, &mut self.outage)?;
        if let Some(current) = &mut self.current {
            current.fetcher = None;
            current.rows_of_open_range = None;
            current.next_attempt = Instant::now() + pause;
        }
        Ok(())
    }

    /// A tool that changes a table online may leave it without its name for a moment.
    fn wait_for_table(&mut self, table: &TableId, changes: &Changes<D>) -> Result<()> {
        let error = Error::new(ErrorKind::Io, format!("{table} has gone while its snapshot was being read"));
        let pause = self.connections.pause_after(error, &mut self.outage).map_err(|error| {
            Error::bad_data(error.message()).help("give the table its name back, or start the job afresh")
        })?;
        changes.scan.job.cancel.sleep(pause)
    }

    /// Gives the rows of a chunk as they are at the reader's position, and moves the frontier past them.
    fn emit(&mut self, chunk: Chunk<D>, changes: &mut Changes<D>) -> Result<ChangeBatch> {
        let Some(current) = &mut self.current else { return Err(Error::internal("a chunk has no table")) };
        let table = current.table.clone();
        let rows_read = chunk.rows.num_rows();
        if !chunk.ends_range {
            *current.rows_of_open_range.get_or_insert(0) += rows_read;
            changes.progress.count_rows(&table.id, rows_read);
            return Ok(ChangeBatch::inserts(chunk.rows));
        }
        if chunk.is_cut_short {
            current.chunk_rows = current.chunk_rows.min(rows_read.div_ceil(2));
        }
        if chunk.is_cut_short || !table.is_key_unique {
            // The fetcher has nothing that starts at the new frontier.
            *current = CurrentTable::new(table.clone(), current.chunk_rows);
        }
        let are_within = are_within(&chunk, &table, &self.recent, &self.connections)?;
        let rows = if table.is_key_unique {
            ChangeBatch::inserts(self.recent.lay_over(chunk.rows, &chunk.keys, &are_within)?)
        } else {
            let parts = [vec![ChangeBatch::inserts(chunk.rows)], self.recent.take(&are_within)].concat();
            ChangeBatch::concat(&changes.scan.schema, &parts)?
        };
        let stage =
            chunk.end.map_or(Stage::Complete, |frontier| Stage::Partial { key: key_of(&table), frontier });
        let is_complete = stage == Stage::Complete;
        changes.progress.count_rows(&table.id, rows_read);
        changes.progress.advance(&table.id, stage);
        if is_complete {
            self.abandon(changes);
            if changes.progress.next_to_read().is_none() {
                self.connections.close_idle();
                tracing::info!(
                    "job `{}` has read the snapshot of {}; rows: {}",
                    changes.scan.job.name,
                    changes.scan.place(),
                    changes.progress.rows_read()
                );
            }
        }
        Ok(rows)
    }
}

impl<D: Database> CurrentTable<D> {
    fn new(table: Arc<RemoteTable<D::Column>>, chunk_rows: usize) -> Self {
        let now = Instant::now();
        Self {
            table,
            chunk_rows,
            fetcher: None,
            next_attempt: now,
            first_attempt: now,
            waiting: None,
            rows_of_open_range: None,
        }
    }
}

/// Whether each of the recent changes is in the range of `chunk`, which starts at the frontier.
fn are_within<D: Database>(
    chunk: &Chunk<D>,
    table: &Arc<RemoteTable<D::Column>>,
    recent: &RecentChanges<D::Transaction>,
    connections: &Connections<D>,
) -> Result<Vec<bool>> {
    let keys = recent.keys();
    chunk
        .end
        .as_ref()
        .map_or_else(|| Ok(vec![true; keys.len()]), |end| are_at_most(table, &keys, end, connections))
}

/// The table with the key by which its snapshot has been begun, or else is to be cut.
fn with_chunk_key<C: RemoteColumn>(
    mut table: RemoteTable<C>,
    stage: Option<&Stage>,
    options: &CaptureOptions,
) -> Result<RemoteTable<C>> {
    let names = table.names();
    let position = |name: &str| find(&names, name).filter(|position| !table.columns[*position].is_nullable());
    match (stage, &options.chunk_column) {
        (Some(Stage::Partial { key, .. }), _) if *key != key_of(&table) => {
            table.key = key.iter().filter_map(|column| position(&column.name)).collect();
            table.is_key_unique = false;
            if *key != key_of(&table) {
                return Err(key_has_changed());
            }
        }
        (Some(Stage::Unread), Some(name)) if !table.is_key_unique => {
            let unfit = || {
                Error::invalid_option(format!(
                    "the table has no column `{name}` that is NOT NULL, by which its snapshot could be cut"
                ))
                .help(
                    "name another in `scan.incremental.snapshot.chunk.key-column`, or leave that option out",
                )
            };
            match find(&names, name) {
                Some(chosen) if table.columns[chosen].is_nullable() => warn(unfit().message().to_owned()),
                chosen => table.key = vec![chosen.ok_or_else(unfit)?],
            }
        }
        _ => {}
    }
    Ok(table)
}

fn key_of<C: RemoteColumn>(table: &RemoteTable<C>) -> Vec<KeyColumn> {
    table.key_columns().map(RemoteColumn::as_key).collect()
}
