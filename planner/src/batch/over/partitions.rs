//! Holds sorted rows back until their partition is known to be complete, in memory or else on disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use tamias_runtime::{Result, record_batch};

use super::Over;
use super::frames::{Layout, runs};
use super::large::LargePartition;
use crate::batch::spill::{HeldRows, RowCost, StoredRows, Workspace, densified};
use crate::batch::stage::Emit;

/// The bytes that finding a row's peers and frame takes, with the updates that lead to that frame.
const LAYOUT_BYTES: usize = 128;

/// The bytes of one call's value for a row.
const VALUE_BYTES: usize = 16;

/// The rows of the last partition that has begun.
pub(super) struct OpenPartition<'a> {
    over: &'a Over,
    emit: &'a Emit,
    workspace: &'a Arc<Workspace>,
    /// The key of the last row, as a batch of one row.
    key: Option<RecordBatch>,
    in_memory: Vec<RecordBatch>,
    held: HeldRows,
    /// Once memory has been refused, all rows are here.
    on_disk: Option<StoredRows>,
}

impl<'a> OpenPartition<'a> {
    pub(super) fn new(over: &'a Over, emit: &'a Emit, workspace: &'a Arc<Workspace>) -> Self {
        // The rows are copied into one batch, and an accumulator takes each once to add it and once to retract it.
        let cost = RowCost { copies: 3, bytes_per_row: LAYOUT_BYTES + VALUE_BYTES * over.calls.len() };
        let held = HeldRows::new(workspace, cost);
        Self { over, emit, workspace, key: None, in_memory: Vec::new(), held, on_disk: None }
    }

    /// Takes the next rows, and emits all partitions that they show to be complete.
    pub(super) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let len = batch.num_rows();
        if len == 0 {
            return Ok(());
        }
        let partitions = runs(&batch, &self.over.keys)?;
        // The rows before `continued` belong to the open partition, and those from `open` on to the last.
        let continued = if self.continues(&batch)? { partitions[0].end } else { 0 };
        if continued == len {
            return self.append(batch);
        }
        let open = partitions[partitions.len() - 1].start;
        if self.on_disk.is_some() {
            self.append(batch.slice(0, continued))?;
            self.close()?;
            self.in_memory.push(batch.slice(continued, open - continued));
        } else {
            self.in_memory.push(batch.slice(0, open));
        }
        self.close()?;
        self.append(batch.slice(open, len - open))
    }

    /// Emits all rows that it holds, which must be whole partitions.
    pub(super) fn close(&mut self) -> Result<()> {
        if let Some(rows) = self.on_disk.take() {
            return LargePartition::new(rows, self.over, self.workspace).emit(self.emit);
        }
        let batches = std::mem::take(&mut self.in_memory);
        let Some(first) = batches.iter().find(|batch| batch.num_rows() > 0) else { return Ok(()) };
        let rows = concat_batches(first.schema_ref(), &batches)?;
        drop(batches);
        self.emit_from_memory(&rows)?;
        self.held.clear();
        Ok(())
    }

    /// Whether `batch` starts in the open partition. It also remembers the key of the batch's last row.
    fn continues(&mut self, batch: &RecordBatch) -> Result<bool> {
        let keys = batch.project(&self.over.keys)?;
        let last = densified(&keys.slice(keys.num_rows() - 1, 1))?;
        let Some(before) = self.key.replace(last) else { return Ok(false) };
        let pair = concat_batches(keys.schema_ref(), &[before, keys.slice(0, 1)])?;
        Ok(runs(&pair, &Vec::from_iter(0..keys.num_columns()))?.len() == 1)
    }

    fn append(&mut self, mut batch: RecordBatch) -> Result<()> {
        if let Some(rows) = &mut self.on_disk {
            return rows.push(batch);
        }
        let has_room = self.held.add(&mut batch)?;
        self.in_memory.push(batch);
        if !has_room && self.in_memory.len() > 1 {
            let mut rows = StoredRows::new(self.workspace);
            self.in_memory.drain(..).try_for_each(|batch| rows.push(batch))?;
            self.held.clear();
            self.on_disk = Some(rows);
        }
        Ok(())
    }

    fn emit_from_memory(&self, rows: &RecordBatch) -> Result<()> {
        let layout = Layout::new(rows, &self.over.keys, &self.over.order)?;
        let results = self.workspace.spillable();
        let calls =
            self.over.calls.iter().map(|call| call.evaluate(rows, &layout, &results, &self.workspace.job));
        let Some(values) = calls.collect::<Result<Option<Vec<_>>>>()? else {
            drop(results);
            return self.emit_in_parts(rows, &layout);
        };
        let len = rows.num_rows();
        let output = record_batch(self.over.output.clone(), [rows.columns(), &values].concat(), len)?;
        let step = self.workspace.rows_like(Some(&output));
        (0..len)
            .step_by(step)
            .try_for_each(|offset| (self.emit)(output.slice(offset, step.min(len - offset))))
    }

    /// Emits partitions whose results do not fit in memory together.
    fn emit_in_parts(&self, rows: &RecordBatch, layout: &Layout) -> Result<()> {
        let partitions = layout.partitions();
        if partitions.len() > 1 {
            let middle = partitions[partitions.len() / 2].start;
            self.emit_from_memory(&rows.slice(0, middle))?;
            return self.emit_from_memory(&rows.slice(middle, rows.num_rows() - middle));
        }
        let mut stored = StoredRows::new(self.workspace);
        stored.push(rows.clone())?;
        LargePartition::new(stored, self.over, self.workspace).emit(self.emit)
    }
}
