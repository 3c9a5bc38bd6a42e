//! A job's own folder among those of all jobs.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::kept::is_a_servers;
use super::lease::Lease;
use super::lock::Lock;
use super::metadata::{self, Checkpoint, Metadata};
use super::scratch::ScratchFolder;
use crate::graph::digest;
use crate::operators::Stage;
use crate::storage::{Location, durable};
use crate::{Error, ErrorKind, Result};

/// What a job is known by from run to run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobKey {
    /// The name that the user chose, if any.
    pub name: Option<String>,
    /// The tables that it writes.
    pub sinks: BTreeSet<String>,
    /// Which of the script's jobs with that name and those sinks it is, from one.
    pub place: usize,
}

impl JobKey {
    /// The first job of this name and these sinks.
    pub fn new(name: Option<&str>, sinks: impl IntoIterator<Item = String>) -> Self {
        Self { name: name.map(str::to_owned), sinks: sinks.into_iter().collect(), place: 1 }
    }

    /// The name of the job's folder, unless it is given another.
    fn folder_name(&self) -> String {
        let digest = digest(
            std::iter::once(self.name.as_deref().unwrap_or("")).chain(self.sinks.iter().map(String::as_str)),
        );
        format!("{}-{}-{}", self.readable_name(), &digest[..12], self.place)
    }

    /// The start of a folder's name, which has no character that means anything in a path.
    pub(super) fn readable_name(&self) -> String {
        let tables = || self.sinks.iter().filter_map(|sink| sink.rsplit('.').next()).join("_");
        let readable = self.name.clone().unwrap_or_else(|| format!("insert-into_{}", tables()));
        readable.chars().map(|c| if c.is_alphanumeric() || c == '-' { c } else { '_' }).take(48).collect()
    }

    /// Whether this is `earlier` with more `INSERT`s.
    fn continues(&self, earlier: &Self) -> bool {
        (&self.name, self.place) == (&earlier.name, earlier.place) && self.sinks.is_superset(&earlier.sinks)
    }

    /// Whether the user may have meant this to be `earlier`.
    fn resembles(&self, earlier: &Self) -> bool {
        let is_sibling = (&self.name, &self.sinks) == (&earlier.name, &earlier.sinks);
        !is_sibling
            && ((self.name.is_some() && self.name == earlier.name) || !self.sinks.is_disjoint(&earlier.sinks))
    }
}

/// The file in a job's folder that says whose it is, whatever becomes of its checkpoints.
pub(super) const OWNER_FILE: &str = "_job";

/// The folder of the states' files, within a job's.
pub(super) const FILES: &str = "shared";

/// The content of [`OWNER_FILE`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(super) key: JobKey,
    /// A random text, from which the tags of the job's sinks are made.
    pub(crate) seed: String,
    /// The savepoint that the job's newest checkpoint descends from, if any.
    pub(crate) origin: Option<String>,
}

/// A job's folder, which is this process's for as long as this lives.
#[derive(Debug)]
pub(crate) struct JobFolder {
    /// The folder of all jobs' folders.
    pub(crate) dir: Location,
    pub(crate) location: Location,
    pub(crate) owner: Owner,
    /// The folder that the job had before it gained a sink, until it has been taken over.
    former: Option<(Location, Lock)>,
    /// If the job is new, the folder of an unfinished one with its name or one of its sinks.
    pub(crate) similar_job: Option<Location>,
    lock: Lock,
    /// The lock of the folder that has the job's name, if it goes on in another.
    _name_lock: Option<Lock>,
    _temporary: Option<ScratchFolder>,
}

