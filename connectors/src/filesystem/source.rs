//! A table as a source: its options, and the sharing of its files among readers. Each file is one split, or in batch mode perhaps several.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tamias_runtime::connector::{JobContext, ScanRequest, SourceReader, Statistics, TableSource};
use tamias_runtime::internal::ScanRequestExt;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangelogMode, Error, ErrorKind, Result};

use super::listing::has_wildcard;
use super::monitor::FolderMonitor;
use super::reader::FilesReader;
use super::replay::files_until;
use super::resume::resume;
use super::scanner::{FILE_MODIFIED, FILE_NAME, FILE_PATH, FILE_SIZE, Scanner, SeenFiles, Split};
use super::{FileTable, statistics};
use crate::format::FilePart;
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
const REPORT_STATISTICS: ConfigOption<bool> = ConfigOption {
    key: "source.report-statistics",
    default: Some("ALL"),
    parse: |text| parse::one_of(text, &[("ALL", true), ("NONE", false)]),
    doc: "Whether jobs in batch mode are planned by the sizes of the files.",
};

pub(super) struct SourceOptions {
    pub(super) monitor_interval: Option<Duration>,
    pub(super) path_pattern: Option<WholeMatch>,
    reports_statistics: bool,
}

impl SourceOptions {
    pub(super) fn new(options: &OptionReader<'_>) -> Result<Self> {
        Ok(Self {
            reports_statistics: options.get(&REPORT_STATISTICS)?,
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

    fn can_replay(&self) -> bool {
        true
    }

    /// Changes must apply in order. And while a folder is watched, a reader that gets no file would hold
    /// event time back.
    fn parallelism(&self) -> Option<usize> {
        (!self.changelog_mode().is_insert_only() || !self.is_bounded()).then_some(1)
    }

    fn statistics(&self) -> Option<Statistics> {
        if self.0.source.reports_statistics && self.is_bounded() {
            statistics::estimate(&self.0)
        } else {
            None
        }
    }

    fn open(&self, scan: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        let table = &self.0;
        let mut seen = SeenFiles::new();
        let scanner = Arc::new(Scanner::new(table.clone(), scan, job)?);
        let storage = scanner.storage();
        let mut splits = match scanner.discover(&mut seen)? {
            Some(found) => found.splits,
            None => {
                let is_glob = has_wildcard(storage, &table.path)?;
                // As in Flink, a table is there before its first partition is. A bucket has no empty folder to watch.
                let may_fill = !self.is_bounded() && (is_glob || !storage.is_local());
                if table.partitioning.keys.is_empty() && !may_fill {
                    let what = if is_glob { "matches no file" } else { "does not exist" };
                    let message =
                        format!("cannot read table `{}`: `{}` {what}", table.name, table.path.display());
                    return Err(Error::new(ErrorKind::Io, message));
                }
                warn(format!("table `{}` has no files at `{}`", table.name, table.path.display()));
                Vec::new()
            }
        };
        if let Some(until) = &scan.replay_until {
            splits = files_until(table, storage, splits, until, scan.replay_scope(), &seen)?;
        }
        if let Some(positions) = &scan.positions {
            splits = resume(table, splits, positions, &mut seen, job)?;
        }
        if let Some(first) = splits.first() {
            scanner.warn_of_undeclared_key(&first.file);
        }
        if scan.may_divide_splits() && table.format.is_columnar() {
            splits = divide_large(splits, scan.parallelism);
        }
        let interval = table.source.monitor_interval.filter(|_| scan.replay_until.is_none());
        let mut monitor = interval.map(|interval| FolderMonitor::new(interval, job, seen));
        let progress = job.progress.add_scan(splits.iter().map(Split::bytes).sum());
        let shares = balance(splits, self.parallelism().unwrap_or(scan.parallelism));
        // What parallelism is left over goes to decoding each file, which keeps its order.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads =
            self.parallelism().map_or(scan.parallelism, |_| table.parallelism).min(cores) / shares.len();
        let readers = shares.into_iter().map(|found| {
            Box::new(FilesReader::new(scanner.clone(), found, threads, progress.clone(), monitor.take())) as _
        });
        Ok(readers.collect())
    }
}

/// Cuts each file that would be much of one reader's work into a part for each of the `readers`.
fn divide_large(splits: Vec<Split>, readers: usize) -> Vec<Split> {
    let bytes: u64 = splits.iter().map(|split| split.file.version.size).sum();
    let parts = |split: Split| {
        let count = if split.file.version.size > bytes / (4 * readers as u64) { readers } else { 1 };
        (0..count).map(move |index| Split { part: FilePart { index, count }, ..split.clone() })
    };
    splits.into_iter().flat_map(parts).collect()
}

/// Shares the files out among up to `readers`, largest first to whoever has least. Each share keeps its order.
fn balance(splits: Vec<Split>, readers: usize) -> Vec<Vec<Split>> {
    let mut loads = vec![0; readers.min(splits.len()).max(1)];
    let mut owners = vec![0; splits.len()];
    for index in (0..splits.len()).sorted_by_key(|&index| std::cmp::Reverse(splits[index].bytes())) {
        owners[index] = loads.iter().position_min().unwrap_or(0);
        loads[owners[index]] += splits[index].bytes() + 1;
    }
    let mut shares: Vec<Vec<Split>> = loads.iter().map(|_| Vec::new()).collect();
    for (split, owner) in splits.into_iter().zip(owners) {
        shares[owner].push(split);
    }
    shares
}
