//! Publishing a job's checkpoints, and deleting those that newer ones replace.

use std::collections::{HashSet, VecDeque};

use super::JobFolder;
use super::folder::{FILES, in_use, list, unless_damaged};
use super::lease::Lease;
use super::metadata::{Checkpoint, FILE_NAME, Metadata, encode, write};
use crate::operators::Stage;
use crate::storage::Location;
use crate::{ErrorKind, Result};

pub(crate) struct Store {
    pub(crate) folder: JobFolder,
    /// The checkpoints that are kept, oldest first.
    kept: VecDeque<Kept>,
    /// The fences. They are deleted once there is a later checkpoint.
    fences: Vec<Location>,
    last_id: u64,
    /// The objects in the folder of files that are deleted once no checkpoint needs them. Any other there is a file that a
    /// state has spilled since, and still has to itself.
    objects: HashSet<String>,
}

struct Kept {
    folder: Location,
    /// The names of the objects that it needs.
    objects: Vec<String>,
    is_of_replay: bool,
}

impl Kept {
    fn new(folder: Location, metadata: &Metadata) -> Self {
        Self {
            folder,
            objects: metadata.objects().cloned().collect(),
            is_of_replay: metadata.stage == Stage::Replay,
        }
    }
}

impl Store {
    pub(crate) fn new(folder: JobFolder) -> Self {
        Self { folder, kept: VecDeque::new(), fences: Vec::new(), last_id: 0, objects: HashSet::new() }
    }

    /// Makes the folder ready for a run, and returns the folder for the states' files. What a crash has left is deleted.
    pub(crate) fn open(&mut self) -> Result<Location> {
        self.folder.create()?;
        delete_within(&self.folder.location, is_unfinished_change)?;
        self.kept.clear();
        self.fences.clear();
        let mut are_all_known = true;
        for (id, folder) in self.folder.checkpoints()? {
            self.last_id = id;
            let metadata = unless_damaged(Checkpoint::read(&folder))?.map(|checkpoint| checkpoint.metadata);
            are_all_known &= metadata.is_some();
            match metadata.unwrap_or_default() {
                fence if fence.is_fence => self.fences.push(folder),
                metadata => self.kept.push_back(Kept::new(folder, &metadata)),
            }
        }
        let files = self.folder.location.join(FILES);
        self.objects = list(&files)?.iter().filter_map(Location::name).map(str::to_owned).collect();
        // Had another process taken over, its new objects would be in that list.
        self.folder.check_is_held()?;
        if are_all_known {
            self.remove_unneeded_objects()?;
        }
        Ok(files)
    }

    /// Whether another process could take the folder over, so that [`check_last_heartbeat`](Self::check_last_heartbeat) is to
    /// be called now and then.
    pub(crate) fn is_leased(&self) -> bool {
        self.folder.lease().is_some()
    }

    /// Fails if that is known to have happened.
    pub(crate) fn check_last_heartbeat(&self) -> Result<()> {
        self.folder.lease().map_or(Ok(()), Lease::check_last_heartbeat)
    }

    /// Learns of objects that have been put, or perhaps only begun, for a checkpoint.
    pub(crate) fn note_objects(&mut self, names: Vec<String>) {
        self.objects.extend(names);
    }

    /// Makes the next checkpoint exist, and returns its number and its folder. The files that it names are safe. After a failure
    /// it may be called again with the same metadata.
    pub(crate) fn publish(&mut self, mut metadata: Metadata) -> Result<(u64, Location)> {
        metadata.files = format!("../{FILES}");
        self.folder.lease().inspect(|lease| lease.set_needs_fence(true));
        let folder = self.put_under_next_number(&encode(&metadata)?)?;
        if let Err(error) = self.folder.check_is_held() {
            // The process that took over may have finished the job since, and deleted its fence with all else.
            if error.kind() == ErrorKind::Checkpoint && self.folder.is_gone()? {
                folder.delete()?;
            }
            return Err(error);
        }
        self.folder.lease().inspect(|lease| lease.set_needs_fence(false));
        self.folder.note_origin(metadata.origin.clone())?;
        self.last_id += 1;
        self.kept.push_back(Kept::new(folder.clone(), &metadata));
        Ok((self.last_id, folder))
    }

    fn put_under_next_number(&mut self, content: &[u8]) -> Result<Location> {
        loop {
            self.folder.check_is_held()?;
            let folder = self.folder.checkpoint(self.last_id + 1);
            let file = folder.join(FILE_NAME);
            if file.put_if_absent(content)? {
                return Ok(folder);
            }
            self.folder.check_is_held()?;
            let other = Checkpoint::read(&folder)?.metadata;
            if encode(&other)? == content {
                // It was this process, in an attempt that failed before the file was known to be safe.
                return file.put(content).map(|()| folder);
            }
            if !other.is_fence {
                // Another process has taken this number, as it can where the file system does not honour locks.
                return Err(in_use(&self.folder.location));
            }
            // The fence is that of a process which has lost the race for the lease.
            self.fences.push(folder);
            self.last_id += 1;
        }
    }

    /// Replaces the metadata of the newest checkpoint by one with the same files.
    pub(crate) fn amend(&self, metadata: Metadata) -> Result<()> {
        let metadata = Metadata { files: format!("../{FILES}"), ..metadata };
        self.kept.back().map_or(Ok(()), |newest| write(&newest.folder.join(FILE_NAME), &metadata))
    }

    /// Deletes all but the `count` newest checkpoints. Those of a replay do not count, and one is kept only while it is the newest
    /// of all. No object has been put since the newest.
    pub(crate) fn retain(&mut self, count: usize) -> Result<()> {
        loop {
            let has_too_many = self.kept.iter().filter(|kept| !kept.is_of_replay).count() > count;
            let mut older = self.kept.iter().take(self.kept.len().saturating_sub(1));
            let Some(doomed) = older.position(|kept| kept.is_of_replay || has_too_many) else { break };
            self.kept[doomed].folder.delete()?;
            self.kept.remove(doomed);
        }
        self.fences.iter().try_for_each(Location::delete)?;
        self.fences.clear();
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
