//! The JSON that the page draws: the list of jobs, and one job.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use axum::extract::{Path, Query, RawQuery, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use tamias_table_api::connector::{RejectCount, RejectKind};
use tamias_table_api::internal::JobClientExt;
use tamias_table_api::{JobClient, JobStatus, NodeOutline};

use super::advice::advice;
use super::health::Health;
use super::{AppState, RouteResult, ending, error_text};
use crate::monitor::{NodeObservation, Observation, duration, is_live};

/// The characters of its SQL that the list has of a query, and of a job whose name another has too.
const EXCERPT_LENGTH: usize = 160;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListOptions {
    #[serde(default)]
    hides_ended_queries: bool,
}

pub(super) fn routes() -> Router<AppState> {
    Router::new()
        .route("/console/process", get(process))
        .route("/console/jobs", get(list))
        .route("/console/jobs/{id}", get(job))
        .route("/console/jobs/{id}/ending", get(ending::preview))
        .route("/console/jobs/{id}/stop", post(ending::stop))
}

async fn process(State(app): State<AppState>, RawQuery(viewer): RawQuery) -> Json<Value> {
    Json(json!({ "process": visit(&app, viewer) }))
}

async fn list(
    State(app): State<AppState>,
    Query(options): Query<ListOptions>,
    RawQuery(viewer): RawQuery,
) -> Json<Value> {
    let process = visit(&app, viewer);
    let mut jobs = app.engine.jobs();
    let is_ended_query = |job: &JobClient| app.is_query(job) && !is_live(job);
    let ended_queries = jobs.iter().filter(|job| is_ended_query(job)).count();
    if options.hides_ended_queries {
        jobs.retain(|job| !is_ended_query(job));
    }
    let name_counts = jobs.iter().map(JobClient::name).counts();
    let entry = |job: &JobClient| {
        let mut summary = summary(&app, job, &app.monitor.observe(job));
        if name_counts[job.name()] > 1 || app.is_query(job) {
            summary["excerpt"] = excerpt(job.sql()).into();
        }
        summary
    };
    let jobs = jobs.iter().rev().map(entry).collect_vec();
    Json(json!({ "process": process, "jobs": jobs, "endedQueries": ended_queries }))
}

async fn job(State(app): State<AppState>, Path(id): Path<String>, RawQuery(viewer): RawQuery) -> RouteResult {
    let job = app.job(&id)?;
    let process = visit(&app, viewer);
    let observation = app.monitor.observe(&job);
    let history = job.history();
    let rejects = job.rejects();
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
    let failures =
        history.failures.iter().map(|(time, error)| json!({ "time": time, "text": error_text(error) }));
    Ok(Json(json!({
        "process": process,
        "summary": summary(&app, &job, &observation),
        "isKept": app.keeps(&job),
        "isUnfinished": app.served.as_ref().is_some_and(|served| served.is_unfinished(job.id())),
        "sql": job.sql(),
        "nodes": observation.nodes.iter().map(|node| operator(node, &rejects)).collect_vec(),
        "scannedRows": job.scanned_rows(),
        "chart": chart.collect_vec(),
        "checkpoints": checkpoints.collect_vec(),
        "takesCheckpoints": job.takes_checkpoints(),
        "checkpointCount": history.completed_checkpoints,
        "restarts": history.restarts,
        "failures": failures.collect_vec(),
        "rejects": rejects.iter().map(ToString::to_string).collect_vec(),
        "advice": advice(&job, &observation),
    })))
}

/// Notes a request of the page `viewer`, and returns what that is to know of the process.
fn visit(app: &AppState, viewer: Option<String>) -> Value {
    let mut process = app.viewers.visit(viewer);
    process["isServer"] = app.served.is_some().into();
    process
}

