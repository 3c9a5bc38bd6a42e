//! Keeps a job's record true while the job runs. Each change is on the disk before the job acts on it or tells of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;
use tamias_planner::internal::JobDefinition;
use tamias_runtime::internal::job::JobKeeper;
use tamias_runtime::time::{Clock, SystemClock};
use tamias_runtime::{Error, ErrorKind, Result};

use super::record::{JobState, STARTING_OPTIONS, StoredRecord};
use crate::hosted::Hosts;

/// The keeper of one run of a job.
pub(super) struct Keeper {
    pub(super) stored: Arc<StoredRecord>,
    /// The processes of the run's Java and Python functions, which it shares with no other job.
    pub(super) hosts: Arc<Hosts>,
    /// Whether its checkpoints are deleted when it is cancelled.
    pub(super) cancel_discards: AtomicBool,
    /// Whether the run ends only so that another can follow.
    is_suspended: AtomicBool,
}

impl Keeper {
    pub(super) fn new(stored: Arc<StoredRecord>) -> Self {
        Self {
            stored,
            hosts: Arc::default(),
            cancel_discards: AtomicBool::new(false),
            is_suspended: AtomicBool::new(false),
        }
    }

    /// Leaves the job's record saying that it runs, however this run ends, unless it finishes.
    pub(super) fn suspend(&self) {
        self.is_suspended.store(true, Ordering::SeqCst);
    }
}

impl JobKeeper for Keeper {
    fn id(&self) -> &str {
        &self.stored.id
    }

    fn has_checkpoint(&self) -> bool {
        self.stored.read().has_checkpoint
    }

    fn on_checkpoint(&self) -> Result<()> {
        let record = self.stored.read();
        let is_known =
            record.has_checkpoint && STARTING_OPTIONS.iter().all(|key| record.options.text(key).is_none());
        if is_known {
            return Ok(());
        }
        self.stored.update(|record| {
            record.has_checkpoint = true;
            STARTING_OPTIONS.iter().for_each(|key| record.options.remove(key));
        })
    }

    fn on_finish(&self) -> Result<()> {
        self.stored.update(|record| {
            record.state = JobState::Finished;
            record.end_time = Some(SystemClock.now());
            record.has_checkpoint = false;
            record.definition = JobDefinition::default();
        })
    }

    fn on_end(&self, error: Option<&Error>) {
        self.hosts.release();
        if self.is_suspended.load(Ordering::SeqCst) || self.stored.read().state == JobState::Finished {
            return;
        }
        let state = match error {
            None => JobState::Stopped,
            Some(error) if error.kind() == ErrorKind::Cancelled => JobState::Cancelled,
            Some(error) => {
                tracing::error!("job `{}`: {}", self.stored.read().name, on_one_line(error));
                JobState::Failed(self.stored.read().report_of(error))
            }
        };
        let written = self.stored.update(|record| {
            record.has_checkpoint &=
                !(state == JobState::Cancelled && self.cancel_discards.load(Ordering::SeqCst));
            record.state = state;
            record.end_time = Some(SystemClock.now());
        });
        if let Err(error) = written {
            tracing::error!(
                "job `{}` has ended, but will be back when the server next starts: {}",
                self.stored.read().name,
                error.message()
            );
        }
    }
}

impl std::fmt::Debug for Keeper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Keeper").field("id", &self.stored.id).finish_non_exhaustive()
    }
}

/// All that `error` says, for a log.
pub(super) fn on_one_line(error: &Error) -> String {
    error.to_string().lines().map(str::trim).join("; ")
}
