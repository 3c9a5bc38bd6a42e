//! Stops all jobs of a script cleanly when one fails, or when a signal comes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tamias_server::internal::is_live;
use tamias_table_api::{Error, ErrorKind, JobClient, TableEnvironment};

use crate::signal::Signal;

/// Knows whether a signal has come, and stops a script's jobs. Clones share their state.
#[derive(Clone)]
pub(crate) struct Interrupt {
    signal: Signal,
    /// The ids of the jobs that have been asked to stop.
    stopped: Arc<Mutex<HashSet<String>>>,
}

impl Interrupt {
    /// Watches on a thread of its own, as the script's may be waiting for rows. It goes on after it has acted,
    /// because a statement that was being planned may yet start a job.
    pub(crate) fn watch(tables: TableEnvironment) -> Self {
        let interrupt = Self { signal: Signal::listen(), stopped: Arc::default() };
        let watched = interrupt.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_millis(100));
                let jobs = tables.jobs();
                let failure = failure_among(&jobs);
                if watched.has_come() || failure.is_some() {
                    watched.stop_jobs(&jobs, failure.as_deref());
                }
            }
        });
        interrupt
    }

    pub(crate) fn has_come(&self) -> bool {
        self.signal.has_come()
    }

    /// Stops the `jobs` that still run. If there is a `reason`, the log gives it once for each.
    pub(crate) fn stop_jobs(&self, jobs: &[JobClient], reason: Option<&str>) {
        for job in jobs.iter().filter(|job| is_live(job)) {
            let is_first_time = self.stopped.lock().insert(job.id().to_owned());
            if is_first_time && let Some(reason) = reason {
                tracing::info!("job `{}` is being stopped, because {reason}", job.name());
            }
            job.stop();
        }
    }
}

/// Says which of the `jobs` has failed, if one has.
pub(crate) fn failure_among(jobs: &[JobClient]) -> Option<String> {
    let has_failed = |job: &&JobClient| {
        job.wait_timeout(Duration::ZERO).and_then(Result::err).is_some_and(|error| is_failure(&error))
    };
    jobs.iter().find(has_failed).map(|job| format!("job `{}` has failed", job.name()))
}

/// Whether a job that ended with `error` failed, rather than was ended by the user or by its reader.
pub(crate) fn is_failure(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::OutputClosed)
}
