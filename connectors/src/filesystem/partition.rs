//! Partitions: folders named `key=value`, one level for each key.
//!
//! A folder's name always starts with its key and has every separator escaped, so no value can lead out
//! of the table's folder.

use std::fmt::Write;
use std::path::Path;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::partition;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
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

pub(super) const DEFAULT_NAME: ConfigOption<String> = ConfigOption {
    key: "partition.default-name",
    default: Some("__DEFAULT_PARTITION__"),
    parse: parse::string,
    doc: "The value in the folder's name where the partition column is NULL or empty.",
};

/// A table's partition keys, of which there may be none.
pub(super) struct Partitioning {
    /// The key columns, in the order of `PARTITIONED BY`.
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
        self.group(rows.project(&self.indices)?.columns(), rows.num_rows())
    }

    /// As [`split`](Self::split), given just the keys of `len` rows.
    fn group(&self, keys: &[ArrayRef], len: usize) -> Result<Vec<(String, UInt32Array)>> {
        // Neighbouring rows mostly share their folder, so it is spelled once for each run of them.
        let runs = if keys.is_empty() {
            Vec::from_iter((len > 0).then_some(0..len))
        } else {
            partition(keys)?.ranges()
        };
        let keys = self.keys.iter().zip(keys);
        let keys = keys.map(|(key, array)| Ok((key, array, render::java_scalar(array, &key.ty.kind)?)));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut groups = IndexMap::<String, Vec<u32>, hashbrown::DefaultHashBuilder>::default();
        let mut folder = String::new();
        let mut value = String::new();
        for run in runs {
            let row = run.start;
            let rows = run.start as u32..run.end as u32;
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
                Some(group) => group.extend(rows),
                None => _ = groups.insert(folder.clone(), rows.collect()),
            }
        }
        Ok(groups.into_iter().map(|(folder, rows)| (folder, rows.into())).collect())
    }

    /// The text that the names in `folder` give for `key`.
    pub(super) fn value_in(folder: &Path, key: &str) -> Option<String> {
        Self::pairs_in(folder).find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The key and the value of each `key=value` in `folder`, from the inside out.
    pub(super) fn pairs_in(folder: &Path) -> impl Iterator<Item = (String, String)> {
        let unescape =
            |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into);
        folder.iter().rev().filter_map(move |name| {
            let (name, value) = name.to_str()?.split_once('=')?;
            Some((unescape(name), unescape(value)))
        })
    }

    /// The folder that a writer gives the partition that `folder` lies in, if its names give a value for
    /// every key. So `month=01` is `month=1`, if the key is a number.
    pub(super) fn folder_of(&self, folder: &Path) -> Result<Option<String>> {
        self.folder_for(|key| Self::value_in(folder, &key.name))
    }

    /// The folder of the one partition that `PARTITION (..)` names, if it names every key.
    pub(super) fn static_folder(&self, values: &[(String, String)]) -> Result<Option<String>> {
        self.folder_for(|key| {
            let (_, text) = values.iter().find(|(name, _)| *name == key.name)?;
            Some(if key.ty.kind.is_binary() { STANDARD.encode(text) } else { text.clone() })
        })
    }

    fn folder_for(&self, text_of: impl Fn(&Field) -> Option<String>) -> Result<Option<String>> {
        let mut table = Column::table(&self.keys);
        for column in &mut table.children {
            if !text_of(&column.field).is_some_and(|text| self.put(column, 0, &text)) {
                return Ok(None);
            }
        }
        Ok(self.group(&table.finish_fields(1)?, 1)?.pop().map(|(folder, _)| folder))
    }

    /// Puts the value that a folder's name gives, and says whether the key has such a value.
    fn put(&self, column: &mut Column, row: usize, text: &str) -> bool {
        let is_string = column.kind().is_string();
        let nowhere = Buffer::default();
        match text == self.default_name || (text.is_empty() && !is_string) {
            true => {
                column.field.ty.nullable
                    || (is_string && self.spelling.put(column, row, "", &nowhere).is_ok())
            }
            false => self.spelling.put(column, row, text, &nowhere).is_ok(),
        }
    }

    /// The partition of each of `files`, as a row of the keys.
    pub(super) fn parse<'a>(&self, files: impl ExactSizeIterator<Item = &'a Path>) -> Result<RecordBatch> {
        let mut table = Column::table(&self.keys);
        let len = files.len();
        for (row, file) in files.enumerate() {
            for column in &mut table.children {
                let key = column.field.clone();
                let shown = file.display();
                let text = Self::value_in(file.parent().unwrap_or(file), &key.name).ok_or_else(|| {
                    Error::bad_data(format!(
                        "`{shown}` is in no folder `{}=...`, which its partition needs",
                        key.name
                    ))
                    .help("move the file, or hide it by starting its name with `_`")
                })?;
                if !self.put(column, row, &text) {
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
