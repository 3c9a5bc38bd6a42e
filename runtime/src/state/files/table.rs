//! The runs of one table, and what is added to and taken from them.

use std::sync::Arc;

use super::compaction::Merge;
use super::run::{Run, Search};
use super::{Content, FileWriter, MergedCursor, OwnedId, RecordId, RunRef, Workspace};
use crate::Result;
use crate::state::KeyRange;

/// One search keeps at most this many more bytes of sections, as they are measured only after it.
pub(super) const SECTION_ROOM: usize = 4 << 20;

/// The records of one instance of a state, or of its timers.
pub(crate) struct Table {
    pub(super) workspace: Arc<Workspace>,
    pub(super) content: Content,
    pub(super) range: KeyRange,
    /// The runs, oldest first.
    pub(super) runs: Vec<Run>,
    /// The merges that are under way, in the order of their runs.
    pub(super) merges: Vec<Merge>,
    last_sequence: u64,
    /// Whether its records are looked up. If not, only checkpoints need them.
    pub(crate) is_read: bool,
}

impl Table {
    pub(crate) fn new(workspace: &Arc<Workspace>, content: Content, range: KeyRange) -> Self {
        Self {
            workspace: workspace.clone(),
            content,
            range,
            runs: Vec::new(),
            merges: Vec::new(),
            last_sequence: 0,
            is_read: true,
        }
    }

    /// Makes an empty table take its key groups out of the runs that any number of instances have saved.
    pub(crate) fn adopt(&mut self, saved: &[RunRef]) {
        let own = |run: &RunRef| Some(RunRef { range: run.range.overlap(self.range)?, ..run.clone() });
        self.runs = saved.iter().filter_map(own).map(Run::new).collect();
        // The runs that have one key all come from one instance, whose sequence has only grown.
        self.runs.sort_by_key(|run| run.part.file.info.sequence);
        self.last_sequence = self.runs.last().map_or(0, |run| run.part.file.info.sequence);
    }

    /// The runs, oldest first.
    pub(crate) fn runs(&self) -> Vec<RunRef> {
        self.runs.iter().map(|run| run.part.clone()).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Drops all records.
    pub(crate) fn clear(&mut self) {
        self.merges.clear();
        self.runs.clear();
    }

    /// Starts the next run. It counts once it has been [added](Self::add).
    pub(crate) fn writer(&mut self) -> FileWriter {
        self.last_sequence += 1;
        self.new_writer(self.last_sequence, false)
    }

    pub(super) fn new_writer(&self, sequence: u64, compresses: bool) -> FileWriter {
        let mut writer = FileWriter::new(&self.workspace, self.content, sequence, compresses);
        writer.is_read = self.is_read;
        writer
    }

    pub(crate) fn add(&mut self, writer: FileWriter) -> Result<()> {
        let Some(file) = writer.finish()? else { return Ok(()) };
        let start = file.top_index.separator(0).into();
        self.runs.push(Run::new(RunRef {
            file: Arc::new(file),
            written_for: self.range,
            range: self.range,
            start,
        }));
        self.compact()
    }

    /// A cursor on the first record that is not before `id`.
    pub(crate) fn cursor_at(&self, id: RecordId<'_>) -> Result<MergedCursor> {
        MergedCursor::of_runs(&self.runs(), id)
    }

    /// As [`cursor_at`](Self::cursor_at), for a caller that reads no further than the key of `id`.
    pub(crate) fn cursor_within_key(&mut self, id: RecordId<'_>) -> Result<MergedCursor> {
        let runs = self.runs.iter_mut().rev().filter(|run| run.part.range.contains(id.position));
        MergedCursor::new(
            runs.map(|run| run.cursor_at(id, &mut Search::new(SECTION_ROOM))).collect::<Result<_>>()?,
        )
    }

    /// No record that counts has a lesser position than this.
    pub(crate) fn first_position(&self) -> Option<u64> {
        self.runs.iter().map(|run| run.part.start.position).min()
    }

    /// Drops the records before `id` from the runs that there are now.
    pub(crate) fn drop_before(&mut self, id: RecordId<'_>) {
        for run in self.runs.iter_mut().filter(|run| run.part.start.get() < id) {
            run.part.start = OwnedId::from(id);
        }
        // A merge knows its runs by their places.
        if self.merges.is_empty() {
            self.runs.retain(|run| run.part.start.position <= run.part.file.info.last_position);
        }
    }

    /// The heap that [`drop_cache`](Self::drop_cache) frees.
    pub(crate) fn cache_size(&self) -> usize {
        self.runs.iter().map(Run::cache_size).sum()
    }

    pub(crate) fn drop_cache(&mut self) {
        self.runs.iter_mut().for_each(Run::drop_cache);
    }

    /// The heap that it cannot do without.
    pub(crate) fn fixed_size(&self) -> usize {
        let of_run = |run: &Run| run.part.share_of(run.part.file.memory_size() as u64) as usize;
        self.runs.iter().map(of_run).sum::<usize>() + self.merging_size()
    }

    pub(crate) fn disk_size(&self) -> usize {
        self.runs.iter().map(|run| run.part.share_of(run.part.file.disk_size() as u64) as usize).sum()
    }
}
