//! What the readers of one scan share: finding the files, opening each, and adding the columns of its place.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringViewArray, TimestampMillisecondArray, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use itertools::Itertools;
use tamias_runtime::connector::{JobContext, PartitionFilter, ScanRequest};
use tamias_runtime::internal::storage::{Location, Object, Storage};
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::internal::{RejectsExt, ScanRequestExt};
use tamias_runtime::types::Field;
use tamias_runtime::{ChangeBatch, Error, Result};

use super::listing::{FileVersion, ListedFile, list};
use super::partition::Partitioning;
use super::position::Position;
use super::replay::ReadUpTo;
use super::{FileTable, compression, names};
use crate::format::{Author, DecodeRequest, FilePart, FileReader, cannot_read};

pub(super) const FILE_PATH: &str = "file.path";
pub(super) const FILE_NAME: &str = "file.name";
pub(super) const FILE_SIZE: &str = "file.size";
pub(super) const FILE_MODIFIED: &str = "file.modification-time";

/// The files that a scan has found, by name. Each that has been read has the version that it had then.
pub(super) type SeenFiles = HashMap<String, Option<FileVersion>>;

/// A file to read.
#[derive(Clone)]
pub(super) struct Split {
    pub(super) file: ListedFile,
    /// The values of the file's partition keys, as one row.
    pub(super) partition: RecordBatch,
    /// Where to start.
    pub(super) position: Position,
    /// Where to stop, if not at its end.
    pub(super) end: Option<Position>,
    pub(super) part: FilePart,
}

impl Split {
    /// About how much of the file is this split's.
    pub(super) fn bytes(&self) -> u64 {
        self.file.version.size / self.part.count as u64
    }
}

/// What one look at a table has found.
#[derive(Default)]
pub(super) struct Found {
    pub(super) splits: Vec<Split>,
    /// The number of files that there are, new or not.
    pub(super) file_count: usize,
    /// The folders and files of which one changes when there is more to read, if that can be told.
    pub(super) watched: Vec<(PathBuf, FileVersion)>,
}

pub(super) struct Scanner {
    pub(super) table: Arc<FileTable>,
    pub(super) job: JobContext,
    /// The table's path, with the storage for this job.
    root: Location,
    filter: Option<PartitionFilter>,
    request: DecodeRequest,
    schema: SchemaRef,
    /// Where each column of `schema` comes from.
    origins: Vec<Origin>,
    /// The [turn](Position::turn) of the file that was opened last.
    last_turn: AtomicU64,
}

enum Origin {
    Format(usize),
    PartitionKey(usize),
    File(fn(&ListedFile) -> ArrayRef),
}

impl Scanner {
    pub(super) fn new(table: Arc<FileTable>, scan: &ScanRequest, job: &JobContext) -> Result<Self> {
        let mut columns = Vec::new();
        let mut metadata = Vec::new();
        let mut origins = Vec::new();
        for column in &scan.columns {
            origins.push(match table.partitioning.keys.iter().position(|key| key.name == column.name) {
                Some(key) => Origin::PartitionKey(key),
                None => {
                    columns.push(column.clone());
                    Origin::Format(columns.len() - 1)
                }
            });
        }
        for key in &scan.metadata {
            origins.push(match key.name.as_str() {
                FILE_PATH => {
                    Origin::File(|file| Arc::new(StringViewArray::from_iter_values([file.plain_path()])))
                }
                FILE_NAME => Origin::File(|file| {
                    Arc::new(StringViewArray::from_iter_values([file
                        .path
                        .file_name()
                        .unwrap_or_default()
                        .to_string_lossy()]))
                }),
                FILE_SIZE => {
                    Origin::File(|file| Arc::new(Int64Array::from_value(file.version.size.cast_signed(), 1)))
                }
                FILE_MODIFIED => Origin::File(|file| {
                    Arc::new(
                        TimestampMillisecondArray::from_value(file.version.modified, 1).with_timezone("UTC"),
                    )
                }),
                _ => {
                    metadata.push(key.clone());
                    Origin::Format(columns.len() + metadata.len() - 1)
                }
            });
        }
        let request = DecodeRequest {
            table: table.name.clone(),
            columns,
            metadata,
            author: Author::Anyone,
            batch_size: job.batch_size,
            rejects: job.rejects.clone(),
            retraction_needs: scan.retraction_needs().clone(),
            left_out: Default::default(),
            conditions: scan.conditions.clone(),
            part: FilePart::WHOLE,
        };
        let saved = scan.positions.iter().chain(&scan.replay_until).flat_map(|positions| positions.values());
        let last_turn = saved.filter_map(|text| Some(Position::parse(text).ok()?.turn)).max().unwrap_or(0);
        Ok(Self {
            last_turn: last_turn.into(),
            root: table.locate_for(job, &table.path)?,
            table,
            job: job.clone(),
            filter: scan.partition_filter.clone(),
            request,
            schema: scan.schema(),
            origins,
        })
    }

    pub(super) fn storage(&self) -> &dyn Storage {
        self.root.storage()
    }

