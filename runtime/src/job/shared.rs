//! What a job's handles and its supervisor share, and how the job's end is recorded there.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};

use super::JobHistory;
use super::coordinator::Ending;
use super::keeper::JobKeeper;
use crate::checkpoint::CheckpointInfo;
use crate::connector::{CancelToken, JobContext};
use crate::graph::JobGraph;
use crate::operators::Stage;
use crate::storage::Location;
use crate::task::metrics::Counters;
use crate::task::reports::Stop;
use crate::{Error, ErrorKind, Result};

pub(super) struct Shared {
    pub(super) id: String,
    pub(super) keeper: Option<Arc<dyn JobKeeper>>,
    pub(super) graph: Arc<JobGraph>,
    pub(super) context: JobContext,
    pub(super) start_time: i64,
    /// Whether it takes checkpoints that its next run resumes from.
    pub(super) can_suspend: bool,
    /// The least time from one checkpoint to the next, if it takes them at an interval.
    pub(super) checkpoint_interval: Option<Duration>,
    pub(super) stop: OnceLock<Stop>,
    /// Whether that stop has ended it. A stop that comes after the end does not count.
    pub(super) was_stopped: AtomicBool,
    /// Set by a stop or a cancellation, after which the job is not restarted.
    pub(super) interrupt: CancelToken,
    /// Cancels the tasks that are running now.
    pub(super) attempt: Mutex<CancelToken>,
    pub(super) is_restarting: AtomicBool,
    pub(super) stage: Mutex<Stage>,
    /// The savepoints that have been asked for, and that the job has yet to begin.
    pub(super) savepoint_requests: (Sender<SavepointRequest>, Receiver<SavepointRequest>),
    /// Whether a failure takes the job back to where it first started.
    pub(super) restarts_from_beginning: bool,
    pub(super) counters: Vec<Arc<Counters>>,
    /// The number of instances of each transformation.
    pub(super) parallelisms: Mutex<Vec<usize>>,
    pub(super) history: Mutex<JobHistory>,
    /// Set once every task's thread has ended.
    pub(super) outcome: Mutex<Option<Result<Ending>>>,
    pub(super) ended: Condvar,
}

/// A savepoint that the job is to take as it runs.
pub(super) struct SavepointRequest {
    pub(super) folder: Location,
    pub(super) outcome: Sender<Result<()>>,
}

impl Shared {
    /// See [`Job::progress`](super::Job::progress).
    pub(super) fn progress(&self) -> Option<f64> {
        let mut fractions = self.context.progress.fractions();
        for source in self.counters.iter().map(|counters| counters.read()).filter(|node| !node.lag.is_empty())
        {
            let total = source.rows_in + source.lag.values().sum::<u64>();
            fractions.push(source.rows_in as f64 / total.max(1) as f64);
        }
        let has_end = self.graph.is_bounded() || *self.stage.lock() == Stage::Replay;
        (has_end && !fractions.is_empty()).then(|| fractions.iter().sum::<f64>() / fractions.len() as f64)
    }

    pub(super) fn end(&self, mut outcome: Result<Ending>) {
        match outcome {
            Ok(ending) => self.was_stopped.store(self.is_by_stop(ending), Ordering::SeqCst),
            Err(_) => self.discard_unpublished(),
        }
        self.report(&outcome);
        self.tell_keeper_of_end(outcome.as_ref().err());
        let is_saved = self.stop.get().is_some_and(|stop| stop.savepoint.is_some());
        if outcome == Ok(Ending::Suspended) && self.graph.is_bounded() && !is_saved {
            let error = Error::new(ErrorKind::Cancelled, "the job was stopped before the end of its input");
            outcome = Err(error.help("run it again, and it resumes"));
        }
        let now = self.context.clock.now();
        let mut history = self.history.lock();
        history.end_time = Some(now);
        match &outcome {
            Err(error) if error.kind() != ErrorKind::Cancelled => history.add_failure(now, error),
            Err(_) => history.abandon_checkpoint(),
            Ok(_) => history.is_checkpointing = false,
        }
        drop(history);
        *self.outcome.lock() = Some(outcome.map_err(|error| self.in_job(error)));
        self.ended.notify_all();
    }

    pub(super) fn tell_keeper_of_finish(&self) -> Result<()> {
        self.keeper.as_ref().map_or(Ok(()), |keeper| keeper.on_finish())
    }

    pub(super) fn tell_keeper_of_end(&self, error: Option<&Error>) {
        if let Some(keeper) = &self.keeper {
            keeper.on_end(error);
        }
    }

    pub(super) fn in_job(&self, error: Error) -> Error {
        in_job(error, &self.context)
    }

    /// Counts the rows that the sinks have not published as discarded.
    pub(super) fn discard_unpublished(&self) {
        self.counters.iter().for_each(|counters| counters.discard_unpublished());
    }

    /// Whether the job has come to this `ending` by a stop, rather than by the end of its input.
    fn is_by_stop(&self, ending: Ending) -> bool {
        self.stop.get().is_some() && !(ending == Ending::Finished && self.graph.is_bounded())
    }

    fn report(&self, outcome: &Result<Ending>) {
        let name = &self.context.name;
        for count in self.context.rejects.counts() {
            tracing::warn!("job `{name}`: {count}");
        }
        let seconds = (self.context.clock.now() - self.start_time) as f64 / 1000.0;
        let checkpoint =
            if self.can_suspend { self.history.lock().checkpoints.front().cloned() } else { None };
        match (outcome.as_ref().map_err(Error::kind), checkpoint) {
            (Ok(Ending::Suspended), Some(CheckpointInfo { path, .. })) => {
                tracing::info!(
                    "job `{name}` stopped after {seconds:.2} s, with the checkpoint `{}`",
                    path.display()
                );
            }
            (Ok(ending), _) if self.is_by_stop(*ending) => {
                tracing::info!("job `{name}` stopped after {seconds:.2} s")
            }
            (Ok(_), _) => tracing::info!("job `{name}` finished in {seconds:.2} s"),
            (Err(ErrorKind::Cancelled), _) => {
                tracing::info!("job `{name}` was cancelled after {seconds:.2} s")
            }
            (Err(ErrorKind::OutputClosed), _) => {}
            (Err(_), _) => tracing::error!("job `{name}` failed after {seconds:.2} s"),
        }
    }
}

pub(super) fn in_job(error: Error, job: &JobContext) -> Error {
    error.context(format!("in job `{}`", job.name))
}
