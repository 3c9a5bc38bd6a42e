//! What the parts of a running job share.

use std::any::Any;
use std::cell::RefCell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, select_biased};
use parking_lot::Mutex;

use super::{InputProgress, Rejects};
use crate::memory::MemoryPool;
use crate::time::{Clock, SystemClock, TimeZone};
use crate::{Error, ErrorKind, Result};

/// The job that a source, an operator or a sink runs in. Cloning is cheap.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct JobContext {
    /// The job's name.
    pub name: Arc<str>,
    /// The most rows that a source should put into one batch.
    pub batch_size: usize,
    /// Processing time.
    pub clock: Arc<dyn Clock>,
    /// Set when the job fails or is cancelled. Anything that may block for long watches it.
    pub cancel: CancelToken,
    /// Where dropped records are counted and kept.
    pub rejects: Rejects,
    /// Where a bounded scan that knows its size says how far it has come.
    pub progress: InputProgress,
    /// The most memory that the job's state may take, beyond which it spills. Without one, all jobs together may take most of the machine's memory.
    pub memory_limit: Option<u64>,
    /// A random number that a job shares with the runs that it resumes, and with no others.
    pub lineage: u64,
    pub(crate) memory_pool: Arc<MemoryPool>,
    pub(crate) disk: DiskSettings,
    /// Whether a row of insert-only input for which an expression fails is dropped, rather than fail the job.
    pub(crate) drops_failing_rows: bool,
    /// The session's zone, in which messages give times.
    pub(crate) time_zone: TimeZone,
    pub(crate) takes_checkpoints: bool,
    /// What the job's connectors share, with at most one value of each type.
    pub(crate) shared_values: Arc<Mutex<Vec<Arc<dyn Any + Send + Sync>>>>,
}

/// How a job uses the disk for the state that is not in memory.
#[derive(Debug, Clone)]
pub struct DiskSettings {
    /// The folder that the user has chosen for that, if any.
    pub folder: Option<PathBuf>,
    /// The most bytes that it may take there.
    pub limit: Option<u64>,
    /// A key with more bytes than this spills entry by entry, and is not read back whole.
    pub large_key_size: usize,
}

impl Default for DiskSettings {
    fn default() -> Self {
        Self { folder: None, limit: None, large_key_size: 32 << 10 }
    }
}

impl JobContext {
    /// A job on the machine's clock that counts its rejects and keeps none.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            batch_size: 4096,
            clock: Arc::new(SystemClock),
            cancel: CancelToken::default(),
            rejects: Rejects::default(),
            progress: InputProgress::default(),
            memory_limit: None,
            memory_pool: MemoryPool::of_process(),
            disk: DiskSettings::default(),
            drops_failing_rows: false,
            time_zone: TimeZone::UTC,
            takes_checkpoints: false,
            shared_values: Arc::default(),
            lineage: uuid::Uuid::new_v4().as_u64_pair().1,
        }
    }
}

/// A flag that is set once, and that a blocked thread can wait on.
#[derive(Debug, Clone)]
pub struct CancelToken(Arc<Signal>);

#[derive(Debug)]
struct Signal {
    is_set: AtomicBool,
    /// Dropped to wake everyone who selects on `receiver`.
    sender: Mutex<Option<Sender<Infallible>>>,
    receiver: Receiver<Infallible>,
}

thread_local! {
    static THREAD_TOKEN: RefCell<Option<CancelToken>> = const { RefCell::new(None) };
}

impl CancelToken {
    /// Sets the flag.
    pub fn cancel(&self) {
        self.0.is_set.store(true, Ordering::SeqCst);
        self.0.sender.lock().take();
    }

