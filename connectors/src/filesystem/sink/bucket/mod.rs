//! A table's folder in a bucket.
//!
//! A writer gathers each file on the local disk, so memory does not grow with the number of open partitions. The [`uploader`]
//! sends a complete file as the parts of a multipart upload, which nobody sees. A checkpoint saves the upload's id and receipts,
//! and its commit completes the upload. The [`journal`] names every upload before it starts, so that it can be aborted after a kill.

mod journal;
mod uploader;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use tamias_runtime::connector::{CancelToken, JobContext};
use tamias_runtime::internal::JobContextExt;
use tamias_runtime::internal::checkpoint::ScratchFolder;
use tamias_runtime::internal::storage::{Location, ObjectStorage};
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use self::journal::Journal;
use self::uploader::Uploader;
use super::destination::{Destination, PartFile, Upload};
use super::failed;
use super::overwrite::ReplacedFiles;
use crate::filesystem::FileTable;
use crate::s3::locate;
use crate::s3::parallel::{MOST_REQUESTS, in_parallel};

/// The empty object by which a table without files is still there.
const PLACEHOLDER: &str = "_EMPTY";

pub(super) struct BucketFolder {
    table: Arc<FileTable>,
    root: Location,
    /// The same folder, for tidying up. Its requests are not given up when the job is cancelled, and wait for no outage.
    root_for_tidying: Location,
    cancel: CancelToken,
    journal: Arc<Journal>,
    uploader: Uploader,
    /// Where files lie until they have been uploaded.
    spool: ScratchFolder,
}

impl BucketFolder {
    /// `root` is the table's folder, or was in an earlier run. `tag` is that of the sink, if its job takes checkpoints.
    pub(super) fn new(
        table: Arc<FileTable>,
        root: &Path,
        tag: Option<&str>,
        job: &JobContext,
    ) -> Result<Self> {
        let root_for_tidying = locate(root, &table.session)?;
        let root = table.locate_for(job, root)?;
        let journal = Arc::new(Journal::new(&root, tag, &job.spill_folder())?);
        Ok(Self {
            table,
            uploader: Uploader::start(root.clone(), journal.clone())?,
            root,
            root_for_tidying,
            cancel: job.cancel.clone(),
            journal,
            spool: ScratchFolder::new(&job.spill_folder())?,
        })
    }

    /// Completes the uploads of `files`. Returns those that the store has neither as uploads nor as objects.
    fn complete<'a>(&self, files: &'a [PartFile]) -> Result<Vec<&'a Path>> {
        // Whoever watches a folder reads its files as they appear, so only the folders are taken side by side.
        let folders = files.iter().into_group_map_by(|file| &file.folder).into_values().collect_vec();
        let gone = in_parallel(MOST_REQUESTS, &folders, |files| {
            let mut gone = Vec::new();
            for &file in files {
                let Upload { id, receipts } = upload_of(file)?;
                match objects_of(&self.root)?.complete_upload(&file.visible, id, receipts) {
                    Ok(()) => {}
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                        gone.push(file.visible.as_path())
                    }
                    Err(cause) => return Err(failed("publish", &file.visible, &cause)),
                }
            }
            Ok(gone)
        });
        let gone = self.unless_cancelled(gone)?;
        self.journal.settle(&self.root, files.iter().map(|file| file.visible.as_path()));
        Ok(gone.into_iter().flatten().sorted().collect())
    }

    /// A request that is given up because the job is cancelled has not failed.
    fn unless_cancelled<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.or_else(|error| self.cancel.check().and(Err(error)))
    }
}

impl Destination for BucketFolder {
    fn create(&self) -> Result<()> {
        let probe = self.root.join(".probe");
        let delete = |()| self.root.storage().delete_objects(&[probe.path().to_owned()]);
        self.unless_cancelled(probe.put(io::empty()).and_then(delete))
    }

    fn stage(&self, _folder: &Path, name: &str) -> Result<PathBuf> {
        Ok(self.spool.path().join(name))
    }

    fn accept(&self, file: &PartFile) -> Result<()> {
        self.unless_cancelled(self.uploader.add(&file.hidden, &file.visible))
    }

