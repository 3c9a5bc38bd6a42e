//! Estimates of a table's rows, from the sizes of its files and a look at a few of them.

use tamias_runtime::connector::Statistics;

use super::listing::{ListedFile, list};
use super::{FileTable, compression};
use crate::format::Input;

/// The most files that are opened.
const SAMPLED_FILES: usize = 8;

/// What a value is taken to need in a file that has to be decompressed before its rows can be counted.
const COMPRESSED_VALUE_BYTES: u64 = 4;

/// The statistics of `table`, unless it has no files with a size. A fault is left for its scan to report.
pub(super) fn estimate(table: &FileTable) -> Option<Statistics> {
    let mut files = list(table.location.storage(), &table.path).ok()??.files;
    let pattern = table.source.path_pattern.as_ref();
    // A pipe has no size, and must not be opened for a look.
    files.retain(|file| {
        file.version.size > 0
            && pattern.is_none_or(|pattern| pattern.matches(&file.plain_path()).unwrap_or(false))
    });
    let last = files.len().checked_sub(1)?;
    let samples = files.len().min(SAMPLED_FILES);

    let mut all = Statistics::new(0);
    let mut sampled_bytes = 0;
    for file in (0..samples).map(|sample| &files[sample * last / (samples - 1).max(1)]) {
        let own = of_file(table, file)?;
        sampled_bytes += file.version.size;
        all.rows = all.rows.saturating_add(own.rows);
        for (column, range) in own.ranges {
            let known = all.ranges.entry(column).or_insert(range.clone());
            *known = known.start().min(*range.start())..=known.end().max(*range.end());
        }
    }
    let bytes: u64 = files.iter().map(|file| file.version.size).sum();
    all.rows = (all.rows as f64 * bytes as f64 / sampled_bytes as f64) as u64;
    all.is_columnar = table.format.is_columnar();
    Some(all)
}

fn of_file(table: &FileTable, file: &ListedFile) -> Option<Statistics> {
    let object = table.open_file(table.location.storage(), &file.path).ok()?;
    let counted = match compression::open(object, &file.path).ok()? {
        Input::Stored(object) => table.format.statistics(object),
        Input::Stream(_) => None,
    };
    let row_bytes = COMPRESSED_VALUE_BYTES * table.columns.len().max(1) as u64;
    Some(counted.unwrap_or_else(|| Statistics::new(file.version.size / row_bytes)))
}
