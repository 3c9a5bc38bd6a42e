//! Temporary folders that do not outlive a kill for ever.

use std::fs::DirBuilder;
use std::path::{Path, PathBuf};

use super::lock::FileLock;
use crate::{Error, Result};

const PREFIX: &str = "tamias-scratch-";

/// A folder that only its user can enter, and that is deleted with this. What a kill leaves is deleted when the next such
/// folder is made beside it.
#[derive(Debug)]
pub struct ScratchFolder {
    path: PathBuf,
    _lock: FileLock,
}

impl ScratchFolder {
    /// Makes one in `parent`.
    pub fn new(parent: &Path) -> Result<Self> {
        drop(Self::abandoned(parent, PREFIX));
        Self::named(parent, PREFIX)
    }

    /// Makes one whose name starts with `prefix`, which has no dot. After a kill it stays until it is asked for as
    /// [`abandoned`](Self::abandoned).
    pub fn named(parent: &Path, prefix: &str) -> Result<Self> {
        let failed = |cause| {
            Error::io(format_args!("cannot make a temporary folder in `{}`", parent.display()), &cause)
        };
        std::fs::create_dir_all(parent).map_err(failed)?;
        let (path, lock) = loop {
            let path = parent.join(format!("{prefix}{}", uuid::Uuid::new_v4().simple()));
            // Another process may have taken the new lock for an abandoned one.
            if let Some(lock) = FileLock::take(&path)? {
                break (path, lock);
            }
        };
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.create(&path).map_err(failed)?;
        Ok(Self { path, _lock: lock })
    }

    /// Takes over the folders in `parent` whose names start with `prefix` and whose locks are free. Those of other users
    /// cannot be locked, and stay.
    pub fn abandoned(parent: &Path, prefix: &str) -> Vec<Self> {
        let mut folders = Vec::new();
        for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let is_lock =
                name.to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(".lock"));
            let path = entry.path().with_extension("");
            if is_lock
                && entry.file_type().is_ok_and(|kind| kind.is_file())
                && let Ok(Some(lock)) = FileLock::take(&path)
            {
                folders.push(Self { path, _lock: lock });
            }
        }
        folders
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_folder_removes_those_of_dead_processes_and_no_other() {
        let parent = tempfile::tempdir().unwrap();
        let abandoned = parent.path().join(format!("{PREFIX}abandoned"));
        std::fs::create_dir_all(abandoned.join("within")).unwrap();
        std::fs::write(abandoned.with_extension("lock"), "").unwrap();
        let folders = [(); 2].map(|()| ScratchFolder::new(parent.path()).unwrap());
        assert!(!abandoned.exists() && folders.iter().all(|folder| folder.path().is_dir()));
        drop(folders);
        assert_eq!(std::fs::read_dir(parent.path()).unwrap().count(), 0);
    }
}
