//! Merging a table's runs, so that a lookup has few to ask and garbage leaves the disk.
//!
//! Runs of about one size are merged eight at a time, so a record is written once for each eightfold growth of its table. All
//! runs are merged when half of their bytes are estimated to be garbage. A merge always takes the newest runs that there are.
//!
//! While all keys are in memory, nothing is looked up, so twice as many runs are left to gather.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use super::file::Counts;
use super::run::Run;
use super::{Content, FileWriter, MergedCursor, Record, RecordId, RunRef, StateFile, Table};
use crate::connector::cancelled;
use crate::error::ErrorExt;
use crate::error::catching_panics;
use crate::{Error, Result};

/// A run is merged with the newer ones once those have this many times its bytes.
const GROWTH: u64 = 7;
/// With more runs than this that are not being merged, the newest are merged whatever their sizes.
const MAX_IDLE_RUNS: usize = 20;
/// These take the places of [`GROWTH`] and [`MAX_IDLE_RUNS`] for a table that is not being read.
const UNREAD_GROWTH: u64 = 15;
const MAX_UNREAD_RUNS: usize = 36;
/// With more runs than this in all, the table's task waits for a merge to end.
const MAX_RUNS: usize = 48;
/// A merge of up to this many bytes is not worth a thread.
const MAX_INLINE_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 1 << 20 };

/// A merge on a thread of its own. Dropping it stops it.
pub(super) struct Merge {
    /// The places of its runs in the table.
    runs: Range<usize>,
    is_abandoned: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<Option<StateFile>>>>,
}

impl Table {
    /// Takes in the merges that have ended, and starts the next one if it is due.
    pub(crate) fn compact(&mut self) -> Result<()> {
        while let Some(index) = self.merge_to_finish() {
            let mut merge = self.merges.remove(index);
            let merged = merge.thread.take().map(JoinHandle::join);
            let merged = merged
                .and_then(Result::ok)
                .ok_or_else(|| Error::internal("a merge of state has panicked"))?;
            self.replace(merge.runs.clone(), merged?);
        }
        let Some(first) = self.first_run_to_merge() else { return Ok(()) };
        let runs = first..self.runs.len();
        let inputs: Vec<RunRef> = self.runs[first..].iter().map(|run| run.part.clone()).collect();
        let sequence = inputs.iter().map(|run| run.file.info.sequence).max().unwrap_or(0);
        let writer = self.new_writer(sequence, true);
        let is_abandoned = Arc::new(AtomicBool::new(false));
        if inputs.iter().map(size_of_run).sum::<u64>() <= MAX_INLINE_BYTES {
            self.replace(runs, merge(&inputs, writer, first == 0, &is_abandoned)?);
            return Ok(());
        }
        let flag = is_abandoned.clone();
        let run = move || catching_panics(|| merge(&inputs, writer, first == 0, &flag));
        let thread = thread::Builder::new().name("tamias-merge".to_owned()).spawn(run);
        let thread = thread.map_err(Error::no_thread)?;
        self.merges.push(Merge { runs, is_abandoned, thread: Some(thread) });
        Ok(())
    }

    /// Whether a merge is under way, so that [`compact`](Self::compact) should be called again.
    pub(crate) fn is_merging(&self) -> bool {
        !self.merges.is_empty()
    }

    /// About the heap of the merges that are under way. Each holds a record of each of its runs, which may be a whole key.
    pub(super) fn merging_size(&self) -> usize {
        let runs = self.merges.iter().flat_map(|merge| &self.runs[merge.runs.clone()]);
        let counts = runs.map(|run| &run.part.file.info.counts);
        counts.map(|counts| 2 * (counts.bytes / counts.values.max(1)) as usize).sum()
    }

    /// A merge that has ended, or the one to wait for if there are too many runs.
    fn merge_to_finish(&self) -> Option<usize> {
        let has_ended = |merge: &Merge| merge.thread.as_ref().is_none_or(JoinHandle::is_finished);
        let ended = self.merges.iter().position(has_ended);
        if self.runs.len() > MAX_RUNS { ended.or(self.merges.len().checked_sub(1)) } else { ended }
    }

    fn first_run_to_merge(&self) -> Option<usize> {
        let first_idle = self.merges.last().map_or(0, |merge| merge.runs.end);
        if first_idle == 0 && self.is_half_garbage() {
            return Some(0);
        }
        let (growth, max_idle_runs) =
            if self.is_read { (GROWTH, MAX_IDLE_RUNS) } else { (UNREAD_GROWTH, MAX_UNREAD_RUNS) };
        let mut newer_bytes = 0;
        let mut first = None;
        for (index, run) in self.runs.iter().enumerate().skip(first_idle).rev() {
            let bytes = size_of_run(&run.part);
            if newer_bytes >= growth * (bytes - bytes / 8) && self.runs.len() - index > 2 {
                first = Some(index);
            }
            newer_bytes += bytes;
        }
        let is_crowded = self.runs.len() - first_idle > max_idle_runs;
        first.or_else(|| is_crowded.then(|| self.runs.len() - max_idle_runs / 2))
    }

    /// A value is taken to be as large as the one that it replaces, and what is deleted to be of the mean size.
    fn is_half_garbage(&self) -> bool {
        let each = |count: fn(&Counts) -> u64| {
            self.runs.iter().map(move |run| run.part.share_of(count(&run.part.file.info.counts)))
        };
        let total = |count| each(count).sum::<u64>() as f64;
        let bytes = total(|counts| counts.bytes);
        let keys = match self.content {
            // A large key has entries in most runs.
            Content::Entries => each(|counts| counts.keys).max().unwrap_or(0) as f64,
            _ => total(|counts| counts.keys),
        };
        let garbage_share = total(|counts| counts.replacing_bytes) / bytes.max(1.0)
            + total(|counts| counts.deleted_keys) / keys.max(1.0)
            + total(|counts| counts.deleted_entries) / total(|counts| counts.values).max(1.0);
        garbage_share > 0.5
    }

    /// Puts the file that `runs` were merged into in their place.
    fn replace(&mut self, runs: Range<usize>, merged: Option<StateFile>) {
        // Timers that have been taken since the merge began were taken from all its runs.
        let start =
            self.runs[runs.clone()].iter().map(|run| &run.part.start).min().cloned().unwrap_or_default();
        let merged = merged.map(|file| {
            let start = start.max(file.top_index.separator(0).into());
            Run::new(RunRef { file: Arc::new(file), written_for: self.range, range: self.range, start })
        });
        let removed = runs.len() - usize::from(merged.is_some());
        for later in self.merges.iter_mut().filter(|merge| merge.runs.start >= runs.end) {
            later.runs = later.runs.start - removed..later.runs.end - removed;
        }
        self.runs.splice(runs, merged);
    }
}

impl Drop for Merge {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn size_of_run(run: &RunRef) -> u64 {
    run.share_of(run.file.info.len)
}

/// Writes what `runs` leave. If the first of them `is_oldest` in its table, there is nothing more for a deletion to hide.
fn merge(
    runs: &[RunRef],
    mut writer: FileWriter,
    is_oldest: bool,
    is_abandoned: &AtomicBool,
) -> Result<Option<StateFile>> {
    let mut cursor = MergedCursor::of_runs(runs, RecordId::default())?;
    while let Some(record) = cursor.record() {
        if is_abandoned.load(Ordering::Relaxed) {
            return Err(cancelled());
        }
        let replaces = record.replaces && !is_oldest;
        if replaces || record.value.is_some() {
            writer.add(Record { replaces, ..record })?;
        }
        cursor.advance()?;
    }
    writer.finish()
}
