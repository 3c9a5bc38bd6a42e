//! How Python's threads wait for the engine, and how the engine's threads call Python.

mod thread_state;

use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender, bounded, unbounded};
use pyo3::prelude::*;
use tamias_table_api::connector::CancelToken;
use tamias_table_api::internal::{CancelTokenExt, ErrorExt};
use tamias_table_api::{Error, ErrorKind, Result};

pub(crate) use self::thread_state::{ThreadState, note_interpreter};
use crate::error::OrRaise;

/// How often a thread that waits looks for Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);
/// How long Ctrl-C waits for the work that it has interrupted, before it leaves that to end by itself.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);
/// With less, the planner would switch to a stack of its own, on which Python's check for overflows goes wrong. Only the pages that
/// are touched take memory.
const WORKER_STACK: usize = 160 << 20;
const WORKER_NAME: &str = "tamias-python";

static IS_ENDING: AtomicBool = AtomicBool::new(false);
/// How many threads are within [`unless_ending`].
static VISITORS: AtomicIsize = AtomicIsize::new(0);

/// Calls Python from any thread. It fails once the interpreter is ending, which would kill that thread in the middle of its work.
pub(crate) fn with_python<T>(work: impl FnOnce(Python<'_>) -> T) -> Result<T> {
    let outcome = unless_ending(|| thread_state::attach(work)).flatten();
    outcome.ok_or_else(|| Error::new(ErrorKind::Cancelled, "Python is ending"))
}

/// Does `work` unless the interpreter is ending, which it then does not before `work` has.
fn unless_ending<T>(work: impl FnOnce() -> T) -> Option<T> {
    struct Visit;

    impl Drop for Visit {
        fn drop(&mut self) {
            VISITORS.fetch_sub(1, Ordering::SeqCst);
        }
    }

    VISITORS.fetch_add(1, Ordering::SeqCst);
    let _visit = Visit;
    (!IS_ENDING.load(Ordering::SeqCst)).then(work)
}

/// Keeps the engine's threads from calling Python any more, and returns whether all have left it within `seconds`.
#[pyfunction]
pub(crate) fn leave_interpreter(py: Python<'_>, seconds: u64) -> bool {
    IS_ENDING.store(true, Ordering::SeqCst);
    let deadline = Instant::now() + Duration::from_secs(seconds);
    py.detach(|| {
        while VISITORS.load(Ordering::SeqCst) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    VISITORS.load(Ordering::SeqCst) <= 0
}

/// Is called in a child of `fork`, which has none of the threads that were in Python.
#[pyfunction]
pub(crate) fn forget_other_threads() {
    VISITORS.store(0, Ordering::SeqCst);
}

/// Calls `poll` without the GIL until it is ready. It is given how long it may block. An error is that of a signal's handler, such as
/// `KeyboardInterrupt`.
pub(crate) fn wait<T: Send>(py: Python<'_>, mut poll: impl FnMut(Duration) -> Poll<T> + Send) -> PyResult<T> {
    loop {
        py.check_signals()?;
        if let Poll::Ready(value) = py.detach(|| poll(SIGNAL_CHECK)) {
            return Ok(value);
        }
    }
}

/// Does `work` on a thread of its own, so that Ctrl-C is noticed meanwhile.
pub(crate) fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    Worker::start().or_raise(py)?.run(py, work, || {})
}

/// A thread that does work for Python's. It ends once this has been dropped and its work is done.
pub(crate) struct Worker(Sender<Box<dyn FnOnce() + Send>>);

impl Worker {
    pub(crate) fn start() -> Result<Self> {
        let (sender, tasks) = unbounded::<Box<dyn FnOnce() + Send>>();
        let thread = std::thread::Builder::new().name(WORKER_NAME.to_owned()).stack_size(WORKER_STACK);
        thread.spawn(move || tasks.into_iter().for_each(|task| task())).map_err(Error::no_thread)?;
        Ok(Self(sender))
    }

    /// Waits for `work`. On Ctrl-C, the [`CancelToken`] of its thread is cancelled, and `on_interrupt` is called.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        on_interrupt: impl FnOnce() + Send,
    ) -> PyResult<T> {
        // The planner computes a call on constants, and meanwhile holds its session's lock.
        if std::thread::current().name() == Some(WORKER_NAME) {
            let error =
                Error::invalid_query("a function cannot execute a statement while it is being planned");
            return Err(error.help("declare it with deterministic=False, so that only its job calls it"))
                .or_raise(py);
        }
        let token = CancelToken::default();
        let its_token = token.clone();
        let (sender, outcome) = bounded(1);
        // If the thread has gone, the task is dropped with its sender, which is noticed below.
        let _ = self.0.send(Box::new(move || {
            its_token.watch_on_thread();
            let _ = sender.send(work());
        }));
        let waited = wait(py, |patience| match outcome.recv_timeout(patience) {
            Ok(outcome) => Poll::Ready(outcome),
            Err(RecvTimeoutError::Timeout) => Poll::Pending,
            Err(RecvTimeoutError::Disconnected) => {
                Poll::Ready(Err(Error::internal("a statement has panicked")))
            }
        });
        // A signal may have come with the outcome, and Python would then raise before its caller has that.
        let waited = waited.and_then(|outcome| py.check_signals().map(|()| outcome));
        if waited.is_err() {
            py.detach(|| {
                token.cancel();
                on_interrupt();
                drop(outcome.recv_timeout(INTERRUPT_GRACE));
            });
        }
        waited?.or_raise(py)
    }
}
