//! The list of a server's jobs, and who is at work on which.
//!
//! Whoever changes a job has a [`Claim`] on it, and holds no lock meanwhile, so a job that is slow to start delays no other.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::{Condvar, Mutex};
use tamias_runtime::internal::job::JobKeeper;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use super::folder::DataFolder;
use super::keeper::Keeper;
use super::placement::{Identity, Intent, Known, Placement, check_for_rivals, place};
use super::record::{JobRecord, JobState, StoredRecord};
use crate::engine::{ENDED_JOBS, SessionId};
use crate::job::{JobClient, is_live};
use crate::options::server::MAX_JOBS;

/// How many of the jobs that are over keep their plans and their metrics.
const DETAILED_JOBS: usize = 16;

pub(super) struct Register {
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
pub(super) struct Claim<'a> {
    register: &'a Register,
    /// The keeper and the client of its latest run.
    pub(super) keeper: Arc<Keeper>,
    pub(super) client: Option<JobClient>,
}

/// The jobs that are over, and that newer ones have pushed back.
pub(super) struct OldJobs<'a> {
    /// Those that are to be listed without their plans.
    pub(super) faded: Vec<Claim<'a>>,
    pub(super) forgotten: Vec<Claim<'a>>,
}

impl Register {
    pub(super) fn new(max_jobs: usize) -> Self {
        Self { max_jobs, state: Mutex::default(), released: Condvar::new() }
    }

    /// The keeper of the latest run of the job `id`.
    pub(super) fn keeper_of(&self, id: &str) -> Option<Arc<Keeper>> {
        Some(self.state.lock().by_id.get(id)?.keeper.clone())
    }

    pub(super) fn record_of(&self, id: &str) -> Option<Arc<JobRecord>> {
        Some(self.keeper_of(id)?.stored.read())
    }

    /// Whether a job that has not finished has a folder of checkpoints with this name.
    pub(super) fn has_folder(&self, name: &str) -> bool {
        let state = self.state.lock();
        let mut records = state.by_id.values().map(|entry| entry.keeper.stored.read());
        records.any(|record| record.folder == name && record.state != JobState::Finished)
    }

    /// Notes the latest run of a job.
    pub(super) fn set_run(&self, keeper: Arc<Keeper>, client: JobClient) {
        let mut state = self.state.lock();
        let entry = state.by_id.entry(keeper.id().to_owned()).or_insert_with(|| Entry::new(keeper.clone()));
        entry.keeper = keeper;
        entry.client = Some(client);
    }

    pub(super) fn remove(&self, id: &str) {
        self.state.lock().by_id.remove(id);
    }

