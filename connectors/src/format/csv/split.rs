//! Cutting a record into cells. A line ends with `\n`, `\r` or both.

use crate::format::block::Block;
use crate::format::find::find_any;
use crate::format::value::trim;

/// The most cells of a record that are told apart, which bounds the memory for a line of nothing but commas.
pub(super) const MAX_CELLS: usize = 1 << 17;

/// The characters that have a meaning.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub(super) delimiter: char,
    pub(super) quote: Option<char>,
    pub(super) escape: Option<char>,
    pub(super) trims_spaces: bool,
}

/// Where a cell's text lies, without the quotes around it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cell {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) is_quoted: bool,
    pub(super) has_escapes: bool,
}

impl Cell {
    #[inline]
    pub(super) fn is_blank(&self, text: &str) -> bool {
        trim(&text[self.start..self.end]).is_empty()
    }

    /// Whether it starts with a letter, as a name would.
    pub(super) fn is_word(&self, text: &str) -> bool {
        text[self.start..self.end].trim().starts_with(char::is_alphabetic)
    }
}

/// Why there is no record.
#[derive(Debug, Clone, Copy)]
pub(super) enum Broken {
    /// The block ends first.
    Incomplete,
    UnclosedQuote {
        at: usize,
    },
    TextAfterQuote {
        at: usize,
    },
}

impl Dialect {
    /// Replaces `cells` with those of the record at `at`, and gives the offset of its line end.
    #[inline]
    pub(super) fn split(&self, block: &Block, mut at: usize, cells: &mut Vec<Cell>) -> Result<usize, Broken> {
        let bytes = block.text().as_bytes();
        let delimiter = Mark::new(self.delimiter);
        let quote = self.quote.map(Mark::new);
        let escape = self.escape.map(Mark::new);
        cells.clear();
        loop {
            if self.trims_spaces {
                at = self.skip_spaces(bytes, at);
            }
            let cell = match quote.filter(|quote| quote.is_at(bytes, at)) {
                Some(quote) => {
                    let unclosed =
                        if block.is_last() { Broken::UnclosedQuote { at } } else { Broken::Incomplete };
                    let cell = quoted_cell(bytes, at + quote.len, quote, escape).ok_or(unclosed)?;
                    at = self.skip_spaces(bytes, cell.end + quote.len);
                    cell
                }
                None => {
                    let mut cell = bare_cell(bytes, at, delimiter, escape);
                    at = cell.end;
                    if self.trims_spaces {
                        cell.end = cell.start + bytes[cell.start..cell.end].trim_ascii_end().len();
                    }
                    cell
                }
            };
            cells.truncate(MAX_CELLS - 1);
            cells.push(cell);
            match bytes.get(at) {
                _ if delimiter.is_at(bytes, at) => at += delimiter.len,
                Some(b'\n' | b'\r') => return Ok(at),
                Some(_) => return Err(Broken::TextAfterQuote { at }),
                None if block.is_last() => return Ok(at),
                None => return Err(Broken::Incomplete),
            }
        }
    }

    /// The cell's value, in `scratch` if it has escapes.
    #[inline(always)]
    pub(super) fn value<'a>(&self, text: &'a str, cell: Cell, scratch: &'a mut String) -> &'a str {
        let text = &text[cell.start..cell.end];
        if !cell.has_escapes {
            return text;
        }
        self.unescape(text, cell.is_quoted, scratch);
        scratch
    }

    fn unescape(&self, text: &str, is_quoted: bool, out: &mut String) {
        out.clear();
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            out.push(match Some(character) {
                special if special == self.escape => match characters.next() {
                    Some(meant)
                        if meant == self.delimiter || [self.quote, self.escape].contains(&Some(meant)) =>
                    {
                        meant
                    }
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('t') => '\t',
                    Some('0') => '\0',
                    other => other.unwrap_or(character),
                },
                special if is_quoted && special == self.quote => characters.next().unwrap_or(character),
                _ => character,
            });
        }
    }

    #[inline(always)]
    fn skip_spaces(&self, bytes: &[u8], at: usize) -> usize {
        let is_space = |byte: &&u8| matches!(byte, b' ' | b'\t') && char::from(**byte) != self.delimiter;
        at + bytes[at..].iter().take_while(is_space).count()
    }
}

/// The offset of the end of the line that `at` is in, or of the text.
pub(super) fn line_end(text: &str, at: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text.as_bytes()[at..]).map_or(text.len(), |len| at + len)
}

/// A special character as UTF-8.
#[derive(Clone, Copy)]
struct Mark {
    bytes: [u8; 4],
    len: usize,
}

impl Mark {
    #[inline(always)]
    fn new(character: char) -> Self {
        let mut bytes = [0; 4];
        let len = character.encode_utf8(&mut bytes).len();
        Self { bytes, len }
    }

    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        bytes.get(at) == Some(&self.bytes[0])
            && (self.len == 1 || bytes[at..].starts_with(&self.bytes[..self.len]))
    }
}

#[inline(always)]
fn bare_cell(bytes: &[u8], start: usize, delimiter: Mark, escape: Option<Mark>) -> Cell {
    let needles = [delimiter.bytes[0], b'\n', b'\r', escape.unwrap_or(delimiter).bytes[0]];
    let mut cell = Cell { start, end: start, is_quoted: false, has_escapes: false };
    loop {
        cell.end = find_any(bytes, cell.end, needles);
        if delimiter.is_at(bytes, cell.end) || matches!(bytes.get(cell.end), None | Some(b'\n' | b'\r')) {
            return cell;
        }
        if let Some(escape) = escape.filter(|escape| escape.is_at(bytes, cell.end)) {
            cell.end += escape.len;
            cell.has_escapes = true;
        }
        cell.end += 1;
    }
}

/// `None` if no quote closes it.
#[inline(always)]
fn quoted_cell(bytes: &[u8], start: usize, quote: Mark, escape: Option<Mark>) -> Option<Cell> {
    let needles = [quote.bytes[0], escape.unwrap_or(quote).bytes[0]];
    let mut cell = Cell { start, end: start, is_quoted: true, has_escapes: false };
    loop {
        cell.end = find_any(bytes, cell.end, needles);
        bytes.get(cell.end)?;
        if quote.is_at(bytes, cell.end) && !quote.is_at(bytes, cell.end + quote.len) {
            return Some(cell);
        }
        if let Some(mark) =
            [Some(quote), escape].into_iter().flatten().find(|mark| mark.is_at(bytes, cell.end))
        {
            cell.end += mark.len;
            cell.has_escapes = true;
        }
        cell.end += 1;
    }
}
