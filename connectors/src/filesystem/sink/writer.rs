//! One parallel writer: a file in progress for each partition that it has rows for.
//!
//! A file is open only while a chunk is appended to it, and all buffers share one budget. So neither the
//! open files nor the buffered rows grow with the number of partitions.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use tamias_runtime::connector::SinkWriter;
use tamias_runtime::time::Clock;
use tamias_runtime::{ChangeBatch, Error, Result};
use uuid::Uuid;

use super::publisher::{Publisher, StagedFile};
use crate::filesystem::FileTable;
use crate::filesystem::compression::Compression;
use crate::filesystem::names::{WITH_HEADER, part_name};
use crate::format::FileWriter;

/// The bytes that are gathered before they are appended to a file.
const CHUNK_SIZE: usize = 1 << 20;
/// The memory that all the files of one writer may take.
const MAX_MEMORY: usize = 64 << 20;

pub(super) struct FilesWriter {
    table: Arc<FileTable>,
    publisher: Publisher,
    clock: Arc<dyn Clock>,
    run: Uuid,
    index: usize,
    next_number: u64,
    /// The open files, by the folder of their partition, relative to the table's folder.
    parts: BTreeMap<String, Part>,
    /// The sum of their [`Part::memory`].
    memory: usize,
    next_check: Option<i64>,
    /// The names of the files that have been closed for the next commit.
    closed: Vec<String>,
    /// Whether a file is published as soon as it is closed, rather than by a commit.
    publishes_on_close: bool,
}

/// A file in progress.
struct Part {
    staged: StagedFile,
    format: Box<dyn FileWriter>,
    compression: Option<Compression>,
    buffer: Vec<u8>,
    /// The bytes on disk.
    size: u64,
    rows: usize,
    started_at: i64,
    written_at: i64,
}

impl FilesWriter {
    pub(super) fn new(
        table: Arc<FileTable>,
        publisher: Publisher,
        clock: Arc<dyn Clock>,
        run: Uuid,
        index: usize,
    ) -> Self {
        Self {
            publishes_on_close: !publisher.waits_for_commits(),
            table,
            publisher,
            clock,
            run,
            index,
            next_number: 0,
            parts: BTreeMap::new(),
            memory: 0,
            next_check: None,
            closed: Vec::new(),
        }
    }

    fn write_to(&mut self, folder: String, batch: &ChangeBatch, now: i64) -> Result<()> {
        let mut part = match self.parts.remove(&folder) {
            Some(part) => {
                self.memory -= part.memory();
                part
            }
            None => self.start(&folder, now)?,
        };
        part.format.write(batch, &mut part.buffer)?;
        part.rows += batch.len();
        part.written_at = now;
        if part.buffer.len() >= CHUNK_SIZE {
            part.append()?;
        }
        if part.size + (part.buffer.len() + part.format.pending_bytes()) as u64 >= self.table.sink.file_size {
            return self.close(vec![part], now);
        }
        self.memory += part.memory();
        self.parts.insert(folder, part);
        if self.memory > MAX_MEMORY { self.shed_memory(now) } else { Ok(()) }
    }

    fn start(&mut self, folder: &str, now: i64) -> Result<Part> {
        let compression = self.table.sink.compression;
        let extensions = [
            self.table.format.writes_header().then_some(WITH_HEADER),
            compression.map(Compression::extension),
        ];
        let extensions: Vec<&str> = extensions.into_iter().flatten().collect();
        let staged = self.publisher.stage(
            folder,
            part_name(self.run, self.index, self.next_number, &extensions),
            now,
        )?;
        self.next_number += 1;
        // Compaction would only merge what a bounded job rolls by time, since all its files show at once.
        if !(self.table.sink.compacts && self.publisher.is_bounded()) {
            self.next_check.get_or_insert(now.saturating_add(self.table.sink.check_interval));
        }
        let format = self.table.format.clone().writer()?;
        Ok(Part {
            staged,
            format,
            compression,
            buffer: Vec::new(),
            size: 0,
            rows: 0,
            started_at: now,
            written_at: now,
        })
    }

