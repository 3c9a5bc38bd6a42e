//! A running job, and the thread that sees it to its end.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::deploy::{Deployment, deploy};
use super::metrics::Counters;
use super::task::{Task, catching_panics};
use super::{JobGraph, NodeMetrics};
use crate::connector::{CancelToken, Committer, JobContext, RejectCount};
use crate::{Error, ErrorKind, Result};

/// Expressions are evaluated by recursion, and a chain's operators call each other.
const STACK_SIZE: usize = 32 << 20;

/// A handle on a job. Cloning is cheap, and dropping it leaves the job running.
#[derive(Clone)]
pub struct Job(Arc<Shared>);

struct Shared {
    id: String,
    context: JobContext,
    start_time: i64,
    is_bounded: bool,
    stop: CancelToken,
    counters: Vec<Arc<Counters>>,
    /// The first failure of a task.
    failure: Mutex<Option<Error>>,
    /// Set once every task's thread has ended.
    outcome: Mutex<Option<Result<()>>>,
    ended: Condvar,
}

/// Where a job is in its life. It displays as Flink spells it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobStatus {
    /// Its tasks are at work, or have yet to notice that they should stop.
    Running,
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
        let in_job = |error: Error| error.context(format!("in job `{}`", context.name));
        let Deployment { tasks, committers, counters } =
            catching_panics(|| deploy(graph, &context)).map_err(in_job)?;
        let job = Self(Arc::new(Shared {
            id: uuid::Uuid::new_v4().simple().to_string(),
            start_time: context.clock.now(),
            context,
            is_bounded: graph.is_bounded(),
            stop: CancelToken::default(),
            counters,
            failure: Mutex::default(),
            outcome: Mutex::default(),
            ended: Condvar::new(),
        }));
        tracing::info!("job `{}` started, with id {}", job.name(), job.id());
        let shared = job.0.clone();
        let supervisor = thread::Builder::new().name("tamias-job".to_owned());
        supervisor
            .spawn(move || shared.supervise(tasks, committers))
            .map_err(|cause| Error::io("cannot start a thread", &cause))?;
        Ok(job)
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
            None => JobStatus::Running,
            Some(Ok(())) => JobStatus::Finished,
            Some(Err(error)) if error.kind() == ErrorKind::Cancelled => JobStatus::Canceled,
            Some(Err(_)) => JobStatus::Failed,
        }
    }

    /// Blocks until the job has ended, and all its tasks with it. An error is the cause of its failure, or
    /// of the kind [`ErrorKind::Cancelled`].
    pub fn wait(&self) -> Result<()> {
        let mut outcome = self.0.outcome.lock();
        self.0.ended.wait_while(&mut outcome, |outcome| outcome.is_none());
        outcome.clone().unwrap_or(Ok(()))
    }

    /// As [`wait`](Self::wait), but gives up with `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        let mut outcome = self.0.outcome.lock();
        self.0.ended.wait_while_for(&mut outcome, |outcome| outcome.is_none(), timeout);
        outcome.clone()
    }

    /// Asks the job to end now, and to publish nothing more. This returns at once.
    pub fn cancel(&self) {
        self.0.context.cancel.cancel();
    }

    /// Asks the job to end cleanly. This returns at once.
    ///
    /// An unbounded job reads no more, lets the rows in flight reach its sinks, and publishes them; windows
    /// that are still open are not emitted. A bounded job is cancelled, as part of its result is no result.
    pub fn stop(&self) {
        if self.0.is_bounded { self.cancel() } else { self.0.stop.cancel() }
    }

    /// What each transformation has done so far, sources first.
    pub fn metrics(&self) -> Vec<NodeMetrics> {
        self.0.counters.iter().map(|counters| counters.read()).collect()
    }

    /// The records that it has dropped or mended so far.
    pub fn rejects(&self) -> Vec<RejectCount> {
        self.0.context.rejects.counts()
    }
}

impl Shared {
    fn supervise(&self, tasks: Vec<Task>, mut committers: Vec<Box<dyn Committer>>) {
        thread::scope(|scope| {
            let spawn = |mut task: Task| {
                let builder = thread::Builder::new().name(task.name.clone()).stack_size(STACK_SIZE);
                // The task outlives the report of its failure, so that no other mistakes it for an early finish.
                let run =
                    move || task.run(&self.context, &self.stop).unwrap_or_else(|error| self.fail(error));
                builder
                    .spawn_scoped(scope, run)
                    .map_err(|cause| self.fail(Error::io("cannot start a thread", &cause)))
                    .ok()
            };
            for thread in tasks.into_iter().filter_map(spawn).collect::<Vec<_>>() {
                thread
                    .join()
                    .unwrap_or_else(|_| self.fail(Error::internal("a task panicked while it was closed")));
            }
        });
        let failure = self.failure.lock().take();
        let outcome = catching_panics(move || match failure {
            Some(error) => Err(error),
            None => committers.iter_mut().try_for_each(|committer| committer.commit()),
        });
        self.report(&outcome);
        *self.outcome.lock() =
            Some(outcome.map_err(|error| error.context(format!("in job `{}`", self.context.name))));
        self.ended.notify_all();
    }

    /// Keeps the cause of the job's end rather than the cancellations that follow from it.
    fn fail(&self, error: Error) {
        let mut failure = self.failure.lock();
        if failure.as_ref().is_none_or(|first| first.kind() == ErrorKind::Cancelled) {
            *failure = Some(error);
        }
        self.context.cancel.cancel();
    }

    fn report(&self, outcome: &Result<()>) {
        let name = &self.context.name;
        for count in self.context.rejects.counts() {
            tracing::warn!("job `{name}`: {count}");
        }
        let seconds = (self.context.clock.now() - self.start_time) as f64 / 1000.0;
        match outcome.as_ref().map_err(Error::kind) {
            Ok(()) if self.stop.is_cancelled() => tracing::info!("job `{name}` stopped after {seconds:.2} s"),
            Ok(()) => tracing::info!("job `{name}` finished in {seconds:.2} s"),
            Err(ErrorKind::Cancelled) => tracing::info!("job `{name}` was cancelled after {seconds:.2} s"),
            Err(ErrorKind::OutputClosed) => {}
            Err(_) => tracing::info!("job `{name}` failed after {seconds:.2} s"),
        }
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
            Self::Finished => "FINISHED",
            Self::Canceled => "CANCELED",
            Self::Failed => "FAILED",
        })
    }
}
