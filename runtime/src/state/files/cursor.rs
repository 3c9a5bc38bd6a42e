//! Reading records in their order: from one run, and from several as if they were merged.

use std::sync::Arc;

use super::block::{self, BlockKind, HEADER_SIZE};
use super::index::BlockPlace;
use super::record::RecordPlace;
use super::{Content, OwnedId, Record, RecordId, RunRef, StateFile};
use crate::Result;
use crate::state::KeyRange;

/// A cursor that goes on reading reads ever more at once, up to this many bytes.
const MAX_READ_AHEAD: usize = 128 << 10;

/// A position among the records of one run.
pub(super) struct RunCursor {
    file: Arc<StateFile>,
    range: KeyRange,
    /// The bytes of the file from `window_offset` on.
    window: Vec<u8>,
    window_offset: u64,
    /// The current block: where it lies, its kind and its content.
    place: Option<BlockPlace>,
    kind: BlockKind,
    block: Vec<u8>,
    record: RecordPlace,
    is_at_end: bool,
}

impl RunCursor {
    /// A cursor that is at no record until it is told to [`seek`](Self::seek).
    pub(super) fn new(run: &RunRef) -> Self {
        Self {
            file: run.file.clone(),
            range: run.range,
            window: Vec::new(),
            window_offset: 0,
            place: None,
            kind: BlockKind::Data,
            block: Vec::new(),
            record: RecordPlace::default(),
            is_at_end: true,
        }
    }

    #[inline]
    pub(super) fn record(&self) -> Option<Record<'_>> {
        (!self.is_at_end).then(|| self.record.record(&self.block))
    }

    #[inline]
    fn id(&self) -> Option<RecordId<'_>> {
        (!self.is_at_end).then(|| self.record.id(&self.block))
    }

    /// Moves forward to the first record that is not before `id`, which the index has in the block at `place`.
    pub(super) fn seek(&mut self, place: BlockPlace, id: RecordId<'_>) -> Result<()> {
        if self.place.is_none_or(|current| current.offset < place.offset) {
            self.file.read(place, &mut self.window)?;
            self.window_offset = place.offset;
            self.is_at_end = false;
            self.enter_block(place.offset)?;
            self.step()?;
        }
        while !self.is_at_end && self.record.position <= id.position && self.record.id(&self.block) < id {
            self.step()?;
        }
        self.pass_foreign_records()
    }

    #[inline]
    pub(super) fn advance(&mut self) -> Result<()> {
        self.step()?;
        self.pass_foreign_records()
    }

    /// Whether the next record is known to have another key, without reading its block.
    #[inline]
    pub(super) fn ends_key_and_block(&self) -> bool {
        self.record.end == self.block.len() && self.kind == BlockKind::Data
    }

    /// Passes over the records of other instances. Only in a file of timers are those among its own.
    #[inline]
    fn pass_foreign_records(&mut self) -> Result<()> {
        if self.file.info.content != Content::Timers {
            self.is_at_end |= !self.range.contains(self.record.position);
            return Ok(());
        }
        let owner =
            |id: RecordId<'_>| id.key.first_chunk().map_or(0, |position| u64::from_be_bytes(*position));
        while self.id().is_some_and(|id| !self.range.contains(owner(id))) {
            self.step()?;
        }
        Ok(())
    }

    #[inline]
    fn step(&mut self) -> Result<()> {
        let Some(mut place) = self.place else { return Ok(()) };
        while self.record.end == self.block.len() || self.kind == BlockKind::Index {
            let next = place.offset + place.len as u64;
            if next >= self.file.info.index_offset {
                self.is_at_end = true;
                return Ok(());
            }
            place = self.enter_block(next)?;
        }
        self.record.advance(&self.block).ok_or_else(|| self.file.damaged_at(place.offset))
    }

    fn enter_block(&mut self, offset: u64) -> Result<BlockPlace> {
        let header = self.fill_window(offset, HEADER_SIZE)?;
        let len = block::framed_len(&self.window[header..]).ok_or_else(|| self.file.damaged_at(offset))?;
        let start = self.fill_window(offset, len)?;
        self.kind = self.file.unframe(offset, &self.window[start..start + len], &mut self.block)?;
        self.record = RecordPlace::default();
        // A merge has a cursor on each of its runs, so none keeps a large block twice.
        if len > MAX_READ_AHEAD {
            self.window = Vec::new();
        }
        Ok(*self.place.insert(BlockPlace { offset, len }))
    }

    /// Makes the window hold `len` bytes from `offset`, and returns where in it they start.
    fn fill_window(&mut self, offset: u64, len: usize) -> Result<usize> {
        let start = (offset - self.window_offset) as usize;
        if start + len <= self.window.len() {
            return Ok(start);
        }
        let rest = self.file.info.len.saturating_sub(offset) as usize;
        let len = len.max((2 * self.window.len()).min(MAX_READ_AHEAD).min(rest));
        self.file.read(BlockPlace { offset, len }, &mut self.window)?;
        self.window_offset = offset;
        Ok(0)
    }
}

