//! Counters that tasks write and anyone may read while the job runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::busy::BusyTime;
use super::watermarks::SplitState;
use crate::connector::CaptureStatus;
use crate::memory::Counter;
use crate::operators::{END_OF_TIME, START_OF_TIME};

/// What one transformation has done so far, over all its instances.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeMetrics {
    /// The transformation's name.
    pub name: String,
    /// The rows that it has taken in, or for a source read.
    pub rows_in: u64,
    /// The rows that it has emitted.
    pub rows_out: u64,
    /// The keys in its state. It is an estimate if some are on disk.
    pub state_keys: u64,
    /// The memory of its state, roughly.
    pub state_bytes: u64,
    /// The bytes of the files that hold its state.
    pub state_disk_bytes: u64,
    /// The rows for which it has read no key from the disk. A join counts a row for each side.
    pub state_hits: u64,
    /// The keys that it has had to read from the disk, for a row or for a timer.
    pub state_misses: u64,
    /// For a source that can tell, the records that it has yet to read of each split, by the split's name.
    pub lag: BTreeMap<String, u64>,
    /// For a source that reads a database's log, how far it has come.
    pub capture: Option<CaptureStatus>,
    /// The least watermark that has reached its instances, in milliseconds; `i64::MAX` once the input has ended.
    pub watermark: Option<i64>,
    /// How long its instances together have waited for room in their consumers, or for a sink have been writing.
    pub blocked: Duration,
    /// How long its instances together have been at work. This leaves out the operators that they have called, and any wait
    /// for input or for room in a consumer. A wait for a database, or for whatever a sink writes to, counts as work.
    pub busy: Duration,
    /// For a sink, those of its rows that it has yet to publish. They are discarded if the job is cancelled or fails.
    pub rows_unpublished: u64,
    /// For a sink, those of its rows that have been discarded in that way.
    pub rows_discarded: u64,
}

/// The live form of [`NodeMetrics`], which the instances share.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) name: String,
    pub(crate) rows_in: Counter,
    pub(crate) rows_out: Counter,
    pub(crate) state_keys: Counter,
    pub(crate) state_bytes: Counter,
    pub(crate) state_disk_bytes: Counter,
    pub(crate) state_hits: Counter,
    pub(crate) state_misses: Counter,
    pub(crate) lag: Mutex<BTreeMap<String, u64>>,
    pub(crate) capture: Mutex<Option<CaptureStatus>>,
    pub(crate) blocked: Stopwatch,
    pub(crate) busy: BusyTime,
    pub(crate) rows_unpublished: Arc<Counter>,
    pub(crate) rows_discarded: Counter,
    /// The event time of each instance in the present run.
    pub(crate) instances: Mutex<Vec<Arc<EventTime>>>,
}

/// Where event time stands in one instance.
#[derive(Debug)]
pub(crate) struct EventTime {
    watermark: AtomicI64,
    /// For an operator that goes by event time: no watermark before this releases a result. The end of time if none waits.
    due: AtomicI64,
    is_idle: AtomicBool,
    /// For a reader of unbounded input with a watermark: its splits, the least of whose watermarks is the reader's.
    pub(crate) splits: Mutex<Vec<SplitState>>,
}

/// Adds up the time that threads spend in a wait. A wait that is still going on counts too, as it may never end.
#[derive(Debug, Default)]
pub(crate) struct Stopwatch(Mutex<Waits>);

#[derive(Debug, Default)]
struct Waits {
    total: Duration,
    threads: u32,
    since: Option<Instant>,
}

impl Counters {
    /// Forgets what was true only of an earlier run of the job.
    pub(crate) fn begin_run(&self) {
        [&self.state_keys, &self.state_bytes, &self.state_disk_bytes].into_iter().for_each(Counter::reset);
        self.instances.lock().clear();
        self.busy.begin_run();
    }

    /// Notes that the run has been cancelled or has failed, and so will publish nothing more.
    pub(crate) fn discard_unpublished(&self) {
        let rows = self.rows_unpublished.get();
        self.rows_unpublished.reset();
        self.rows_discarded.add(rows as usize);
    }

    pub(crate) fn read(&self) -> NodeMetrics {
        let instances = self.instances.lock();
        let active = instances.iter().filter(|instance| !instance.is_idle());
        let watermark = active.map(|instance| instance.watermark()).min();
        let watermark = watermark.or_else(|| instances.iter().map(|instance| instance.watermark()).max());
        NodeMetrics {
            name: self.name.clone(),
            rows_in: self.rows_in.get(),
            rows_out: self.rows_out.get(),
            state_keys: self.state_keys.get(),
            state_bytes: self.state_bytes.get(),
            state_disk_bytes: self.state_disk_bytes.get(),
            state_hits: self.state_hits.get(),
            state_misses: self.state_misses.get(),
            lag: self.lag.lock().clone(),
            capture: *self.capture.lock(),
            watermark: watermark.filter(|watermark| *watermark != START_OF_TIME),
            blocked: self.blocked.read(),
            busy: self.busy.read(),
            rows_unpublished: self.rows_unpublished.get(),
            rows_discarded: self.rows_discarded.get(),
        }
    }
}

impl Default for EventTime {
    fn default() -> Self {
        Self {
            watermark: START_OF_TIME.into(),
            due: END_OF_TIME.into(),
            is_idle: false.into(),
            splits: Mutex::default(),
        }
    }
}

impl EventTime {
    pub(crate) fn advance(&self, watermark: i64) {
        self.watermark.store(watermark, Ordering::Relaxed);
        self.is_idle.store(false, Ordering::Relaxed);
    }

    pub(crate) fn mark_idle(&self) {
        self.is_idle.store(true, Ordering::Relaxed);
    }

    pub(crate) fn watermark(&self) -> i64 {
        self.watermark.load(Ordering::Relaxed)
    }

    pub(crate) fn set_due(&self, due: i64) {
        self.due.store(due, Ordering::Relaxed);
    }

    pub(crate) fn due(&self) -> i64 {
        self.due.load(Ordering::Relaxed)
    }

    fn is_idle(&self) -> bool {
        self.is_idle.load(Ordering::Relaxed)
    }
}

impl Stopwatch {
    pub(crate) fn time<T>(&self, wait: impl FnOnce() -> T) -> T {
        struct Timing<'a>(&'a Stopwatch);
        impl Drop for Timing<'_> {
            fn drop(&mut self) {
                self.0.0.lock().settle().threads -= 1;
            }
        }
        self.0.lock().settle().threads += 1;
        let _timing = Timing(self);
        wait()
    }

    fn read(&self) -> Duration {
        self.0.lock().settle().total
    }
}

impl Waits {
    fn settle(&mut self) -> &mut Self {
        let now = Instant::now();
        self.total += self.since.replace(now).map_or(Duration::ZERO, |since| (now - since) * self.threads);
        self
    }
}
