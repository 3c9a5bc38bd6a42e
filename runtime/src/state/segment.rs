//! Saved keys as columns. That is how a checkpoint of format 1 holds them, and how they follow an edit of their query.

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take_arrays;

use super::partition_rows;
use crate::Result;
use crate::data::columns::list_range;

/// Some keys, one row for each. The values are a key's timer, its last write, and then the columns of its
/// [`SlotValues`](super::SlotValues).
#[derive(Debug, Clone)]
pub(crate) struct Segment {
    pub(crate) kind: SegmentKind,
    /// The processing time at which the segment was saved.
    pub(crate) time: i64,
    pub(crate) len: usize,
    pub(crate) keys: Vec<ArrayRef>,
    pub(crate) values: Vec<ArrayRef>,
}

/// What a segment does to its keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SegmentKind {
    /// The keys have been removed. The segment has no values.
    Removed,
    /// The keys hold these values, whatever they held before.
    Whole,
    /// The segment holds only the changes to the keys' values.
    Amended,
    /// The values are merged into those that the keys have.
    Merged,
}

impl Segment {
    /// One segment for each of `parallelism` instances, by the key groups of the key columns in `route`.
    pub(crate) fn deal(&self, route: &[usize], parallelism: usize) -> Result<Vec<Self>> {
        if parallelism == 1 {
            return Ok(vec![self.clone()]);
        }
        let keys: Vec<ArrayRef> = route.iter().filter_map(|&key| self.keys.get(key).cloned()).collect();
        partition_rows(&keys, self.len, parallelism)?.iter().map(|rows| self.take(rows)).collect()
    }

    /// The keys at some ascending positions.
    pub(super) fn take(&self, rows: &UInt32Array) -> Result<Self> {
        if rows.len() == self.len {
            return Ok(self.clone());
        }
        let keys = take_arrays(&self.keys, rows, None)?;
        let values = take_arrays(&self.values, rows, None)?;
        Ok(Self { len: rows.len(), keys, values, ..*self })
    }

    /// For values that start with a list of rows: the position of each row's key, and the fields of the rows.
    pub(crate) fn listed_rows(&self) -> Option<(UInt32Array, Vec<ArrayRef>)> {
        let lists = self.values.get(2)?.as_list_opt::<i32>()?;
        let offsets = lists.value_offsets();
        let owners: UInt32Array =
            (0..self.len).flat_map(|key| list_range(lists, key).map(move |_| key as u32)).collect();
        let rows = lists.values().as_struct_opt()?.slice(offsets[0] as usize, owners.len());
        Some((owners, rows.columns().to_vec()))
    }

    /// Some consecutive keys.
    pub(super) fn slice(&self, start: usize, len: usize) -> Self {
        let slices = |columns: &[ArrayRef]| columns.iter().map(|column| column.slice(start, len)).collect();
        Self { len, keys: slices(&self.keys), values: slices(&self.values), ..*self }
    }
}
