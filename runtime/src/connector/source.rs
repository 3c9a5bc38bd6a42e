//! The reading side of a connector.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;

use super::{Condition, JobContext, LookupReader, LookupRequest, Statistics};
use crate::types::{Field, arrow_schema};
use crate::{ChangeBatch, ChangelogMode, Error, ErrorKind, Result};

/// A table that can be read.
pub trait TableSource: Send + Sync {
    /// Whether the input ends.
    fn is_bounded(&self) -> bool;

    /// The row kinds that the readers may emit.
    fn changelog_mode(&self) -> ChangelogMode {
        ChangelogMode::INSERT_ONLY
    }

    /// The metadata keys that the readers can fill, with their types.
    fn readable_metadata(&self) -> Vec<Field> {
        Vec::new()
    }

    /// Whether the readers honour [`ScanRequest::columns`]. If not, it always lists all physical columns.
    fn supports_projection(&self) -> bool {
        false
    }

    /// The number of readers, where the source rather than `parallelism.default` decides it.
    fn parallelism(&self) -> Option<usize> {
        None
    }

    /// Whether the readers report their [`positions`](SourceReader::positions), and a scan goes on from
    /// [`ScanRequest::positions`]. If not, a job that reads the table takes no checkpoints.
    fn can_resume(&self) -> bool {
        false
    }

    /// Whether a scan honours [`ScanRequest::replay_until`]. If not, a job that reads the table cannot be rebuilt, unless it has
    /// read it to its end.
    fn can_replay(&self) -> bool {
        false
    }

    /// Whether where a scan starts or ends depends on when it is opened, as with a topic's latest offsets. A job with
    /// checkpoints then takes its first after one [`poll`](SourceReader::poll) of each reader, which should give no rows.
    fn depends_on_start_time(&self) -> bool {
        false
    }

    /// The options by which it leaves rows out, if any do. To a job that resumes they are a filter like a `WHERE`.
    fn selection(&self) -> Option<String> {
        None
    }

    /// How large the table is, if a quick look can tell. It is asked while a job in batch mode is planned, also for `EXPLAIN`.
    fn statistics(&self) -> Option<Statistics> {
        None
    }

    /// Starts a scan, with at most [`ScanRequest::parallelism`] readers. Each runs on a thread of its own.
    fn open(&self, scan: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>>;

    /// What tells the outside how far a scan has come, for a job that takes checkpoints or stops with a savepoint.
    fn open_acknowledger(&self, _job: &JobContext) -> Result<Option<Box<dyn Acknowledger>>> {
        Ok(None)
    }

    /// Whether it finds rows by key. If not, a lookup join reads the whole table, which must then be bounded.
    fn supports_lookup(&self) -> bool {
        false
    }

    /// A reader for one parallel instance of a lookup join.
    fn open_lookup(&self, _lookup: &LookupRequest, _job: &JobContext) -> Result<Box<dyn LookupReader>> {
        Err(Error::internal("a source that supports lookups does not implement `open_lookup`"))
    }
}

/// What a job wants of a source.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ScanRequest {
    /// The physical columns that are used, in the table's order; perhaps none. A `ROW` column, and any
    /// `ROW` directly within it, lists only the fields that are used.
    pub columns: Vec<Field>,
    /// The entries of [`TableSource::readable_metadata`] that are used. They follow the physical columns.
    pub metadata: Vec<Field>,
    /// Partitions that the source may skip. The job filters the rows again, so this is only a chance.
    pub partition_filter: Option<PartitionFilter>,
    /// Rows that fail one of these may be left out. That too is only a chance.
    pub conditions: Vec<Condition>,
    /// The most readers that the job will run.
    pub parallelism: usize,
    /// If the scan resumes, the last position that any reader reported for each split, by the split's name.
    pub positions: Option<Arc<BTreeMap<String, String>>>,
    /// If the job is being rebuilt, the positions that an earlier scan had reached. This scan gives the same rows again and then
    /// finishes, or else fails because they are gone. It tells nobody how far it has come. If there are no positions, it gives all
    /// the rows that there are now.
    pub replay_until: Option<Arc<BTreeMap<String, String>>>,
    pub(crate) replay_scope: ReplayScope,
    /// What a retraction must hold for the job to undo its row.
    pub(crate) retraction_needs: RetractionNeeds,
    /// Whether several readers may share a split. The scan then takes no checkpoints, and the order of its rows does not matter.
    pub(crate) may_divide_splits: bool,
}

