//! The bodies of the gateway's requests, and its answers to those that fail.

use std::collections::BTreeMap;

use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tamias_table_api::internal::ErrorReport;
use tamias_table_api::option::{Options, without_secrets};
use tamias_table_api::{Error, ErrorKind};
use uuid::Uuid;

use crate::http::error_text;

/// Room for the longest statement, and for its escapes.
const MAX_REQUEST_MIB: usize = 16;

pub(super) type Reply = Result<Json<Value>, Failure>;

/// A request's JSON. As for Flink, an empty body is an empty object, and the content type does not matter.
pub(super) struct Body<T>(pub(super) T);

/// Options in a request, where a number or a boolean stands for its text.
#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub(super) struct Properties(pub(super) Options);

/// As in Flink, whatever is wrong with a well-formed request has the status 500.
pub(super) struct Failure {
    status: StatusCode,
    error: Error,
}

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let bytes = axum::body::to_bytes(request.into_body(), MAX_REQUEST_MIB << 20).await.map_err(|_| {
            let error = Error::new(
                ErrorKind::LimitExceeded,
                format!("the request is cut short, or has more than {MAX_REQUEST_MIB} MiB"),
            );
            Failure { status: StatusCode::PAYLOAD_TOO_LARGE, ..error.into() }
        })?;
        let json = if bytes.trim_ascii().is_empty() { b"{}".as_slice() } else { &bytes };
        serde_json::from_slice(json)
            .map(Self)
            .map_err(|cause| Failure::bad_request(&format!("the request's JSON does not fit: {cause}")))
    }
}

impl TryFrom<BTreeMap<String, Value>> for Properties {
    type Error = String;

    fn try_from(members: BTreeMap<String, Value>) -> Result<Self, String> {
        let option = |(key, value): (String, Value)| match value {
            Value::String(text) => Ok((key, text)),
            Value::Bool(_) | Value::Number(_) => Ok((key, value.to_string())),
            _ => Err(format!("the value of `{key}` must be a string")),
        };
        members.into_iter().map(option).collect::<Result<_, _>>().map(Self)
    }
}

impl Failure {
    pub(super) fn bad_request(message: &str) -> Self {
        Self { status: StatusCode::BAD_REQUEST, ..Error::bad_data(message).into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { status: StatusCode::INTERNAL_SERVER_ERROR, error }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Extension(self.error.clone()), Json(errors_of(&self.error))).into_response()
    }
}

/// Adds the error's parts to the answer to a request that has failed, if that has asked for details.
pub(super) async fn add_details(request: Request, next: Next) -> Response {
    let has_details = wants_details(request.uri());
    let response = next.run(request).await;
    let Some(error) = response.extensions().get::<Error>().filter(|_| has_details) else { return response };
    let mut body = errors_of(error);
    body["tamias"] = json!(ErrorReport::of(error));
    (response.status(), Json(body)).into_response()
}

pub(super) fn wants_details(uri: &Uri) -> bool {
    uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "details=true"))
}

/// Flink's clients take the second text for a stack trace, and show what follows its last cause up to the first frame.
fn errors_of(error: &Error) -> Value {
    json!({ "errors": [without_secrets(error.message()), format!("Caused by: {}\n\tat tamias", error_text(error))] })
}

/// The handle of a session or an operation, from a request's path.
pub(super) fn handle(text: &str) -> Result<Uuid, Failure> {
    text.parse().map_err(|_| Failure::bad_request("the handle of a session or an operation is a UUID"))
}
