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
        None => format!("{}No other job is affected.", fate(&app, &job, action)),
    };
    let stop = match obstacle_to_stop(&app, &job) {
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
        if let Some(obstacle) = obstacle_to_stop(&app, &job) {
            return Err(ErrorResponse(StatusCode::CONFLICT, obstacle.to_owned()));
        }
        app.requests.cancelled.lock().insert(job.id().to_owned());
        job.stop();
    }
    Ok((StatusCode::ACCEPTED, Json(json!({}))))
}

/// What becomes of a server's job once it has ended so. Each sentence is followed by a space.
fn fate(app: &AppState, job: &JobClient, action: EndAction) -> String {
    if app.is_query(job) {
        return "The session that reads this query gets no more rows. ".to_owned();
    }
    if !app.keeps(job) {
        return String::new();
    }
    let state = if action == EndAction::Stop { "stopped" } else { "cancelled" };
    let resumption = if action == EndAction::Cancel
        && app.served.as_ref().is_some_and(|served| served.cancel_discards(job.id()))
    {
        "from its beginning, as its options have a cancellation delete its checkpoints"
    } else if is_returning(app, job) {
        "from its last checkpoint, if it has one"
    } else if job.takes_checkpoints() {
        "from its last checkpoint"
    } else {
        "from its beginning, as it takes no checkpoints"
    };
    format!("It stays {state}, also when the server starts again. It can be resumed {resumption}. ")
}

/// Whether the job was running before the server started, and has yet to come back.
fn is_returning(app: &AppState, job: &JobClient) -> bool {
    app.keeps(job) && job.status() == JobStatus::Restarting && job.outline().is_empty()
}

/// Why a stop would not publish what the job has read, if it would not.
fn obstacle_to_stop(app: &AppState, job: &JobClient) -> Option<&'static str> {
    if is_returning(app, job) {
        None
    } else if job.status() == JobStatus::Restarting {
        Some("a job that waits to restart has nothing to publish, so it can only be cancelled")
    } else if !job.can_stop() {
        Some(
            "a bounded job without checkpoints can only be cancelled, because a part of its result is no result",
        )
    } else {
        None
    }
}
