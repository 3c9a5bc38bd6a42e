//! JSON values into columns, in one pass that the columns' types drive.
//!
//! A value that does not fit its column becomes NULL and leaves a [`Problem`] behind. Only bad syntax
//! stops the pass, because only the whole record tells what the problems mean.

use std::iter::once;

use arrow::datatypes::TimeUnit;
use indexmap::IndexMap;
use tamias_runtime::text::write_decimal;
use tamias_runtime::types::TypeKind;

use super::cursor::{Cursor, Syntax};
use super::keys::Keys;
use super::text::{write_compact, write_number};
use crate::format::column::Column;
use crate::format::problem::Problem;
use crate::format::value::{
    Invalid, Spelling, from_epoch, parse_base64, put_in_range, put_number, put_temporal,
};

/// What a decoder knows about the JSON of one column. It has the same children as the column.
pub(crate) struct Shape {
    pub(crate) children: Vec<Shape>,
    pub(crate) encoding: Option<Encoding>,
    keys: Keys,
    /// The children that are NOT NULL.
    required: Vec<usize>,
}

/// What the producer says that a value means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    /// A number of days since the epoch.
    Days,
    /// A number of units since the epoch or midnight.
    Epoch(TimeUnit),
    /// An unscaled decimal as big-endian bytes in Base64.
    Decimal { scale: i32 },
    /// An object with the `scale` and the `value` of such a decimal.
    VariableDecimal,
}

impl Shape {
    pub(crate) fn of(column: &Column) -> Self {
        let fields = || column.children.iter().map(|child| &child.field);
        Self {
            children: column.children.iter().map(Self::of).collect(),
            encoding: None,
            keys: Keys::new(fields().map(|field| field.name.as_str())),
            required: (0..)
                .zip(fields())
                .filter(|(_, field)| !field.ty.nullable)
                .map(|(index, _)| index)
                .collect(),
        }
    }

    /// Which child has this name.
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.keys.wanted(name)
    }
}

/// Reads values, and collects the problems of the record at hand.
pub(crate) struct ValueReader {
    pub(crate) problems: Vec<Problem>,
    spelling: Spelling,
    fail_on_missing_field: bool,
    /// Whether `1.50` reaches a string column as `1.5`, as it does through Flink's tree decoder.
    normalises_numbers: bool,
    scratch: String,
}

impl ValueReader {
    pub(crate) fn new(spelling: Spelling) -> Self {
        Self {
            problems: Vec::new(),
            spelling,
            fail_on_missing_field: false,
            normalises_numbers: false,
            scratch: String::new(),
        }
    }

    #[must_use]
    pub(crate) fn failing_on_missing_fields(self, fail_on_missing_field: bool) -> Self {
        Self { fail_on_missing_field, ..self }
    }

    #[must_use]
    pub(crate) fn normalising_numbers(self, normalises_numbers: bool) -> Self {
        Self { normalises_numbers, ..self }
    }

    /// Whether a timestamp that starts with its year means what it seems to.
    pub(crate) fn is_plainly_spelled(&self) -> bool {
        self.spelling.date_pattern.is_none()
    }

    /// Reads the object at the cursor into `row` of a column of rows.
    pub(crate) fn read_row(
        &mut self,
        cursor: &mut Cursor<'_>,
        shape: &mut Shape,
        column: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        let start = cursor.at;
        column.put_row(row);
        self.read_fields(cursor, shape, column, row)?;
        self.check_row(start, shape, column, row);
        Ok(())
    }

    /// Lays the members of the object at the cursor over the fields that `row` has so far.
    #[inline(always)]
    pub(crate) fn read_fields(
        &mut self,
        cursor: &mut Cursor<'_>,
        shape: &mut Shape,
        column: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        cursor.descend()?;
        let (mut key, earlier) = (None, self.problems.len());
        loop {
            key = shape.keys.next(cursor, key)?;
            let Some(index) = key else { break };
            let (Some(shape), Some(field)) = (shape.children.get_mut(index), column.children.get_mut(index))
            else {
                cursor.skip_value()?;
                continue;
            };
            if self.problems.len() > earlier && field.is_put(row) {
                self.forget_problems(earlier, field);
            }
            self.read_field(cursor, shape, field, row)?;
        }
        cursor.ascend();
        Ok(())
    }

    /// Reads the value at the cursor into `row` of any column, and names the column in its problems.
    #[inline(always)]
    pub(crate) fn read_field(
        &mut self,
        cursor: &mut Cursor<'_>,
        shape: &mut Shape,
        column: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        let known = self.problems.len();
        self.read(cursor, shape, column, row)?;
        if self.problems.len() > known {
            self.name_problems(known, column);
        }
        Ok(())
    }

