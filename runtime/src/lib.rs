//! The streaming runtime of Tamias: change batches, operators, state, tasks and checkpoints. It knows no SQL text and no
//! concrete connector.
//!
//! A job is a [`job::JobGraph`] of sources, operators and sinks:
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow::array::{ArrayRef, Int32Array, RecordBatch};
//! use tamias_runtime::connector::JobContext;
//! use tamias_runtime::job::{Edge, Job, JobGraph, Partitioning, Step, Transformation};
//! use tamias_runtime::operators::{LimitSpec, OperatorSpec};
//!
//! let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..100));
//! let step = Step::Values(RecordBatch::try_from_iter([("n", numbers)])?.into());
//!
//! let mut graph = JobGraph::default();
//! let values = graph.add(Transformation { name: "numbers".into(), step, inputs: vec![], parallelism: None });
//! graph.add(Transformation {
//!     name: "first three".into(),
//!     step: Step::Operator(Box::new(OperatorSpec::Limit(LimitSpec { offset: 0, fetch: Some(3) }))),
//!     inputs: vec![Edge::new(values, Partitioning::Forward)],
//!     parallelism: Some(1),
//! });
//!
//! let job = Job::start(&graph, JobContext::new("example"))?;
//! job.wait()?;
//! assert_eq!(job.metrics()[1].rows_out, 3);
//! # Ok::<(), tamias_runtime::Error>(())
//! ```

pub mod aggregates;
mod change;
pub mod checkpoint;
mod columns;
pub mod connector;
pub mod durable;
mod error;
pub mod job;
pub mod operators;
pub mod options;
mod relayout;
mod state;
pub mod text;
pub mod time;
pub mod types;

pub use change::{ChangeBatch, ChangelogMode, RowKind, record_batch};
pub use error::{Error, ErrorKind, Result, Span};
