//! One part of an object: the fixed text before a value, and the quick ways to read that value.

use tamias_runtime::types::TypeKind;

use crate::format::column::Column;
use crate::format::find::{STRIDE, Vectors, find_any};
use crate::format::json::cursor::Cursor;
use crate::format::json::escapes::{STRING_ENDS, unescape};
use crate::format::json::shape::Shape;
use crate::format::json::values::ValueReader;
use crate::format::value::{Spelling, integer_range, leading_decimal, leading_integer, leading_timestamp};

/// The most strides of a string that are searched without a branch, so that varying lengths cost no misprediction.
const MAX_REACH: usize = 4;
/// A step looks at no more than its text and so much of its value, and so checks its bounds once.
const VALUE_WINDOW: usize = 1 + MAX_REACH * STRIDE;
const WINDOW: usize = STRIDE + VALUE_WINDOW;

/// The text from a step on.
pub(super) type Window = [u8; WINDOW];

/// The object that is being read, and the row that it goes to.
pub(super) struct Object<'a, 'b> {
    pub(super) values: &'a mut ValueReader,
    /// It is at the object's `{`.
    pub(super) cursor: &'a Cursor<'b>,
    pub(super) shape: &'a mut Shape,
    pub(super) table: &'a mut Column,
    pub(super) row: usize,
}

#[derive(Clone)]
pub(super) struct Step {
    /// The text, and a mask for as many bytes as it has.
    pub(super) text: [u8; STRIDE],
    mask: [u8; STRIDE],
    pub(super) len: u8,
    pub(super) action: Action,
    /// The strides that its strings have needed.
    reach: u8,
    /// The step to try if the text is not there, or zero.
    pub(super) branch: usize,
    /// The column of the value, and its field if it is a nested row.
    pub(super) column: usize,
    field: Option<u32>,
    /// The least and the greatest value of an integer column.
    range: [i64; 2],
}

/// What comes after a step's text. A value that is not as expected is read by the general path.
///
/// These are flags, because the `match` of an enum becomes an indirect jump, which costs more than several tests.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Action(u16);

impl Action {
    /// Any value.
    const OTHER: Self = Self(0);
    const INTEGER: Self = Self(1);
    const STRING: Self = Self(1 << 1);
    const TIMESTAMP: Self = Self(1 << 2);
    const DECIMAL: Self = Self(1 << 3);
    const BOOLEAN: Self = Self(1 << 4);
    /// More text, which is the next step's.
    pub(super) const MORE: Self = Self(1 << 5);
    /// Nothing: the text has closed the object.
    pub(super) const END: Self = Self(1 << 6);
    /// With another: the value has a column; it is the first of a nested row.
    const WANTED: Self = Self(1 << 7);
    pub(super) const OPENS: Self = Self(1 << 8);

    /// The action for a value that starts with the byte `first`, and goes to `column` if it is wanted.
    pub(super) fn of(first: u8, column: Option<(&Column, &Shape)>, spelling: &Spelling) -> Self {
        let action = match column.map(|(column, shape)| (column.kind(), shape.encoding)) {
            Some((TypeKind::VarChar(_), None)) => Self::STRING,
            Some((TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_), None))
                if spelling.date_pattern.is_none() =>
            {
                Self::TIMESTAMP
            }
            Some((TypeKind::BigInt | TypeKind::Int | TypeKind::SmallInt | TypeKind::TinyInt, None)) => {
                Self::INTEGER
            }
            Some((TypeKind::Decimal(..), None)) if !spelling.is_local() => Self::DECIMAL,
            Some((TypeKind::Boolean, None)) => Self::BOOLEAN,
            None if first == b'"' => Self::STRING,
            None if first == b'-' || first.is_ascii_digit() => Self::INTEGER,
            _ => Self::OTHER,
        };
        action.with(Self::WANTED, column.is_some())
    }

    #[inline(always)]
    pub(super) fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    pub(super) fn with(self, flag: Self, is_set: bool) -> Self {
        Self(if is_set { self.0 | flag.0 } else { self.0 })
    }
}

