//! How much of a bounded job's input has been read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// The progress of those of a job's scans that know their size. Cloning is cheap.
#[derive(Debug, Clone, Default)]
pub struct InputProgress(Arc<Mutex<Vec<ScanProgress>>>);

/// The progress of one scan, which its readers share.
#[derive(Debug, Clone)]
pub struct ScanProgress {
    done: Arc<AtomicU64>,
    total: u64,
}

impl InputProgress {
    /// Adds a scan of `total` bytes, rows or any other unit.
    pub fn add_scan(&self, total: u64) -> ScanProgress {
        let scan = ScanProgress { done: Arc::default(), total };
        self.0.lock().push(scan.clone());
        scan
    }

    /// For each scan that has anything to read, the part that it has read.
    pub(crate) fn fractions(&self) -> Vec<f64> {
        let fraction =
            |scan: &ScanProgress| (scan.done.load(Ordering::Relaxed) as f64 / scan.total as f64).min(1.0);
        self.0.lock().iter().filter(|scan| scan.total > 0).map(fraction).collect()
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl ScanProgress {
    /// Notes that `amount` more has been read.
    pub fn advance(&self, amount: u64) {
        self.done.fetch_add(amount, Ordering::Relaxed);
    }
}
