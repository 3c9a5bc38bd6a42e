//! Saved keys as columns. That is how a checkpoint of format 1 holds them, and how they follow an edit of their query.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;

use super::partition_rows;
use crate::Result;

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

/// How a query differs from the one that saved its state: it may need fewer columns, or need them in another order.
#[derive(Debug, Clone, Default)]
pub(crate) struct Edit {
    /// For each input, which of its saved columns are still needed. `None` means that nothing has changed.
    pub(crate) columns: [Option<Selection>; 2],
    pub(crate) aggregates: Option<Selection>,
}

/// Some of a list of saved columns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Selection {
    /// The number of columns that were saved.
    pub(crate) saved: usize,
    pub(crate) positions: Vec<usize>,
}

impl Edit {
    pub(crate) fn changes_nothing(&self) -> bool {
        self.columns.iter().all(Option::is_none) && self.aggregates.is_none()
    }
}

impl Selection {
    /// Selects among the last `saved` of `columns`, and keeps all before those. If there are fewer columns than that, they
    /// are not the saved list, and are returned unchanged.
    pub(crate) fn apply(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        let Some(first) = columns.len().checked_sub(self.saved) else { return columns.to_vec() };
        let picked = self.positions.iter().map(|position| &columns[first + position]);
        columns[..first].iter().chain(picked).cloned().collect()
    }
}

impl Segment {
    /// One segment for each of `parallelism` instances, by the key groups of the key columns in `route`.
    pub(crate) fn deal(&self, route: &[usize], parallelism: usize) -> Result<Vec<Self>> {
        if parallelism == 1 {
            return Ok(vec![self.clone()]);
        }
        let take = |rows: UInt32Array| {
            if rows.len() == self.len {
                return Ok(self.clone());
            }
            let keys = take_arrays(&self.keys, &rows, None)?;
            let values = take_arrays(&self.values, &rows, None)?;
            Ok(Self { len: rows.len(), keys, values, ..*self })
        };
        let keys: Vec<ArrayRef> = route.iter().filter_map(|&key| self.keys.get(key).cloned()).collect();
        partition_rows(&keys, self.len, parallelism)?.into_iter().map(take).collect()
    }

    /// Some consecutive keys.
    pub(super) fn slice(&self, start: usize, len: usize) -> Self {
        let slices = |columns: &[ArrayRef]| columns.iter().map(|column| column.slice(start, len)).collect();
        Self { len, keys: slices(&self.keys), values: slices(&self.values), ..*self }
    }
}
