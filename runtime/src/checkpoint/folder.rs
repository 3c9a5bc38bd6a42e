//! A job's own folder among those of all jobs.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::lock::Lock;
use super::metadata::{self, Checkpoint};
use crate::graph::digest;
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

    /// The name of the job's folder. It starts with a readable part, which has no character that means anything in a path.
    fn folder_name(&self) -> String {
        let tables = || self.sinks.iter().filter_map(|sink| sink.rsplit('.').next()).join("_");
        let readable = self.name.clone().unwrap_or_else(|| format!("insert-into_{}", tables()));
        let readable =
            readable.chars().map(|c| if c.is_alphanumeric() || c == '-' { c } else { '_' }).take(48);
        let digest = digest(
            std::iter::once(self.name.as_deref().unwrap_or("")).chain(self.sinks.iter().map(String::as_str)),
        );
        format!("{}-{}-{}", String::from_iter(readable), &digest[..12], self.place)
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
const OWNER_FILE: &str = "_job";

/// The folder of the states' files, within a job's.
pub(super) const FILES: &str = "shared";

/// The content of [`OWNER_FILE`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Owner {
    key: JobKey,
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
    _lock: Lock,
    _temporary: Option<TempDir>,
}

impl JobFolder {
    /// Locks the job's folder in `dir`, or else in a temporary one. It does not make the folder yet.
    pub(crate) fn lock(dir: Option<&Path>, key: &JobKey) -> Result<Self> {
        let temporary =
            dir.is_none().then(|| tempfile::Builder::new().prefix("tamias-").tempdir()).transpose();
        let temporary = temporary.map_err(|cause| Error::io("cannot make a temporary folder", &cause))?;
        let dir = Location::local(dir.or(temporary.as_ref().map(TempDir::path)).unwrap_or(Path::new(".")));
        durable::create_folder(dir.path()).map_err(|error| {
            error.help("`execution.checkpointing.dir` must be a folder that can be written")
        })?;
        let location = dir.join(key.folder_name());
        let lock = lock_or_refuse(&location)?;
        let mut former = None;
        let mut similar_job = None;
        for (other, earlier) in if location.exists() { Vec::new() } else { unfinished_jobs(&dir)? } {
            // A folder that this process has locked belongs to another job of the same script.
            if Lock::is_held_here(other.path()) {
                continue;
            }
            if key.continues(&earlier) {
                if let Some((first, _)) = former.replace((other.clone(), lock_or_refuse(&other)?)) {
                    let message = format!("the job may continue `{first}` or `{other}`");
                    return Err(Error::new(ErrorKind::Checkpoint, message)
                        .help("delete the folder that it does not continue, or give the job another name"));
                }
            } else if key.resembles(&earlier) {
                similar_job = Some(other);
            }
        }
        // No state depends on the owner's file, so one that is lost is made again.
        let current = former.as_ref().map_or(&location, |(former, _)| former);
        let owner = match metadata::read::<Owner>(&current.join(OWNER_FILE)) {
            Ok(saved) => Owner { key: key.clone(), ..saved },
            Err(_) => Owner { key: key.clone(), seed: uuid::Uuid::new_v4().to_string(), origin: None },
        };
        Ok(Self { dir, location, owner, former, similar_job, _lock: lock, _temporary: temporary })
    }

    pub(super) fn name(&self) -> String {
        self.owner.key.folder_name()
    }

    /// The job's newest checkpoint. One that is damaged is an error, and never passed over for an older one.
    pub(crate) fn latest(&self) -> Result<Option<Checkpoint>> {
        latest_in(self.former.as_ref().map_or(&self.location, |(former, _)| former))
    }

    /// The complete checkpoints, oldest first, each with its number.
    pub(crate) fn checkpoints(&self) -> Result<Vec<(u64, Location)>> {
        checkpoints_in(&self.location)
    }

    /// Makes the folder, out of the former one if the job has one.
    pub(crate) fn create(&mut self) -> Result<()> {
        if let Some((former, _lock)) = self.former.take() {
            durable::rename(former.path(), self.location.path())?;
            durable::sync(self.dir.path())?;
        }
        durable::create_folder(self.location.join(FILES).path())?;
        metadata::write(&self.location.join(OWNER_FILE), &self.owner)
    }

    pub(super) fn note_origin(&mut self, origin: Option<String>) -> Result<()> {
        if origin == self.owner.origin {
            return Ok(());
        }
        self.owner.origin = origin;
        metadata::write(&self.location.join(OWNER_FILE), &self.owner)
    }

    /// Deletes the folder. The newest checkpoint goes last, so that a crash cannot bring an older one back.
    pub(crate) fn clear(&self) -> Result<()> {
        self.checkpoints()?.iter().try_for_each(|(_, checkpoint)| checkpoint.delete())?;
        self.location.delete()
    }
}

/// The entries of a folder, or none if it is not there.
pub(super) fn list(folder: &Location) -> Result<Vec<Location>> {
    folder.list().map_err(|cause| Error::io(format_args!("cannot list `{folder}`"), &cause))
}

pub(super) fn latest_in(folder: &Location) -> Result<Option<Checkpoint>> {
    checkpoints_in(folder)?.last().map(|(_, checkpoint)| Checkpoint::read(checkpoint)).transpose()
}

fn checkpoints_in(folder: &Location) -> Result<Vec<(u64, Location)>> {
    let numbered = |entry: Location| Some((entry.name()?.strip_prefix("chk-")?.parse().ok()?, entry));
    Ok(list(folder)?.into_iter().filter_map(numbered).sorted_by_key(|(number, _)| *number).collect())
}

/// The folders in `dir` whose newest checkpoint is not that of a finished job, though it may be damaged.
fn unfinished_jobs(dir: &Location) -> Result<Vec<(Location, JobKey)>> {
    let unfinished = |folder: Location| {
        let owner = metadata::read::<Owner>(&folder.join(OWNER_FILE)).ok()?;
        let (_, latest) = checkpoints_in(&folder).ok()?.pop()?;
        let is_finished = Checkpoint::read(&latest).is_ok_and(|latest| latest.metadata.finished.is_some());
        (!is_finished).then_some((folder, owner.key))
    };
    Ok(list(dir)?.into_iter().filter_map(unfinished).collect())
}

fn lock_or_refuse(folder: &Location) -> Result<Lock> {
    Lock::take(folder.path())?.ok_or_else(|| in_use(folder))
}

pub(super) fn in_use(folder: &Location) -> Error {
    Error::new(
        ErrorKind::Checkpoint,
        format!("the job is running already, with its checkpoints in `{folder}`"),
    )
    .help("stop the other process first, or give this job another name")
}
