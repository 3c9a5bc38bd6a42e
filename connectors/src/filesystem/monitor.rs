//! When a watched table is listed again.
//!
//! A listing asks the system about each file. So a large table is listed only when one of its folders has changed, and now and then
//! all the same: a file can change in place, and not every file system keeps the times of its folders. A bucket has none, and is
//! listed each time.

use std::path::PathBuf;
use std::time::Duration;

use tamias_runtime::Result;
use tamias_runtime::connector::JobContext;
use tamias_runtime::internal::time::millis;

use super::listing::FileVersion;
use super::scanner::{Scanner, SeenFiles, Split};

/// For each of its files, a table whose folders have not changed goes so many milliseconds without being listed.
const PAUSE_FOR_EACH_FILE: i64 = 1;

/// The coarsest step of a file system's times, in milliseconds. A folder that is newer could change again unnoticed.
const TIME_STEP: i64 = 2000;

/// What a reader needs to watch its table.
pub(super) struct FolderMonitor {
    interval: i64,
    last_look: i64,
    pub(super) seen: SeenFiles,
    /// The folders and the empty files, as they were at the last listing. A new file to read changes one of them.
    watched: Vec<(PathBuf, FileVersion)>,
    /// When the table is listed again even if none of those has changed.
    next_listing: i64,
}

impl FolderMonitor {
    pub(super) fn new(interval: Duration, job: &JobContext, seen: SeenFiles) -> Self {
        let last_look = job.clock.now();
        Self {
            interval: millis(interval).max(1),
            last_look,
            seen,
            watched: Vec::new(),
            next_listing: last_look,
        }
    }

    /// The files that have come since the last look. If the next is not due, it waits for up to `timeout` instead.
    pub(super) fn new_files(&mut self, scanner: &Scanner, timeout: Duration) -> Result<Vec<Split>> {
        let now = scanner.job.clock.now();
        if let Ok(wait @ 1..) = u64::try_from(self.last_look.saturating_add(self.interval) - now) {
            std::thread::sleep(timeout.min(Duration::from_millis(wait)));
            return Ok(Vec::new());
        }
        self.last_look = now;
        let is_unchanged = |(path, version): &(PathBuf, FileVersion)| {
            scanner.storage().info(path).is_ok_and(|info| FileVersion::of(info) == *version)
        };
        if now < self.next_listing && self.watched.iter().all(is_unchanged) {
            return Ok(Vec::new());
        }
        let found = scanner.discover(&mut self.seen)?.unwrap_or_default();
        self.watched = found.watched;
        let is_settled = |(_, version): &(PathBuf, FileVersion)| version.modified < now - TIME_STEP;
        let can_pause = !self.watched.is_empty() && self.watched.iter().all(is_settled);
        self.next_listing = if can_pause { now + found.file_count as i64 * PAUSE_FOR_EACH_FILE } else { now };
        Ok(found.splits)
    }
}
