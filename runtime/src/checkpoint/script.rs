//! The run of a script, which lasts over interruptions until all its jobs have finished.
//!
//! A finished job's last checkpoint names the run, and counts only while the run's marker file exists. So deleting that
//! one file ends the run for all its jobs at once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::JobFolder;
use super::folder::{latest_in, list};
use crate::{Result, durable};

/// The jobs that are skipped, if they have finished, when their script is interrupted and run again. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct ScriptRun(Arc<Mutex<Progress>>);

#[derive(Debug, Default)]
struct Progress {
    /// In each checkpoint folder, the runs that this one continues. New checkpoints name the first.
    ids: BTreeMap<PathBuf, Vec<String>>,
    /// They stay locked, so that a second process cannot run the script meanwhile.
    finished: Vec<JobFolder>,
}

impl ScriptRun {
    /// Ends the run, so that the next one starts afresh. All its jobs have finished.
    pub fn finish(&self) -> Result<()> {
        let Progress { ids, finished } = std::mem::take(&mut *self.0.lock());
        for (dir, ids) in &ids {
            ids.iter().rev().try_for_each(|id| durable::remove(&marker(dir, id)))?;
            if dir.exists() {
                durable::sync(dir)?;
            }
        }
        finished.iter().try_for_each(JobFolder::clear)
    }

    /// Removes the marker of a run that a job has left, unless another is still part of it.
    pub(crate) fn leave(dir: &Path, id: &str) -> Result<()> {
        if is_named_by_a_job(dir, id) { Ok(()) } else { durable::remove(&marker(dir, id)) }
    }

    /// Whether the run `id` in `dir` has yet to finish.
    pub(crate) fn is_unfinished(dir: &Path, id: &str) -> bool {
        marker(dir, id).exists()
    }

    /// Adds a job, whose last checkpoint named the run `earlier`. Returns the id for its next ones.
    pub(crate) fn join(&self, dir: &Path, earlier: Option<&str>) -> String {
        let mut progress = self.0.lock();
        let ids = progress.ids.entry(dir.to_owned()).or_default();
        ids.extend(earlier.filter(|id| Self::is_unfinished(dir, id)).map(str::to_owned));
        if ids.is_empty() {
            ids.push(uuid::Uuid::new_v4().simple().to_string());
        }
        ids[0].clone()
    }

    /// Makes sure that the run's marker exists, before the first checkpoint that names it.
    pub(crate) fn mark(dir: &Path, id: &str) -> Result<()> {
        match Self::is_unfinished(dir, id) {
            true => Ok(()),
            false => durable::write(&marker(dir, id), &[]).and_then(|()| durable::sync(dir)),
        }
    }

    pub(crate) fn keep(&self, finished: JobFolder) {
        self.0.lock().finished.push(finished);
    }
}

fn marker(dir: &Path, id: &str) -> PathBuf {
    dir.join(format!("script-{id}.unfinished"))
}

/// True also where that cannot be told.
fn is_named_by_a_job(dir: &Path, id: &str) -> bool {
    let names_it = |folder: &PathBuf| match latest_in(folder) {
        Ok(latest) => latest.is_some_and(|latest| latest.metadata.script.as_deref() == Some(id)),
        Err(_) => true,
    };
    list(dir).map_or(true, |paths| paths.iter().filter(|path| path.is_dir()).any(names_it))
}
