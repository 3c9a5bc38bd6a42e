//! How far a file has been read, and getting back there.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use tamias_runtime::{ChangeBatch, Error, ErrorKind, Result};

use super::listing::FileVersion;
use crate::format::{Bookmark, FileReader, Skipped};

/// What a checkpoint holds of one file, as JSON.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Position {
    /// The file's size and modification time when it was opened.
    size: u64,
    modified: i64,
    pub(super) is_done: bool,
    /// The rows that have been emitted are those before the bookmark, and this many after it.
    pub(super) bookmark: Option<Bookmark>,
    pub(super) rows: usize,
    /// Files are numbered as they are opened, since a watched table does not get them in the order of their names.
    #[serde(default)]
    pub(super) turn: u64,
}

impl Position {
    pub(super) fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text)
            .map_err(|_| Error::new(ErrorKind::Checkpoint, format!("`{text}` is no position in a file")))
    }

    /// The end of the same file.
    pub(super) fn done(self) -> Self {
        Self { is_done: true, bookmark: None, rows: 0, ..self }
    }

    /// The same place in the file as it is now.
    pub(super) fn of(self, FileVersion { size, modified }: FileVersion) -> Self {
        Self { size, modified, ..self }
    }

    pub(super) fn version(&self) -> FileVersion {
        FileVersion { size: self.size, modified: self.modified }
    }

    /// Greater for a later position.
    pub(super) fn progress(&self) -> impl Ord + use<> {
        (self.is_done, self.bookmark, self.rows)
    }

    pub(super) fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// A file's reader, which starts from a position and keeps track of it.
pub(super) struct Cursor {
    reader: Box<dyn FileReader>,
    pub(super) position: Position,
    /// The part of the way to the position that is still to go.
    bookmark: Option<Bookmark>,
    rows: usize,
    /// Whether the reader is on its way to the bookmark. It then mutes bad records, which were reported before.
    is_skipping: Arc<AtomicBool>,
    /// Which rows of the reader's last batch have been given.
    given: Range<usize>,
}

/// What a [`Cursor`] has found.
pub(super) enum CursorEvent {
    /// The next rows, of which there may be none.
    Rows(ChangeBatch),
    /// The cursor has not yet reached the position that it starts from.
    Skipping,
    End,
}

impl Cursor {
    /// `open` makes the reader, whose rejects are to be muted by the flag.
    pub(super) fn new(
        position: Position,
        open: impl FnOnce(Arc<AtomicBool>) -> Result<Box<dyn FileReader>>,
    ) -> Result<Self> {
        let Position { bookmark, rows, .. } = position;
        let is_skipping = Arc::new(AtomicBool::new(bookmark.is_some()));
        Ok(Self { reader: open(is_skipping.clone())?, position, bookmark, rows, is_skipping, given: 0..0 })
    }

    /// Does a bounded amount of work on the file at `path`.
    pub(super) fn next(&mut self, path: &Path) -> Result<CursorEvent> {
        if let Some(bookmark) = self.bookmark {
            let (skipped, _) = self.reader.read_to(bookmark)?;
            if skipped != Skipped::Partly {
                self.is_skipping.store(false, Ordering::Relaxed);
            }
            match skipped {
                Skipped::Partly | Skipped::Nearly => return Ok(CursorEvent::Skipping),
                Skipped::Lost => return Err(replaced(path)),
                Skipped::Wholly => self.bookmark = None,
            }
        }
        let Some(batch) = self.reader.next_batch()? else {
            return if self.rows > 0 { Err(replaced(path)) } else { Ok(CursorEvent::End) };
        };
        let skipped = self.rows.min(batch.len());
        self.rows -= skipped;
        self.given = skipped..batch.len();
        self.position.rows += batch.len() - skipped;
        if self.rows == 0
            && let Some(bookmark) = self.reader.bookmark()
        {
            self.position.bookmark = Some(bookmark);
            self.position.rows = 0;
        }
        Ok(match skipped {
            0 => CursorEvent::Rows(batch),
            _ if skipped == batch.len() => CursorEvent::Skipping,
            _ => CursorEvent::Rows(batch.slice(skipped, batch.len() - skipped)),
        })
    }

    /// Where in the file a `row` of the last ones is.
    pub(super) fn place_of(&mut self, row: usize) -> String {
        let number = (self.position.rows + row + 1).saturating_sub(self.given.len());
        self.reader.line_of(self.given.start + row).unwrap_or_else(|| format!("row {number}"))
    }
}

pub(super) fn replaced(path: &Path) -> Error {
    Error::new(
        ErrorKind::Checkpoint,
        format!("`{}` is not the file that the job had read a part of", path.display()),
    )
    .help(
        "put that file back; or rename this one, to have it read from its start; \
         or run the job once with -Dtamias.checkpointing.start-afresh=true",
    )
}
