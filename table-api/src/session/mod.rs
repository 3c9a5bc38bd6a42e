//! Sessions: where statements come in, and jobs are submitted.

mod environment;
mod inner;
mod saved_state;
mod script;
mod statement_set;
mod stream_environment;
mod submit;

pub use environment::TableEnvironment;
pub use inner::TableEnvironmentExt;
pub use script::Script;
pub use statement_set::StatementSet;
pub use stream_environment::{StreamExecutionEnvironment, StreamTableEnvironment};
pub(crate) use submit::{PlannedJob, in_job, job_name, refusal_to_replace, sql_of};
