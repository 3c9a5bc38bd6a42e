//! Cells into columns.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{Error, Result};

use super::CsvOptions;
use super::grid::Grid;
use super::layout::Layout;
use super::split::Cell;
use crate::format::Author;
use crate::format::block::Block;
use crate::format::column::Column;
use crate::format::problem::{Problem, excerpt};
use crate::format::value::{Invalid, integer_range, leading_decimal, leading_integer, plain_date, trim};

/// What various programs write for a missing value.
const NULL_WORDS: [&str; 9] = ["null", "\\N", "NA", "N/A", "#N/A", "NaN", "None", "nil", "-"];

/// Converts the cells that a scan uses, and collects the problems of the record at hand.
pub(super) struct CellReader {
    pub(super) table: Column,
    pub(super) problems: Vec<Problem>,
    options: Arc<CsvOptions>,
    author: Author,
    /// For each column of `table`, its index among all the columns of a file.
    sources: Vec<usize>,
    scratch: String,
}

/// The first records of a grid, and the row that the first of them is to be.
#[derive(Clone, Copy)]
struct GridRows<'a> {
    block: &'a Block,
    layout: &'a Layout,
    grid: &'a Grid,
    records: usize,
    first_row: usize,
}

/// What converting one cell needs.
struct Conversion<'a> {
    options: &'a CsvOptions,
    problems: &'a mut Vec<Problem>,
    block: &'a Buffer,
    at: usize,
}

impl CellReader {
    pub(super) fn new(options: Arc<CsvOptions>, columns: &[Field], author: Author) -> Result<Self> {
        let source = |column: &Field| {
            let index = options.columns.iter().position(|known| known.name == column.name);
            index.ok_or_else(|| Error::internal(format!("the table has no column {column}")))
        };
        let sources = columns.iter().map(source).collect::<Result<_>>()?;
        Ok(Self {
            table: Column::table(columns),
            problems: Vec::new(),
            options,
            author,
            sources,
            scratch: String::new(),
        })
    }

    /// Puts a record at `row`. The columns that it is too short for are NULL.
    #[inline]
    pub(super) fn read(&mut self, block: &Block, layout: &Layout, cells: &[Cell], row: usize) {
        self.table.put_row(row);
        for index in 0..self.sources.len() {
            let cell = cells.get(layout.cell_of[self.sources[index]]).copied();
            self.read_cell(block, layout, index, cell, row);
            let column = &self.table.children[index];
            if !column.field.ty.nullable && column.is_null(row) {
                let at = cell.or(cells.first().copied()).map_or(0, |cell| cell.start);
                self.problems.push(Problem::null_in(&column.field, at));
            }
        }
    }

    /// Puts the first `records` of `grid` from `first_row` on, a column at a time. It stops before one that has a problem, and
    /// returns how many it has put.
    pub(super) fn read_grid(
        &mut self,
        block: &Block,
        layout: &Layout,
        grid: &Grid,
        records: usize,
        first_row: usize,
    ) -> usize {
        let mut rows = GridRows { block, layout, grid, records, first_row };
        let text = block.text();
        let bytes = text.as_bytes();
        let spelling = &self.options.read.spelling;
        let has_plain_numbers = !spelling.is_local();
        let has_plain_dates = spelling.date_pattern.is_none();
        for index in 0..self.sources.len() {
            rows.records = match *self.table.children[index].kind() {
                TypeKind::Char(_) | TypeKind::VarChar(_) => {
                    self.read_column(rows, index, |column, row, cell| {
                        column.put_string(row, &text[cell], block.text_buffer());
                        Some(())
                    })
                }
                ref kind if kind.is_integer() => {
                    let range = integer_range(kind);
                    self.read_column(rows, index, |column, row, cell| {
                        let (value, end) = leading_integer(bytes, cell.start)?;
                        (end == cell.end && range.contains(&value)).then(|| column.put_integer(row, value))
                    })
                }
                TypeKind::Decimal(precision, scale) if has_plain_numbers => {
                    self.read_column(rows, index, |column, row, cell| {
                        let (value, end) = leading_decimal(bytes, cell.start, precision, scale)?;
                        (end == cell.end).then(|| column.put_decimal(row, value))
                    })
                }
                TypeKind::Date if has_plain_dates => self.read_column(rows, index, |column, row, cell| {
                    column.put_integer(row, plain_date(&bytes[cell])?);
                    Some(())
                }),
                _ => self.read_column(rows, index, |_, _, _| None),
            };
        }
        if rows.records < records {
            self.table.children.iter_mut().for_each(|column| column.truncate(first_row + rows.records));
            self.problems.clear();
        }
        (first_row..first_row + rows.records).for_each(|row| self.table.put_row(row));
        rows.records
    }

    /// Fills the column at `index`, and returns how many records have no problem in it. `put_usual` is tried first for a cell that
    /// has text, no escapes and cannot mean NULL.
    #[inline(never)]
    fn read_column(
        &mut self,
        GridRows { block, layout, grid, records, first_row }: GridRows<'_>,
        index: usize,
        put_usual: impl Fn(&mut Column, usize, Range<usize>) -> Option<()>,
    ) -> usize {
        let bytes = block.text().as_bytes();
        let position = layout.cell_of[self.sources[index]];
        if position >= layout.width {
            return if self.table.children[index].field.ty.nullable { records } else { 0 };
        }
        let null_len = self.options.null_literal.as_ref().map_or(0, String::len);
        for record in 0..records {
            let row = first_row + record;
            let cell = grid.cell(bytes, record, position);
            let len = cell.end - cell.start;
            let is_usual = len > 0 && len != null_len && !cell.has_escapes;
            if is_usual && put_usual(&mut self.table.children[index], row, cell.start..cell.end).is_some() {
                continue;
            }
            let known = self.problems.len();
            self.read_cell(block, layout, index, Some(cell), row);
            let column = &self.table.children[index];
            if self.problems.len() > known || (!column.field.ty.nullable && column.is_null(row)) {
                return record;
            }
        }
        records
    }

