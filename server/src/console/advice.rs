//! Why is there no output?

use serde_json::{Value, json};
use tamias_table_api::{JobClient, JobStatus};

use crate::monitor::{NodeObservation, Observation, duration};

/// The milliseconds for which a job may write nothing before the page explains why.
const SILENCE_MILLIS: i64 = 5000;

/// Explains why a job has no output. It lists the watermarks that have stopped or, if there are none and nothing has
/// been written, the operators that take rows and emit none.
pub(super) fn advice(job: &JobClient, observation: &Observation) -> Vec<Value> {
    let entry =
        |node: &str, text: String, remedy: &str| json!({ "node": node, "text": text, "remedy": remedy });
    let stalls = job.stalls();
    let is_silent = job.status() == JobStatus::Running
        && !job.is_bounded()
        && duration(job) >= SILENCE_MILLIS
        && observation.nodes.iter().all(|node| !node.outline.is_sink || node.metrics.rows_in == 0);
    if !stalls.is_empty() || !is_silent {
        return stalls.iter().map(|stall| entry(&stall.source, stall.to_string(), &stall.remedy())).collect();
    }
    let dead_ends =
        observation.nodes.iter().filter(|node| !node.outline.is_sink && node.metrics.rows_out == 0);
    dead_ends
        .filter_map(|NodeObservation { outline, metrics: node, .. }| {
            let (text, remedy) = match (&outline.table, node.rows_in, node.state_keys) {
                (Some(table), ..) => (
                    format!("table `{table}` has given no rows"),
                    "check its topic or path, its `scan.startup.mode`, and any options by which its format leaves rows out",
                ),
                (None, 0, _) => return None,
                (None, 1, 0) => (format!("{} has not passed on its only row", node.name), "check its condition"),
                (None, rows, 0) => (format!("{} has passed on none of its {rows} rows", node.name), "check its condition"),
                (None, rows, _) => (
                    format!("{} has taken {rows} {}, and has no result yet", node.name, if rows == 1 { "row" } else { "rows" }),
                    "a window is emitted once time has passed its end, a mini-batch after its latency, and a join's row once it has a match",
                ),
            };
            Some(entry(&node.name, text, remedy))
        })
        .collect()
}
