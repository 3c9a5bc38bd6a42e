//! Ctrl-C and SIGTERM: the first stops the jobs cleanly, and the second ends the process at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tamias_table_api::{JobClient, TableEnvironment};

/// Whether a signal has come.
#[derive(Clone, Default)]
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub(crate) fn watch(tables: TableEnvironment) -> Self {
        let interrupt = Self::default();
        let flag = interrupt.clone();
        // Without a handler the signals keep their default, which ends the process.
        let Ok(mut signals) = Signals::new([SIGINT, SIGTERM]) else { return interrupt };
        std::thread::spawn(move || {
            for signal in &mut signals {
                if flag.0.swap(true, Ordering::SeqCst) {
                    std::process::exit(128 + signal);
                }
                tracing::info!("stopping; interrupt again to quit at once");
                // A statement that was being planned may yet start a job.
                let tables = tables.clone();
                std::thread::spawn(move || {
                    loop {
                        tables.jobs().iter().for_each(JobClient::stop);
                        std::thread::sleep(std::time::Duration::from_millis(50));
                    }
                });
            }
        });
        interrupt
    }

    pub(crate) fn has_come(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}
