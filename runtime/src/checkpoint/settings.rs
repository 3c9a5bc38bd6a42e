//! How a job is told to take checkpoints.

use std::time::Duration;

use super::folder::JobKey;
use super::script::ScriptRun;
use crate::storage::Location;

/// How a job takes checkpoints, and finds those of its earlier runs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Checkpointing {
    /// The folder of all jobs' checkpoints. Without one they are temporary, and serve only restarts.
    pub dir: Option<Location>,
    /// What the job is known by there.
    pub key: JobKey,
    /// The name of its own folder there, if a server has chosen that. Otherwise it is found by the key.
    pub folder: Option<String>,
    /// The time from the start of one to the start of the next. Without one, only the job's end is recorded.
    pub interval: Option<Duration>,
    /// The least time from the end of one to the start of the next.
    pub min_pause: Duration,
    /// How long one may take.
    pub timeout: Duration,
    /// How many times in a row one may time out or fail to be written, before the job fails.
    pub tolerable_failures: u32,
    /// How many are kept.
    pub retained: usize,
    /// Whether they are kept when the job is cancelled.
    pub outlives_cancel: bool,
    /// Whether those of earlier runs are deleted, rather than resumed from.
    pub starts_afresh: bool,
    /// Whether the job keeps a ledger for each table that takes changes, which a rebuild needs.
    pub keeps_ledgers: bool,
    /// The script that the job is part of.
    pub script: Option<ScriptRun>,
}

impl Checkpointing {
    /// Flink's defaults. The other fields can be set afterwards.
    pub fn new(dir: Option<Location>, key: JobKey, interval: Option<Duration>) -> Self {
        Self {
            dir,
            key,
            folder: None,
            interval,
            min_pause: Duration::ZERO,
            timeout: Duration::from_secs(600),
            tolerable_failures: 0,
            retained: 1,
            outlives_cancel: true,
            starts_afresh: false,
            keeps_ledgers: false,
            script: None,
        }
    }
}
