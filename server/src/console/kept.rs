//! The routes for what only a server can do with a job that has ended: resuming it, and deleting it.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{delete, post};
use axum::{Json, Router};
use serde_json::json;
use tamias_table_api::internal::ServedEngine;
use tamias_table_api::{ErrorKind, Result};

use super::AppState;
use crate::http::{ErrorResponse, RouteResult, blocking, error_text};

pub(super) fn routes() -> Router<AppState> {
    Router::new().route("/console/jobs/{id}/resume", post(resume)).route("/console/jobs/{id}", delete(forget))
}

async fn resume(State(app): State<AppState>, Path(id): Path<String>) -> RouteResult {
    change(&app, &id, |served, id| served.resume(id).map(drop)).await
}

async fn forget(State(app): State<AppState>, Path(id): Path<String>) -> RouteResult {
    change(&app, &id, ServedEngine::delete).await
}

async fn change(app: &AppState, id: &str, action: fn(&ServedEngine, &str) -> Result<()>) -> RouteResult {
    let id = app.job(id)?.id().to_owned();
    let Some(served) = app.served.clone() else {
        return Err(ErrorResponse(
            StatusCode::CONFLICT,
            "only `tamias serve` keeps jobs; a script's resume when it is run again".to_owned(),
        ));
    };
    blocking(move || action(&served, &id)).await.map_err(|error| {
        let is_servers = matches!(error.kind(), ErrorKind::Io | ErrorKind::Internal);
        ErrorResponse(
            if is_servers { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::CONFLICT },
            error_text(&error),
        )
    })?;
    Ok(Json(json!({})))
}