fn summary(app: &AppState, job: &JobClient, observation: &Observation) -> Value {
    let Observation { nodes, total, throughput, .. } = observation;
    let sources = nodes.iter().filter(|node| node.outline.inputs.is_empty());
    let mut sources: BTreeSet<String> = sources.filter_map(|node| node.outline.table.clone()).collect();
    sources.extend(job.scanned_rows().into_keys());
    // The page finds a job again by its name. This tells it which of several with that name is the same.
    let sql_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(job.sql());
    json!({
        "id": job.id(),
        "name": job.name(),
        "sqlHash": format!("{:08x}", sql_hash >> 32),
        "sources": sources,
        "state": state(job),
        "isQuery": app.is_query(job),
        "isLoaded": !nodes.is_empty(),
        "isBounded": job.is_bounded(),
        "startTime": job.start_time(),
        "duration": duration(job),
        "progress": job.progress(),
        "read": total.read,
        "written": total.written,
        "unpublished": nodes.iter().map(|node| node.metrics.rows_unpublished).sum::<u64>(),
        "discarded": nodes.iter().map(|node| node.metrics.rows_discarded).sum::<u64>(),
        "readRate": throughput.read,
        "writtenRate": throughput.written,
        "health": Health::of(job, observation).to_json(),
    })
}

/// Flink has no state for a job that was stopped, and calls it finished.
fn state(job: &JobClient) -> String {
    let status = job.status();
    if !matches!(status, JobStatus::Running | JobStatus::Restarting) && job.was_stopped() {
        "STOPPED".to_owned()
    } else {
        status.to_string()
    }
}

fn operator(NodeObservation { outline, metrics, rates }: &NodeObservation, rejects: &[RejectCount]) -> Value {
    let (late, bad): (Vec<_>, Vec<_>) =
        rejects.iter().filter(|count| is_at(count, outline)).partition(|count| is_late(count));
    let [late, rejected] = [late, bad].map(|counts| counts.iter().map(|count| count.count).sum::<u64>());
    json!({
        "name": outline.name,
        "details": outline.details,
        "joinKeys": outline.join_keys,
        "table": outline.table,
        "inputs": outline.inputs,
        "isSink": outline.is_sink,
        "parallelism": outline.parallelism,
        "chain": outline.chain,
        "rowsIn": metrics.rows_in,
        "rowsOut": metrics.rows_out,
        "unpublished": metrics.rows_unpublished,
        "discarded": metrics.rows_discarded,
        "rateIn": rates.rows_in,
        "rateOut": rates.rows_out,
        "blocked": rates.blocked,
        "busy": rates.busy,
        "busyMillis": metrics.busy.as_millis() as u64,
        "stateKeys": metrics.state_keys,
        "stateBytes": metrics.state_bytes,
        "stateDiskBytes": metrics.state_disk_bytes,
        "stateHits": metrics.state_hits,
        "stateMisses": metrics.state_misses,
        "watermark": metrics.watermark.filter(|watermark| *watermark < i64::MAX),
        "watermarkOffset": metrics.watermark.map(|watermark| outline.watermark_zone.offset_at(watermark)),
        "lag": (!metrics.lag.is_empty()).then(|| metrics.lag.values().sum::<u64>()),
        "capture": metrics.capture.map(|capture| json!({
            "snapshotRowsRead": capture.snapshot_rows_read,
            "snapshotRowsLeft": capture.snapshot_rows_left,
            "delaySeconds": capture.delay.as_secs(),
        })),
        "late": late,
        "rejected": rejected,
    })
}

/// The start of `sql`, on one line.
fn excerpt(sql: &str) -> String {
    let mut characters = sql.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let start: String = characters.by_ref().take(EXCERPT_LENGTH).collect();
    if characters.next().is_some() { start + "…" } else { start }
}

fn is_at(count: &RejectCount, node: &NodeOutline) -> bool {
    let table = node.table.as_ref().and_then(|path| path.rsplit('.').next());
    count.place == node.name
        || (!node.is_sink && table.is_some_and(|table| count.place == format!("table `{table}`")))
}

fn is_late(count: &RejectCount) -> bool {
    matches!(count.kind, RejectKind::LateRow | RejectKind::LateRowJoined)
}
