//! The page's files, which are in the binary, and the JSON that it draws.

use axum::extract::{Path, State};
use axum::http::header;
use axum::routing::get;
use axum::{Json, Router};
use itertools::Itertools;
use serde_json::{Value, json};
use tamias_table_api::connector::{RejectCount, RejectKind};
use tamias_table_api::internal::JobClientExt;
use tamias_table_api::{JobClient, JobStatus, NodeOutline};

use super::{AppState, RouteResult, error_text};
use crate::monitor::{RowCounts, duration};

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/console/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/console/main.js", SCRIPT, include_str!("page/main.js")),
    ("/console/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/console/job.js", SCRIPT, include_str!("page/job.js")),
    ("/console/graph.js", SCRIPT, include_str!("page/graph.js")),
    ("/console/chart.js", SCRIPT, include_str!("page/chart.js")),
];

/// The milliseconds for which a job may write nothing before the page explains why.
const SILENCE_MILLIS: i64 = 5000;

pub(super) fn routes() -> Router<AppState> {
    let data = Router::new().route("/console/jobs", get(list)).route("/console/jobs/{id}", get(job));
    FILES.into_iter().fold(data, |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}

async fn list(State(app): State<AppState>) -> Json<Value> {
    Json(app.engine.jobs().iter().rev().map(|job| summary(&app, job)).collect())
}

async fn job(State(app): State<AppState>, Path(id): Path<String>) -> RouteResult {
    let job = app.job(&id)?;
    let history = job.history();
    let rejects = job.rejects();
    let nodes = job.outline().into_iter().zip(job.metrics()).zip(app.monitor.rates(&job)).map(
        |((outline, node), rates)| {
            let (late, bad): (Vec<_>, Vec<_>) =
                rejects.iter().filter(|count| is_at(count, &outline)).partition(|count| is_late(count));
            let [late, rejected] =
                [late, bad].map(|counts| counts.iter().map(|count| count.count).sum::<u64>());
            json!({
                "name": outline.name,
                "details": outline.details,
                "table": outline.table,
                "inputs": outline.inputs,
                "isSink": outline.is_sink,
                "parallelism": outline.parallelism,
                "chain": outline.chain,
                "rowsIn": node.rows_in,
                "rowsOut": node.rows_out,
                "rateIn": rates.rows_in,
                "rateOut": rates.rows_out,
                "blocked": rates.blocked,
                "stateKeys": node.state_keys,
                "stateBytes": node.state_bytes,
                "stateDiskBytes": node.state_disk_bytes,
                "stateHits": node.state_hits,
                "stateMisses": node.state_misses,
                "watermark": node.watermark.filter(|watermark| *watermark < i64::MAX),
                "watermarkOffset": node.watermark.map(|watermark| outline.watermark_zone.offset_at(watermark)),
                "lag": (!node.lag.is_empty()).then(|| node.lag.values().sum::<u64>()),
                "capture": node.capture.map(|capture| json!({
                    "snapshotRowsRead": capture.snapshot_rows_read,
                    "snapshotRowsLeft": capture.snapshot_rows_left,
                    "delaySeconds": capture.delay.as_secs(),
                })),
                "late": late,
                "rejected": rejected,
            })
        },
    );
    let checkpoints = history.checkpoints.iter().map(|checkpoint| {
        json!({
            "id": checkpoint.id,
            "time": checkpoint.end_time,
            "duration": checkpoint.duration.as_millis() as u64,
            "bytes": checkpoint.written_bytes,
            "path": checkpoint.path.to_string_lossy(),
        })
    });
    let chart = app
        .monitor
        .chart(&job)
        .into_iter()
        .map(|(time, flow)| json!({ "time": time, "read": flow.read, "written": flow.written }));
    Ok(Json(json!({
        "summary": summary(&app, &job),
        "sql": job.sql(),
        "nodes": nodes.collect_vec(),
        "chart": chart.collect_vec(),
        "checkpoints": checkpoints.collect_vec(),
        "takesCheckpoints": job.takes_checkpoints(),
        "checkpointCount": history.completed_checkpoints,
        "restarts": history.restarts,
        "failures": history.failures.iter().map(|(time, error)| json!({ "time": time, "text": error_text(error) })).collect_vec(),
        "rejects": rejects.iter().map(ToString::to_string).collect_vec(),
        "advice": advice(&job),
    })))
}

fn summary(app: &AppState, job: &JobClient) -> Value {
    let total = RowCounts::total(job);
    let rate = app.monitor.throughput(job);
    json!({
        "id": job.id(),
        "name": job.name(),
        "state": job.status().to_string(),
        "startTime": job.start_time(),
        "duration": duration(job),
        "progress": job.progress(),
        "read": total.read,
        "written": total.written,
        "readRate": rate.read,
        "writtenRate": rate.written,
        "isStalled": !job.stalls().is_empty(),
    })
}

/// Explains why a job has no output. It lists the watermarks that have stopped or, if there are none and nothing has
/// been written, the operators that take rows and emit none.
fn advice(job: &JobClient) -> Vec<Value> {
    let entry =
        |node: &str, text: String, remedy: &str| json!({ "node": node, "text": text, "remedy": remedy });
    let stalls = job.stalls();
    let is_silent = job.status() == JobStatus::Running
        && !job.is_bounded()
        && duration(job) >= SILENCE_MILLIS
        && RowCounts::total(job).written == 0.0;
    if !stalls.is_empty() || !is_silent {
        return stalls.iter().map(|stall| entry(&stall.source, stall.to_string(), &stall.remedy())).collect();
    }
    let dead_ends = job
        .outline()
        .into_iter()
        .zip(job.metrics())
        .filter(|(outline, node)| !outline.is_sink && node.rows_out == 0);
    dead_ends
        .filter_map(|(outline, node)| {
            let (text, remedy) = match (&outline.table, node.rows_in, node.state_keys) {
                (Some(table), ..) => (
                    format!("table `{table}` has given no rows"),
                    "check its topic or path, its `scan.startup.mode`, and any options by which its format leaves rows out",
                ),
                (None, 0, _) => return None,
                (None, rows, 0) => (format!("{} has passed on none of its {rows} rows", node.name), "check its condition"),
                (None, rows, _) => (
                    format!("{} has taken {rows} rows, and has no result yet", node.name),
                    "a window is emitted once time has passed its end, a mini-batch after its latency, and a join's row once it has a match",
                ),
            };
            Some(entry(&node.name, text, remedy))
        })
        .collect()
}

fn is_at(count: &RejectCount, node: &NodeOutline) -> bool {
    let table = node.table.as_ref().and_then(|path| path.rsplit('.').next());
    count.place == node.name
        || (!node.is_sink && table.is_some_and(|table| count.place == format!("table `{table}`")))
}

fn is_late(count: &RejectCount) -> bool {
    matches!(count.kind, RejectKind::LateRow | RejectKind::LateRowJoined)
}
