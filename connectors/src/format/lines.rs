//! Files of a record format: read block by block, and written one record to a line.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::mem::{replace, take};
use std::sync::Arc;

use arrow::buffer::Buffer;
use tamias_runtime::connector::Statistics;
use tamias_runtime::internal::storage::Object;
use tamias_runtime::types::Field;
use tamias_runtime::{ChangeBatch, ChangelogMode, Error, Result};

use super::block::{Block, Place, is_continuation};
use super::buffer_pool::BufferPool;
use super::charset::Charset;
use super::input::{Input, cannot_read, read_some};
use super::magic::expect_text;
use super::read_ahead::{Chunk, ReadAhead, SOME_LINE, SpeculativeDecoder};
use super::row_lines::RowLines;
use super::{Bookmark, DecodeRequest, Decoder, FileFormat, FileReader, FileWriter, RecordFormat, Skipped};

/// Blocks start small, so that a small file costs little, and double. The largest stays in the processor's
/// cache from the read to the last operator of the chain.
const BLOCK_SIZES: (usize, usize) = (32 << 10, 512 << 10);

/// About as many blocks as the batches in the channels of an exchange point into.
const POOLED_BLOCKS: usize = 16;

/// The bytes at the start of a file that a [`Bookmark`] vouches for.
const HEAD_SIZE: usize = 4096;

/// A record format as a file format.
pub(super) struct Lines(pub(super) Arc<dyn RecordFormat>);

impl FileFormat for Lines {
    fn changelog_mode(&self) -> ChangelogMode {
        self.0.changelog_mode()
    }

    fn readable_metadata(&self) -> Vec<Field> {
        self.0.readable_metadata()
    }

    fn selection(&self) -> Option<String> {
        self.0.selection()
    }

    fn is_container(&self) -> bool {
        false
    }

    /// It takes the lines at the start to be as long as the others, and each to be a row.
    fn statistics(&self, file: Arc<dyn Object>) -> Option<Statistics> {
        let mut start = vec![0; BLOCK_SIZES.0];
        let len = file.read_at(0, &mut start).ok()?;
        let lines = memchr::memchr_iter(b'\n', &start[..len]).count().max(1);
        Some(Statistics::new(file.info().ok()?.size.saturating_mul(lines as u64).checked_div(len as u64)?))
    }

    fn check_writable(&self) -> Result<()> {
        self.0.check_writable()
    }

    fn writes_header(&self) -> bool {
        !matches!(self.0.header(), Ok(None))
    }

    fn reader(&self, input: Input, origin: &str, request: &DecodeRequest) -> Result<Box<dyn FileReader>> {
        Ok(Box::new(LineReader::new(&self.0, input.into_stream(), origin, request, BLOCK_SIZES)?))
    }

    fn reader_on(
        &self,
        threads: usize,
        input: Input,
        origin: &str,
        request: &DecodeRequest,
    ) -> Result<Box<dyn FileReader>> {
        let reader = LineReader::new(&self.0, input.into_stream(), origin, request, BLOCK_SIZES)?;
        Ok(Box::new(reader.on_threads(threads, &*self.0, request)?))
    }

    fn writer(self: Arc<Self>) -> Result<Box<dyn FileWriter>> {
        Ok(Box::new(LineWriter { format: self, is_started: false }))
    }
}

enum BlockSource {
    /// The reader's own thread reads the input. The decoders beside it start to read ahead if the file turns out large.
    Direct(Box<dyn Read + Send>, Vec<SpeculativeDecoder>),
    Ahead(ReadAhead),
}

pub(super) struct LineReader {
    source: BlockSource,
    /// The batches of the block that another thread has decoded, each with its end.
    decoded: VecDeque<(ChangeBatch, usize)>,
    pool: BufferPool,
    decoder: Box<dyn Decoder>,
    origin: Arc<str>,
    batch_size: usize,
    max_record_size: usize,
    /// The size of the next block and of the largest, unless a record needs more.
    block_sizes: (usize, usize),
    block: Block,
    /// Where the block starts in the file.
    block_offset: u64,
    /// The start of the file, as far as it lies before the block.
    head: Vec<u8>,
    /// Where the next record starts in the block.
    at: usize,
    /// The start of a character that the end of the block would have cut.
    cut_character: Vec<u8>,
    /// Whether the block has no whole record left.
    is_drained: bool,
    /// Rows of the last record that were too many for its batch.
    surplus: Option<ChangeBatch>,
    /// Reported once the rows before it are out.
    failure: Option<Error>,
    row_lines: RowLines,
    /// How many of the rows that were last decoded came before the last batch.
    rows_before: usize,
}

