//! The run of a script, which lasts over interruptions until all its jobs have finished.
//!
//! A finished job's last checkpoint names the run, and counts only while the run's marker file exists. So deleting that
//! one file ends the run for all its jobs at once.
//!
//! That must be the last thing that a script does, so the jobs' folders go first. Their last checkpoints move into the
//! marker, and a run that finds one there puts it back.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::folder::{latest_in, list, unless_damaged};
use super::metadata::{self, Metadata};
use super::{JobFolder, Store};
use crate::error::ErrorExt;
use crate::storage::Location;
use crate::{ErrorKind, Result};

const MARKER_EXTENSION: &str = "unfinished";

/// The last checkpoints of finished jobs, by the names of their folders. A marker without any is an empty file.
type FinalCheckpoints = BTreeMap<String, Metadata>;

/// The jobs that are skipped, if they have finished, when their script is interrupted and run again. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct ScriptRun(Arc<Mutex<ScriptState>>);

#[derive(Debug, Default)]
struct ScriptState {
    /// The runs in each checkpoint folder, by that folder's path.
    runs: BTreeMap<PathBuf, Runs>,
    /// The folders of the jobs that have finished. They stay locked, so that a second process cannot run the script
    /// meanwhile.
    finished: Vec<JobFolder>,
}

/// The runs in one checkpoint folder that this one continues.
#[derive(Debug)]
struct Runs {
    dir: Location,
    /// The ids of the runs. New checkpoints name the first.
    ids: Vec<String>,
}

impl ScriptRun {
    /// Ends the run, so that the next one starts afresh. All its jobs have finished.
    pub fn finish(&self) -> Result<()> {
        let ScriptState { runs, finished } = std::mem::take(&mut *self.0.lock());
        let mut markers = Vec::new();
        for Runs { dir, ids } in runs.values() {
            let Some((first, others)) = ids.split_first() else { continue };
            let mut final_checkpoints = FinalCheckpoints::new();
            for folder in finished.iter().filter(|folder| folder.dir.path() == dir.path()) {
                final_checkpoints.extend(folder.latest()?.map(|last| (folder.name(), last.metadata)));
            }
            if !final_checkpoints.is_empty() {
                write_final_checkpoints(&marker(dir, first), &final_checkpoints)?;
            }
            others.iter().filter(|id| *id != first).try_for_each(|id| marker(dir, id).delete())?;
            markers.push(marker(dir, first));
        }
        finished.iter().try_for_each(JobFolder::clear)?;
        for marker in markers {
            match marker.delete() {
                // The run is over. A failure would have its caller run it again.
                Err(error) if matches!(marker.info_if_there(), Ok(None)) => {
                    tracing::warn!(
                        "after a power cut, the next run may skip the script's jobs: {}",
                        error.message()
                    );
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Gives a job its last checkpoint back, if its script was interrupted in [`finish`](Self::finish).
    pub(crate) fn restore_final_checkpoint(store: &mut Store) -> Result<()> {
        let is_marker = |entry: &Location| {
            entry.path().extension().is_some_and(|extension| extension == MARKER_EXTENSION)
        };
        for marker in list(&store.folder.dir)?.into_iter().filter(is_marker) {
            let mut final_checkpoints = read_final_checkpoints(&marker)?;
            let Some(final_checkpoint) = final_checkpoints.remove(&store.folder.name()) else { continue };
            if matches!(unless_damaged(store.folder.latest())?, Some(None)) {
                store.open()?;
                store.publish(final_checkpoint)?;
            }
            write_final_checkpoints(&marker, &final_checkpoints)?;
        }
        Ok(())
    }

    /// Removes the marker of a run that a job has left, unless another is still part of it.
    pub(crate) fn leave(dir: &Location, id: &str) -> Result<()> {
        let marker = marker(dir, id);
        if is_named_by_a_job(dir, id) || has_final_checkpoints(&marker)? { Ok(()) } else { marker.delete() }
    }

    /// Whether the run `id` in `dir` has yet to finish.
    pub(crate) fn is_unfinished(dir: &Location, id: &str) -> Result<bool> {
        Ok(marker(dir, id).info_if_there()?.is_some())
    }

    /// Adds a job, whose last checkpoint named the run `earlier`. Returns the id for its next ones.
    pub(crate) fn join(&self, dir: &Location, earlier: Option<&str>) -> Result<String> {
        let mut state = self.0.lock();
        let runs = state.runs.entry(dir.path().to_owned());
        let ids = &mut runs.or_insert_with(|| Runs { dir: dir.clone(), ids: Vec::new() }).ids;
        if let Some(id) = earlier
            && Self::is_unfinished(dir, id)?
        {
            ids.push(id.to_owned());
        }
        if ids.is_empty() {
            ids.push(uuid::Uuid::new_v4().simple().to_string());
        }
        Ok(ids[0].clone())
    }

    /// Makes sure that the run's marker exists, before the first checkpoint that names it.
    pub(crate) fn mark(&self, dir: &Location, id: &str) -> Result<()> {
        // The run's jobs may come here together, and only one at a time may put to a path.
        let _only_writer = self.0.lock();
        if Self::is_unfinished(dir, id)? {
            Ok(())
        } else {
            write_final_checkpoints(&marker(dir, id), &FinalCheckpoints::new())
        }
    }

    pub(crate) fn keep(&self, finished: JobFolder) {
        self.0.lock().finished.push(finished);
    }
}

fn marker(dir: &Location, id: &str) -> Location {
    dir.join(format!("script-{id}.{MARKER_EXTENSION}"))
}

fn has_final_checkpoints(marker: &Location) -> Result<bool> {
    Ok(marker.info_if_there()?.is_some_and(|info| info.size > 0))
}

fn read_final_checkpoints(marker: &Location) -> Result<FinalCheckpoints> {
    match has_final_checkpoints(marker)?.then(|| metadata::read(marker)) {
        // The marker may belong to another script, which has just finished and deleted it.
        Some(final_checkpoints) if marker.info_if_there()?.is_some() => {
            final_checkpoints.map_err(|error| match error.kind() {
                ErrorKind::Checkpoint => error.or_help("delete it; the jobs of its script then start afresh"),
                _ => error,
            })
        }
        _ => Ok(FinalCheckpoints::new()),
    }
}

fn write_final_checkpoints(marker: &Location, final_checkpoints: &FinalCheckpoints) -> Result<()> {
    let content =
        if final_checkpoints.is_empty() { Vec::new() } else { metadata::encode(final_checkpoints)? };
    marker.put(content.as_slice())
}

/// Whether the newest checkpoint of any job in `dir` names the run `id`. It is true also where that cannot be told.
fn is_named_by_a_job(dir: &Location, id: &str) -> bool {
    let names_it = |folder: &Location| match latest_in(folder) {
        Ok(latest) => latest.is_some_and(|latest| latest.metadata.script.as_deref() == Some(id)),
        Err(_) => true,
    };
    let may_be_folder = |entry: &&Location| !entry.info().is_ok_and(|info| !info.is_folder);
    list(dir).map_or(true, |entries| entries.iter().filter(may_be_folder).any(names_it))
}
