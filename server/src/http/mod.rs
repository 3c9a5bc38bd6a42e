//! Serving routes on a port, to those who may use them.

mod connections;
mod guard;
mod tls;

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
pub(crate) use self::connections::Limits;
use self::tls::Tls;

/// The version of Flink whose SQL and REST API Tamias follows.
pub(crate) const FLINK_VERSION: &str = "2.3.0";

/// How long the requests that are under way may take once the port closes.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// The stack of the threads on which requests do [`blocking`] work.
const STACK_SIZE: usize = 32 << 20;

/// What a port is for, as its messages tell it.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Console,
    Gateway,
}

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
    pub(crate) fn start(role: Role, options: ConsoleOptions, limits: Limits, routes: Router) -> Result<Self> {
        let wanted = SocketAddr::new(options.address, options.port);
        let tls = options.tls.as_ref().map(Tls::load).transpose()?;
        let routes = routes.layer(middleware::from_fn_with_state((role, options.clone()), guard::admit));
        let (alive, dropped) = oneshot::channel();
        let start = || {
            let listener = TcpListener::bind(wanted)?;
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            let runtime = tokio::runtime::Builder::new_current_thread()
                .thread_stack_size(STACK_SIZE)
                .enable_all()
                .build()?;
            let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
            let listener = LimitedListener::new(listener, tls, limits);
            let serve = move || {
                runtime.block_on(serve(listener, routes, dropped));
                runtime.shutdown_background();
            };
            Ok((address, std::thread::Builder::new().name("tamias-http".to_owned()).spawn(serve)?))
        };
        let (address, thread) = start().map_err(|cause| {
            Error::io(format_args!("{} cannot listen on {wanted}", role.name()), &cause)
                .help(role.other_port())
        })?;
        let server = Self { options, address, alive, thread };
        tracing::info!("{} is at {}", role.name(), server.url());
        Ok(server)
    }

    pub(crate) fn url(&self) -> String {
        format!("{}://{}", if self.options.tls.is_some() { "https" } else { "http" }, self.address)
    }

    pub(crate) fn stop(self) {
        drop(self.alive);
        let _ = self.thread.join();
    }
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Console => "the console",
            Self::Gateway => "the SQL gateway",
        }
    }

    fn other_port(self) -> &'static str {
        match self {
            Self::Console => {
                "set `rest.port` to another port, or to 0 for any that is free; if it is a Flink cluster's, set `execution.target` before it"
            }
            Self::Gateway => {
                "set `sql-gateway.endpoint.rest.port` to another port, or to 0 for any that is free"
            }
        }
    }
}

/// Does `work` on another thread, so that the port's other requests are answered meanwhile.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Err(Error::internal(cause.to_string())))
}

async fn serve(listener: LimitedListener, routes: Router, dropped: oneshot::Receiver<()>) {
    let (open, closing) = oneshot::channel::<()>();
    let server = tokio::spawn(
        axum::serve(listener, routes).with_graceful_shutdown(async { _ = closing.await }).into_future(),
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
