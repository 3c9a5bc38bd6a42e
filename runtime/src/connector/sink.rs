//! The writing side of a connector.
//!
//! A sink that only flushes in [`SinkWriter::prepare_commit`] writes each row at least once. For exactly once, it holds
//! its output back and publishes it in two phases: [`Committer::prepare`] says what a checkpoint must remember, and
//! [`Committer::commit`] follows once that is on disk. After a crash in between, [`TableSink::open`] finishes the commit.

use std::path::PathBuf;

use super::JobContext;
use crate::types::Field;
use crate::{ChangeBatch, ChangelogMode, Result};

/// A table that can be written.
pub trait TableSink: Send + Sync {
    /// The row kinds that the writers take, given those that the query can produce.
    fn changelog_mode(&self, _produced: ChangelogMode) -> ChangelogMode {
        ChangelogMode::INSERT_ONLY
    }

    /// The columns beside the primary key by which the writers find the row of a `-U` or a `-D`, such as those of its partition.
    /// The job sees to it that these have the values which the row had.
    fn locating_columns(&self) -> Vec<String> {
        Vec::new()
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

    /// Whether nobody can ever read what it is given. A job then keeps no ledger by which to correct that after an edit.
    fn discards_rows(&self) -> bool {
        false
    }

    /// Finishes what [`WriteRequest::recovered`] describes, and starts exactly [`WriteRequest::parallelism`] writers.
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
    /// If the job takes checkpoints, letters and digits that are this sink's alone, and the same in each of the job's
    /// runs. Unpublished output under this tag that is not in `recovered` was left by a crash, and is to be discarded.
    pub tag: Option<String>,
    /// The least time from one periodic checkpoint to the next, if the job takes any.
    pub checkpoint_interval: Option<std::time::Duration>,
    /// With a tag, a folder among the job's checkpoints for what is too large to return from [`Committer::prepare`].
    /// The sink makes it and keeps it tidy. It is deleted with the checkpoints, and is no part of a savepoint.
    /// If those are in a bucket, it is a local one whose files are copied there with each checkpoint.
    pub folder: Option<PathBuf>,
    /// What [`Committer::prepare`] returned for the checkpoint that the job resumes from. The commit that followed may
    /// have happened in whole, in part or not at all.
    pub recovered: Vec<String>,
}

impl Default for WriteRequest {
    fn default() -> Self {
        Self {
            metadata: Vec::new(),
            overwrite: false,
            static_partition: Vec::new(),
            is_bounded: true,
            parallelism: 1,
            tag: None,
            checkpoint_interval: None,
            folder: None,
            recovered: Vec::new(),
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

    /// Flushes the rows so far for a checkpoint, and returns whatever its [`Committer`] needs to know to publish them.
    /// It is also called once after `finish`.
    fn prepare_commit(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// For a writer that publishes rows by itself, how many it still holds, and would lose if it were dropped now. This is only for
    /// [metrics](crate::job::NodeMetrics::rows_unpublished). Without an answer, a row counts as published by the commit that
    /// follows it, or at once if the sink has no [`Committer`].
    fn pending_rows(&self) -> Option<usize> {
        None
    }

    /// Flushes everything: the input has ended, or the job is stopping cleanly.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Publishes a sink's output, on a thread other than the writers'. If the job fails or is cancelled, it is dropped
/// after them, and should then remove what it has not published, unless a checkpoint may need that.
pub trait Committer: Send {
    /// Makes ready to publish what the writers have returned from `prepare_commit` since the last call. Returns all that
    /// a later run would need as [`WriteRequest::recovered`].
    fn prepare(&mut self, _committables: Vec<String>, _point: CommitPoint) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Publishes what has been prepared. All sinks of the job have been, and any checkpoint is complete.
    fn commit(&mut self) -> Result<()>;

    /// Whether the last commit has left its rows for a later one to publish, as in an overwrite. This is only for
    /// [metrics](crate::job::NodeMetrics::rows_unpublished).
    fn holds_rows_back(&self) -> bool {
        false
    }

    /// What tells its table from an earlier one of the same name. A job does not resume into a table that has been dropped
    /// and made anew, which lacks the rows that it has written.
    fn table_id(&self) -> Option<String> {
        None
    }
}

/// Why a sink commits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitPoint {
    /// More rows may follow, in this run or in one that resumes it.
    Checkpoint,
    /// The job is over.
    End,
}
