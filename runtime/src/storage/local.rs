//! The machine's file system as a [`Storage`].
//!
//! Each change is prepared under a hidden name and takes effect by one rename. So a folder appears together with its
//! first object, and goes together with all of them. A crash may leave a hidden name behind, which starts with a dot.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::{Info, Object, Storage, durable};
use crate::Result;
use crate::time::millis;

/// The machine's file system.
#[derive(Debug)]
pub struct LocalStorage;

impl Storage for LocalStorage {
    fn put(&self, path: &Path, content: &mut dyn Read) -> Result<()> {
        let folder = folder_of(path);
        if !folder.exists() {
            durable::create_folder(folder)?;
        }
        let staged = hidden(path, "next");
        durable::write_from(&staged, content)
            .and_then(|()| durable::rename(&staged, path))
            .inspect_err(|_| discard(&staged))?;
        durable::sync(folder)
    }

    fn put_if_absent(&self, path: &Path, content: &[u8]) -> Result<bool> {
        let folder = folder_of(path);
        if !folder.exists() && create_folder_with(path, content)? {
            return Ok(true);
        }
        let staged = staged_apart(path);
        let has_won = durable::write(&staged, content).and_then(|()| durable::link_if_absent(&staged, path));
        discard(&staged);
        let has_won = has_won?;
        durable::sync(folder)?;
        // An attempt that failed may have made the folder, and not synced its name.
        durable::sync(folder_of(folder))?;
        Ok(has_won)
    }

    fn get(&self, path: &Path) -> io::Result<Arc<dyn Object>> {
        Ok(Arc::new(File::open(path)?))
    }

    fn info(&self, path: &Path) -> io::Result<Info> {
        Ok(describe(&fs::metadata(path)?))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        match fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            listed => listed,
        }
    }

    fn delete(&self, paths: &[PathBuf]) -> Result<()> {
        let mut changed_folders = BTreeSet::new();
        for path in paths {
            match path.symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => delete_folder(path)?,
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                _ => {
                    durable::remove(path)?;
                    changed_folders.insert(folder_of(path));
                }
            }
        }
        changed_folders.into_iter().try_for_each(durable::sync)
    }

    fn is_local(&self) -> bool {
        true
    }

    fn is_link(&self, path: &Path) -> bool {
        path.is_symlink()
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        path.canonicalize()
    }
}

impl Object for File {
    fn info(&self) -> io::Result<Info> {
        Ok(describe(&self.metadata()?))
    }

    #[cfg(unix)]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        match std::os::unix::fs::FileExt::read_at(self, buffer, offset) {
            Err(cause) if cause.kind() == io::ErrorKind::NotSeekable => (&mut &*self).read(buffer),
            outcome => outcome,
        }
    }

    #[cfg(windows)]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        std::os::windows::fs::FileExt::seek_read(self, buffer, offset)
    }
}

/// Makes the folder of `path` with that one object in it. Returns false if another writer has made the folder first.
fn create_folder_with(path: &Path, content: &[u8]) -> Result<bool> {
    let folder = folder_of(path);
    let staged = staged_apart(folder);
    let create = || {
        durable::create_folder(&staged)?;
        durable::write(&staged.join(path.file_name().unwrap_or_default()), content)?;
        durable::sync(&staged)?;
        durable::rename(&staged, folder)
    };
    match create().inspect_err(|_| discard(&staged)) {
        Ok(()) => durable::sync(folder_of(folder)).map(|()| true),
        Err(_) if folder.exists() => Ok(false),
        Err(error) => Err(error),
    }
}

/// Removes what was staged, so that a full disk has its room back for the next attempt.
fn discard(staged: &Path) {
    _ = fs::remove_file(staged).or_else(|_| fs::remove_dir_all(staged));
}

fn delete_folder(folder: &Path) -> Result<()> {
    let discarded = hidden(folder, "discarded");
    durable::remove(&discarded)?;
    durable::rename(folder, &discarded)?;
    durable::sync(folder_of(folder))?;
    durable::remove(&discarded)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `a/.b.suffix`, for `a/b`.
fn hidden(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".".as_ref(), suffix.as_ref()]);
    path.with_file_name(name)
}

/// A hidden name beside `path` that no other writer uses.
fn staged_apart(path: &Path) -> PathBuf {
    hidden(path, &uuid::Uuid::new_v4().simple().to_string())
}

fn describe(metadata: &Metadata) -> Info {
    let age = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let is_stream = !metadata.is_dir() && !metadata.is_file();
    Info {
        is_folder: metadata.is_dir(),
        is_stream,
        // Some systems give the bytes that wait in a pipe.
        size: if is_stream { 0 } else { metadata.len() },
        modified: age.map_or(0, millis),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Location;
    use super::*;

    fn text_of(object: &Location) -> String {
        io::read_to_string(object.reader().unwrap()).unwrap()
    }

    fn names_in(folder: &Location) -> Vec<String> {
        folder.list().unwrap().iter().map(|entry| entry.name().unwrap().to_owned()).collect()
    }

    #[test]
    fn an_open_object_keeps_its_content_when_another_is_put_in_its_place() {
        let root = tempfile::tempdir().unwrap();
        let object = Location::local(root.path()).join("a/b/object");
        object.put(b"0123456789".as_slice()).unwrap();
        let old = object.get().unwrap();
        object.put(b"new".as_slice()).unwrap();

        let mut range = [0; 4];
        assert_eq!((old.read_at(7, &mut range).unwrap(), &range[..3]), (3, b"789".as_slice()));
        assert_eq!(old.read_at(10, &mut range).unwrap(), 0);
        assert_eq!((old.info().unwrap().size, object.info().unwrap().size), (10, 3));
        assert_eq!(text_of(&object), "new");
    }

    #[test]
    fn of_writers_that_race_for_a_path_one_wins_and_none_leaves_anything() {
        let root = tempfile::tempdir().unwrap();
        let folder = Location::local(root.path()).join("new");
        // The first race also makes the folder.
        for name in ["first", "second"] {
            let object = folder.join(name);
            let winners: Vec<String> = std::thread::scope(|scope| {
                let object = &object;
                let write = |text: String| object.put_if_absent(text.as_bytes()).unwrap().then_some(text);
                let writers: Vec<_> = (0..8).map(|n| scope.spawn(move || write(n.to_string()))).collect();
                writers.into_iter().filter_map(|writer| writer.join().unwrap()).collect()
            });
            assert_eq!(winners, [text_of(&object)]);
        }
        assert_eq!(names_in(&folder), ["first", "second"]);
        assert_eq!(names_in(&Location::local(root.path())), ["new"]);
    }

    #[test]
    fn deleting_takes_objects_and_folders_and_passes_over_what_is_missing() {
        let temporary = tempfile::tempdir().unwrap();
        let root = Location::local(temporary.path());
        for path in ["folder/within/a", "object", "kept"] {
            root.join(path).put(io::empty()).unwrap();
        }
        LocalStorage.delete(&["folder", "object", "missing/too"].map(|name| root.path().join(name))).unwrap();
        assert_eq!(names_in(&root), ["kept"]);
        assert!(names_in(&root.join("folder")).is_empty());
        assert_eq!(root.join("object").get().unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
