//! Sub-plans that have several consumers.
//!
//! Whichever consumer is ahead drives the sub-plan, and a batch is held until the last has taken it. None waits for
//! another, which could hang a join of a table with itself. So a batch for which memory has no room is held on disk.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_common::TableReference as ScanName;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, LogicalPlan};
use futures::future::{self, BoxFuture};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tamias_runtime::{Error, Result};

use super::spill::{HeldRows, RowCost, StoredRows, Workspace};
use super::stage::{Batches, Partition, Stage, catching_panics, forward, generate};
use super::{Exec, Lowering, partitions};

/// What two uses must have in common to run once.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Shareable {
    /// A table and a partition filter, whatever the columns.
    Scan(ScanName, Vec<Expr>),
    Plan(Box<LogicalPlan>),
}

impl Shareable {
    fn of(plan: &LogicalPlan) -> Option<Self> {
        match plan {
            LogicalPlan::TableScan(scan) => Some(Self::Scan(scan.table_name.clone(), scan.filters.clone())),
            LogicalPlan::EmptyRelation(_) => None,
            _ => Some(Self::Plan(Box::new(plan.clone()))),
        }
    }
}

/// The number of consumers of each sub-plan.
pub(super) fn count_uses(plans: &[LogicalPlan]) -> Result<HashMap<Shareable, usize>> {
    let mut uses = HashMap::new();
    for plan in plans {
        plan.apply(|node| {
            let count =
                Shareable::of(node).map(|key| *uses.entry(key).and_modify(|count| *count += 1).or_insert(1));
            Ok(if count > Some(1) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        })?;
    }
    Ok(uses)
}

#[derive(Clone)]
pub(super) struct Shared {
    /// What `EXPLAIN` calls it.
    number: usize,
    input: Exec,
    consumers: usize,
    /// For each partition that has started, a cursor at its first batch for each consumer that has yet to start.
    unclaimed_cursors: Arc<Mutex<HashMap<usize, Vec<BatchCursor>>>>,
}

impl Lowering<'_> {
    /// How many nodes take the rows of `plan`.
    pub(super) fn consumers(&self, plan: &LogicalPlan) -> usize {
        Shareable::of(plan).and_then(|key| self.uses.get(&key).copied()).unwrap_or(1)
    }

    /// What `lower` makes of `plan` at its first use.
    pub(super) fn once(
        &mut self,
        plan: &LogicalPlan,
        lower: fn(&mut Self, &LogicalPlan) -> Result<Exec>,
    ) -> Result<Exec> {
        let uses = Shareable::of(plan).and_then(|key| Some((*self.uses.get(&key)?, key)));
        let Some((consumers @ 2.., key)) = uses else { return lower(self, plan) };
        if let Some(shared) = self.shared.get(&key).cloned() {
            let title = format!("Reused: {}", shared.number);
            let input = shared.input.clone();
            return Ok(Stage::leaf(title, input.schema(), partitions(&input), move |partition| {
                shared.batches(&partition)
            }));
        }
        let input = lower(self, plan)?;
        let shared = Shared {
            number: self.shared.len() + 1,
            input: input.clone(),
            consumers,
            unclaimed_cursors: Arc::default(),
        };
        self.shared.insert(key, shared.clone());
        let title = format!("Shared: {}", shared.number);
        let schema = input.schema();
        Ok(Stage::after(input, title, schema, move |partition| shared.batches(&partition)))
    }
}

impl Shared {
    fn batches(&self, partition: &Partition) -> Result<Batches> {
        let input = self.input.clone();
        let index = partition.index;
        let task = partition.task.clone();
        let start = || {
            let batches = stream::once(async move { input.execute(index, task) }).try_flatten();
            let batches = keeping(catching_panics(batches.err_into().boxed()), partition.workspace.clone());
            vec![BatchCursor::to(batches); self.consumers]
        };
        let cursor = self.unclaimed_cursors.lock().entry(index).or_insert_with(start).pop();
        let mut cursor = cursor.ok_or_else(|| Error::internal("a shared plan was read once too often"))?;
        Ok(generate(move |mut output| async move {
            while let Some((kept, rest)) = cursor.next().await {
                cursor = rest;
                match &*kept? {
                    Kept::InMemory(batch, _) => output.emit(batch.clone()).await,
                    Kept::OnDisk(rows) => forward(rows.clone().into_stream(), &mut output).await?,
                }
            }
            Ok(())
        }))
    }
}

/// A batch that some consumer has yet to take.
enum Kept {
    /// The batch, and the reservation that counts it until it is dropped.
    InMemory(RecordBatch, Arc<Mutex<HeldRows>>),
    OnDisk(StoredRows),
}

impl Drop for Kept {
    fn drop(&mut self) {
        if let Self::InMemory(batch, held) = self {
            held.lock().remove(batch);
        }
    }
}

type KeptBatches = BoxStream<'static, Result<Arc<Kept>>>;

/// Finds each of `batches` a place in memory or on disk.
fn keeping(batches: Batches, workspace: Arc<Workspace>) -> KeptBatches {
    let held = Arc::new(Mutex::new(HeldRows::new(&workspace, RowCost { copies: 1, bytes_per_row: 0 })));
    let keep = move |batch: Result<RecordBatch>| {
        let mut batch = batch?;
        if held.lock().add(&mut batch)? {
            return Ok(Arc::new(Kept::InMemory(batch, held.clone())));
        }
        held.lock().remove(&batch);
        let mut rows = StoredRows::new(&workspace);
        rows.push(batch)?;
        Ok(Arc::new(Kept::OnDisk(rows)))
    };
    batches.map(keep).boxed()
}

/// The next batch and the cursor of those after it, or `None` at the end.
type Next = Option<(Result<Arc<Kept>>, BatchCursor)>;

/// A consumer's position in the linked list of a shared partition's batches. The list grows as it is awaited.
#[derive(Clone)]
struct BatchCursor(Option<future::Shared<BoxFuture<'static, Next>>>);

impl BatchCursor {
    fn to(mut batches: KeptBatches) -> Self {
        let next = async move {
            let batch = batches.next().await?;
            let rest = if batch.is_ok() { Self::to(batches) } else { Self(None) };
            Some((batch, rest))
        };
        Self(Some(next.boxed().shared()))
    }

    /// Uses the cursor up.
    async fn next(&mut self) -> Next {
        self.0.take()?.await
    }
}

/// A long list would overflow the stack if each cursor dropped the next.
impl Drop for BatchCursor {
    fn drop(&mut self) {
        while let Some(next) = self.0.take().filter(|next| next.strong_count() == Some(1)) {
            self.0 = next.peek().and_then(|next| next.as_ref()?.1.0.clone());
        }
    }
}
