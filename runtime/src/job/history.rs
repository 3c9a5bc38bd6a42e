//! What has befallen a job: its checkpoints, its failures and its end.

use std::collections::VecDeque;
use std::path::PathBuf;

use crate::Error;
use crate::checkpoint::CheckpointInfo;

/// How many checkpoints, and how many failures, are remembered.
const REMEMBERED: usize = 16;

/// A job's past. Times are in milliseconds since the epoch.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct JobHistory {
    /// When it ended, if it has.
    pub end_time: Option<i64>,
    /// Its latest checkpoints, newest first.
    pub checkpoints: VecDeque<CheckpointInfo>,
    /// The number of checkpoints that it has completed.
    pub completed_checkpoints: u64,
    /// The number that it began and gave up, because it failed or was cancelled, and of failed attempts to write one.
    pub abandoned_checkpoints: u64,
    /// Whether it is taking one now.
    pub is_checkpointing: bool,
    /// How often it has started from a checkpoint or a savepoint.
    pub restores: u64,
    /// The last time that it did so, and from which folder.
    pub latest_restore: Option<(i64, PathBuf)>,
    /// Its latest failures with their times, newest first, whether or not it restarted after them.
    pub failures: VecDeque<(i64, Error)>,
    /// How often it has restarted, or is about to.
    pub restarts: u64,
}

impl JobHistory {
    pub(super) fn add_checkpoint(&mut self, checkpoint: CheckpointInfo) {
        self.completed_checkpoints += 1;
        self.checkpoints.push_front(checkpoint);
        self.checkpoints.truncate(REMEMBERED);
    }

    pub(super) fn add_failure(&mut self, time: i64, error: &Error) {
        self.abandon_checkpoint();
        self.failures.push_front((time, error.clone()));
        self.failures.truncate(REMEMBERED);
    }

    pub(super) fn abandon_checkpoint(&mut self) {
        self.abandoned_checkpoints += u64::from(std::mem::take(&mut self.is_checkpointing));
    }
}