    /// Whether the flag is set.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_set.load(Ordering::SeqCst)
    }

    /// Fails with [`ErrorKind::Cancelled`] if the flag is set.
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }

    /// Sends on a bounded channel. Fails with [`ErrorKind::Cancelled`] once the flag is set or the
    /// receiver is gone.
    pub fn send<T>(&self, channel: &Sender<T>, message: T) -> Result<()> {
        select_biased! {
            recv(self.0.receiver) -> _ => Err(cancelled()),
            send(channel, message) -> sent => sent.map_err(|_| cancelled()),
        }
    }

    /// Waits for `duration`. Fails with [`ErrorKind::Cancelled`] as soon as the flag is set.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        // Nothing is ever sent, so this ends by the timeout or by the flag.
        let _ = self.0.receiver.recv_timeout(duration);
        self.check()
    }

    /// A channel that disconnects when the flag is set.
    pub(crate) fn receiver(&self) -> &Receiver<Infallible> {
        &self.0.receiver
    }
}

impl Default for CancelToken {
    fn default() -> Self {
        let (sender, receiver) = bounded(0);
        Self(Arc::new(Signal { is_set: AtomicBool::new(false), sender: Mutex::new(Some(sender)), receiver }))
    }
}

/// The error with which a job ends that has been cancelled.
pub fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the job was cancelled")
}

/// What the other crates of Tamias need of a [`CancelToken`].
pub trait CancelTokenExt {
    /// Makes this the token that [`check_thread`](Self::check_thread) looks at on this thread.
    fn watch_on_thread(&self);

    /// As [`CancelToken::check`], for slow code that knows no job, such as a function's.
    fn check_thread() -> Result<()>;
}

impl CancelTokenExt for CancelToken {
    fn watch_on_thread(&self) {
        THREAD_TOKEN.set(Some(self.clone()));
    }

    fn check_thread() -> Result<()> {
        THREAD_TOKEN.with_borrow(|token| token.as_ref().map_or(Ok(()), Self::check))
    }
}

/// What the planner and the table API need of a [`JobContext`].
pub trait JobContextExt {
    /// Has the job count against `pool`, rather than against that of the process.
    fn set_memory_pool(&mut self, pool: Arc<MemoryPool>);

    /// The pool that the job's memory counts against. A limit of the job's own is turned into a pool, so that all parts of
    /// the job that are given this context from now on share that limit.
    fn share_memory(&mut self) -> Arc<MemoryPool>;

    /// Says how the job may use the disk.
    fn set_disk(&mut self, disk: DiskSettings);

    /// Says whether a row of insert-only input for which an expression fails goes to the dead letters.
    fn set_drops_failing_rows(&mut self, drops: bool);

    /// Says in which zone messages give times.
    fn set_time_zone(&mut self, zone: TimeZone);

    /// The folder for what does not fit into memory.
    fn spill_folder(&self) -> PathBuf;

    /// The most bytes that the job may spill.
    fn disk_limit(&self) -> Option<u64>;

    /// Whether the job takes checkpoints, if only when it is stopped.
    fn takes_checkpoints(&self) -> bool;

    /// The job's one value of type `T`, by which its connectors share such things as a connection.
    fn shared<T: Any + Default + Send + Sync>(&self) -> Arc<T>;
}

impl JobContextExt for JobContext {
    fn set_memory_pool(&mut self, pool: Arc<MemoryPool>) {
        self.memory_pool = pool;
    }

    fn share_memory(&mut self) -> Arc<MemoryPool> {
        if let Some(limit) = self.memory_limit.take() {
            self.memory_pool = self.memory_pool.child(limit);
        }
        self.memory_pool.clone()
    }

    fn set_disk(&mut self, disk: DiskSettings) {
        self.disk = disk;
    }

    fn set_time_zone(&mut self, zone: TimeZone) {
        self.time_zone = zone;
    }

    fn set_drops_failing_rows(&mut self, drops: bool) {
        self.drops_failing_rows = drops;
    }

    fn spill_folder(&self) -> PathBuf {
        self.disk.folder.clone().unwrap_or_else(std::env::temp_dir)
    }

    fn disk_limit(&self) -> Option<u64> {
        self.disk.limit
    }

    fn takes_checkpoints(&self) -> bool {
        self.takes_checkpoints
    }

    fn shared<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut values = self.shared_values.lock();
        if let Some(value) = values.iter().find_map(|value| value.clone().downcast().ok()) {
            return value;
        }
        let value = Arc::new(T::default());
        values.push(value.clone());
        value
    }
}
