//! Stops all jobs cleanly when one fails, or on Ctrl-C or SIGTERM. Another signal, a second or more later, ends
//! the process at once. An earlier one is taken for the same, as `timeout` sends each twice.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tamias_server::internal::is_live;
use tamias_table_api::{Error, ErrorKind, JobClient, TableEnvironment};

use crate::stdio;

/// Knows whether a signal has come, and stops a script's jobs. Clones share their state.
#[derive(Clone)]
pub(crate) struct Interrupt {
    has_signal: Arc<AtomicBool>,
    /// The ids of the jobs that have been asked to stop.
    stopped: Arc<Mutex<HashSet<String>>>,
}

impl Interrupt {
    /// Watches on a thread of its own, as the script's may be waiting for rows. It goes on after it has acted,
    /// because a statement that was being planned may yet start a job.
    pub(crate) fn watch(tables: TableEnvironment) -> Self {
        let interrupt = Self { has_signal: stdio::HAS_SIGNAL.clone(), stopped: Arc::default() };
        let is_armed = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // Without a handler a signal keeps its default, which ends the process.
            let _ = flag::register_conditional_shutdown(signal, 128 + signal, is_armed.clone())
                .and_then(|_| flag::register(signal, interrupt.has_signal.clone()));
        }
        let watched = interrupt.clone();
        std::thread::spawn(move || {
            let mut ticks_since_signal = 0_u64;
            loop {
                std::thread::sleep(Duration::from_millis(100));
                ticks_since_signal += u64::from(watched.has_come());
                is_armed.store(ticks_since_signal >= 10, Ordering::SeqCst);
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
        self.has_signal.load(Ordering::SeqCst)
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
