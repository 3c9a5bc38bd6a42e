//! The thread that sends a sink's complete files to the bucket, while its writers go on.
//!
//! It takes all the files that are waiting at once, so the many that a checkpoint closes share one note in the journal.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use itertools::Itertools;
use parking_lot::{Condvar, Mutex};
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::internal::storage::Location;
use tamias_runtime::{Error, Result};

use super::journal::Journal;
use super::objects_of;
use crate::filesystem::sink::destination::Upload;
use crate::filesystem::sink::failed;
use crate::s3::parallel::{MOST_REQUESTS, in_parallel};

/// The size of each part of a file but the last, unless that would make more than [`MOST_PARTS`].
const PART_SIZE: u64 = 8 << 20;
const MOST_PARTS: u64 = 10_000;
/// The memory that the parts on their way may take.
const PARTS_MEMORY: u64 = 64 << 20;
/// A writer waits while this many bytes, or this many files, are yet to be uploaded.
const MOST_BYTES: u64 = 256 << 20;
const MOST_FILES: usize = 4096;

pub(super) struct Uploader {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<SpooledFile>,
    /// The bytes of the files that are waiting or on their way.
    bytes: u64,
    /// The uploads that nobody has asked for yet, by the paths of their objects.
    uploaded: HashMap<PathBuf, Upload>,
    /// Why the thread has ended.
    failure: Option<Error>,
    is_stopped: bool,
}

/// A local file that is to become an object.
struct SpooledFile {
    local: PathBuf,
    object: PathBuf,
    size: u64,
}

impl Uploader {
    pub(super) fn start(root: Location, journal: Arc<Journal>) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let own = shared.clone();
        let run = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| own.run(&root, &journal)));
            let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("an upload has panicked")));
            own.queue.lock().failure = outcome.err();
            own.changed.notify_all();
        };
        let thread = thread::Builder::new().name("tamias-upload".to_owned()).spawn(run);
        Ok(Self { shared, thread: Some(thread.map_err(Error::no_thread)?) })
    }

    /// Has the `local` file uploaded to `object`, and then deleted. It waits while the uploads are far behind.
    pub(super) fn add(&self, local: &Path, object: &Path) -> Result<()> {
        let size = fs::metadata(local).map_err(|cause| failed("read", local, &cause))?.len();
        self.wait_until(|queue| {
            if queue.bytes >= MOST_BYTES || queue.waiting.len() >= MOST_FILES {
                return None;
            }
            queue.bytes += size;
            queue.waiting.push(SpooledFile { local: local.to_owned(), object: object.to_owned(), size });
            Some(())
        })?;
        self.shared.changed.notify_all();
        Ok(())
    }

    /// The upload to an `object` that has been added, once it has all its parts.
    pub(super) fn wait_for(&self, object: &Path) -> Result<Upload> {
        self.wait_until(|queue| queue.uploaded.remove(object))
    }

    /// Ends the thread, which starts no further files.
    pub(super) fn stop(&mut self) {
        self.shared.queue.lock().is_stopped = true;
        self.shared.changed.notify_all();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }

    fn wait_until<T>(&self, mut attempt: impl FnMut(&mut Queue) -> Option<T>) -> Result<T> {
        let mut queue = self.shared.queue.lock();
        loop {
            if let Some(error) = &queue.failure {
                return Err(error.clone());
            }
            if let Some(value) = attempt(&mut queue) {
                return Ok(value);
            }
            self.shared.changed.wait(&mut queue);
        }
    }
}

impl Drop for Uploader {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn run(&self, root: &Location, journal: &Journal) -> Result<()> {
        while let Some(files) = self.next_files() {
            let uploads = upload(root, journal, &files)?;
            for file in &files {
                _ = fs::remove_file(&file.local);
            }
            let mut queue = self.queue.lock();
            queue.bytes -= files.iter().map(|file| file.size).sum::<u64>();
            queue.uploaded.extend(files.into_iter().map(|file| file.object).zip(uploads));
            self.changed.notify_all();
        }
        Ok(())
    }

    fn next_files(&self) -> Option<Vec<SpooledFile>> {
        let mut queue = self.queue.lock();
        self.changed.wait_while(&mut queue, |queue| queue.waiting.is_empty() && !queue.is_stopped);
        (!queue.is_stopped).then(|| std::mem::take(&mut queue.waiting))
    }
}

impl SpooledFile {
    fn part_size(&self) -> u64 {
        PART_SIZE.max(self.size.div_ceil(MOST_PARTS))
    }

    /// An upload needs a part, even if that is empty.
    fn part_count(&self) -> usize {
        self.size.div_ceil(self.part_size()).max(1) as usize
    }

    fn read_part(&self, index: usize) -> Result<Vec<u8>> {
        let start = index as u64 * self.part_size();
        let mut bytes = vec![0; self.part_size().min(self.size - start) as usize];
        let read = File::open(&self.local).and_then(|mut file| {
            file.seek(SeekFrom::Start(start))?;
            file.read_exact(&mut bytes)
        });
        read.map(|()| bytes).map_err(|cause| failed("read", &self.local, &cause))
    }
}

/// Starts an upload for each of `files`, and sends all their parts.
fn upload(root: &Location, journal: &Journal, files: &[SpooledFile]) -> Result<Vec<Upload>> {
    journal.record(root, &files.iter().map(|file| file.object.as_path()).collect_vec())?;
    let ids = in_parallel(MOST_REQUESTS, files, |SpooledFile { object, .. }| {
        let id = objects_of(root)?.start_upload(object).map_err(|cause| failed("write", object, &cause))?;
        journal.note_id(object, &id);
        Ok(id)
    })?;

    let mut parts = Vec::new();
    for (file, id) in files.iter().zip(&ids) {
        parts.extend((0..file.part_count()).map(|index| (file, id, index)));
    }
    let largest_part = files.iter().map(|file| file.size.min(file.part_size())).fold(1, u64::max);
    let threads = ((PARTS_MEMORY / largest_part) as usize).min(MOST_REQUESTS);
    let receipts = in_parallel(threads, &parts, |&(file, id, index)| {
        let receipt = objects_of(root)?.put_part(&file.object, id, index, file.read_part(index)?);
        receipt.map_err(|cause| failed("write", &file.object, &cause))
    })?;

    let mut receipts = receipts.into_iter();
    let with_receipts = |(file, id): (&SpooledFile, String)| Upload {
        id,
        receipts: receipts.by_ref().take(file.part_count()).collect(),
    };
    Ok(files.iter().zip(ids).map(with_receipts).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_any_size_has_parts_that_a_store_takes() {
        let parts = |size| {
            let file = SpooledFile { local: PathBuf::new(), object: PathBuf::new(), size };
            (file.part_count(), file.part_size())
        };
        assert_eq!(
            [0, PART_SIZE, PART_SIZE + 1].map(parts),
            [(1, PART_SIZE), (1, PART_SIZE), (2, PART_SIZE)]
        );
        assert_eq!(parts(1_000_000_000_001), (10_000, 100_000_001));
    }
}
