//! A table's folder on a disk. A file is written under a hidden name beside its own, and is revealed by a rename.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tamias_runtime::Result;
use tamias_runtime::internal::storage::durable;

use super::destination::{Destination, PartFile};
use super::failed;
use super::overwrite::ReplacedFiles;
use crate::filesystem::FileTable;

pub(super) struct LocalFolder {
    table: Arc<FileTable>,
    has_checkpoints: bool,
    /// The end of the hidden files' names.
    suffix: String,
    /// The folders that this job made, each after its parent. Those left empty are removed again.
    created: Mutex<Vec<PathBuf>>,
}

impl LocalFolder {
    /// `tag` is that of the sink, if its job takes checkpoints.
    pub(super) fn new(table: Arc<FileTable>, tag: Option<&str>) -> Self {
        let suffix = tag.map(|tag| format!(".{tag}")).unwrap_or_default() + ".inprogress";
        Self { table, has_checkpoints: tag.is_some(), suffix, created: Mutex::default() }
    }
}

impl Destination for LocalFolder {
    fn create(&self) -> Result<()> {
        durable::create_folder(&self.table.path)
    }

    fn stage(&self, folder: &Path, name: &str) -> Result<PathBuf> {
        let mut created = self.created.lock();
        let missing: Vec<PathBuf> =
            folder.ancestors().take_while(|above| !above.exists()).map(Path::to_owned).collect();
        created.extend(missing.into_iter().rev());
        fs::create_dir_all(folder).map_err(|cause| failed("create", folder, &cause))?;
        Ok(folder.join(format!(".{name}{}", self.suffix)))
    }

    fn accept(&self, _file: &PartFile) -> Result<()> {
        Ok(())
    }

    fn secure(&self, files: &mut [PartFile], is_saved: bool) -> Result<()> {
        files.iter().try_for_each(|file| durable::sync(&file.hidden))?;
        if is_saved { sync_folders(files) } else { Ok(()) }
    }

    fn reveal(&self, files: &[PartFile]) -> Result<()> {
        files.iter().try_for_each(|file| durable::rename(&file.hidden, &file.visible))?;
        sync_folders(files)
    }

    fn reveal_again(&self, files: &[PartFile], table: &str) -> Result<Option<String>> {
        let (hidden, others): (Vec<_>, Vec<_>) = files.iter().cloned().partition(|file| file.hidden.exists());
        self.reveal(&hidden)?;
        let gone = others.iter().find(|file| !file.visible.exists()).map(|file| file.visible.display());
        Ok(gone.map(|path| format!("`{path}` is gone from table `{table}`, and is not written again")))
    }

    fn withdraw(&self, files: &[PartFile]) {
        for file in files {
            _ = fs::remove_file(&file.visible);
        }
    }

    fn is_hidden(&self, file: &PartFile) -> Result<bool> {
        Ok(file.hidden.exists())
    }

    /// Without a tag, the hidden files may be those of a job that runs.
    fn discard_orphans(&self, held: &[PartFile]) -> Result<()> {
        if !self.has_checkpoints {
            return Ok(());
        }
        discard_hidden(
            &self.table.path,
            &self.suffix,
            &held.iter().map(|file| file.hidden.as_path()).collect(),
        )
    }

    fn mark(&self, paths: &[PathBuf]) -> Result<()> {
        for path in paths {
            // An overwrite without rows has removed the folder.
            let folder = path.parent().unwrap_or(path);
            durable::create_folder(folder)?;
            durable::write(path, &[])?;
            durable::sync(folder)?;
        }
        Ok(())
    }

    fn keep_folder(&self, folder: &str, _overwrites: bool) -> Result<()> {
        durable::create_folder(&self.table.path.join(folder))
    }

    fn list_replaced(&self, written: &BTreeSet<&str>) -> Result<ReplacedFiles> {
        ReplacedFiles::on_disk(&self.table, written)
    }

    fn delete(&self, replaced: &ReplacedFiles) -> Result<Vec<PathBuf>> {
        let files: Vec<PathBuf> =
            replaced.files.iter().filter(|path| path.symlink_metadata().is_ok()).cloned().collect();
        files.iter().try_for_each(|path| durable::remove(path))?;
        let folders: BTreeSet<&Path> = files.iter().filter_map(|path| path.parent()).collect();
        folders.into_iter().try_for_each(durable::sync)?;
        // A folder that still holds hidden files, or new ones, stays.
        for path in &replaced.folders {
            _ = fs::remove_dir(path);
        }
        Ok(files)
    }
}

impl Drop for LocalFolder {
    fn drop(&mut self) {
        for folder in self.created.get_mut().iter().rev() {
            _ = fs::remove_dir(folder);
        }
    }
}

/// Makes the names of these files, and of their partitions' folders, last through a crash.
fn sync_folders<'a>(files: &'a [PartFile]) -> Result<()> {
    let folders =
        |file: &'a PartFile| file.hidden.ancestors().skip(1).take(Path::new(&file.folder).iter().count() + 1);
    files.iter().flat_map(folders).collect::<BTreeSet<_>>().into_iter().try_for_each(durable::sync)
}

/// Deletes the hidden files in and below `folder` whose names end in `suffix`, but for those to `keep`.
fn discard_hidden(folder: &Path, suffix: &str, keep: &BTreeSet<&Path>) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        let name = entry.file_name();
        let name = name.as_encoded_bytes();
        if name.contains(&b'=') && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            discard_hidden(&path, suffix, keep)?;
        } else if name.starts_with(b".part-")
            && name.ends_with(suffix.as_bytes())
            && !keep.contains(path.as_path())
        {
            durable::remove(&path)?;
        }
    }
    Ok(())
}
