//! The web console: a page, Flink's REST routes and Prometheus metrics, for the jobs of this process.
//!
//! It has a thread of its own, and only reads what jobs publish anyway, so a request never holds a job up.

mod checkpoints;
mod connections;
mod flink;
mod guard;
mod metrics;
mod page;
mod stop;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tamias_table_api::internal::{ConsoleOptions, TableConfigExt};
use tamias_table_api::option::without_secrets;
use tamias_table_api::{Error, JobClient, Result, TableEnvironment};
use tokio::sync::oneshot;

use self::connections::LimitedListener;
use self::stop::SavepointRequests;
use crate::monitor::Monitor;

/// How long the requests that are under way may take once the console closes.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// An HTTP server that runs while the options of a table environment ask for one, and at most until it is dropped.
pub struct Console {
    app: AppState,
    server: Mutex<Option<Server>>,
}

/// The state that all routes share.
#[derive(Clone)]
struct AppState {
    tables: TableEnvironment,
    monitor: Monitor,
    requests: Arc<SavepointRequests>,
}

struct Server {
    options: ConsoleOptions,
    address: SocketAddr,
    /// The server's thread ends once this is dropped.
    alive: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

/// A status other than success and its message, which is sent in the JSON that Flink's clients expect.
struct ErrorResponse(StatusCode, String);

type RouteResult<T = Json<Value>> = Result<T, ErrorResponse>;

impl Console {
    /// Makes a console that does not listen until [`follow_options`](Self::follow_options) is called.
    pub fn new(tables: TableEnvironment, monitor: Monitor) -> Self {
        let console =
            Self { app: AppState { tables, monitor, requests: Arc::default() }, server: Mutex::default() };
        // Reading the options once keeps the session from warning that `rest.port` has no effect.
        let _ = console.app.tables.config().console();
        console
    }

    /// Starts, moves or stops the server, if `rest.port` or the console's other options have changed.
    pub fn follow_options(&self) -> Result<()> {
        let wanted = self.app.tables.config().console()?;
        let mut server = self.server.lock();
        if wanted.as_ref() != server.as_ref().map(|server| &server.options) {
            if let Some(running) = server.take() {
                running.stop();
            }
            *server = wanted.map(|options| Server::start(options, self.app.clone())).transpose()?;
        }
        Ok(())
    }

    /// Whether a request to this console has cancelled `job`.
    pub fn has_cancelled(&self, job: &JobClient) -> bool {
        self.app.requests.cancelled.lock().contains(job.id())
    }

    /// The address on which the console listens, if it does.
    pub fn address(&self) -> Option<SocketAddr> {
        self.server.lock().as_ref().map(|server| server.address)
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some(server) = self.server.lock().take() {
            self.app.requests.wait_until_collected();
            server.stop();
        }
    }
}

impl Server {
    fn start(options: ConsoleOptions, app: AppState) -> Result<Self> {
        let wanted = SocketAddr::new(options.address, options.port);
        let routes = routes(app).layer(middleware::from_fn_with_state(options.clone(), guard::admit));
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

    fn stop(self) {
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

fn routes(app: AppState) -> Router {
    let rest = Router::new()
        .route("/config", get(flink::config))
        .route("/overview", get(flink::overview))
        .route("/jobs", get(flink::jobs))
        .route("/jobs/overview", get(flink::jobs_overview))
        .route("/jobs/{id}", get(flink::job).patch(stop::cancel))
        .route("/jobs/{id}/status", get(flink::status))
        .route("/jobs/{id}/exceptions", get(flink::exceptions))
        .route("/jobs/{id}/checkpoints", get(checkpoints::statistics))
        .route("/jobs/{id}/stop", post(stop::stop))
        .route("/jobs/{id}/savepoints", post(stop::savepoint))
        .route("/jobs/{id}/savepoints/{trigger}", get(stop::outcome));
    let unknown = async |uri: Uri| {
        ErrorResponse(StatusCode::NOT_FOUND, format!("the console has no route {}", uri.path()))
    };
    Router::new()
        .nest("/v1", rest.clone())
        .merge(rest)
        .merge(page::routes())
        .route("/metrics", get(metrics::metrics))
        .fallback(unknown)
        .with_state(app)
}

impl AppState {
    fn job(&self, id: &str) -> RouteResult<JobClient> {
        if id.len() != 32 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(ErrorResponse(
                StatusCode::BAD_REQUEST,
                "a job's id is 32 hexadecimal digits".to_owned(),
            ));
        }
        let found = self.tables.jobs().into_iter().find(|job| job.id().eq_ignore_ascii_case(id));
        found.ok_or_else(|| ErrorResponse(StatusCode::NOT_FOUND, format!("Job {id} not found")))
    }
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "errors": [self.1] }))).into_response()
    }
}

/// An error's text. A connector's error may quote what a server or a library said, so it is searched for secrets once more.
fn error_text(error: &Error) -> String {
    without_secrets(&error.to_string())
}
