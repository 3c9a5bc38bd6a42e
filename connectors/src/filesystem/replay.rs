//! Reading again what an earlier scan has read, for a job that is rebuilt.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tamias_runtime::internal::connector::{ReplayScope, history_is_gone};
use tamias_runtime::internal::storage::Storage;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{ChangeBatch, Error, Result};

use super::FileTable;
use super::position::Position;
use super::resume::SavedFiles;
use super::scanner::{SeenFiles, Split};
use crate::format::{Bookmark, FileReader, Skipped};

/// A listed file, and how far the earlier scan had read it if it had begun.
type KnownFile = (Option<Position>, Split);

/// Those of `splits` that had been begun at `until`, each with its end, in the order in which they were then; and what `scope` adds.
pub(super) fn files_until(
    table: &FileTable,
    storage: &dyn Storage,
    splits: Vec<Split>,
    until: &BTreeMap<String, String>,
    scope: ReplayScope,
    seen: &SeenFiles,
) -> Result<Vec<Split>> {
    if until.is_empty() {
        return Ok(splits);
    }
    let mut saved = SavedFiles::new(until, &splits, seen)?;
    let mut files = splits.into_iter().map(|split| (saved.position_of(&split.file), split)).collect_vec();
    let gone = first_missing(storage, saved.gone.values().map(|(name, _)| name))?;
    if scope == ReplayScope::Whole {
        let other =
            files.iter().find(|(end, split)| end.is_none_or(|end| end.version() != split.file.version));
        if let Some(name) = gone.cloned().or_else(|| other.map(|(_, split)| split.file.name())) {
            warn(format!("table `{}` is read as it is now, in which `{name}` is not as it was", table.name));
        }
        return Ok(files.into_iter().map(|(_, split)| split).collect());
    }
    if let Some(name) = gone {
        return Err(history_is_gone(&table.name, &format!("`{name}` is not there any more"), PUT_IT_BACK));
    }
    check_unchanged(table, &files)?;
    let adds_new_parts = scope == ReplayScope::AlsoNewParts && are_others_new_parts(table, &files);
    files.retain(|(end, _)| end.is_some() || adds_new_parts);
    files.sort_by_key(|(end, _)| end.map_or(u64::MAX, |end| end.turn));
    Ok(files.into_iter().map(|(end, split)| Split { end: end.filter(|end| !end.is_done), ..split }).collect())
}

/// The least of `names` that is not in `storage`. A file that is still there has only been edited out of the table.
fn first_missing<'a>(
    storage: &dyn Storage,
    names: impl Iterator<Item = &'a String>,
) -> Result<Option<&'a String>> {
    for name in names.sorted() {
        match storage.info(Path::new(name)) {
            Ok(_) => {}
            Err(cause) if cause.kind() == io::ErrorKind::NotConnected => {
                return Err(Error::io(format_args!("cannot look at `{name}`"), &cause));
            }
            Err(_) => return Ok(Some(name)),
        }
    }
    Ok(None)
}

/// Whether all files that had not been begun are of another table or other partitions. Changes apply in order, so those are read only if
/// nothing is left to come before them.
fn are_others_new_parts(table: &FileTable, files: &[KnownFile]) -> bool {
    let (begun, others): (Vec<_>, Vec<_>) = files.iter().partition(|(end, _)| end.is_some());
    let begun_folders: HashSet<_> = begun.iter().map(|(_, split)| split.file.path.parent()).collect();
    let is_new_partition = |split: &Split| {
        !table.partitioning.keys.is_empty() && !begun_folders.contains(&split.file.path.parent())
    };
    begun.iter().all(|(end, _)| end.is_some_and(|end| end.is_done))
        && (begun.is_empty() || others.iter().all(|(_, split)| is_new_partition(split)))
}

/// Fails if a file has another size than it had. A text file that was being read may have grown.
fn check_unchanged(table: &FileTable, files: &[KnownFile]) -> Result<()> {
    let mut touched = None;
    for (end, Split { file, .. }) in files {
        let Some(end) = end.filter(|end| end.is_done || table.format.is_container()) else { continue };
        if end.version().size != file.version.size {
            return Err(has_changed(&table.name, &file.path));
        }
        touched = touched.or((end.version() != file.version).then_some(file));
    }
    if let Some(file) = touched {
        warn(format!(
            "table `{}` takes `{}` to be as it was, since only its time has changed",
            table.name,
            file.name()
        ));
    }
    Ok(())
}

const PUT_IT_BACK: &str = "put that file back";

fn has_changed(table: &str, file: &Path) -> Error {
    history_is_gone(table, &format!("`{}` has changed since it was read", file.display()), PUT_IT_BACK)
}

/// The rows of a file that are before a position. It has no bookmarks, so a place among them is their number.
pub(super) struct ReadUpTo {
    reader: Box<dyn FileReader>,
    /// What is left to read: the rows up to the bookmark, and so many more.
    bookmark: Option<Bookmark>,
    rows: usize,
    table: String,
    path: PathBuf,
}

impl ReadUpTo {
    pub(super) fn new(reader: Box<dyn FileReader>, end: &Position, table: &str, path: &Path) -> Self {
        Self {
            reader,
            bookmark: end.bookmark,
            rows: end.rows,
            table: table.to_owned(),
            path: path.to_owned(),
        }
    }
}

impl FileReader for ReadUpTo {
    fn next_batch(&mut self) -> Result<Option<ChangeBatch>> {
        while let Some(bookmark) = self.bookmark {
            match self.reader.read_to(bookmark)? {
                (Skipped::Lost, _) => return Err(has_changed(&self.table, &self.path)),
                (Skipped::Wholly, _) => self.bookmark = None,
                (_, Some(batch)) => return Ok(Some(batch)),
                (_, None) => {}
            }
        }
        if self.rows == 0 {
            return Ok(None);
        }
        let batch = self.reader.next_batch()?.ok_or_else(|| has_changed(&self.table, &self.path))?;
        let len = batch.len().min(self.rows);
        self.rows -= len;
        Ok(Some(batch.slice(0, len)))
    }

    fn line_of(&mut self, row: usize) -> Option<String> {
        self.reader.line_of(row)
    }

    fn absent_columns(&self) -> &[String] {
        self.reader.absent_columns()
    }
}
