//! Flink's SQL Gateway REST protocol, V1 to V4.
//!
//! A [`session`] executes its statements in order, on a thread of its own. Each is an [`operation`], whose result the client fetches
//! in [`pages`]. Nothing is computed ahead of the client beyond a few batches, so a query goes as fast as it is read.
//!
//! Tamias's own clients add `details=true` to their requests. The answer then has a member `tamias`, with the statement's
//! warnings or the place of its error. Flink's clients would refuse that.

mod message;
mod operation;
mod pages;
mod rows;
mod session;
mod sessions;
mod types;

use std::collections::HashMap;

use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router, middleware};
use serde::Deserialize;
use serde_json::{Value, json};
use tamias_table_api::Error;
use uuid::Uuid;

use self::message::{Body, Failure, Properties, Reply, add_details, handle, wants_details};
use self::pages::PageRequest;
use self::rows::RowFormat;
pub(crate) use self::sessions::Sessions;
use crate::completion::complete;
use crate::http::{ErrorResponse, FLINK_VERSION, blocking};

const LATEST: Version = Version(4);

/// The version of the protocol that a request's path names.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Version(u8);

#[derive(Deserialize)]
struct OpenSession {
    properties: Option<Properties>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Execute {
    statement: String,
    execution_timeout: Option<i64>,
    execution_config: Option<Properties>,
}

#[derive(Deserialize)]
struct Complete {
    statement: String,
    /// In UTF-16 code units, as Java and JavaScript count.
    position: usize,
}

pub(crate) fn routes(sessions: Sessions) -> Router {
    let unknown = async |method: Method, uri: Uri| {
        ErrorResponse(StatusCode::NOT_FOUND, format!("the SQL gateway has no route {method} {}", uri.path()))
    };
    let nest =
        |routes: Router<Sessions>, number| routes.nest(&format!("/v{number}"), routes_of(Version(number)));
    (1..=LATEST.0)
        .fold(routes_of(LATEST), nest)
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .layer(middleware::from_fn(add_details))
        .with_state(sessions)
}

fn routes_of(version: Version) -> Router<Sessions> {
    let refusal = |what: &'static str, help: &'static str| {
        post(async move || Failure::from(Error::unsupported(what).help(help)))
    };
    let mut routes = Router::new()
        .route("/info", get(async || Json(json!({ "productName": "Tamias", "version": FLINK_VERSION }))))
        .route("/api_versions", get(async || Json(json!({ "versions": ["V1", "V2", "V3", "V4"] }))))
        .route("/sessions", post(open_session))
        .route("/sessions/{session}", get(session_options).delete(close_session))
        .route("/sessions/{session}/heartbeat", post(heartbeat))
        .route("/sessions/{session}/statements", post(execute))
        .route("/sessions/{session}/operations/{operation}/status", get(status))
        .route("/sessions/{session}/operations/{operation}/cancel", post(cancel))
        .route("/sessions/{session}/operations/{operation}/close", delete(close_operation))
        .route("/sessions/{session}/operations/{operation}/result/{token}", get(fetch));
    if version.0 >= 2 {
        routes = routes
            .route("/sessions/{session}/configure-session", post(configure))
            .route("/sessions/{session}/complete-statement", get(completions).post(completions));
    }
    if version.0 >= 3 {
        let materialized = refusal("materialized tables", "submit an INSERT, which the server keeps running");
        routes = routes
            .route("/sessions/{session}/materialized-tables/{table}/refresh", materialized.clone())
            .route(
                "/workflow/embedded-scheduler/{action}",
                materialized.delete(async || Failure::from(Error::unsupported("materialized tables"))),
            );
    }
    if version.0 >= 4 {
        let help = "submit its statements one by one, as `tamias --server URL -f FILE` does";
        routes = routes.route(
            "/sessions/{session}/scripts",
            refusal("deploying a script as a cluster of its own", help),
        );
    }
    routes.layer(Extension(version))
}

async fn open_session(State(sessions): State<Sessions>, Body(request): Body<OpenSession>) -> Reply {
    let properties = request.properties.unwrap_or_default().0;
    let handle = blocking(move || sessions.open(properties)).await?;
    Ok(Json(json!({ "sessionHandle": handle.to_string() })))
}

async fn session_options(State(sessions): State<Sessions>, Path(session): Path<String>) -> Reply {
    Ok(Json(json!({ "properties": sessions.get(handle(&session)?)?.served().options() })))
}

async fn close_session(State(sessions): State<Sessions>, Path(session): Path<String>) -> Reply {
    let session = handle(&session)?;
    blocking(move || sessions.close(session)).await?;
    Ok(status_reply("CLOSED"))
}

async fn heartbeat(State(sessions): State<Sessions>, Path(session): Path<String>) -> Reply {
    sessions.get(handle(&session)?)?;
    Ok(Json(json!({})))
}

async fn execute(
    State(sessions): State<Sessions>,
    Path(session): Path<String>,
    Body(request): Body<Execute>,
) -> Reply {
    let session = sessions.get(handle(&session)?)?;
    request.check_timeout()?;
    let overrides = request.execution_config.unwrap_or_default().0;
    let operation = blocking(move || session.submit(request.statement, overrides)).await?;
    Ok(Json(json!({ "operationHandle": operation.to_string() })))
}

async fn configure(
    State(sessions): State<Sessions>,
    Path(session): Path<String>,
    Body(request): Body<Execute>,
) -> Reply {
    let session = sessions.get(handle(&session)?)?;
    request.check_timeout()?;
    blocking(move || session.configure(request.statement)).await?;
    Ok(Json(json!({})))
}

async fn completions(
    State(sessions): State<Sessions>,
    Path(session): Path<String>,
    uri: Uri,
    Body(Complete { statement, position }): Body<Complete>,
) -> Reply {
    let session = sessions.get(handle(&session)?)?;
    let reply = blocking(move || {
        let completion = complete(session.served().tables(), &statement, byte_offset(&statement, position));
        let mut reply = json!({ "candidates": completion.candidates });
        if wants_details(&uri) {
            reply["tamias"] = json!({ "start": statement[..completion.start].encode_utf16().count() });
        }
        Ok(reply)
    });
    Ok(Json(reply.await?))
}

async fn status(
    State(sessions): State<Sessions>,
    Path((session, operation)): Path<(String, String)>,
) -> Reply {
    let operation = sessions.get(handle(&session)?)?.operation(handle(&operation)?)?;
    Ok(status_reply(blocking(move || Ok(operation.status())).await?))
}

async fn cancel(
    State(sessions): State<Sessions>,
    Path((session, operation)): Path<(String, String)>,
) -> Reply {
    let operation = sessions.get(handle(&session)?)?.operation(handle(&operation)?)?;
    blocking(move || operation.cancel()).await?;
    Ok(status_reply("CANCELED"))
}

async fn close_operation(
    State(sessions): State<Sessions>,
    Path((session, operation)): Path<(String, String)>,
) -> Reply {
    let session = sessions.get(handle(&session)?)?;
    let operation = handle(&operation)?;
    blocking(move || {
        session.close_operation(operation);
        Ok(())
    })
    .await?;
    Ok(status_reply("CLOSED"))
}

async fn fetch(
    State(sessions): State<Sessions>,
    Extension(version): Extension<Version>,
    Path((session, operation, token)): Path<(String, String, String)>,
    Query(query): Query<HashMap<String, String>>,
    uri: Uri,
) -> Result<Response, Failure> {
    let session: Uuid = handle(&session)?;
    let operation: Uuid = handle(&operation)?;
    let request = PageRequest {
        path: format!("/v{}/sessions/{session}/operations/{operation}/result", version.0),
        token: token.parse().map_err(|_| Failure::bad_request("a result's token is a whole number"))?,
        format: query
            .get("rowFormat")
            .filter(|_| version.0 > 1)
            .map_or(Ok(RowFormat::Json), |name| RowFormat::named(name))?,
        names_format: version.0 > 1,
        has_details: wants_details(&uri),
    };
    let page = blocking(move || sessions.get(session)?.operation(operation)?.fetch(&request)).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], page).into_response())
}

impl Execute {
    /// Flink's gateway refuses one too.
    fn check_timeout(&self) -> Result<(), Error> {
        match self.execution_timeout {
            Some(1..) => Err(Error::unsupported("`executionTimeout`")
                .help("cancel the operation when it has taken too long")),
            _ => Ok(()),
        }
    }
}

fn status_reply(status: &str) -> Json<Value> {
    Json(json!({ "status": status }))
}

/// The offset of the first character of `text` that does not start before `units` of UTF-16, or else its end.
fn byte_offset(text: &str, units: usize) -> usize {
    let mut before = 0;
    for (offset, character) in text.char_indices() {
        if before >= units {
            return offset;
        }
        before += character.len_utf16();
    }
    text.len()
}