    fn secure(&self, files: &mut [PartFile], is_saved: bool) -> Result<()> {
        for file in files.iter_mut() {
            file.upload = Some(self.unless_cancelled(self.uploader.wait_for(&file.visible))?);
            file.hidden.clear();
        }
        if is_saved { self.journal.keep(files.iter().map(|file| file.visible.as_path())) } else { Ok(()) }
    }

    fn reveal(&self, files: &[PartFile]) -> Result<()> {
        let Some(path) = self.complete(files)?.first().map(|path| path.display()) else { return Ok(()) };
        // A restart would go on without those rows.
        let message =
            format!("the rows of `{path}` are lost: its upload was aborted before it could be completed");
        Err(Error::new(ErrorKind::Checkpoint, message)
            .help("let the bucket keep incomplete multipart uploads for longer, and write those rows again"))
    }

    fn reveal_again(&self, files: &[PartFile], table: &str) -> Result<Option<String>> {
        Ok(self.complete(files)?.first().map(|path| {
            format!(
                "`{}` is gone from table `{table}`, and is not written again: it has been deleted, or else the bucket has \
                 aborted its upload and its rows are lost",
                path.display()
            )
        }))
    }

    fn withdraw(&self, files: &[PartFile]) {
        let paths = files.iter().map(|file| file.visible.clone()).collect_vec();
        if let Err(error) = self.root_for_tidying.storage().delete_objects(&paths) {
            warn(format!(
                "table `{}` may keep some files of a job that failed: {}",
                self.table.name,
                error.message()
            ));
        }
    }

    fn is_hidden(&self, file: &PartFile) -> Result<bool> {
        let ids = uploads_to(&self.root, &file.visible);
        Ok(self.unless_cancelled(ids)?.contains(&upload_of(file)?.id))
    }

    /// What is left only takes room, so it does not keep the job from running. The next run tries again.
    fn discard_orphans(&self, held: &[PartFile]) -> Result<()> {
        let held = held.iter().map(|file| file.visible.as_path()).collect();
        if let Err(error) = self.journal.abort_leftovers(&self.root, &held) {
            self.cancel.check()?;
            warn(format!(
                "table `{}` keeps uploads that an earlier run left: {}",
                self.table.name,
                error.message()
            ));
        }
        Ok(())
    }

    fn mark(&self, paths: &[PathBuf]) -> Result<()> {
        let marked = in_parallel(MOST_REQUESTS, paths, |path| self.root.with_path(path).put(io::empty()));
        self.unless_cancelled(marked).map(drop)
    }

    /// Only a table without partitions has to be there to be read.
    fn keep_folder(&self, folder: &str, overwrites: bool) -> Result<()> {
        if folder.is_empty() && (overwrites || self.unless_cancelled(self.root.info_if_there())?.is_none()) {
            self.mark(&[self.root.path().join(PLACEHOLDER)])?;
        }
        Ok(())
    }

    fn list_replaced(&self, written: &BTreeSet<&str>) -> Result<ReplacedFiles> {
        self.unless_cancelled(ReplacedFiles::in_bucket(&self.table, objects_of(&self.root)?, written))
    }

    fn delete(&self, replaced: &ReplacedFiles) -> Result<Vec<PathBuf>> {
        self.unless_cancelled(self.root.storage().delete_objects(&replaced.files))?;
        Ok(replaced.files.clone())
    }
}

impl Drop for BucketFolder {
    fn drop(&mut self) {
        self.uploader.stop();
        if let Err(error) = self.journal.abort_unsaved(&self.root_for_tidying) {
            warn(format!(
                "table `{}` keeps incomplete uploads until the next run: {}",
                self.table.name,
                error.message()
            ));
        }
    }
}

fn objects_of(root: &Location) -> Result<&dyn ObjectStorage> {
    root.storage().as_object_storage().ok_or_else(|| Error::internal(format!("`{root}` is in no bucket")))
}

fn uploads_to(root: &Location, path: &Path) -> Result<Vec<String>> {
    objects_of(root)?.uploads_to(path).map_err(|cause| failed("list the uploads to", path, &cause))
}

fn upload_of(file: &PartFile) -> Result<&Upload> {
    file.upload.as_ref().ok_or_else(|| Error::internal(format!("`{}` has no upload", file.visible.display())))
}
