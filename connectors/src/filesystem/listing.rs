//! Finding a table's files.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use tamias_runtime::{Error, Result};

use super::names::{is_hidden, sort_by_name};

/// A file as it was when it was listed.
#[derive(Debug, Clone)]
pub(super) struct Listed {
    pub(super) path: PathBuf,
    pub(super) size: u64,
    /// In milliseconds since the epoch.
    pub(super) modified: i64,
}

/// The visible files at or under `path`, in name order, or `None` if nothing is there.
///
/// A path that exists is taken as it stands, and only otherwise as a glob.
pub(super) fn list(path: &Path) -> Result<Option<Vec<Listed>>> {
    let mut files = Vec::new();
    if walk(path, &mut Vec::new(), &mut files)? {
        return Ok(Some(files));
    }
    let mut roots = matches(path)?;
    sort_by_name(&mut roots, |root| root.as_os_str());
    for root in &roots {
        walk(root, &mut Vec::new(), &mut files)?;
    }
    // `**` matches a folder and also the files in it.
    let mut seen = hashbrown::HashSet::new();
    files.retain(|file| seen.insert(file.path.clone()));
    Ok((!roots.is_empty()).then_some(files))
}

/// The part of `path` before any wildcard.
fn fixed_part(path: &Path) -> &Path {
    path.ancestors().find(|ancestor| !is_glob(ancestor) || ancestor.exists()).unwrap_or(path)
}

/// Whether `path` has a wildcard that is not just in the name of a file or folder that exists.
pub(super) fn has_wildcard(path: &Path) -> bool {
    path.strip_prefix(fixed_part(path)).is_ok_and(is_glob)
}

fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

/// The visible files and folders that a glob matches.
fn matches(pattern: &Path) -> Result<Vec<PathBuf>> {
    let root = fixed_part(pattern);
    let Some(rest) = pattern.strip_prefix(root).ok().filter(|rest| is_glob(rest)) else {
        return Ok(Vec::new());
    };
    let whole = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(rest);
    let found = glob::glob(&whole.to_string_lossy()).map_err(|cause| {
        Error::invalid_option(format!(
            "`{}` does not exist, and is no glob: {}",
            pattern.display(),
            cause.msg
        ))
    })?;
    let found =
        found.collect::<Result<Vec<_>, _>>().map_err(|cause| cannot_list(cause.path(), cause.error()))?;
    // A hidden name counts only where the pattern spells it out.
    let is_visible = |path: &PathBuf| {
        path.strip_prefix(root)
            .unwrap_or(path)
            .iter()
            .all(|name| !is_hidden(name) || rest.iter().any(|part| part == name))
    };
    Ok(found.into_iter().filter(is_visible).collect())
}

/// Gives whether `path` exists. `above` holds the folders on the way to it, which a link may lead back to.
fn walk(path: &Path, above: &mut Vec<PathBuf>, files: &mut Vec<Listed>) -> Result<bool> {
    let metadata = match fs::metadata(path) {
        Ok(metadata) => metadata,
        // A file may go between the listing of its folder and this, but a link to nothing is lost data.
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => return Ok(false),
        Err(cause) => return Err(cannot_list(path, &cause)),
    };
    if !metadata.is_dir() {
        files.push(Listed { path: path.to_owned(), size: metadata.len(), modified: modified(&metadata) });
        return Ok(true);
    }
    let real = path.canonicalize().map_err(|cause| cannot_list(path, &cause))?;
    if above.contains(&real) {
        return Ok(true);
    }
    let entries =
        fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = entries.map_err(|cause| cannot_list(path, &cause))?;
    names.retain(|name| !is_hidden(name));
    sort_by_name(&mut names, |name| name);
    above.push(real);
    for name in names {
        walk(&path.join(name), above, files)?;
    }
    above.pop();
    Ok(true)
}

fn modified(metadata: &Metadata) -> i64 {
    let age = metadata.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    age.map_or(0, |age| age.as_millis() as i64)
}

fn cannot_list(path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("cannot read `{}`", path.display()), cause)
}
