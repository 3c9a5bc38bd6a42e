//! The `filesystem` connector: a table in a local file, a folder of files, or the files that a glob matches.

mod compression;
mod listing;
mod names;
mod partition;
mod sink;
mod source;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tamias_runtime::connector::{ConnectorFactory, TableContext, TableSink, TableSource};
use tamias_runtime::options::{ConfigOption, parse};
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use self::partition::Partitioning;
use self::sink::{FileSink, SinkOptions};
use self::source::{FileSource, SourceOptions};
use crate::format::{FileFormat, file_format};

const PATH: ConfigOption<String> = ConfigOption {
    key: "path",
    default: None,
    parse: |text| if text.is_empty() { Err("a path".to_owned()) } else { parse::string(text) },
    doc: "The file or folder, as a path or a `file:` URI. For reading, it may be a glob.",
};
const FORMAT: ConfigOption<String> = ConfigOption {
    key: "format",
    default: None,
    parse: parse::string,
    doc: "The format of the files, such as 'csv'.",
};

pub(crate) struct Filesystem;

impl ConnectorFactory for Filesystem {
    fn identifier(&self) -> &str {
        "filesystem"
    }

    fn create_source(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        Ok(Arc::new(FileSource(Arc::new(FileTable::new(table)?))))
    }

    fn create_sink(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSink>> {
        Ok(Arc::new(FileSink::new(FileTable::new(table)?)?))
    }
}

/// A table's definition, checked. One definition serves for reading and for writing.
struct FileTable {
    name: String,
    path: PathBuf,
    columns: Vec<Field>,
    partitioning: Partitioning,
    /// Holds the columns that are not partition keys.
    format: Arc<dyn FileFormat>,
    source: SourceOptions,
    sink: SinkOptions,
}

impl FileTable {
    fn new(table: &TableContext<'_>) -> Result<Self> {
        let options = &table.options;
        let (path, format) = (local_path(&options.get(&PATH)?)?, options.get(&FORMAT)?);
        let stored: Vec<Field> = table
            .columns
            .iter()
            .filter(|column| !table.partition_keys.contains(&column.name))
            .cloned()
            .collect();
        Ok(Self {
            name: table.name.to_owned(),
            path,
            columns: table.columns.to_vec(),
            partitioning: Partitioning::new(table)?,
            format: file_format(&format, options, &stored, table.time_zone)?,
            source: SourceOptions::new(options)?,
            sink: SinkOptions::new(options)?,
        })
    }
}

/// The absolute path that a path or a `file:` URI names. As in Flink, a URI is not percent-decoded.
/// As in a shell, a path that starts with the folder `~` lies in the home folder.
fn local_path(text: &str) -> Result<PathBuf> {
    let is_scheme =
        |scheme: &str| scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    let path = match (text.strip_prefix("file:"), text.split_once("://")) {
        (Some(rest), _) => rest
            .strip_prefix("//localhost/")
            .map(|rest| format!("/{rest}"))
            .unwrap_or_else(|| rest.strip_prefix("//").unwrap_or(rest).to_owned()),
        (None, Some((scheme, _))) if is_scheme(scheme) => {
            return Err(Error::unsupported(format!("the `{scheme}` file system"))
                .help("`path` must be a local file or folder"));
        }
        _ => text.to_owned(),
    };
    let path = match Path::new(&path).strip_prefix("~") {
        Ok(rest) => std::env::home_dir().map(|home| home.join(rest)).ok_or_else(|| {
            Error::invalid_option(format!("cannot resolve `{text}`: there is no home folder"))
                .help("give the whole path")
        })?,
        Err(_) => path.into(),
    };
    let path = std::path::absolute(&path)
        .map_err(|cause| Error::io(format_args!("cannot resolve `{text}`"), &cause))?;
    Ok(path.components().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_tilde_is_the_home_folder() {
        let (home, here) = (std::env::home_dir().unwrap(), std::env::current_dir().unwrap());
        assert_eq!(local_path("~/out"), Ok(home.join("out")));
        assert_eq!(local_path("~"), Ok(home));
        assert_eq!(local_path("./~/out"), Ok(here.join("~/out")));
        assert_eq!(local_path("~out"), Ok(here.join("~out")));
    }
}
