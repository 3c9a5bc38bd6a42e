//! Publishing a job's checkpoints, and deleting those that newer ones replace.

use std::collections::{HashSet, VecDeque};

use super::JobFolder;
use super::folder::{FILES, in_use, list};
use super::metadata::{Checkpoint, FILE_NAME, Metadata, encode, write};
use crate::Result;
use crate::storage::Location;

pub(crate) struct Store {
    pub(crate) folder: JobFolder,
    /// The checkpoints that are kept, oldest first.
    kept: VecDeque<Kept>,
    last_id: u64,
    /// The objects in the folder of files that are deleted once no checkpoint needs them. Any other there is a file that a
    /// state has spilled since, and still has to itself.
    objects: HashSet<String>,
}

struct Kept {
    folder: Location,
    /// The names of the objects that it needs.
    objects: Vec<String>,
}

impl Store {
    pub(crate) fn new(folder: JobFolder) -> Self {
        Self { folder, kept: VecDeque::new(), last_id: 0, objects: HashSet::new() }
    }

    /// Makes the folder ready for a run, and returns the folder for the states' files. What a crash has left is deleted.
    pub(crate) fn open(&mut self) -> Result<Location> {
        self.folder.create()?;
        delete_within(&self.folder.location, is_unfinished_change)?;
        self.kept.clear();
        let mut are_all_known = true;
        for (id, folder) in self.folder.checkpoints()? {
            let objects =
                Checkpoint::read(&folder).map(|checkpoint| checkpoint.metadata.objects().cloned().collect());
            are_all_known &= objects.is_ok();
            self.kept.push_back(Kept { folder, objects: objects.unwrap_or_default() });
            self.last_id = id;
        }
        let files = self.folder.location.join(FILES);
        self.objects = list(&files)?.iter().filter_map(Location::name).map(str::to_owned).collect();
        if are_all_known {
            self.remove_unneeded_objects()?;
        }
        Ok(files)
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.last_id + 1
    }

    /// Learns of objects that have been put, or perhaps only begun, for a checkpoint.
    pub(crate) fn note_objects(&mut self, names: Vec<String>) {
        self.objects.extend(names);
    }

    /// Makes the next checkpoint exist, and returns its folder. The files that it names are safe. After a failure it may be
    /// called again with the same metadata.
    pub(crate) fn publish(&mut self, mut metadata: Metadata) -> Result<Location> {
        metadata.files = format!("../{FILES}");
        let folder = self.folder.location.join(format!("chk-{}", self.next_id()));
        let file = folder.join(FILE_NAME);
        let content = encode(&metadata)?;
        if !file.put_if_absent(&content)? {
            // Another process has taken this number, as it can where the file system does not honour locks.
            if encode(&Checkpoint::read(&folder)?.metadata)? != content {
                return Err(in_use(&self.folder.location));
            }
            // It was this process, in an attempt that failed before the file was known to be safe.
            file.put(content.as_slice())?;
        }
        self.folder.note_origin(metadata.origin.clone())?;
        self.last_id += 1;
        self.kept.push_back(Kept { folder: folder.clone(), objects: metadata.objects().cloned().collect() });
        Ok(folder)
    }

    /// Replaces the metadata of the newest checkpoint by one with the same files.
    pub(crate) fn amend(&self, metadata: Metadata) -> Result<()> {
        let metadata = Metadata { files: format!("../{FILES}"), ..metadata };
        self.kept.back().map_or(Ok(()), |newest| write(&newest.folder.join(FILE_NAME), &metadata))
    }

    /// Deletes all but the `count` newest checkpoints. No object has been put since the newest.
    pub(crate) fn retain(&mut self, count: usize) -> Result<()> {
        while self.kept.len() > count {
            self.kept[0].folder.delete()?;
            self.kept.pop_front();
        }
        self.remove_unneeded_objects()
    }

    fn remove_unneeded_objects(&mut self) -> Result<()> {
        let needed: HashSet<&String> = self.kept.iter().flat_map(|kept| &kept.objects).collect();
        let files = self.folder.location.join(FILES);
        let unneeded =
            self.objects.iter().filter(|name| !needed.contains(name)).map(|name| files.path().join(name));
        files.storage().delete(&Vec::from_iter(unneeded))?;
        self.objects.retain(|name| needed.contains(name));
        Ok(())
    }
}

/// Whether a name in a job's folder is that of a checkpoint which a crash caught while it was made or deleted.
fn is_unfinished_change(name: &str) -> bool {
    name.starts_with(".chk-") || [".pending", ".discarded"].contains(&name)
}

fn delete_within(folder: &Location, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
    let unwanted = list(folder)?.into_iter().filter(|entry| entry.name().is_some_and(&is_unwanted));
    folder.storage().delete(&Vec::from_iter(unwanted.map(|entry| entry.path().to_owned())))
}
