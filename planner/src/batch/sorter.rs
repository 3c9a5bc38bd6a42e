//! Sorts one partition. DataFusion sorts as many rows as fit in memory. If there are more, each such run goes to disk,
//! and DataFusion merges the runs.
//!
//! DataFusion's own spilling sort is not used, because it fails when other operators hold the memory that its merge
//! wants, sizes its batches by rows alone, and cannot spill a heap of leading rows.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::MemoryReservation;
use datafusion_physical_expr::LexOrdering;
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion_physical_plan::sorts::sort::SortExec;
use datafusion_physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use futures::lock::Mutex;
use futures::{StreamExt, TryStreamExt};
use tamias_runtime::Result;

use super::spill::{FAN_OUT, HeldRows, RowCost, StoredRows, Workspace, densified};
use super::stage::{Batches, Stage, forward, generate, peek, to_fusion};

/// A sort has the rows and a sortable copy of their keys, and the offsets of those.
const SORT_COST: RowCost = RowCost { copies: 2, bytes_per_row: 16 };

/// A merge makes batches of at least this many rows, so that one very wide row does not slow all others down.
const FEWEST_MERGED_ROWS: usize = 16;

#[derive(Clone)]
pub(super) struct Sorter {
    pub(super) schema: SchemaRef,
    /// No two rows may tie in it, if their order is to be the same with any limit on memory.
    pub(super) ordering: LexOrdering,
    /// The number of leading rows that are wanted, if not all are.
    pub(super) fetch: Option<usize>,
}

/// The rows that are still to be sorted, and the memory of the run that is being sorted.
struct Unsorted {
    batches: Batches,
    has_ended: bool,
    has_spilled: bool,
    held: HeldRows,
    heap: MemoryReservation,
}

impl Sorter {
    pub(super) fn sorted(self, mut batches: Batches, workspace: &Arc<Workspace>) -> Batches {
        let workspace = workspace.clone();
        generate(move |mut output| async move {
            let batch_size = workspace.rows_like(peek(&mut batches).await?.as_ref());
            let held = HeldRows::new(&workspace, SORT_COST);
            let heap = workspace.spillable();
            let unsorted = Unsorted { batches, has_ended: false, has_spilled: false, held, heap };
            let unsorted = Arc::new(Mutex::new(unsorted));
            let mut runs = VecDeque::new();
            loop {
                let task = workspace.in_memory_task(batch_size)?;
                let input = Stage::feed(self.schema.clone(), self.next_run(unsorted.clone(), task.clone()));
                let sort = SortExec::new(self.ordering.clone(), input).with_fetch(self.fetch);
                let mut run: Batches = sort.execute(0, task)?.err_into().boxed();
                // The sort has taken all its input by the time that it gives a row.
                peek(&mut run).await?;
                let mut unsorted = unsorted.lock().await;
                if unsorted.has_ended && runs.is_empty() {
                    return forward(run, &mut output).await;
                }
                runs.push_back(StoredRows::of(run, &workspace).await?);
                unsorted.has_spilled = true;
                unsorted.held.clear();
                unsorted.heap.free();
                if unsorted.has_ended {
                    break;
                }
            }
            drop(unsorted);
            while runs.len() > FAN_OUT {
                let count = FAN_OUT.min(runs.len() - FAN_OUT + 1);
                let merged = self.merged_runs(runs.drain(..count).collect(), &workspace)?;
                runs.push_back(StoredRows::of(merged, &workspace).await?);
            }
            forward(self.merged_runs(runs.into(), &workspace)?, &mut output).await
        })
    }

    /// Merges sorted `inputs`, whose rows take up to about `row_bytes` each.
    pub(super) fn merged(
        &self,
        inputs: Vec<Batches>,
        row_bytes: usize,
        workspace: &Workspace,
    ) -> Result<Batches> {
        let fewest_rows = FEWEST_MERGED_ROWS.min(workspace.job.batch_size);
        let merged = StreamingMergeBuilder::new()
            .with_streams(inputs.into_iter().map(|input| to_fusion(self.schema.clone(), input)).collect())
            .with_schema(self.schema.clone())
            .with_expressions(&self.ordering)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(workspace.rows_per_batch(row_bytes).max(fewest_rows))
            .with_fetch(self.fetch)
            .with_round_robin_tie_breaker(true)
            .with_reservation(workspace.unspillable())
            .build()?;
        Ok(merged.err_into().boxed())
    }

    fn merged_runs(&self, runs: Vec<StoredRows>, workspace: &Workspace) -> Result<Batches> {
        let row_bytes = runs.iter().map(StoredRows::widest_row).max().unwrap_or(0);
        self.merged(runs.into_iter().map(StoredRows::into_stream).collect(), row_bytes, workspace)
    }

    /// The next batches, up to the first for which the sort that runs in `task` has no room.
    fn next_run(&self, unsorted: Arc<Mutex<Unsorted>>, task: Arc<TaskContext>) -> Batches {
        let has_heap = self.fetch.is_some();
        generate(move |mut output| async move {
            let mut unsorted = unsorted.lock().await;
            while let Some(mut batch) = unsorted.batches.try_next().await? {
                let has_room = if has_heap {
                    // Only the heap knows which rows it keeps, and it counts all buffers that those keep alive.
                    output.emit(if unsorted.has_spilled { densified(&batch)? } else { batch }).await;
                    unsorted.heap.try_resize(task.memory_pool().reserved() * SORT_COST.copies).is_ok()
                } else {
                    let has_room = unsorted.held.add(&mut batch)?;
                    output.emit(batch).await;
                    has_room
                };
                if !has_room {
                    return Ok(());
                }
            }
            unsorted.has_ended = true;
            Ok(())
        })
    }
}
