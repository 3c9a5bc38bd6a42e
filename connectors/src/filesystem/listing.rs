//! Finding a table's files.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use glob::Pattern;
use itertools::Itertools;
use percent_encoding::{CONTROLS, percent_encode};
use tamias_runtime::internal::storage::{Info, Storage};
use tamias_runtime::{Error, Result};

use super::names::{is_hidden, sort_by_name};
use super::tree::{Tree, WILDCARDS};
use crate::s3::path_in_bucket;

/// A file as it was when it was listed.
#[derive(Debug, Clone)]
pub(super) struct ListedFile {
    pub(super) path: PathBuf,
    pub(super) version: FileVersion,
}

impl ListedFile {
    /// The name under which checkpoints know the file: its path or, where that is not UTF-8, its URI.
    pub(super) fn name(&self) -> String {
        const ESCAPED: &percent_encoding::AsciiSet = &CONTROLS.add(b'%');
        match self.path.to_str() {
            Some(path) => path.to_owned(),
            None => format!("file:{}", percent_encode(self.path.as_os_str().as_encoded_bytes(), ESCAPED)),
        }
    }

    /// Its path as a query sees it. As in Flink, that is without the scheme and the bucket.
    pub(super) fn plain_path(&self) -> Cow<'_, str> {
        path_in_bucket(&self.path).map_or_else(|| self.path.to_string_lossy(), Cow::Borrowed)
    }
}

/// What shows that a file has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FileVersion {
    pub(super) size: u64,
    /// When the file was last written, in milliseconds since the epoch.
    pub(super) modified: i64,
}

impl FileVersion {
    pub(super) fn of(info: Info) -> Self {
        Self { size: info.size, modified: info.modified }
    }
}

/// What is at or under a path.
#[derive(Default)]
pub(super) struct Listing {
    /// The visible files, in name order.
    pub(super) files: Vec<ListedFile>,
    /// The folders, each as it was before it was listed. A glob gives none, and nor does a bucket, whose folders have no times.
    pub(super) folders: Vec<(PathBuf, FileVersion)>,
    /// The part of the path before any wildcard.
    pub(super) root: PathBuf,
}

/// What is at or under `path`, or `None` if nothing is there.
///
/// A path that exists is taken as it stands, and only otherwise as a glob.
pub(super) fn list(storage: &dyn Storage, path: &Path) -> Result<Option<Listing>> {
    let tree = &Tree::around(storage, path).map_err(|cause| cannot_list(path, &cause))?;
    let mut listing = Listing { root: fixed_part(tree, path).to_owned(), ..Listing::default() };
    if walk(tree, path, &mut Vec::new(), &mut listing)? {
        if !storage.is_local() {
            listing.folders.clear();
        }
        return Ok(Some(listing));
    }
    let mut roots = matches(tree, path)?;
    sort_by_name(&mut roots, |root| root.as_os_str());
    for root in &roots {
        walk(tree, root, &mut Vec::new(), &mut listing)?;
    }
    // `**` matches a folder and also the files in it.
    let files = listing.files.into_iter().unique_by(|file| file.path.clone()).collect();
    Ok((!roots.is_empty()).then_some(Listing { files, folders: Vec::new(), root: listing.root }))
}

/// The part of `path` before any wildcard.
fn fixed_part<'a>(tree: &Tree<'_>, path: &'a Path) -> &'a Path {
    path.ancestors().find(|ancestor| !is_glob(ancestor) || tree.info(ancestor).is_ok()).unwrap_or(path)
}

/// Whether `path` has a wildcard that is not just in the name of a file or folder that exists.
pub(super) fn has_wildcard(storage: &dyn Storage, path: &Path) -> Result<bool> {
    if !is_glob(path) {
        return Ok(false);
    }
    let tree = Tree::around(storage, path).map_err(|cause| cannot_list(path, &cause))?;
    Ok(path.strip_prefix(fixed_part(&tree, path)).is_ok_and(is_glob))
}

fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(WILDCARDS)
}

/// The visible files and folders that a glob matches.
fn matches(tree: &Tree<'_>, pattern: &Path) -> Result<Vec<PathBuf>> {
    let root = fixed_part(tree, pattern);
    let Some(rest) = pattern.strip_prefix(root).ok().filter(|rest| is_glob(rest)) else {
        return Ok(Vec::new());
    };
    let parts: Vec<_> = rest.iter().map(Part::new).try_collect().map_err(|cause| {
        Error::invalid_option(format!(
            "`{}` does not exist, and is no glob: {}",
            pattern.display(),
            cause.msg
        ))
    })?;
    let mut found = Vec::new();
    expand(tree, root, &parts, &mut Vec::new(), &mut found)?;
    Ok(found)
}

