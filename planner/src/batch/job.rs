//! The plans of one batch job, as whoever runs them sees them.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_expr::LogicalPlan;
use datafusion_physical_plan::displayable;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::connector::{JobContext, TableSource};

use super::estimate::Estimator;
use super::rewrite::optimized;
use super::scan::Scan;
use super::spill::Workspace;
use super::stage::{Batches, catching_panics};
use super::{Exec, Lowering, partitions};
use crate::environment::Environment;

/// Gives a source for each result of a job, with a reader for each of its partitions.
pub type BatchRunner = fn(Arc<BatchJob>) -> Vec<Arc<dyn TableSource>>;

/// The DataFusion plans that compute the results of one job. It can be opened once.
pub struct BatchJob {
    results: Vec<Exec>,
    scans: Vec<Arc<Scan>>,
    parallelism: usize,
}

/// One partition of a result. It must be polled on a Tokio runtime, with no limit on blocking threads.
pub struct BatchStream(Batches);

impl BatchJob {
    pub(crate) fn new<'p>(
        env: &Environment<'_>,
        plans: impl Iterator<Item = &'p LogicalPlan>,
    ) -> Result<Self> {
        let mut estimator = Estimator::new(env);
        let plans: Vec<LogicalPlan> =
            plans.map(|plan| optimized(plan.clone(), &mut estimator)).try_collect()?;
        let mut lowering = Lowering::new(env, &plans, estimator)?;
        let result = |plan| lowering.lower(plan).and_then(|rows| lowering.narrowed(rows));
        let results = plans.iter().map(result).try_collect()?;
        Ok(Self { results, scans: lowering.scans, parallelism: env.settings.parallelism })
    }

    /// How many threads it can keep busy, besides those that block.
    pub fn parallelism(&self) -> usize {
        self.parallelism
    }

    /// The number of partitions of each result.
    pub fn partitions(&self) -> Vec<usize> {
        self.results.iter().map(partitions).collect()
    }

    /// Opens the tables, and gives the partitions of each result. Nothing is read until those are polled, and all of
    /// them must be polled or dropped for any to end.
    pub fn open(&self, job: &JobContext) -> Result<Vec<Vec<BatchStream>>> {
        self.scans.iter().try_for_each(|scan| scan.open(job))?;
        let task = Workspace::new(job, self.parallelism).job_task()?;
        let stream = |result: &Exec, partition: usize| {
            let result = result.clone();
            let task = task.clone();
            let batches = stream::once(async move { result.execute(partition, task) }).try_flatten();
            BatchStream(catching_panics(batches.err_into().boxed()))
        };
        let streams =
            |result: &Exec| (0..partitions(result)).map(|partition| stream(result, partition)).collect();
        Ok(self.results.iter().map(streams).collect())
    }

    /// Each result's plan, under the name of its source.
    pub(crate) fn explain(&self) -> String {
        let mut text = String::new();
        for (index, result) in self.results.iter().enumerate() {
            let _ = writeln!(text, "Batch[{}]", index + 1);
            for line in displayable(result.as_ref()).indent(false).to_string().lines() {
                let _ = writeln!(text, "  {line}");
            }
        }
        text
    }
}

impl BatchStream {
    /// The next rows, or `None` at the end. A panic becomes an error.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.0.try_next().await
    }
}
