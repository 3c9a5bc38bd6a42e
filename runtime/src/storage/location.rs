//! A path together with the storage that it is in.

use std::fmt::{self, Display};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Info, LocalStorage, Object, ObjectReader, Storage, durable};
use crate::{Error, Result};

/// Where an object or a folder is, or would be. Its operations are those of [`Storage`].
#[derive(Debug, Clone)]
pub struct Location {
    storage: Arc<dyn Storage>,
    path: PathBuf,
}

impl Location {
    /// A path in any storage.
    pub fn new(storage: Arc<dyn Storage>, path: impl Into<PathBuf>) -> Self {
        Self { storage, path: path.into() }
    }

    /// A path in the machine's file system.
    pub fn local(path: impl Into<PathBuf>) -> Self {
        Self::new(Arc::new(LocalStorage), path)
    }

    /// The storage that it is in.
    pub fn storage(&self) -> &dyn Storage {
        self.storage.as_ref()
    }

    /// Its path there.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The last part of its path, if that is text.
    pub fn name(&self) -> Option<&str> {
        self.path.file_name()?.to_str()
    }

    /// Another path in the same storage.
    #[must_use]
    pub fn with_path(&self, path: impl Into<PathBuf>) -> Self {
        Self::new(self.storage.clone(), path)
    }

    /// A path within this folder.
    #[must_use]
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        self.with_path(self.path.join(name))
    }

    /// Makes the folder, if the storage has folders apart from the objects in them.
    pub fn create_folder(&self) -> Result<()> {
        if self.storage.is_local() { durable::create_folder(&self.path) } else { Ok(()) }
    }

    /// As [`create_folder`](Self::create_folder), but a store too is asked, by a put.
    pub fn check_is_writable(&self) -> Result<()> {
        if self.storage.is_local() {
            return self.create_folder();
        }
        let probe = self.join(".probe");
        probe.put(io::empty()).and_then(|()| probe.delete())
    }

    /// See [`Storage::put`].
    pub fn put(&self, mut content: impl Read) -> Result<()> {
        self.storage.put(&self.path, &mut content)
    }

    /// See [`Storage::put_if_absent`].
    pub fn put_if_absent(&self, content: &[u8]) -> Result<bool> {
        self.storage.put_if_absent(&self.path, content)
    }

    /// See [`Storage::get`].
    pub fn get(&self) -> io::Result<Arc<dyn Object>> {
        self.storage.get(&self.path)
    }

    /// Opens the object, to read it from its start.
    pub fn reader(&self) -> io::Result<ObjectReader> {
        Ok(ObjectReader::new(self.get()?, 0))
    }

    /// All the bytes of the object.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let object = self.get()?;
        let mut bytes = vec![0; object.info()?.size as usize];
        ObjectReader::new(object, 0).read_exact(&mut bytes).map(|()| bytes)
    }

    /// See [`Storage::info`].
    pub fn info(&self) -> io::Result<Info> {
        self.storage.info(&self.path)
    }

    /// Describes what is here, if anything is. It fails where that cannot be told, as in an outage.
    pub fn info_if_there(&self) -> Result<Option<Info>> {
        match self.info() {
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(None)
            }
            info => {
                info.map(Some).map_err(|cause| Error::io(format_args!("cannot look at `{self}`"), &cause))
            }
        }
    }

    /// Whether something is known to be here.
    pub fn exists(&self) -> bool {
        self.info().is_ok()
    }

    /// Whether a folder is known to be here.
    pub fn is_folder(&self) -> bool {
        self.info().is_ok_and(|info| info.is_folder)
    }

    /// What is directly within this folder, in the order of the paths.
    pub fn list(&self) -> io::Result<Vec<Self>> {
        let mut paths = self.storage.list(&self.path)?;
        paths.sort();
        Ok(paths.into_iter().map(|path| self.with_path(path)).collect())
    }

    /// See [`Storage::delete`].
    pub fn delete(&self) -> Result<()> {
        self.storage.delete(std::slice::from_ref(&self.path))
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}
