//! What a job tells whoever keeps a record of it, so that a later process can bring it back.

use std::fmt::Debug;

use crate::{Error, Result};

/// Keeps the record of one job. The job calls it from its own thread, and waits for it.
pub trait JobKeeper: Debug + Send + Sync {
    /// The id that the job has in all its runs.
    fn id(&self) -> &str;

    /// Whether the job is known to have a checkpoint. It is then an error if there is none.
    fn has_checkpoint(&self) -> bool;

    /// A checkpoint is complete, and the sinks are about to publish. From here on the job must resume from its own
    /// checkpoints, however it was asked to start.
    fn on_checkpoint(&self) -> Result<()>;

    /// The job has finished, and its sinks have published. Its checkpoints are deleted next, so it must not be run again.
    fn on_finish(&self) -> Result<()>;

    /// The job has ended, and is about to say so. There is no `error` if it has finished or was stopped.
    fn on_end(&self, error: Option<&Error>);
}
