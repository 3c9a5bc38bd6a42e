//! The routes that end a job or take a savepoint. As in Flink, a savepoint is asked for with one request, and its outcome fetched with others.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use parking_lot::{Condvar, Mutex};
use serde_json::{Map, Value, json};
use tamias_table_api::internal::{JobClientExt, storage_path};
use tamias_table_api::{JobClient, JobStatus, Result};

use super::checkpoints::uri;
use super::{AppState, ErrorResponse, RouteResult, error_text};
use crate::monitor::is_live;

/// How long the process outlasts its jobs, for a client that has yet to learn where its savepoint is.
const COLLECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The savepoints that have been asked for, by the ids of the job and of the request.
#[derive(Default)]
pub(super) struct SavepointRequests {
    all: Mutex<HashMap<(String, String), SavepointProgress>>,
    collected: Condvar,
    /// The ids of the jobs that a request has cancelled, or stopped without a savepoint.
    pub(super) cancelled: Mutex<HashSet<String>>,
}

struct SavepointProgress {
    stops_job: bool,
    outcome: Option<Result<PathBuf>>,
    /// Whether its client has been told the outcome, or has had the rest of the job's life to ask.
    is_collected: bool,
}

type Accepted = RouteResult<(StatusCode, Json<Value>)>;

impl SavepointRequests {
    pub(super) fn wait_until_collected(&self) {
        self.collected.wait_while_for(
            &mut self.all.lock(),
            |all| all.values().any(|stop| !stop.is_collected),
            COLLECT_TIMEOUT,
        );
    }
}

pub(super) async fn cancel(
    State(app): State<AppState>,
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
    app.requests.cancelled.lock().insert(job.id().to_owned());
    job.cancel();
    Ok((StatusCode::ACCEPTED, Json(json!({}))))
}

pub(super) async fn stop(State(app): State<AppState>, Path(id): Path<String>, body: Bytes) -> Accepted {
    let job = app.job(&id)?;
    let request = SavepointRequest::parse(&body, "targetDirectory", "drain")?;
    let drains = request.flag;
    start(&app, job, request, true, move |job, folder| job.stop_with_savepoint(folder, drains))
}

/// With `cancel-job`, the job stops at the savepoint, and so publishes nothing that the savepoint does not know of.
pub(super) async fn savepoint(State(app): State<AppState>, Path(id): Path<String>, body: Bytes) -> Accepted {
    let job = app.job(&id)?;
    let request = SavepointRequest::parse(&body, "target-directory", "cancel-job")?;
    let cancels = request.flag;
    start(&app, job, request, cancels, move |job, folder| match cancels {
        true => job.stop_with_savepoint(folder, false),
        false => job.trigger_savepoint(folder),
    })
}

/// Has `save` make the savepoint, on a thread of its own.
fn start(
    app: &AppState,
    job: JobClient,
    request: SavepointRequest,
    stops_job: bool,
    save: impl FnOnce(&JobClient, PathBuf) -> Result<PathBuf> + Send + 'static,
) -> Accepted {
    let key = (job.id().to_owned(), request.id.clone());
    let accepted = (StatusCode::ACCEPTED, Json(json!({ "request-id": request.id })));
    let mut all = app.requests.all.lock();
    // A client that has missed the answer asks again under the same id.
    match all.get(&key) {
        Some(earlier) if earlier.stops_job == stops_job => return Ok(accepted),
        Some(_) => {
            return Err(ErrorResponse(
                StatusCode::CONFLICT,
                "another kind of request has had that `triggerId`".to_owned(),
            ));
        }
        None => {}
    }
    require_live(&job)?;
    let folder = request.folder.as_deref().map_or_else(|| job.savepoint_dir(), storage_path);
    let folder = folder.map_err(|error| {
        bad_request(&format!("`{}` must name a folder on a disk or on S3: {error}", request.folder_key))
    })?;
    // Flink's client shows a refusal, but can read a later failure only as a serialized Java exception.
    if job.is_rebuilding() {
        return Err(ErrorResponse(
            StatusCode::CONFLICT,
            "the job takes no savepoint until its rebuild is over".to_owned(),
        ));
    }
    job.locate(&folder)
        .and_then(|folder| folder.create_folder())
        .map_err(|error| bad_request(error.message()))?;
    all.insert(key.clone(), SavepointProgress { stops_job, outcome: None, is_collected: false });
    let requests = app.requests.clone();
    std::thread::spawn(move || {
        let outcome = save(&job, folder);
        if let Err(error) = &outcome {
            tracing::warn!("job `{}` was to make a savepoint, but: {}", job.name(), error.message());
        }
        let progress = SavepointProgress { stops_job, outcome: Some(outcome), is_collected: is_live(&job) };
        requests.all.lock().insert(key, progress);
        requests.collected.notify_all();
    });
    Ok(accepted)
}

