//! Serving routes on a port, to those who may use them.

mod connections;
mod guard;

use std::net::{SocketAddr, TcpListener};
use std::thread::JoinHandle;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, middleware};
use serde_json::{Value, json};
use tamias_table_api::internal::ConsoleOptions;
use tamias_table_api::option::without_secrets;
use tamias_table_api::{Error, Result};
use tokio::sync::oneshot;

use self::connections::LimitedListener;

/// How long the requests that are under way may take once the console closes.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Server {
    pub(crate) options: ConsoleOptions,
    pub(crate) address: SocketAddr,
    /// The server's thread ends once this is dropped.
    alive: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

/// A status other than success and its message, which is sent in the JSON that Flink's clients expect.
pub(crate) struct ErrorResponse(pub(crate) StatusCode, pub(crate) String);

pub(crate) type RouteResult<T = Json<Value>> = Result<T, ErrorResponse>;

impl Server {
    pub(crate) fn start(options: ConsoleOptions, routes: Router) -> Result<Self> {
        let wanted = SocketAddr::new(options.address, options.port);
        let routes = routes.layer(middleware::from_fn_with_state(options.clone(), guard::admit));
        let (alive, dropped) = oneshot::channel();
        let start = || {
            let listener = TcpListener::bind(wanted)?;
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
            let serve = move || runtime.block_on(serve(listener, routes, dropped));
            Ok((address, std::thread::Builder::new().name("tamias-console".to_owned()).spawn(serve)?))
        };
        let (address, thread) = start().map_err(|cause| {
            Error::io(format_args!("the console cannot listen on {wanted}"), &cause)
                .help("set `rest.port` to another port, or to 0 for any that is free; if it is a Flink cluster's, set `execution.target` before it")
        })?;
        tracing::info!("the console is at http://{address}");
        Ok(Self { options, address, alive, thread })
    }

    pub(crate) fn stop(self) {
        drop(self.alive);
        let _ = self.thread.join();
    }
}

async fn serve(listener: tokio::net::TcpListener, routes: Router, dropped: oneshot::Receiver<()>) {
    let (open, closing) = oneshot::channel::<()>();
    let server = tokio::spawn(
        axum::serve(LimitedListener::new(listener), routes)
            .with_graceful_shutdown(async { _ = closing.await })
            .into_future(),
    );
    let _ = dropped.await;
    drop(open);
    let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, server).await;
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "errors": [self.1] }))).into_response()
    }
}

/// An error's text. A connector's error may quote what a server or a library said, so it is searched for secrets once more.
pub(crate) fn error_text(error: &Error) -> String {
    without_secrets(&error.to_string())
}
