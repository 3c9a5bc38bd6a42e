//! Ctrl-C and SIGTERM. The first only asks the process to end. Another, a second or more later, ends it at once. An earlier one is
//! taken for the same, as `timeout` sends each twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::stdio;

const POLL: Duration = Duration::from_millis(100);

/// Proves that the process listens for signals.
#[derive(Clone, Copy)]
pub(crate) struct Signal(());

impl Signal {
    pub(crate) fn listen() -> Self {
        let is_armed = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // Without a handler a signal keeps its default, which ends the process.
            let _ = flag::register_conditional_shutdown(signal, 128 + signal, is_armed.clone())
                .and_then(|_| flag::register(signal, stdio::HAS_SIGNAL.clone()));
        }
        let signal = Self(());
        std::thread::spawn(move || {
            signal.wait();
            std::thread::sleep(Duration::from_secs(1) - POLL);
            is_armed.store(true, Ordering::SeqCst);
        });
        signal
    }

    pub(crate) fn has_come(self) -> bool {
        stdio::HAS_SIGNAL.load(Ordering::SeqCst)
    }

    pub(crate) fn wait(self) {
        while !self.has_come() {
            std::thread::sleep(POLL);
        }
    }
}
