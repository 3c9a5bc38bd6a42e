//! A running job, as its owner sees it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, bounded, unbounded};
use parking_lot::{Condvar, Mutex};

use super::coordinator::Ending;
use super::outline::outline;
use super::recovery::{FaultTolerance, Recovery};
use super::restart::RestartStrategy;
use super::shared::{SavepointRequest, Shared, in_job};
use super::stall::stalls;
use super::supervisor::{STACK_SIZE, Supervisor};
use super::{JobHistory, NodeMetrics, NodeOutline, Stall};
use crate::checkpoint::CheckpointInfo;
use crate::checkpoint::metadata::FILE_NAME;
use crate::connector::job_context::JobContextExt;
use crate::connector::scans::ScannedRows;
use crate::connector::{CancelToken, JobContext, RejectCount};
use crate::error::ErrorExt;
use crate::error::catching_panics;
use crate::graph::{JobGraph, JobGraphExt};
use crate::operators::Stage;
use crate::storage::Location;
use crate::task::metrics::Counters;
use crate::task::reports::Stop;
use crate::{Error, ErrorKind, Result};

/// A handle on a job. Cloning is cheap, and dropping it leaves the job running.
#[derive(Clone)]
pub struct Job(Arc<Shared>);

/// Where a job is in its life. It displays as Flink spells it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobStatus {
    /// Its tasks are at work, or have yet to notice that they should stop.
    Running,
    /// It has failed, and is about to run again.
    Restarting,
    /// Its input ended or it was stopped, and its output is complete.
    Finished,
    /// It was cancelled.
    Canceled,
    /// It failed.
    Failed,
}

impl Job {
    /// Opens the graph's sources and sinks, and starts its tasks. This returns at once.
    pub fn start(graph: &JobGraph, context: JobContext) -> Result<Self> {
        Self::start_with(graph, context, FaultTolerance::default())
    }

    /// 32 hexadecimal digits, as Flink's job ids are.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.0.context.name
    }

    /// When it started, in milliseconds since the epoch.
    pub fn start_time(&self) -> i64 {
        self.0.start_time
    }

    /// The status now.
    pub fn status(&self) -> JobStatus {
        match &*self.0.outcome.lock() {
            None if self.0.is_restarting.load(Ordering::SeqCst) => JobStatus::Restarting,
            None => JobStatus::Running,
            Some(Ok(_)) => JobStatus::Finished,
            Some(Err(error)) if error.kind() == ErrorKind::Cancelled => JobStatus::Canceled,
            Some(Err(_)) => JobStatus::Failed,
        }
    }

    /// Blocks until the job has ended, and all its tasks with it. An error is the cause of its failure, or
    /// of the kind [`ErrorKind::Cancelled`].
    pub fn wait(&self) -> Result<()> {
        let mut outcome = self.0.outcome.lock();
        self.0.ended.wait_while(&mut outcome, |outcome| outcome.is_none());
        outcome.clone().map_or(Ok(()), |outcome| outcome.map(drop))
    }

    /// As [`wait`](Self::wait), but gives up with `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        let mut outcome = self.0.outcome.lock();
        self.0.ended.wait_while_for(&mut outcome, |outcome| outcome.is_none(), timeout);
        outcome.clone().map(|outcome| outcome.map(drop))
    }

    /// Asks the job to end now, and to publish nothing more. This returns at once.
    pub fn cancel(&self) {
        self.0.interrupt.cancel();
        self.0.attempt.lock().cancel();
    }

    /// Asks the job to end cleanly. This returns at once.
    ///
    /// It reads no more, lets the rows in flight reach its sinks, takes a last checkpoint, and publishes; windows that
    /// are still open are not emitted. A bounded job then counts as cancelled, as it has work left; without checkpoints
    /// it publishes nothing.
    pub fn stop(&self) {
        if !self.can_stop() {
            return self.cancel();
        }
        self.0.stop.get_or_init(Stop::default);
        self.0.interrupt.cancel();
    }

    /// Stops the job, waits for its end, and returns the new savepoint in `dir` that holds its state.
    ///
    /// If it `drains`, time ends first, so that all windows are emitted and the job is finished for good.
    pub fn stop_with_savepoint(&self, dir: &Path, drains: bool) -> Result<PathBuf> {
        self.stop_with_savepoint_in(&Location::local(dir), drains)
    }

    /// The newest checkpoint that it has taken.
    pub fn latest_checkpoint(&self) -> Option<CheckpointInfo> {
        self.0.history.lock().checkpoints.front().cloned()
    }

    /// Its checkpoints, failures and end.
    pub fn history(&self) -> JobHistory {
        self.0.history.lock().clone()
    }

    /// Its transformations, in the order of [`metrics`](Self::metrics).
    pub fn outline(&self) -> Vec<NodeOutline> {
        outline(&self.0.graph, &self.0.parallelisms.lock(), self.0.context.time_zone)
    }

    /// Whether all its sources end.
    pub fn is_bounded(&self) -> bool {
        self.0.graph.is_bounded()
    }

    /// The part of its input that it has read, if that ends and any source can tell: the mean of those that can. While the job is
    /// rebuilt, its input ends where it had been read up to.
    pub fn progress(&self) -> Option<f64> {
        self.0.progress()
    }

    /// The operators whose watermark has stood still for `patience`, each with what holds it back.
    pub fn stalls(&self, patience: Duration) -> Vec<Stall> {
        match self.status() {
            JobStatus::Running => stalls(
                &self.0.graph,
                &self.0.counters,
                self.0.context.clock.now(),
                patience,
                self.0.context.time_zone,
            ),
            _ => Vec::new(),
        }
    }

    /// What each transformation has done so far, sources first.
    pub fn metrics(&self) -> Vec<NodeMetrics> {
        self.0.counters.iter().map(|counters| counters.read()).collect()
    }

    /// The records that it has dropped or mended so far.
    pub fn rejects(&self) -> Vec<RejectCount> {
        self.0.context.rejects.counts()
    }

    /// A folder in `dir` that is ready to become a savepoint of this job.
    fn new_savepoint(&self, dir: &Location) -> Result<Location> {
        if self.is_rebuilding() {
            let error = Error::unsupported("a savepoint of a job that is being rebuilt")
                .help("wait until the rebuild is over");
            return Err(self.0.in_job(error));
        }
        let random = uuid::Uuid::new_v4().simple().to_string();
        let savepoint = dir.join(format!("savepoint-{}-{}", &self.id()[..6], &random[..12]));
        let ready = self.0.graph.check_resumable("a savepoint").and_then(|()| savepoint.check_is_writable());
        ready.map(|()| savepoint).map_err(|error| self.0.in_job(error))
    }

    fn has_ended(&self) -> Error {
        Error::invalid_query(format!("job `{}` has ended already, so it has no state to save", self.name()))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("id", &self.id())
            .field("name", &self.name())
            .field("status", &self.status())
            .finish()
    }
}

