//! Reading files. Each is one split, and a reader takes its files one after another, in name order.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringViewArray, TimestampMillisecondArray, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use hashbrown::HashSet;
use itertools::Itertools;
use tamias_runtime::connector::{
    JobContext, PartitionFilter, ScanProgress, ScanRequest, SourceEvent, SourceReader, SplitId, TableSource,
};
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangeBatch, ChangelogMode, Error, ErrorKind, Result};

use super::listing::{Listed, has_wildcard, list};
use super::partition::Partitioning;
use super::position::{Cursor, Next, Position};
use super::resume::resume;
use super::{FileTable, compression, names};
use crate::format::{Author, DecodeRequest, FileReader, cannot_read};
use crate::pattern::WholeMatch;

const MONITOR_INTERVAL: ConfigOption<Duration> = ConfigOption {
    key: "source.monitor-interval",
    default: None,
    parse: |text| parse::duration_or_disabled(text)?.ok_or_else(|| "a duration above zero".to_owned()),
    doc: "How often to look for new files. With it, the table has no end.",
};
const PATH_PATTERN: ConfigOption<WholeMatch> = ConfigOption {
    key: "source.path.regex-pattern",
    default: None,
    parse: WholeMatch::new,
    doc: "Reads only the files whose whole absolute path matches this regular expression.",
};
const REPORT_STATISTICS: ConfigOption<()> = ConfigOption {
    key: "source.report-statistics",
    default: Some("ALL"),
    parse: |text| parse::one_of(text, &[("ALL", ()), ("NONE", ())]),
    doc: "Whether Flink's optimiser gets row counts. It has no effect, because no plan here depends on them.",
};

const FILE_PATH: &str = "file.path";
const FILE_NAME: &str = "file.name";
const FILE_SIZE: &str = "file.size";
const FILE_MODIFIED: &str = "file.modification-time";

pub(super) struct SourceOptions {
    pub(super) monitor_interval: Option<Duration>,
    path_pattern: Option<WholeMatch>,
}

impl SourceOptions {
    pub(super) fn new(options: &OptionReader<'_>) -> Result<Self> {
        options.get(&REPORT_STATISTICS)?;
        Ok(Self {
            monitor_interval: options.get_optional(&MONITOR_INTERVAL)?,
            path_pattern: options.get_optional(&PATH_PATTERN)?,
        })
    }

    /// Fails if the table is only some of its folder's files: it would not see new ones, and an overwrite
    /// would delete the others.
    pub(super) fn check_writable(&self, table: &str) -> Result<()> {
        if self.path_pattern.is_none() {
            return Ok(());
        }
        let key = PATH_PATTERN.key;
        Err(Error::invalid_option(format!("cannot write to table `{table}`: `{key}` picks only some files"))
            .help("write to a table without that option"))
    }
}

pub(super) struct FileSource(pub(super) Arc<FileTable>);

impl TableSource for FileSource {
    fn is_bounded(&self) -> bool {
        self.0.source.monitor_interval.is_none()
    }

    fn changelog_mode(&self) -> ChangelogMode {
        self.0.format.changelog_mode()
    }

    fn readable_metadata(&self) -> Vec<Field> {
        let own = [
            (FILE_PATH, TypeKind::STRING),
            (FILE_NAME, TypeKind::STRING),
            (FILE_SIZE, TypeKind::BigInt),
            (FILE_MODIFIED, TypeKind::TimestampLtz(3)),
        ];
        own.into_iter()
            .map(|(key, kind)| Field::new(key, kind.not_null()))
            .chain(self.0.format.readable_metadata())
            .collect()
    }

    fn supports_projection(&self) -> bool {
        true
    }

    fn selection(&self) -> Option<String> {
        self.0.format.selection()
    }

    fn can_resume(&self) -> bool {
        true
    }

    /// Changes must apply in order. And while a folder is watched, a reader that gets no file would hold
    /// event time back.
    fn parallelism(&self) -> Option<usize> {
        (!self.changelog_mode().is_insert_only() || !self.is_bounded()).then_some(1)
    }

