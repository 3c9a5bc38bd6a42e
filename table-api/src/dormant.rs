//! A server's job that has not run in this process: it had ended before, or has yet to come back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tamias_runtime::job::{Job, JobHistory, JobStatus};
use tamias_runtime::{Error, ErrorKind, Result};

/// How many failed attempts to come back are remembered.
const REMEMBERED_FAILURES: usize = 16;

/// Clones share it.
#[derive(Debug, Clone)]
pub(crate) struct DormantJob(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    id: String,
    name: String,
    start_time: i64,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug)]
struct State {
    phase: Phase,
    history: JobHistory,
    was_stopped: bool,
}

#[derive(Debug)]
enum Phase {
    /// It is to come back, unless it has been asked to end.
    Returning(Option<Request>),
    /// It has, and whoever still has this handle is passed on.
    Back(Job),
    Ended(Result<()>),
}

/// How a job that has yet to come back is asked to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Request {
    Stop,
    Cancel,
}

impl DormantJob {
    /// A job that has yet to come back.
    pub(crate) fn new(id: &str, name: &str, start_time: i64) -> Self {
        let state =
            State { phase: Phase::Returning(None), history: JobHistory::default(), was_stopped: false };
        let shared = Shared {
            id: id.to_owned(),
            name: name.to_owned(),
            start_time,
            state: Mutex::new(state),
            changed: Condvar::new(),
        };
        Self(Arc::new(shared))
    }

    pub(crate) fn id(&self) -> &str {
        &self.0.id
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn start_time(&self) -> i64 {
        self.0.start_time
    }

    pub(crate) fn status(&self) -> JobStatus {
        match &self.0.state.lock().phase {
            Phase::Returning(_) => JobStatus::Restarting,
            Phase::Back(job) => job.status(),
            Phase::Ended(Ok(())) => JobStatus::Finished,
            Phase::Ended(Err(error)) if error.kind() == ErrorKind::Cancelled => JobStatus::Canceled,
            Phase::Ended(Err(_)) => JobStatus::Failed,
        }
    }

    pub(crate) fn history(&self) -> JobHistory {
        self.0.state.lock().history.clone()
    }

    pub(crate) fn was_stopped(&self) -> bool {
        self.0.state.lock().was_stopped
    }

    pub(crate) fn wait(&self) -> Result<()> {
        loop {
            if let Some(outcome) = self.wait_timeout(Duration::from_secs(3600)) {
                return outcome;
            }
        }
    }

    pub(crate) fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        let start = Instant::now();
        let mut state = self.0.state.lock();
        self.0.changed.wait_while_for(
            &mut state,
            |state| matches!(state.phase, Phase::Returning(_)),
            timeout,
        );
        let job = match &state.phase {
            Phase::Returning(_) => return None,
            Phase::Ended(outcome) => return Some(outcome.clone()),
            Phase::Back(job) => job.clone(),
        };
        drop(state);
        job.wait_timeout(timeout.saturating_sub(start.elapsed()))
    }

    pub(crate) fn stop(&self) {
        self.ask(Request::Stop);
    }

    pub(crate) fn cancel(&self) {
        self.ask(Request::Cancel);
    }

    /// The error for a savepoint of it.
    pub(crate) fn not_running(&self) -> Error {
        Error::invalid_query(format!("job `{}` is not running, so it can take no savepoint", self.name()))
    }

    /// Waits before the next attempt to bring it back, unless it is asked to end.
    pub(crate) fn pause(&self, delay: Duration) -> Option<Request> {
        let mut state = self.0.state.lock();
        self.0.changed.wait_while_for(
            &mut state,
            |state| matches!(state.phase, Phase::Returning(None)),
            delay,
        );
        match state.phase {
            Phase::Returning(request) => request,
            _ => None,
        }
    }

    /// Notes that an attempt to bring it back has failed at `time`, and that there will be another.
    pub(crate) fn add_failure(&self, time: i64, error: Error) {
        let history = &mut self.0.state.lock().history;
        history.restarts += 1;
        history.failures.push_front((time, error));
        history.failures.truncate(REMEMBERED_FAILURES);
    }

    /// Passes on to `job` whatever this handle has been asked, and will be.
    pub(crate) fn come_back_as(&self, job: Job) {
        let mut state = self.0.state.lock();
        if let Phase::Returning(Some(request)) = state.phase {
            request.pass_to(&job);
        }
        state.phase = Phase::Back(job);
        self.0.changed.notify_all();
    }

    pub(crate) fn end(&self, time: i64, outcome: Result<()>, was_stopped: bool) {
        let mut state = self.0.state.lock();
        state.history.end_time = Some(time);
        if let Some(error) = outcome.clone().err().filter(|error| error.kind() != ErrorKind::Cancelled) {
            state.history.failures.push_front((time, error));
        }
        state.phase = Phase::Ended(outcome);
        state.was_stopped = was_stopped;
        self.0.changed.notify_all();
    }

    fn ask(&self, request: Request) {
        match &mut self.0.state.lock().phase {
            Phase::Returning(first) => *first = first.or(Some(request)),
            Phase::Back(job) => request.pass_to(job),
            Phase::Ended(_) => {}
        }
        self.0.changed.notify_all();
    }
}

impl Request {
    fn pass_to(self, job: &Job) {
        match self {
            Self::Stop => job.stop(),
            Self::Cancel => job.cancel(),
        }
    }
}
