//! What a connector implements.
//!
//! A [`ConnectorFactory`] turns a table's definition into a [`TableSource`] or a [`TableSink`] while the
//! statement is planned, and touches nothing outside the process. Those are opened when the job starts,
//! and give one reader or writer for each parallel instance. Before that, only [`ConnectorFactory::infer_schema`] and
//! [`TableSource::statistics`] may look outside.

pub(crate) mod cluster;
mod condition;
pub(crate) mod factory;
pub(crate) mod job_context;
pub(crate) mod lookup;
pub(crate) mod migration;
mod progress;
pub(crate) mod rejects;
pub(crate) mod scans;
mod sink;
pub(crate) mod source;
mod statistics;

pub use cluster::ClusterTable;
pub use condition::{Comparison, Condition};
pub use factory::{ConnectorFactory, ConnectorRegistry, InferredSchema, TableContext};
pub(crate) use job_context::cancelled;
pub use job_context::{CancelToken, JobContext};
pub(crate) use lookup::{CachePolicy, PartialCache};
pub use lookup::{Found, LookupReader, LookupRequest};
pub use progress::{InputProgress, ScanProgress};
pub use rejects::{RejectCount, RejectKind, Rejected, Rejects};
pub use sink::{CommitPoint, Committer, OpenSink, SinkWriter, TableSink, WriteRequest};
pub(crate) use source::check_schema;
pub use source::{
    Acknowledger, CaptureStatus, PartitionFilter, ScanRequest, SourceEvent, SourceReader, SplitId,
    TableSource,
};
pub use statistics::Statistics;
