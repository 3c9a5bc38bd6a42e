//! The options of a session, and what becomes of any key that a user sets. The planner has its own.

pub(crate) mod client;
pub(crate) mod fault_tolerance;
pub(crate) mod functions;
mod jobs;
mod keys;
mod older_names;
pub(crate) mod server;
pub(crate) mod target;

pub(crate) use jobs::{
    BATCH_SIZE, DEAD_LETTER_FAILING_ROWS, DEAD_LETTER_PATH, DML_SYNC, JOB_NAME, PIPELINE_NAME, REPLACE,
    SCRIPT_ID, STALL_WARNING, max_column_width,
};
pub use keys::all;
pub(crate) use keys::{Effect, check, check_for_job, without_effect};
pub(crate) use older_names::{current_name, with_current_names};
pub(crate) use target::Target;
