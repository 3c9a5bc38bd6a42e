//! Running a graph of transformations.
//!
//! A job's operators run in tasks, each on a thread. One more thread supervises the job. It starts checkpoints, writes
//! what the tasks hand it, has the sinks publish, and restarts the job when it fails.

mod backfill;
mod coordinator;
mod deploy;
pub(crate) mod handle;
mod history;
pub(crate) mod keeper;
mod outline;
pub(crate) mod preview;
pub(crate) mod recovery;
pub(crate) mod restart;
mod resumption;
mod shared;
mod stall;
pub(crate) mod stepper;
mod supervisor;

pub use handle::{Job, JobStatus};
pub use history::JobHistory;
pub use outline::NodeOutline;
pub use stall::{Stall, StallCause};

pub use crate::graph::{JobGraph, NodeId};
pub use crate::task::metrics::NodeMetrics;