impl Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "RUNNING",
            Self::Restarting => "RESTARTING",
            Self::Finished => "FINISHED",
            Self::Canceled => "CANCELED",
            Self::Failed => "FAILED",
        })
    }
}

/// What the table API needs of a [`Job`].
pub trait JobExt: Sized {
    /// As [`Job::start`], for a job that may take checkpoints. One that resumes loads its state before this
    /// returns, and one that had finished is finished from the start.
    fn start_with(graph: &JobGraph, context: JobContext, tolerance: FaultTolerance) -> Result<Self>;

    /// As [`Job::stop_with_savepoint`], for a folder in any storage.
    fn stop_with_savepoint_in(&self, dir: &Location, drains: bool) -> Result<PathBuf>;

    /// Has the job take a savepoint in `dir` as it runs, and returns that once it is whole.
    fn trigger_savepoint_in(&self, dir: &Location) -> Result<PathBuf>;

    /// Whether it is reading its sources again, or giving its sinks the differences that it has found.
    fn is_rebuilding(&self) -> bool;

    /// Whether it has ended with nothing left for a later run to resume.
    fn is_complete(&self) -> bool;

    /// Whether it takes checkpoints at an interval.
    fn takes_checkpoints(&self) -> bool;

    /// The least time from one of those to the next.
    fn checkpoint_interval(&self) -> Option<Duration>;

    /// Whether [`Job::stop`] publishes what it has read, rather than cancel it.
    fn can_stop(&self) -> bool;

    /// Whether it has ended cleanly because it was stopped, and not because its input had ended.
    fn was_stopped(&self) -> bool;

    /// In batch mode, the rows that it has read of each table.
    fn scanned_rows(&self) -> BTreeMap<String, u64>;
}