    fn open(&self, scan: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        let (table, mut seen) = (&self.0, HashSet::new());
        let scanner = Arc::new(Scanner::new(table.clone(), scan, job));
        let mut splits = match scanner.discover(&mut seen)? {
            Some(splits) => splits,
            // As in Flink, such a table is there before its first partition is.
            None if !table.partitioning.keys.is_empty()
                || (has_wildcard(&table.path) && !self.is_bounded()) =>
            {
                tracing::warn!("table `{}` has no files at `{}`", table.name, table.path.display());
                Vec::new()
            }
            None => {
                let what = if has_wildcard(&table.path) { "matches no file" } else { "does not exist" };
                let message =
                    format!("cannot read table `{}`: `{}` {what}", table.name, table.path.display());
                return Err(Error::new(ErrorKind::Io, message));
            }
        };
        if let Some(positions) = &scan.positions {
            splits = resume(table, splits, positions, &mut seen, job.lineage)?;
        }
        if let Some(first) = splits.first() {
            scanner.warn_of_undeclared_key(&first.file);
        }
        let mut monitor = table.source.monitor_interval.map(|interval| Monitor {
            interval: interval.as_millis() as i64,
            last_look: job.clock.now(),
            seen,
        });
        let progress = job.progress.add_scan(splits.iter().map(|split| split.file.size).sum());
        let shares = balance(splits, self.parallelism().unwrap_or(scan.parallelism));
        // What parallelism is left over goes to decoding each file, which keeps its order.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads =
            self.parallelism().map_or(scan.parallelism, |_| table.parallelism).min(cores) / shares.len();
        let readers = shares.into_iter().map(|found| {
            let (scanner, monitor) = (scanner.clone(), monitor.take());
            Box::new(FilesReader {
                scanner,
                threads,
                found,
                queue: VecDeque::new(),
                next_id: 0,
                current: None,
                gauge: Gauge { progress: progress.clone(), file: None, reported: 0 },
                finished: Vec::new(),
                monitor,
            }) as _
        });
        Ok(readers.collect())
    }
}

/// Shares the files out among up to `readers`, largest first to whoever has least. Each share keeps its order.
fn balance(splits: Vec<Split>, readers: usize) -> Vec<Vec<Split>> {
    let mut loads = vec![0; readers.min(splits.len()).max(1)];
    let mut owners = vec![0; splits.len()];
    for index in (0..splits.len()).sorted_by_key(|&index| std::cmp::Reverse(splits[index].file.size)) {
        owners[index] = loads.iter().position_min().unwrap_or(0);
        loads[owners[index]] += splits[index].file.size + 1;
    }
    let mut shares: Vec<Vec<Split>> = loads.iter().map(|_| Vec::new()).collect();
    splits.into_iter().zip(owners).for_each(|(split, owner)| shares[owner].push(split));
    shares
}

/// A file to read.
pub(super) struct Split {
    pub(super) file: Listed,
    /// One row: the values of the partition keys.
    partition: RecordBatch,
    /// Where to start.
    pub(super) position: Position,
}

impl Split {
    pub(super) fn name(&self) -> String {
        self.file.path.display().to_string()
    }
}

/// What the readers of one scan share.
struct Scanner {
    table: Arc<FileTable>,
    job: JobContext,
    filter: Option<PartitionFilter>,
    request: DecodeRequest,
    schema: SchemaRef,
    /// Where each column of `schema` comes from.
    origins: Vec<Origin>,
}

enum Origin {
    Format(usize),
    PartitionKey(usize),
    File(fn(&Listed) -> ArrayRef),
}

