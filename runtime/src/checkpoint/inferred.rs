//! Finding the columns that jobs have started with, for the tables that declare none.
//!
//! A view needs a table's columns before it is known which job it will be part of, so this looks at all jobs. It takes
//! no lock and changes nothing. What is damaged is passed over, as its own job reports that when it starts.

use std::cmp::Reverse;

use itertools::Itertools;

use super::ScriptRun;
use super::folder::{JobKey, latest_in, list, unless_damaged, while_it_runs};
use super::metadata::Checkpoint;
use super::savepoints::savepoints_in;
use crate::Result;
use crate::graph::InferredTable;
use crate::storage::Location;

/// What one checkpoint or savepoint has of such tables.
#[derive(Debug, Clone)]
pub struct SavedColumns {
    /// The checkpoint's folder, for messages.
    pub folder: String,
    /// Whose it is.
    pub job: Option<JobKey>,
    /// Whether the user has named it for jobs to start from. It may then be another job's than the one that does.
    pub is_chosen: bool,
    /// The tables.
    pub tables: Vec<InferredTable>,
}

/// Those of the jobs in `dir` that would resume or be skipped, newest first.
pub fn columns_in_checkpoints(dir: &Location) -> Result<Vec<SavedColumns>> {
    if !dir.info_if_there()?.is_some_and(|info| info.is_folder) {
        return Ok(Vec::new());
    }
    let mut checkpoints = Vec::new();
    for folder in list(dir)?.into_iter().filter(Location::is_folder) {
        let latest = unless_damaged(while_it_runs(&folder, || latest_in(&folder), Ok))?;
        let Some(latest) = latest.flatten() else { continue };
        let is_over = match (latest.metadata.finished, &latest.metadata.script) {
            (Some(_), Some(script)) => !ScriptRun::is_unfinished(dir, script)?,
            _ => false,
        };
        if !is_over {
            checkpoints.push(latest);
        }
    }
    Ok(newest_first(checkpoints))
}

/// Those of the savepoint at `path`, or of the savepoints within it, newest first.
pub fn columns_in_savepoints(path: &Location) -> Result<Vec<SavedColumns>> {
    let savepoints = unless_damaged(savepoints_in(path))?.unwrap_or_default();
    Ok(newest_first(savepoints).into_iter().map(|saved| SavedColumns { is_chosen: true, ..saved }).collect())
}

fn newest_first(checkpoints: Vec<Checkpoint>) -> Vec<SavedColumns> {
    let saved = |Checkpoint { folder, metadata }| SavedColumns {
        folder: folder.to_string(),
        job: metadata.job,
        is_chosen: false,
        tables: metadata.inferred_tables,
    };
    checkpoints.into_iter().sorted_by_key(|checkpoint| Reverse(checkpoint.metadata.time)).map(saved).collect()
}
