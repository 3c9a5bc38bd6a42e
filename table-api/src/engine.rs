//! What outlasts a session: jobs, catalogs and the memory that jobs share.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tamias_planner::internal::CatalogRegistry;
use tamias_runtime::Result;
use tamias_runtime::catalog::Catalog;
use tamias_runtime::internal::job::MemoryPool;

use crate::config::EnvironmentSettings;
use crate::hosted::Hosts;
use crate::job::{JobClient, is_live};

/// How many jobs that have ended an engine remembers.
pub(crate) const ENDED_JOBS: usize = 1000;

/// The jobs, catalogs and memory of any number of sessions. Clones share them.
///
/// Each session has its own options, current database, temporary objects, connectors and Rust functions.
/// [`TableEnvironment::create`](crate::TableEnvironment::create) makes a session with an engine to itself.
///
/// ```
/// use tamias_table_api::{Engine, EnvironmentSettings};
///
/// let engine = Engine::new(EnvironmentSettings::in_streaming_mode());
/// engine.create_session().execute_sql("CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole')")?;
/// engine.create_session().execute_sql("INSERT INTO drain VALUES (1)")?.wait()?;
/// assert_eq!(engine.jobs().len(), 1);
/// # Ok::<(), tamias_table_api::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine {
    /// What each session starts with.
    pub(crate) settings: EnvironmentSettings,
    pub(crate) catalogs: CatalogRegistry,
    pub(crate) memory: Arc<MemoryPool>,
    /// The processes that run Java and Python functions.
    pub(crate) hosts: Arc<Hosts>,
    jobs: Arc<Mutex<Jobs>>,
}

/// Tells the sessions of one engine apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SessionId(u64);

#[derive(Default)]
struct Jobs {
    /// Oldest first, each with the session that started it.
    all: Vec<(SessionId, JobClient)>,
    running: Vec<JobClient>,
    /// The ids of the others, in the order in which they were found to have ended.
    ended: VecDeque<String>,
    sessions: u64,
}

impl SessionId {
    /// For a job that belongs to its server.
    const NONE: Self = Self(0);
}

impl Engine {
    /// An engine with one empty catalog, whose sessions start with `settings`.
    ///
    /// Its jobs without a `tamias.state.memory-limit` share most of the machine's memory with all others in the process.
    pub fn new(settings: EnvironmentSettings) -> Self {
        let catalogs = CatalogRegistry::new(&settings.catalog, &settings.database);
        Self {
            settings,
            catalogs,
            memory: MemoryPool::of_process(),
            hosts: Arc::default(),
            jobs: Arc::default(),
        }
    }

    /// As [`new`](Self::new), but those jobs share `bytes` among themselves, and spill beyond that.
    pub fn with_memory_limit(settings: EnvironmentSettings, bytes: u64) -> Self {
        Self { memory: MemoryPool::with_limit(bytes), ..Self::new(settings) }
    }

    /// Adds a catalog that all its sessions see, or fails if its name is taken.
    pub fn register_catalog(&self, name: &str, catalog: Arc<dyn Catalog>) -> Result<()> {
        self.catalogs.register(name, catalog)
    }

    /// The jobs of all its sessions, oldest first: those that run, and the last 1,000 to end.
    ///
    /// A job that `execution.attached` leaves to a cluster is not among them.
    pub fn jobs(&self) -> Vec<JobClient> {
        self.jobs.lock().all.iter().map(|(_, job)| job.clone()).collect()
    }

    pub(crate) fn next_session_id(&self) -> SessionId {
        let mut jobs = self.jobs.lock();
        jobs.sessions += 1;
        SessionId(jobs.sessions)
    }

    pub(crate) fn jobs_of(&self, session: SessionId) -> Vec<JobClient> {
        self.jobs
            .lock()
            .all
            .iter()
            .filter(|(owner, _)| *owner == session)
            .map(|(_, job)| job.clone())
            .collect()
    }

    /// Lists a job until it is [removed](Self::remove_job), in the place of any with its id.
    pub(crate) fn keep_job(&self, job: JobClient) {
        let all = &mut self.jobs.lock().all;
        match all.iter_mut().find(|(_, other)| other.id() == job.id()) {
            Some((_, listed)) => *listed = job,
            None => all.push((SessionId::NONE, job)),
        }
    }

    pub(crate) fn remove_job(&self, id: &str) {
        self.jobs.lock().all.retain(|(_, job)| job.id() != id);
    }

    pub(crate) fn add_job(&self, session: SessionId, job: JobClient) {
        let mut jobs = self.jobs.lock();
        jobs.forget_oldest_ended();
        jobs.running.push(job.clone());
        jobs.all.push((session, job));
    }
}

impl Jobs {
    /// Those that ended first go first, so that the failure of an old job can still be seen.
    fn forget_oldest_ended(&mut self) {
        for job in self.running.extract_if(.., |job| !is_live(job)) {
            job.free_program_rows();
            self.ended.push_back(job.id().to_owned());
        }
        let forgotten: HashSet<String> =
            self.ended.drain(..self.ended.len().saturating_sub(ENDED_JOBS)).collect();
        if !forgotten.is_empty() {
            self.all.retain(|(_, job)| !forgotten.contains(job.id()));
        }
    }
}
