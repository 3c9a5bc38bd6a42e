//! Runs a join without keys, or with a small build side. All partitions of its probe side share one build side, which the
//! first to start loads.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_expr::JoinType;
use datafusion_physical_plan::joins::PartitionMode;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tamias_runtime::{Error, Result};

use super::hot_keys::HotKeys;
use super::joiner::{Joiner, Portion, output_batch_size, widest_row};
use crate::batch::spill::{HeldRows, StoredRows, Workspace};
use crate::batch::stage::{Batches, Feed, Partition, Stage, forward, generate};
use crate::batch::{Exec, partitions};

type Loading = Shared<BoxFuture<'static, Result<Arc<BuildSide>>>>;

pub(super) struct Broadcast {
    joiner: Arc<Joiner>,
    build: Exec,
    probe: Exec,
    schema: SchemaRef,
    /// From the first partition's start on, the build side for each that has yet to start. The last to end frees it.
    unclaimed: Mutex<Option<Vec<Loading>>>,
}

enum BuildSide {
    InMemory {
        /// DataFusion's join, with a partition for each that is given to `probe`.
        join: Exec,
        probe: Feed,
        row_bytes: usize,
        hot_keys: Option<HotKeys>,
        _held: Box<HeldRows>,
    },
    OnDisk(StoredRows),
}

impl Broadcast {
    pub(super) fn new(joiner: Arc<Joiner>, build: Exec, probe: Exec, schema: SchemaRef) -> Arc<Self> {
        Arc::new(Self { joiner, build, probe, schema, unclaimed: Mutex::default() })
    }

    pub(super) fn start(self: Arc<Self>, partition: Partition) -> Result<Batches> {
        let loading = self.claim(&partition)?;
        Ok(generate(move |mut output| async move {
            let workspace = &partition.workspace;
            let build = loading.await?;
            match &*build {
                BuildSide::InMemory { join, probe, row_bytes, hot_keys, .. } => {
                    let mut rows = partition.execute(&self.probe, partition.index)?;
                    if let Some(hot_keys) = hot_keys {
                        rows = hot_keys.clone().thin_out(rows);
                    }
                    let task = workspace
                        .in_memory_task(output_batch_size(*row_bytes, &mut rows, workspace).await?)?;
                    probe.give(partition.index, rows);
                    forward(join.execute(partition.index, task)?.err_into().boxed(), &mut output).await
                }
                BuildSide::OnDisk(build) => {
                    let Some(probe) = self.probe_rows(&partition)? else { return Ok(()) };
                    let build = build.clone().into_stream();
                    if self.joiner.build.keys.is_empty() {
                        let probe = StoredRows::of(probe, workspace).await?;
                        return self
                            .joiner
                            .by_portions(build, probe, &self.schema, &mut output, workspace)
                            .await;
                    }
                    let joined =
                        self.joiner.clone().by_hash([build, probe], self.schema.clone(), workspace.clone());
                    forward(joined, &mut output).await
                }
            }
        }))
    }

    fn claim(&self, partition: &Partition) -> Result<Loading> {
        let count = partitions(&self.probe);
        let mut unclaimed = self.unclaimed.lock();
        if unclaimed.is_none() {
            let build = partition.execute(&self.build, 0)?;
            let loading = load(self.joiner.clone(), build, count, partition.workspace.clone());
            *unclaimed = Some(vec![loading.boxed().shared(); count]);
        }
        unclaimed
            .as_mut()
            .and_then(Vec::pop)
            .ok_or_else(|| Error::internal("a join was started once too often"))
    }

    /// The probe rows that `partition` joins with a build side on disk. Where it matters whether a build row has any
    /// match, the first partition takes them all.
    fn probe_rows(&self, partition: &Partition) -> Result<Option<Batches>> {
        use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
        if !matches!(self.joiner.kind, Left | Full | LeftSemi | LeftAnti | LeftMark) {
            return partition.execute(&self.probe, partition.index).map(Some);
        }
        if partition.index > 0 {
            return Ok(None);
        }
        let all: Vec<_> =
            (0..partitions(&self.probe)).map(|index| partition.execute(&self.probe, index)).try_collect()?;
        Ok(Some(stream::select_all(all).boxed()))
    }
}

async fn load(
    joiner: Arc<Joiner>,
    build: Batches,
    partitions: usize,
    workspace: Arc<Workspace>,
) -> Result<Arc<BuildSide>> {
    let mut build = build.peekable();
    let mut portion = Portion::take(&mut build, &workspace).await?;
    if !portion.is_last {
        return Ok(Arc::new(BuildSide::OnDisk(
            StoredRows::of(portion.followed_by(build), &workspace).await?,
        )));
    }
    let hot_keys = joiner.thin_out(&mut portion.batches)?;
    let row_bytes = widest_row(&portion.batches);
    let build = Stage::feed(joiner.build.schema.clone(), stream::iter(portion.batches).map(Ok).boxed());
    let probe = Feed::new(partitions);
    let join = joiner.plan(
        build,
        probe.plan(joiner.probe.schema.clone()),
        joiner.kind,
        PartitionMode::CollectLeft,
    )?;
    Ok(Arc::new(BuildSide::InMemory { join, probe, row_bytes, hot_keys, _held: Box::new(portion.held) }))
}
