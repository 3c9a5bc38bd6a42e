//! A query's result as a table: its changes so far, applied.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use tamias_table_api::RowKind;
use tamias_table_api::internal::ShellOptions;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::text::printable;

const NULL: &str = "<NULL>";

const ELLIPSIS: &str = "...";

pub(crate) type Cells = Arc<[Option<String>]>;

pub(crate) struct Table {
    names: Vec<String>,
    /// The widths of the columns. They only grow, so that the table does not jitter.
    widths: Vec<usize>,
    options: ShellOptions,
    /// The rows, each under a number that gives its place in the order.
    rows: BTreeMap<u64, Cells>,
    next_number: u64,
    /// The numbers of each row's copies, if the result has retractions.
    numbers: Option<HashMap<Cells, VecDeque<u64>>>,
    /// The place of the row that a `-U` has just taken, for its `+U`.
    vacated: Option<u64>,
    /// The rows that have left to make room.
    pub(crate) evicted: usize,
}

impl Table {
    pub(crate) fn new(names: Vec<String>, updates: bool, options: ShellOptions) -> Self {
        let names = names.iter().map(|name| printable(name, false)).collect_vec();
        let widths = names.iter().map(|name| name.width()).collect();
        let numbers = updates.then(HashMap::new);
        Self {
            names,
            widths,
            options,
            rows: BTreeMap::new(),
            next_number: 0,
            numbers,
            vacated: None,
            evicted: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn columns(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = &Cells> {
        self.rows.values()
    }

    pub(crate) fn apply(&mut self, kind: RowKind, cells: Cells) {
        let vacated = self.vacated.take();
        if kind.is_retraction() {
            match self.forget(&cells) {
                Some(number) => self.vacated = self.rows.remove(&number).map(|_| number),
                None => self.evicted = self.evicted.saturating_sub(1),
            }
            return;
        }
        for (width, cell) in self.widths.iter_mut().zip(&*cells) {
            *width = spelled(cell).width().min(self.options.max_column_width.max(NULL.len())).max(*width);
        }
        // The new row of an update takes the place of the old one.
        let number = match vacated {
            Some(number) if kind == RowKind::UpdateAfter => number,
            _ => self.next_number,
        };
        self.next_number += 1;
        if let Some(numbers) = &mut self.numbers {
            numbers.entry(cells.clone()).or_default().push_back(number);
        }
        self.rows.insert(number, cells);
        if self.len() > self.options.max_rows
            && let Some((_, oldest)) = self.rows.first_key_value()
        {
            let number = self.forget(&oldest.clone());
            self.rows.remove(&number.or(self.rows.keys().next().copied()).unwrap_or_default());
            self.evicted += 1;
        }
    }

    /// Flink's tableau of some of the rows, from a column on.
    pub(crate) fn lines(&self, rows: Range<usize>, first_column: usize) -> Vec<String> {
        let widths = &self.widths[first_column..];
        let line = |cells: Vec<String>| {
            format!(
                "| {} |",
                cells
                    .iter()
                    .skip(first_column)
                    .zip(widths)
                    .map(|(cell, width)| fitted(cell, *width))
                    .join(" | ")
            )
        };
        let border = format!("+{}+", widths.iter().map(|width| "-".repeat(width + 2)).join("+"));
        // A long table is mostly looked at near one of its ends.
        let shown = match rows.start < self.len() / 2 {
            true => self.rows.values().skip(rows.start).take(rows.len()).collect_vec(),
            false => self
                .rows
                .values()
                .rev()
                .skip(self.len() - rows.end)
                .take(rows.len())
                .collect_vec()
                .into_iter()
                .rev()
                .collect(),
        };
        let body = shown.into_iter().map(|cells| line(cells.iter().map(spelled).collect()));
        [border.clone(), line(self.names.clone()), border.clone()]
            .into_iter()
            .chain(body)
            .chain([border])
            .collect()
    }

    /// Takes the number of a copy of the row out of the index.
    fn forget(&mut self, cells: &Cells) -> Option<u64> {
        let numbers = self.numbers.as_mut()?;
        let copies = numbers.get_mut(cells)?;
        let number = copies.pop_front();
        if copies.is_empty() {
            numbers.remove(cells);
        }
        number
    }
}

/// The start of `text` that is at most `width` columns wide.
pub(crate) fn clipped(text: &str, width: usize) -> String {
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).collect()
}

fn spelled(cell: &Option<String>) -> String {
    printable(cell.as_deref().unwrap_or(NULL), false)
}

fn fitted(text: &str, width: usize) -> String {
    let text = if text.width() > width {
        clipped(text, width.saturating_sub(ELLIPSIS.len())) + ELLIPSIS
    } else {
        text.to_owned()
    };
    " ".repeat(width.saturating_sub(text.width())) + &text
}
