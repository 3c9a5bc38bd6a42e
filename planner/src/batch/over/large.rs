//! `OVER` on one partition that is on disk.
//!
//! Each call reads the partition with cursors of its own, and gives its column a piece at a time. So a rank, a `LEAD` or
//! the end of a frame may look any distance ahead.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use futures::StreamExt;
use futures::executor::block_on;
use itertools::Itertools;
use tamias_runtime::internal::operators::SortKey;
use tamias_runtime::{Error, Result, record_batch};

use super::frames::{EdgeFinder, RowPosition, SortedRows, ascending, runs, shifted_edge};
use super::{Call, Over, Ranking};
use crate::batch::spill::{RowReader, StoredRows, Workspace, coalesced, densified};
use crate::batch::stage::Emit;
use crate::logical::Bound;

/// A call's values, in pieces of any length but zero.
pub(super) type Column<'a> = Box<dyn Iterator<Item = Result<ArrayRef>> + 'a>;

#[derive(Clone)]
pub(super) struct LargePartition<'a> {
    pub(super) rows: Arc<StoredRows>,
    pub(super) workspace: &'a Arc<Workspace>,
    /// The most rows that a cursor reads at once.
    pub(super) step: usize,
    over: &'a Over,
}

impl<'a> LargePartition<'a> {
    pub(super) fn new(rows: StoredRows, over: &'a Over, workspace: &'a Arc<Workspace>) -> Self {
        let step = workspace.rows_per_batch(rows.widest_row());
        Self { rows: Arc::new(rows), workspace, step, over }
    }

    /// Emits the rows with the value of each call.
    pub(super) fn emit(&self, emit: &Emit) -> Result<()> {
        let mut calls: Vec<Column<'_>> =
            self.over.calls.iter().map(|call| self.column(call)).try_collect()?;
        let mut pieces: Vec<Option<ArrayRef>> = vec![None; calls.len()];
        let mut reader = RowReader::new(&self.rows);
        let mut row = 0;
        while row < self.rows.len() {
            let mut values = Vec::new();
            for (piece, call) in pieces.iter_mut().zip(&mut calls) {
                let next = piece.take().map(Ok).or_else(|| call.next());
                values.push(next.ok_or_else(|| Error::internal("an OVER call has too few values"))??);
            }
            let len = values.iter().map(Array::len).fold(self.step.min(self.rows.len() - row), usize::min);
            let mut columns = reader.read(row..row + len)?.columns().to_vec();
            for (piece, values) in pieces.iter_mut().zip(values) {
                columns.push(values.slice(0, len));
                *piece = (values.len() > len).then(|| values.slice(len, values.len() - len));
            }
            emit(record_batch(self.over.output.clone(), columns, len)?)?;
            row += len;
        }
        Ok(())
    }

    /// A copy on disk that has only `columns`. It lacks the sort keys, so it cannot find peers or frames.
    pub(super) fn projected(&self, columns: &[usize]) -> Result<Self> {
        let schema = RowReader::new(&self.rows).read(0..0)?.project(columns)?.schema();
        let columns = columns.to_vec();
        let rows = StoredRows::clone(&self.rows).into_stream();
        let rows = rows.map(move |batch| densified(&batch?.project(&columns)?)).boxed();
        let rows = block_on(StoredRows::of(coalesced(rows, schema, self.workspace), self.workspace))?;
        Ok(Self::new(rows, self.over, self.workspace))
    }

    /// `rows` in ranges that can each be read at once.
    pub(super) fn steps(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = self.step;
        let end = rows.end;
        rows.step_by(step).map(move |start| start..end.min(start + step))
    }

    /// The frame of each row. Neither its start nor its end is before that of the row before.
    pub(super) fn frames(&self, [start, end]: [Bound; 2]) -> impl Iterator<Item = Result<Range<usize>>> {
        let edges = |bound, is_end| {
            let mut finder = EdgeFinder::new(bound, is_end);
            let mut cursors = EdgeCursors::new(self, bound);
            let partition = 0..self.rows.len();
            move |row| finder.of(row, &partition, &mut cursors)
        };
        let mut start_of = edges(start, false);
        let mut end_of = edges(end, true);
        (0..self.rows.len()).map(move |row| {
            let start = start_of(row)?;
            Ok(start..end_of(row)?.max(start))
        })
    }

    fn column<'p>(&'p self, call: &'p Call) -> Result<Column<'p>> {
        match call {
            Call::Ranking(ranking) => Ok(self.ranks(*ranking)),
            &Call::Shift { rows, value, default } => Ok(self.shifted(rows, value, default)),
            Call::Aggregate(frame, call) => self.aggregated(*frame, call),
        }
    }

