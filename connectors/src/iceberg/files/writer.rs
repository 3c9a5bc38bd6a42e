//! Writing a table's files.
//!
//! A file is put together in memory or in a temporary file, and then put whole. Nothing reads it until a snapshot names it.

use std::io::Seek;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use iceberg::spec::{NestedFieldRef, PrimitiveType, Schema};
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use tamias_runtime::{Error, ErrorKind, Result, record_batch};
use tempfile::SpooledTempFile;

use super::deletes::{RowSet, position_delete_fields};
use super::metrics::add_metrics;
use crate::iceberg::model::data_file::{Content, DataFile, Entry};
use crate::iceberg::model::partition::{Partition, TypedSpec};
use crate::iceberg::model::types::arrow_schema;
use crate::iceberg::options::write::{Metrics, WriteOptions};
use crate::iceberg::stores::in_parallel;
use crate::iceberg::table::Table;

/// A file moves from memory to the disk at this size.
const LARGEST_IN_MEMORY: usize = 4 << 20;
/// Finished files are put together, once there are so many of them or of their bytes.
const MOST_WAITING_FILES: usize = 64;
const MOST_WAITING_BYTES: i64 = 8 << 20;
/// A file is ended at this part of the target size, which is too much for a compaction to call it small.
const FULL: f64 = 0.85;
/// The bytes of a text that its bounds keep.
const BOUND_LENGTH: usize = 64;
const POSITIONS_IN_BATCH: usize = 4096;

/// Writes files of one kind, one at a time. When it is dropped, it deletes those that nobody has taken.
pub(crate) struct FileWriter {
    pub(crate) table: Table,
    options: WriteOptions,
    content: Content,
    fields: Schema,
    schema: SchemaRef,
    properties: WriterProperties,
    /// Where a large file waits.
    temporary_folder: PathBuf,
    open: Option<OpenFile>,
    /// The contents of the last few of `finished`, which have yet to be put.
    waiting: Vec<Mutex<SpooledTempFile>>,
    finished: Vec<DataFile>,
}

struct OpenFile {
    partition: Partition,
    writer: ArrowWriter<SpooledTempFile>,
}