impl JobExt for Job {
    fn start_with(graph: &JobGraph, context: JobContext, tolerance: FaultTolerance) -> Result<Self> {
        let graph = &*tolerance.with_ledgers(graph);
        let recover = || {
            let recovery = Recovery::new(graph, &context, tolerance.clone())?;
            Ok((recovery.choose_graph(graph)?, recovery))
        };
        let (graph, recovery) = catching_panics(recover).map_err(|error| in_job(error, &context))?;
        let counters =
            graph.nodes().iter().map(|node| Counters { name: node.name.clone(), ..Counters::default() });
        let job = Self(Arc::new(Shared {
            id: match &tolerance.keeper {
                Some(keeper) => keeper.id().to_owned(),
                None => uuid::Uuid::new_v4().simple().to_string(),
            },
            keeper: tolerance.keeper.clone(),
            graph: Arc::new(graph.clone()),
            start_time: context.clock.now(),
            can_suspend: tolerance
                .checkpointing
                .as_ref()
                .is_some_and(|own| own.dir.is_some() && own.interval.is_some()),
            checkpoint_interval: tolerance
                .checkpointing
                .as_ref()
                .and_then(|own| Some(own.interval?.max(own.min_pause))),
            stop: OnceLock::new(),
            was_stopped: AtomicBool::new(false),
            interrupt: CancelToken::default(),
            attempt: Mutex::new(context.cancel.clone()),
            context,
            is_restarting: AtomicBool::new(false),
            stage: Mutex::default(),
            savepoint_requests: unbounded(),
            restarts_from_beginning: tolerance.checkpointing.is_none()
                && tolerance.restarts != RestartStrategy::Never,
            counters: counters.map(Arc::new).collect(),
            parallelisms: Mutex::new(graph.parallelisms(|_, wanted| wanted)),
            history: Mutex::default(),
            outcome: Mutex::default(),
            ended: Condvar::new(),
        }));
        let start = || {
            let mut supervisor = Supervisor { shared: job.0.clone(), recovery };
            let Some(attempt) = supervisor.prepare()? else {
                job.0.tell_keeper_of_end(None);
                job.0.history.lock().end_time = Some(job.start_time());
                *job.0.outcome.lock() = Some(Ok(Ending::Finished));
                return Ok(());
            };
            tracing::info!("job `{}` started, with id {}", job.name(), job.id());
            let thread = thread::Builder::new().name("tamias-job".to_owned()).stack_size(STACK_SIZE);
            thread.spawn(move || supervisor.supervise(attempt)).map(drop).map_err(Error::no_thread)
        };
        catching_panics(start).map_err(|error| job.0.in_job(error))?;
        Ok(job)
    }

    fn stop_with_savepoint_in(&self, dir: &Location, drains: bool) -> Result<PathBuf> {
        let savepoint = self.new_savepoint(dir)?;
        // If the job is stopping already, it goes on as it was first asked to.
        self.0.stop.get_or_init(|| Stop { savepoint: Some(savepoint.clone()), drains });
        self.0.interrupt.cancel();
        let outcome = self.wait();
        let metadata = savepoint.join(FILE_NAME).info_if_there();
        let unknown = |error: Error| {
            outcome.clone().err().unwrap_or(error).context(format!("`{savepoint}` may be whole"))
        };
        if metadata.map_err(unknown)?.is_some() {
            let error =
                |error: Error| error.context(format!("after the savepoint `{savepoint}` had been made"));
            return outcome.map_err(error).map(|()| savepoint.path().to_owned());
        }
        savepoint.delete().and(outcome)?;
        Err(self.has_ended())
    }

    fn trigger_savepoint_in(&self, dir: &Location) -> Result<PathBuf> {
        if self.0.restarts_from_beginning {
            let error = Error::unsupported("a savepoint of a running job that restarts without checkpoints")
                .help("set `execution.checkpointing.interval`, so that a restart does not repeat what the savepoint has published");
            return Err(self.0.in_job(error));
        }
        let savepoint = self.new_savepoint(dir)?;
        let (outcome, answer) = bounded(1);
        // The job has the other end for as long as it has this one.
        _ = self.0.savepoint_requests.0.send(SavepointRequest { folder: savepoint.clone(), outcome });
        let outcome = loop {
            let has_ended = self.0.outcome.lock().is_some();
            match answer.recv_timeout(Duration::from_millis(20)) {
                Ok(outcome) => break outcome.map_err(|error| self.0.in_job(error)),
                Err(RecvTimeoutError::Timeout) if !has_ended => {}
                Err(RecvTimeoutError::Timeout) => break Err(self.has_ended()),
                Err(RecvTimeoutError::Disconnected) => {
                    let message = "the job has ended or failed before its savepoint was whole";
                    break Err(self.0.in_job(Error::new(ErrorKind::Checkpoint, message)));
                }
            }
        };
        if outcome.is_err() {
            // What is left if this fails too has no metadata, and so is taken for no savepoint.
            _ = savepoint.delete();
        }
        outcome.map(|()| savepoint.path().to_owned())
    }

    fn is_rebuilding(&self) -> bool {
        *self.0.stage.lock() != Stage::Live
    }

    fn is_complete(&self) -> bool {
        *self.0.outcome.lock() == Some(Ok(Ending::Finished))
    }

    fn takes_checkpoints(&self) -> bool {
        self.0.checkpoint_interval.is_some()
    }

    fn checkpoint_interval(&self) -> Option<Duration> {
        self.0.checkpoint_interval
    }

    fn can_stop(&self) -> bool {
        !self.0.graph.is_bounded() || self.0.can_suspend || self.0.stop.get().is_some()
    }

    fn was_stopped(&self) -> bool {
        self.0.was_stopped.load(Ordering::SeqCst)
    }

    fn scanned_rows(&self) -> BTreeMap<String, u64> {
        self.0.context.shared::<ScannedRows>().by_table()
    }
}
