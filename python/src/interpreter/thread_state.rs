//! Python's state for a thread that is not Python's own. PyO3's safe ways to it fall short in three ways.
//!
//! - PyO3 does not ask Python whether a thread has the GIL, but counts its own calls on that thread. The count is wrong when such a call has
//!   gone on to pyarrow or DuckDB, and the library lets go of the GIL before it calls an Arrow stream of ours.
//! - It makes a new state for each call, so a function would lose its `threading.local`s and its context for decimals between two batches.
//! - It leaves the end of a state to `PyGILState_Release`. In Python 3.10 to 3.12, that frees the state twice if something that the state
//!   holds takes the GIL in its destructor, as pyarrow's buffers do.
#![allow(unsafe_code, reason = "PyO3 has no safe form of these calls")]

use std::cell::{Cell, RefCell};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Weak};

use pyo3::ffi;
use pyo3::prelude::*;

use super::unless_ending;

static INTERPRETER: AtomicPtr<ffi::PyInterpreterState> = AtomicPtr::new(null_mut());

thread_local! {
    static OWN: RefCell<Weak<ThreadState>> = const { RefCell::new(Weak::new()) };
    static KEPT: Cell<Option<Arc<ThreadState>>> = const { Cell::new(None) };
}

/// Notes the interpreter that has loaded the module. This comes before any other call.
pub(crate) fn note_interpreter(_: Python<'_>) {
    // SAFETY: the thread has the GIL.
    INTERPRETER.store(unsafe { ffi::PyInterpreterState_Get() }, Ordering::SeqCst);
}

/// Does `work` with the GIL. The caller has checked that the interpreter is not ending.
pub(super) fn attach<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    let _state = ThreadState::own().or_else(ThreadState::create_if_missing);
    let _gil = Gil::take();
    Python::try_attach(work)
}

/// A state that was made here. It ends with its last holder.
pub(crate) struct ThreadState(AtomicPtr<ffi::PyThreadState>);

impl ThreadState {
    /// The state of the current thread, unless that is Python's to keep.
    pub(crate) fn own() -> Option<Arc<Self>> {
        OWN.try_with(|own| own.borrow().upgrade()).ok().flatten()
    }

    /// Has the current thread hold its state until it ends, in place of a holder that another thread would drop.
    pub(crate) fn leave_to_thread(self: Arc<Self>) {
        let _ = KEPT.try_with(|kept| kept.set(Some(self)));
    }

    fn create_if_missing() -> Option<Arc<Self>> {
        // SAFETY: it needs no GIL, and only reads a slot of this thread's.
        if !unsafe { ffi::PyGILState_GetThisThreadState() }.is_null() {
            return None;
        }
        // SAFETY: the interpreter is alive, and this needs no GIL. The state becomes the one that `PyGILState_Ensure` finds for this
        // thread, and starts with a count of one, so `PyGILState_Release` never ends it.
        let state = Arc::new(Self(AtomicPtr::new(unsafe {
            ffi::PyThreadState_New(INTERPRETER.load(Ordering::SeqCst))
        })));
        // A thread that is ending has nothing more to keep.
        let _ = OWN.try_with(|own| own.replace(Arc::downgrade(&state)));
        Some(state)
    }
}

impl Drop for ThreadState {
    /// On another thread than its own it is left for Python, which frees all states when it ends.
    fn drop(&mut self) {
        let state = *self.0.get_mut();
        unless_ending(|| {
            // SAFETY: as above.
            if state.is_null() || unsafe { ffi::PyGILState_GetThisThreadState() } != state {
                return;
            }
            let gil = Gil::take();
            // SAFETY: the thread has the GIL. No Python code is running on the state, as each call of `attach` holds it, or
            // else comes from the destructor of a holder while the thread is ending.
            unsafe { ffi::PyThreadState_Clear(state) };
            drop(gil);
            // SAFETY: it has been cleared, is no longer the current one, and is not used again.
            unsafe { ffi::PyThreadState_Delete(state) };
        });
    }
}

/// The GIL, whether or not the thread had it already.
struct Gil(ffi::PyGILState_STATE);

impl Gil {
    fn take() -> Self {
        // SAFETY: the interpreter is alive.
        Self(unsafe { ffi::PyGILState_Ensure() })
    }
}

impl Drop for Gil {
    fn drop(&mut self) {
        // SAFETY: this matches the call in `take`. Each guard is a local, so that was on this thread, and any later one has been matched.
        unsafe { ffi::PyGILState_Release(self.0) }
    }
}