impl FileWriter {
    /// For equality deletes, `fields` are the key.
    pub(crate) fn new(
        table: &Table,
        options: &WriteOptions,
        content: Content,
        fields: &[NestedFieldRef],
        temporary_folder: PathBuf,
    ) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(options.compression()?)
            .set_max_row_group_bytes(Some(options.row_group_size))
            .set_data_page_size_limit(options.page_size)
            // Readers find the files that position deletes are for by the bounds of their paths.
            .set_statistics_truncate_length((content != Content::PositionDeletes).then_some(BOUND_LENGTH));
        let own_fields = Schema::builder().with_fields(fields.iter().cloned()).build();
        Ok(Self {
            table: table.clone(),
            options: options.clone(),
            content,
            fields: own_fields.map_err(|cause| Error::bad_data(cause.message()))?,
            schema: arrow_schema(fields)?,
            properties: properties.build(),
            temporary_folder,
            open: None,
            waiting: Vec::new(),
            finished: Vec::new(),
        })
    }

    pub(crate) fn of_positions(
        table: &Table,
        options: &WriteOptions,
        temporary_folder: PathBuf,
    ) -> Result<Self> {
        Self::new(table, options, Content::PositionDeletes, &position_delete_fields(), temporary_folder)
    }

    /// Adds rows to the open file. If that is of another partition, or large enough, it is ended and another begun.
    pub(crate) fn write(&mut self, partition: &Partition, columns: &[ArrayRef]) -> Result<()> {
        self.table.cancel.check()?;
        let len = columns.first().map_or(0, Array::len);
        if len == 0 {
            return Ok(());
        }
        let mut with_nulls =
            self.schema.fields().iter().zip(columns).filter(|(_, column)| column.null_count() > 0);
        if let Some((field, _)) = with_nulls.find(|(field, _)| !field.is_nullable()) {
            let message = format!(
                "`{}` is NULL in a row, but the Iceberg table `{}` requires it",
                field.name(),
                self.table.name
            );
            return Err(Error::bad_data(message).help("declare the column NOT NULL, or leave such rows out"));
        }
        let rows: RecordBatch = record_batch(self.schema.clone(), columns.to_vec(), len)?;
        if self.open.as_ref().is_some_and(|open| open.partition != *partition) || self.is_full()? {
            self.end_file()?;
        }
        let open = match self.open.take() {
            Some(open) => open,
            None => self.begin_file(partition)?,
        };
        self.open.insert(open).writer.write(&rows).map_err(|cause| self.cannot_write(&cause))
    }

    /// Writes the position deletes of some data files, in a file for each partition.
    pub(crate) fn write_positions<'a>(
        &mut self,
        deleted: impl Iterator<Item = (&'a Entry, &'a RowSet)>,
    ) -> Result<()> {
        for (data, rows) in deleted.sorted_by_key(|(data, _)| (&data.file.partition, &data.file.path)) {
            for positions in &rows.positions().chunks(POSITIONS_IN_BATCH) {
                let positions = Int64Array::from_iter_values(positions.map(|position| position as i64));
                let paths =
                    StringArray::from_iter_values(std::iter::repeat_n(&data.file.path, positions.len()));
                self.write(&data.file.partition, &[Arc::new(paths), Arc::new(positions)])?;
            }
        }
        Ok(())
    }

    /// Ends the open file, and hands over all that has been written since the last call.
    pub(crate) fn take(&mut self) -> Result<Vec<Arc<DataFile>>> {
        self.end_file()?;
        self.put_waiting()?;
        Ok(self.finished.drain(..).map(Arc::new).collect())
    }

    /// The size of an open row group is only an estimate, and often twice too high. So that is ended first, to see.
    fn is_full(&mut self) -> Result<bool> {
        let target = self.options.target_file_size;
        let Some(OpenFile { writer, .. }) = &mut self.open else { return Ok(false) };
        if writer.bytes_written() + writer.in_progress_size() < target {
            return Ok(false);
        }
        let size = writer.flush().map(|()| writer.bytes_written());
        Ok(size.map_err(|cause| self.cannot_write(&cause))? as f64 >= target as f64 * FULL)
    }

    fn begin_file(&self, partition: &Partition) -> Result<OpenFile> {
        let content = tempfile::spooled_tempfile_in(LARGEST_IN_MEMORY, &self.temporary_folder);
        let options =
            ArrowWriterOptions::new().with_skip_arrow_metadata(true).with_properties(self.properties.clone());
        let writer = ArrowWriter::try_new_with_options(content, self.schema.clone(), options);
        Ok(OpenFile {
            partition: partition.clone(),
            writer: writer.map_err(|cause| self.cannot_write(&cause))?,
        })
    }

    fn end_file(&mut self) -> Result<()> {
        let Some(OpenFile { partition, mut writer }) = self.open.take() else { return Ok(()) };
        let footer = writer.finish().map_err(|cause| self.cannot_write(&cause))?;
        let state = &self.table.state;
        let folder = TypedSpec::of(&state.metadata, partition.spec_id)?.folder(&partition);
        let suffix = if self.content == Content::Data { "" } else { "-deletes" };
        let first_offset = |group: &parquet::file::metadata::RowGroupMetaData| {
            Some(group.columns().first()?.byte_range().0 as i64)
        };
        let mut file = DataFile {
            content: self.content,
            path: format!("{}/{folder}{}{suffix}.parquet", state.folder_for("data"), uuid::Uuid::new_v4()),
            format: "PARQUET".to_owned(),
            partition,
            rows: footer.file_metadata().num_rows(),
            size: writer.bytes_written() as i64,
            split_offsets: footer.row_groups().iter().filter_map(first_offset).collect(),
            ..DataFile::default()
        };
        if self.content == Content::EqualityDeletes {
            file.equality_ids = self.fields.as_struct().fields().iter().map(|field| field.id).collect();
        }
        add_metrics(&mut file, footer.row_groups(), |id| self.describe(id));
        self.waiting.push(Mutex::new(std::mem::replace(writer.inner_mut(), SpooledTempFile::new(0))));
        self.finished.push(file);

        let waiting_bytes: i64 = self.waiting_files().iter().map(|file| file.size).sum();
        if self.waiting.len() >= MOST_WAITING_FILES || waiting_bytes >= MOST_WAITING_BYTES {
            self.put_waiting()?;
        }
        Ok(())
    }

    fn describe(&self, id: i32) -> Option<(PrimitiveType, Metrics)> {
        let ty = self.fields.field_by_id(id)?.field_type.as_primitive_type()?.clone();
        match self.content {
            Content::PositionDeletes => Some((ty, Metrics::Bounds)),
            _ => Some((ty, self.options.metrics(self.fields.name_by_field_id(id)?))),
        }
    }

    fn waiting_files(&self) -> &[DataFile] {
        &self.finished[self.finished.len() - self.waiting.len()..]
    }

    fn put_waiting(&mut self) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        self.table.keep_keys_fresh()?;
        let files = self.waiting_files().iter().zip(&self.waiting).collect_vec();
        let state = &self.table.state;
        in_parallel(&files, |(file, content)| {
            let mut content = content.lock();
            content.rewind().map_err(|cause| Error::io("cannot read a temporary file", &cause))?;
            state.locate(&file.path)?.put(&mut *content)
        })?;
        self.waiting.clear();
        Ok(())
    }

    fn cannot_write(&self, cause: &ParquetError) -> Error {
        let message = format!("cannot write a file of `{}`: {cause}", self.table.name);
        match cause {
            ParquetError::External(cause) if cause.is::<std::io::Error>() => {
                Error::new(ErrorKind::Io, message).help(format!(
                    "a large file is put together in `{}`, which `io.tmp.dirs` chooses",
                    self.temporary_folder.display()
                ))
            }
            _ => Error::bad_data(message),
        }
    }
}

impl Drop for FileWriter {
    fn drop(&mut self) {
        if !self.finished.is_empty() {
            self.table.state.discard(self.finished.iter().map(|file| &file.path));
        }
    }
}