/// What a glob has between two slashes. The `glob` crate's own walk passes over names that are not UTF-8.
enum Part<'a> {
    /// The only part that may stand for a hidden name.
    Name(&'a OsStr),
    Wildcard(Pattern),
    /// `**`
    AnyFolders,
}

impl<'a> Part<'a> {
    fn new(text: &'a OsStr) -> Result<Self, glob::PatternError> {
        Ok(match text.to_str() {
            Some("**") => Self::AnyFolders,
            Some(text) if is_glob(Path::new(text)) => Self::Wildcard(Pattern::new(text)?),
            _ => Self::Name(text),
        })
    }
}

/// Adds the paths that `parts` match, starting from `path`, to `found`.
fn expand(
    tree: &Tree<'_>,
    path: &Path,
    parts: &[Part<'_>],
    above: &mut Vec<PathBuf>,
    found: &mut Vec<PathBuf>,
) -> Result<()> {
    let Some((part, rest)) = parts.split_first() else {
        if tree.info(path).is_ok() || tree.is_link(path) {
            found.push(path.to_owned());
        }
        return Ok(());
    };
    match part {
        _ if !tree.info(path).is_ok_and(|info| info.is_folder) => Ok(()),
        Part::Name(name) => expand(tree, &path.join(name), rest, above, found),
        Part::Wildcard(pattern) => visible_names(tree, path)?
            .iter()
            .filter(|name| pattern.matches(&name.to_string_lossy()))
            .try_for_each(|name| expand(tree, &path.join(name), rest, above, found)),
        Part::AnyFolders => enter(tree, path, above, |above| {
            expand(tree, path, rest, &mut Vec::new(), found)?;
            visible_names(tree, path)?
                .iter()
                .try_for_each(|name| expand(tree, &path.join(name), parts, above, found))
        }),
    }
}

/// Adds what is at or under `path` to `listing`, and returns whether `path` exists.
fn walk(tree: &Tree<'_>, path: &Path, above: &mut Vec<PathBuf>, listing: &mut Listing) -> Result<bool> {
    let info = match tree.info(path) {
        Ok(info) => info,
        // A link that leads nowhere is an error, since the data that it stood for is lost.
        Err(cause) if is_gone(&cause) && !tree.is_link(path) => return Ok(false),
        Err(cause) => return Err(cannot_list(path, &cause)),
    };
    if !info.is_folder {
        listing.files.push(ListedFile { path: path.to_owned(), version: FileVersion::of(info) });
        return Ok(true);
    }
    listing.folders.push((path.to_owned(), FileVersion::of(info)));
    enter(tree, path, above, |above| {
        visible_names(tree, path)?
            .iter()
            .try_for_each(|name| walk(tree, &path.join(name), above, listing).map(drop))
    })?;
    Ok(true)
}

/// Calls `visit`, unless a link has led back to one of the folders `above`, which are those on the way to `folder`.
fn enter(
    tree: &Tree<'_>,
    folder: &Path,
    above: &mut Vec<PathBuf>,
    visit: impl FnOnce(&mut Vec<PathBuf>) -> Result<()>,
) -> Result<()> {
    match tree.resolve(folder) {
        Ok(real) if above.contains(&real) => return Ok(()),
        Ok(real) => above.push(real),
        Err(cause) if is_gone(&cause) => return Ok(()),
        Err(cause) => return Err(cannot_list(folder, &cause)),
    }
    let visited = visit(above);
    above.pop();
    visited
}

/// The names in `folder` that are not hidden, in name order.
fn visible_names(tree: &Tree<'_>, folder: &Path) -> Result<Vec<OsString>> {
    let mut names = match tree.list(folder) {
        Ok(paths) => paths.iter().filter_map(|path| path.file_name()).map(OsStr::to_owned).collect(),
        Err(cause) if is_gone(&cause) => Vec::new(),
        Err(cause) => return Err(cannot_list(folder, &cause)),
    };
    names.retain(|name| !is_hidden(name));
    sort_by_name(&mut names, |name| name);
    Ok(names)
}

/// Whether an error says that a path is no longer there. A file or folder may go at any step of a listing, and a
/// file may take a folder's place.
pub(super) fn is_gone(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn cannot_list(path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("cannot read `{}`", path.display()), cause)
}
