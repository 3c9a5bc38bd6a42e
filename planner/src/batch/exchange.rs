//! Moves rows to other partitions. The rows that one partition sends to another arrive in their order.
//!
//! All inputs of one of DataFusion's exchanges spill to one pool of files, which keeps the order of batches only if it
//! has a single writer. So each input partition has an exchange of its own, and each output merges what those give it.

use std::sync::Arc;

use datafusion_physical_expr::Partitioning;
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::repartition::RepartitionExec;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tamias_runtime::{Error, Result};

use super::spill::{coalesced, is_narrow};
use super::stage::{Batches, Partition, Stage};
use super::{Exec, partitions};

/// The rows of `input`, divided as `partitioning` says.
pub(super) fn exchange(input: Exec, partitioning: Partitioning) -> Result<Exec> {
    let plan: Exec = Arc::new(RepartitionExec::try_new(input.clone(), partitioning.clone())?);
    let exchange = Exchange { input, partitioning, unclaimed: Mutex::default() };
    Ok(Stage::running(&plan, move |partition| exchange.claim(&partition)))
}

struct Exchange {
    input: Exec,
    partitioning: Partitioning,
    /// From the first output's start on, the rows of each output that has yet to start.
    unclaimed: Mutex<Vec<Option<Batches>>>,
}

impl Exchange {
    fn claim(&self, partition: &Partition) -> Result<Batches> {
        let mut unclaimed = self.unclaimed.lock();
        if unclaimed.is_empty() {
            *unclaimed = self.outputs(partition)?.into_iter().map(Some).collect();
        }
        unclaimed[partition.index].take().ok_or_else(|| Error::internal("an exchange was started twice"))
    }

    /// The rows of each output. No input is read until one of them is polled.
    fn outputs(&self, partition: &Partition) -> Result<Vec<Batches>> {
        let schema = self.input.schema();
        let workspace = &partition.workspace;
        // DataFusion would gather its output by rows alone, so rows that may be wide are gathered here.
        let may_be_wide = !is_narrow(&schema);
        let batch_size = if may_be_wide { 1 } else { workspace.job.batch_size };
        let count = self.partitioning.partition_count();
        let mut outputs: Vec<Vec<Batches>> = (0..count).map(|_| Vec::new()).collect();
        for sender in 0..partitions(&self.input) {
            let rows = Stage::feed(schema.clone(), partition.execute(&self.input, sender)?);
            let exchange =
                RepartitionExec::try_new(rows, self.partitioning.clone())?.with_batch_size(batch_size)?;
            let task = workspace.exchange_task()?;
            // Each sender deals to another output first, or else all short inputs would end up in one.
            let first =
                if matches!(self.partitioning, Partitioning::RoundRobinBatch(_)) { sender } else { 0 };
            for index in 0..count {
                outputs[(first + index) % count]
                    .push(exchange.execute(index, task.clone())?.err_into().boxed());
            }
        }
        let merged = |senders: Vec<Batches>| {
            let rows = stream::select_all(senders).boxed();
            if may_be_wide { coalesced(rows, schema.clone(), workspace) } else { rows }
        };
        Ok(outputs.into_iter().map(merged).collect())
    }
}
