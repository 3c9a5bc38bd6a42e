//! Results on standard output.

use std::io::Write;
use std::iter::once;

use clap::ValueEnum;
use serde_json::json;
use tamias_table_api::internal::ShellOptions;
use tamias_table_api::types::Field;
use tamias_table_api::{Error, JobClient, Result, ResultKind, Row, RowKind, TableResult};

use crate::screen::{Stream, WholeLines};
use crate::table::Table;
use crate::text::counted;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// Flink's tableau
    Table,
    /// A line of JSON for the columns, and one for each change
    Jsonl,
    /// A header and a line for each row, after an `op` column if the result updates
    Csv,
}

/// How results are printed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Output {
    pub(crate) format: Format,
    /// Whether a query's changes are applied to a table, which is printed at their end.
    pub(crate) is_final: bool,
}

impl Output {
    /// A result that only says `OK` prints nothing.
    pub(crate) fn print(self, result: TableResult, options: ShellOptions) -> Result<()> {
        let is_bounded = result.job_client().is_some_and(JobClient::is_bounded);
        self.print_result(result, is_bounded, options)
    }

    /// As [`print`](Self::print), for a result whose job may run elsewhere.
    pub(crate) fn print_result(
        self,
        result: TableResult,
        is_bounded: bool,
        options: ShellOptions,
    ) -> Result<()> {
        if self.is_final && result.is_query() {
            if !is_bounded {
                return Err(Error::invalid_query("--final needs a query whose input ends").help(
                    "give each of its tables an end, by an option of its connector; or leave --final out",
                ));
            }
            if self.format == Format::Table || !result.changelog_mode().is_insert_only() {
                return self.format.print_final(result, options);
            }
        }
        self.format.print_changes(result)
    }
}

impl Format {
    fn print_changes(self, result: TableResult) -> Result<()> {
        let shows_kinds = !result.changelog_mode().is_insert_only();
        match self {
            _ if result.kind() == ResultKind::Success => Ok(()),
            Self::Table => result.print_to(&mut WholeLines::new(Stream::Output)),
            Self::Jsonl => {
                print_lines(json_header(result.schema()), result, |row| json_row(row.kind(), row.texts()))
            }
            Self::Csv => {
                let header = csv_header(shows_kinds, result.schema());
                print_lines(header, result, |row| {
                    csv_line(shows_kinds.then_some(row.kind().short_string()), row.texts())
                })
            }
        }
    }

    fn print_final(self, result: TableResult, mut options: ShellOptions) -> Result<()> {
        let fields = result.schema().to_vec();
        let names = fields.iter().map(|field| field.name.clone()).collect();
        options.max_rows = usize::MAX;
        let mut table = Table::new(names, !result.changelog_mode().is_insert_only(), options);
        for row in result.rows() {
            let row = row?;
            table.apply(row.kind(), row.texts().collect());
        }
        let rows = table.rows().map(|cells| cells.iter().cloned());
        let mut lines: Box<dyn Iterator<Item = String>> = match self {
            Self::Table if table.len() == 0 => Box::new(once("Empty set".to_owned())),
            Self::Table => {
                let count = format!("{} in set", counted(table.len(), "row"));
                Box::new(table.lines(0..table.len(), 0).into_iter().chain([count]))
            }
            Self::Jsonl => {
                Box::new(once(json_header(&fields)).chain(rows.map(|row| json_row(RowKind::Insert, row))))
            }
            Self::Csv => {
                Box::new(once(csv_header(false, &fields)).chain(rows.map(|row| csv_line(None, row))))
            }
        };
        let mut out = WholeLines::new(Stream::Output);
        lines.try_for_each(|line| writeln!(out, "{line}")).and_then(|()| out.flush()).map_err(write_failed)
    }
}

fn write_failed(cause: std::io::Error) -> Error {
    Error::io("cannot write the result", &cause)
}

fn print_lines(header: String, result: TableResult, line: impl Fn(&Row) -> String) -> Result<()> {
    let mut out = WholeLines::new(Stream::Output);
    let mut rows = result.rows();
    let mut print = |text: &str, flushes: bool| {
        let written = writeln!(out, "{text}").and_then(|()| if flushes { out.flush() } else { Ok(()) });
        written.map_err(write_failed)
    };
    print(&header, true)?;
    while let Some(row) = rows.next() {
        print(&line(&row?), rows.is_between_batches())?;
    }
    Ok(())
}

fn json_header(fields: &[Field]) -> String {
    json!({ "columns": fields.iter().map(|field| json!({ "name": field.name, "type": field.ty.to_string() })).collect::<Vec<_>>() }).to_string()
}

fn json_row(kind: RowKind, values: impl Iterator<Item = Option<String>>) -> String {
    json!({ "op": kind.short_string(), "values": values.collect::<Vec<_>>() }).to_string()
}

fn csv_header(shows_kinds: bool, fields: &[Field]) -> String {
    csv_line(shows_kinds.then_some("op"), fields.iter().map(|field| Some(field.name.clone())))
}

/// RFC 4180. NULL is an empty cell, and the empty string a quoted one.
fn csv_line(kind: Option<&str>, values: impl Iterator<Item = Option<String>>) -> String {
    let cell = |value: Option<String>| match value {
        Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        other => other.unwrap_or_default(),
    };
    kind.map(str::to_owned).into_iter().chain(values.map(cell)).collect::<Vec<_>>().join(",")
}
