//! Runs a join on DataFusion's operators, and gives those no more of the build side than fits in memory.
//!
//! If the build side is larger, both sides are divided on disk by the hash of their keys, until each part fits. A build
//! side that cannot be divided, as it has one key or none, is joined by [`portions`](super::portions).

use std::pin::Pin;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::{filter, filter_record_batch, not};
use arrow::datatypes::SchemaRef;
use datafusion_common::NullEquality;
use datafusion_expr::JoinType;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_plan::joins::utils::JoinFilter;
use datafusion_physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use futures::stream::Peekable;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::{Itertools, izip};
use tamias_runtime::Result;
use tamias_runtime::internal::data::evaluate;

use super::hot_keys::Witnesses;
use crate::batch::Exec;
use crate::batch::sort::comparable;
use crate::batch::spill::{HeldRows, Partitioner, RowCost, SpilledPart, StoredRows, Workspace, row_bytes};
use crate::batch::stage::{Batches, Output, Stage, forward, generate, peek};

/// DataFusion copies the build side into one batch, and has an entry of a hash table for each row.
const BUILD_COST: RowCost = RowCost { copies: 2, bytes_per_row: 48 };

/// A join as DataFusion sees it: its left side is the build side, and its right side the probe side.
#[derive(Clone)]
pub(super) struct Joiner {
    pub(super) build: JoinInput,
    pub(super) probe: JoinInput,
    pub(super) filter: Option<JoinFilter>,
    pub(super) kind: JoinType,
    pub(super) witnesses: Option<Witnesses>,
    pub(super) nulls: NullEquality,
}

#[derive(Clone)]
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
    build: StoredRows,
    probe: StoredRows,
    /// How often they have been divided.
    level: u64,
    can_divide: bool,
}

/// One side of a join, on disk.
struct DividedSide {
    parts: Vec<SpilledPart>,
    /// The rows that match nothing as they have a NULL key, if the join gives such rows.
    null_keys: StoredRows,
}

/// What becomes of the rows with a NULL key when a side is divided. They hash alike, so they would make one large part.
#[derive(Clone, Copy, PartialEq)]
enum NullKeys {
    /// NULL is a key like any other.
    Match,
    /// They match nothing, and the join gives this side's unmatched rows.
    SetAside,
    /// They match nothing, and so play no part in the result.
    Drop,
}

impl Joiner {
    /// DataFusion's operator for a join of `kind` on this condition.
    pub(super) fn plan(&self, build: Exec, probe: Exec, kind: JoinType, mode: PartitionMode) -> Result<Exec> {
        let filter = self.filter.clone();
        if self.build.keys.is_empty() {
            return Ok(Arc::new(NestedLoopJoinExec::try_new(build, probe, filter, &kind, None)?));
        }
        let on = self.build.keys.iter().cloned().zip(self.probe.keys.iter().cloned()).collect();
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
            let mut pending = self.join_or_divide([build, probe], 0, &mut output, &workspace).await?;
            while let Some(Part { build, probe, level, can_divide }) = pending.pop() {
                let build = build.into_stream();
                if can_divide {
                    let sides = [build, probe.into_stream()];
                    pending.extend(self.join_or_divide(sides, level, &mut output, &workspace).await?);
                } else {
                    self.by_portions(build, probe, &schema, &mut output, &workspace).await?;
                }
            }
            Ok(())
        })
    }

    /// Emits the joined rows if the build side fits in memory, or else returns the parts that the sides are divided into.
    async fn join_or_divide(
        &self,
        [build, probe]: [Batches; 2],
        level: u64,
        output: &mut Output,
        workspace: &Arc<Workspace>,
    ) -> Result<Vec<Part>> {
        use JoinType::{Full, Left, LeftAnti, LeftMark, Right, RightAnti, RightMark};
        let mut build = build.peekable();
        let portion = Portion::take(&mut build, workspace).await?;
        if portion.is_last {
            forward(self.in_memory(portion.batches, probe, self.kind, workspace).await?, output).await?;
            return Ok(Vec::new());
        }
        let null_keys = |gives_unmatched: bool| match (self.nulls, gives_unmatched) {
            (NullEquality::NullEqualsNull, _) => NullKeys::Match,
            (NullEquality::NullEqualsNothing, true) => NullKeys::SetAside,
            (NullEquality::NullEqualsNothing, false) => NullKeys::Drop,
        };
        let of_build = null_keys(matches!(self.kind, Left | Full | LeftAnti | LeftMark));
        let of_probe = null_keys(matches!(self.kind, Right | Full | RightAnti | RightMark));
        let build = self.build.divide(portion.followed_by(build), of_build, level, workspace).await?;
        let probe = self.probe.divide(probe, of_probe, level, workspace).await?;
        let part = |build, probe, can_divide| Part { build, probe, level: level + 1, can_divide };
        let mut parts = vec![
            part(build.null_keys, StoredRows::new(workspace), false),
            part(StoredRows::new(workspace), probe.null_keys, false),
        ];
        for (build, probe) in izip!(build.parts, probe.parts) {
            let can_divide = SpilledPart::can_divide(&[&build]);
            parts.push(part(build.rows, probe.rows, can_divide));
        }
        parts.retain(|part| part.build.len() + part.probe.len() > 0);
        Ok(parts)
    }

    /// Joins `probe` with rows that fit in memory.
    pub(super) async fn in_memory(
        &self,
        mut build: Vec<RecordBatch>,
        mut probe: Batches,
        kind: JoinType,
        workspace: &Arc<Workspace>,
    ) -> Result<Batches> {
        if let Some(hot_keys) = self.thin_out(&mut build)? {
            probe = hot_keys.thin_out(probe);
        }
        let batch_size = output_batch_size(widest_row(&build), &mut probe, workspace).await?;
        let build = Stage::feed(self.build.schema.clone(), stream::iter(build).map(Ok).boxed());
        let probe = Stage::feed(self.probe.schema.clone(), probe);
        let join = self.plan(build, probe, kind, PartitionMode::Partitioned)?;
        Ok(join.execute(0, workspace.in_memory_task(batch_size)?)?.err_into().boxed())
    }
}

impl JoinInput {
    async fn divide(
        &self,
        mut rows: Batches,
        treatment: NullKeys,
        level: u64,
        workspace: &Arc<Workspace>,
    ) -> Result<DividedSide> {
        let mut parts = Partitioner::new(workspace, level);
        let mut null_keys = StoredRows::new(workspace);
        while let Some(mut batch) = rows.try_next().await? {
            let key = |key| evaluate(key, &batch).map(|values| comparable(&values));
            let mut keys: Vec<_> = self.keys.iter().map(key).try_collect()?;
            let nulls = keys
                .iter()
                .fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref()));
            if treatment != NullKeys::Match
                && let Some(nulls) = nulls
            {
                let can_match = BooleanArray::new(nulls.into_inner(), None);
                if treatment == NullKeys::SetAside {
                    null_keys.push(filter_record_batch(&batch, &not(&can_match)?)?)?;
                }
                batch = filter_record_batch(&batch, &can_match)?;
                keys = keys.iter().map(|key| filter(key, &can_match)).try_collect()?;
            }
            if batch.num_rows() > 0 {
                parts.push(&batch, &keys)?;
            }
        }
        Ok(DividedSide { parts: parts.finish()?, null_keys })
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
