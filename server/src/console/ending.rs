//! Ending a job from the page: what would follow, and a stop that needs no savepoint.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde_json::{Value, json};
use tamias_table_api::internal::JobClientExt;
use tamias_table_api::{JobClient, JobStatus};

use super::stop::require_live;
use super::{AppState, ErrorResponse, RouteResult};

/// A way to end a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndAction {
    /// See [`JobClient::stop`].
    Stop,
    /// See [`JobClient::cancel`].
    Cancel,
}

/// Whatever has started the jobs and acts on their end, such as a script.
pub trait JobOwner: Send + Sync {
    /// What follows beyond `job` itself if it is ended now, in whole sentences with names in backticks.
    fn consequence(&self, job: &JobClient, action: EndAction) -> String;
}

/// Says what stopping and cancelling the job would each do.
pub(super) async fn preview(State(app): State<AppState>, Path(id): Path<String>) -> RouteResult {
    let job = app.job(&id)?;
    let consequence = |action| match app.owner.get() {
        Some(owner) => owner.consequence(&job, action),
        None => "No other job is affected.".to_owned(),
    };
    let stop = match obstacle_to_stop(&job) {
        Some(obstacle) => json!({ "obstacle": obstacle }),
        None => json!({ "consequence": consequence(EndAction::Stop) }),
    };
    Ok(Json(json!({ "stop": stop, "cancel": { "consequence": consequence(EndAction::Cancel) } })))
}

pub(super) async fn stop(
    State(app): State<AppState>,
    Path(id): Path<String>,
) -> RouteResult<(StatusCode, Json<Value>)> {
    let job = app.job(&id)?;
    if !job.was_stopped() {
        require_live(&job)?;
        if let Some(obstacle) = obstacle_to_stop(&job) {
            return Err(ErrorResponse(StatusCode::CONFLICT, obstacle.to_owned()));
        }
        app.requests.cancelled.lock().insert(job.id().to_owned());
        job.stop();
    }
    Ok((StatusCode::ACCEPTED, Json(json!({}))))
}

/// Why a stop would not publish what the job has read, if it would not.
fn obstacle_to_stop(job: &JobClient) -> Option<&'static str> {
    if job.status() == JobStatus::Restarting {
        Some("a job that waits to restart has nothing to publish, so it can only be cancelled")
    } else if !job.can_stop() {
        Some(
            "a bounded job without checkpoints can only be cancelled, because a part of its result is no result",
        )
    } else {
        None
    }
}
