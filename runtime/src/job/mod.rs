//! Running a graph of transformations.
//!
//! Transformations that are connected one to one fuse into a chain, and each parallel instance of a chain
//! is a task with a thread of its own. Tasks meet on bounded channels, one for each pair, which is all the
//! back-pressure there is. Whatever ends a task early cancels the others, so a job never hangs on a failure.
//!
//! One more thread supervises the job. It starts checkpoints, writes what the tasks hand it, has the sinks publish, and
//! restarts the job when it fails.

mod barrier;
mod building;
mod chain;
mod coordinator;
mod deploy;
mod exchange;
mod graph;
mod handle;
mod history;
mod inbox;
mod inline;
mod memory;
mod metrics;
mod outline;
mod recovery;
mod restart;
mod snapshot;
mod source_task;
mod stall;
mod stepper;
mod supervisor;
mod task;
mod watermarks;

pub(crate) use chain::Context;
#[cfg(test)]
pub(crate) use chain::{Node, Recording};
pub(crate) use exchange::partition_rows;
#[doc(hidden)]
pub use graph::{Caption, Edge, Partitioning, SinkSpec, SourceSpec, Step, Transformation};
pub use graph::{JobGraph, NodeId};
pub use handle::{Job, JobStatus};
pub use history::JobHistory;
#[doc(hidden)]
pub use inline::InlineOperator;
#[doc(hidden)]
pub use memory::default_memory_limit;
pub use metrics::NodeMetrics;
pub use outline::NodeOutline;
#[doc(hidden)]
pub use recovery::FaultTolerance;
#[doc(hidden)]
pub use restart::{Backoff, RestartStrategy};
#[cfg(test)]
pub(crate) use source_task::Once;
pub use stall::{Stall, StallCause};
#[doc(hidden)]
pub use stepper::Stepper;
pub(crate) use task::catching_panics;
#[doc(hidden)]
pub use watermarks::{WatermarkPrecision, WatermarkSpec};
