//! When an operator that folds changes must let them out.

use std::time::Duration;

use crate::ChangeBatch;
use crate::data::columns::value_bytes;
use crate::time::millis;

/// The bounds of `table.exec.mini-batch.*`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MiniBatch {
    /// The number of rows after which the changes go out.
    pub size: usize,
    /// The longest that a change waits.
    pub latency: Duration,
}

/// What a mini-batch has touched cannot spill. So it is full once its rows have this many bytes beyond an ordinary width.
const MAX_EXCESS_BYTES: usize = 2 << 20;
const ORDINARY_WIDTH: usize = 256;

/// Counts the rows taken in since the last flush, and says when the mini-batch is full or due.
pub(super) struct MiniBatchTrigger {
    bounds: MiniBatch,
    rows: usize,
    bytes: usize,
    due: Option<i64>,
}

impl MiniBatchTrigger {
    pub(super) fn new(bounds: MiniBatch) -> Self {
        Self { bounds, rows: 0, bytes: 0, due: None }
    }

    /// How many more rows the mini-batch can take.
    pub(super) fn room(&self) -> usize {
        self.bounds.size - self.rows
    }

    /// Takes from `rest` as many rows as the mini-batch has room for.
    pub(super) fn take_fitting(&self, rest: &mut Option<ChangeBatch>) -> Option<ChangeBatch> {
        let batch = rest.take()?;
        let room = self.room();
        if batch.len() <= room {
            return Some(batch);
        }
        *rest = Some(batch.slice(room, batch.len() - room));
        Some(batch.slice(0, room))
    }

    /// Counts `rows` in at processing time `now`, and says whether the mini-batch is full.
    pub(super) fn add(&mut self, rows: &ChangeBatch, now: i64) -> bool {
        self.rows += rows.len();
        self.bytes += value_bytes(rows.rows().columns());
        self.due.get_or_insert(now.saturating_add(millis(self.bounds.latency)));
        self.rows >= self.bounds.size || self.bytes >= self.rows * ORDINARY_WIDTH + MAX_EXCESS_BYTES
    }

    /// When the oldest row has waited long enough; `None` while there is none.
    pub(super) fn due(&self) -> Option<i64> {
        self.due
    }

    pub(super) fn reset(&mut self) {
        self.rows = 0;
        self.bytes = 0;
        self.due = None;
    }
}
