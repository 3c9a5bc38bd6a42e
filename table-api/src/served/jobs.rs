//! What can be done with a server's jobs: submitting, replacing, resuming and deleting.
//!
//! A job's record is written before the job starts, so a kill at any point leaves either the old version of the job or the new one.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use tamias_connectors::internal::s3::locate;
use tamias_runtime::internal::connector::cancelled;
use tamias_runtime::internal::job::JobKeeper;
use tamias_runtime::internal::storage::Location;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use super::comeback::Returning;
use super::folder::{DataFolder, remove};
use super::keeper::Keeper;
use super::options::SharedOptions;
use super::placement::Intent;
use super::record::{JobRecord, JobState, StoredRecord};
use super::register::{Claim, Register};
use super::run::Run;
use crate::dormant::DormantJob;
use crate::engine::{Engine, SessionId};
use crate::job::{JobClient, is_live};
use crate::options::fault_tolerance::DIR;

pub(super) struct Jobs {
    pub(super) engine: Engine,
    pub(super) folder: DataFolder,
    pub(super) options: SharedOptions,
    pub(super) register: Register,
    /// The ids of the jobs whose files are damaged, and which therefore have no record.
    pub(super) damaged: Mutex<BTreeSet<String>>,
}

impl Jobs {
    /// Starts the job of `record`, whose place has yet to be chosen. It may be a new one, or continue another.
    pub(super) fn submit(
        self: &Arc<Self>,
        mut record: JobRecord,
        session: SessionId,
        intent: Intent,
    ) -> Result<JobClient> {
        self.clear_old_jobs()?;
        let claim = self.register.claim_for(&mut record, session, intent, &self.folder)?;
        let stored = &claim.keeper.stored;
        match &claim.client {
            Some(earlier) => self.replace(&claim, earlier, record, intent),
            None => self.start_new(stored, intent).or_else(|error| self.forget(stored).and(Err(error))),
        }
    }

    /// Starts a job that has been stopped or cancelled, or has failed, from its last checkpoint.
    pub(super) fn resume(&self, id: &str) -> Result<JobClient> {
        let claim = self.register.claim_to_resume(id)?;
        let stored = &claim.keeper.stored;
        let previous = stored.read();
        let working_folder = working_folder()?;
        stored.update(|record| {
            record.state = JobState::Running;
            record.end_time = None;
            record.working_folder = working_folder;
        })?;
        self.start(stored)
            .or_else(|error| stored.update(|record| record.clone_from(&previous)).and(Err(error)))
    }

    /// Forgets a job that has ended, and deletes its checkpoints.
    pub(super) fn delete(&self, id: &str) -> Result<()> {
        // Without a record, it is not known which checkpoints are the job's own.
        if self.damaged.lock().contains(id) {
            remove(&self.folder.job_file(id))?;
            self.damaged.lock().remove(id);
            self.engine.remove_job(id);
            return Ok(());
        }
        let claim = self.register.claim_to_delete(id)?;
        let record = claim.keeper.stored.read();
        if record.state != JobState::Finished {
            self.delete_checkpoints(&record)?;
        }
        self.forget(&claim.keeper.stored)?;
        tracing::info!("job `{}` has been deleted", record.name);
        Ok(())
    }

    /// Lists `client` as the job of `keeper`.
    pub(super) fn adopt(&self, keeper: Arc<Keeper>, client: JobClient) -> JobClient {
        self.engine.keep_job(client.clone());
        self.register.set_run(keeper, client.clone());
        client
    }

    /// Lists a job as its record has it, without running it. One that is to run shows as restarting.
    pub(super) fn adopt_dormant(&self, keeper: Arc<Keeper>) -> DormantJob {
        let record = keeper.stored.read();
        let job = DormantJob::new(keeper.id(), &record.name, record.submit_time);
        let end_time = record.end_time.unwrap_or(record.submit_time);
        match &record.state {
            JobState::Running => {}
            // As while it ran, a bounded job that has work left does not count as finished.
            JobState::Stopped if record.is_bounded => job.end(end_time, Err(cancelled()), true),
            JobState::Stopped => job.end(end_time, Ok(()), true),
            JobState::Finished => job.end(end_time, Ok(()), false),
            JobState::Cancelled => job.end(end_time, Err(cancelled()), false),
            JobState::Failed(report) => job.end(end_time, Err(report.clone().into_error()), false),
        }
        self.adopt(keeper, JobClient::of_dormant(job.clone(), record.sql.clone(), record.is_batch));
        job
    }

    fn start_new(&self, stored: &Arc<StoredRecord>, intent: Intent) -> Result<JobClient> {
        let record = stored.read();
        let taken_over = if intent.starts_afresh { None } else { self.folder_of_script(&record)? };
        stored.update(|record| record.folder = taken_over.unwrap_or(record.folder.clone()))?;
        self.start(stored).inspect_err(|_| self.discard_unused_folder(&record))
    }

    /// The folder that a script has left for the new job of `record`: the one with its SQL, or else the only one with its name.
    fn folder_of_script(&self, record: &JobRecord) -> Result<Option<String>> {
        if record.checkpoint_dir().is_none() {
            return Ok(None);
        }
        let dir = self.checkpoint_dir(record)?;
        let JobRecord { key, fingerprint, is_bounded, .. } = record;
        let mut folders = key.script_folders(&dir)?;
        folders.retain(|folder| !self.register.has_folder(&folder.name));
        let alike = folders
            .iter()
            .filter(|folder| folder.key.name == key.name && folder.key.sinks.is_subset(&key.sinks))
            .collect_vec();
        let same = alike
            .iter()
            .filter(|folder| folder.fingerprint.as_ref() == Some(fingerprint))
            .min_by_key(|folder| folder.key.place);
        let edited = alike.first().filter(|_| alike.len() == 1 && key.name.is_some() && !is_bounded);
        let taken = same.or(edited).map(|folder| folder.name.clone());
        if let Some(other) = folders.first().filter(|_| taken.is_none() && !record.starts_from_savepoint()) {
            warn(format!(
                "job `{}` starts afresh, and not from `{}`, which is of a script's job with one of its sinks. To move that job, submit it unchanged",
                record.name,
                dir.join(&other.name)
            ));
        }
        Ok(taken)
    }