impl Step {
    /// `piece` has at most [`STRIDE`] bytes, and no zero. The value after it is of the given `kind`.
    pub(super) fn new(piece: &[u8], action: Action, place: (usize, Option<u32>), kind: &TypeKind) -> Self {
        let [mut text, mut mask] = [[0; STRIDE]; 2];
        text[..piece.len()].copy_from_slice(piece);
        mask[..piece.len()].fill(0xFF);
        let (column, field) = place;
        let range = integer_range(kind).into_inner().into();
        Self { text, mask, len: piece.len() as u8, action, reach: 1, branch: 0, column, field, range }
    }

    #[inline(always)]
    pub(super) fn starts(&self, window: &Window) -> bool {
        let [window, text, mask] =
            [&window[..STRIDE], &self.text, &self.mask].map(|bytes| bytes.as_chunks().0);
        let mut difference = 0;
        for word in 0..STRIDE / 8 {
            let [window, text, mask] = [window[word], text[word], mask[word]];
            difference |= (u64::from_ne_bytes(window) ^ u64::from_ne_bytes(text)) & u64::from_ne_bytes(mask);
        }
        difference == 0
    }

    /// Reads the value at `at` in the block, which `rest` of a window starts with, if it is as expected. Gives its length.
    #[inline(always)]
    pub(super) fn read_usual(
        &mut self,
        vectors: impl Vectors,
        rest: &[u8],
        cursor: &Cursor<'_>,
        at: usize,
        columns: &mut [Column],
        row: usize,
    ) -> Option<usize> {
        let value: &[u8; VALUE_WINDOW] = rest.first_chunk()?;
        let action = self.action;
        if action.has(Action::INTEGER) {
            let (number, len) = match value[0] {
                b'"' => in_quotes(value, leading_integer(value, 1)),
                _ => leading_integer(value, 0),
            }
            .filter(|(number, _)| (self.range[0]..=self.range[1]).contains(number))?;
            if action.has(Action::WANTED) {
                self.column(columns).put_integer(row, number);
            }
            Some(len)
        } else if action.has(Action::STRING) {
            let len = self.pass_string(vectors, value, &cursor.text().as_bytes()[at..])?;
            if action.has(Action::WANTED) {
                self.column(columns).put_string(
                    row,
                    cursor.text().get(at + 1..at + len - 1)?,
                    cursor.buffer(),
                );
            }
            Some(len)
        } else if action.has(Action::TIMESTAMP) {
            let column = self.column(columns);
            let (time, len) = in_quotes(value, leading_timestamp(value, 1, column))?;
            column.put_integer(row, time);
            Some(len)
        } else if action.has(Action::DECIMAL) {
            read_decimal(value, self.column(columns), row)
        } else if action.has(Action::BOOLEAN) {
            let is_true = value.starts_with(b"true");
            if !(is_true | value.starts_with(b"false")) {
                return None;
            }
            self.column(columns).put_integer(row, is_true.into());
            Some("false".len() - usize::from(is_true))
        } else {
            None
        }
    }

    /// Reads any other value at `at`, and gives its end, unless it has a problem.
    #[inline(always)]
    pub(super) fn read_unusual(&self, object: &mut Object<'_, '_>, at: usize) -> Option<usize> {
        let is_wanted_string = self.action.has(Action::STRING) && self.action.has(Action::WANTED);
        match object.cursor.text().as_bytes().get(at) {
            Some(b'"') if is_wanted_string => self.read_escaped(object, at),
            _ => self.read_generally(object, at),
        }
    }