    /// Claims the job that `record` continues, or else a new one, and gives `record` its place.
    pub(super) fn claim_for(
        &self,
        record: &mut JobRecord,
        session: SessionId,
        intent: Intent,
        folder: &DataFolder,
    ) -> Result<Claim<'_>> {
        let identity = Identity::of(record);
        let mut state = self.state.lock();
        state.check_is_open()?;
        let known = state.known(Some(session));
        let mut similar = None;
        let id = match place(&identity, &known, intent)? {
            Placement::Continues { id } => id,
            Placement::New { place } => {
                state.check_has_room(self.max_jobs)?;
                let may_be_meant = |job: &&Known| {
                    let matters = if job.is_live {
                        !record.is_bounded
                    } else {
                        !record.starts_from_savepoint() && !intent.starts_afresh
                    };
                    matters && identity.resembles(&job.identity) && !identity.is_sibling_of(&job.identity)
                };
                similar = known
                    .iter()
                    .find(may_be_meant)
                    .map(|job| (state.by_id[&job.id].keeper.stored.clone(), job.is_live));
                record.key.place = place;
                let id = uuid::Uuid::new_v4().simple().to_string();
                let stored = StoredRecord::new(id.clone(), folder.job_file(&id), record.clone());
                state.by_id.insert(id.clone(), Entry::new(Arc::new(Keeper::new(Arc::new(stored)))));
                id
            }
        };
        let entry = state.unclaimed(&id)?;
        record.key.place = entry.keeper.stored.read().key.place;
        entry.session = Some(session);
        let claim = self.claim(entry);
        drop(state);
        if let Some((other, is_live)) = similar {
            let relation = if is_live { "runs beside" } else { "does not go on from" };
            warn(format!(
                "job `{}` is new, and {relation} job `{}` with the id {}, which reads and writes some of the same tables",
                record.name,
                other.read().name,
                other.id
            ));
        }
        Ok(claim)
    }

    /// Claims a job that has ended, in order to resume it.
    pub(super) fn claim_to_resume(&self, id: &str) -> Result<Claim<'_>> {
        let mut state = self.state.lock();
        let known = state.known(None);
        let entry = state.ended(id, "resumed")?;
        let record = entry.keeper.stored.read();
        if record.state == JobState::Finished {
            return Err(Error::invalid_query(format!(
                "job `{}` has finished, so it has nothing to resume",
                record.name
            )));
        }
        let identity = Identity::of(&record);
        check_for_rivals(&identity, known.iter().filter(|job| !identity.has_run_beside(&job.identity)))
            .map_err(|error| error.help("stop that one first"))?;
        Ok(self.claim(entry))
    }

    /// Claims a job that has ended, in order to delete it.
    pub(super) fn claim_to_delete(&self, id: &str) -> Result<Claim<'_>> {
        Ok(self.claim(self.state.lock().ended(id, "deleted")?))
    }

    pub(super) fn claim_old_jobs(&self) -> OldJobs<'_> {
        let mut state = self.state.lock();
        let history = state.by_id.values_mut().filter(|entry| entry.is_history());
        let newest_first = history.sorted_by_cached_key(|entry| Reverse(entry.keeper.stored.read().end_time));
        let mut old = OldJobs { faded: Vec::new(), forgotten: Vec::new() };
        for (age, entry) in newest_first.enumerate().skip(DETAILED_JOBS) {
            if age >= ENDED_JOBS {
                old.forgotten.push(self.claim(entry));
            } else if entry.client.as_ref().is_some_and(|client| client.local().is_some()) {
                old.faded.push(self.claim(entry));
            }
        }
        old
    }

    /// Takes no more claims, and asks each job that runs to stop so that it comes back with the server. It returns those.
    pub(super) fn close(&self) -> Vec<JobClient> {
        let mut state = self.state.lock();
        state.is_closing = true;
        let mut stopped = state.suspend_unclaimed();
        self.released.wait_while(&mut state, |state| state.by_id.values().any(|entry| entry.is_claimed));
        stopped.extend(state.suspend_unclaimed());
        stopped.into_iter().unique_by(|job| job.id().to_owned()).collect()
    }

    fn claim(&self, entry: &mut Entry) -> Claim<'_> {
        entry.is_claimed = true;
        Claim { register: self, keeper: entry.keeper.clone(), client: entry.client.clone() }
    }
}

impl State {
    /// A job that has finished is none that a statement could be, whoever has claimed it.
    fn known(&self, session: Option<SessionId>) -> Vec<Known> {
        let known = |(id, entry): (&String, &Entry)| {
            let record = entry.keeper.stored.read();
            (record.state != JobState::Finished).then(|| Known {
                id: id.clone(),
                identity: Identity::of(&record),
                place: record.key.place,
                is_live: entry.is_live(),
                has_checkpoint: record.has_checkpoint,
                is_own: session.is_some() && entry.session == session,
            })
        };
        self.by_id.iter().filter_map(known).collect()
    }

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

    /// The job `id`, which must have ended in order to be `treated` so.
    fn ended(&mut self, id: &str, treated: &str) -> Result<&mut Entry> {
        self.check_is_open()?;
        let entry = self.unclaimed(id)?;
        if entry.is_live() {
            let message =
                format!("job `{}` is running, so it cannot be {treated}", entry.keeper.stored.read().name);
            return Err(Error::invalid_query(message).help("stop it first"));
        }
        Ok(entry)
    }

    fn check_is_open(&self) -> Result<()> {
        if self.is_closing {
            return Err(Error::new(ErrorKind::Cancelled, "the server is shutting down"));
        }
        Ok(())
    }

    fn check_has_room(&self, max_jobs: usize) -> Result<()> {
        if self.by_id.values().filter(|entry| !entry.keeper.stored.read().is_history()).count() < max_jobs {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::LimitExceeded,
            format!("the server has {max_jobs} jobs that run or can be resumed"),
        )
        .help(format!("delete one in the console, or raise `{}`", MAX_JOBS.key)))
    }

    fn suspend_unclaimed(&self) -> Vec<JobClient> {
        let suspend = |entry: &Entry| {
            entry.keeper.suspend();
            entry.client.clone().inspect(JobClient::stop)
        };
        self.by_id.values().filter(|entry| !entry.is_claimed && entry.is_live()).filter_map(suspend).collect()
    }
}

impl Entry {
    fn new(keeper: Arc<Keeper>) -> Self {
        Self { keeper, client: None, session: None, is_claimed: false }
    }

    fn is_live(&self) -> bool {
        self.is_claimed || self.client.as_ref().is_some_and(is_live)
    }

    fn is_history(&self) -> bool {
        !self.is_live() && self.keeper.stored.read().is_history()
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(entry) = self.register.state.lock().by_id.get_mut(self.keeper.id()) {
            entry.is_claimed = false;
        }
        self.register.released.notify_all();
    }
}