impl JobFolder {
    /// Locks the job's folder in `dir`, or else in a temporary one within `scratch`. It does not make the folder yet.
    /// Unless the folder's `name` is given, it is looked for by `key`.
    pub(crate) fn lock(
        dir: Option<&Location>,
        scratch: &Path,
        key: &JobKey,
        name: Option<&str>,
    ) -> Result<Self> {
        let (dir, temporary) = match dir {
            Some(dir) => (dir.clone(), None),
            None => {
                ScratchFolder::new(scratch).map(|folder| (Location::local(folder.path()), Some(folder)))?
            }
        };
        dir.create_folder().map_err(|error| {
            error.help("`execution.checkpointing.dir` must be a folder that can be written")
        })?;
        let mut location = dir.join(name.map_or_else(|| key.folder_name(), str::to_owned));
        let mut lock = lock_or_refuse(&location)?;
        let mut former = None;
        let mut similar_job = None;
        let is_new = name.is_none() && location.info_if_there()?.is_none();
        for (other, earlier) in if is_new { other_jobs(&dir, key)? } else { Vec::new() } {
            if key.continues(&earlier) && !is_a_servers(&other) {
                if let Some((first, _)) = former.replace((other.clone(), lock_or_refuse(&other)?)) {
                    let message = format!("the job may continue `{first}` or `{other}`");
                    return Err(Error::new(ErrorKind::Checkpoint, message)
                        .help("delete the folder that it does not continue, or give the job another name"));
                }
            } else {
                similar_job = Some(other);
            }
        }
        // A store cannot rename a folder, so the job goes on in the one that it had.
        let mut name_lock = None;
        if let Some((kept, kept_lock)) = former.take_if(|_| !dir.storage().is_local()) {
            lock.lease().inspect(|lease| lease.set_needs_fence(false));
            location = kept;
            name_lock = Some(std::mem::replace(&mut lock, kept_lock));
        }
        // No state depends on the owner's file, so one that is lost is made again.
        let current = former.as_ref().map_or(&location, |(former, _)| former);
        let owner = match unless_damaged(metadata::read::<Owner>(&current.join(OWNER_FILE)))? {
            Some(saved) => Owner { key: key.clone(), ..saved },
            None => Owner { key: key.clone(), seed: uuid::Uuid::new_v4().to_string(), origin: None },
        };
        Ok(Self {
            dir,
            location,
            owner,
            former,
            similar_job,
            lock,
            _name_lock: name_lock,
            _temporary: temporary,
        })
    }

    pub(super) fn lease(&self) -> Option<&Lease> {
        self.lock.lease()
    }

    /// Fails if another process has taken the folder over.
    pub(super) fn check_is_held(&self) -> Result<()> {
        self.lease().map_or(Ok(()), Lease::check)
    }

    /// The folder of the checkpoint that has this number.
    pub(super) fn checkpoint(&self, number: u64) -> Location {
        self.location.join(format!("chk-{number}"))
    }

    pub(super) fn name(&self) -> String {
        self.owner.key.folder_name()
    }

    /// The job's newest checkpoint. One that is damaged is an error, and never passed over for an older one.
    pub(crate) fn latest(&self) -> Result<Option<Checkpoint>> {
        latest_in(self.former.as_ref().map_or(&self.location, |(former, _)| former))
    }

    /// The job's newest checkpoint, if that is from the replay of a rebuild and can be read.
    pub(crate) fn latest_of_replay(&self) -> Result<Option<Checkpoint>> {
        let folder = self.former.as_ref().map_or(&self.location, |(former, _)| former);
        let newest = unless_damaged(newest_in(folder, |metadata| !metadata.is_fence))?;
        Ok(newest.flatten().filter(|newest| newest.metadata.stage == Stage::Replay))
    }

    /// The [`latest`](Self::latest) checkpoint that a job would find in `dir`. This takes no lock and changes nothing, so that job
    /// [may be running](while_it_runs).
    pub(crate) fn peek(dir: &Location, key: &JobKey, name: Option<&str>) -> Result<Option<Checkpoint>> {
        if dir.info_if_there()?.is_none() {
            return Ok(None);
        }
        if let Some(name) = name {
            return latest_in(&dir.join(name));
        }
        let mut folder = dir.join(key.folder_name());
        if folder.info_if_there()?.is_none() {
            let former = other_jobs(dir, key)?
                .into_iter()
                .find(|(other, earlier)| key.continues(earlier) && !is_a_servers(other));
            folder = former.map_or(folder, |(former, _)| former);
        }
        latest_in(&folder)
    }

    /// The complete checkpoints and the fences, oldest first, each with its number.
    pub(crate) fn checkpoints(&self) -> Result<Vec<(u64, Location)>> {
        checkpoints_in(&self.location)
    }

    /// Makes the folder, out of the former one if the job has one.
    pub(crate) fn create(&mut self) -> Result<()> {
        if let Some((former, _lock)) = self.former.take() {
            durable::rename(former.path(), self.location.path())?;
            durable::sync(self.dir.path())?;
        }
        self.location.join(FILES).create_folder()?;
        metadata::write(&self.location.join(OWNER_FILE), &self.owner)
    }