    /// The general path: puts a cell at `row` of the column at `index`.
    fn read_cell(&mut self, block: &Block, layout: &Layout, index: usize, cell: Option<Cell>, row: usize) {
        let Some(cell) = cell else { return };
        let column = &mut self.table.children[index];
        let options = &*self.options;
        let known = self.problems.len();
        let text = layout.dialect.value(block.text(), cell, &mut self.scratch);
        // A sink puts quotes around a value that could be taken for NULL, and never around NULL.
        let is_certain = cell.is_quoted && self.author != Author::Anyone;
        if is_certain || !options.means_null(cell, block.text(), text) {
            let mut conversion = Conversion {
                options,
                problems: &mut self.problems,
                block: block.text_buffer(),
                at: cell.start,
            };
            conversion.put_cell(column, &options.columns[self.sources[index]].ty.kind, row, text, is_certain);
        }
        for problem in &mut self.problems[known..] {
            problem.enclose(&column.field.name);
        }
    }
}

impl CsvOptions {
    /// Whether a cell of `block` is the null literal. `value` is its text once the escapes are undone.
    #[inline(always)]
    fn means_null(&self, cell: Cell, block: &str, value: &str) -> bool {
        let literal = self.null_literal.as_deref();
        let escape = match self.dialect.escape {
            Some(escape) if cell.has_escapes => escape,
            _ => return literal == Some(value),
        };
        let written = &block[cell.start..cell.end];
        match literal {
            // With MySQL's `\N` as the literal, `\\N` is a string.
            Some(literal) if literal.contains(escape) => literal == written,
            Some(literal) => literal == value,
            // Nothing but MySQL's NULL puts a backslash before an N.
            None => escape == '\\' && written == "\\N" && !cell.is_quoted,
        }
    }
}

impl Conversion<'_> {
    /// `declared` is the column's type before any fields were pruned. A NULL is left unput.
    #[inline(always)]
    fn put_cell(
        &mut self,
        column: &mut Column,
        declared: &TypeKind,
        row: usize,
        text: &str,
        is_certain: bool,
    ) {
        match declared {
            TypeKind::Array(_) | TypeKind::Row(_) => self.put_parts(column, declared, row, text),
            TypeKind::Binary(_) | TypeKind::VarBinary(_) if is_certain && text.is_empty() => {
                column.put_bytes(row, &[], self.block)
            }
            _ => self.put_scalar(column, row, text),
        }
    }

    #[inline(always)]
    fn put_scalar(&mut self, column: &mut Column, row: usize, text: &str) {
        if column.kind().is_string() {
            if !(text.is_empty() && self.options.empty_string_is_null) {
                column.put_string(row, text, self.block);
            }
        } else if !trim(text).is_empty()
            && let Err(invalid) = self.options.read.spelling.put(column, row, text, self.block)
            && !self.is_null_literal(trim(text))
        {
            self.note(invalid, text, column.kind());
        }
    }

    fn put_parts(&mut self, column: &mut Column, declared: &TypeKind, row: usize, text: &str) {
        let parts = text.split(self.options.element_delimiter);
        match declared {
            TypeKind::Row(_) if text.is_empty() => {}
            TypeKind::Row(fields) => {
                if parts.clone().count() != fields.len() {
                    let reason =
                        format!("{} does not have the {} fields of its ROW", excerpt(text), fields.len());
                    self.problems.push(
                        Problem::in_field(self.at, reason)
                            .help("'{format}array-element-delimiter' parts them"),
                    );
                }
                column.put_row(row);
                for (part, field) in parts.zip(fields.iter()) {
                    if let Some(child) =
                        column.children.iter_mut().find(|child| child.field.name == field.name)
                    {
                        self.put_part(child, row, part);
                    }
                }
            }
            _ => {
                let first = column.start_list(row);
                if text.is_empty() {
                    return;
                }
                for (element, part) in (first..).zip(parts) {
                    column.end_list(element + 1);
                    self.put_part(&mut column.children[0], element, part);
                    Problem::abridge(self.problems);
                }
            }
        }
    }

    fn put_part(&mut self, column: &mut Column, row: usize, text: &str) {
        let text = if self.options.dialect.trims_spaces { text.trim_ascii() } else { text };
        if !self.is_null_literal(text) {
            self.put_scalar(column, row, text);
        }
        if !column.field.ty.nullable && column.is_null(row) {
            self.problems.push(Problem::null_in(&column.field, self.at));
        }
    }

    #[cold]
    fn note(&mut self, invalid: Invalid, text: &str, kind: &TypeKind) {
        let problem = invalid.problem(self.at, text, kind);
        self.problems.push(match NULL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(trim(text))) {
            true => {
                problem.help(format!("if that means NULL, set '{{format}}null-literal' = '{}'", trim(text)))
            }
            false => problem,
        });
    }

    #[inline(always)]
    fn is_null_literal(&self, text: &str) -> bool {
        self.options.null_literal.as_ref().is_some_and(|literal| literal == text)
    }
}
