//! Stops all jobs cleanly when one fails, or on Ctrl-C or SIGTERM. A second signal ends the process at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tamias_table_api::{Error, ErrorKind, JobClient, TableEnvironment};

/// Whether a signal has come.
#[derive(Clone, Default)]
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Watches on a thread of its own, as the script's may be waiting for rows. It goes on after it has acted,
    /// because a statement that was being planned may yet start a job.
    pub(crate) fn watch(tables: TableEnvironment) -> Self {
        let interrupt = Self::default();
        for signal in [SIGINT, SIGTERM] {
            // Without a handler a signal keeps its default, which ends the process.
            let _ = flag::register_conditional_shutdown(signal, 128 + signal, interrupt.0.clone())
                .and_then(|_| flag::register(signal, interrupt.0.clone()));
        }
        let watched = interrupt.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_millis(100));
                let jobs = tables.jobs();
                if watched.has_come()
                    || jobs.iter().any(|job| {
                        job.wait_timeout(Duration::ZERO)
                            .and_then(Result::err)
                            .is_some_and(|error| is_failure(&error))
                    })
                {
                    jobs.iter().for_each(JobClient::stop);
                }
            }
        });
        interrupt
    }

    pub(crate) fn has_come(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

/// Whether a job that ended with `error` failed, rather than was ended by the user or by its reader.
pub(crate) fn is_failure(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::OutputClosed)
}
