//! The `filesystem` connector: a table in a file, a folder of files, or the files that a glob matches, on a disk or in a bucket.

mod cluster;
mod compression;
mod infer;
mod listing;
mod monitor;
mod names;
mod partition;
mod position;
mod reader;
mod replay;
mod resume;
mod scanner;
mod sink;
mod source;
mod statistics;
mod tree;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tamias_runtime::Result;
use tamias_runtime::connector::{
    ClusterTable, ConnectorFactory, InferredSchema, JobContext, TableContext, TableSink, TableSource,
};
use tamias_runtime::internal::storage::{Location, Object, Storage};
use tamias_runtime::options::{ConfigOption, Options, parse};
use tamias_runtime::types::Field;

use self::partition::Partitioning;
use self::sink::{FileSink, SinkOptions};
use self::source::{FileSource, SourceOptions};
use crate::format::{FileFormat, file_format, pass_unknown_options};
use crate::s3::{locate, locate_for_job, storage_path};

const PATH: ConfigOption<String> = ConfigOption {
    key: "path",
    default: None,
    parse: |text| if text.is_empty() { Err("a path".to_owned()) } else { parse::string(text) },
    doc: "The file or folder, as a path, a `file:` URI or `s3://bucket/folder`. For reading, it may be a glob.",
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

    fn infer_schema(&self, table: &TableContext<'_>) -> Result<Option<InferredSchema>> {
        infer::infer_schema(table).map(Some)
    }

    fn translate(&self, table: &mut ClusterTable) -> Result<()> {
        cluster::translate(table)
    }
}

/// A table's definition, checked. One definition serves for reading and for writing.
struct FileTable {
    name: String,
    path: PathBuf,
    /// The same with its storage, for what is done outside a job.
    location: Location,
    /// The session's options, which say how a bucket is reached.
    session: Options,
    columns: Vec<Field>,
    partitioning: Partitioning,
    /// The format of the files, which hold the columns that are not partition keys.
    format: Arc<dyn FileFormat>,
    /// The job's parallelism. A scan that must keep its order has one reader, and uses this for its decoding threads.
    parallelism: usize,
    source: SourceOptions,
    sink: SinkOptions,
}

impl FileTable {
    fn new(table: &TableContext<'_>) -> Result<Self> {
        let options = &table.options;
        let path = storage_path(&options.get(&PATH)?)?;
        let format_name = options.get(&FORMAT)?;
        let stored: Vec<Field> = table
            .columns
            .iter()
            .filter(|column| !table.partition_keys.contains(&column.name))
            .cloned()
            .collect();
        let partitioning = Partitioning::new(table)?;
        let format = file_format(&format_name, options, &stored, table.time_zone)?;
        pass_unknown_options(&format_name, options)?;
        Ok(Self {
            name: table.name.to_owned(),
            location: locate(&path, table.config)?,
            session: table.config.clone(),
            path,
            columns: table.columns.to_vec(),
            partitioning,
            format,
            parallelism: table
                .config
                .text("parallelism.default")
                .and_then(|text| text.trim().parse().ok())
                .unwrap_or(1),
            source: SourceOptions::new(options)?,
            sink: SinkOptions::new(options)?,
        })
    }

    /// Where `path` is for a `job`, which waits for a store that is out.
    fn locate_for(&self, job: &JobContext, path: &Path) -> Result<Location> {
        locate_for_job(path, &self.session, &job.cancel)
    }

    /// Opens one of its files in the way that suits its format.
    fn open_file(&self, storage: &dyn Storage, path: &Path) -> io::Result<Arc<dyn Object>> {
        if self.format.is_columnar() { storage.get_from_end(path) } else { storage.get(path) }
    }
}
