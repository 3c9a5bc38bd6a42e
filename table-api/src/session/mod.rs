//! Sessions: where statements come in, and jobs are submitted.

mod embedding;
mod environment;
mod inner;
mod saved_state;
mod script;
mod statement_set;
mod stream_environment;
mod submit;
mod table;

pub use embedding::{Embedding, ProgramData};
pub use environment::TableEnvironment;
pub use inner::TableEnvironmentExt;
pub use script::Script;
pub use statement_set::StatementSet;
pub use stream_environment::{
    StreamExecutionEnvironment, StreamExecutionEnvironmentExt, StreamTableEnvironment,
};
pub(crate) use submit::{PlannedJob, in_job, job_name, refusal_to_replace, sql_of};
pub use table::Table;
