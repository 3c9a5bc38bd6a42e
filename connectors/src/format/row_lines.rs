//! Finds the line that a row has come from. That is asked seldom, so decoders keep no note of it and it is worked out afterwards.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use tamias_runtime::internal::RejectsExt;

use super::block::{Block, Place};
use super::{DecodeRequest, RecordFormat};

/// The lines of the rows that a reader has last decoded.
pub(super) struct RowLines {
    format: Arc<dyn RecordFormat>,
    request: DecodeRequest,
    /// The part of the reader's block that has given those rows.
    span: Range<usize>,
    rows: usize,
    /// The line of each, once that has been asked for. It is empty if they cannot be told.
    lines: Option<Vec<usize>>,
}

impl RowLines {
    pub(super) fn new(format: &Arc<dyn RecordFormat>, request: &DecodeRequest) -> Self {
        Self { format: format.clone(), request: request.clone(), span: 0..0, rows: 0, lines: None }
    }

    /// If the first record `had_given_rows` before, the lines are not told apart.
    pub(super) fn turn_to(&mut self, span: Range<usize>, rows: usize, had_given_rows: bool) {
        self.span = span;
        self.rows = rows;
        self.lines = had_given_rows.then(Vec::new);
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    /// Such as "line 7", or else the lines of all the rows. `head` is the start of the file, unless the block is.
    pub(super) fn describe(&mut self, row: usize, block: &Block, head: Option<&[u8]>) -> String {
        if self.lines.is_none() {
            let offsets = self.one_for_each_line(block).or_else(|| self.decode_again(block, head));
            self.lines = Some(offsets.into_iter().flatten().map(|offset| block.place(offset).line).collect());
        }
        match self.lines.as_ref().and_then(|lines| lines.get(row)) {
            Some(line) => format!("line {line}"),
            None => {
                format!("lines {} to {}", block.place(self.span.start).line, block.place(self.span.end).line)
            }
        }
    }

    /// An offset within each row's record, if there are as many rows as lines, and no line can give several.
    fn one_for_each_line(&self, block: &Block) -> Option<Vec<usize>> {
        let mut offsets = Vec::new();
        let mut start = self.span.start;
        for line in block.bytes()[self.span.clone()].split(|&byte| byte == b'\n') {
            if line.trim_ascii_start().starts_with(b"[") {
                return None;
            }
            offsets.extend((!line.trim_ascii().is_empty()).then_some(start));
            start += line.len() + 1;
        }
        (offsets.len() == self.rows && self.format.changelog_mode().is_insert_only()).then_some(offsets)
    }

    /// The same, by decoding one row at a time.
    fn decode_again(&self, block: &Block, head: Option<&[u8]>) -> Option<Vec<usize>> {
        let request = DecodeRequest { rejects: self.request.rejects.counted_apart(), ..self.request.clone() };
        let mut decoder = self.format.decoder(&request).ok()?;
        let mut at = self.span.start;
        if block.place(at) != Place::START {
            // The file's first lines may say how the others are read.
            let head = head.unwrap_or_else(|| &block.bytes()[..at]);
            let lines = Buffer::from(&head[..memchr::memrchr(b'\n', head).map_or(0, |last| last + 1)]);
            let first = Block::new(lines, false, block.origin().into(), Place::START);
            decoder.decode(&first, &mut 0, head.len() + 1).ok()?;
            decoder.finish().ok()?;
        }
        let bytes = block.bytes();
        let mut offsets = Vec::new();
        while offsets.len() < self.rows {
            decoder.decode(block, &mut at, 1).ok()?;
            let rows = Some(decoder.finish().ok()?.len()).filter(|rows| *rows > 0)?;
            let offset = match decoder.has_more_rows() {
                true => bytes.len() - bytes[at..].trim_ascii_start().len(),
                false => bytes[..at].trim_ascii_end().len().saturating_sub(1),
            };
            offsets.extend(std::iter::repeat_n(offset, rows));
        }
        Some(offsets)
    }
}