    fn ranks(&self, ranking: Ranking) -> Column<'_> {
        let mut peers = Peers::new(self);
        Box::new(self.steps(0..self.rows.len()).map(move |rows| {
            let positions: Vec<RowPosition> = rows.map(|row| peers.position(row)).try_collect()?;
            Ok(ranking.evaluate(positions.into_iter()))
        }))
    }

    fn shifted(&self, distance: i64, value: usize, default: usize) -> Column<'_> {
        let partition = 0..self.rows.len();
        let mut own = RowReader::new(&self.rows);
        let mut others = RowReader::new(&self.rows);
        Box::new(self.steps(partition.clone()).map(move |rows| {
            let found =
                shifted_edge(rows.start, distance, &partition)..shifted_edge(rows.end, distance, &partition);
            let values = others.read(found.clone())?.column(value).clone();
            let missing = rows.len() - found.len();
            if missing == 0 {
                return Ok(values);
            }
            let defaults = own.read(rows)?.column(default).clone();
            Ok(match distance < 0 {
                true => concat(&[&defaults.slice(0, missing), &values])?,
                false => concat(&[&values, &defaults.slice(found.len(), missing)])?,
            })
        }))
    }
}

/// Finds the rows that tie with a row. It must be asked for rows in their order.
struct Peers<'a> {
    partition: &'a LargePartition<'a>,
    reader: RowReader,
    /// The number of rows that have been compared.
    scanned: usize,
    /// The rows among those that start a further run of peers.
    starts: VecDeque<usize>,
    current: Range<usize>,
    /// The number of runs up to and including the current one.
    runs: usize,
}

impl<'a> Peers<'a> {
    fn new(partition: &'a LargePartition<'a>) -> Self {
        let reader = RowReader::new(&partition.rows);
        Self { partition, reader, scanned: 0, starts: VecDeque::new(), current: 0..0, runs: 0 }
    }

    fn position(&mut self, row: usize) -> Result<RowPosition> {
        while row >= self.current.end {
            self.current = self.current.end..self.next_start()?;
            self.runs += 1;
        }
        let partition = 0..self.partition.rows.len();
        Ok(RowPosition { row, partition, peers: self.current.clone(), earlier_keys: self.runs - 1 })
    }

    fn next_start(&mut self) -> Result<usize> {
        let len = self.partition.rows.len();
        while self.starts.is_empty() && self.scanned < len {
            let order = self.partition.over.order.iter().map(|(column, _)| *column).collect_vec();
            let first = self.scanned.saturating_sub(1);
            self.scanned = len.min(self.scanned + self.partition.step);
            let runs = runs(&self.reader.read(first..self.scanned)?, &order)?;
            self.starts.extend(runs.iter().skip(1).map(|run| first + run.start));
        }
        Ok(self.starts.pop_front().unwrap_or(len))
    }
}

/// The cursors that finding one edge of the frames takes.
struct EdgeCursors<'a> {
    peers: Peers<'a>,
    own_keys: RangeKeys<'a>,
    other_keys: RangeKeys<'a>,
}

impl<'a> EdgeCursors<'a> {
    fn new(partition: &'a LargePartition<'a>, bound: Bound) -> Self {
        Self {
            peers: Peers::new(partition),
            own_keys: RangeKeys::new(partition, bound),
            other_keys: RangeKeys::new(partition, bound),
        }
    }
}

impl SortedRows for EdgeCursors<'_> {
    fn peers(&mut self, row: usize) -> Result<Range<usize>> {
        Ok(self.peers.position(row)?.peers)
    }

    fn key(&mut self, row: usize) -> Result<Option<i128>> {
        Ok(self.other_keys.of(row)?.map(|found| found.key))
    }

    fn limit(&mut self, row: usize) -> Result<Option<i128>> {
        Ok(self.own_keys.of(row)?.map(|found| found.limit))
    }
}

/// A sort key and the value at a bound's distance from it, as [`ascending`] gives them.
#[derive(Clone, Copy)]
struct RangeKey {
    key: i128,
    limit: i128,
}

/// Reads the first sort key of rows that follow each other.
struct RangeKeys<'a> {
    partition: &'a LargePartition<'a>,
    reader: RowReader,
    bound: Bound,
    /// The rows whose keys are in `keys`.
    rows: Range<usize>,
    keys: Vec<Option<RangeKey>>,
}

impl<'a> RangeKeys<'a> {
    fn new(partition: &'a LargePartition<'a>, bound: Bound) -> Self {
        Self { partition, reader: RowReader::new(&partition.rows), bound, rows: 0..0, keys: Vec::new() }
    }

    /// The key of `row`, unless that is NULL.
    fn of(&mut self, row: usize) -> Result<Option<RangeKey>> {
        if !self.rows.contains(&row) {
            let missing = || Error::internal("a RANGE without a key");
            let &(column, options): &SortKey = self.partition.over.order.first().ok_or_else(missing)?;
            self.rows = row..self.partition.rows.len().min(row + self.partition.step);
            let column = self.reader.read(self.rows.clone())?.column(column).clone();
            let (keys, limits) = ascending(&column, options.descending, self.bound)?;
            let key = |index: usize| {
                column.is_valid(index).then(|| RangeKey { key: keys[index], limit: limits[index] })
            };
            self.keys = (0..column.len()).map(key).collect();
        }
        Ok(self.keys[row - self.rows.start])
    }
}
