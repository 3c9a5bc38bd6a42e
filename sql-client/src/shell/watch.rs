//! What happens to the shell's jobs without a statement: signals, and failures in the background.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tamias_table_api::{Error, ErrorKind, JobClient, Result, TableEnvironment};

use crate::interrupt::is_failure;
use crate::log::report;
use crate::monitor::is_live;

const TICK: Duration = Duration::from_millis(50);

/// The signals that end the shell, after it has stopped its jobs cleanly. A terminal that closes sends the second.
#[cfg(unix)]
const TERMINATIONS: &[i32] = &[SIGTERM, signal_hook::consts::SIGHUP];
#[cfg(not(unix))]
const TERMINATIONS: &[i32] = &[SIGTERM];

#[derive(Clone)]
pub(super) struct Watch {
    tables: TableEnvironment,
    is_interrupted: Arc<AtomicBool>,
    is_terminated: Arc<AtomicBool>,
    jobs: Arc<Mutex<Jobs>>,
}

#[derive(Default)]
struct Jobs {
    /// While a statement runs, how many jobs there were before it.
    before_statement: Option<usize>,
    /// The ids of those whose failure has been shown.
    reported: HashSet<String>,
}

impl Watch {
    pub(super) fn start(tables: TableEnvironment) -> Self {
        let watch = Self {
            tables,
            is_interrupted: Arc::default(),
            is_terminated: Arc::default(),
            jobs: Arc::default(),
        };
        // Without a handler a signal keeps its default, which ends the process.
        let _ = flag::register(SIGINT, watch.is_interrupted.clone());
        TERMINATIONS.iter().for_each(|signal| drop(flag::register(*signal, watch.is_terminated.clone())));
        let watching = watch.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(TICK);
                watching.look();
            }
        });
        watch
    }

    /// A new flag that is set when the shell is to end.
    pub(super) fn termination(&self) -> Arc<AtomicBool> {
        let is_set = Arc::new(AtomicBool::new(self.is_terminated()));
        TERMINATIONS.iter().for_each(|signal| drop(flag::register(*signal, is_set.clone())));
        is_set
    }

    pub(super) fn is_terminated(&self) -> bool {
        self.is_terminated.load(Ordering::SeqCst)
    }

    /// Runs a statement. Until it returns, Ctrl-C ends the job that it starts, and no other.
    pub(super) fn in_foreground(&self, statement: impl FnOnce() -> Result<()>) -> Result<()> {
        let before = self.tables.jobs().len();
        self.is_interrupted.store(false, Ordering::SeqCst);
        self.jobs.lock().before_statement = Some(before);
        let outcome = statement();
        let mut jobs = self.jobs.lock();
        jobs.before_statement = None;
        if outcome.is_err() {
            jobs.reported.extend(self.tables.jobs()[before..].iter().map(|job| job.id().to_owned()));
        }
        let is_interrupted = self.is_interrupted.load(Ordering::SeqCst) || self.is_terminated();
        outcome.and(if is_interrupted {
            Err(Error::new(ErrorKind::Cancelled, "the statement was interrupted"))
        } else {
            Ok(())
        })
    }

    /// Stops the running jobs cleanly, or on Ctrl-C at once. Returns whether none of them failed.
    pub(super) fn stop_all(&self) -> bool {
        let running: Vec<JobClient> = self.tables.jobs().into_iter().filter(is_live).collect();
        self.is_interrupted.store(false, Ordering::SeqCst);
        running.iter().for_each(JobClient::stop);
        for job in &running {
            while job.wait_timeout(TICK).is_none() {
                if self.is_interrupted.load(Ordering::SeqCst) {
                    job.cancel();
                }
            }
        }
        self.look();
        running.iter().all(|job| failure(job).is_none())
    }

    fn look(&self) {
        let (mut jobs, all) = (self.jobs.lock(), self.tables.jobs());
        let (background, foreground) = all.split_at(jobs.before_statement.unwrap_or(all.len()));
        if self.is_interrupted.load(Ordering::SeqCst) || self.is_terminated() {
            // An INSERT is in the foreground under `table.dml-sync`, and should publish what it has read.
            let writes_table =
                |job: &JobClient| job.outline().iter().any(|node| node.is_sink && node.table.is_some());
            foreground.iter().for_each(|job| if writes_table(job) { job.stop() } else { job.cancel() });
        }
        for job in background {
            failure(job).filter(|_| jobs.reported.insert(job.id().to_owned())).inspect(report);
        }
    }
}

fn failure(job: &JobClient) -> Option<Error> {
    job.wait_timeout(Duration::ZERO)?.err().filter(is_failure)
}
