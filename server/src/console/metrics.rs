//! `/metrics`, in Prometheus's text format.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use itertools::Itertools;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use tamias_table_api::JobClient;

use super::{AppState, ErrorResponse, RouteResult};
use crate::monitor::{RowCounts, duration, is_live};

/// Each metric's name after `tamias_`, and its meaning. One whose name ends in `_total` is a counter.
const METRICS: [(&str, &str); 29] = [
    ("job_state", "1 for the state that the job is in."),
    ("job_duration_seconds", "How long the job has run."),
    ("job_rows_read_total", "The rows that its sources have read."),
    ("job_rows_written_total", "The rows that its sinks have taken."),
    ("job_rows_unpublished", "Those of the rows that its sinks have yet to publish."),
    ("job_rows_discarded_total", "Those that a failure or a cancellation has kept from being published."),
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
    (
        "operator_busy_seconds_total",
        "How long its instances have been at work, without the operators after them.",
    ),
    ("operator_state_keys", "The keys in its state. It is an estimate once some are on disk."),
    ("operator_state_bytes", "The memory of its state."),
    ("operator_state_disk_bytes", "The local disk that its state takes."),
    ("operator_state_cache_hits_total", "The lookups in its state that memory has answered."),
    ("operator_state_cache_misses_total", "The keys that it has had to read from the disk."),
    ("operator_watermark_seconds", "Its watermark, since the epoch."),
    ("source_lag_records", "The records of a partition that have yet to be read."),
    ("source_snapshot_rows_read", "The rows that a source has read of its database's snapshot."),
    (
        "source_snapshot_rows_left",
        "An estimate of the rows that are left, which is zero once the snapshot is complete.",
    ),
    ("source_lag_seconds", "How long ago the database made the change that the source has reached."),
];

/// One value of one metric.
struct Sample {
    name: &'static str,
    labels: Vec<LabelPair>,
    value: f64,
}

pub(super) async fn metrics(State(app): State<AppState>) -> RouteResult<impl IntoResponse> {
    let mut by_name = app.engine.jobs().iter().flat_map(samples).into_group_map_by(|sample| sample.name);
    let families = METRICS
        .iter()
        .filter_map(|(name, help)| Some(family(name, help, by_name.remove(name)?)))
        .collect_vec();
    let text = TextEncoder::new()
        .encode_to_string(&families)
        .map_err(|cause| ErrorResponse(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

fn family(name: &str, help: &str, samples: Vec<Sample>) -> MetricFamily {
    let is_counter = name.ends_with("_total");
    let to_metric = |sample: Sample| {
        let mut metric = Metric::from_label(sample.labels);
        if is_counter {
            let mut counter = Counter::default();
            counter.set_value(sample.value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(sample.value);
            metric.set_gauge(gauge);
        }
        metric
    };
    let mut family = MetricFamily::default();
    family.set_name(format!("tamias_{name}"));
    family.set_help(help.to_owned());
    family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
    family.set_metric(samples.into_iter().map(to_metric).collect());
    family
}

/// All samples of a job, each labelled with the job's name and id before its own labels.
fn samples(job: &JobClient) -> Vec<Sample> {
    let mut samples = job_samples(job);
    // The operators of jobs that have ended would only pile up.
    if is_live(job) {
        samples.extend(operator_samples(job));
    }
    for sample in &mut samples {
        sample.labels.splice(..0, [label("job_name", job.name()), label("job_id", job.id())]);
    }
    samples
}

fn job_samples(job: &JobClient) -> Vec<Sample> {
    let history = job.history();
    let metrics = job.metrics();
    let total = RowCounts::of(job, &job.outline(), &metrics);
    let mut of_job = vec![
        ("job_duration_seconds", duration(job) as f64 / 1000.0),
        ("job_rows_read_total", total.read),
        ("job_rows_written_total", total.written),
        ("job_rows_unpublished", metrics.iter().map(|node| node.rows_unpublished as f64).sum()),
        ("job_rows_discarded_total", metrics.iter().map(|node| node.rows_discarded as f64).sum()),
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
    let mut samples =
        of_job.into_iter().map(|(name, value)| Sample { name, labels: Vec::new(), value }).collect_vec();
    samples.push(Sample {
        name: "job_state",
        labels: vec![label("state", &job.status().to_string())],
        value: 1.0,
    });
    samples.extend(job.rejects().iter().map(|count| Sample {
        name: "job_rejected_rows_total",
        labels: vec![label("place", &count.place), label("kind", count.kind.key())],
        value: count.count as f64,
    }));
    samples
}

fn operator_samples(job: &JobClient) -> Vec<Sample> {
    let mut samples = Vec::new();
    for (node, outline) in job.metrics().iter().zip(job.outline()) {
        let mut labels = vec![label("operator", &node.name)];
        labels.extend(outline.table.map(|table| label("table", &table)));
        let mut values = vec![
            ("operator_parallelism", outline.parallelism as f64),
            ("operator_rows_in_total", node.rows_in as f64),
            ("operator_rows_out_total", node.rows_out as f64),
            ("operator_blocked_seconds_total", node.blocked.as_secs_f64()),
            ("operator_busy_seconds_total", node.busy.as_secs_f64()),
            ("operator_state_keys", node.state_keys as f64),
            ("operator_state_bytes", node.state_bytes as f64),
            ("operator_state_disk_bytes", node.state_disk_bytes as f64),
            ("operator_state_cache_hits_total", node.state_hits as f64),
            ("operator_state_cache_misses_total", node.state_misses as f64),
        ];
        if let Some(millis) = node.watermark.filter(|watermark| *watermark < i64::MAX) {
            values.push(("operator_watermark_seconds", millis as f64 / 1000.0));
        }
        if let Some(capture) = node.capture {
            values.extend([
                ("source_snapshot_rows_read", capture.snapshot_rows_read as f64),
                ("source_snapshot_rows_left", capture.snapshot_rows_left as f64),
                ("source_lag_seconds", capture.delay.as_secs_f64()),
            ]);
        }
        samples.extend(values.into_iter().map(|(name, value)| Sample {
            name,
            labels: labels.clone(),
            value,
        }));
        for (split, lag) in &node.lag {
            let mut labels = labels.clone();
            labels.push(label("partition", split));
            samples.push(Sample { name: "source_lag_records", labels, value: *lag as f64 });
        }
    }
    samples
}

/// The text format can escape no control character but the line feed, so the others become spaces.
fn label(name: &str, value: &str) -> LabelPair {
    let mut label = LabelPair::default();
    label.set_name(name.to_owned());
    label.set_value(value.replace(|c: char| c.is_control() && c != '\n', " "));
    label
}
