//! A sink's [own folder](crate::connector::WriteRequest::folder), where the checkpoints are not on a local disk.
//!
//! The sink works in a temporary folder. Its files are copied to the store before each checkpoint, and back before it resumes.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use super::folder::list;
use super::scratch::ScratchFolder;
use crate::Result;
use crate::storage::{Info, Location, unreadable};

const DOWNLOAD_SIZE: usize = 4 << 20;

pub(super) struct MirroredFolder {
    local: ScratchFolder,
    remote: Location,
    /// The files that are in the store, by their paths within the folder, each as it was when it was copied.
    copied: BTreeMap<PathBuf, Option<Info>>,
}

impl MirroredFolder {
    /// A folder within `scratch` that has the files of `remote`.
    pub(super) fn open(remote: Location, scratch: &Path) -> Result<Self> {
        let local = ScratchFolder::new(scratch)?;
        let copied = download(&remote, local.path())?.into_iter().map(|name| (name, None)).collect();
        Ok(Self { local, remote, copied })
    }

    pub(super) fn path(&self) -> &Path {
        self.local.path()
    }

    /// Copies the files that are new or have changed. Those that a writer is still adding to are copied again next time.
    pub(super) fn upload(&mut self) -> Result<()> {
        let local = Location::local(self.path());
        for (name, info) in files_in(&local)? {
            if self.copied.get(&name) == Some(&Some(info)) {
                continue;
            }
            let file = local.join(&name);
            let reader = match file.reader() {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                reader => reader.map_err(|cause| unreadable(&file, &cause))?,
            };
            // A put that fails may have taken effect.
            self.copied.insert(name.clone(), None);
            self.remote.join(&name).put(reader.take(info.size))?;
            self.copied.insert(name, Some(info));
        }
        Ok(())
    }

    /// Deletes the copies of the files that the sink has deleted.
    pub(super) fn prune(&mut self) -> Result<()> {
        let gone: Vec<PathBuf> =
            self.copied.keys().filter(|name| !self.path().join(name).exists()).cloned().collect();
        self.remote
            .storage()
            .delete(&Vec::from_iter(gone.iter().map(|name| self.remote.path().join(name))))?;
        gone.iter().for_each(|name| _ = self.copied.remove(name));
        Ok(())
    }
}

/// Copies the files of `remote` into the local `folder`, and returns their paths within it.
pub(super) fn download(remote: &Location, folder: &Path) -> Result<Vec<PathBuf>> {
    let copy = |(name, _): (PathBuf, Info)| {
        let object = remote.join(&name);
        let reader = object.reader().map_err(|cause| unreadable(&object, &cause))?;
        Location::local(folder.join(&name)).put(BufReader::with_capacity(DOWNLOAD_SIZE, reader))?;
        Ok(name)
    };
    files_in(remote)?.into_iter().map(copy).collect()
}

/// The files at any depth, by their paths within `folder`. One that is deleted meanwhile is left out.
fn files_in(folder: &Location) -> Result<Vec<(PathBuf, Info)>> {
    let mut files = Vec::new();
    for entry in list(folder)? {
        let name = PathBuf::from(entry.path().file_name().unwrap_or_default());
        match entry.info_if_there()? {
            Some(info) if info.is_folder => {
                files.extend(files_in(&entry)?.into_iter().map(|(within, info)| (name.join(within), info)));
            }
            info => files.extend(info.map(|info| (name, info))),
        }
    }
    Ok(files)
}
