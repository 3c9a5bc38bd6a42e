//! The web console: a page, Flink's REST routes and Prometheus metrics, for the jobs of this process.
//!
//! It has a thread of its own, and only reads what jobs publish anyway, so a request never holds a job up.

mod advice;
mod assets;
mod checkpoints;
mod editor;
mod ending;
mod flink;
mod health;
mod kept;
mod metrics;
mod page;
mod stop;
mod viewers;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::routing::{get, post};
use parking_lot::Mutex;
use tamias_table_api::internal::{ServedEngine, TableConfigExt, TableEnvironmentExt};
use tamias_table_api::{Engine, Error, JobClient, Result, TableConfig, TableEnvironment};

pub use self::ending::{EndAction, JobOwner};
use self::stop::SavepointRequests;
use self::viewers::Viewers;
use crate::http::{ErrorResponse, Limits, Role, RouteResult, Server, error_text};
use crate::monitor::Monitor;

/// An HTTP server that runs while the options of a table environment ask for one, and at most until it is dropped.
pub struct Console {
    app: AppState,
    config: TableConfig,
    server: Mutex<Option<Server>>,
}

/// The state that all routes share.
#[derive(Clone)]
struct AppState {
    engine: Engine,
    monitor: Monitor,
    requests: Arc<SavepointRequests>,
    viewers: Arc<Viewers>,
    /// Without an owner, each job is independent of the others.
    owner: Arc<OnceLock<Arc<dyn JobOwner>>>,
    /// Set for the console of `tamias serve`.
    served: Option<ServedEngine>,
}

impl Console {
    /// Makes a console that does not listen until [`follow_options`](Self::follow_options) is called.
    pub fn new(tables: &TableEnvironment, monitor: Monitor) -> Self {
        let config = tables.config().clone();
        // Reading the options once keeps the session from warning that `rest.port` has no effect.
        let _ = config.console();
        let app = AppState::new(tables.engine().clone(), monitor);
        Self { app, config, server: Mutex::default() }
    }

    /// Starts, moves or stops the server, if `rest.port` or the console's other options have changed.
    pub fn follow_options(&self) -> Result<()> {
        let wanted = self.config.console()?;
        let mut server = self.server.lock();
        if wanted.as_ref() != server.as_ref().map(|server| &server.options) {
            if let Some(running) = server.take() {
                running.stop();
            }
            *server = wanted
                .map(|options| {
                    Server::start(Role::Console, options, Limits::SCRIPT, routes(self.app.clone()))
                })
                .transpose()?;
        }
        Ok(())
    }

    /// Has the page ask `owner` what follows from ending a job. Only the first call has an effect.
    pub fn set_owner(&self, owner: Arc<dyn JobOwner>) {
        self.app.owner.get_or_init(|| owner);
    }

    /// Has the page show the `errors` with which the process is about to exit.
    pub fn show_failure(&self, errors: &[Error]) {
        self.app.viewers.show_failure(errors);
    }

    /// Whether a request to this console has cancelled `job`, or stopped it without a savepoint.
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
            self.app.viewers.announce_exit();
            server.stop();
        }
    }
}

/// The routes of a server's console.
pub(crate) fn routes_of(served: &ServedEngine) -> Router {
    let engine = served.engine().clone();
    let monitor = Monitor::start(engine.clone());
    routes(AppState { served: Some(served.clone()), ..AppState::new(engine, monitor) })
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
    let editor = if app.served.is_some() { editor::routes() } else { Router::new() };
    Router::new()
        .nest("/v1", rest.clone())
        .merge(rest)
        .merge(assets::routes())
        .merge(page::routes())
        .merge(kept::routes())
        .merge(editor)
        .route("/metrics", get(metrics::metrics))
        .fallback(unknown)
        .with_state(app)
}

impl AppState {
    fn new(engine: Engine, monitor: Monitor) -> Self {
        Self {
            engine,
            monitor,
            requests: Arc::default(),
            viewers: Arc::default(),
            owner: Arc::default(),
            served: None,
        }
    }

    /// Whether `job` is one that a server keeps over its restarts.
    fn keeps(&self, job: &JobClient) -> bool {
        self.served.as_ref().is_some_and(|served| served.keeps(job.id()))
    }

    /// Whether `job` is the query of a server's session. A job whose record is damaged is not kept either, but has no SQL.
    fn is_query(&self, job: &JobClient) -> bool {
        self.served.is_some() && !self.keeps(job) && !job.is_remote() && !job.sql().is_empty()
    }

    fn job(&self, id: &str) -> RouteResult<JobClient> {
        if id.len() != 32 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(ErrorResponse(
                StatusCode::BAD_REQUEST,
                "a job's id is 32 hexadecimal digits".to_owned(),
            ));
        }
        let found = self.engine.jobs().into_iter().find(|job| job.id().eq_ignore_ascii_case(id));
        found.ok_or_else(|| ErrorResponse(StatusCode::NOT_FOUND, format!("Job {id} not found")))
    }
}
