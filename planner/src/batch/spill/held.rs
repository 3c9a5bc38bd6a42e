//! Counts the batches that an operator holds against the job's memory.

use arrow::array::RecordBatch;
use datafusion_common::utils::memory::RecordBatchMemoryTracker;
use datafusion_execution::memory_pool::MemoryReservation;
use tamias_runtime::Result;

use super::Workspace;
use super::sizes::densified;

/// What an operator needs at its peak for the rows that it holds.
#[derive(Clone, Copy)]
pub(in crate::batch) struct RowCost {
    /// How many times the rows exist at once.
    pub(in crate::batch) copies: usize,
    /// The bytes of its own that the operator has for each row.
    pub(in crate::batch) bytes_per_row: usize,
}

/// The reservation for some batches. A buffer that several of them share counts once.
pub(in crate::batch) struct HeldRows {
    cost: RowCost,
    buffers: RecordBatchMemoryTracker,
    rows: usize,
    reservation: MemoryReservation,
}

impl HeldRows {
    pub(in crate::batch) fn new(workspace: &Workspace, cost: RowCost) -> Self {
        Self { cost, buffers: RecordBatchMemoryTracker::new(), rows: 0, reservation: workspace.spillable() }
    }

    /// Counts `batch`, and says whether there is room for all that is now counted. Before it says no, it replaces a
    /// batch that keeps much larger buffers alive with a copy.
    pub(in crate::batch) fn add(&mut self, batch: &mut RecordBatch) -> Result<bool> {
        self.rows += batch.num_rows();
        self.buffers.count_batch_with_array_overhead(batch);
        if self.reserve() {
            return Ok(true);
        }
        self.buffers.uncount_batch_with_array_overhead(batch);
        *batch = densified(batch)?;
        self.buffers.count_batch_with_array_overhead(batch);
        Ok(self.reserve())
    }

    /// Stops counting a batch that was added.
    pub(in crate::batch) fn remove(&mut self, batch: &RecordBatch) {
        self.rows -= batch.num_rows();
        self.buffers.uncount_batch_with_array_overhead(batch);
        self.reserve();
    }

    /// Stops counting all batches.
    pub(in crate::batch) fn clear(&mut self) {
        self.rows = 0;
        self.buffers = RecordBatchMemoryTracker::new();
        self.reservation.free();
    }

    fn reserve(&self) -> bool {
        let bytes = self.buffers.memory_usage() * self.cost.copies + self.rows * self.cost.bytes_per_row;
        self.reservation.try_resize(bytes).is_ok()
    }
}