/// What a replay reads beside what the earlier scan has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplayScope {
    /// Nothing, since an append-only table would never get those rows, or their watermarks would be lost.
    AsRead,
    /// The topics or folders that the earlier scan knew nothing of, so that their rows count in the delivery.
    AlsoNewParts,
    /// The earlier scan had come to the end of the table, and so does this one.
    Whole,
}

/// What a job reads of the retractions in a changelog. Some feeds give only the key of a deleted row.
#[derive(Debug, Clone, Default)]
pub struct RetractionNeeds {
    /// The names of the table's primary key, if it declares one.
    pub key: Vec<String>,
    /// The names of the other columns whose values decide what a retraction undoes.
    pub columns: Vec<String>,
}

impl ScanRequest {
    /// A scan of `columns` by one reader. The other fields can be set afterwards.
    pub fn new(columns: Vec<Field>) -> Self {
        Self {
            columns,
            metadata: Vec::new(),
            partition_filter: None,
            conditions: Vec::new(),
            parallelism: 1,
            positions: None,
            replay_until: None,
            replay_scope: ReplayScope::AsRead,
            retraction_needs: RetractionNeeds::default(),
            may_divide_splits: false,
        }
    }

    /// The schema of the batches that the readers emit.
    pub fn schema(&self) -> SchemaRef {
        arrow_schema(self.columns.iter().chain(&self.metadata))
    }
}

/// A reader may be a user's own, so its batches are held to what was asked for.
pub(crate) fn check_schema(rows: &RecordBatch, wanted: &SchemaRef) -> Result<()> {
    let found = rows.schema_ref();
    let [found_types, wanted_types] =
        [found, wanted].map(|schema| schema.fields().iter().map(|field| field.data_type()));
    if found == wanted || found_types.eq(wanted_types) {
        return Ok(());
    }
    Err(Error::bad_data(format!("a source emitted the columns [{found}] instead of [{wanted}]"))
        .help("build its batches with `ScanRequest::schema`"))
}

/// The error of a [replay](ScanRequest::replay_until) of a `table` that no longer has all its rows.
pub fn history_is_gone(table: &str, cause: &str, remedy: &str) -> Error {
    let message = format!("the job cannot be rebuilt, as the history of table `{table}` is gone: {cause}");
    Error::new(ErrorKind::Checkpoint, message).help(format!("{remedy}; or undo the edit"))
}

type PartitionPredicate = dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync;

/// A condition on a table's partition columns.
#[derive(Clone)]
pub struct PartitionFilter(Arc<PartitionPredicate>);

impl PartitionFilter {
    /// A filter that answers with `predicate`.
    pub fn new(predicate: impl Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync + 'static) -> Self {
        Self(Arc::new(predicate))
    }

    /// True for the partitions to read. `partitions` has a row for each, and the columns of
    /// `PARTITIONED BY` in that order.
    pub fn keeps(&self, partitions: &RecordBatch) -> Result<BooleanArray> {
        (self.0)(partitions)
    }
}

impl fmt::Debug for PartitionFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PartitionFilter")
    }
}

/// One parallel instance of a source.
pub trait SourceReader: Send {
    /// The next event. A reader emits the rows that it has rather than wait for more; with none, it waits
    /// up to `timeout` and then returns [`SourceEvent::Pending`].
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent>;

