//! The writing side of a connector.

use super::JobContext;
use crate::types::Field;
use crate::{ChangeBatch, ChangelogMode, Result};

/// A table that can be written.
pub trait TableSink: Send + Sync {
    /// The row kinds that the writers take, given those that the query can produce.
    fn changelog_mode(&self, _produced: ChangelogMode) -> ChangelogMode {
        ChangelogMode::INSERT_ONLY
    }

    /// The metadata keys that the writers can persist, with their types.
    fn writable_metadata(&self) -> Vec<Field> {
        Vec::new()
    }

    /// Whether the sink honours [`WriteRequest::overwrite`].
    fn supports_overwrite(&self) -> bool {
        false
    }

    /// The number of writers, where the sink rather than its input decides it.
    fn parallelism(&self) -> Option<usize> {
        None
    }

    /// Starts writing, with exactly [`WriteRequest::parallelism`] writers.
    fn open(&self, write: &WriteRequest, job: &JobContext) -> Result<OpenSink>;
}

/// What a job wants of a sink.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WriteRequest {
    /// The entries of [`TableSink::writable_metadata`] that follow the physical columns in each batch.
    pub metadata: Vec<Field>,
    /// Whether this is an `INSERT OVERWRITE`. Its input is always bounded.
    pub overwrite: bool,
    /// The names and values in `PARTITION (..)`. The batches hold these columns too.
    pub static_partition: Vec<(String, String)>,
    /// Whether all the job's sources end.
    pub is_bounded: bool,
    /// The number of writers.
    pub parallelism: usize,
}

impl Default for WriteRequest {
    fn default() -> Self {
        Self {
            metadata: Vec::new(),
            overwrite: false,
            static_partition: Vec::new(),
            is_bounded: true,
            parallelism: 1,
        }
    }
}

/// A sink that is ready for rows.
#[non_exhaustive]
pub struct OpenSink {
    /// One writer for each parallel instance.
    pub writers: Vec<Box<dyn SinkWriter>>,
    /// What makes the output visible, if writing alone does not.
    pub committer: Option<Box<dyn Committer>>,
}

impl OpenSink {
    /// A sink without a committer.
    pub fn new(writers: Vec<Box<dyn SinkWriter>>) -> Self {
        Self { writers, committer: None }
    }

    /// Adds the committer.
    #[must_use]
    pub fn with_committer(self, committer: Box<dyn Committer>) -> Self {
        Self { committer: Some(committer), ..self }
    }
}

/// One parallel instance of a sink. If the job fails or is cancelled, it is dropped without `finish`.
pub trait SinkWriter: Send {
    /// Takes the next rows. Blocking here is what slows the job's sources down.
    fn write(&mut self, batch: &ChangeBatch) -> Result<()>;

    /// Learns that event time has reached `watermark`.
    fn on_watermark(&mut self, _watermark: i64) -> Result<()> {
        Ok(())
    }

    /// The processing time at which [`on_timer`](Self::on_timer) is next due.
    fn next_timer(&self) -> Option<i64> {
        None
    }

    /// Does what was due at or before `now`, such as flushing a buffer or rolling a file.
    fn on_timer(&mut self, _now: i64) -> Result<()> {
        Ok(())
    }

    /// Flushes everything: the input has ended, or the job is stopping cleanly.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Publishes a sink's output. If the job fails or is cancelled, it is dropped without `commit`, after
/// the writers, and should then remove what it has not published.
pub trait Committer: Send {
    /// Called once, after every writer of every sink of the job has finished.
    fn commit(&mut self) -> Result<()>;
}
