//! A run: the part of a file that counts for one table.

use std::sync::Arc;

use super::cursor::RunCursor;
use super::file::Section;
use super::index::BlockPlace;
use super::{Content, OwnedId, RecordId, StateFile, filter};
use crate::Result;
use crate::state::{KeyRange, vec_size};

/// A run as a checkpoint names it, and as a merge reads it.
#[derive(Clone)]
pub(crate) struct RunRef {
    pub(crate) file: Arc<StateFile>,
    /// The key groups that the file was written for.
    pub(crate) written_for: KeyRange,
    /// Those of them whose records count.
    pub(crate) range: KeyRange,
    /// The records before this id do not count, as they are timers that have been taken.
    pub(crate) start: OwnedId,
}

/// A run, with those of its sections that have been read.
pub(super) struct Run {
    pub(super) part: RunRef,
    sections: Vec<Option<Box<Section>>>,
    section_bytes: usize,
    /// The last section that was read but not kept, with its number.
    passing_section: Option<(usize, Section)>,
}

/// How far a search for ascending ids has come in one run.
pub(super) struct Search {
    section: usize,
    /// How many more bytes of sections may be kept.
    pub(super) room: usize,
}

impl RunRef {
    /// The part of a number about the whole file that falls to this run.
    pub(super) fn share_of(&self, amount: u64) -> u64 {
        self.range.share_of(amount, self.written_for)
    }

    /// A cursor on the first record that counts and is not before `id`.
    pub(super) fn cursor_at(&self, id: RecordId<'_>) -> Result<RunCursor> {
        let mut id = id.max(self.start.get());
        if self.file.info.content != Content::Timers {
            id = id.max(RecordId::head(self.range.first_position(), &[]));
        }
        let top_index = &self.file.top_index;
        let section = self.file.read_index(top_index.place(top_index.find(id, 0)))?;
        let mut cursor = RunCursor::new(self);
        cursor.seek(section.index.place(section.index.find(id, 0)), id)?;
        Ok(cursor)
    }
}

impl Search {
    pub(super) fn new(room: usize) -> Self {
        Self { section: 0, room }
    }
}

impl Run {
    pub(super) fn new(part: RunRef) -> Self {
        Self { part, sections: Vec::new(), section_bytes: 0, passing_section: None }
    }

    /// The block that has `id` or the first record of that key, unless the filter shows that there is none.
    #[inline]
    pub(super) fn block_of(&mut self, id: RecordId<'_>, search: &mut Search) -> Result<Option<BlockPlace>> {
        if !self.part.range.contains(id.position) {
            return Ok(None);
        }
        let section = self.section_of(id, search)?;
        let may_hold = filter::may_hold(&section.filter, filter::hash_of(id));
        Ok(may_hold.then(|| section.index.place(section.index.find(id, 0))))
    }

    /// As [`RunRef::cursor_at`], through the sections that are kept.
    pub(super) fn cursor_at(&mut self, id: RecordId<'_>, search: &mut Search) -> Result<RunCursor> {
        let index = &self.section_of(id, search)?.index;
        let place = index.place(index.find(id, 0));
        let mut cursor = RunCursor::new(&self.part);
        cursor.seek(place, id)?;
        Ok(cursor)
    }

    /// The heap of the sections that are kept.
    pub(super) fn cache_size(&self) -> usize {
        self.section_bytes + vec_size(&self.sections)
    }

    pub(super) fn drop_cache(&mut self) {
        *self = Self::new(self.part.clone());
    }

    #[inline]
    fn section_of(&mut self, id: RecordId<'_>, search: &mut Search) -> Result<&Section> {
        let top_index = &self.part.file.top_index;
        search.section = top_index.find(id, search.section);
        let number = search.section;
        if self.sections.is_empty() {
            self.sections.resize_with(top_index.len(), || None);
        }
        let kept = &mut self.sections[number];
        if let Some(section) = kept {
            return Ok(section);
        }
        let section = match self.passing_section.take() {
            Some((passing, section)) if passing == number => section,
            _ => self.part.file.read_index(top_index.place(number))?,
        };
        let Some(room) = search.room.checked_sub(section.memory_size()) else {
            return Ok(&self.passing_section.insert((number, section)).1);
        };
        search.room = room;
        self.section_bytes += section.memory_size();
        Ok(kept.insert(Box::new(section)))
    }
}
