//! What one commit does to a table's folder. It can be done again from any point, so a checkpoint holds it, as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tamias_runtime::internal::storage::durable;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use super::overwrite::ReplacedFiles;
use crate::filesystem::FileTable;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Publication {
    /// The table's folder.
    pub(super) root: PathBuf,
    /// The files to rename, in order.
    pub(super) files: Vec<PartFile>,
    /// What an overwrite deletes once its own files are visible.
    pub(super) replaced: Option<ReplacedFiles>,
    /// The success files to make last.
    pub(super) markers: Vec<PathBuf>,
    /// The files of an overwrite. A later commit publishes them, since they all become visible at the job's end.
    pub(super) held: Vec<PartFile>,
    /// For a later commit: the folders of the partitions that await their success file, and when each is due.
    pub(super) unmarked: BTreeMap<String, i64>,
}

/// A file that is written under a hidden name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PartFile {
    /// The folder of the file's partition, relative to the table's folder.
    pub(super) folder: String,
    pub(super) hidden: PathBuf,
    pub(super) visible: PathBuf,
}

impl Publication {
    pub(super) fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|_| {
            Error::new(
                ErrorKind::Checkpoint,
                "what the sink had yet to publish is not that of a `filesystem` table",
            )
        })
    }

    /// Nothing, if there is nothing to remember.
    pub(super) fn texts(&self) -> Result<Vec<String>> {
        let Self { files, replaced, markers, held, unmarked, .. } = self;
        if files.is_empty()
            && replaced.is_none()
            && markers.is_empty()
            && held.is_empty()
            && unmarked.is_empty()
        {
            return Ok(Vec::new());
        }
        let text = serde_json::to_string(self);
        Ok(vec![text.map_err(|cause| Error::unsupported(format!("a checkpoint of these files: {cause}")))?])
    }

    /// Makes the new files visible, for good.
    pub(super) fn reveal(&self) -> Result<()> {
        self.files.iter().try_for_each(|file| durable::rename(&file.hidden, &file.visible))?;
        sync_folders(&self.files)
    }

    /// The old files go only once all the new ones are visible and on disk, so no failure loses data.
    pub(super) fn complete(&self, table: &FileTable) -> Result<()> {
        self.replaced.iter().try_for_each(|replaced| replaced.delete(table))?;
        self.markers.iter().try_for_each(|path| mark(path))
    }

    /// Does what an earlier run has left undone.
    pub(super) fn recover(&mut self, table: &FileTable) -> Result<()> {
        if !self.root.exists() {
            self.follow_move(&table.path);
        }
        let is_gone = |file: &&PartFile| !file.hidden.exists() && !file.visible.exists();
        if let Some(file) = self.held.iter().find(|file| !file.hidden.exists()) {
            let message =
                format!("`{}` is gone, with rows that were yet to be published", file.hidden.display());
            return Err(Error::new(ErrorKind::Checkpoint, message)
                .help("run the job once with -Dtamias.checkpointing.start-afresh=true"));
        }
        // A reader may have taken a published file away. But without all its new files, an overwrite deletes nothing.
        if let Some(file) = self.files.iter().find(is_gone) {
            warn(format!(
                "`{}` is gone from table `{}`, and is not written again",
                file.visible.display(),
                table.name
            ));
            self.replaced = None;
            self.markers = Vec::new();
        }
        self.files.retain(|file| file.hidden.exists());
        self.reveal().and_then(|()| self.complete(table))
    }

    /// Adjusts the paths to a table whose folder has been moved to `root`.
    fn follow_move(&mut self, root: &Path) {
        let files = self
            .files
            .iter_mut()
            .chain(&mut self.held)
            .flat_map(|file| [&mut file.hidden, &mut file.visible]);
        for path in
            files.chain(&mut self.markers).chain(self.replaced.iter_mut().flat_map(ReplacedFiles::paths))
        {
            *path = path.strip_prefix(&self.root).map_or_else(|_| path.clone(), |within| root.join(within));
        }
    }
}

/// Makes the names of these files, and of their partitions' folders, last through a crash.
pub(super) fn sync_folders<'a>(files: impl IntoIterator<Item = &'a PartFile>) -> Result<()> {
    let folders =
        |file: &'a PartFile| file.hidden.ancestors().skip(1).take(Path::new(&file.folder).iter().count() + 1);
    files.into_iter().flat_map(folders).collect::<BTreeSet<_>>().into_iter().try_for_each(durable::sync)
}

/// Makes a success file and its folder, which an overwrite without rows has removed.
pub(super) fn mark(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    durable::create_folder(folder)?;
    durable::write(path, &[]).and_then(|()| durable::sync(folder))
}

/// Deletes the hidden files in and below `folder` whose names end in `suffix`, but for those to `keep`.
pub(super) fn discard_orphans(folder: &Path, suffix: &str, keep: &BTreeSet<&Path>) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        let name = entry.file_name();
        let name = name.as_encoded_bytes();
        if name.contains(&b'=') && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            discard_orphans(&path, suffix, keep)?;
        } else if name.starts_with(b".part-")
            && name.ends_with(suffix.as_bytes())
            && !keep.contains(path.as_path())
        {
            durable::remove(&path)?;
        }
    }
    Ok(())
}