    pub(super) fn note_origin(&mut self, origin: Option<String>) -> Result<()> {
        if origin == self.owner.origin {
            return Ok(());
        }
        self.owner.origin = origin;
        metadata::write(&self.location.join(OWNER_FILE), &self.owner)
    }

    /// Whether the job's folder has been cleared.
    pub(super) fn is_gone(&self) -> Result<bool> {
        Ok(self.location.join(OWNER_FILE).info_if_there()?.is_none())
    }
}

/// The entries of a folder, or none if it is not there.
pub(super) fn list(folder: &Location) -> Result<Vec<Location>> {
    folder.list().map_err(|cause| Error::io(format_args!("cannot list `{folder}`"), &cause))
}

/// The newest checkpoint that a job can go on from as it is, or with a delivery.
pub(super) fn latest_in(folder: &Location) -> Result<Option<Checkpoint>> {
    newest_in(folder, |metadata| !metadata.is_fence && metadata.stage != Stage::Replay)
}

fn newest_in(folder: &Location, counts: impl Fn(&Metadata) -> bool) -> Result<Option<Checkpoint>> {
    let checkpoints = checkpoints_in(folder)?;
    let mut newest_first = checkpoints.iter().rev().map(|(_, checkpoint)| Checkpoint::read(checkpoint));
    newest_first.find(|read| read.as_ref().map_or(true, |read| counts(&read.metadata))).transpose()
}

/// Has `read` work on the checkpoint that `find` gives in `place`. Its job may be running and delete it meanwhile, and both are then
/// tried again.
pub(crate) fn while_it_runs<T>(
    place: &Location,
    find: impl Fn() -> Result<Option<Checkpoint>>,
    mut read: impl FnMut(Option<Checkpoint>) -> Result<T>,
) -> Result<T> {
    const ATTEMPTS: usize = 20;
    for _ in 1..ATTEMPTS {
        let found = match find() {
            // The listing of a local folder fails if an entry goes. A store has tried again by itself.
            Err(error) if error.kind() == ErrorKind::Checkpoint || place.storage().is_local() => continue,
            found => found?,
        };
        let metadata = found.as_ref().map(|found| found.folder.join(metadata::FILE_NAME));
        let outcome = read(found);
        if outcome.is_ok() || !metadata.is_some_and(|file| matches!(file.info_if_there(), Ok(None))) {
            return outcome;
        }
    }
    read(find()?)
}

/// What has been read, or `None` if it is missing or damaged. A store that fails is an error still.
pub(crate) fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if error.kind() == ErrorKind::Checkpoint => Ok(None),
        read => read.map(Some),
    }
}

pub(super) fn number_of(checkpoint: &Location) -> Option<u64> {
    checkpoint.name()?.strip_prefix("chk-")?.parse().ok()
}

fn checkpoints_in(folder: &Location) -> Result<Vec<(u64, Location)>> {
    let numbered = |entry: Location| Some((number_of(&entry)?, entry));
    Ok(list(folder)?.into_iter().filter_map(numbered).sorted_by_key(|(number, _)| *number).collect())
}

/// The folders in `dir` of the jobs that `key` continues or resembles. Each has an unfinished checkpoint, though that
/// may be damaged, or else is in a store and has been taken over by this very job.
fn other_jobs(dir: &Location, key: &JobKey) -> Result<Vec<(Location, JobKey)>> {
    let mut jobs = Vec::new();
    // A folder that this process has locked belongs to another job of the same script.
    for folder in list(dir)?.into_iter().filter(|folder| !Lock::is_held_here(folder)) {
        let owner = unless_damaged(metadata::read::<Owner>(&folder.join(OWNER_FILE)))?;
        let Some(owner) = owner.filter(|owner| key.continues(&owner.key) || key.resembles(&owner.key)) else {
            continue;
        };
        let counts = match unless_damaged(latest_in(&folder))? {
            _ if owner.key == *key && !dir.storage().is_local() => true,
            Some(Some(latest)) => latest.metadata.finished.is_none(),
            Some(None) => false,
            None => true,
        };
        jobs.extend(counts.then_some((folder, owner.key)));
    }
    Ok(jobs)
}

fn lock_or_refuse(folder: &Location) -> Result<Lock> {
    Lock::take(folder)?.ok_or_else(|| in_use(folder))
}

pub(super) fn in_use(folder: &Location) -> Error {
    Error::new(
        ErrorKind::Checkpoint,
        format!("the job is running already, with its checkpoints in `{folder}`"),
    )
    .help("stop the other process first, or give this job another name")
}
