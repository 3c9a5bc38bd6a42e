//! The engine of `tamias serve`, whose jobs and catalogs outlast its process.
//!
//! A [`session`] binds an `INSERT` against the shared catalogs, and copies all that it has used into a [`record`]. From then on the
//! job depends on nothing but that record: each [`run`] plans it anew, in a session of its own. [`placement`] says whether an
//! `INSERT` is a new job or an edit of another, and [`jobs`] carries that out, with a claim from the [`register`]. The [`keeper`] has the record follow the job's fate,
//! and [`comeback`] starts the jobs whose records say that they run.

mod catalogs;
mod comeback;
mod folder;
mod jobs;
mod keeper;
mod options;
mod placement;
mod record;
mod register;
mod run;
mod session;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tamias_planner::internal::PlannerExt;
use tamias_runtime::internal::options::restrict_environment;
use tamias_runtime::internal::warnings::muted;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, ErrorKind, Result};

use self::catalogs::Catalogs;
use self::comeback::Returning;
pub use self::comeback::STACK_SIZE;
use self::folder::DataFolder;
use self::jobs::Jobs;
use self::options::SharedOptions;
use self::record::JobState;
use self::register::Register;
use self::session::saved_columns_of_name;
pub use self::session::{Answer, ServedSession};
use crate::config::EnvironmentSettings;
use crate::engine::Engine;
use crate::hosted::Hosts;
use crate::job::JobClient;
use crate::options::server::{ENVIRONMENT, MAX_JOBS, ServerOptions};
use crate::options::target::{ADDRESS, TARGET};

/// An engine with a data folder. Clones share it, and a process has one.
#[derive(Clone)]
pub struct ServedEngine {
    jobs: Arc<Jobs>,
    catalogs: Arc<Catalogs>,
    options: ServerOptions,
    returning: Arc<Mutex<Vec<Returning>>>,
}

impl ServedEngine {
    /// Opens the folder at `path`, or makes it, and lists its jobs. None of them starts yet.
    ///
    /// From here on, the process's options can read only the variables that `tamias.server.environment` allows.
    pub fn open(path: &Path, settings: &EnvironmentSettings) -> Result<Self> {
        let given = settings.config.snapshot();
        let folder = DataFolder::open(path)?;
        let options = ServerOptions::read(&given, || folder.token())?;
        let shared = SharedOptions::new(&settings.config, &folder)?;
        restrict_environment(given.get(&ENVIRONMENT)?);
        let catalogs = Catalogs::open(&settings.catalog, &folder, &given)?;
        let mut engine = Engine::new(settings.clone());
        engine.catalogs = catalogs.registry.clone();
        let jobs = Jobs {
            engine,
            folder,
            options: shared,
            register: Register::new(given.get(&MAX_JOBS)?),
            damaged: Mutex::default(),
        };
        let returning = Mutex::new(comeback::list_jobs(&jobs)?);
        Ok(Self {
            jobs: Arc::new(jobs),
            catalogs: Arc::new(catalogs),
            options,
            returning: Arc::new(returning),
        })
    }

    /// Starts the jobs that were running. It returns once each has been tried, or after `patience`.
    pub fn bring_jobs_back(&self, patience: Duration) {
        let (first_attempt, all_tried) = crossbeam_channel::bounded::<()>(0);
        for job in self.returning.lock().drain(..) {
            job.begin(self.jobs.clone(), first_attempt.clone());
        }
        drop(first_attempt);
        let _ = all_tried.recv_timeout(patience);
    }

    /// Where the server is to listen, and its limits.
    pub fn options(&self) -> &ServerOptions {
        &self.options
    }

    /// The engine that lists its jobs and its sessions' queries.
    pub fn engine(&self) -> &Engine {
        &self.jobs.engine
    }

    /// A new session, whose options start as `properties`.
    pub fn create_session(&self, mut properties: Options) -> Result<ServedSession> {
        // Flink's client sends its whole configuration, which is mostly a cluster's. That is not worth a warning.
        if properties.text(TARGET.key).is_none() {
            properties.remove(ADDRESS.key);
        }
        let config = muted(|| self.jobs.options.for_session(&properties))?;
        let hosts = Arc::<Hosts>::default();
        let tables = self.engine().create_session_with(config, hosts.clone());
        tables.0.planner.lock().set_saved_columns_reader(Some(saved_columns_of_name));
        Ok(ServedSession { tables, jobs: self.jobs.clone(), catalogs: self.catalogs.clone(), hosts })
    }

    /// Whether the job `id` is one that the server keeps, rather than a query or a job on a cluster.
    pub fn keeps(&self, id: &str) -> bool {
        self.jobs.register.record_of(id).is_some() || self.jobs.damaged.lock().contains(id)
    }

    /// Whether the job `id` has work left, so that it can be resumed once it has ended.
    pub fn is_unfinished(&self, id: &str) -> bool {
        self.jobs.register.record_of(id).is_some_and(|record| record.state != JobState::Finished)
    }

    /// Whether cancelling the job `id` would delete its checkpoints.
    pub fn cancel_discards(&self, id: &str) -> bool {
        self.jobs.register.keeper_of(id).is_some_and(|keeper| keeper.cancel_discards.load(Ordering::SeqCst))
    }

    /// Starts a job that has been stopped or cancelled, or has failed, from its last checkpoint. It keeps its id.
    pub fn resume(&self, id: &str) -> Result<JobClient> {
        self.jobs.resume(id)
    }

    /// Forgets a job that has ended, and deletes its checkpoints. Its savepoints stay.
    pub fn delete(&self, id: &str) -> Result<()> {
        self.jobs.delete(id)
    }

    /// Stops all jobs with a last checkpoint, so that they come back with the next server. It returns those that failed at that.
    pub fn close(&self) -> Vec<Error> {
        let failures = self.jobs.register.close().into_iter().filter_map(|job| job.wait().err());
        failures.filter(|error| error.kind() != ErrorKind::Cancelled).collect()
    }
}