    /// For a checkpoint: the name of each split that has moved since the last call, and where it stands after the rows
    /// that have been emitted. A position is any text. The last call may come after [`SourceEvent::Finished`].
    fn positions(&mut self) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    /// How many records each split has that are yet to be emitted, where the reader knows that without waiting. It is
    /// asked a few times a second. A split that is behind does not count as idle.
    fn lag(&mut self) -> Vec<(SplitId, u64)> {
        Vec::new()
    }

    /// How far a reader of a database has come. It is asked as often as [`lag`](Self::lag).
    fn capture_status(&mut self) -> Option<CaptureStatus> {
        None
    }

    /// Whether its [`positions`](Self::positions) account for all the rows that it has emitted. While they do not,
    /// checkpoints and a stop of the job wait.
    fn is_at_position(&self) -> bool {
        true
    }

    /// Where a `row` of the last batch is in the source, such as a file and a line, for an error or a dead letter.
    fn origin_of(&mut self, _row: usize) -> Option<String> {
        None
    }
}

/// How far a source has come that reads a snapshot of a database's tables, and the log of their changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CaptureStatus {
    /// The rows of the snapshot that have been read, also in earlier runs.
    pub snapshot_rows_read: u64,
    /// An estimate of the rows that are yet to be read. It is zero only once the snapshot is complete.
    pub snapshot_rows_left: u64,
    /// How long ago the database made the change that the source has reached. It is zero when there is no newer one.
    pub delay: Duration,
}

/// Learns of each checkpoint that is complete, on a thread other than the readers', and outlives them.
pub trait Acknowledger: Send {
    /// The job will not go back before `positions`, which are those of all splits, and its sinks have published. The
    /// next checkpoint waits for this call.
    fn acknowledge(&mut self, positions: &BTreeMap<String, String>) -> Result<()>;
}

/// Names one of a reader's splits: a file or a partition, within which rows keep their order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SplitId(pub usize);

/// What a reader has to tell.
///
/// Each split has a watermark of its own, and the reader's is the least of them. A reader with several
/// splits therefore announces them before it emits rows, so that those yet to be read hold time back.
#[derive(Debug)]
#[non_exhaustive]
pub enum SourceEvent {
    /// The reader has taken on these splits, each with a name by which checkpoints and messages know it.
    SplitsAdded(Vec<(SplitId, String)>),
    /// Rows of one split, in the schema of [`ScanRequest::schema`]. An unannounced split is added.
    Rows(SplitId, ChangeBatch),
    /// The split has no more rows.
    SplitFinished(SplitId),
    /// Nothing came within the timeout.
    Pending,
    /// The reader has no more rows, and is not polled again.
    Finished,
}

/// The part of a [`ScanRequest`] that only the planner and the built-in connectors know.
pub trait ScanRequestExt {
    /// What a retraction must hold for the job to undo its row.
    fn retraction_needs(&self) -> &RetractionNeeds;

    /// The same, for the planner to fill in.
    fn retraction_needs_mut(&mut self) -> &mut RetractionNeeds;

    /// Whether several readers may share a split.
    fn may_divide_splits(&self) -> bool;

    /// Says that they may.
    fn set_may_divide_splits(&mut self, may_divide: bool);

    /// How much more a [replay](ScanRequest::replay_until) is to read.
    fn replay_scope(&self) -> ReplayScope;
}

impl ScanRequestExt for ScanRequest {
    fn retraction_needs(&self) -> &RetractionNeeds {
        &self.retraction_needs
    }

    fn retraction_needs_mut(&mut self) -> &mut RetractionNeeds {
        &mut self.retraction_needs
    }

    fn may_divide_splits(&self) -> bool {
        self.may_divide_splits
    }

    fn set_may_divide_splits(&mut self, may_divide: bool) {
        self.may_divide_splits = may_divide;
    }

    fn replay_scope(&self) -> ReplayScope {
        self.replay_scope
    }
}
