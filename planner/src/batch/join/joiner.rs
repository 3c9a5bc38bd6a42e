//! Runs a join on DataFusion's operators, and gives those no more of the build side than fits in memory.
//!
//! If the build side is larger, both sides are divided on disk by the hash of their keys, until each part fits. A build
//! side that cannot be divided, as it has one key or none, is joined a portion at a time, with the probe side read again
//! for each portion.

use std::pin::Pin;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::SchemaRef;
use datafusion_common::NullEquality;
use datafusion_expr::JoinType;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_plan::joins::utils::JoinFilter;
use datafusion_physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use futures::stream::Peekable;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::{Itertools, izip};
use tamias_runtime::{Result, record_batch};

use crate::batch::Exec;
use crate::batch::sort::comparable;
use crate::batch::spill::{HeldRows, Partitioner, RowCost, SpilledPart, StoredRows, Workspace, row_bytes};
use crate::batch::stage::{Batches, Output, Stage, forward, generate, peek};

/// DataFusion copies the build side into one batch, and has an entry of a hash table for each row.
const BUILD_COST: RowCost = RowCost { copies: 2, bytes_per_row: 48 };

/// A join as DataFusion sees it: its left side is the build side, and its right side the probe side.
pub(super) struct Joiner {
    pub(super) build: JoinInput,
    pub(super) probe: JoinInput,
    pub(super) filter: Option<JoinFilter>,
    pub(super) kind: JoinType,
    pub(super) nulls: NullEquality,
}

pub(super) struct JoinInput {
    pub(super) schema: SchemaRef,
    pub(super) keys: Vec<PhysicalExprRef>,
}

/// As much of a build side as fits in memory, which is at least one batch.
pub(super) struct Portion {
    pub(super) batches: Vec<RecordBatch>,
    /// Whether the build side has no rows after these.
    pub(super) is_last: bool,
    pub(super) held: HeldRows,
}

/// A build side whose next batch can be looked at.
pub(super) type BuildRows = Peekable<Batches>;

/// Rows of both sides that can only match each other.
struct Part {
    build: Batches,
    probe: Batches,
    /// How often they have been divided.
    level: u64,
    can_divide: bool,
}

impl Joiner {
    /// DataFusion's operator for a join of `kind` on this condition.
    pub(super) fn plan(&self, build: Exec, probe: Exec, kind: JoinType) -> Result<Exec> {
        let filter = self.filter.clone();
        if self.build.keys.is_empty() {
            return Ok(Arc::new(NestedLoopJoinExec::try_new(build, probe, filter, &kind, None)?));
        }
        let on = self.build.keys.iter().cloned().zip(self.probe.keys.iter().cloned()).collect();
        let mode = PartitionMode::Partitioned;
        Ok(Arc::new(HashJoinExec::try_new(build, probe, on, filter, &kind, None, mode, self.nulls, false)?))
    }

    /// Joins one partition of each side by their keys. The result has the columns of `schema`.
    pub(super) fn by_hash(
        self: Arc<Self>,
        [build, probe]: [Batches; 2],
        schema: SchemaRef,
        workspace: Arc<Workspace>,
    ) -> Batches {
        generate(move |mut output| async move {
            let mut pending = vec![Part { build, probe, level: 0, can_divide: true }];
            while let Some(Part { build, probe, level, can_divide }) = pending.pop() {
                let mut build = build.peekable();
                let portion = Portion::take(&mut build, &workspace).await?;
                if portion.is_last {
                    let joined = self.in_memory(portion.batches, probe, self.kind, &workspace).await?;
                    forward(joined, &mut output).await?;
                    continue;
                }
                let build = portion.followed_by(build);
                if !can_divide {
                    let probe = StoredRows::of(probe, &workspace).await?;
                    self.by_portions(build, probe, &schema, &mut output, &workspace).await?;
                    continue;
                }
                let builds = self.build.divide(build, level, &workspace).await?;
                let probes = self.probe.divide(probe, level, &workspace).await?;
                for (build, probe) in izip!(builds, probes) {
                    if build.rows.len() + probe.rows.len() > 0 {
                        pending.push(Part {
                            can_divide: SpilledPart::can_divide(&[&build]),
                            build: build.rows.into_stream(),
                            probe: probe.rows.into_stream(),
                            level: level + 1,
                        });
                    }
                }
            }
            Ok(())
        })
    }

