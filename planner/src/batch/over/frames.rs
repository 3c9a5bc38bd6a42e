//! Where each of some sorted rows stands: its partition, the rows that tie with it, and its frame.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, partition};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use itertools::Itertools;
use tamias_runtime::internal::operators::SortKey;
use tamias_runtime::{Error, Result};

use crate::batch::sort::comparable;
use crate::logical::Bound;

/// Whole partitions, one after another, each in its order.
pub(super) struct Layout {
    partitions: Vec<Range<usize>>,
    peers: Vec<Range<usize>>,
    /// The first sort key, and whether it descends.
    key: Option<(ArrayRef, bool)>,
}

#[derive(Clone)]
pub(super) struct RowPosition {
    pub(super) row: usize,
    pub(super) partition: Range<usize>,
    /// The rows that tie with this one in the order, including itself.
    pub(super) peers: Range<usize>,
    /// How many distinct sort keys its partition has before its own.
    pub(super) earlier_keys: usize,
}

/// The ranges of neighbouring rows that are equal in `columns`.
pub(super) fn runs(rows: &RecordBatch, columns: &[usize]) -> Result<Vec<Range<usize>>> {
    if columns.is_empty() {
        return Ok(std::iter::once(0..rows.num_rows()).collect());
    }
    Ok(partition(&columns.iter().map(|&column| comparable(rows.column(column))).collect_vec())?.ranges())
}

impl Layout {
    pub(super) fn new(rows: &RecordBatch, keys: &[usize], order: &[SortKey]) -> Result<Self> {
        let all_keys = keys.iter().chain(order.iter().map(|(column, _)| column)).copied().collect_vec();
        let key = order.first().map(|(column, options)| (rows.column(*column).clone(), options.descending));
        Ok(Self { partitions: runs(rows, keys)?, peers: runs(rows, &all_keys)?, key })
    }

    /// The rows of each partition.
    pub(super) fn partitions(&self) -> &[Range<usize>] {
        &self.partitions
    }

    /// Where each row stands in its partition.
    pub(super) fn positions(&self) -> impl Iterator<Item = RowPosition> {
        let mut current = 0;
        let mut first_run = 0;
        self.peers.iter().enumerate().flat_map(move |(run, peers)| {
            if peers.start == self.partitions[current].end {
                current += 1;
                first_run = run;
            }
            let partition = &self.partitions[current];
            let earlier_keys = run - first_run;
            peers.clone().map(move |row| RowPosition {
                row,
                partition: partition.clone(),
                peers: peers.clone(),
                earlier_keys,
            })
        })
    }

    /// The frame of each row. Neither its start nor its end is before that of the row before.
    pub(super) fn frames(&self, [start, end]: [Bound; 2]) -> Result<Vec<Range<usize>>> {
        let starts = self.edges(start, false)?;
        let ends = self.edges(end, true)?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
    }

    /// For each row, the first row of its frame, or the first after it.
    fn edges(&self, bound: Bound, is_end: bool) -> Result<Vec<usize>> {
        let mut rows = RowsInMemory::default();
        if matches!(bound, Bound::Exact(_) | Bound::Float(_)) {
            let (key, is_descending) =
                self.key.as_ref().ok_or_else(|| Error::internal("a RANGE without a key"))?;
            (rows.keys, rows.limits) = ascending(key, *is_descending, bound)?;
            rows.nulls = key.nulls().cloned();
        }
        let mut finder = EdgeFinder::new(bound, is_end);
        let mut edges = Vec::with_capacity(self.partitions.last().map_or(0, |last| last.end));
        for at in self.positions() {
            rows.peers = at.peers;
            edges.push(finder.of(at.row, &at.partition, &mut rows)?);
        }
        Ok(edges)
    }
}

/// Finds the first row of a row's frame, or the first after it. It must be asked for rows in their order.
pub(super) struct EdgeFinder {
    bound: Bound,
    is_end: bool,
    /// The edge that a distance last led to.
    last: usize,
}

/// What an [`EdgeFinder`] has to know of the rows, be they in memory or on disk.
pub(super) trait SortedRows {
    /// The rows that tie with `row`, which is the one whose edge is wanted.
    fn peers(&mut self, row: usize) -> Result<Range<usize>>;