impl LineReader {
    pub(super) fn new(
        format: &Arc<dyn RecordFormat>,
        mut input: Box<dyn Read + Send>,
        origin: &str,
        request: &DecodeRequest,
        block_sizes: (usize, usize),
    ) -> Result<Self> {
        let options = format.read_options();
        if format.is_text() {
            input = options
                .charset
                .decode(expect_text(input, origin)?)
                .map_err(|cause| cannot_read(origin, &cause))?;
        }
        Ok(Self {
            source: BlockSource::Direct(input, Vec::new()),
            decoded: VecDeque::new(),
            pool: BufferPool::new(POOLED_BLOCKS),
            decoder: format.decoder(request)?,
            origin: origin.into(),
            batch_size: request.batch_size.max(1),
            max_record_size: options.max_record_size,
            block_sizes,
            block: Block::new(Buffer::default(), false, origin.into(), Place::START),
            block_offset: 0,
            head: Vec::new(),
            at: 0,
            cut_character: Vec::new(),
            is_drained: true,
            surplus: None,
            failure: None,
            row_lines: RowLines::new(format, request),
            rows_before: 0,
        })
    }

    /// Lets so many `threads` decode a large file, if that is more than one.
    pub(super) fn on_threads(
        mut self,
        threads: usize,
        format: &dyn RecordFormat,
        request: &DecodeRequest,
    ) -> Result<Self> {
        if let (BlockSource::Direct(_, decoders), 2..) = (&mut self.source, threads) {
            *decoders =
                (0..threads).map(|_| SpeculativeDecoder::new(format, request)).collect::<Result<_>>()?;
        }
        Ok(self)
    }

    /// Goes on to the next block, which may come decoded.
    fn advance(&mut self) -> io::Result<()> {
        let len = self.block.bytes().len();
        if let BlockSource::Ahead(ahead) = &mut self.source
            && self.decoder.is_between_records()
            && self.block.bytes().ends_with(b"\n")
            && self.cut_character.is_empty()
            && self.block.is_blank_from(self.at)
            && let Some(Chunk { block, batches: Some(batches) }) = ahead.take_decoded()?
        {
            self.at = len;
            let line = self.leave_block().0.line;
            self.block = block.moved_by(line.cast_signed() - SOME_LINE.line.cast_signed());
            self.decoded = batches;
            self.at = 0;
            return Ok(());
        }
        self.refill()
    }

    /// Gives the place of the next record, and the block's bytes from there on.
    fn leave_block(&mut self) -> (Place, Buffer) {
        let start = self.block.place(self.at);
        let empty = Block::new(Buffer::default(), false, self.origin.clone(), start);
        let old = replace(&mut self.block, empty).into_bytes();
        self.head.extend(&old[..self.at.min(HEAD_SIZE - self.head.len())]);
        self.block_offset += self.at as u64;
        (start, old.slice(self.at))
    }

    /// Replaces the block with one that starts with what is left of it.
    fn refill(&mut self) -> io::Result<()> {
        let (size, largest) = self.block_sizes;
        self.block_sizes.0 = largest.min(size * 2);
        self.prepare_to_read_ahead(size == largest)?;
        let (start, old) = self.leave_block();
        let left = [&old, &take(&mut self.cut_character)[..]].concat();
        // Growing by a factor keeps the work of decoding a long record again and again linear.
        let least = (old.len() + 8).max(old.len().saturating_mul(4).min(self.max_record_size + size));
        drop(old);
        let mut bytes = self.pool.take(size.max(least));
        let mut len = left.len();
        let mut is_last = false;
        bytes[..len].copy_from_slice(&left);
        while len < bytes.len() && !is_last {
            let read = match &mut self.source {
                // Stopping here lets the next chunk be taken as it was decoded.
                BlockSource::Ahead(ahead) if len >= least && ahead.is_between_chunks() => break,
                BlockSource::Ahead(ahead) => ahead.read(&mut bytes[len..])?,
                BlockSource::Direct(input, _) => read_some(input, &mut bytes[len..])?,
            };
            len += read;
            is_last = read == 0;
        }
        bytes.truncate(len);
        if !is_last && !bytes[len - 1].is_ascii() {
            let last_start = (len - 4..len).rev().find(|&at| !is_continuation(bytes[at]));
            self.cut_character = bytes.split_off(last_start.unwrap_or(len));
        }
        self.block = Block::new(self.pool.lend(bytes), is_last, self.origin.clone(), start);
        self.at = 0;
        // The lines are counted now, while the block is in the processor's cache.
        self.block.place(self.block.bytes().len());
        Ok(())
    }

    /// Shows the speculative decoders the first block, and starts them once the file `is_large`.
    fn prepare_to_read_ahead(&mut self, is_large: bool) -> io::Result<()> {
        let BlockSource::Direct(input, decoders) = &mut self.source else { return Ok(()) };
        if self.block_offset == 0 && self.at > 0 {
            decoders.retain_mut(|decoder| decoder.prime(&self.block));
        }
        if is_large && !decoders.is_empty() && self.block_offset > 0 {
            let input = replace(input, Box::new(io::empty()));
            self.source = BlockSource::Ahead(ReadAhead::start(
                input,
                take(decoders),
                self.block_sizes.1,
                &self.origin,
            )?);
        }
        Ok(())
    }

