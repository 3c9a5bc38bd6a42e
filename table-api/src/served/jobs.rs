//! A server's jobs, and what can be done with each: submitting, replacing, resuming and deleting.
//!
//! A job's record is written before the job starts, so a kill at any point leaves either the old version of the job or the new one.
//! Whoever changes a job has a [`Claim`] on it, and holds no lock meanwhile, so a job that is slow to start delays no other.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::{Condvar, Mutex};
use tamias_connectors::internal::s3::locate;
use tamias_runtime::internal::job::JobKeeper;
use tamias_runtime::job::JobStatus;
use tamias_runtime::{Error, ErrorKind, Result};

use super::folder::{DataFolder, remove};
use super::keeper::Keeper;
use super::options::SharedOptions;
use super::placement::{Identity, Known, Placement, place};
use super::record::{JobRecord, JobState, StoredRecord};
use super::run::Run;
use crate::engine::{ENDED_JOBS, Engine, SessionId};
use crate::job::JobClient;
use crate::options::fault_tolerance::DIR;
use crate::options::server::MAX_JOBS;

pub(super) struct Jobs {
    pub(super) engine: Engine,
    pub(super) folder: DataFolder,
    pub(super) options: SharedOptions,
    max_jobs: usize,
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    by_id: BTreeMap<String, Entry>,
    is_closing: bool,
}

struct Entry {
    /// The keeper of its latest run.
    keeper: Arc<Keeper>,
    /// There is none until a new job has started.
    client: Option<JobClient>,
    session: Option<SessionId>,
    is_claimed: bool,
}

/// The sole right to start, replace or delete one job, until this is dropped.
struct Claim<'a> {
    jobs: &'a Jobs,
    /// The keeper and the client of its latest run.
    keeper: Arc<Keeper>,
    client: Option<JobClient>,
}

impl Jobs {
    pub(super) fn new(engine: Engine, folder: DataFolder, options: SharedOptions, max_jobs: usize) -> Self {
        Self { engine, folder, options, max_jobs, state: Mutex::default(), released: Condvar::new() }
    }

    /// Starts the job of `record`, whose place has yet to be chosen. It may be a new one, or continue another.
    pub(super) fn submit(
        &self,
        mut record: JobRecord,
        session: SessionId,
        replaces: bool,
    ) -> Result<JobClient> {
        let claim = self.claim_for(&mut record, session, replaces)?;
        let stored = &claim.keeper.stored;
        let Some(earlier) = &claim.client else {
            let started = stored.update(|_| {}).and_then(|()| self.start(stored));
            return started.or_else(|error| self.forget(stored).and(Err(error)));
        };
        let run = Arc::new(Keeper::new(stored.clone()));
        let bound = Run::bind(&record, &run, &self.options)?;
        bound.check_saved_state()?;
        let was_live = is_live(earlier);
        if was_live {
            claim.keeper.suspend();
            earlier.stop();
            // If it fails as it stops, the new version goes on from its last checkpoint.
            let _ = earlier.wait();
        }
        let previous = stored.read().clone();
        record.has_checkpoint = previous.has_checkpoint && !record.starts_elsewhere();
        let started = stored.update(|stored| *stored = record).and_then(|()| bound.start());
        match started {
            Ok(client) => Ok(self.adopt(run, client)),
            Err(error) => Err(self.fall_back(stored, previous, error)),
        }
    }

    /// Starts a job that has been stopped or cancelled, or has failed, from its last checkpoint.
    pub(super) fn resume(&self, id: &str) -> Result<JobClient> {
        let claim = self.claim_ended(id, "resumed")?;
        let stored = &claim.keeper.stored;
        let previous = stored.read().clone();
        if previous.state == JobState::Finished {
            return Err(Error::invalid_query(format!(
                "job `{}` has finished, so it has nothing to resume",
                previous.name
            )));
        }
        let working_folder = working_folder()?;
        stored.update(|record| {
            record.state = JobState::Running;
            record.end_time = None;
            record.working_folder = working_folder;
        })?;
        self.start(stored).or_else(|error| stored.update(|record| *record = previous).and(Err(error)))
    }

    /// Forgets a job that has ended, and deletes its checkpoints.
    pub(super) fn delete(&self, id: &str) -> Result<()> {
        let claim = self.claim_ended(id, "deleted")?;
        let record = claim.keeper.stored.read().clone();
        // The place of a job that has finished may be another's by now.
        if record.state != JobState::Finished {
            let options = self.options.for_job(&record)?.snapshot();
            record.key.delete_checkpoints(&locate(&options.get(&DIR)?, &options)?)?;
        }
        self.forget(&claim.keeper.stored)?;
        tracing::info!("job `{}` has been deleted", record.name);
        Ok(())
    }

