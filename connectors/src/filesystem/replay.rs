//! Reading again what an earlier scan has read, for a job that is rebuilt.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tamias_runtime::internal::connector::history_is_gone;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{ChangeBatch, Error, Result};

use super::FileTable;
use super::position::Position;
use super::resume::SavedFiles;
use super::scanner::{SeenFiles, Split};
use crate::format::{Bookmark, FileReader, Skipped};

/// Those of `splits` that had been begun at `until`, each with its end, in the order in which they were then.
///
/// If the earlier scan `was_whole`, or was of other files altogether, the table is read as it is now.
pub(super) fn files_until(
    table: &FileTable,
    splits: Vec<Split>,
    until: &BTreeMap<String, String>,
    was_whole: bool,
    seen: &SeenFiles,
) -> Result<Vec<Split>> {
    let mut saved = SavedFiles::new(until, &splits, seen)?;
    let mut files = splits.into_iter().map(|split| (saved.position_of(&split.file), split)).collect_vec();
    // A file that is still there has only been edited out of the table.
    let gone = saved.gone.values().map(|(name, _)| name);
    let gone = gone.filter(|name| table.storage.info(Path::new(name)).is_err()).min();
    let mut changed = files.iter().filter(|(end, split)| {
        let may_grow = end.is_some_and(|end| !end.is_done) && !table.format.is_container();
        !may_grow && end.is_some_and(|end| end.version() != split.file.version)
    });
    let place = format!("table `{}`", table.name);
    if was_whole {
        if let Some(name) = gone.cloned().or_else(|| changed.next().map(|(_, split)| split.file.name())) {
            warn(format!("{place} is read as it is now, in which `{name}` is not as it was"));
        }
        return Ok(files.into_iter().map(|(_, split)| split).collect());
    }
    if let Some(name) = gone {
        return Err(history_is_gone(&table.name, &format!("`{name}` is not there any more"), PUT_IT_BACK));
    }
    let mut touched = None;
    for (end, split) in changed {
        if end.is_some_and(|end| end.version().size != split.file.version.size) {
            return Err(has_changed(&table.name, &split.file.path));
        }
        touched.get_or_insert(split.file.name());
    }
    if let Some(name) = touched {
        warn(format!("{place} takes `{name}` to be as it was, since only its time has changed"));
    }
    let is_same_table = until.keys().any(|name| seen.contains_key(name));
    if is_same_table || files.iter().any(|(end, _)| end.is_some()) {
        files.retain(|(end, _)| end.is_some());
    }
    files.sort_by_key(|(end, _)| end.map(|end| end.turn));
    Ok(files.into_iter().map(|(end, split)| Split { end: end.filter(|end| !end.is_done), ..split }).collect())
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
