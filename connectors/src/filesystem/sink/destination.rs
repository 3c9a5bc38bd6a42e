//! What differs between a table's folder on a disk and one in a bucket.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tamias_runtime::Result;

use super::overwrite::ReplacedFiles;

/// A table's folder, as one run of a sink writes to it. A file is staged, accepted, secured and revealed, in that order.
pub(super) trait Destination: Send + Sync {
    /// Fails if the folder cannot be written, so that a job finds that out at its start.
    fn create(&self) -> Result<()>;

    /// The local file in which a writer gathers what will be `name` in `folder`.
    fn stage(&self, folder: &Path, name: &str) -> Result<PathBuf>;

    /// Learns that a staged file is complete. It may block, to slow the writer down.
    fn accept(&self, file: &PartFile) -> Result<()>;

    /// Makes the content of `files` outlast a crash. If they are `saved`, a checkpoint or a savepoint is about to name
    /// them, and a later run must find them.
    fn secure(&self, files: &mut [PartFile], is_saved: bool) -> Result<()>;

    /// Makes `files` visible, for good. Those of one folder appear in their order.
    fn reveal(&self, files: &[PartFile]) -> Result<()>;

    /// As [`reveal`](Self::reveal), for the files of an earlier run, which may have revealed any of them. Returns what to tell
    /// the user of the first that is neither hidden nor visible.
    fn reveal_again(&self, files: &[PartFile], table: &str) -> Result<Option<String>>;

    /// Removes those of `files` that have been revealed, as far as it can.
    fn withdraw(&self, files: &[PartFile]);

    /// Whether a file that an earlier run has secured is still waiting to be revealed.
    fn is_hidden(&self, file: &PartFile) -> Result<bool>;

    /// Discards what earlier runs have left hidden, but for the files that are `held`.
    fn discard_orphans(&self, held: &[PartFile]) -> Result<()>;

    /// Makes success files.
    fn mark(&self, paths: &[PathBuf]) -> Result<()>;

    /// Has a `folder` without new files be there, also if the job `overwrites` those that it has.
    fn keep_folder(&self, folder: &str, overwrites: bool) -> Result<()>;

    /// Lists what the table holds of the partitions that writers call `written`, however it spells them.
    fn list_replaced(&self, written: &BTreeSet<&str>) -> Result<ReplacedFiles>;

    /// Deletes what an overwrite has replaced, and returns the files that may still have been there.
    fn delete(&self, replaced: &ReplacedFiles) -> Result<Vec<PathBuf>>;
}

/// A file that stays hidden until it is revealed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PartFile {
    /// The folder of the file's partition, relative to the table's folder.
    pub(super) folder: String,
    /// The local file that has its bytes. It is empty once an upload has them.
    pub(super) hidden: PathBuf,
    pub(super) visible: PathBuf,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) upload: Option<Upload>,
}

/// An upload to a bucket that has all its parts, and has yet to be completed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Upload {
    pub(super) id: String,
    /// What the store has answered for each part.
    pub(super) receipts: Vec<String>,
}
