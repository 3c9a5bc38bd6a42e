//! Python's state for a thread of the engine's, where PyO3's safe ways to it fall short.
#![allow(unsafe_code, reason = "PyO3 has no safe form of these calls")]

use std::thread::{self, ThreadId};

use pyo3::ffi::{PyGILState_Ensure, PyGILState_Release, PyGILState_STATE};
use pyo3::prelude::*;

/// As [`Python::try_attach`], but it asks Python itself whether the thread has the GIL.
///
/// PyO3 only counts its own calls on the thread. That count is wrong when such a call has gone on to pyarrow or DuckDB, and the library has
/// let go of the GIL before it calls an Arrow stream of ours.
pub(super) fn attach<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    struct Ensured(PyGILState_STATE);

    impl Drop for Ensured {
        fn drop(&mut self) {
            // SAFETY: this matches the call below, on the same thread, and `work` has given back any GIL that it has let go of.
            unsafe { PyGILState_Release(self.0) }
        }
    }

    // SAFETY: the interpreter has loaded this module, and the caller has checked that it is not ending.
    let _ensured = Ensured(unsafe { PyGILState_Ensure() });
    Python::try_attach(work)
}

/// Keeps Python's state for the current thread between its calls, and with that its `threading.local`s and its context for decimals.
pub(crate) struct KeptThreadState {
    thread: ThreadId,
}

impl KeptThreadState {
    pub(crate) fn new(_: Python<'_>) -> Self {
        // SAFETY: the thread has the GIL, so this only counts one more user of its state.
        unsafe { PyGILState_Ensure() };
        Self { thread: thread::current().id() }
    }

    /// On any other thread than its own this does nothing, and Python frees that state when it ends.
    pub(crate) fn release(self, _: Python<'_>) {
        if self.thread == thread::current().id() {
            // SAFETY: this matches the call in `new`, which was on this thread and with the GIL held, as it is now.
            unsafe { PyGILState_Release(PyGILState_STATE::PyGILState_LOCKED) }
        }
    }
}
