//! Which files a scan that resumes has yet to read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
use tamias_runtime::Result;

use super::position::{Position, replaced};
use super::source::Split;
use super::{FileTable, names};

/// What is left of `splits` after `positions`. The files that were being read come first.
///
/// `seen` holds all that is listed, and gains the finished files that are not.
pub(super) fn resume(
    table: &FileTable,
    splits: Vec<Split>,
    positions: &BTreeMap<String, String>,
    seen: &mut HashSet<PathBuf>,
    lineage: u64,
) -> Result<Vec<Split>> {
    let parse = |(name, text)| Position::parse(text).map(|position| (Path::new(name), position));
    let positions: HashMap<&Path, Position> =
        positions.iter().map(|(name, text)| parse((name.as_str(), text.as_str()))).try_collect()?;
    let (name, is_bounded) = (&table.name, table.source.monitor_interval.is_none());
    // A file that has only been moved, with its folder say, has the name, the size and the time that it had.
    let mark = |path: &Path, position: &Position| {
        (path.file_name().map(ToOwned::to_owned), position.size, position.modified)
    };
    let gone = positions
        .iter()
        .filter(|(path, _)| !seen.contains(**path))
        .sorted_by_key(|(_, position)| position.progress());
    let mut gone: HashMap<_, _> =
        gone.map(|(path, position)| (mark(path, position), (*path, *position))).collect();
    let (mut begun, mut new, mut known) = (Vec::new(), Vec::new(), 0);
    for mut split in splits {
        let (path, size) = (&split.file.path, split.file.size);
        let moved = gone.remove(&mark(path, &split.position)).map(|(_, position)| position);
        let position = positions.get(Path::new(&split.name())).copied().or(moved);
        known += usize::from(position.is_some());
        match position {
            // A job that reads the table which it writes would not have seen these, had it gone on.
            None if is_bounded && names::is_from(path, lineage) => {}
            None => new.push(split),
            Some(position) if position.is_done && position.size != size => {
                tracing::warn!(
                    "table `{name}` does not read `{}` again, though it has changed",
                    path.display()
                );
            }
            Some(position) if position.is_done => {}
            Some(position) if position.size != size && table.format.is_container() => {
                return Err(replaced(path));
            }
            Some(position) => {
                split.position = position.of(&split.file);
                begun.push(split);
            }
        }
    }
    for (path, _) in gone.values().filter(|(_, position)| !position.is_done) {
        tracing::warn!("table `{name}` no longer has `{}`, of which it had read only a part", path.display());
    }
    if known == 0 && !positions.is_empty() && !new.is_empty() {
        tracing::warn!("table `{name}` has none of the files that it had, and reads all that it has now");
    }
    seen.extend(
        positions.iter().filter(|(_, position)| position.is_done).map(|(path, _)| path.to_path_buf()),
    );
    Ok(begun.into_iter().chain(new).collect())
}