    /// Notes the fields that `row` must have and lacks. Its object is at `at`.
    #[inline(always)]
    pub(crate) fn check_row(&mut self, at: usize, shape: &Shape, column: &Column, row: usize) {
        if self.fail_on_missing_field
            && let Some(field) = column.children.iter().find(|field| !field.is_put(row))
        {
            let problem = Problem::in_record(at, "the field is missing").within(&field.field.name);
            self.problems.push(problem.help("unset '{format}fail-on-missing-field' to read it as NULL"));
        }
        for field in shape.required.iter().map(|&index| &column.children[index]) {
            if field.is_null(row) {
                self.problems.push(Problem::null_in(&field.field, at));
            }
        }
    }

    /// The fast path: the usual pairs of token and type. Whatever it cannot take is read again.
    #[inline(always)]
    fn read(
        &mut self,
        cursor: &mut Cursor<'_>,
        shape: &mut Shape,
        column: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        let first = cursor.peek();
        let start = cursor.at;
        let outcome = match (first, column.kind()) {
            (b'n', _) => {
                column.put_null(row);
                return cursor.word(b"null");
            }
            (b'{', TypeKind::Row(_)) => return self.read_row(cursor, shape, column, row),
            (b'"', TypeKind::VarChar(_)) if shape.encoding.is_none() => {
                let value = cursor.string()?.value(&mut self.scratch);
                column.put_string(row, value, cursor.buffer());
                return Ok(());
            }
            (b'"', TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_)) => {
                put_temporal(column, row, cursor.string()?.value(&mut self.scratch), &self.spelling)
            }
            (
                b'-' | b'0'..=b'9',
                TypeKind::BigInt | TypeKind::Int | TypeKind::SmallInt | TypeKind::TinyInt,
            ) => match cursor.small_integer() {
                Some(value) => put_in_range(column, row, value),
                None => Err(Invalid::Malformed),
            },
            _ => Err(Invalid::Malformed),
        };
        if outcome.is_ok() {
            return Ok(());
        }
        cursor.at = start;
        self.read_any(cursor, shape, column, row)
    }

    /// The general path, which is right for every value but `null` and the object of a row.
    #[inline(never)]
    fn read_any(
        &mut self,
        cursor: &mut Cursor<'_>,
        shape: &mut Shape,
        column: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        let (first, start) = (cursor.peek(), cursor.at);
        let (text, outcome) = match (first, column.kind()) {
            (b'[', TypeKind::Array(_)) => return self.read_array(cursor, shape, column, row),
            (b'{', TypeKind::Map(..) | TypeKind::Multiset(_)) => {
                return self.read_map(cursor, shape, column, row);
            }
            (b'"', kind) => {
                let text = cursor.string()?.value(&mut self.scratch);
                match shape.encoding {
                    Some(Encoding::Decimal { scale }) if !kind.is_binary() => {
                        (text, put_unscaled(column, row, text, scale, cursor))
                    }
                    _ => (text, self.spelling.put(column, row, text, cursor.buffer())),
                }
            }
            _ => {
                cursor.skip_value()?;
                let text = cursor.since(start);
                (text, self.put_bare(text, shape.encoding, column, row, cursor))
            }
        };
        if let Err(invalid) = outcome {
            self.problems.push(invalid.problem(start, text, column.kind()));
            column.put_null(row);
        }
        Ok(())
    }

    /// Puts a value that has no quotes around it.
    fn put_bare(
        &mut self,
        text: &str,
        encoding: Option<Encoding>,
        column: &mut Column,
        row: usize,
        cursor: &Cursor<'_>,
    ) -> Result<(), Invalid> {
        let is_number = text.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        let is_nested = text.starts_with(['{', '[']);
        let kind = column.kind();
        let is_temporal = matches!(
            kind,
            TypeKind::Date | TypeKind::Time(_) | TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_)
        );
        let count = || text.parse::<i64>().map_err(|_| Invalid::Malformed);
        match encoding {
            Some(Encoding::Days) if is_temporal => {
                let seconds = count()?.checked_mul(86_400).ok_or(Invalid::OutOfRange)?;
                column.put_integer(row, from_epoch(seconds, TimeUnit::Second, kind)?);
            }
            Some(Encoding::Epoch(unit)) if is_temporal => {
                column.put_integer(row, from_epoch(count()?, unit, kind)?)
            }
            Some(Encoding::VariableDecimal) if is_nested && kind.is_numeric() => {
                let object: serde_json::Value = serde_json::from_str(text).map_err(|_| Invalid::Malformed)?;
                let scale = object["scale"].as_i64().and_then(|scale| i32::try_from(scale).ok());
                let (value, scale) = object["value"].as_str().zip(scale).ok_or(Invalid::Malformed)?;
                put_unscaled(column, row, value, scale, cursor)?;
            }
            _ if kind.is_string() && (is_nested || (is_number && self.normalises_numbers)) => {
                self.scratch.clear();
                match is_nested {
                    true => {
                        write_compact(&mut self.scratch, cursor.back_at(cursor.at - text.len()), cursor.at)
                    }
                    false => write_number(&mut self.scratch, text),
                }
                column.put_string(row, &self.scratch, cursor.buffer());
            }
            _ if kind.is_numeric() && is_number => put_number(column, row, text)?,
            _ if kind.is_binary() => return Err(Invalid::Malformed),
            _ => self.spelling.put(column, row, text, cursor.buffer())?,
        }
        Ok(())
    }

    fn read_array(
        &mut self,
        cursor: &mut Cursor<'_>,
        shape: &mut Shape,
        column: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        cursor.descend()?;
        let first = column.start_list(row);
        let mut end = first;
        while cursor.next_item(end == first, b']')? {
            // Ended early, so that the element is forgotten with the row if the record turns out broken.
            column.end_list(end + 1);
            self.read_element(cursor, &mut shape.children[0], &mut column.children[0], end)?;
            end += 1;
        }
        cursor.ascend();
        Ok(())
    }

    /// A repeated key keeps its first place and its last value.
    fn read_map(
        &mut self,
        cursor: &mut Cursor<'_>,
        shape: &mut Shape,
        column: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        cursor.descend()?;
        let mut members = IndexMap::with_hasher(hashbrown::DefaultHashBuilder::default());
        while cursor.next_item(members.is_empty(), b'}')? {
            members.insert(cursor.key()?.into_value(), cursor.at);
            cursor.skip_value()?;
        }
        let first = column.start_list(row);
        column.end_list(first + members.len());
        let (entries, shape) = (&mut column.children[0], &mut shape.children[0].children[1]);
        for (entry, (key, at)) in (first..).zip(members) {
            entries.put_row(entry);
            entries.children[0].put_string(entry, &key, cursor.buffer());
            self.read_element(&mut cursor.back_at(at), shape, &mut entries.children[1], entry)?;
        }
        cursor.ascend();
        Ok(())
    }

    fn read_element(
        &mut self,
        cursor: &mut Cursor<'_>,
        shape: &mut Shape,
        column: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        let start = cursor.at;
        self.read(cursor, shape, column, row)?;
        if !column.field.ty.nullable && column.is_null(row) {
            self.problems.push(Problem::null_in(&column.field, start));
        }
        Problem::abridge(&mut self.problems);
        Ok(())
    }

    #[cold]
    fn name_problems(&mut self, from: usize, field: &Column) {
        self.problems.iter_mut().skip(from).for_each(|problem| problem.enclose(&field.field.name));
    }

    /// A key has come again, so its earlier value does not matter.
    #[cold]
    fn forget_problems(&mut self, from: usize, field: &Column) {
        self.problems.extract_if(from.., |problem| problem.is_within(&field.field.name)).for_each(drop);
    }
}

fn put_unscaled(
    column: &mut Column,
    row: usize,
    base64: &str,
    scale: i32,
    cursor: &Cursor<'_>,
) -> Result<(), Invalid> {
    let bytes = parse_base64(base64)?;
    let (first, rest) = bytes.split_first().ok_or(Invalid::Malformed)?;
    let mut digits = once(i128::from(first.cast_signed())).chain(rest.iter().map(|&byte| byte.into()));
    let unscaled = digits
        .try_fold(0_i128, |sum, digit| sum.checked_mul(256)?.checked_add(digit))
        .ok_or(Invalid::OutOfRange)?;
    match (column.kind(), u8::try_from(scale)) {
        (kind, _) if kind.is_numeric() => {
            put_number(column, row, &format!("{unscaled}e{}", -i64::from(scale)))?
        }
        (kind, Ok(scale)) if kind.is_string() => {
            let mut text = String::new();
            write_decimal(&mut text, unscaled, scale);
            column.put_string(row, &text, cursor.buffer());
        }
        _ => return Err(Invalid::Malformed),
    }
    Ok(())
}
