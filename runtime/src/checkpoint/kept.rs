//! The folders of a server's jobs. A server's record of a job names its folder, so nobody else may rename that.

use super::folder::{JobFolder, JobKey, OWNER_FILE, Owner, latest_in, list, unless_damaged, while_it_runs};
use super::metadata;
use crate::Result;
use crate::storage::Location;

/// The digits of a UUID, with which the name of such a folder ends. A script's ends with its job's place.
const ID_LENGTH: usize = 32;

/// The folder of a script's job that has not finished.
#[derive(Debug)]
pub struct ScriptFolder {
    /// Its name.
    pub name: String,
    /// Whose it is.
    pub key: JobKey,
    /// The fingerprint in its newest checkpoint, unless that is damaged.
    pub fingerprint: Option<String>,
}

impl JobKey {
    /// A name for the job's folder that no job has had.
    pub fn new_folder_name(&self) -> String {
        format!("{}-{}", self.readable_name(), uuid::Uuid::new_v4().simple())
    }

    /// Deletes the job's folder, which has the name `folder` in `dir`. It fails if the job is running.
    pub fn delete_checkpoints(&self, dir: &Location, folder: &str) -> Result<()> {
        if dir.join(folder).info_if_there()?.is_none() {
            return Ok(());
        }
        JobFolder::lock(Some(dir), dir.path(), self, Some(folder))?.clear()
    }

    /// The folders in `dir` of the scripts' jobs that write one of this one's sinks.
    pub fn script_folders(&self, dir: &Location) -> Result<Vec<ScriptFolder>> {
        if !dir.info_if_there()?.is_some_and(|info| info.is_folder) {
            return Ok(Vec::new());
        }
        let mut found = Vec::new();
        for folder in list(dir)?.into_iter().filter(|folder| !is_a_servers(folder)) {
            let owner = unless_damaged(metadata::read::<Owner>(&folder.join(OWNER_FILE)))?;
            let Some(Owner { key, .. }) = owner.filter(|owner| !owner.key.sinks.is_disjoint(&self.sinks))
            else {
                continue;
            };
            let fingerprint = match unless_damaged(while_it_runs(&folder, || latest_in(&folder), Ok))? {
                Some(Some(latest)) if latest.metadata.finished.is_none() => Some(latest.metadata.fingerprint),
                Some(_) => continue,
                None => None,
            };
            found.extend(folder.name().map(|name| ScriptFolder { name: name.to_owned(), key, fingerprint }));
        }
        Ok(found)
    }
}

pub(super) fn is_a_servers(folder: &Location) -> bool {
    folder.name().and_then(|name| name.rsplit('-').next()).is_some_and(|end| end.len() == ID_LENGTH)
}
