//! What a server does with the jobs in its folder when it starts.
//!
//! Each job that was running comes back on a thread of its own. Its database or its broker may come up later than the server, so
//! it is tried again if its sources or its sinks do not open.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use itertools::Itertools;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::internal::connector::cancelled;
use tamias_runtime::internal::job::JobKeeper;
use tamias_runtime::time::{Clock, SystemClock};
use tamias_runtime::{Error, ErrorKind, Result};

use super::folder::read_json;
use super::jobs::{Jobs, working_folder};
use super::keeper::{Keeper, on_one_line};
use super::record::{JobRecord, JobState, StoredRecord};
use super::run::Run;
use crate::dormant::{DormantJob, Request};
use crate::job::JobClient;

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

/// The stack of a thread that executes statements, which are parsed and planned by recursion.
pub const STACK_SIZE: usize = 256 << 20;

/// A job that is listed as restarting, and has yet to be started.
pub(super) struct Returning {
    keeper: Arc<Keeper>,
    job: DormantJob,
}

/// Lists all jobs in the folder, and returns those that are to come back. One whose file is damaged is listed as failed.
pub(super) fn list_jobs(jobs: &Jobs) -> Result<Vec<Returning>> {
    let mut records = Vec::new();
    for id in jobs.folder.job_ids()? {
        let path = jobs.folder.job_file(&id);
        match read_json::<JobRecord>(&path) {
            Ok(record) => records.extend(record.map(|record| StoredRecord::new(id, path, record))),
            Err(error) => list_damaged(jobs, &id, error),
        }
    }
    let mut returning = Vec::new();
    for stored in records.into_iter().sorted_by_key(|stored| stored.read().submit_time) {
        let stored = Arc::new(stored);
        if stored.read().state == JobState::Running {
            returning.push(Returning::list(jobs, stored));
        } else {
            jobs.adopt_dormant(Arc::new(Keeper::new(stored)));
        }
    }
    Ok(returning)
}

impl Returning {
    /// Lists the job of a record that says that it runs.
    pub(super) fn list(jobs: &Jobs, stored: Arc<StoredRecord>) -> Self {
        let keeper = Arc::new(Keeper::new(stored));
        Self { job: jobs.adopt_dormant(keeper.clone()), keeper }
    }

    /// Starts to bring the job back. The thread holds `first_attempt` until it has tried once.
    pub(super) fn begin(self, jobs: Arc<Jobs>, first_attempt: impl Send + 'static) {
        let job = self.job.clone();
        let thread = thread::Builder::new().name("tamias-comeback".to_owned()).stack_size(STACK_SIZE);
        if let Err(cause) = thread.spawn(move || self.bring_back(&jobs, first_attempt)) {
            job.end(SystemClock.now(), Err(Error::no_thread(cause)), false);
        }
    }

    fn bring_back(self, jobs: &Jobs, first_attempt: impl Send) {
        let mut outcome = self.start(jobs);
        drop(first_attempt);
        let mut delay = FIRST_DELAY;
        while let Err(error) = &outcome
            && error.kind() == ErrorKind::Io
        {
            tracing::warn!(
                "job `{}` is tried again in {} s: {}",
                self.job.name(),
                delay.as_secs(),
                error.message()
            );
            self.job.add_failure(SystemClock.now(), error.clone());
            match self.job.pause(delay) {
                Some(Request::Stop) => return self.end(Ok(())),
                Some(Request::Cancel) => return self.end(Err(cancelled())),
                None => {}
            }
            delay = LONGEST_DELAY.min(delay * 2);
            outcome = self.start(jobs);
        }
        if let Err(error) = outcome {
            // The fault may be the server's, such as a variable that it lacks. So the next server tries again.
            self.keeper.suspend();
            tracing::error!("job `{}` has not come back: {}", self.job.name(), on_one_line(&error));
            self.end(Err(error));
        }
    }

    fn start(&self, jobs: &Jobs) -> Result<()> {
        let record = self.keeper.stored.read();
        if let Some(path) = record.relative_path()
            && record.working_folder != working_folder()?
        {
            let message = format!(
                "its path `{path}` starts in `{}`, which is not the server's working folder",
                record.working_folder.display()
            );
            return Err(Error::invalid_option(message).help(
                "start the server there; or, if the files have moved too, resume the job in the console",
            ));
        }
        let client =
            Run::bind(&record, &self.keeper, &jobs.options)?.checked()?.start().map_err(as_passing)?;
        if record.is_batch {
            tracing::warn!(
                "job `{}` is in batch mode, so it starts over. A sink that publishes rows as they come gets some twice",
                record.name
            );
        }
        if let Some(job) = jobs.adopt(self.keeper.clone(), client).local() {
            self.job.come_back_as(job.clone());
        }
        Ok(())
    }

    fn end(&self, outcome: Result<()>) {
        self.keeper.on_end(outcome.as_ref().err());
        let was_stopped = outcome.is_ok();
        self.job.end(SystemClock.now(), outcome, was_stopped);
    }
}

/// A sink blames its options if it cannot connect at a job's start. But this job has run with them, so the cause may pass.
fn as_passing(error: Error) -> Error {
    if error.kind() == ErrorKind::InvalidOption { error.with_kind(ErrorKind::Io) } else { error }
}

fn list_damaged(jobs: &Jobs, id: &str, error: Error) {
    tracing::error!("job {id} cannot come back: {}", on_one_line(&error));
    let now = SystemClock.now();
    let job = DormantJob::new(id, &format!("jobs/{id}.json"), now);
    job.end(now, Err(error), false);
    jobs.damaged.lock().insert(id.to_owned());
    jobs.engine.keep_job(JobClient::of_dormant(job, String::new(), false));
}
