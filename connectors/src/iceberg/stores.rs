//! Finding the files that a table's metadata names, on the local disk or in buckets.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::storage::{Location, Storage};
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use crate::s3;

/// How many small files are read or written at once. Each waits for a store or a disk for most of its time.
const PARALLEL_REQUESTS: usize = 8;

/// The clients of the buckets that one set of options reaches.
pub(super) struct Stores {
    /// The `s3.*` options, by the names that a session has for them.
    pub(super) options: Options,
    /// For a job, whose requests outlast an outage and end when it is cancelled.
    pub(super) cancel: Option<CancelToken>,
    buckets: Mutex<HashMap<String, Location>>,
}

impl Stores {
    pub(super) fn new(options: Options, cancel: Option<&CancelToken>) -> Arc<Self> {
        Arc::new(Self { options, cancel: cancel.cloned(), buckets: Mutex::default() })
    }

    /// Where a path or a URI is. As in all of Iceberg, a `%` in it stands for itself.
    pub(super) fn locate(&self, uri: &str) -> Result<Location> {
        let path = s3::storage_path(uri)?;
        let Some(bucket) = path.to_str().and_then(|uri| uri.strip_prefix("s3://")?.split('/').next()) else {
            return Ok(Location::local(path));
        };
        let mut buckets = self.buckets.lock();
        if let Some(known) = buckets.get(bucket) {
            return Ok(known.with_path(&path));
        }
        let location = match &self.cancel {
            Some(cancel) => s3::locate_for_job(&path, &self.options, cancel)?,
            None => s3::locate(&path, &self.options)?,
        };
        buckets.insert(bucket.to_owned(), location.clone());
        Ok(location)
    }
}

/// All the bytes of a file of metadata.
pub(super) fn read(file: &Location) -> Result<Vec<u8>> {
    file.read().map_err(|cause| cannot_read(file, &cause))
}

/// Deletes files, with any checksums of theirs.
pub(super) fn delete_files(storage: &dyn Storage, mut paths: Vec<PathBuf>) -> Result<()> {
    if storage.is_local() {
        let checksums: Vec<PathBuf> = paths.iter().map(|path| checksum_of(path)).collect();
        paths.extend(checksums);
    }
    storage.delete_objects(&paths)
}

/// The hidden file in which Hadoop keeps the checksum of a local one. It must not outlive that file's content.
pub(super) fn checksum_of(file: &Path) -> PathBuf {
    file.with_file_name(format!(".{}.crc", file.file_name().unwrap_or_default().display()))
}

pub(super) fn cannot_read(file: &Location, cause: &std::io::Error) -> Error {
    let error = Error::io(format_args!("cannot read `{file}`"), cause);
    match cause.kind() {
        std::io::ErrorKind::NotFound => {
            error.help("if its snapshot has expired meanwhile, have the table keep its snapshots for longer")
        }
        _ => error,
    }
}

pub(super) fn damaged(file: impl std::fmt::Display, fault: impl std::fmt::Display) -> Error {
    Error::bad_data(format!("`{file}` is damaged: {fault}"))
}

/// What `request` gives for each of `items`, in their order. After a failure, no further one is started.
pub(super) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    request: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    s3::parallel::in_parallel(PARALLEL_REQUESTS, items, request)
}