    /// Empties the largest buffers, until half of the budget is free.
    fn shed_memory(&mut self, now: i64) -> Result<()> {
        let mut parts: Vec<&mut Part> = self.parts.values_mut().collect();
        parts.sort_by_cached_key(|part| std::cmp::Reverse(part.memory()));
        for part in parts {
            if self.memory <= MAX_MEMORY / 2 {
                break;
            }
            self.memory -= part.memory();
            part.format.flush(&mut part.buffer)?;
            part.append()?;
            part.buffer = Vec::new();
            self.memory += part.memory();
        }
        // What a format keeps for the end of its file goes only with the file.
        if self.memory > MAX_MEMORY * 3 / 4 { self.close_if(now, |_| true) } else { Ok(()) }
    }

    fn close_if(&mut self, now: i64, is_due: impl Fn(&Part) -> bool) -> Result<()> {
        let due: Vec<Part> =
            self.parts.extract_if(.., |_, part| is_due(part)).map(|(_, part)| part).collect();
        self.memory -= due.iter().map(Part::memory).sum::<usize>();
        if due.is_empty() { Ok(()) } else { self.close(due, now) }
    }

    fn close(&mut self, parts: Vec<Part>, now: i64) -> Result<()> {
        let mut files = Vec::new();
        for mut part in parts {
            part.format.finish(&mut part.buffer)?;
            part.append()?;
            files.push(part.staged);
        }
        self.closed.extend(self.publisher.complete(files, now)?);
        Ok(())
    }
}

impl SinkWriter for FilesWriter {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        let now = self.clock.now();
        let partitioning = &self.table.partitioning;
        if batch.is_empty() {
            return Ok(());
        }
        if partitioning.keys.is_empty() {
            return self.write_to(String::new(), batch, now);
        }
        let stored = batch.rows().project(&partitioning.stored_indices(self.table.columns.len()))?;
        let stored = batch.with_columns(stored.schema(), stored.columns().to_vec())?;
        partitioning.split(batch.rows())?.into_iter().try_for_each(|(folder, rows)| {
            match rows.len() == batch.len() {
                true => self.write_to(folder, &stored, now),
                false => self.write_to(folder, &stored.take(&rows)?, now),
            }
        })
    }

    fn on_watermark(&mut self, watermark: i64) -> Result<()> {
        if self.table.sink.partition_time.is_none() {
            return Ok(());
        }
        let now = self.clock.now();
        self.close_if(now, |part| part.staged.ends_at().is_some_and(|end| watermark > end))?;
        self.publisher.advance(self.index, watermark, now)
    }

    fn next_timer(&self) -> Option<i64> {
        self.next_check
    }

    fn on_timer(&mut self, now: i64) -> Result<()> {
        let rollover = self.table.sink.rollover_interval;
        let inactivity = self.table.sink.inactivity_interval;
        self.close_if(now, |part| now - part.started_at >= rollover || now - part.written_at >= inactivity)?;
        let is_waiting = self.publisher.mark_due(now)? || !self.parts.is_empty();
        self.next_check = is_waiting.then(|| now.saturating_add(self.table.sink.check_interval));
        Ok(())
    }

    fn prepare_commit(&mut self) -> Result<Vec<String>> {
        self.close_if(self.clock.now(), |_| true)?;
        Ok(std::mem::take(&mut self.closed))
    }

    fn pending_rows(&self) -> Option<usize> {
        self.publishes_on_close.then(|| self.parts.values().map(|part| part.rows).sum())
    }
}

impl Part {
    fn memory(&self) -> usize {
        self.buffer.capacity() + self.format.memory()
    }

    /// Moves the buffer's bytes to the file.
    fn append(&mut self) -> Result<()> {
        let append = || {
            let compressed = match self.compression {
                Some(codec) if !self.buffer.is_empty() => Some(codec.compress(&self.buffer)?),
                _ => None,
            };
            let bytes = compressed.as_deref().unwrap_or(&self.buffer);
            // Only the first chunk creates the file: if someone has removed it since, rows are lost.
            let mut file =
                File::options().append(true).create(self.size == 0).open(self.staged.hidden_path())?;
            file.write_all(bytes).map(|()| bytes.len())
        };
        let len = append().map_err(|cause| self.cannot_write(&cause))?;
        self.size += len as u64;
        self.buffer.clear();
        Ok(())
    }

    fn cannot_write(&self, cause: &io::Error) -> Error {
        Error::io(format_args!("cannot write `{}`", self.staged.hidden_path().display()), cause)
    }
}
