//! The lock that keeps a second process out of a job's folder.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::lease::Lease;
use crate::storage::Location;
use crate::{Error, Result};

/// The folders whose locks this process holds.
static HELD: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A folder is this process's for as long as this lives.
#[derive(Debug)]
pub(super) struct Lock {
    folder: PathBuf,
    kind: LockKind,
}

#[derive(Debug)]
enum LockKind {
    File { _lock: FileLock },
    Lease(Lease),
}

/// A lock file beside a local folder. The system releases it when the process ends, however that happens.
#[derive(Debug)]
pub(super) struct FileLock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// Whether this process has the lock of `folder`.
    pub(super) fn is_held_here(folder: &Location) -> bool {
        HELD.lock().contains(folder.path())
    }

    /// Locks `folder`, or returns `None` if it is locked already.
    pub(super) fn take(folder: &Location) -> Result<Option<Self>> {
        let kind = match folder.storage().is_local() {
            true => FileLock::take(folder.path())?.map(|lock| LockKind::File { _lock: lock }),
            false => Lease::take(folder)?.map(LockKind::Lease),
        };
        let Some(kind) = kind else { return Ok(None) };
        HELD.lock().insert(folder.path().to_owned());
        Ok(Some(Self { folder: folder.path().to_owned(), kind }))
    }

    /// Its lease, unless it is a lock that cannot be lost.
    pub(super) fn lease(&self) -> Option<&Lease> {
        match &self.kind {
            LockKind::File { .. } => None,
            LockKind::Lease(lease) => Some(lease),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        HELD.lock().remove(&self.folder);
    }
}

impl FileLock {
    /// Locks `folder`, or returns `None` if it is locked already.
    pub(super) fn take(folder: &Path) -> Result<Option<Self>> {
        let path = folder.with_extension("lock");
        let failed = |cause| Error::io(format_args!("cannot lock `{}`", path.display()), &cause);
        loop {
            let file = File::options().append(true).create(true).open(&path).map_err(failed)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(cause)) => return Err(failed(cause)),
                // Its last holder may have removed the file since it was opened.
                Ok(()) if is_removed(&file).map_err(failed)? => {}
                Ok(()) => return Ok(Some(Self { path, _file: file })),
            }
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        if cfg!(unix) {
            _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(unix)]
fn is_removed(file: &File) -> std::io::Result<bool> {
    Ok(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) == 0)
}

#[cfg(not(unix))]
fn is_removed(_: &File) -> std::io::Result<bool> {
    Ok(false)
}
