//! A handle on a submitted job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tamias_connectors::internal::s3::{locate, storage_path};
use tamias_planner::internal::ProgramRows;
use tamias_runtime::Result;
use tamias_runtime::checkpoint::CheckpointInfo;
use tamias_runtime::connector::RejectCount;
use tamias_runtime::internal::JobExt;
use tamias_runtime::internal::storage::Location;
use tamias_runtime::job::{Job, JobHistory, JobStatus, NodeMetrics, NodeOutline, Stall};

use crate::config::{TableConfig, TableConfigExt};
use crate::dormant::DormantJob;
use crate::remote::RemoteJob;

/// A job that has been submitted. Cloning is cheap, and dropping it leaves the job running.
///
/// Of a job on a Flink cluster it has the status and the outcome, but no metrics, checkpoints or history.
#[derive(Debug, Clone)]
pub struct JobClient(pub(crate) JobHandle, pub(crate) Arc<Submission>);

/// The handle on a job, which depends on where the job runs.
#[derive(Debug, Clone)]
pub(crate) enum JobHandle {
    Local(Job),
    Cluster(RemoteJob),
    Dormant(DormantJob),
}

/// Calls a method that all kinds of job have.
macro_rules! delegate {
    ($client:ident.$($call:tt)*) => {
        match &$client.0 {
            JobHandle::Local(job) => job.$($call)*,
            JobHandle::Cluster(job) => job.$($call)*,
            JobHandle::Dormant(job) => job.$($call)*,
        }
    };
}

/// What the session knew of a job when it was submitted.
#[derive(Debug)]
pub(crate) struct Submission {
    /// Its statements, without secrets.
    pub(crate) sql: String,
    pub(crate) is_batch: bool,
    pub(crate) is_query: bool,
    pub(crate) stall_warning: Option<Duration>,
    /// The session's options as they go on changing, which say how a bucket is reached.
    pub(crate) config: TableConfig,
    /// The rows of the program's tables that it reads, until it is found to have ended.
    pub(crate) program_rows: Mutex<Vec<ProgramRows>>,
}

impl JobClient {
    /// 32 hexadecimal digits.
    pub fn id(&self) -> &str {
        delegate!(self.id())
    }

    /// The name that it was given when it was submitted.
    pub fn name(&self) -> &str {
        delegate!(self.name())
    }

    /// The statements that it carries out, with their secrets hidden.
    pub fn sql(&self) -> &str {
        &self.1.sql
    }

    /// When it started, in milliseconds since the epoch.
    pub fn start_time(&self) -> i64 {
        delegate!(self.start_time())
    }

    /// Whether it runs in batch mode.
    pub fn is_batch(&self) -> bool {
        self.1.is_batch
    }

    /// Whether all its input is known to end.
    pub fn is_bounded(&self) -> bool {
        self.local().map_or(self.is_batch(), Job::is_bounded)
    }

    /// Whether it runs on a Flink cluster.
    pub fn is_remote(&self) -> bool {
        matches!(self.0, JobHandle::Cluster(_))
    }

    /// The status now.
    pub fn status(&self) -> JobStatus {
        delegate!(self.status())
    }

    /// Blocks until the job and all its threads have ended. An error is the cause of its failure, or of the
    /// kind [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// A query's job waits for its rows to be read, so read them first.
    pub fn wait(&self) -> Result<()> {
        let outcome = delegate!(self.wait());
        self.free_program_rows();
        outcome
    }

