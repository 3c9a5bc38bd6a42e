//! Counters that tasks write and anyone may read while the job runs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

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
    /// The keys in its state.
    pub state_keys: u64,
    /// The memory of its state, roughly.
    pub state_bytes: u64,
    /// For a source that can tell, the records that it has yet to read of each split, by the split's name.
    pub lag: BTreeMap<String, u64>,
}

/// The live form of [`NodeMetrics`], which the instances share.
#[derive(Debug, Default)]
pub(super) struct Counters {
    pub(super) name: String,
    pub(super) rows_in: Counter,
    pub(super) rows_out: Counter,
    pub(super) state_keys: Counter,
    pub(super) state_bytes: Counter,
    pub(super) lag: Mutex<BTreeMap<String, u64>>,
}

#[derive(Debug, Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub(super) fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }

    /// Moves one instance's share of the total from `share` to `to`.
    pub(super) fn adjust(&self, share: &mut usize, to: usize) {
        self.add(to.wrapping_sub(std::mem::replace(share, to)));
    }

    pub(super) fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    pub(super) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Counters {
    pub(super) fn read(&self) -> NodeMetrics {
        NodeMetrics {
            name: self.name.clone(),
            rows_in: self.rows_in.get(),
            rows_out: self.rows_out.get(),
            state_keys: self.state_keys.get(),
            state_bytes: self.state_bytes.get(),
            lag: self.lag.lock().clone(),
        }
    }
}
