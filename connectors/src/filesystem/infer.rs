//! The columns of a table that declares none: those of a few of its files, and the partition keys that its folders name.

use std::path::Path;

use itertools::Itertools;
use tamias_runtime::connector::{InferredSchema, TableContext};
use tamias_runtime::internal::storage::Storage;
use tamias_runtime::types::Field;
use tamias_runtime::{Error, ErrorKind, Result};

use super::listing::{ListedFile, list};
use super::partition::{DEFAULT_NAME, Partitioning};
use super::scanner::origin;
use super::source::SourceOptions;
use super::{FORMAT, PATH, compression, names};
use crate::format::cannot_read;
use crate::format::infer::guess::Guess;
use crate::format::infer::{SampleFile, from_files};
use crate::format::value::Spelling;
use crate::s3::{locate, storage_path};

/// The most files that are opened. They are the first, the last, and others at even steps between those.
const SAMPLED_FILES: usize = 10;

pub(super) fn infer_schema(table: &TableContext<'_>) -> Result<InferredSchema> {
    let options = &table.options;
    let path = storage_path(&options.get(&PATH)?)?;
    let location = locate(&path, table.config)?;
    let storage = location.storage();
    let format = options.get(&FORMAT)?;
    let pattern = SourceOptions::new(options)?.path_pattern;
    let mut files = Vec::new();
    let listing = list(storage, &path)?.unwrap_or_default();
    for file in listing.files {
        // A pipe has no size, and a look would use up its rows.
        if file.version.size > 0
            && pattern.as_ref().map_or(Ok(true), |pattern| pattern.matches(&file.plain_path()))?
        {
            files.push(file);
        }
    }
    let mut schema = from_files(&format, options, table.name, || open_some(storage, &path, &files))?;

    schema.partition_keys = match table.partition_keys {
        [] => keys_of_folders(&listing.root, &files),
        declared => declared.to_vec(),
    };
    let default_name = options.get(&DEFAULT_NAME)?;
    for key in &schema.partition_keys {
        if schema.columns.iter().all(|column| column.name != *key) {
            let values = files.iter().filter_map(|file| Partitioning::value_in(file.path.parent()?, key));
            let mut guess = Guess::default();
            for value in values.dedup().filter(|value| *value != default_name) {
                guess.add_cell(&value, &Spelling::default());
            }
            schema.columns.push(Field::new(key, guess.kind().nullable()));
        }
    }
    Ok(schema)
}

fn open_some(storage: &dyn Storage, path: &Path, files: &[ListedFile]) -> Result<Vec<SampleFile>> {
    let Some(last) = files.len().checked_sub(1) else {
        return Err(Error::new(
            ErrorKind::Io,
            format!("there is no file with any data at `{}`", path.display()),
        )
        .help("check `path`, or declare the table's columns"));
    };
    let count = files.len().min(SAMPLED_FILES);
    let open = |file: &ListedFile| {
        let origin = origin(file);
        let input = storage.get(&file.path).and_then(|object| compression::open(object, &file.path));
        let input = input.map_err(|cause| cannot_read(&origin, &cause))?;
        Ok(SampleFile { input, origin, author: names::author(&file.path) })
    };
    (0..count).map(|sample| open(&files[sample * last / (count - 1).max(1)])).collect()
}

/// The keys of the `key=value` folders within `root` that every one of `files` lies in, from the outside in.
fn keys_of_folders(root: &Path, files: &[ListedFile]) -> Vec<String> {
    let keys_of = |file: &ListedFile| {
        let folder = file.path.strip_prefix(root).ok().and_then(Path::parent).unwrap_or(Path::new(""));
        Partitioning::pairs_in(folder)
            .map(|(key, _)| key)
            .filter(|key| !key.is_empty())
            .unique()
            .collect_vec()
    };
    let shared = files.iter().map(keys_of).reduce(|mut shared, own| {
        shared.retain(|key| own.contains(key));
        shared
    });
    shared.unwrap_or_default().into_iter().rev().collect()
}
