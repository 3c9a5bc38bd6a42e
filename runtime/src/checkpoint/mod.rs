//! Checkpoints and savepoints: what they hold, where they lie, and how a job finds its own again.
//!
//! Each instance of each state appends its changes to a log. A checkpoint is a small metadata file that names
//! a prefix of each log, so it costs what has changed, and never touches the bytes of an earlier one. It exists from
//! the moment that its folder is renamed into place, after all that it names is on disk. Only then do sinks publish.
//!
//! ```text
//! <dir>/<job>-<digest>-<place>.lock      held by the process that runs the job
//! <dir>/<job>-<digest>-<place>/_job      whose folder it is
//! <dir>/<job>-<digest>-<place>/chk-<n>/_metadata
//! <dir>/<job>-<digest>-<place>/shared/   the logs
//! <dir>/<job>-<digest>-<place>/sink-<tag>/  a sink's own files
//! <dir>/script-<id>.unfinished           while it exists, that script's finished jobs are skipped
//! ```
//!
//! A savepoint is one folder, with a `_metadata` and copies of its logs.

mod folder;
mod identity;
pub(crate) mod log;
mod matching;
pub(crate) mod metadata;
mod positions;
mod restore;
mod script;
mod store;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use folder::JobFolder;
#[doc(hidden)]
pub use folder::JobKey;
#[doc(hidden)]
pub use identity::{Identity, Role, Term, digest};
#[doc(hidden)]
pub use metadata::is_checkpoint;
pub(crate) use positions::Positions;
pub(crate) use restore::{Restore, with_state};
#[doc(hidden)]
pub use script::ScriptRun;
pub(crate) use store::{Store, write_savepoint};

/// How a job takes checkpoints, and finds those of its earlier runs.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Checkpointing {
    /// The folder of all jobs' checkpoints. Without one they are temporary, and serve only restarts.
    pub dir: Option<PathBuf>,
    /// What the job is known by there.
    pub key: JobKey,
    /// The time from the start of one to the start of the next. Without one, only the job's end is recorded.
    pub interval: Option<Duration>,
    /// The least time from the end of one to the start of the next.
    pub min_pause: Duration,
    /// How long one may take.
    pub timeout: Duration,
    /// How many timeouts in a row the job outlives.
    pub tolerable_timeouts: u32,
    /// How many are kept.
    pub retained: usize,
    /// Whether they are kept when the job is cancelled.
    pub outlives_cancel: bool,
    /// Whether those of earlier runs are deleted, rather than resumed from.
    pub starts_afresh: bool,
    /// The script that the job is part of.
    pub script: Option<ScriptRun>,
}

impl Checkpointing {
    /// Flink's defaults. The other fields can be set afterwards.
    pub fn new(dir: Option<PathBuf>, key: JobKey, interval: Option<Duration>) -> Self {
        Self {
            dir,
            key,
            interval,
            min_pause: Duration::ZERO,
            timeout: Duration::from_secs(600),
            tolerable_timeouts: 0,
            retained: 1,
            outlives_cancel: true,
            starts_afresh: false,
            script: None,
        }
    }
}

/// A checkpoint that is complete.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointInfo {
    /// Its number, which counts on over all runs of the job.
    pub id: u64,
    /// Its folder.
    pub path: PathBuf,
    /// The bytes of state that were written for it.
    pub written_bytes: u64,
    /// The time from its start until the sinks had published.
    pub duration: Duration,
    /// When that was, in milliseconds since the epoch.
    pub end_time: i64,
}