    /// The bookmark of an `offset` that is not beyond the block.
    fn bookmark_at(&self, offset: u64) -> Bookmark {
        let mut head = flate2::Crc::new();
        let len = offset.min(HEAD_SIZE as u64) as usize;
        head.update(&self.head[..len.min(self.head.len())]);
        head.update(&self.block.bytes()[..len.saturating_sub(self.head.len())]);
        Bookmark { offset, head: head.sum() }
    }

    /// Notes that the block has given `batch` from `start` on, where a record may have given some rows before.
    fn note_decoded(&mut self, (start, had_given_rows): (usize, bool), batch: &ChangeBatch) {
        self.row_lines.turn_to(start..self.at, batch.len(), had_given_rows);
        self.rows_before = 0;
    }

    fn cut_to_size(&mut self, batch: ChangeBatch) -> ChangeBatch {
        if batch.len() <= self.batch_size {
            return batch;
        }
        self.surplus = Some(batch.slice(self.batch_size, batch.len() - self.batch_size));
        batch.slice(0, self.batch_size)
    }
}

impl FileReader for LineReader {
    fn next_batch(&mut self) -> Result<Option<ChangeBatch>> {
        if let Some(surplus) = self.surplus.take() {
            self.rows_before = self.row_lines.rows() - surplus.len();
            return Ok(Some(self.cut_to_size(surplus)));
        }
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        if self.is_drained && self.decoded.is_empty() {
            if self.block.is_last() {
                return Ok(None);
            }
            self.advance().map_err(|cause| cannot_read(&self.origin, &cause))?;
        }
        let start = (self.at, self.decoder.has_more_rows());
        if let Some((batch, end)) = self.decoded.pop_front() {
            self.at = end;
            self.note_decoded(start, &batch);
            return Ok(Some(self.cut_to_size(batch)));
        }
        self.failure = self.decoder.decode(&self.block, &mut self.at, self.batch_size).err();
        let batch = self.decoder.finish()?;
        self.is_drained = batch.len() < self.batch_size;
        self.note_decoded(start, &batch);
        Ok(Some(self.cut_to_size(batch)))
    }

    fn bookmark(&self) -> Option<Bookmark> {
        (self.surplus.is_none() && self.failure.is_none() && !self.decoder.has_more_rows())
            .then(|| self.bookmark_at(self.block_offset + self.at as u64))
    }

    /// Whoever only skips pays for decoding too, since what follows depends on a header, or on being in an array.
    fn read_to(&mut self, bookmark: Bookmark) -> Result<(Skipped, Option<ChangeBatch>)> {
        let end = usize::try_from(bookmark.offset.saturating_sub(self.block_offset)).unwrap_or(usize::MAX);
        if self.at >= end {
            let is_same_file = self.bookmark_at(bookmark.offset) == bookmark;
            return Ok((if is_same_file { Skipped::Wholly } else { Skipped::Lost }, None));
        }
        if self.is_drained {
            if self.block.is_last() {
                return Ok((Skipped::Lost, None));
            }
            self.refill().map_err(|cause| cannot_read(&self.origin, &cause))?;
            self.is_drained = false;
            let is_near = bookmark.offset < self.block_offset + self.block.bytes().len() as u64;
            return Ok((if is_near { Skipped::Nearly } else { Skipped::Partly }, None));
        }
        let max_rows = if end >= self.block.bytes().len() { self.batch_size } else { 1 };
        let start = (self.at, self.decoder.has_more_rows());
        self.decoder.decode(&self.block, &mut self.at, max_rows)?;
        let batch = self.decoder.finish()?;
        self.is_drained = batch.len() < max_rows;
        self.note_decoded(start, &batch);
        // The bookmark may lie beyond the last record before it that has rows.
        if self.at > end || (self.at == end && self.decoder.has_more_rows()) {
            self.surplus = (!batch.is_empty()).then_some(batch);
            return Ok((Skipped::Partly, None));
        }
        Ok((Skipped::Partly, Some(batch)))
    }

    fn line_of(&mut self, row: usize) -> Option<String> {
        let head = (self.block_offset > 0).then_some(&self.head[..]);
        Some(self.row_lines.describe(self.rows_before + row, &self.block, head))
    }
}

struct LineWriter {
    format: Arc<Lines>,
    is_started: bool,
}

impl FileWriter for LineWriter {
    fn write(&mut self, batch: &ChangeBatch, out: &mut Vec<u8>) -> Result<()> {
        let format = &self.format.0;
        let charset = if format.is_text() { format.read_options().charset } else { Charset::UTF_8 };
        let is_first = !replace(&mut self.is_started, true);
        if is_first && matches!(charset, Charset::Utf16 { .. }) {
            charset.encode("\u{feff}", out)?;
        }
        let mut write_line = |record: &[u8]| {
            if charset == Charset::UTF_8 {
                out.extend_from_slice(record);
                out.push(b'\n');
                return Ok(());
            }
            charset.encode(&String::from_utf8_lossy(record), out)?;
            charset.encode("\n", out)
        };
        if is_first && let Some(header) = format.header()? {
            write_line(header.as_bytes())?;
        }
        format.encode(batch, &mut write_line)
    }
}