    /// The state that the record of the job `id` has, if it is one of these.
    pub(super) fn state_of(&self, id: &str) -> Option<JobState> {
        let keeper = self.state.lock().by_id.get(id)?.keeper.clone();
        Some(keeper.stored.read().state.clone())
    }

    /// Stops all jobs so that they come back with the server, and waits for that. It returns the failures on the way.
    pub(super) fn close(&self) -> Vec<Error> {
        let mut state = self.state.lock();
        state.is_closing = true;
        let mut stopped = state.suspend_unclaimed();
        self.released.wait_while(&mut state, |state| state.by_id.values().any(|entry| entry.is_claimed));
        stopped.extend(state.suspend_unclaimed());
        drop(state);
        let failures = stopped.iter().unique_by(|job| job.id()).filter_map(|job| job.wait().err());
        failures.filter(|error| error.kind() != ErrorKind::Cancelled).collect()
    }

    /// Lists `client` as the job of `keeper`.
    pub(super) fn adopt(&self, keeper: Arc<Keeper>, client: JobClient) -> JobClient {
        self.engine.keep_job(client.clone());
        let mut state = self.state.lock();
        let new = Entry { keeper: keeper.clone(), client: None, session: None, is_claimed: false };
        let entry = state.by_id.entry(keeper.id().to_owned()).or_insert(new);
        entry.keeper = keeper;
        entry.client = Some(client.clone());
        client
    }

    /// Starts a job whose record says that it runs.
    fn start(&self, stored: &Arc<StoredRecord>) -> Result<JobClient> {
        let keeper = Arc::new(Keeper::new(stored.clone()));
        let record = stored.read().clone();
        let client = Run::bind(&record, &keeper, &self.options)?.start()?;
        Ok(self.adopt(keeper, client))
    }

    /// Goes back to the `previous` version of a job whose new one has not started, and says so in the `error` about that.
    fn fall_back(&self, stored: &Arc<StoredRecord>, previous: JobRecord, error: Error) -> Error {
        let was_running = previous.state == JobState::Running;
        let restored = stored.update(|record| *record = previous);
        match restored.and_then(|()| was_running.then(|| self.start(stored)).transpose()) {
            Ok(None) => error,
            Ok(Some(_)) => error.context("the job runs on as it was"),
            Err(second) => {
                Keeper::new(stored.clone()).on_end(Some(&second));
                error.context(format!(
                    "the job has been stopped, and does not start as it was either: {}",
                    second.message()
                ))
            }
        }
    }

    fn forget(&self, stored: &StoredRecord) -> Result<()> {
        remove(stored.path())?;
        self.state.lock().by_id.remove(&stored.id);
        self.engine.remove_job(&stored.id);
        Ok(())
    }

    /// Claims the job that `record` continues, or else a new one, and gives `record` its place.
    fn claim_for(&self, record: &mut JobRecord, session: SessionId, replaces: bool) -> Result<Claim<'_>> {
        self.forget_oldest_history()?;
        let mut state = self.state.lock();
        state.check_is_open()?;
        let known = state.by_id.values().filter_map(|entry| entry.as_known(session)).collect_vec();
        let id = match place(&Identity::of(record), &known, replaces)? {
            Placement::Continues { id } => id,
            Placement::New { place } => {
                state.check_has_room(self.max_jobs)?;
                record.key.place = place;
                let id = uuid::Uuid::new_v4().simple().to_string();
                let stored = StoredRecord::new(id.clone(), self.folder.job_file(&id), record.clone());
                let keeper = Arc::new(Keeper::new(Arc::new(stored)));
                state
                    .by_id
                    .insert(id.clone(), Entry { keeper, client: None, session: None, is_claimed: false });
                id
            }
        };
        let entry = state.unclaimed(&id)?;
        let earlier = entry.keeper.stored.read();
        check_same_folder(&earlier, record)?;
        record.key.place = earlier.key.place;
        drop(earlier);
        entry.session = Some(session);
        Ok(self.claim(entry))
    }

    fn claim_ended(&self, id: &str, action: &str) -> Result<Claim<'_>> {
        let mut state = self.state.lock();
        state.check_is_open()?;
        let entry = state.unclaimed(id)?;
        if entry.is_live() {
            let message =
                format!("job `{}` is running, so it cannot be {action}", entry.keeper.stored.read().name);
            return Err(Error::invalid_query(message).help("stop it first"));
        }
        Ok(self.claim(entry))
    }

    fn claim(&self, entry: &mut Entry) -> Claim<'_> {
        entry.is_claimed = true;
        Claim { jobs: self, keeper: entry.keeper.clone(), client: entry.client.clone() }
    }

    fn forget_oldest_history(&self) -> Result<()> {
        let mut state = self.state.lock();
        let history = state.by_id.values_mut().filter(|entry| entry.is_history());
        let newest_first =
            history.sorted_by_cached_key(|entry| std::cmp::Reverse(entry.keeper.stored.read().end_time));
        let oldest = newest_first.skip(ENDED_JOBS).map(|entry| self.claim(entry)).collect_vec();
        drop(state);
        oldest.iter().try_for_each(|claim| self.forget(&claim.keeper.stored))
    }
}

