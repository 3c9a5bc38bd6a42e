//! What an `INSERT OVERWRITE` deletes: all that a scan would read as rows of the partitions that it writes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tamias_runtime::internal::storage::ObjectStorage;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, Result};

use super::failed;
use crate::filesystem::FileTable;
use crate::filesystem::names::{author, is_hidden};
use crate::filesystem::partition::Partitioning;
use crate::format::Author;
use crate::s3::path_in_bucket;

/// Fails if the overwrite would empty a folder that is surely more than a table.
pub(super) fn check(table: &FileTable) -> Result<()> {
    if !table.partitioning.keys.is_empty() {
        return Ok(());
    }
    if let Some(within) = path_in_bucket(&table.path) {
        if !within.is_empty() {
            return Ok(());
        }
        let bucket = table.path.display();
        let message = format!("overwriting table `{}` would delete every file in `{bucket}`", table.name);
        return Err(Error::invalid_option(message)
            .help(format!("give the table a folder of its own, as in 'path' = '{bucket}/out'")));
    }
    let Ok(root) = table.path.canonicalize() else {
        return Ok(());
    };
    for (folder, role) in [(env::current_dir().ok(), "working"), (env::home_dir(), "home")] {
        if folder.and_then(|folder| folder.canonicalize().ok()).is_some_and(|real| real.starts_with(&root)) {
            return Err(Error::invalid_option(format!(
                "overwriting table `{}` would delete every file in `{}`, and so those of the {role} folder",
                table.name,
                root.display()
            ))
            .help("give the table a folder of its own, as in 'path' = 'out'"));
        }
    }
    Ok(())
}

/// Warns if an overwrite has `deleted` files that no sink wrote.
pub(super) fn warn_of_foreign_files(table: &FileTable, deleted: &[PathBuf]) {
    let is_marker = |path: &Path| table.sink.success_file.as_ref().is_some_and(|name| path.ends_with(name));
    let mut foreign = deleted.iter().filter(|path| author(path) == Author::Anyone && !is_marker(path));
    let Some(first) = foreign.next().map(|path| path.display()) else { return };
    let name = &table.name;
    match foreign.count() {
        0 => warn(format!("overwriting table `{name}` deleted `{first}`, which no job had written")),
        more => warn(format!(
            "overwriting table `{name}` deleted `{first}` and {more} more, which no job had written"
        )),
    }
}

/// The files and folders that are replaced, each folder after its contents.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ReplacedFiles {
    pub(super) files: Vec<PathBuf>,
    pub(super) folders: Vec<PathBuf>,
}

impl ReplacedFiles {
    /// What a local table holds of the partitions that writers call `written`, however it spells them.
    pub(super) fn on_disk(table: &FileTable, written: &BTreeSet<&str>) -> Result<Self> {
        let mut replaced = Self::default();
        replaced.walk(&table.partitioning, written, &table.path, &mut Vec::new())?;
        Ok(replaced)
    }

    /// The same for a table in a bucket. An empty object stays, since it has no rows and may stand for a folder.
    pub(super) fn in_bucket(
        table: &FileTable,
        bucket: &dyn ObjectStorage,
        written: &BTreeSet<&str>,
    ) -> Result<Self> {
        let objects =
            bucket.list_objects(&table.path, "").map_err(|cause| failed("list", &table.path, &cause))?;
        let is_visible =
            |path: &Path| path.strip_prefix(&table.path).is_ok_and(|within| !within.iter().any(is_hidden));
        let files =
            objects.iter().filter(|(path, info)| info.size > 0 && is_visible(path)).map(|(path, _)| path);
        let mut replaced = Self::default();
        for (folder, files) in &files.chunk_by(|&path| path.parent().unwrap_or(path)) {
            if table.partitioning.folder_of(folder)?.is_some_and(|own| written.contains(own.as_str())) {
                replaced.files.extend(files.cloned());
            }
        }
        Ok(replaced)
    }

    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.files.iter_mut().chain(&mut self.folders)
    }

    /// `above` holds the folders on the way to `folder`, which a link may lead back to.
    fn walk(
        &mut self,
        partitioning: &Partitioning,
        written: &BTreeSet<&str>,
        folder: &Path,
        above: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let cannot_list = |cause| failed("list", folder, &cause);
        let is_replaced = partitioning.folder_of(folder)?.map(|own| written.contains(own.as_str()));
        let real = folder.canonicalize().map_err(cannot_list)?;
        if above.contains(&real) || (is_replaced == Some(false) && !above.is_empty()) {
            return Ok(());
        }
        above.push(real);
        for entry in fs::read_dir(folder).map_err(cannot_list)? {
            let entry = entry.map_err(cannot_list)?;
            let path = entry.path();
            let name = entry.file_name();
            if is_hidden(&name) {
                continue;
            }
            // A link is followed where it stands for a partition's folder. Any other is deleted, not its target.
            let is_partition =
                || is_replaced != Some(true) && name.as_encoded_bytes().contains(&b'=') && path.is_dir();
            if entry.file_type().map_err(cannot_list)?.is_dir() || is_partition() {
                self.walk(partitioning, written, &path, above)?;
            } else if is_replaced == Some(true) {
                self.files.push(path);
            }
        }
        above.pop();
        if is_replaced == Some(true) && !above.is_empty() {
            self.folders.push(folder.to_owned());
        }
        Ok(())
    }
}
