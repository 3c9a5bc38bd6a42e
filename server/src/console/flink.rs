//! The routes of Flink's REST API that describe jobs, in the shapes of Flink 2.3. A vertex is a chain, and a slot a task.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use itertools::Itertools;
use serde_json::{Map, Value, json};
use tamias_table_api::{JobClient, JobStatus, NodeMetrics, NodeOutline};

use super::{AppState, RouteResult, error_text};
use crate::http::FLINK_VERSION;
use crate::monitor::{duration, is_live, now};

const REVISION: &str = concat!("tamias-", env!("CARGO_PKG_VERSION"));

/// The number of key groups.
const MAX_PARALLELISM: u32 = 1 << 15;

const TASK_STATES: [&str; 10] = [
    "CREATED",
    "SCHEDULED",
    "DEPLOYING",
    "INITIALIZING",
    "RUNNING",
    "FINISHED",
    "CANCELING",
    "CANCELED",
    "FAILED",
    "RECONCILING",
];

const JOB_STATES: [&str; 11] = [
    "INITIALIZING",
    "CREATED",
    "RUNNING",
    "FAILING",
    "FAILED",
    "CANCELLING",
    "CANCELED",
    "FINISHED",
    "RESTARTING",
    "SUSPENDED",
    "RECONCILING",
];

pub(super) async fn config() -> Json<Value> {
    Json(json!({
        "refresh-interval": 1000,
        "timezone-name": "Coordinated Universal Time",
        "timezone-offset": 0,
        "flink-version": FLINK_VERSION,
        "flink-revision": REVISION,
        "features": { "web-submit": false, "web-cancel": true, "web-rescale": false, "web-history": false },
    }))
}

pub(super) async fn overview(State(app): State<AppState>) -> Json<Value> {
    let jobs = app.engine.jobs();
    let count = |status| jobs.iter().filter(|job| job.status() == status).count();
    Json(json!({
        "taskmanagers": 1,
        "slots-total": jobs.iter().filter(|job| is_live(job)).map(tasks).sum::<usize>(),
        "slots-available": 0,
        "jobs-running": jobs.iter().filter(|job| is_live(job)).count(),
        "jobs-finished": count(JobStatus::Finished),
        "jobs-cancelled": count(JobStatus::Canceled),
        "jobs-failed": count(JobStatus::Failed),
        "flink-version": FLINK_VERSION,
        "flink-commit": REVISION,
    }))
}

pub(super) async fn jobs(State(app): State<AppState>) -> Json<Value> {
    let entry = |job: &JobClient| json!({ "id": job.id(), "status": job.status().to_string() });
    Json(json!({ "jobs": app.engine.jobs().iter().map(entry).collect_vec() }))
}

pub(super) async fn jobs_overview(State(app): State<AppState>) -> Json<Value> {
    let entry = |job: &JobClient| {
        let by_state =
            task_counts(job, tasks(job)).into_iter().map(|(state, count)| (state.to_lowercase(), count));
        json!({
            "jid": job.id(),
            "name": job.name(),
            "jobType": job_type(job),
            "schedulerType": "Default",
            "start-time": job.start_time(),
            "end-time": end_time(job),
            "duration": duration(job),
            "state": job.status().to_string(),
            "last-modification": last_change(job),
            "tasks": by_state.chain([("total".to_owned(), tasks(job).into())]).collect::<Map<_, _>>(),
            "pending-operators": 0,
        })
    };
    Json(json!({ "jobs": app.engine.jobs().iter().rev().map(entry).collect_vec() }))
}

pub(super) async fn status(State(app): State<AppState>, Path(id): Path<String>) -> RouteResult {
    Ok(Json(json!({ "status": app.job(&id)?.status().to_string() })))
}

pub(super) async fn job(State(app): State<AppState>, Path(id): Path<String>) -> RouteResult {
    let job = app.job(&id)?;
    let outline = job.outline();
    let metrics = job.metrics();
    let state = job.status().to_string();
    let chains = outline
        .iter()
        .map(|node| node.chain)
        .unique()
        .map(|head| Chain { job: &job, outline: &outline, head })
        .collect_vec();
    let since = |known: &str| match known {
        "INITIALIZING" | "CREATED" | "RUNNING" => job.start_time(),
        _ if known == state => last_change(&job),
        _ => 0,
    };
    Ok(Json(json!({
        "jid": job.id(),
        "application-id": job.id(),
        "name": job.name(),
        "isStoppable": false,
        "state": state,
        "job-type": job_type(&job),
        "schedulerType": "Default",
        "start-time": job.start_time(),
        "end-time": end_time(&job),
        "duration": duration(&job),
        "maxParallelism": -1,
        "now": now(),
        "timestamps": JOB_STATES.iter().map(|known| ((*known).to_owned(), since(known).into())).collect::<Map<_, _>>(),
        "vertices": chains.iter().map(|chain| chain.vertex(&metrics)).collect_vec(),
        "status-counts": task_counts(&job, chains.len()),
        "plan": {
            "jid": job.id(),
            "name": job.name(),
            "type": job_type(&job),
            "nodes": chains.iter().rev().map(Chain::plan_node).collect_vec(),
        },
        "pending-operators": 0,
    })))
}

