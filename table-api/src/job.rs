//! A handle on a submitted job.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tamias_runtime::Result;
use tamias_runtime::checkpoint::CheckpointInfo;
use tamias_runtime::connector::RejectCount;
use tamias_runtime::job::{Job, JobStatus, NodeMetrics};

/// A job that has been submitted. Cloning is cheap, and dropping it leaves the job running.
#[derive(Debug, Clone)]
pub struct JobClient(pub(crate) Job);

impl JobClient {
    /// 32 hexadecimal digits.
    pub fn id(&self) -> &str {
        self.0.id()
    }

    /// The name that it was given when it was submitted.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The status now.
    pub fn status(&self) -> JobStatus {
        self.0.status()
    }

    /// Blocks until the job and all its threads have ended. An error is the cause of its failure, or of the
    /// kind [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// A query's job waits for its rows to be read, so read them first.
    pub fn wait(&self) -> Result<()> {
        self.0.wait()
    }

    /// As [`wait`](Self::wait), but gives up with `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        self.0.wait_timeout(timeout)
    }

    /// Asks the job to end now, and to publish nothing more. This returns at once.
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Asks the job to end cleanly. This returns at once.
    ///
    /// It reads no more, takes a last checkpoint if it takes any, and publishes what it has read; windows that are
    /// still open are not emitted. A bounded job then counts as cancelled, as it has work left; without checkpoints it
    /// publishes nothing.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Stops the job, waits for its end, and returns the new folder in `dir` that holds its state. A job starts from
    /// there by the option `execution.state-recovery.path`.
    ///
    /// If it `drains`, time ends first, so that all windows are emitted and the job is finished for good.
    pub fn stop_with_savepoint(&self, dir: impl AsRef<Path>, drains: bool) -> Result<PathBuf> {
        self.0.stop_with_savepoint(dir.as_ref(), drains)
    }

    /// The newest checkpoint that it has taken.
    pub fn latest_checkpoint(&self) -> Option<CheckpointInfo> {
        self.0.latest_checkpoint()
    }

    /// What each operator has done so far, sources first, under the names that `EXPLAIN` shows.
    pub fn metrics(&self) -> Vec<NodeMetrics> {
        self.0.metrics()
    }

    /// The bad records and late rows that it has passed over so far.
    pub fn rejects(&self) -> Vec<RejectCount> {
        self.0.rejects()
    }
}