pub(super) async fn outcome(
    State(app): State<AppState>,
    Path((id, request)): Path<(String, String)>,
) -> RouteResult {
    let key = (app.job(&id)?.id().to_owned(), request);
    let mut all = app.requests.all.lock();
    let stop = all.get_mut(&key).ok_or_else(|| {
        ErrorResponse(StatusCode::NOT_FOUND, "the job has no savepoint with that id".to_owned())
    })?;
    let operation = match &stop.outcome {
        None => return Ok(Json(json!({ "status": { "id": "IN_PROGRESS" }, "operation": null }))),
        Some(Ok(savepoint)) => json!({ "location": uri(savepoint) }),
        Some(Err(error)) => {
            json!({ "failure-cause": { "class": error.kind().to_string(), "stack-trace": error_text(error) } })
        }
    };
    stop.is_collected = true;
    app.requests.collected.notify_all();
    Ok(Json(json!({ "status": { "id": "COMPLETED" }, "operation": operation })))
}

struct SavepointRequest {
    id: String,
    folder: Option<String>,
    folder_key: &'static str,
    flag: bool,
}

impl SavepointRequest {
    /// Flink's two routes have their own names for the folder, and one flag each.
    fn parse(body: &[u8], folder_key: &'static str, flag_key: &str) -> RouteResult<Self> {
        let fields: Map<String, Value> = match body.trim_ascii() {
            [] => Map::new(),
            json => serde_json::from_slice(json)
                .map_err(|cause| bad_request(&format!("the body is not a JSON object: {cause}")))?,
        };
        let mut request =
            Self { id: uuid::Uuid::new_v4().simple().to_string(), folder: None, folder_key, flag: false };
        for (key, value) in fields {
            match (key.as_str(), value) {
                (key, Value::Null) if [folder_key, flag_key, "triggerId", "formatType"].contains(&key) => {}
                (key, Value::String(folder)) if key == folder_key && !folder.is_empty() => {
                    request.folder = Some(folder)
                }
                (key, Value::Bool(flag)) if key == flag_key => request.flag = flag,
                ("triggerId", Value::String(id)) => request.id = id,
                // Savepoints have one format, which is Tamias's own.
                ("formatType", Value::String(format)) if format == "CANONICAL" || format == "NATIVE" => {}
                (key, value) => {
                    return Err(bad_request(&format!(
                        "the request cannot have `{key}`: {value}; it takes the text `{folder_key}` and the boolean `{flag_key}`"
                    )));
                }
            }
        }
        Ok(request)
    }
}

pub(super) fn require_live(job: &JobClient) -> RouteResult<()> {
    if is_live(job) {
        return Ok(());
    }
    let message = format!("the job has already reached a terminal state ({})", job.status());
    Err(ErrorResponse(StatusCode::CONFLICT, message))
}

fn bad_request(why: &str) -> ErrorResponse {
    ErrorResponse(StatusCode::BAD_REQUEST, why.to_owned())
}
