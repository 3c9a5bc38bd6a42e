//! Run Flink SQL from Rust, without the JVM.
//!
//! The names are those of Flink's Table API. A query's rows come back as Arrow batches or as rows:
//!
//! ```
//! use tamias_table_api::{EnvironmentSettings, TableEnvironment};
//!
//! let tables = TableEnvironment::create(EnvironmentSettings::in_streaming_mode());
//! tables.execute_sql(
//!     "CREATE TABLE numbers (n INT) WITH (
//!        'connector' = 'datagen', 'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '3')",
//! )?;
//!
//! let result = tables.execute_sql("SELECT SUM(n) AS total FROM numbers")?;
//! let changes: Vec<String> = result.rows().map(|row| Ok(row?.to_string())).collect::<tamias_table_api::Result<_>>()?;
//! assert_eq!(changes, ["+I[1]", "-U[1]", "+U[3]", "-U[3]", "+U[6]"]);
//! # Ok::<(), tamias_table_api::Error>(())
//! ```
//!
//! An `INSERT` starts a job and returns at once. The job takes its name from the configuration:
//!
//! ```
//! # use tamias_table_api::{EnvironmentSettings, TableEnvironment};
//! # let tables = TableEnvironment::create(EnvironmentSettings::in_streaming_mode());
//! tables.config().set("job.name", "nightly")?;
//! tables.execute_sql("CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole')")?;
//!
//! let result = tables.execute_sql("INSERT INTO drain VALUES (1)")?;
//! assert_eq!(result.job_client().map(|job| job.name()), Some("nightly"));
//! result.wait()?;
//! # Ok::<(), tamias_table_api::Error>(())
//! ```

mod batch;
mod check;
mod config;
mod dormant;
mod engine;
mod fault_tolerance;
mod flink_home;
mod foreign;
mod hosted;
#[doc(hidden)]
pub mod internal;
mod job;
mod options;
mod program_table;
mod remote;
mod result;
mod served;
mod session;
pub mod testing;

/// The version of Arrow whose batches this crate takes and gives.
pub use arrow;
pub use check::{ScriptCheck, Verdict};
pub use config::{EnvironmentSettings, TableConfig};
/// The results and errors of DataFusion's functions.
pub use datafusion_common;
pub use datafusion_common::ScalarValue;
/// The version of DataFusion whose `ScalarUDF`s and `AggregateUDF`s register as functions.
pub use datafusion_expr;
pub use engine::Engine;
pub use job::JobClient;
pub use program_table::TableSender;
pub use result::{Batches, ResultKind, Row, Rows, TableResult};
pub use session::{
    Script, StatementSet, StreamExecutionEnvironment, StreamTableEnvironment, Table, TableEnvironment,
};
pub use tamias_planner::functions::{AggregateFunction, ScalarFunction, TableFunction, UserFunction};
pub use tamias_planner::{ScriptStatement, split_script};
pub use tamias_runtime::checkpoint::CheckpointInfo;
pub use tamias_runtime::job::{JobHistory, JobStatus, NodeMetrics, NodeOutline, Stall, StallCause};
pub use tamias_runtime::{ChangeBatch, ChangelogMode, Error, ErrorKind, Result, RowKind, Span, catalog};

/// The traits that a connector implements, and what the engine hands to it.
pub mod connector {
    pub use tamias_runtime::connector::*;
    pub use tamias_runtime::internal::connector::{CachePolicy, LookupOptions, PartialCache};
}

/// Clocks, dates and time zones.
pub mod time {
    pub use tamias_runtime::internal::time::{CivilDate, MILLIS_PER_DAY, units_per_second};
    pub use tamias_runtime::time::*;
}

/// SQL's types, and how Arrow holds their values.
pub mod types {
    pub use tamias_runtime::internal::data::relayout;
    pub use tamias_runtime::types::*;
}

/// What a connector needs to declare and read its options, and the options of a session.
pub mod option {
    pub use tamias_runtime::options::{
        AnyOption, ConfigOption, OptionReader, Options, local_path, parse, without_secrets,
    };

    pub use crate::options::all;
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct EmbeddingPage;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust-functions.md")]
struct RustFunctionsPage;