    #[inline(always)]
    fn column<'a>(&self, columns: &'a mut [Column]) -> &'a mut Column {
        match self.field {
            None => &mut columns[self.column],
            Some(field) => &mut columns[self.column].children[field as usize],
        }
    }

    /// The length, with its quotes, of the string that `value` and `rest` start with, if it has no escape.
    #[inline(always)]
    fn pass_string(
        &mut self,
        vectors: impl Vectors,
        value: &[u8; VALUE_WINDOW],
        rest: &[u8],
    ) -> Option<usize> {
        let [b'"', inside @ ..] = value else { return None };
        let reach = usize::from(self.reach);
        let chunks = inside.as_chunks().0;
        let mut marks = 0_u128;
        for (stride, chunk) in chunks.iter().enumerate() {
            marks |= u128::from(vectors.marks(chunk, STRING_ENDS)) << (stride * STRIDE);
            if stride + 1 == reach {
                break;
            }
        }
        let end = if marks == 0 { self.reach_further(rest) } else { 1 + marks.trailing_zeros() as usize };
        (rest.get(end) == Some(&b'"')).then_some(end + 1)
    }

    #[inline(never)]
    fn reach_further(&mut self, rest: &[u8]) -> usize {
        let searched = 1 + usize::from(self.reach) * STRIDE;
        self.reach = (self.reach + 1).min(MAX_REACH as u8);
        find_any(rest, searched, STRING_ENDS)
    }

    #[inline(never)]
    fn read_escaped(&self, object: &mut Object<'_, '_>, at: usize) -> Option<usize> {
        let (text, value) = (object.cursor.text(), &mut object.values.scratch);
        let end = at + 1 + unescape(&text[at + 1..], value);
        (text.as_bytes().get(end) == Some(&b'"')).then(|| {
            self.column(&mut object.table.children).put_copy(object.row, value);
            end + 1
        })
    }

    #[inline(never)]
    fn read_generally(&self, object: &mut Object<'_, '_>, at: usize) -> Option<usize> {
        let Object { values, row, .. } = object;
        let mut cursor = object.cursor.back_at(at);
        (0..=usize::from(self.field.is_some())).try_for_each(|_| cursor.descend()).ok()?;
        if !self.action.has(Action::WANTED) {
            return cursor.skip_value().ok().map(|()| cursor.at);
        }
        let known = values.problems.len();
        let column = self.column(&mut object.table.children);
        let shape = &mut object.shape.children[self.column];
        let shape = if let Some(field) = self.field { &mut shape.children[field as usize] } else { shape };
        let is_read =
            values.read_field(&mut cursor, shape, column, *row).is_ok() && values.problems.len() == known;
        values.problems.truncate(known);
        (is_read && (column.field.ty.nullable || !column.is_null(*row))).then_some(cursor.at)
    }
}

/// The window at `at`. At the end of a block it is `spare`, filled up with zeros: no text has one, and no value goes on with one.
#[inline(always)]
pub(super) fn window_at<'a>(text: &'a str, at: usize, spare: &'a mut Option<Window>) -> Option<&'a Window> {
    #[cold]
    fn padded<'a>(rest: &[u8], spare: &'a mut Option<Window>) -> &'a Window {
        let window = spare.insert([0; WINDOW]);
        window[..rest.len()].copy_from_slice(rest);
        window
    }
    let rest = text.as_bytes().get(at..)?;
    Some(rest.first_chunk().unwrap_or_else(|| padded(rest, spare)))
}

#[inline(never)]
fn read_decimal(value: &[u8; VALUE_WINDOW], column: &mut Column, row: usize) -> Option<usize> {
    let TypeKind::Decimal(precision, scale) = *column.kind() else { return None };
    let (number, len) = match value[0] {
        b'"' => in_quotes(value, leading_decimal(value, 1, precision, scale)),
        _ => leading_decimal(value, 0, precision, scale),
    }?;
    column.put_decimal(row, number);
    Some(len)
}

/// What was read from the second byte of `value` on, and its end, if there are quotes around just that.
#[inline(always)]
fn in_quotes<T>(value: &[u8], read: Option<(T, usize)>) -> Option<(T, usize)> {
    let (read, end) = read?;
    (value[0] == b'"' && value.get(end) == Some(&b'"')).then_some((read, end + 1))
}