    /// Deletes the new folder of a job that has not started. Nothing in there counts, so it does no harm if that fails.
    fn discard_unused_folder(&self, record: &JobRecord) {
        let _ = self.delete_checkpoints(record);
    }

    /// Has `record` take the place of the job that is claimed, whose latest run is `earlier`.
    ///
    /// A job that starts afresh does that in a new folder, so that the old version keeps its state until the new one runs.
    fn replace(
        self: &Arc<Self>,
        claim: &Claim<'_>,
        earlier: &JobClient,
        mut record: JobRecord,
        intent: Intent,
    ) -> Result<JobClient> {
        let stored = &claim.keeper.stored;
        if !intent.starts_afresh {
            inherit_checkpoints(&mut record, &stored.read())?;
        }
        let keeper = Arc::new(Keeper::new(stored.clone()));
        let run = Run::bind(&record, &keeper, &self.options)?;
        run.check_saved_state()?;
        if is_live(earlier) {
            claim.keeper.suspend();
            earlier.stop();
            // If it fails as it stops, the new version goes on from its last checkpoint.
            let _ = earlier.wait();
        }
        let previous = stored.read();
        if !intent.starts_afresh {
            record.has_checkpoint = previous.has_checkpoint && !record.starts_from_savepoint();
        }
        let client = match stored.update(|stored| stored.clone_from(&record)).and_then(|()| run.start()) {
            Ok(client) => self.adopt(keeper, client),
            Err(error) => {
                if intent.starts_afresh {
                    self.discard_unused_folder(&record);
                }
                return Err(self.fall_back(stored, &previous, error));
            }
        };
        if intent.starts_afresh {
            warn(format!("job `{}` starts afresh, and gives its sinks all rows again", previous.name));
            if let Err(error) = self.delete_checkpoints(&previous) {
                warn(format!(
                    "its earlier checkpoints are left in `{}`: {}",
                    previous.folder,
                    error.message()
                ));
            }
        }
        Ok(client)
    }

    /// Starts a job whose record says that it runs.
    fn start(&self, stored: &Arc<StoredRecord>) -> Result<JobClient> {
        let keeper = Arc::new(Keeper::new(stored.clone()));
        let client = Run::bind(&stored.read(), &keeper, &self.options)?.start()?;
        Ok(self.adopt(keeper, client))
    }

    /// Goes back to the `previous` version of a job whose new one has not started, and says so in the `error` about that.
    fn fall_back(self: &Arc<Self>, stored: &Arc<StoredRecord>, previous: &JobRecord, error: Error) -> Error {
        let restored = stored.update(|record| record.clone_from(previous));
        match restored {
            Err(second) => error.context(format!(
                "the job is not running, and its file is not as it was: {}",
                second.message()
            )),
            Ok(()) if previous.state != JobState::Running => error,
            Ok(()) if self.start(stored).is_ok() => error.context("the job runs on as it was"),
            Ok(()) => {
                Returning::list(self, stored.clone()).begin(self.clone(), ());
                error.context("the job does not start as it was either, which is tried again")
            }
        }
    }

    /// A plan may hold megabytes of `VALUES`, so only the last few jobs that are over keep theirs.
    fn clear_old_jobs(&self) -> Result<()> {
        let old = self.register.claim_old_jobs();
        for claim in &old.faded {
            self.adopt_dormant(claim.keeper.clone());
        }
        old.forgotten.iter().try_for_each(|claim| self.forget(&claim.keeper.stored))
    }

    fn forget(&self, stored: &StoredRecord) -> Result<()> {
        let removed = remove(stored.path());
        self.register.remove(&stored.id);
        self.engine.remove_job(&stored.id);
        removed
    }

    fn delete_checkpoints(&self, record: &JobRecord) -> Result<()> {
        record.key.delete_checkpoints(&self.checkpoint_dir(record)?, &record.folder)
    }

    fn checkpoint_dir(&self, record: &JobRecord) -> Result<Location> {
        let options = self.options.for_job(record)?.snapshot();
        locate(&options.get(&DIR)?, &options)
    }
}

/// Gives `new` the folder of the `earlier` version of its job. It fails if `new` would look for that in the wrong place.
fn inherit_checkpoints(new: &mut JobRecord, earlier: &JobRecord) -> Result<()> {
    new.folder.clone_from(&earlier.folder);
    new.has_checkpoint = earlier.has_checkpoint && !new.starts_from_savepoint();
    if !new.has_checkpoint || earlier.checkpoint_dir() == new.checkpoint_dir() {
        return Ok(());
    }
    let dir = earlier.checkpoint_dir().map_or("the server's folder".to_owned(), |dir| format!("`{dir}`"));
    Err(Error::new(ErrorKind::Checkpoint, format!("job `{}` has its checkpoints in {dir}", earlier.name))
        .help(format!(
            "leave `{}` as it was; to move the job, stop it with a savepoint and start it from that",
            DIR.key
        )))
}

pub(super) fn working_folder() -> Result<PathBuf> {
    std::env::current_dir().map_err(|cause| Error::io("cannot find the working folder", &cause))
}