    /// As [`wait`](Self::wait), but gives up with `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        delegate!(self.wait_timeout(timeout)).inspect(|_| self.free_program_rows())
    }

    /// Asks the job to end now, and to publish nothing more. This returns at once.
    pub fn cancel(&self) {
        delegate!(self.cancel());
    }

    /// Asks the job to end cleanly. This returns at once.
    ///
    /// It reads no more, takes a last checkpoint if it takes any, and publishes what it has read; windows that are
    /// still open are not emitted. A bounded job then counts as cancelled, as it has work left; without checkpoints it
    /// publishes nothing. A job on a Flink cluster is cancelled.
    pub fn stop(&self) {
        delegate!(self.stop());
    }

    /// Stops the job, waits for its end, and returns the new folder in `dir` that holds its state. A job starts from
    /// there by the option `execution.state-recovery.path`. The folder may be a `file://` or an `s3://` URI.
    ///
    /// If it `drains`, time ends first, so that all windows are emitted and the job is finished for good.
    pub fn stop_with_savepoint(&self, dir: impl AsRef<Path>, drains: bool) -> Result<PathBuf> {
        match &self.0 {
            JobHandle::Local(job) => job.stop_with_savepoint_in(&self.locate(dir.as_ref())?, drains),
            JobHandle::Cluster(job) => job.stop_with_savepoint(dir.as_ref(), drains),
            JobHandle::Dormant(job) => Err(job.not_running()),
        }
    }

    /// Takes a savepoint while the job goes on, and returns the new folder in `dir` once that is whole. The folder may be an
    /// `s3://` URI. The job's sinks publish what they have had up to then, as at a checkpoint.
    pub fn trigger_savepoint(&self, dir: impl AsRef<Path>) -> Result<PathBuf> {
        match &self.0 {
            JobHandle::Local(job) => job.trigger_savepoint_in(&self.locate(dir.as_ref())?),
            JobHandle::Cluster(job) => job.trigger_savepoint(dir.as_ref()),
            JobHandle::Dormant(job) => Err(job.not_running()),
        }
    }

    /// Whether it is being rebuilt, as `tamias.checkpointing.rebuild` has asked. [`progress`](Self::progress) is then that of
    /// reading its sources again.
    pub fn is_rebuilding(&self) -> bool {
        self.local().is_some_and(Job::is_rebuilding)
    }

    /// The newest checkpoint that it has taken.
    pub fn latest_checkpoint(&self) -> Option<CheckpointInfo> {
        self.local()?.latest_checkpoint()
    }

    /// What each operator has done so far, sources first, under the names that `EXPLAIN` shows.
    pub fn metrics(&self) -> Vec<NodeMetrics> {
        self.local().map(Job::metrics).unwrap_or_default()
    }

    /// What those operators are and how they connect, in the same order.
    pub fn outline(&self) -> Vec<NodeOutline> {
        self.local().map(Job::outline).unwrap_or_default()
    }

    /// Its latest checkpoints and failures, and when it ended.
    pub fn history(&self) -> JobHistory {
        match &self.0 {
            JobHandle::Local(job) => job.history(),
            JobHandle::Cluster(_) => JobHistory::default(),
            JobHandle::Dormant(job) => job.history(),
        }
    }

    /// The part of its input that it has read, from 0 to 1, if that ends and its sources can tell.
    pub fn progress(&self) -> Option<f64> {
        self.local()?.progress()
    }

    /// Why it has no output: the watermarks that have kept results waiting for `tamias.watermark.stall-warning`.
    pub fn stalls(&self) -> Vec<Stall> {
        self.local().zip(self.1.stall_warning).map(|(job, patience)| job.stalls(patience)).unwrap_or_default()
    }

    /// The bad records and late rows that it has passed over so far.
    pub fn rejects(&self) -> Vec<RejectCount> {
        self.local().map(Job::rejects).unwrap_or_default()
    }

    pub(crate) fn of_dormant(job: DormantJob, sql: String, is_batch: bool) -> Self {
        let submission = Submission {
            sql,
            is_batch,
            is_query: false,
            stall_warning: None,
            config: TableConfig::default(),
            program_rows: Mutex::default(),
        };
        Self(JobHandle::Dormant(job), Arc::new(submission))
    }

    /// Is called once it has ended.
    pub(crate) fn free_program_rows(&self) {
        let rows = std::mem::take(&mut *self.1.program_rows.lock());
        drop(rows);
    }

    pub(crate) fn local(&self) -> Option<&Job> {
        match &self.0 {
            JobHandle::Local(job) => Some(job),
            JobHandle::Cluster(_) | JobHandle::Dormant(_) => None,
        }
    }
}

/// What the console and the Python package need of a [`JobClient`].
pub trait JobClientExt {
    /// Whether its rows go back to the caller, rather than to a table.
    fn is_query(&self) -> bool;

    /// Whether it runs in this process, and takes checkpoints at an interval.
    fn takes_checkpoints(&self) -> bool;

    /// The least time from one of those to the next.
    fn checkpoint_interval(&self) -> Option<Duration>;

    /// Whether [`JobClient::stop`] publishes what it has read, rather than cancel it.
    fn can_stop(&self) -> bool;

    /// Whether it has ended cleanly because it was stopped, and not because its input had ended.
    fn was_stopped(&self) -> bool;

    /// In batch mode, the rows that it has read of each table.
    fn scanned_rows(&self) -> BTreeMap<String, u64>;

    /// Where a folder is, on a disk or in a bucket, for the job's session.
    fn locate(&self, folder: &Path) -> Result<Location>;

    /// The folder of its savepoints, unless a request names another.
    fn savepoint_dir(&self) -> Result<PathBuf>;
}

impl JobClientExt for JobClient {
    fn is_query(&self) -> bool {
        self.1.is_query
    }

    fn takes_checkpoints(&self) -> bool {
        self.local().is_some_and(Job::takes_checkpoints)
    }

    fn checkpoint_interval(&self) -> Option<Duration> {
        self.local()?.checkpoint_interval()
    }

    fn can_stop(&self) -> bool {
        self.local().is_some_and(Job::can_stop)
    }

    fn was_stopped(&self) -> bool {
        match &self.0 {
            JobHandle::Local(job) => job.was_stopped(),
            JobHandle::Cluster(_) => false,
            JobHandle::Dormant(job) => job.was_stopped(),
        }
    }

    fn scanned_rows(&self) -> BTreeMap<String, u64> {
        self.local().map(Job::scanned_rows).unwrap_or_default()
    }

    fn locate(&self, folder: &Path) -> Result<Location> {
        let folder = folder.to_str().map_or_else(|| Ok(folder.to_owned()), storage_path)?;
        locate(&folder, &self.1.config.snapshot())
    }

    fn savepoint_dir(&self) -> Result<PathBuf> {
        self.1.config.savepoint_dir()
    }
}

/// Whether `job` is running or about to restart, rather than ended.
pub fn is_live(job: &JobClient) -> bool {
    matches!(job.status(), JobStatus::Running | JobStatus::Restarting)
}
