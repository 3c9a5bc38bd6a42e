//! What a kind of storage implements.

use std::fmt::Debug;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ObjectStorage;
use crate::Result;

/// Objects of bytes, found by path. A folder is what the paths of some objects start with.
///
/// Every call blocks, and a change outlasts a power cut once its call has returned. A change that fails gives an error
/// that names its path. A read gives the bare cause, as only its caller knows whether a missing object is a fault. That
/// is of the kind [`NotConnected`](io::ErrorKind::NotConnected) if a store has failed, whatever the object holds.
pub trait Storage: Debug + Send + Sync {
    /// Makes or replaces an object. A reader sees all of the old content or all of the new. Only one writer at a time
    /// may put to a path.
    fn put(&self, path: &Path, content: &mut dyn Read) -> Result<()>;

    /// Makes an object unless it exists, and returns whether it did. Of writers that race for a path, one wins. If a
    /// store's answer is lost, the winner too may be told false, and has to read the object to know.
    fn put_if_absent(&self, path: &Path, content: &[u8]) -> Result<bool>;

    /// Opens an object, to read ranges of it.
    fn get(&self, path: &Path) -> io::Result<Arc<dyn Object>>;

    /// As [`get`](Self::get), for an object whose end is read first, as that of a Parquet file is.
    fn get_from_end(&self, path: &Path) -> io::Result<Arc<dyn Object>> {
        self.get(path)
    }

    /// Describes an object or a folder.
    fn info(&self, path: &Path) -> io::Result<Info>;

    /// The objects and folders directly within `folder`, in any order. A folder that does not exist has none.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;

    /// Deletes objects, and folders with all that is in them. A path that does not exist is passed over.
    fn delete(&self, paths: &[PathBuf]) -> Result<()>;

    /// As [`delete`](Self::delete), for paths that are known not to be folders. That spares a store a listing for each.
    fn delete_objects(&self, paths: &[PathBuf]) -> Result<()> {
        self.delete(paths)
    }

    /// Its other operations, if it is an object store.
    fn as_object_storage(&self) -> Option<&dyn ObjectStorage> {
        None
    }

    /// Whether it is the machine's file system, whose paths can be given to the system.
    fn is_local(&self) -> bool {
        false
    }

    /// Whether `path` is a symbolic link, whether or not it leads anywhere.
    fn is_link(&self, _path: &Path) -> bool {
        false
    }

    /// The path that `path` leads to, without any symbolic link.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }
}

/// An object that is open for reading. It stays the same object if another is put in its place.
pub trait Object: Debug + Send + Sync {
    /// Describes it as it is now. Another program may change a local file while it is open.
    fn info(&self) -> io::Result<Info>;

    /// Reads from `offset` on, and returns the number of bytes. That is zero only at the end, or for an empty buffer.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Whether it is in an object store. Its content then never changes, and a read that was not
    /// [announced](Self::expect_reads) costs a request.
    fn is_remote(&self) -> bool {
        false
    }

    /// Announces what will be read, so that a store can fetch it in large pieces and ahead of time. Each of the `sequences` is
    /// read from its start to its end, and they may take turns, as the columns of a Parquet file do.
    fn expect_reads(&self, _sequences: &[Vec<Range<u64>>]) {}
}

/// What is known of an object or a folder without reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Info {
    /// Whether it is a folder.
    pub is_folder: bool,
    /// Whether it is a pipe or a device. That has no size, and a read gives its next bytes whatever the offset.
    pub is_stream: bool,
    /// Its size in bytes.
    pub size: u64,
    /// When it was last written, in milliseconds since the epoch.
    pub modified: i64,
}

/// Reads an [`Object`] in sequence.
#[derive(Debug)]
pub struct ObjectReader {
    object: Arc<dyn Object>,
    offset: u64,
}

impl ObjectReader {
    /// A reader that starts at `offset`.
    pub fn new(object: Arc<dyn Object>, offset: u64) -> Self {
        Self { object, offset }
    }
}

impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.object.read_at(self.offset, buffer)?;
        self.offset += len as u64;
        Ok(len)
    }
}
