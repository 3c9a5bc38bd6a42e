//! Where one run of a job makes its files of state.
//!
//! A file is made without a name, so that nobody else can open it and it ends with the process. Where checkpoints are on a local
//! disk, it is made in their folder instead, so that a checkpoint need only sync it. What a kill leaves there is deleted when
//! the job next starts.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::SMALL_FILE;
use crate::connector::{CancelToken, JobContext};
use crate::error::ErrorExt;
use crate::memory::{Counter, in_units};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Workspace {
    /// The folder of the files without a name.
    scratch: PathBuf,
    /// The folder of the checkpoints' files, once new ones are to be made in it.
    shared: OnceLock<PathBuf>,
    /// Sets this run's names apart from those of all others.
    prefix: String,
    names: AtomicU64,
    /// The longest file that is kept in memory instead.
    pub(super) small_len: usize,
    disk_bytes: Counter,
    disk_limit: Option<u64>,
    pub(crate) cancel: CancelToken,
}

/// Bytes that count against the limit on the disk for as long as this lives.
pub(super) struct DiskUse {
    workspace: Arc<Workspace>,
    bytes: usize,
}

impl Workspace {
    /// A workspace whose files without a name lie in `scratch`.
    pub(crate) fn new(job: &JobContext, scratch: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            scratch,
            shared: OnceLock::new(),
            prefix: uuid::Uuid::new_v4().simple().to_string()[..12].to_owned(),
            names: AtomicU64::new(1),
            small_len: job.memory_limit.map_or(SMALL_FILE, |limit| SMALL_FILE.min((limit / 256) as usize)),
            disk_bytes: Counter::default(),
            disk_limit: job.disk.limit,
            cancel: job.cancel.clone(),
        })
    }

    /// Has all further files made in the local folder of the checkpoints' files.
    pub(crate) fn use_shared_folder(&self, folder: &Path) {
        _ = self.shared.set(folder.to_owned());
    }

    /// A name that no other file of state has.
    pub(crate) fn new_name(&self) -> String {
        format!("{}-{}.state", self.prefix, self.names.fetch_add(1, Ordering::Relaxed))
    }

    /// A new file, and its path if it has one.
    pub(super) fn create(&self) -> Result<(File, Option<PathBuf>)> {
        let Some(folder) = self.shared.get() else { return Ok((self.create_unnamed()?, None)) };
        let path = folder.join(self.new_name());
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        match options.read(true).append(true).create_new(true).open(&path) {
            Ok(file) => Ok((file, Some(path))),
            Err(cause) => {
                Err(with_remedy(Error::io(format_args!("cannot write `{}`", path.display()), &cause)))
            }
        }
    }

    pub(super) fn create_unnamed(&self) -> Result<File> {
        std::fs::create_dir_all(&self.scratch).and_then(|()| tempfile::tempfile_in(&self.scratch)).map_err(
            |cause| {
                with_remedy(Error::io(
                    format_args!("cannot spill state to `{}`", self.scratch.display()),
                    &cause,
                ))
            },
        )
    }

    /// The folder that a message about a file without a name can give.
    pub(super) fn scratch(&self) -> &Path {
        &self.scratch
    }
}

/// Says what can be done about a file of state that cannot be written.
pub(super) fn with_remedy(error: Error) -> Error {
    error.or_help(
        "the job's state needs this disk; make room on it, or SET 'io.tmp.dirs' to a folder on another, or let old state \
         expire by `table.exec.state.ttl`",
    )
}

impl DiskUse {
    pub(super) fn new(workspace: &Arc<Workspace>) -> Self {
        Self { workspace: workspace.clone(), bytes: 0 }
    }

    /// Counts bytes that are on the disk already.
    pub(super) fn count(&mut self, bytes: usize) {
        self.workspace.disk_bytes.add(bytes);
        self.bytes += bytes;
    }

    /// Counts bytes that are about to be written, or fails if they are beyond the limit.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.count(bytes);
        match self.workspace.disk_limit {
            Some(limit) if self.workspace.disk_bytes.get() > limit => {
                let message =
                    format!("the state has outgrown `tamias.state.disk-limit`, which is {}", in_units(limit));
                Err(Error::new(ErrorKind::LimitExceeded, message).help(
                    "raise the limit, and a job with checkpoints resumes. To let old state expire, SET 'table.exec.state.ttl' = '1 d' \
                     too; a first TTL needs room for a second copy of the state. Windows are freed by the watermark instead",
                ))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for DiskUse {
    fn drop(&mut self) {
        self.workspace.disk_bytes.adjust(&mut self.bytes, 0);
    }
}
