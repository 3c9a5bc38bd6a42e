//! Partitions: folders named `key=value`, one level for each key.
//!
//! A folder's name always starts with its key and has every separator escaped, so no value can lead out
//! of the table's folder.

use std::fmt::Write;
use std::path::Path;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use tamias_runtime::connector::TableContext;
use tamias_runtime::options::{ConfigOption, parse};
use tamias_runtime::types::{Field, arrow_schema};
use tamias_runtime::{Error, Result, record_batch};

use super::names::is_hidden;
use crate::format::column::Column;
use crate::format::problem::excerpt;
use crate::format::value::{Spelling, render};

const DEFAULT_NAME: ConfigOption<String> = ConfigOption {
    key: "partition.default-name",
    default: Some("__DEFAULT_PARTITION__"),
    parse: parse::string,
    doc: "The value in the folder's name where the partition column is NULL or empty.",
};

/// A table's partition keys, of which there may be none.
pub(super) struct Partitioning {
    /// In the order of `PARTITIONED BY`.
    pub(super) keys: Vec<Field>,
    /// The index of each key among the table's columns.
    indices: Vec<usize>,
    default_name: String,
    spelling: Spelling,
}

impl Partitioning {
    pub(super) fn new(table: &TableContext<'_>) -> Result<Self> {
        let index = |key: &String| {
            let index = table.columns.iter().position(|column| column.name == *key);
            let index = index.ok_or_else(|| {
                Error::invalid_query(format!("the partition key `{key}` is no physical column"))
            })?;
            let column = &table.columns[index];
            match column.ty.kind.is_nested() {
                true => Err(Error::invalid_query(format!(
                    "a folder cannot be named after the partition key {column}"
                ))),
                false if is_hidden(key.as_ref()) => Err(Error::invalid_query(format!(
                    "the folders of the partition key `{key}` would be hidden"
                ))
                .help("give it a name that starts with neither `_` nor `.`")),
                false => Ok(index),
            }
        };
        let indices = table.partition_keys.iter().map(index).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            keys: indices.iter().map(|&index| table.columns[index].clone()).collect(),
            indices,
            default_name: table.options.get(&DEFAULT_NAME)?,
            spelling: Spelling { time_zone: Some(table.time_zone), ..Spelling::default() },
        })
    }

    /// The indices of the columns that files hold, for a table of `width` columns.
    pub(super) fn stored_indices(&self, width: usize) -> Vec<usize> {
        (0..width).filter(|index| !self.indices.contains(index)).collect()
    }

    /// The folders that `rows` belong in, each with its rows in order.
    pub(super) fn split(&self, rows: &RecordBatch) -> Result<Vec<(String, UInt32Array)>> {
        let keys = self.keys.iter().zip(&self.indices).map(|(key, &index)| {
            Ok((key, rows.column(index), render::java_scalar(rows.column(index), &key.ty.kind)?))
        });
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut groups = IndexMap::<String, Vec<u32>, hashbrown::DefaultHashBuilder>::default();
        let (mut folder, mut value) = (String::new(), String::new());
        for row in 0..rows.num_rows() {
            folder.clear();
            for (key, array, render) in &keys {
                value.clear();
                if array.is_valid(row) {
                    render(&mut value, row);
                }
                folder.extend((!folder.is_empty()).then_some('/'));
                write_escaped(&mut folder, &key.name);
                folder.push('=');
                write_escaped(&mut folder, if value.is_empty() { &self.default_name } else { &value });
            }
            match groups.get_mut(&folder) {
                Some(group) => group.push(row as u32),
                None => _ = groups.insert(folder.clone(), vec![row as u32]),
            }
        }
        Ok(groups.into_iter().map(|(folder, rows)| (folder, rows.into())).collect())
    }

    /// The text that the names in `folder` give for `key`.
    pub(super) fn value_in(folder: &Path, key: &str) -> Option<String> {
        let unescape =
            |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into);
        folder.iter().rev().find_map(|name| {
            let (name, value) = name.to_str()?.split_once('=')?;
            (unescape(name) == key).then(|| unescape(value))
        })
    }

    /// The partition of each of `files`, as a row of the keys.
    pub(super) fn parse<'a>(&self, files: impl ExactSizeIterator<Item = &'a Path>) -> Result<RecordBatch> {
        let (mut table, len, nowhere) = (Column::table(&self.keys), files.len(), Buffer::default());
        for (row, file) in files.enumerate() {
            for column in &mut table.children {
                let (key, shown) = (column.field.clone(), file.display());
                let text = Self::value_in(file.parent().unwrap_or(file), &key.name).ok_or_else(|| {
                    Error::bad_data(format!(
                        "`{shown}` is in no folder `{}=...`, which its partition needs",
                        key.name
                    ))
                    .help("move the file, or hide it by starting its name with `_`")
                })?;
                let fits = match text == self.default_name || (text.is_empty() && !key.ty.kind.is_string()) {
                    true => {
                        key.ty.nullable
                            || (key.ty.kind.is_string()
                                && self.spelling.put(column, row, "", &nowhere).is_ok())
                    }
                    false => self.spelling.put(column, row, &text, &nowhere).is_ok(),
                };
                if !fits {
                    return Err(Error::bad_data(format!(
                        "`{shown}`: {} is no value of the partition key {key}",
                        excerpt(&text)
                    )));
                }
            }
        }
        record_batch(arrow_schema(&self.keys), table.finish_fields(len)?, len)
    }
}

/// Escapes what Hive and Flink do.
fn write_escaped(out: &mut String, text: &str) {
    for character in text.chars() {
        match character {
            '\0'..' '
            | '"'
            | '#'
            | '%'
            | '\''
            | '*'
            | '/'
            | ':'
            | '='
            | '?'
            | '\\'
            | '\x7f'
            | '{'
            | '}'
            | '['
            | ']'
            | '^' => {
                _ = write!(out, "%{:02X}", u32::from(character));
            }
            _ => out.push(character),
        }
    }
}
