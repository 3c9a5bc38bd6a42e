//! Which files a scan that resumes has yet to read.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use hashbrown::HashMap;
use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::connector::JobContext;
use tamias_runtime::internal::RejectsExt;
use tamias_runtime::internal::warnings::warn;

use super::listing::{FileVersion, ListedFile};
use super::position::{Position, replaced};
use super::scanner::{SeenFiles, Split};
use super::{FileTable, names};

/// The positions of a checkpoint, for the files as they are now.
pub(super) struct SavedFiles {
    pub(super) by_name: HashMap<String, Position>,
    /// The files that are not listed, and that no listed one has been taken for.
    pub(super) gone: HashMap<Mark, (String, Position)>,
}

/// A file that has only been moved, with its folder say, has the name, the size and the time that it had.
type Mark = (Option<OsString>, FileVersion);

impl SavedFiles {
    /// `seen` holds all that is listed.
    pub(super) fn new(
        positions: &BTreeMap<String, String>,
        splits: &[Split],
        seen: &SeenFiles,
    ) -> Result<Self> {
        let parse =
            |(name, text): (&String, &String)| Position::parse(text).map(|position| (name.clone(), position));
        let mut by_name: HashMap<String, Position> = positions.iter().map(parse).try_collect()?;
        rename_lossy(&mut by_name, splits, seen);
        let gone = by_name.iter().filter(|(name, _)| !seen.contains_key(*name));
        let gone = gone
            .sorted_by_key(|(_, position)| position.progress())
            .map(|(name, position)| (mark(name, position.version()), (name.clone(), *position)))
            .collect();
        Ok(Self { by_name, gone })
    }

    /// How far a listed file has been read, under its name or an earlier one.
    pub(super) fn position_of(&mut self, file: &ListedFile) -> Option<Position> {
        let name = file.name();
        let moved = self.gone.remove(&mark(&name, file.version)).map(|(_, position)| position);
        self.by_name.get(&name).copied().or(moved)
    }
}

fn mark(name: &str, version: FileVersion) -> Mark {
    (Path::new(name).file_name().map(ToOwned::to_owned), version)
}

/// What is left of `splits` after `positions`. The files that were being read come first.
///
/// `seen` holds all that is listed, and learns which files are finished, listed or not.
pub(super) fn resume(
    table: &FileTable,
    splits: Vec<Split>,
    positions: &BTreeMap<String, String>,
    seen: &mut SeenFiles,
    job: &JobContext,
) -> Result<Vec<Split>> {
    let mut saved = SavedFiles::new(positions, &splits, seen)?;
    let place = format!("table `{}`", table.name);
    let is_bounded = table.source.monitor_interval.is_none();
    for (name, position) in saved.by_name.iter().filter(|(_, position)| position.is_done) {
        seen.entry(name.clone()).or_insert(Some(position.version()));
    }
    let mut begun = Vec::new();
    let mut new = Vec::new();
    let mut changed = Vec::new();
    let mut known = 0;
    for mut split in splits {
        let name = split.file.name();
        let path = &split.file.path;
        let version = split.file.version;
        let position = saved.position_of(&split.file);
        known += usize::from(position.is_some());
        match position {
            // A job that reads the table which it writes would not have seen these, had it gone on.
            None if is_bounded && names::is_from(path, job.lineage) => {}
            None => new.push(split),
            Some(position) if position.is_done => {
                changed.extend((position.version() != version).then(|| name.clone()));
                seen.insert(name, Some(version));
            }
            Some(position) if position.version().size != version.size && table.format.is_container() => {
                return Err(replaced(path));
            }
            Some(position) => {
                split.position = position;
                begun.push(split);
            }
        }
    }
    if let [first, others @ ..] = &changed[..] {
        let others =
            if others.is_empty() { String::new() } else { format!("; nor {} more like it", others.len()) };
        let text = format!("does not read `{first}` again, though it has changed{others}");
        job.rejects.warn_once(&place, "changed files", &text);
    }
    for (name, _) in saved.gone.values().filter(|(_, position)| !position.is_done) {
        warn(format!("{place} no longer has `{name}`, of which it had read only a part"));
    }
    if known == 0 && !positions.is_empty() && !new.is_empty() {
        warn(format!("{place} has none of the files that it had, and reads all that it has now"));
    }
    Ok(begun.into_iter().chain(new).collect())
}

/// A checkpoint of commit 7b777da has U+FFFD for the bytes of a path that are not UTF-8. Such a position goes to the
/// only file that it can mean, or to the one of its size and time.
fn rename_lossy(positions: &mut HashMap<String, Position>, splits: &[Split], seen: &SeenFiles) {
    let files = splits.iter().map(|split| &split.file).filter(|file| file.path.to_str().is_none());
    for (lossy, alike) in files.into_group_map_by(|file| file.path.to_string_lossy().into_owned()) {
        let Some(position) = (!seen.contains_key(&lossy)).then(|| positions.remove(&lossy)).flatten() else {
            continue;
        };
        if let Some(file) = alike.iter().find(|file| alike.len() == 1 || file.version == position.version()) {
            positions.entry(file.name()).or_insert(position);
        }
    }
}
