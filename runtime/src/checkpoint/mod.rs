//! Checkpoints and savepoints: what they hold, where they lie, and how a job finds its own again.
//!
//! At a barrier, each state writes what has changed as one more immutable file. A checkpoint is a small metadata file that names
//! all the files of each state, so it costs what has changed, and never touches the bytes of an earlier one. It exists from
//! the moment that its metadata is put, after all that it names is safe. Only then do sinks publish.
//!
//! ```text
//! <dir>/<job>-<digest>-<place>.lock      held by the process that runs the job; in a bucket, a lease
//! <dir>/<job>-<digest>-<place>/_job      whose folder it is
//! <dir>/<job>-<digest>-<place>/chk-<n>/_metadata
//! <dir>/<job>-<digest>-<place>/shared/   the states' files
//! <dir>/<job>-<digest>-<place>/sink-<tag>/  a sink's own files
//! <dir>/script-<id>.unfinished           while it exists, that script's finished jobs are skipped
//! ```
//!
//! A savepoint is one folder, with a `_metadata` and copies of its files.

mod fence;
mod files;
mod findings;
mod fit;
pub(crate) mod folder;
mod format1;
pub(crate) mod inferred;
pub(crate) mod inspect;
pub(crate) mod kept;
mod lease;
mod ledger_trust;
mod lock;
mod matching;
pub(crate) mod metadata;
mod new_aggregates;
mod positions;
mod rebuild;
mod restore;
mod savepoints;
pub(crate) mod scratch;
pub(crate) mod script;
pub(crate) mod settings;
mod sink_folder;
mod snapshot;
mod store;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use findings::Findings;
pub(crate) use folder::JobFolder;
pub(crate) use positions::Positions;
pub(crate) use rebuild::{RebuildBase, ReplayBound};
pub(crate) use restore::{Loader, Restore};
pub(crate) use savepoints::find_savepoint;
pub(crate) use script::ScriptRun;
pub(crate) use settings::Checkpointing;
pub(crate) use snapshot::Snapshot;
pub(crate) use store::Store;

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
