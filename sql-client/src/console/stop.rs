//! The routes that end a job. As in Flink, a stop is asked for with one request, and its outcome fetched with others.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use parking_lot::{Condvar, Mutex};
use serde_json::{Map, Value, json};
use tamias_table_api::option::local_path;
use tamias_table_api::{JobClient, JobStatus, Result};

use super::checkpoints::uri;
use super::{Answer, App, Refusal, shown};
use crate::monitor::is_live;

/// How long the process outlasts its jobs, for a client that has yet to learn where its savepoint is.
const PATIENCE: Duration = Duration::from_secs(10);

/// The stops that have been asked for, by the ids of the job and of the request.
#[derive(Default)]
pub(super) struct Stops {
    all: Mutex<HashMap<(String, String), Stop>>,
    collected: Condvar,
    /// The ids of the jobs that a request has cancelled.
    pub(super) cancelled: Mutex<HashSet<String>>,
}

#[derive(Default)]
struct Stop {
    outcome: Option<Result<PathBuf>>,
    is_collected: bool,
}

type Accepted = Answer<(StatusCode, Json<Value>)>;

impl Stops {
    pub(super) fn wait_until_collected(&self) {
        self.collected.wait_while_for(
            &mut self.all.lock(),
            |all| all.values().any(|stop| !stop.is_collected),
            PATIENCE,
        );
    }
}

pub(super) async fn cancel(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(query): Query<HashMap<String, String>>,
) -> Accepted {
    let job = app.job(&id)?;
    if query.get("mode").is_some_and(|mode| !mode.eq_ignore_ascii_case("cancel")) {
        return Err(bad_request(
            "the only mode is `cancel`; POST to /jobs/:id/stop stops a job with a savepoint",
        ));
    }
    if job.status() != JobStatus::Canceled {
        require_live(&job)?;
    }
    app.stops.cancelled.lock().insert(job.id().to_owned());
    job.cancel();
    Ok((StatusCode::ACCEPTED, Json(json!({}))))
}

pub(super) async fn stop(State(app): State<App>, Path(id): Path<String>, body: Bytes) -> Accepted {
    let (job, request) = (app.job(&id)?, StopRequest::parse(&body)?);
    let (key, accepted) = (
        (job.id().to_owned(), request.id.clone()),
        (StatusCode::ACCEPTED, Json(json!({ "request-id": request.id }))),
    );
    let mut all = app.stops.all.lock();
    // A client that has missed the answer asks again under the same id.
    if all.contains_key(&key) {
        return Ok(accepted);
    }
    require_live(&job)?;
    let folder = request.folder.as_deref().map_or_else(|| app.tables.config().savepoint_dir(), local_path);
    let folder = folder
        .map_err(|error| bad_request(&format!("`targetDirectory` must name a local folder: {error}")))?;
    // Flink's client shows a refusal, but can read a later failure only as a serialized Java exception.
    std::fs::create_dir_all(&folder)
        .map_err(|cause| bad_request(&format!("cannot create `{}`: {cause}", folder.display())))?;
    all.insert(key.clone(), Stop::default());
    let stops = app.stops.clone();
    std::thread::spawn(move || {
        let outcome = job.stop_with_savepoint(folder, request.drains);
        if let Err(error) = &outcome {
            tracing::warn!("job `{}` was to stop with a savepoint, but: {}", job.name(), error.message());
        }
        stops.all.lock().entry(key).or_default().outcome = Some(outcome);
    });
    Ok(accepted)
}

pub(super) async fn outcome(State(app): State<App>, Path((id, request)): Path<(String, String)>) -> Answer {
    let (key, mut all) = ((app.job(&id)?.id().to_owned(), request), app.stops.all.lock());
    let stop = all
        .get_mut(&key)
        .ok_or_else(|| Refusal(StatusCode::NOT_FOUND, "the job has no stop with that id".to_owned()))?;
    let operation = match &stop.outcome {
        None => return Ok(Json(json!({ "status": { "id": "IN_PROGRESS" }, "operation": null }))),
        Some(Ok(savepoint)) => json!({ "location": uri(savepoint) }),
        Some(Err(error)) => {
            json!({ "failure-cause": { "class": error.kind().to_string(), "stack-trace": shown(error) } })
        }
    };
    stop.is_collected = true;
    app.stops.collected.notify_all();
    Ok(Json(json!({ "status": { "id": "COMPLETED" }, "operation": operation })))
}

struct StopRequest {
    id: String,
    folder: Option<String>,
    drains: bool,
}

impl StopRequest {
    fn parse(body: &[u8]) -> Answer<Self> {
        let fields: Map<String, Value> = match body.trim_ascii() {
            [] => Map::new(),
            json => serde_json::from_slice(json)
                .map_err(|cause| bad_request(&format!("the body is not a JSON object: {cause}")))?,
        };
        let mut request = Self { id: uuid::Uuid::new_v4().simple().to_string(), folder: None, drains: false };
        for (key, value) in fields {
            match (key.as_str(), value) {
                ("targetDirectory" | "drain" | "triggerId" | "formatType", Value::Null) => {}
                ("targetDirectory", Value::String(folder)) if !folder.is_empty() => {
                    request.folder = Some(folder)
                }
                ("drain", Value::Bool(drains)) => request.drains = drains,
                ("triggerId", Value::String(id)) => request.id = id,
                // Savepoints have one format, which is Tamias's own.
                ("formatType", Value::String(format)) if format == "CANONICAL" || format == "NATIVE" => {}
                (key, value) => {
                    return Err(bad_request(&format!(
                        "a stop cannot have `{key}`: {value}; it takes the text `targetDirectory` and the boolean `drain`"
                    )));
                }
            }
        }
        Ok(request)
    }
}

fn require_live(job: &JobClient) -> Answer<()> {
    let ended = || {
        Refusal(
            StatusCode::CONFLICT,
            format!("the job has already reached a terminal state ({})", job.status()),
        )
    };
    is_live(job).then_some(()).ok_or_else(ended)
}

fn bad_request(why: &str) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, why.to_owned())
}
