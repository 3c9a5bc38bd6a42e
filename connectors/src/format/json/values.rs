//! JSON values into columns, in one pass that the columns' types drive.
//!
//! A value that does not fit its column becomes NULL and leaves a [`Problem`] behind. Only bad syntax
//! stops the pass, because only the whole record tells what the problems mean.

use arrow::buffer::Buffer;
use indexmap::IndexMap;
use tamias_runtime::types::TypeKind;

use super::cursor::{Cursor, Syntax};
use super::encoding::Encoding;
use super::shape::Shape;
use super::text::{write_compact, write_number};
use crate::format::block::{Block, Place};
use crate::format::column::Column;
use crate::format::problem::Problem;
use crate::format::value::{Invalid, Spelling, put_in_range, put_number, put_temporal};

/// Reads values, and collects the problems of the record at hand.
pub(crate) struct ValueReader {
    pub(crate) problems: Vec<Problem>,
    /// A field that an object had several keys for, all in other cases.
    pub(super) ambiguous_field: Option<String>,
    spelling: Spelling,
    fail_on_missing_field: bool,
    /// Whether `1.50` reaches a string column as `1.5`, as it does through Flink's tree decoder.
    normalises_numbers: bool,
    pub(super) scratch: String,
}

impl ValueReader {
    pub(crate) fn new(spelling: Spelling) -> Self {
        Self {
            problems: Vec::new(),
            ambiguous_field: None,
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

    pub(super) fn spelling(&self) -> &Spelling {
        &self.spelling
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
        let start = cursor.at;
        let earlier = self.problems.len();
        let mut key = None;
        let mut has_other_cases = false;
        loop {
            key = shape.keys.next(cursor, key)?;
            let Some(index) = key else { break };
            has_other_cases |= shape.keys.is_in_other_case(index);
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
        if has_other_cases {
            self.read_other_cases(&cursor.back_at(start), shape, column, row)?;
        }
        cursor.ascend();
        Ok(())
    }

    /// Reads the members whose keys are in another case than their fields. Only the whole object tells which count.
    #[inline(never)]
    fn read_other_cases(
        &mut self,
        object: &Cursor<'_>,
        shape: &mut Shape,
        column: &mut Column,
        row: usize,
    ) -> Result<(), Syntax> {
        let members = object.members()?;
        let fields = shape.names().fields_of(&members);
        let filled: hashbrown::HashSet<usize> = fields.iter().flatten().copied().collect();
        let mut meant = members.iter().filter_map(|member| shape.names().in_other_case(&member.key));
        if let Some(index) = meant.find(|index| !filled.contains(index)) {
            self.ambiguous_field = Some(column.children[index].field.name.clone());
        }
        for (member, index) in members.iter().zip(fields) {
            if let Some(index) = index.filter(|&index| column.children[index].field.name != member.key) {
                let mut value = object.back_at(member.at);
                self.read_field(&mut value, &mut shape.children[index], &mut column.children[index], row)?;
            }
        }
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
            (b'"', TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_)) if shape.encoding.is_none() => {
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
        let first = cursor.peek();
        let start = cursor.at;
        let (text, outcome) = match (first, column.kind()) {
            (b'[', TypeKind::Array(_)) => return self.read_array(cursor, shape, column, row),
            (b'{', TypeKind::Map(..) | TypeKind::Multiset(_)) => {
                return self.read_map(cursor, shape, column, row);
            }
            (b'"', _) if shape.encoding == Some(Encoding::Json) => {
                let text = cursor.string()?.into_value();
                let outcome = self.read_embedded(&text, cursor, shape, column, row);
                (cursor.since(start), outcome)
            }
            (b'"', _) => {
                let text = cursor.string()?.value(&mut self.scratch);
                let block = cursor.buffer();
                let declared = shape
                    .encoding
                    .and_then(|encoding| encoding.put_quoted(column, row, text, &self.spelling, block));
                (text, declared.unwrap_or_else(|| self.spelling.put(column, row, text, block)))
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
        let declared = encoding
            .and_then(|encoding| encoding.put_bare(column, row, text, &self.spelling, cursor.buffer()));
        if let Some(outcome) = declared {
            return outcome;
        }
        let is_number = text.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        let is_nested = text.starts_with(['{', '[']);
        match column.kind() {
            kind if kind.is_string() && (is_nested || (is_number && self.normalises_numbers)) => {
                self.scratch.clear();
                match is_nested {
                    true => {
                        write_compact(&mut self.scratch, cursor.back_at(cursor.at - text.len()), cursor.at)
                    }
                    false => write_number(&mut self.scratch, text),
                }
                column.put_string(row, &self.scratch, cursor.buffer());
            }
            kind if kind.is_numeric() && is_number => put_number(column, row, text)?,
            kind if kind.is_binary() => return Err(Invalid::Malformed),
            _ => self.spelling.put(column, row, text, cursor.buffer())?,
        }
        Ok(())
    }

    /// Reads the JSON that a string holds. A problem anywhere within it is one of the whole string.
    fn read_embedded(
        &mut self,
        json: &str,
        outer: &Cursor<'_>,
        shape: &mut Shape,
        column: &mut Column,
        row: usize,
    ) -> Result<(), Invalid> {
        let block = Block::new(Buffer::from(json.as_bytes()), true, "".into(), Place::START);
        let mut cursor = outer.within(&block);
        let known = self.problems.len();
        let is_read = self.read(&mut cursor, shape, column, row).is_ok() && self.problems.len() == known;
        self.problems.truncate(known);
        cursor.peek();
        if is_read && cursor.is_at_end() { Ok(()) } else { Err(Invalid::Malformed) }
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
        let entries = &mut column.children[0];
        let shape = &mut shape.children[0].children[1];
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
        for problem in self.problems.iter_mut().skip(from) {
            problem.enclose(&field.field.name);
        }
    }

    /// A key has come again, so its earlier value does not matter.
    #[cold]
    fn forget_problems(&mut self, from: usize, field: &Column) {
        self.problems.extract_if(from.., |problem| problem.is_within(&field.field.name)).for_each(drop);
    }
}
