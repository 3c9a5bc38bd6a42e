//! What an object store has in place of folders and renames.

use std::io;
use std::path::{Path, PathBuf};

use super::Info;

/// The operations of a [`Storage`](super::Storage) that only an object store has. Each gives the bare cause of a failure.
///
/// An upload is an object in the making. Nobody sees it until it is completed, which any process can do that has its id.
pub trait ObjectStorage {
    /// The objects at any depth within `folder` whose paths there begin with `start`. Their times are whole seconds, as
    /// are those of an open object. An empty one may only stand for a folder.
    fn list_objects(&self, folder: &Path, start: &str) -> io::Result<Vec<(PathBuf, Info)>>;

    /// Starts an upload to `path`, and returns its id.
    fn start_upload(&self, path: &Path) -> io::Result<String>;

    /// Sends the part with this `index`, from 0, and returns its receipt. An upload has at most 10,000 parts, and each but
    /// the last has at least 5 MiB.
    fn put_part(&self, path: &Path, id: &str, index: usize, content: Vec<u8>) -> io::Result<String>;

    /// Makes the object from the parts that have these `receipts`. It may be called again. It fails with
    /// [`NotFound`](io::ErrorKind::NotFound) if the store has neither the upload nor an object at `path`.
    fn complete_upload(&self, path: &Path, id: &str, receipts: &[String]) -> io::Result<()>;

    /// Discards an upload with its parts, if the store still has it.
    fn abort_upload(&self, path: &Path, id: &str) -> io::Result<()>;

    /// The ids of the uploads to `path` that are neither completed nor aborted.
    fn uploads_to(&self, path: &Path) -> io::Result<Vec<String>>;
}
