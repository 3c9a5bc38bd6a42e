//! What one instance of a state is given by its job.

use std::path::Path;
use std::sync::Arc;

use super::KeyRange;
use super::files::{Content, Table, Workspace};
use crate::connector::JobContext;
use crate::memory::MemoryPool;

#[derive(Clone)]
pub(crate) struct StateContext {
    pub(crate) workspace: Arc<Workspace>,
    pub(crate) pool: Arc<MemoryPool>,
    /// The instance's key groups.
    pub(super) range: KeyRange,
    pub(super) large_key_size: usize,
}

impl StateContext {
    /// The context of a state that has all key groups, in one run of `job`. Unless the user has chosen a folder, the state spills
    /// into `default_folder`, or else into the system's temporary one.
    pub(crate) fn of_job(job: &JobContext, default_folder: Option<&Path>) -> Self {
        let folder =
            job.disk.folder.as_deref().or(default_folder).map_or_else(std::env::temp_dir, Path::to_owned);
        Self {
            workspace: Workspace::new(job, folder),
            pool: job
                .memory_limit
                .map_or_else(|| job.memory_pool.clone(), |limit| job.memory_pool.child(limit)),
            range: KeyRange::ALL,
            large_key_size: job.disk.large_key_size,
        }
    }

    pub(crate) fn for_instance(&self, instance: usize, parallelism: usize) -> Self {
        Self { range: KeyRange::of_instance(instance, parallelism), ..self.clone() }
    }

    pub(crate) fn table(&self, content: Content) -> Table {
        Table::new(&self.workspace, content, self.range)
    }
}
