//! The syntax of JSON: a position in a block, and the ways to move it past a token or a value.
//!
//! What is skipped is checked like what is read, so a record is valid or not whichever fields a query uses.
//! As in Flink, a string may hold a raw control character, except a line feed.

use std::borrow::Cow;

use arrow::buffer::Buffer;

use super::escapes::{STRING_ENDS, unescape};
use crate::format::block::Block;
use crate::format::find::find_any;
use crate::format::value::leading_integer;

/// What is wrong at the cursor. If the cursor [is at the end](Cursor::is_at_end), more text may mend it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    ExpectedValue,
    ExpectedKey,
    ExpectedColon,
    ExpectedCommaOrEnd,
    BadNumber,
    BadEscape,
    UnclosedString,
    TooDeep,
}

/// The text between the quotes of a string.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RawString<'a> {
    text: &'a str,
    has_escapes: bool,
}

/// A key of an object, and the offset of its value.
pub(crate) struct Member<'a> {
    pub(crate) key: Cow<'a, str>,
    pub(crate) at: usize,
}

/// A position in a block.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    pub(crate) at: usize,
    text: &'a str,
    buffer: &'a Buffer,
    /// How many more objects and arrays may be opened.
    levels_left: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(block: &'a Block, at: usize, max_depth: usize) -> Self {
        Self { at, text: block.text(), buffer: block.text_buffer(), levels_left: max_depth }
    }

    /// A cursor at a value that this one has passed.
    #[must_use]
    pub(crate) fn back_at(&self, at: usize) -> Self {
        Self { at, ..self.clone() }
    }

    /// A cursor at the start of another block, which may nest as deeply as this one still may.
    pub(crate) fn within<'b>(&self, block: &'b Block) -> Cursor<'b> {
        Cursor::new(block, 0, self.levels_left)
    }

    /// Lists the members of the object at the cursor, and does not move.
    pub(crate) fn members(&self) -> Result<Vec<Member<'a>>, Syntax> {
        let mut object = self.clone();
        let mut members = Vec::new();
        while object.next_item(members.is_empty(), b'}')? {
            let key = object.key()?.into_value();
            object.peek();
            members.push(Member { key, at: object.at });
            object.skip_value()?;
        }
        Ok(members)
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.at >= self.text.len()
    }

    /// The text of the whole block.
    #[inline(always)]
    pub(crate) fn text(&self) -> &'a str {
        self.text
    }

    /// The memory that the text lies in.
    #[inline(always)]
    pub(crate) fn buffer(&self) -> &'a Buffer {
        self.buffer
    }

    /// The bytes from the cursor on.
    #[inline(always)]
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    /// The text from `start` up to the cursor.
    #[inline(always)]
    pub(crate) fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    /// Skips white space and gives the next byte, or zero at the end.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> u8 {
        loop {
            match self.byte() {
                byte @ b'!'.. => return byte,
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return byte,
            }
        }
    }

    /// Counts an object or an array as open.
    #[inline(always)]
    pub(crate) fn descend(&mut self) -> Result<(), Syntax> {
        self.levels_left = self.levels_left.checked_sub(1).ok_or(Syntax::TooDeep)?;
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn ascend(&mut self) {
        self.levels_left += 1;
    }

    /// Passes the opening bracket, if `is_first`, or else a comma. Gives false after passing `closer` instead.
    #[inline(always)]
    pub(crate) fn next_item(&mut self, is_first: bool, closer: u8) -> Result<bool, Syntax> {
        self.at += usize::from(is_first);
        let byte = self.peek();
        if byte != closer && is_first {
            return Ok(true);
        }
        if byte != closer && byte != b',' {
            return Err(Syntax::ExpectedCommaOrEnd);
        }
        self.at += 1;
        Ok(byte == b',')
    }

    /// Passes a key and its colon.
    #[inline(always)]
    pub(crate) fn key(&mut self) -> Result<RawString<'a>, Syntax> {
        if self.peek() != b'"' {
            return Err(Syntax::ExpectedKey);
        }
        let key = self.string()?;
        if self.peek() != b':' {
            return Err(Syntax::ExpectedColon);
        }
        self.at += 1;
        Ok(key)
    }

    /// Passes the string whose opening quote is at the cursor.
    #[inline(always)]
    pub(crate) fn string(&mut self) -> Result<RawString<'a>, Syntax> {
        let start = self.at + 1;
        let has_escapes = self.skip_string()?;
        Ok(RawString { text: &self.text[start..self.at - 1], has_escapes })
    }

    /// The fast path for numbers: passes an integer of up to 18 digits, or does not move.
    #[inline(always)]
    pub(crate) fn small_integer(&mut self) -> Option<i64> {
        let (value, end) = leading_integer(self.text.as_bytes(), self.at)?;
        self.at = end;
        Some(value)
    }

    /// Passes `word`, which is `null`, `true` or `false`.
    #[inline(always)]
    pub(crate) fn word(&mut self, word: &[u8]) -> Result<(), Syntax> {
        if self.rest().starts_with(word) {
            self.at += word.len();
            return Ok(());
        }
        if word.starts_with(self.rest()) {
            self.at = self.text.len();
        }
        Err(Syntax::ExpectedValue)
    }

    /// Passes any value.
    #[inline(always)]
    pub(crate) fn skip_value(&mut self) -> Result<(), Syntax> {
        match self.peek() {
            b'{' | b'[' => self.skip_nested(),
            first => self.skip_scalar(first),
        }
    }

    #[inline(always)]
    fn byte(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn skip_scalar(&mut self, first: u8) -> Result<(), Syntax> {
        match first {
            b'"' => self.skip_string().map(drop),
            b'n' => self.word(b"null"),
            b'-' | b'0'..=b'9' => self.skip_number(),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            _ => Err(Syntax::ExpectedValue),
        }
    }

    /// Keeps its own stack, one bit a level, so that no input can overflow the thread's.
    fn skip_nested(&mut self) -> Result<(), Syntax> {
        let mut is_object = 0_u64;
        let mut outer_words = Vec::new();
        let mut depth = 0_usize;
        loop {
            let first = self.peek();
            let mut is_first = matches!(first, b'{' | b'[');
            if is_first {
                if depth == self.levels_left {
                    return Err(Syntax::TooDeep);
                }
                if depth > 0 && depth.is_multiple_of(64) {
                    outer_words.push(is_object);
                }
                is_object = is_object << 1 | u64::from(first == b'{');
                depth += 1;
            } else {
                self.skip_scalar(first)?;
            }
            while !self.next_item(is_first, if is_object & 1 == 1 { b'}' } else { b']' })? {
                is_object >>= 1;
                depth -= 1;
                is_first = false;
                if depth == 0 {
                    return Ok(());
                }
                if depth.is_multiple_of(64) {
                    is_object = outer_words.pop().unwrap_or_default();
                }
            }
            if is_object & 1 == 1 {
                self.key()?;
            }
        }
    }

    /// Gives whether the string has escapes.
    #[inline(always)]
    fn skip_string(&mut self) -> Result<bool, Syntax> {
        self.at = find_any(self.text.as_bytes(), self.at + 1, STRING_ENDS);
        if self.byte() != b'"' {
            return self.skip_escapes().map(|()| true);
        }
        self.at += 1;
        Ok(false)
    }

    /// Passes the rest of a string, from its first escape on.
    fn skip_escapes(&mut self) -> Result<(), Syntax> {
        while self.byte() == b'\\' {
            self.at += 1;
            let hex_digits = match self.byte() {
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => 0,
                b'u' => 4,
                _ => return Err(Syntax::BadEscape),
            };
            for _ in 0..hex_digits {
                self.at += 1;
                if !self.byte().is_ascii_hexdigit() {
                    return Err(Syntax::BadEscape);
                }
            }
            self.at = find_any(self.text.as_bytes(), self.at + 1, STRING_ENDS);
        }
        if self.byte() != b'"' {
            return Err(Syntax::UnclosedString);
        }
        self.at += 1;
        Ok(())
    }

    #[inline(always)]
    fn skip_number(&mut self) -> Result<(), Syntax> {
        self.at += usize::from(self.byte() == b'-');
        let start = self.at;
        let first = self.byte();
        self.skip_digits()?;
        if first == b'0' && self.at > start + 1 {
            self.at = start;
            return Err(Syntax::BadNumber);
        }
        if self.byte() == b'.' {
            self.at += 1;
            self.skip_digits()?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.skip_digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn skip_digits(&mut self) -> Result<(), Syntax> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(Syntax::BadNumber) } else { Ok(()) }
    }
}

impl<'a> RawString<'a> {
    /// The string's value, in `scratch` if it has escapes.
    #[inline(always)]
    pub(crate) fn value<'s>(self, scratch: &'s mut String) -> &'s str
    where
        'a: 's,
    {
        if !self.has_escapes {
            return self.text;
        }
        self.unescape(scratch);
        scratch
    }

    #[inline(never)]
    fn unescape(self, out: &mut String) {
        unescape(self.text, out);
    }

    /// As [`value`](Self::value), for a caller that keeps several.
    pub(crate) fn into_value(self) -> Cow<'a, str> {
        if self.has_escapes { self.value(&mut String::new()).to_owned().into() } else { self.text.into() }
    }
}