    /// Joins each portion of `build` with all of `probe`.
    ///
    /// Each portion settles its own pairs and its own unmatched rows. Whether a probe row has a match is only known
    /// after all portions, so the rows that have had none yet are carried from each portion to the next.
    pub(super) async fn by_portions(
        &self,
        build: Batches,
        probe: StoredRows,
        schema: &SchemaRef,
        output: &mut Output,
        workspace: &Arc<Workspace>,
    ) -> Result<()> {
        use JoinType::{
            Full, Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi,
        };
        let (kind_for_portions, kind_for_unmatched) = match self.kind {
            Inner | Left | LeftSemi | LeftAnti | LeftMark => (Some(self.kind), None),
            Right => (Some(Inner), Some(Right)),
            Full => (Some(Left), Some(Right)),
            RightSemi | RightAnti | RightMark => (None, Some(self.kind)),
        };
        let conformed = |batch: RecordBatch| {
            record_batch(schema.clone(), batch.columns()[..schema.fields().len()].to_vec(), batch.num_rows())
        };
        let mut build = build.peekable();
        let mut unmatched = probe.clone();
        loop {
            let portion = Portion::take(&mut build, workspace).await?;
            if let Some(kind) = kind_for_portions {
                let probe = probe.clone().into_stream();
                let mut joined = self.in_memory(portion.batches.clone(), probe, kind, workspace).await?;
                while let Some(batch) = joined.try_next().await? {
                    output.emit(conformed(batch)?).await;
                }
            }
            if kind_for_unmatched.is_some() {
                let rows = std::mem::replace(&mut unmatched, StoredRows::new(workspace)).into_stream();
                let mut marked = self.in_memory(portion.batches, rows, RightMark, workspace).await?;
                while let Some(mut batch) = marked.try_next().await? {
                    let mark = batch.num_columns() - 1;
                    let has_match = batch.column(mark).as_boolean().clone();
                    if matches!(self.kind, RightSemi | RightMark) {
                        output.emit(conformed(filter_record_batch(&batch, &has_match)?)?).await;
                    }
                    batch.remove_column(mark);
                    unmatched.push(filter_record_batch(&batch, &not(&has_match)?)?)?;
                }
            }
            if portion.is_last {
                break;
            }
        }
        if let Some(kind) = kind_for_unmatched {
            let mut rest = self.in_memory(Vec::new(), unmatched.into_stream(), kind, workspace).await?;
            while let Some(batch) = rest.try_next().await? {
                output.emit(conformed(batch)?).await;
            }
        }
        Ok(())
    }

    async fn in_memory(
        &self,
        build: Vec<RecordBatch>,
        mut probe: Batches,
        kind: JoinType,
        workspace: &Arc<Workspace>,
    ) -> Result<Batches> {
        let batch_size = output_batch_size(widest_row(&build), &mut probe, workspace).await?;
        let build = Stage::feed(self.build.schema.clone(), stream::iter(build).map(Ok).boxed());
        let join = self.plan(build, Stage::feed(self.probe.schema.clone(), probe), kind)?;
        Ok(join.execute(0, workspace.in_memory_task(batch_size)?)?.err_into().boxed())
    }
}

impl JoinInput {
    async fn divide(
        &self,
        mut rows: Batches,
        level: u64,
        workspace: &Arc<Workspace>,
    ) -> Result<Vec<SpilledPart>> {
        let mut parts = Partitioner::new(workspace, level);
        while let Some(batch) = rows.try_next().await? {
            let key = |key: &PhysicalExprRef| -> Result<_> {
                Ok(comparable(&key.evaluate(&batch)?.into_array(batch.num_rows())?))
            };
            let keys: Vec<_> = self.keys.iter().map(key).try_collect()?;
            parts.push(&batch, &keys)?;
        }
        parts.finish()
    }
}

impl Portion {
    pub(super) async fn take(build: &mut BuildRows, workspace: &Workspace) -> Result<Self> {
        let mut held = HeldRows::new(workspace, BUILD_COST);
        let mut batches = Vec::new();
        while let Some(mut batch) = build.try_next().await? {
            let has_room = held.add(&mut batch)?;
            batches.push(batch);
            if !has_room {
                return Ok(Self { batches, is_last: Pin::new(build).peek().await.is_none(), held });
            }
        }
        Ok(Self { batches, is_last: true, held })
    }

    /// The build side that this was taken from. The memory of each batch is given back as that is read.
    pub(super) fn followed_by(self, rest: BuildRows) -> Batches {
        let mut held = self.held;
        let batches = stream::iter(self.batches).inspect(move |batch| held.remove(batch));
        batches.map(Ok).chain(rest).boxed()
    }
}

/// The average bytes of a row in the batch where that is greatest.
pub(super) fn widest_row(batches: &[RecordBatch]) -> usize {
    batches.iter().map(row_bytes).max().unwrap_or(0)
}

/// How many joined rows make a batch, judging by the first rows of the probe side.
pub(super) async fn output_batch_size(
    build_row_bytes: usize,
    probe: &mut Batches,
    workspace: &Workspace,
) -> Result<usize> {
    let probe_row_bytes = peek(probe).await?.as_ref().map_or(0, row_bytes);
    Ok(workspace.rows_per_batch(build_row_bytes + probe_row_bytes))
}
