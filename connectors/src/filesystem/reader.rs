//! One reader of a scan. It takes its files one after another, in name order, and may then watch for more.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tamias_runtime::connector::{ScanProgress, SourceEvent, SourceReader, SplitId};
use tamias_runtime::internal::storage::Object;
use tamias_runtime::{Error, Result};

use super::listing::{FileVersion, is_gone};
use super::monitor::FolderMonitor;
use super::position::{Cursor, CursorEvent};
use super::scanner::{Scanner, Split, origin};
use crate::format::{TrackedObject, cannot_read};

pub(super) struct FilesReader {
    scanner: Arc<Scanner>,
    /// How many threads may decode one file.
    threads: usize,
    /// The files that have not been announced yet.
    found: Vec<Split>,
    queue: VecDeque<(SplitId, Split)>,
    next_id: usize,
    /// The file at the front of the queue.
    current: Option<OpenFile>,
    progress: ScanProgress,
    /// The names and positions of the files that have ended since the last checkpoint.
    finished: Vec<(String, String)>,
    monitor: Option<FolderMonitor>,
}

struct OpenFile {
    cursor: Cursor,
    /// What the cursor reads from.
    object: Arc<TrackedObject>,
    /// The bytes that the job's progress has been told of.
    reported: u64,
}

impl FilesReader {
    pub(super) fn new(
        scanner: Arc<Scanner>,
        found: Vec<Split>,
        threads: usize,
        progress: ScanProgress,
        monitor: Option<FolderMonitor>,
    ) -> Self {
        let queue = VecDeque::new();
        let finished = Vec::new();
        Self { scanner, threads, found, queue, next_id: 0, current: None, progress, finished, monitor }
    }

    fn announce(&mut self) -> SourceEvent {
        let splits = self.found.drain(..).map(|split| {
            let id = SplitId(self.next_id);
            let name = split.file.name();
            self.next_id += 1;
            self.queue.push_back((id, split));
            (id, name)
        });
        SourceEvent::SplitsAdded(splits.collect())
    }

    fn watch(&mut self, timeout: Duration) -> Result<SourceEvent> {
        let Some(monitor) = &mut self.monitor else { return Ok(SourceEvent::Finished) };
        self.found = monitor.new_files(&self.scanner, timeout)?;
        Ok(if self.found.is_empty() { SourceEvent::Pending } else { self.announce() })
    }

    /// `None` if the file of a watched table has gone since it was listed.
    fn open(&self, split: &Split) -> Result<Option<OpenFile>> {
        let opened = self.scanner.table.open_file(self.scanner.storage(), &split.file.path);
        let (info, object) = match opened.and_then(|object| Ok((object.info()?, object))) {
            Ok(opened) => opened,
            Err(cause) if is_gone(&cause) && self.monitor.is_some() => return Ok(None),
            Err(cause) => {
                self.scanner.job.cancel.check()?;
                return Err(cannot_read(&origin(&split.file), &cause));
            }
        };
        let object = Arc::new(TrackedObject::new(object, info));
        let decode = |is_muted| self.scanner.decode(split, object.clone(), self.threads, is_muted);
        let cursor = Cursor::new(self.scanner.with_turn(split.position.of(FileVersion::of(info))), decode);
        let cursor = cursor.map_err(|error| true_cause(error, &self.scanner, split, &object))?;
        Ok(Some(OpenFile { cursor, object, reported: 0 }))
    }

    /// Takes the front file off the queue. It has been read to its end, unless it could not be opened.
    fn finish_file(&mut self) {
        let Some((_, split)) = self.queue.pop_front() else { return };
        let file = &split.file;
        let Some(OpenFile { cursor, object, reported }) = self.current.take() else {
            self.scanner.warn_of(file, "was removed or renamed before it could be read");
            if let Some(monitor) = &mut self.monitor {
                monitor.seen.remove(&file.name());
            }
            return;
        };
        let version = cursor.position.version();
        if object.info().is_ok_and(|now| !now.is_stream && FileVersion::of(now) != version) {
            self.scanner.warn_of(
                file,
                "changed while it was read, so rows may be missing or torn; write a file under a hidden name, then rename it",
            );
        }
        self.progress.advance(split.bytes().saturating_sub(reported));
        let position = if split.end.is_some() { cursor.position } else { cursor.position.done() };
        self.finished.push((file.name(), position.text()));
        if let Some(monitor) = &mut self.monitor {
            monitor.seen.insert(file.name(), Some(version));
        }
    }
}

impl SourceReader for FilesReader {
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent> {
        if !self.found.is_empty() {
            return Ok(self.announce());
        }
        let Some(&(id, ref split)) = self.queue.front() else { return self.watch(timeout) };
        if self.current.is_none() {
            self.current = self.open(split)?;
        }
        while let Some(open) = &mut self.current {
            let event = open.cursor.next(&split.file.path);
            match event.map_err(|error| true_cause(error, &self.scanner, split, &open.object))? {
                CursorEvent::Rows(batch) if batch.is_empty() => self.scanner.job.cancel.check()?,
                CursorEvent::Rows(batch) => {
                    let offset = (open.object.offset() / split.part.count as u64).max(open.reported);
                    self.progress.advance(offset - std::mem::replace(&mut open.reported, offset));
                    return Ok(SourceEvent::Rows(id, self.scanner.complete(&batch, split)?));
                }
                CursorEvent::Skipping => return Ok(SourceEvent::Pending),
                CursorEvent::End => break,
            }
        }
        // A file that has more rows than are read still holds event time back.
        let event = if split.end.is_some() { SourceEvent::Pending } else { SourceEvent::SplitFinished(id) };
        self.finish_file();
        Ok(event)
    }

    fn positions(&mut self) -> Result<Vec<(String, String)>> {
        let current = self.queue.front().zip(self.current.as_ref());
        let current = current.map(|((_, split), open)| (split.file.name(), open.cursor.position.text()));
        Ok(self.finished.drain(..).chain(current).collect())
    }

    fn origin_of(&mut self, row: usize) -> Option<String> {
        let (_, split) = self.queue.front()?;
        Some(format!("{}, {}", origin(&split.file), self.current.as_mut()?.cursor.place_of(row)))
    }
}

fn true_cause(error: Error, scanner: &Scanner, split: &Split, object: &TrackedObject) -> Error {
    object.true_cause(error, &origin(&split.file), &scanner.job.cancel)
}