/// A position among the records that several runs leave when the newer hide the older. Deletions are among them.
pub(crate) struct MergedCursor {
    /// The cursors that have records left, newest first.
    cursors: Vec<RunCursor>,
    /// The cursor that has the current record.
    current: usize,
    /// Whether the oldest version of the current record may hide something in a run that is older still.
    replaces: bool,
    hiding_id: OwnedId,
}

impl MergedCursor {
    /// Merges `runs`, which are oldest first, from `id` on.
    pub(crate) fn of_runs(runs: &[RunRef], id: RecordId<'_>) -> Result<Self> {
        Self::new(runs.iter().rev().map(|run| run.cursor_at(id)).collect::<Result<_>>()?)
    }

    pub(super) fn new(newest_first: Vec<RunCursor>) -> Result<Self> {
        let mut merged =
            Self { cursors: newest_first, current: 0, replaces: false, hiding_id: OwnedId::default() };
        merged.choose()?;
        Ok(merged)
    }

    #[inline]
    pub(crate) fn record(&self) -> Option<Record<'_>> {
        Some(Record { replaces: self.replaces, ..self.cursors.get(self.current)?.record()? })
    }

    #[inline]
    pub(crate) fn advance(&mut self) -> Result<()> {
        if let Some(cursor) = self.cursors.get_mut(self.current) {
            cursor.advance()?;
        }
        self.choose()
    }

    /// Finds the least record, and passes over those that it hides.
    #[inline]
    fn choose(&mut self) -> Result<()> {
        if self.cursors.iter().any(|cursor| cursor.is_at_end) {
            self.cursors.retain(|cursor| !cursor.is_at_end);
        }
        let mut least = 0;
        let mut has_tie = false;
        for (index, cursor) in self.cursors.iter().enumerate().skip(1) {
            let order = cursor.record.position.cmp(&self.cursors[least].record.position);
            has_tie |= order.is_eq();
            if order.then_with(|| cursor.id().cmp(&self.cursors[least].id())).is_lt() {
                least = index;
            }
        }
        self.current = least;
        let Some(record) = self.cursors.get(least).and_then(RunCursor::record) else { return Ok(()) };
        self.replaces = record.replaces;
        if !has_tie {
            return Ok(());
        }
        self.hiding_id.set(record.id);
        let id = self.hiding_id.get();
        let is_hidden = |other: &Record<'_>| other.id == id || (id.is_head() && other.id.has_same_key(id));
        for older in &mut self.cursors[least + 1..] {
            if let Some(first) = older.record().filter(is_hidden) {
                // Records without their head belong to one in a run that is not being read.
                self.replaces = first.replaces || first.id != id;
            }
            while older.record().as_ref().is_some_and(is_hidden) {
                older.advance()?;
            }
        }
        Ok(())
    }
}
