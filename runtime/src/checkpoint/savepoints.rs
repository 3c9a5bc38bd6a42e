//! Finding a job's own savepoint among those that a user has named.

use std::cmp::Reverse;

use super::folder::{JobKey, list, number_of};
use super::metadata::{Checkpoint, FILE_NAME, Metadata};
use crate::graph::Role;
use crate::operators::Stage;
use crate::storage::Location;
use crate::{Error, ErrorKind, Result};

/// The savepoint for the job with this `key` and `fingerprint`. Each of `paths` is a savepoint, or a folder of them.
///
/// Of several, the job's very own goes before one that only shares a table with it. Then one of the same SQL is
/// preferred, and then the newest.
pub(crate) fn find_savepoint(
    paths: &[Location],
    key: &JobKey,
    fingerprint: &str,
) -> Result<Option<Checkpoint>> {
    let mut all = Vec::new();
    for path in paths {
        match savepoints_in(path) {
            // An earlier job of the script may have started from this checkpoint of its own, and deleted it since.
            Err(_) if paths.len() > 1 && number_of(path).is_some() && path.info_if_there()?.is_none() => {}
            found => all.extend(found?),
        }
    }
    let ranked = all.into_iter().filter_map(|savepoint| {
        let Metadata { fingerprint: saved, time, .. } = &savepoint.metadata;
        Some(((distance(&savepoint.metadata, key)?, saved != fingerprint, Reverse(*time)), savepoint))
    });
    Ok(ranked.min_by_key(|(rank, _)| *rank).map(|(_, savepoint)| savepoint))
}

/// The savepoint at `path`, or else those within it.
pub(super) fn savepoints_in(path: &Location) -> Result<Vec<Checkpoint>> {
    let has_metadata = |folder: &Location| {
        Ok::<_, Error>(folder.is_folder() && folder.join(FILE_NAME).info_if_there()?.is_some())
    };
    if path.name() == Some(FILE_NAME) || has_metadata(path)? {
        return Ok(vec![Checkpoint::read_named(path)?]);
    }
    let mut found = Vec::new();
    for folder in if path.is_folder() { list(path)? } else { Vec::new() } {
        if has_metadata(&folder)? {
            found.push(Checkpoint::read(&folder)?);
        }
    }
    found.retain(|found| !found.metadata.is_fence && found.metadata.stage != Stage::Replay);
    if found.is_empty() {
        return Err(Error::new(
            ErrorKind::Checkpoint,
            format!("`{path}` is no savepoint, and has none in it"),
        )
        .help("name a folder such as `savepoint-8f0c1a-5d1e70c2b9aa`, or the folder that has those"));
    }
    Ok(found)
}

/// How far a savepoint is from being that of the job with `key`, or `None` if it is another's.
fn distance(savepoint: &Metadata, key: &JobKey) -> Option<u8> {
    let sinks =
        savepoint.nodes.iter().map(|node| &node.identity).filter(|identity| identity.role == Role::Sink);
    let shares_a_table = sinks.clone().any(|sink| key.sinks.contains(&sink.details));
    let are_queries = key.sinks.is_empty() && sinks.clone().all(|sink| sink.table().is_none());
    match &savepoint.job {
        _ if key.sinks.is_empty() => are_queries.then_some(0),
        Some(job) if job == key => Some(0),
        Some(job)
            if job.place != key.place
                || job.name.as_ref().zip(key.name.as_ref()).is_some_and(|(a, b)| a != b) =>
        {
            None
        }
        _ if shares_a_table => Some(1),
        _ => None,
    }
}