impl State {
    fn unclaimed(&mut self, id: &str) -> Result<&mut Entry> {
        match self.by_id.get_mut(id) {
            None => Err(Error::invalid_query(format!("the server keeps no job with the id '{id}'"))),
            Some(entry) if entry.is_claimed => {
                let message =
                    format!("job `{}` is just being started or changed", entry.keeper.stored.read().name);
                Err(Error::invalid_query(message).help("try again in a moment"))
            }
            Some(entry) => Ok(entry),
        }
    }

    fn check_is_open(&self) -> Result<()> {
        if self.is_closing {
            Err(Error::new(ErrorKind::Cancelled, "the server is shutting down"))
        } else {
            Ok(())
        }
    }

    fn check_has_room(&self, max_jobs: usize) -> Result<()> {
        if self.by_id.values().filter(|entry| !entry.is_history()).count() < max_jobs {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::LimitExceeded,
            format!("the server has {max_jobs} jobs that run or can be resumed"),
        )
        .help(format!("delete one in the console, or raise `{}`", MAX_JOBS.key)))
    }

    /// Asks the jobs that run to stop for the server's sake, and returns them.
    fn suspend_unclaimed(&self) -> Vec<JobClient> {
        let suspend = |entry: &Entry| {
            entry.keeper.suspend();
            entry.client.clone().inspect(JobClient::stop)
        };
        self.by_id.values().filter(|entry| !entry.is_claimed && entry.is_live()).filter_map(suspend).collect()
    }
}

impl Entry {
    fn is_live(&self) -> bool {
        self.is_claimed || self.client.as_ref().is_some_and(is_live)
    }

    fn is_history(&self) -> bool {
        !self.is_live() && self.keeper.stored.read().is_history()
    }

    /// A job that is just finishing still has its place.
    fn as_known(&self, session: SessionId) -> Option<Known> {
        let is_live = self.is_live();
        let record = self.keeper.stored.read();
        (is_live || record.state != JobState::Finished).then(|| Known {
            id: self.keeper.id().to_owned(),
            identity: Identity::of(&record),
            place: record.key.place,
            is_live,
            is_own: self.session == Some(session),
        })
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(entry) = self.jobs.state.lock().by_id.get_mut(self.keeper.id()) {
            entry.is_claimed = false;
        }
        self.jobs.released.notify_all();
    }
}

/// Fails if `new` would start afresh only because it looks for the job's checkpoints in another folder.
fn check_same_folder(earlier: &JobRecord, new: &JobRecord) -> Result<()> {
    if !earlier.has_checkpoint || new.starts_elsewhere() || earlier.checkpoint_dir() == new.checkpoint_dir() {
        return Ok(());
    }
    let folder = earlier.checkpoint_dir().map_or("the server's folder".to_owned(), |dir| format!("`{dir}`"));
    Err(Error::new(ErrorKind::Checkpoint, format!("job `{}` has its checkpoints in {folder}", earlier.name))
        .help(format!(
            "leave `{}` as it was; to move the job, stop it with a savepoint and start it from that",
            DIR.key
        )))
}

pub(super) fn working_folder() -> Result<std::path::PathBuf> {
    std::env::current_dir().map_err(|cause| Error::io("cannot find the working folder", &cause))
}

fn is_live(job: &JobClient) -> bool {
    matches!(job.status(), JobStatus::Running | JobStatus::Restarting)
}
