//! The methods of a [`TestEnvironment`] that only the `tamias` command and the Python package call.

use tamias_runtime::Result;

use super::TestEnvironment;
use crate::TableEnvironment;

/// What `tamias test` needs of a [`TestEnvironment`].
pub trait TestEnvironmentExt {
    /// The session that plans its statements, for registering functions.
    fn session(&self) -> &TableEnvironment;

    /// Whether a job has failed, which tells its error from that of a wrong call.
    fn has_failed_job(&self) -> bool;

    /// The number of changes so far of a table that a job reads.
    fn input_size(&self, table: &str) -> Result<usize>;
}

impl TestEnvironmentExt for TestEnvironment {
    fn session(&self) -> &TableEnvironment {
        &self.session
    }

    fn has_failed_job(&self) -> bool {
        self.jobs.have_failed()
    }

    fn input_size(&self, table: &str) -> Result<usize> {
        Ok(self.find(table, "reads", self.jobs.inputs())?.lock().size())
    }
}
