//! Running a graph of transformations.
//!
//! Transformations that are connected one to one fuse into a chain, and each parallel instance of a chain
//! is a task with a thread of its own. Tasks meet on bounded channels, one for each pair, which is all the
//! back-pressure there is. Whatever ends a task early cancels the others, so a job never hangs on a failure.

mod chain;
mod deploy;
mod exchange;
mod graph;
mod handle;
mod inbox;
mod inline;
mod metrics;
mod source_task;
mod task;
mod watermarks;

pub(crate) use chain::Context;
#[cfg(test)]
pub(crate) use chain::{Node, Recording};
pub(crate) use exchange::partition_rows;
pub use graph::{Edge, JobGraph, NodeId, Partitioning, SinkSpec, SourceSpec, Step, Transformation};
pub use handle::{Job, JobStatus};
pub use inline::InlineOperator;
pub use metrics::NodeMetrics;
#[cfg(test)]
pub(crate) use source_task::Once;
pub use watermarks::{WatermarkPrecision, WatermarkSpec};