    /// The files to read that are not among those `seen`, or `None` if the path leads nowhere.
    pub(super) fn discover(&self, seen: &mut SeenFiles) -> Result<Option<Found>> {
        let listed =
            list(self.storage(), &self.table.path).or_else(|error| self.job.cancel.check().and(Err(error)));
        let Some(listed) = listed? else { return Ok(None) };
        let mut files = Vec::new();
        let file_count = listed.files.len();
        let mut watched = listed.folders;
        for file in listed.files {
            if let Some(when_read) = seen.get_mut(&file.name()) {
                if when_read.take_if(|version| *version != file.version).is_some() {
                    self.warn_of(
                        &file,
                        "has changed since it was read, and is not read again; give new rows a new file",
                    );
                }
                continue;
            }
            let pattern = self.table.source.path_pattern.as_ref();
            // A watched file that is still empty has most likely just been created.
            let is_ready = file.version.size > 0 || self.table.source.monitor_interval.is_none();
            if !is_ready && !watched.is_empty() {
                watched.push((file.path.clone(), file.version));
            }
            if is_ready && pattern.map_or(Ok(true), |pattern| pattern.matches(&file.plain_path()))? {
                files.push(file);
            }
        }
        seen.extend(files.iter().map(|file| (file.name(), None)));
        let partitions = self.table.partitioning.parse(files.iter().map(|file| file.path.as_path()))?;
        let keeps = match &self.filter {
            Some(filter) if !files.is_empty() => Some(filter.keeps(&partitions)?),
            _ => None,
        };
        let keeps: Option<Vec<_>> = keeps.map(|keeps| keeps.iter().collect());
        let kept = files
            .into_iter()
            .enumerate()
            .filter(|(row, _)| keeps.as_ref().is_none_or(|keeps| keeps[*row] == Some(true)));
        let split = |(row, file): (usize, ListedFile)| Split {
            position: Position::default(),
            end: None,
            part: FilePart::WHOLE,
            file,
            partition: partitions.slice(row, 1),
        };
        Ok(Some(Found { splits: kept.map(split).collect(), file_count, watched }))
    }

    /// The `position` of a file that is being opened, with its turn.
    pub(super) fn with_turn(&self, mut position: Position) -> Position {
        if position.turn == 0 {
            position.turn = self.last_turn.fetch_add(1, Ordering::Relaxed) + 1;
        }
        position
    }

    /// Warns of each file once.
    pub(super) fn warn_of(&self, file: &ListedFile, text: &str) {
        self.job.rejects.warn_once(
            &format!("table `{}`: `{}`", self.table.name, file.name()),
            "change",
            text,
        );
    }

    /// A text file does not say which columns it holds, so one that it lacks would be NULL without a word.
    pub(super) fn warn_of_undeclared_key(&self, file: &ListedFile) {
        let FileTable { name, path, format, .. } = &*self.table;
        let within = file.path.strip_prefix(path).unwrap_or(&file.path);
        let column = self.request.columns.iter().find(|column| is_named_by_folder(within, &column.name));
        if !format.is_container()
            && let Some(Field { name: column, .. }) = column
        {
            warn(format!(
                "table `{name}` reads `{column}` from its files, and not from the names of their folders; \
                 for that, add PARTITIONED BY ({column})"
            ));
        }
    }

    /// The reader of a split, whose file is `opened`.
    pub(super) fn decode(
        &self,
        Split { file, part, end, .. }: &Split,
        opened: Arc<dyn Object>,
        threads: usize,
        is_muted: Arc<AtomicBool>,
    ) -> Result<Box<dyn FileReader>> {
        let origin = origin(file);
        let input = compression::open(opened, &file.path).map_err(|cause| cannot_read(&origin, &cause))?;
        let author = names::author(&file.path);
        let rejects = self.job.rejects.muted_by(is_muted);
        let request = DecodeRequest { author, rejects, part: *part, ..self.request.clone() };
        let format = &self.table.format;
        let reader = match end {
            Some(end) => Box::new(ReadUpTo::new(
                format.reader(input, &origin, &request)?,
                end,
                &self.table.name,
                &file.path,
            )),
            None => format.reader_on(threads, input, &origin, &request)?,
        };
        match reader.absent_columns().iter().find(|column| is_named_by_folder(&file.path, column)) {
            Some(column) => Err(Error::bad_data(format!(
                "{origin} has `{column}` only in the name of a folder"
            ))
            .help(format!(
                "add PARTITIONED BY ({column}) to table `{}`, to read it from there",
                self.table.name
            ))),
            None => Ok(reader),
        }
    }

    /// Adds the columns that come from where the file is, rather than from what it holds.
    pub(super) fn complete(&self, batch: &ChangeBatch, split: &Split) -> Result<ChangeBatch> {
        let repeat = |value: &ArrayRef| take(value, &UInt32Array::from_value(0, batch.len()), None);
        let columns = self.origins.iter().map(|origin| match origin {
            Origin::Format(index) => Ok(batch.rows().column(*index).clone()),
            Origin::PartitionKey(index) => repeat(split.partition.column(*index)),
            Origin::File(value) => repeat(&value(&split.file)),
        });
        batch.with_columns(self.schema.clone(), columns.try_collect()?)
    }
}

/// What errors call a file.
pub(super) fn origin(file: &ListedFile) -> String {
    format!("`{}`", file.path.display())
}

/// Whether `file` lies in a folder `column=...`.
fn is_named_by_folder(file: &Path, column: &str) -> bool {
    Partitioning::pairs_in(file.parent().unwrap_or(file)).any(|(key, _)| key.eq_ignore_ascii_case(column))
}
