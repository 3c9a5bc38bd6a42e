//! The memory and the disk of a batch job.
//!
//! An operator that holds rows reserves memory for them, and writes them to disk once it is refused. It can always go
//! on with one batch, so a refusal never fails a job. What goes to disk is cut by bytes rather than by rows, so that
//! reading it back takes the same memory however wide the rows are.

mod disk;
mod disk_manager;
mod held;
mod memory;
mod partitioner;
mod sizes;
mod stored;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation, UnboundedMemoryPool};
use datafusion_execution::runtime_env::RuntimeEnvBuilder;
use disk::Disk;
use disk_manager::SpillFiles;
pub(super) use held::{HeldRows, RowCost};
use memory::{JobPool, SingleShare};
pub(super) use partitioner::{Partitioner, SpilledPart};
pub(super) use sizes::{coalesced, compacted, densified, is_narrow, row_bytes, split};
pub(super) use stored::{RowReader, StoredRows};
use tamias_runtime::connector::JobContext;
use tamias_runtime::internal::JobContextExt;
use tamias_runtime::{Error, ErrorKind, Result};

/// The number of parts that rows are divided into at once, and of sorted runs that are merged at once.
pub(super) const FAN_OUT: usize = 32;

/// The bounds on the bytes of a full batch.
const SMALLEST_BATCH: usize = 64 << 10;
const LARGEST_BATCH: usize = 2 << 20;

/// About how many batches one partition has on their way between operators. No reservation counts those.
const BATCHES_IN_FLIGHT: usize = 32;

/// The largest piece in which rows are written to disk.
const LARGEST_CHUNK: usize = 1 << 20;

/// What all operators of one job share.
pub(super) struct Workspace {
    pub(super) job: JobContext,
    /// About the most bytes that an operator gathers into one batch of its output.
    pub(super) batch_bytes: usize,
    /// The most bytes that are written or read at once, unless a single row is larger.
    pub(super) chunk_bytes: usize,
    pool: Arc<JobPool>,
    disk: Arc<Disk>,
}

impl Workspace {
    pub(super) fn new(job: &JobContext, parallelism: usize) -> Arc<Self> {
        let mut job = job.clone();
        let pool = JobPool::new(&job.share_memory(), job.batch_size);
        let share = pool.divided_bytes() / parallelism;
        let batch_bytes = (share / BATCHES_IN_FLIGHT).clamp(SMALLEST_BATCH, LARGEST_BATCH);
        // A merge or a partitioner has a few chunks for each of its parts, and must fit in an even share of the memory.
        let chunk_bytes = (share / (4 * FAN_OUT)).min(LARGEST_CHUNK);
        let disk = Disk::new(job.spill_folder(), job.disk_limit());
        Arc::new(Self { job, batch_bytes, chunk_bytes, pool: Arc::new(pool), disk })
    }

    /// The context of the job's plans.
    pub(super) fn job_task(self: &Arc<Self>) -> Result<Arc<TaskContext>> {
        self.task(self.job.batch_size, self.pool.clone(), DiskManagerMode::Disabled)
    }

    /// The context through which one of DataFusion's exchanges reserves and spills. All its outputs together count as
    /// one operator.
    pub(super) fn exchange_task(self: &Arc<Self>) -> Result<Arc<TaskContext>> {
        let files = DiskManagerMode::Custom(Arc::new(SpillFiles(self.disk.clone())));
        self.task(self.job.batch_size, Arc::new(SingleShare(self.spillable())), files)
    }

    /// The context for an operator of DataFusion's whose memory the caller reserves. It refuses that operator nothing.
    pub(super) fn in_memory_task(self: &Arc<Self>, batch_size: usize) -> Result<Arc<TaskContext>> {
        self.task(batch_size, Arc::new(UnboundedMemoryPool::default()), DiskManagerMode::Disabled)
    }

    fn task(
        self: &Arc<Self>,
        batch_size: usize,
        pool: Arc<dyn MemoryPool>,
        disk: DiskManagerMode,
    ) -> Result<Arc<TaskContext>> {
        let mut config = SessionConfig::new()
            .with_batch_size(batch_size)
            .with_sort_spill_reservation_bytes(0)
            .with_extension(self.clone());
        // A join on integers that span no more than this finds its rows in an array, which takes about two batches of memory.
        config.options_mut().execution.perfect_hash_join_small_build_threshold = self.batch_bytes / 2;
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(pool)
            .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(disk))
            .build_arc()?;
        Ok(Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime)))
    }

    /// An empty reservation for something that can move to disk, and so may be refused.
    pub(super) fn spillable(&self) -> MemoryReservation {
        MemoryConsumer::new("rows").with_can_spill(true).register(&(self.pool.clone() as _))
    }

    /// An empty reservation for something that must stay in memory. It is never refused, and makes the others spill.
    pub(super) fn unspillable(&self) -> MemoryReservation {
        MemoryConsumer::new("buffers").register(&(self.pool.clone() as _))
    }

    /// Resizes the reservation of an aggregate that cannot spill, and fails if all that cannot spill has outgrown
    /// the limit.
    pub(super) fn require(&self, reservation: &MemoryReservation, bytes: usize, call: &str) -> Result<()> {
        reservation.resize(bytes);
        if self.pool.tolerates(reservation) {
            return Ok(());
        }
        let message = format!(
            "what {call} holds for one group or frame has outgrown `tamias.state.memory-limit`, and cannot spill"
        );
        Err(Error::new(ErrorKind::LimitExceeded, message)
            .help("raise the limit, or aggregate fewer rows at once"))
    }

    /// How many rows make a batch, if each takes `row_bytes`.
    pub(super) fn rows_per_batch(&self, row_bytes: usize) -> usize {
        (self.batch_bytes / row_bytes.max(1)).clamp(1, self.job.batch_size)
    }

    /// As [`rows_per_batch`](Self::rows_per_batch), for rows like those of `sample`.
    pub(super) fn rows_like(&self, sample: Option<&RecordBatch>) -> usize {
        self.rows_per_batch(sample.map_or(0, row_bytes))
    }
}
