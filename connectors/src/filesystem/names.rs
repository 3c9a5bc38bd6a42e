//! The names of files: which are hidden, which a sink wrote, and in what order they are read.

use std::ffi::OsStr;
use std::path::Path;

use itertools::Itertools;
use uuid::Uuid;

use crate::format::Author;

/// The extension of a sink's files that start with a header.
pub(super) const WITH_HEADER: &str = "csv";

/// Whether a scan passes over a file or folder of this name, as Flink's and Hadoop's do.
pub(super) fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])
}

/// What all the files of one run of a sink are named after. A later run's sorts later.
pub(super) fn new_run() -> Uuid {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    // A version 7 UUID whose first twelve random bits count the fraction of the millisecond.
    let mut bits: [u8; 10] = rand::random();
    bits[..2].copy_from_slice(&((now.subsec_micros() % 1000 * 4) as u16).to_be_bytes());
    uuid::Builder::from_unix_timestamp_millis(now.as_millis() as u64, &bits).into_uuid()
}

/// The name of a writer's file. Those of one writer sort in the order of `number`.
pub(super) fn part_name(run: Uuid, writer: usize, number: u64, extensions: &[&str]) -> String {
    std::iter::once(&*format!("part-{run}-{writer}-{number:08}")).chain(extensions.iter().copied()).join(".")
}

/// Who made the file, going by its name. Flink's sinks name theirs as [`part_name`] does.
pub(super) fn author(path: &Path) -> Author {
    let by_sink = || {
        let mut pieces = path.file_name()?.to_str()?.strip_prefix("part-")?.split('.');
        let (run, numbers) = pieces.next()?.split_at_checked(uuid::fmt::Hyphenated::LENGTH)?;
        Uuid::try_parse(run).ok().filter(|_| numbers.starts_with('-'))?;
        Some(Author::Sink { wrote_header: pieces.contains(&WITH_HEADER) })
    };
    by_sink().unwrap_or(Author::Anyone)
}

/// Sorts by name. Where the names differ in nothing but numbers, those are compared by value, so that
/// `binlog.9` comes before `binlog.10`.
pub(super) fn sort_by_name<T>(items: &mut [T], name: impl Fn(&T) -> &OsStr) {
    let runs = |item: &T| {
        let runs = name(item).as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(<[u8]>::to_vec).collect::<Vec<_>>()
    };
    let is_number = |run: &[u8]| run[0].is_ascii_digit();
    items.sort_by(|a, b| name(a).cmp(name(b)));
    let skeletons = items
        .iter()
        .map(|item| runs(item).into_iter().map(|run| (!is_number(&run)).then_some(run)).collect_vec());
    if skeletons.into_iter().all_equal() {
        let value = |run: Vec<u8>| run.into_iter().skip_while(|digit| *digit == b'0').collect_vec();
        items.sort_by_cached_key(|item| {
            runs(item)
                .into_iter()
                .filter(|run| is_number(run))
                .map(value)
                .map(|digits| (digits.len(), digits))
                .collect_vec()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted<const N: usize>(mut names: [&str; N]) -> [&str; N] {
        sort_by_name(&mut names, |name| OsStr::new(*name));
        names
    }

    #[test]
    fn numbers_count_only_among_names_of_one_pattern() {
        assert_eq!(sorted(["log.10", "log.9", "log.011"]), ["log.9", "log.10", "log.011"]);
        assert_eq!(sorted(["01h9", "01h10x", "01g"]), ["01g", "01h10x", "01h9"]);
    }

    #[test]
    fn a_sinks_files_are_known_by_name() {
        let author_of = |name: &str| author(Path::new(name));
        assert_eq!(author_of(&part_name(new_run(), 1, 2, &["gz"])), Author::Sink { wrote_header: false });
        assert_eq!(
            author_of(&part_name(new_run(), 1, 2, &["csv", "gz"])),
            Author::Sink { wrote_header: true }
        );
        assert_eq!(author_of("part-00000-4a4a897b-8c6d-4f06-802c-dab5166ff40c-c000.csv"), Author::Anyone);
    }
}
