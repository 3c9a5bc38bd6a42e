//! Batch mode, beyond what Flink's recorded answers show. `cargo insta review` updates the snapshots.

mod estimates;
mod frames;
mod jobs;
mod plans;
mod results;
mod spilling;

use tamias_table_api::TableEnvironment;

/// A session in batch mode, with `options` on top.
fn session(options: &[(&str, &str)]) -> TableEnvironment {
    crate::support::session(&[&[("execution.runtime-mode", "batch")], options].concat())
}
