//! `/metrics`, in Prometheus's text format.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use itertools::Itertools;
use tamias_table_api::JobClient;

use super::App;
use crate::monitor::{Flow, duration, is_live};

/// Each metric's name after `tamias_`, and its meaning. One whose name ends in `_total` is a counter.
const METRICS: [(&str, &str); 20] = [
    ("job_state", "1 for the state that the job is in."),
    ("job_duration_seconds", "How long the job has run."),
    ("job_rows_read_total", "The rows that its sources have read."),
    ("job_rows_written_total", "The rows that its sinks have taken."),
    ("job_restarts_total", "How often it has restarted after a failure."),
    ("job_stalled_watermarks", "The watermarks that have stopped and keep results waiting."),
    ("job_checkpoints_total", "The checkpoints that it has completed."),
    ("job_checkpoints_failed_total", "The checkpoints that it has given up."),
    ("job_last_checkpoint_timestamp_seconds", "When the last checkpoint was complete."),
    ("job_last_checkpoint_duration_seconds", "How long the last checkpoint took."),
    ("job_last_checkpoint_bytes", "What the last checkpoint wrote."),
    ("job_rejected_rows_total", "The bad records and late rows that it has passed over."),
    ("operator_parallelism", "The number of the operator's instances."),
    ("operator_rows_in_total", "The rows that the operator has taken in."),
    ("operator_rows_out_total", "The rows that the operator has emitted."),
    (
        "operator_blocked_seconds_total",
        "How long its instances have waited for their consumers, or a sink's have written.",
    ),
    ("operator_state_keys", "The keys in its state."),
    ("operator_state_bytes", "The memory of its state."),
    ("operator_watermark_seconds", "Its watermark, since the epoch."),
    ("source_lag_records", "The records of a partition that have yet to be read."),
];

/// A metric's name, its labels beside the job's, and its value.
type Sample = (&'static str, String, f64);

pub(super) async fn metrics(State(app): State<App>) -> impl IntoResponse {
    let jobs = app.tables.jobs();
    let samples = jobs
        .iter()
        .map(|job| {
            (format!("job_name=\"{}\"{}", escaped(job.name()), label("job_id", job.id())), samples(job))
        })
        .collect_vec();
    let mut text = String::new();
    for (name, help) in METRICS {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP tamias_{name} {help}\n# TYPE tamias_{name} {kind}\n");
        for (job, samples) in &samples {
            let own = samples.iter().filter(|sample| sample.0 == name);
            text.extend(own.map(|(_, labels, value)| format!("tamias_{name}{{{job}{labels}}} {value}\n")));
        }
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

fn samples(job: &JobClient) -> Vec<Sample> {
    let (history, total) = (job.history(), Flow::total(job));
    let mut of_job = vec![
        ("job_duration_seconds", duration(job) as f64 / 1000.0),
        ("job_rows_read_total", total.read),
        ("job_rows_written_total", total.written),
        ("job_restarts_total", history.restarts as f64),
        ("job_stalled_watermarks", job.stalls().len() as f64),
        ("job_checkpoints_total", history.completed_checkpoints as f64),
        ("job_checkpoints_failed_total", history.abandoned_checkpoints as f64),
    ];
    if let Some(last) = history.checkpoints.front() {
        of_job.extend([
            ("job_last_checkpoint_timestamp_seconds", last.end_time as f64 / 1000.0),
            ("job_last_checkpoint_duration_seconds", last.duration.as_secs_f64()),
            ("job_last_checkpoint_bytes", last.written_bytes as f64),
        ]);
    }
    let mut all = of_job.into_iter().map(|(name, value)| (name, String::new(), value)).collect_vec();
    all.push(("job_state", label("state", &job.status().to_string()), 1.0));
    for count in job.rejects() {
        all.push((
            "job_rejected_rows_total",
            label("place", &count.place) + &label("kind", count.kind.key()),
            count.count as f64,
        ));
    }
    // The operators of jobs that have ended would only pile up.
    for (node, outline) in job.metrics().iter().zip(job.outline()).filter(|_| is_live(job)) {
        let operator = label("operator", &node.name)
            + &outline.table.map(|table| label("table", &table)).unwrap_or_default();
        let watermark = node.watermark.filter(|watermark| *watermark < i64::MAX);
        let values = [
            ("operator_parallelism", outline.parallelism as f64),
            ("operator_rows_in_total", node.rows_in as f64),
            ("operator_rows_out_total", node.rows_out as f64),
            ("operator_blocked_seconds_total", node.blocked.as_secs_f64()),
            ("operator_state_keys", node.state_keys as f64),
            ("operator_state_bytes", node.state_bytes as f64),
        ];
        let values = values
            .into_iter()
            .chain(watermark.map(|millis| ("operator_watermark_seconds", millis as f64 / 1000.0)));
        all.extend(values.map(|(name, value)| (name, operator.clone(), value)));
        all.extend(node.lag.iter().map(|(split, lag)| {
            ("source_lag_records", operator.clone() + &label("partition", split), *lag as f64)
        }));
    }
    all
}

fn label(name: &str, value: &str) -> String {
    format!(",{name}=\"{}\"", escaped(value))
}

/// The format has escapes for these three alone.
fn escaped(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace(char::is_control, " ")
}