    /// The sort key of `row` as [`ascending`] gives it, unless that is NULL.
    fn key(&mut self, row: usize) -> Result<Option<i128>>;

    /// The value at the bound's distance from the sort key of `row`, unless that is NULL.
    fn limit(&mut self, row: usize) -> Result<Option<i128>>;
}

impl EdgeFinder {
    pub(super) fn new(bound: Bound, is_end: bool) -> Self {
        Self { bound, is_end, last: 0 }
    }

    #[inline]
    pub(super) fn of(
        &mut self,
        row: usize,
        partition: &Range<usize>,
        rows: &mut impl SortedRows,
    ) -> Result<usize> {
        let is_end = self.is_end;
        let edge = |range: &Range<usize>| if is_end { range.end } else { range.start };
        let limit = match self.bound {
            Bound::Unbounded => return Ok(edge(partition)),
            Bound::Rows(distance) => return Ok(shifted_edge(row + usize::from(is_end), distance, partition)),
            Bound::Peers => None,
            Bound::Exact(_) | Bound::Float(_) => rows.limit(row)?,
        };
        // NULL is at no distance from any number, so its frame is its peers.
        let Some(limit) = limit else { return Ok(edge(&rows.peers(row)?)) };
        self.last = self.last.max(partition.start);
        while self.last < partition.end {
            let is_before = match rows.key(self.last)? {
                Some(key) => key < limit || (is_end && key == limit),
                None => self.last < row,
            };
            if !is_before {
                break;
            }
            self.last += 1;
        }
        Ok(self.last)
    }
}

#[derive(Default)]
struct RowsInMemory {
    /// The peers of the row whose edge is wanted.
    peers: Range<usize>,
    keys: Vec<i128>,
    limits: Vec<i128>,
    nulls: Option<NullBuffer>,
}

impl RowsInMemory {
    fn has_key(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }
}

impl SortedRows for RowsInMemory {
    fn peers(&mut self, _: usize) -> Result<Range<usize>> {
        Ok(self.peers.clone())
    }

    fn key(&mut self, row: usize) -> Result<Option<i128>> {
        Ok(self.has_key(row).then(|| self.keys[row]))
    }

    fn limit(&mut self, row: usize) -> Result<Option<i128>> {
        Ok(self.has_key(row).then(|| self.limits[row]))
    }
}

/// The place that is `rows` after the start of `row`, or the nearest in `partition`.
pub(super) fn shifted_edge(row: usize, rows: i64, partition: &Range<usize>) -> usize {
    (row as i64).saturating_add(rows).clamp(partition.start as i64, partition.end as i64) as usize
}

/// Each key, and the value at the bound's distance from it, as integers that ascend within a partition.
pub(super) fn ascending(key: &ArrayRef, is_descending: bool, bound: Bound) -> Result<(Vec<i128>, Vec<i128>)> {
    let sign: i8 = if is_descending { -1 } else { 1 };
    if let Bound::Float(distance) = bound {
        let in_order = |number: f64| {
            let bits = i128::from(if number.is_nan() { f64::NAN } else { number.abs() }.to_bits());
            i128::from(sign) * if number < 0.0 { -bits } else { bits }
        };
        let numbers = cast(key, &DataType::Float64)?;
        let distance = f64::from_bits(distance) * f64::from(sign);
        let numbers = numbers.as_primitive::<Float64Type>().values();
        return Ok(numbers.iter().map(|&number| (in_order(number), in_order(number + distance))).unzip());
    }
    let keys: Vec<i128> = match key.data_type() {
        DataType::Decimal128(..) => key.as_primitive::<Decimal128Type>().values().to_vec(),
        DataType::Date32 | DataType::Time32(_) => integers(&cast(key, &DataType::Int32)?)?,
        _ => integers(key)?,
    };
    let distance = if let Bound::Exact(distance) = bound { distance } else { 0 };
    let keys = keys.into_iter().map(|key| key.wrapping_mul(sign.into()));
    Ok(keys.map(|key| (key, key.saturating_add(distance))).unzip())
}

fn integers(key: &ArrayRef) -> Result<Vec<i128>> {
    Ok(cast(key, &DataType::Int64)?
        .as_primitive::<Int64Type>()
        .values()
        .iter()
        .map(|&key| key.into())
        .collect())
}