impl Scanner {
    fn new(table: Arc<FileTable>, scan: &ScanRequest, job: &JobContext) -> Self {
        let (mut columns, mut metadata, mut origins) = (Vec::new(), Vec::new(), Vec::new());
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
                FILE_PATH => Origin::File(|file| {
                    Arc::new(StringViewArray::from_iter_values([file.path.to_string_lossy()]))
                }),
                FILE_NAME => Origin::File(|file| {
                    Arc::new(StringViewArray::from_iter_values([file
                        .path
                        .file_name()
                        .unwrap_or_default()
                        .to_string_lossy()]))
                }),
                FILE_SIZE => {
                    Origin::File(|file| Arc::new(Int64Array::from_value(file.size.cast_signed(), 1)))
                }
                FILE_MODIFIED => Origin::File(|file| {
                    Arc::new(TimestampMillisecondArray::from_value(file.modified, 1).with_timezone("UTC"))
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
        };
        Self {
            table,
            job: job.clone(),
            filter: scan.partition_filter.clone(),
            request,
            schema: scan.schema(),
            origins,
        }
    }

    /// The files to read that are not among those `seen`, or `None` if the path leads nowhere.
    fn discover(&self, seen: &mut HashSet<PathBuf>) -> Result<Option<Vec<Split>>> {
        let Some(listed) = list(&self.table.path)? else { return Ok(None) };
        let mut files = Vec::new();
        for file in listed.into_iter().filter(|file| !seen.contains(&file.path)) {
            let pattern = self.table.source.path_pattern.as_ref();
            // A watched file that is still empty has most likely just been created.
            let is_ready = file.size > 0 || self.table.source.monitor_interval.is_none();
            if is_ready
                && pattern.map_or(Ok(true), |pattern| pattern.matches(&file.path.to_string_lossy()))?
            {
                files.push(file);
            }
        }
        seen.extend(files.iter().map(|file| file.path.clone()));
        let partitions = self.table.partitioning.parse(files.iter().map(|file| file.path.as_path()))?;
        let keeps = self
            .filter
            .as_ref()
            .filter(|_| !files.is_empty())
            .map(|filter| filter.keeps(&partitions))
            .transpose()?;
        let keeps: Option<Vec<_>> = keeps.map(|keeps| keeps.iter().collect());
        let kept = files
            .into_iter()
            .enumerate()
            .filter(|(row, _)| keeps.as_ref().is_none_or(|keeps| keeps[*row] == Some(true)));
        let split = |(row, file): (usize, Listed)| Split {
            position: Position::start(&file),
            file,
            partition: partitions.slice(row, 1),
        };
        Ok(Some(kept.map(split).collect()))
    }

    /// A text file does not say which columns it holds, so one that it lacks would be NULL without a word.
    fn warn_of_undeclared_key(&self, file: &Listed) {
        let FileTable { name, path, format, .. } = &*self.table;
        let within = file.path.strip_prefix(path).unwrap_or(&file.path);
        let column = self.request.columns.iter().find(|column| is_named_by_folder(within, &column.name));
        if let Some(Field { name: column, .. }) = column.filter(|_| !format.is_container()) {
            tracing::warn!(
                "table `{name}` reads `{column}` from its files, and not from the names of their folders; \
                 for that, add PARTITIONED BY ({column})"
            );
        }
    }

    fn open(
        &self,
        file: &Listed,
        threads: usize,
        is_muted: Arc<AtomicBool>,
        gauge: &mut Gauge,
    ) -> Result<Box<dyn FileReader>> {
        let origin = format!("`{}`", file.path.display());
        let input = File::open(&file.path).and_then(|opened| {
            gauge.file = opened.try_clone().ok();
            compression::open(opened, &file.path)
        });
        let input = input.map_err(|cause| cannot_read(&origin, &cause))?;
        let (author, rejects) = (names::author(&file.path), self.job.rejects.muted_by(is_muted));
        let request = DecodeRequest { author, rejects, ..self.request.clone() };
        let reader = self.table.format.reader_on(threads, input, &origin, &request)?;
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
    fn complete(&self, batch: &ChangeBatch, split: &Split) -> Result<ChangeBatch> {
        let repeat = |value: &ArrayRef| take(value, &UInt32Array::from_value(0, batch.len()), None);
        let columns = self.origins.iter().map(|origin| match origin {
            Origin::Format(index) => Ok(batch.rows().column(*index).clone()),
            Origin::PartitionKey(index) => repeat(split.partition.column(*index)),
            Origin::File(value) => repeat(&value(&split.file)),
        });
        batch.with_columns(self.schema.clone(), columns.try_collect()?)
    }
}

/// Whether `file` lies in a folder `column=...`.
fn is_named_by_folder(file: &Path, column: &str) -> bool {
    Partitioning::pairs_in(file.parent().unwrap_or(file)).any(|(key, _)| key.eq_ignore_ascii_case(column))
}

struct FilesReader {
    scanner: Arc<Scanner>,
    /// How many may decode a file.
    threads: usize,
    /// Files that have not been announced yet.
    found: Vec<Split>,
    queue: VecDeque<(SplitId, Split)>,
    next_id: usize,
    /// The reader of the file at the front of the queue.
    current: Option<Cursor>,
    gauge: Gauge,
    /// The names and positions of the files that have ended since the last checkpoint.
    finished: Vec<(String, String)>,
    monitor: Option<Monitor>,
}

/// Tells the job how many bytes a reader has taken from its files, whatever decodes them.
struct Gauge {
    progress: ScanProgress,
    /// A second handle on the open file, which shares its offset.
    file: Option<File>,
    reported: u64,
}

impl Gauge {
    fn update(&mut self) {
        let offset = self.file.as_mut().and_then(|file| file.stream_position().ok()).unwrap_or(0);
        self.progress.advance(offset.saturating_sub(self.reported));
        self.reported = self.reported.max(offset);
    }

    fn finish(&mut self, size: u64) {
        self.progress.advance(size.saturating_sub(self.reported));
        (self.file, self.reported) = (None, 0);
    }
}

struct Monitor {
    interval: i64,
    last_look: i64,
    seen: HashSet<PathBuf>,
}

impl FilesReader {
    fn announce(&mut self) -> SourceEvent {
        let splits = self.found.drain(..).map(|split| {
            let (id, name) = (SplitId(self.next_id), split.name());
            self.next_id += 1;
            self.queue.push_back((id, split));
            (id, name)
        });
        SourceEvent::SplitsAdded(splits.collect())
    }

    fn watch(&mut self, timeout: Duration) -> Result<SourceEvent> {
        let Some(monitor) = &mut self.monitor else { return Ok(SourceEvent::Finished) };
        let now = self.scanner.job.clock.now();
        if let Ok(wait @ 1..) = u64::try_from(monitor.last_look.saturating_add(monitor.interval.max(1)) - now)
        {
            std::thread::sleep(timeout.min(Duration::from_millis(wait)));
            return Ok(SourceEvent::Pending);
        }
        monitor.last_look = now;
        self.found = self.scanner.discover(&mut monitor.seen)?.unwrap_or_default();
        Ok(if self.found.is_empty() { SourceEvent::Pending } else { self.announce() })
    }
}

impl SourceReader for FilesReader {
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent> {
        if !self.found.is_empty() {
            return Ok(self.announce());
        }
        let Some(&(id, ref split)) = self.queue.front() else { return self.watch(timeout) };
        let cursor = match &mut self.current {
            Some(cursor) => cursor,
            None => self.current.insert(Cursor::new(split.position, |flag| {
                self.scanner.open(&split.file, self.threads, flag, &mut self.gauge)
            })?),
        };
        loop {
            match cursor.next(&split.file.path)? {
                Next::Rows(batch) if batch.is_empty() => self.scanner.job.cancel.check()?,
                Next::Rows(batch) => {
                    self.gauge.update();
                    return Ok(SourceEvent::Rows(id, self.scanner.complete(&batch, split)?));
                }
                Next::Skipping => return Ok(SourceEvent::Pending),
                Next::End => break,
            }
        }
        self.finished.push((split.name(), Position::done(&split.file).text()));
        self.gauge.finish(split.file.size);
        self.current = None;
        self.queue.pop_front();
        Ok(SourceEvent::SplitFinished(id))
    }

    fn positions(&mut self) -> Result<Vec<(String, String)>> {
        let current = self.queue.front().zip(self.current.as_ref());
        Ok(self
            .finished
            .drain(..)
            .chain(current.map(|((_, split), cursor)| (split.name(), cursor.position.text())))
            .collect())
    }
}
