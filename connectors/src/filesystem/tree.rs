//! The files and folders that a listing walks through.
//!
//! A file system is asked at each step. In a bucket that would cost a request for each file and each folder, so there one paged
//! listing is taken first, and the walk goes through that.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use tamias_runtime::internal::storage::{Info, ObjectStorage, Storage};

/// The characters that start a wildcard.
pub(super) const WILDCARDS: [char; 3] = ['*', '?', '['];

const FOLDER: Info = Info { is_folder: true, is_stream: false, size: 0, modified: 0 };

/// Its methods are those of [`Storage`].
pub(super) enum Tree<'a> {
    FileSystem(&'a dyn Storage),
    Listed(ListedObjects),
}

/// Some of a bucket's objects, and the folders that their paths imply.
#[derive(Default)]
pub(super) struct ListedObjects {
    files: HashMap<PathBuf, Info>,
    /// What is directly within each folder.
    folders: HashMap<PathBuf, BTreeSet<PathBuf>>,
}

impl<'a> Tree<'a> {
    /// A tree that has all that is at or under `path`, and all that `path` may match as a glob.
    pub(super) fn around(storage: &'a dyn Storage, path: &Path) -> io::Result<Self> {
        match storage.as_object_storage() {
            Some(objects) => ListedObjects::around(storage, objects, path).map(Self::Listed),
            None => Ok(Self::FileSystem(storage)),
        }
    }

    pub(super) fn info(&self, path: &Path) -> io::Result<Info> {
        match self {
            Self::FileSystem(storage) => storage.info(path),
            Self::Listed(listed) if listed.folders.contains_key(path) => Ok(FOLDER),
            Self::Listed(listed) => listed.files.get(path).copied().ok_or(io::ErrorKind::NotFound.into()),
        }
    }

    pub(super) fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        match self {
            Self::FileSystem(storage) => storage.list(folder),
            Self::Listed(listed) => Ok(listed.folders.get(folder).into_iter().flatten().cloned().collect()),
        }
    }

    pub(super) fn is_link(&self, path: &Path) -> bool {
        matches!(self, Self::FileSystem(storage) if storage.is_link(path))
    }

    pub(super) fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        match self {
            Self::FileSystem(storage) => storage.resolve(path),
            Self::Listed(_) => Ok(path.to_owned()),
        }
    }
}

impl ListedObjects {
    fn around(storage: &dyn Storage, objects: &dyn ObjectStorage, path: &Path) -> io::Result<Self> {
        let text = path.to_string_lossy();
        let before_wildcard = text.find(WILDCARDS).and_then(|at| text[..at].rsplit_once('/'));
        let (folder, start) = before_wildcard.unwrap_or((&text, ""));
        let mut listed = Self::default();
        for (object, info) in objects.list_objects(Path::new(folder), start)? {
            // An empty object has no rows, and the client cannot tell it from one that stands for a folder.
            listed.add(object, if info.size == 0 { FOLDER } else { info });
        }
        if before_wildcard.is_none() && listed.folders.is_empty() {
            match storage.info(path) {
                Ok(info) => listed.add(path.to_owned(), if info.size == 0 { FOLDER } else { info }),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(cause),
            }
        }
        listed.check_names_are_unambiguous()?;
        Ok(listed)
    }

    fn add(&mut self, path: PathBuf, info: Info) {
        for (within, folder) in path.ancestors().zip(path.ancestors().skip(1)) {
            if !self.folders.entry(folder.to_owned()).or_default().insert(within.to_owned()) {
                break;
            }
        }
        if info.is_folder {
            self.folders.entry(path).or_default();
        } else {
            self.files.insert(path, info);
        }
    }

    /// A bucket may have both `a` and `a/b`. A walk would find only one of them.
    fn check_names_are_unambiguous(&self) -> io::Result<()> {
        match self.files.keys().filter(|path| self.folders.contains_key(*path)).min() {
            Some(path) => Err(io::Error::other(format!(
                "`{}` is both an object with data and a folder; rename one of them",
                path.display()
            ))),
            None => Ok(()),
        }
    }
}
