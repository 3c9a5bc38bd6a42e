//! Tasks: the threads in which operators run.
//!
//! Transformations that are connected one to one fuse into a chain, and each parallel instance of a chain is a task with
//! a thread of its own. Tasks meet on bounded channels, one for each pair, which is all the back-pressure there is.
//! Whatever ends a task early cancels the others, so a job never hangs on a failure.

pub(crate) mod busy;
pub(crate) mod chain;
pub(crate) mod event_loop;
pub(crate) mod exchange;
pub(crate) mod inbox;
pub(crate) mod inline;
pub(crate) mod metrics;
pub(crate) mod reports;
pub(crate) mod source;
pub(crate) mod usage;
pub(crate) mod watermarks;
