//! The fast path for cutting records into cells: many records at once, by bit masks of their special bytes.
//!
//! It stops before the first record that is out of the ordinary, such as one with another number of cells or with a quote in the
//! middle of a cell. [`split`](super::split) deals with that, and would find the same cells in the others.

use std::ops::Range;

use super::split::{Cell, Dialect};
use crate::format::find::{STRIDE, Vectorised, Vectors};

/// The bytes that one mask stands for.
pub(super) const CHUNK: usize = 2 * STRIDE;

/// The cells of some consecutive records.
#[derive(Default)]
pub(super) struct Grid {
    /// The offset in the block of each cell, and after those of the next record. Further items mean nothing.
    starts: Vec<u32>,
    width: usize,
    /// The number of records.
    len: usize,
    /// Without a quote character, this is a byte that no text has.
    quote: u8,
    has_doubled_quotes: bool,
}

impl Grid {
    /// Whether records of so many cells can be cut here. One of a single cell may be a blank line.
    pub(super) fn suits(dialect: &Dialect, width: usize) -> bool {
        width > 1
            && dialect.delimiter.is_ascii()
            && dialect.quote.is_none_or(|quote| quote.is_ascii() && !quote.is_ascii_whitespace())
            && dialect.escape.is_none()
            && !dialect.trims_spaces
    }

    /// Cuts the records that lie within `window` of `bytes`. One starts with it.
    pub(super) fn cut(&mut self, bytes: &[u8], window: Range<usize>, dialect: &Dialect, width: usize) {
        self.width = width;
        self.quote = dialect.quote.map_or(0xFF, |quote| quote as u8);
        self.starts.resize(self.starts.len().max(1 + window.len() + CHUNK), 0);
        self.starts[0] = window.start as u32;
        let found =
            Cutter { bytes: &bytes[window], delimiter: dialect.delimiter as u8, grid: self }.dispatch();

        let ends_line = |cell: usize| bytes[self.starts[cell + 1] as usize - 1] == b'\n';
        self.len =
            (0..found.cells / width).take_while(|record| ends_line(record * width + width - 1)).count();
        if self.len != found.lines {
            let regular_cells =
                (0..self.len * width).take_while(|&cell| ends_line(cell) == (cell % width == width - 1));
            self.len = regular_cells.count() / width;
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Where a record starts, or the one after the last.
    pub(super) fn start(&self, record: usize) -> usize {
        self.starts[record * self.width] as usize
    }

    /// The text of a record, without its line end.
    pub(super) fn record(&self, bytes: &[u8], record: usize) -> Range<usize> {
        let end = self.start(record + 1) - 1;
        self.start(record)..end - usize::from(bytes[end - 1] == b'\r')
    }

    #[inline(always)]
    pub(super) fn cell(&self, bytes: &[u8], record: usize, index: usize) -> Cell {
        let position = record * self.width + index;
        let start = self.starts[position] as usize;
        let mut end = self.starts[position + 1] as usize - 1;
        if index + 1 == self.width && bytes[end - 1] == b'\r' {
            end -= 1;
        }
        if bytes[start] != self.quote {
            return Cell { start, end, is_quoted: false, has_escapes: false };
        }
        let has_escapes = self.has_doubled_quotes && bytes[start + 1..end - 1].contains(&self.quote);
        Cell { start: start + 1, end: end - 1, is_quoted: true, has_escapes }
    }
}

/// Fills a grid's `starts`, as far as quotes and carriage returns stand where they should.
struct Cutter<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    grid: &'a mut Grid,
}

/// How many ends a [`Cutter`] has found. That of a line is also one of a cell.
struct Ends {
    cells: usize,
    lines: usize,
}

/// For each kind of byte, one if the last chunk ended with it, and otherwise zero.
#[derive(Default)]
struct LastByte {
    inside_quotes: u64,
    separator: u64,
    closing_quote: u64,
    carriage_return: u64,
}

impl Vectorised for Cutter<'_> {
    type Output = Ends;

    #[inline(always)]
    fn run(self, vectors: impl Vectors) -> Ends {
        let Self { bytes, delimiter, grid } = self;
        let mut found = Ends { cells: 0, lines: 0 };
        let mut last = LastByte { separator: 1, ..LastByte::default() };
        let mut doubled_quotes = 0;
        let mut offset = grid.starts[0];
        for chunk in bytes.as_chunks::<CHUNK>().0 {
            let quotes = marks(vectors, chunk, grid.quote);
            let inside = prefix_parity(quotes) ^ last.inside_quotes.wrapping_neg();
            let feeds = marks(vectors, chunk, b'\n') & !inside;
            let returns = marks(vectors, chunk, b'\r') & !inside;
            let separators = marks(vectors, chunk, delimiter) & !inside | feeds;
            let opening = quotes & inside;
            let closing = quotes & !inside;

            let after_closing = closing << 1 | last.closing_quote;
            let misplaced = opening & !(separators << 1 | last.separator | after_closing)
                | after_closing & !(separators | returns | opening)
                | (returns << 1 | last.carriage_return) & !feeds;
            let before_misplaced = misplaced.wrapping_sub(1) & !misplaced;
            doubled_quotes |= after_closing & opening;

            found.lines += (feeds & before_misplaced).count_ones() as usize;
            found.cells +=
                write_offsets(separators & before_misplaced, offset + 1, &mut grid.starts[1 + found.cells..]);
            if misplaced != 0 {
                break;
            }
            offset += CHUNK as u32;
            last = LastByte {
                inside_quotes: inside >> 63,
                separator: separators >> 63,
                closing_quote: closing >> 63,
                carriage_return: returns >> 63,
            };
        }
        grid.has_doubled_quotes = doubled_quotes != 0;
        found
    }
}

#[inline(always)]
fn marks(vectors: impl Vectors, chunk: &[u8; CHUNK], needle: u8) -> u64 {
    let halves = chunk.as_chunks().0;
    u64::from(vectors.marks(&halves[0], [needle])) | u64::from(vectors.marks(&halves[1], [needle])) << STRIDE
}

/// Sets each bit up to which an odd number of `bits` are set.
#[inline(always)]
fn prefix_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

/// Writes `offset` plus the position of each of `bits` to `out`, and returns how many they are. It writes a fixed number at a time,
/// whether there are so many or not, since a loop that ends with the bits would be mispredicted for each chunk.
#[inline(always)]
fn write_offsets(mut bits: u64, offset: u32, out: &mut [u32]) -> usize {
    let count = bits.count_ones() as usize;
    for group in out[..CHUNK].as_chunks_mut::<16>().0 {
        for place in group {
            *place = offset + bits.trailing_zeros();
            bits &= bits.wrapping_sub(1);
        }
        if bits == 0 {
            break;
        }
    }
    count
}