pub(super) async fn exceptions(State(app): State<AppState>, Path(id): Path<String>) -> RouteResult {
    let history = app.job(&id)?.history();
    let entries = history.failures.iter().map(|(time, error)| {
        json!({
            "exceptionName": error.kind().to_string(),
            "stacktrace": error_text(error),
            "timestamp": time,
            "failureLabels": {},
            "concurrentExceptions": [],
        })
    });
    let is_truncated = history.restarts > history.failures.len() as u64;
    Ok(Json(json!({ "exceptionHistory": { "entries": entries.collect_vec(), "truncated": is_truncated } })))
}

/// The number of a job's threads that run operators.
pub(super) fn tasks(job: &JobClient) -> usize {
    job.outline()
        .iter()
        .enumerate()
        .filter(|(index, node)| node.chain == *index)
        .map(|(_, node)| node.parallelism)
        .sum()
}

/// The operators that run together in one task. `head` is the index of the first.
struct Chain<'a> {
    job: &'a JobClient,
    outline: &'a [NodeOutline],
    head: usize,
}

impl Chain<'_> {
    fn members(&self) -> impl Iterator<Item = (usize, &NodeOutline)> {
        self.outline.iter().enumerate().filter(|(_, node)| node.chain == self.head)
    }

    /// As in Flink, only the records between chains count. Rows never become bytes, so there are none of those.
    fn vertex(&self, metrics: &[NodeMetrics]) -> Value {
        let job = self.job;
        let head = &self.outline[self.head];
        let is_over = !is_live(job);
        let edges = self.outline.iter().filter(|node| node.chain != self.head).flat_map(|node| &node.inputs);
        let sent: u64 = edges
            .filter(|(from, _)| self.outline[*from].chain == self.head)
            .map(|(from, _)| metrics[*from].rows_out)
            .sum();
        let blocked =
            self.members().filter(|(_, node)| !node.is_sink).map(|(index, _)| metrics[index].blocked);
        let blocked = blocked.sum::<Duration>().as_millis() as u64;
        let busy = self.members().map(|(index, _)| metrics[index].busy).sum::<Duration>().as_millis() as u64;
        let lifetime = duration(job).max(0) as u64 * head.parallelism as u64;
        json!({
            "id": vertex_id(self.head),
            "slotSharingGroupId": job.id(),
            "name": self.members().map(|(_, node)| &node.name).join(" -> "),
            "maxParallelism": MAX_PARALLELISM,
            "parallelism": head.parallelism,
            "status": task_state(job),
            "start-time": job.start_time(),
            "end-time": end_time(job),
            "duration": duration(job),
            "tasks": task_counts(job, head.parallelism),
            "metrics": {
                "read-bytes": 0,
                "read-bytes-complete": false,
                "write-bytes": 0,
                "write-bytes-complete": false,
                "read-records": if head.inputs.is_empty() { 0 } else { metrics[self.head].rows_in },
                "read-records-complete": is_over,
                "write-records": sent,
                "write-records-complete": is_over,
                "accumulated-backpressured-time": blocked,
                "accumulated-idle-time": lifetime.saturating_sub(busy + blocked),
                "accumulated-busy-time": busy as f64,
            },
        })
    }

    fn plan_node(&self) -> Value {
        let head = &self.outline[self.head];
        // Flink's description is HTML.
        let line = |(_, node): (usize, &NodeOutline)| {
            format!("{} {}", node.name, node.details)
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;")
                + "<br/>"
        };
        let mut node = json!({
            "id": vertex_id(self.head),
            "operator": "",
            "parallelism": head.parallelism,
            "operator_strategy": "",
            "description": self.members().map(line).join("+- "),
            "optimizer_properties": {},
        });
        let input = |(number, (from, strategy)): (usize, &(usize, &str))| json!({ "id": vertex_id(self.outline[*from].chain), "num": number, "exchange": "pipelined_bounded", "ship_strategy": strategy });
        if !head.inputs.is_empty() {
            node["inputs"] = head.inputs.iter().enumerate().map(input).collect();
        }
        node
    }
}

fn vertex_id(head: usize) -> String {
    format!("{:032x}", head + 1)
}

fn job_type(job: &JobClient) -> &'static str {
    if job.is_batch() { "BATCH" } else { "STREAMING" }
}

fn end_time(job: &JobClient) -> i64 {
    job.history().end_time.unwrap_or(-1)
}

fn last_change(job: &JobClient) -> i64 {
    let history = job.history();
    history.end_time.or(history.failures.front().map(|(time, _)| *time)).unwrap_or(job.start_time())
}

/// Tasks are said to be in the state of their job.
fn task_state(job: &JobClient) -> String {
    if job.status() == JobStatus::Restarting { "CREATED".to_owned() } else { job.status().to_string() }
}

fn task_counts(job: &JobClient, count: usize) -> Map<String, Value> {
    let state = task_state(job);
    TASK_STATES
        .iter()
        .map(|known| ((*known).to_owned(), if *known == state { count } else { 0 }.into()))
        .collect()
}
