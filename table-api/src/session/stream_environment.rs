//! Flink's pair of environments, for programs that are written in its style.

use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use tamias_planner::Insert;
use tamias_runtime::{Error, Result};

use super::submit::nothing_to_execute;
use crate::{EnvironmentSettings, JobClient, StatementSet, TableConfig, TableEnvironment};

/// The settings beneath a [`StreamTableEnvironment`], and the job that its statement sets attach to. Clones
/// share them.
#[derive(Clone, Default)]
pub struct StreamExecutionEnvironment {
    config: TableConfig,
    attached: Arc<Mutex<Option<Attached>>>,
}

/// The `INSERT`s that have been attached, after the session that they are from.
type Attached = (TableEnvironment, Vec<Insert>);

impl StreamExecutionEnvironment {
    /// An environment that runs jobs in this process.
    pub fn get_execution_environment() -> Self {
        Self::default()
    }

    /// Sets `parallelism.default` for the jobs that are submitted from now on.
    pub fn set_parallelism(&self, parallelism: usize) -> Result<&Self> {
        self.config.set("parallelism.default", &parallelism.to_string()).map(|_| self)
    }

    /// Runs what [`StatementSet::attach_as_data_stream`] has attached as one job, and waits for its end. Unless
    /// `name` is blank, it comes before the `job.name` and `pipeline.name` options.
    ///
    /// With nothing attached it is an error, as in Flink. The jobs of `execute_sql` are running already, and
    /// are left alone.
    pub fn execute(&self, name: &str) -> Result<JobClient> {
        let job = self.execute_async(name)?;
        job.wait().map(|()| job)
    }

    /// As [`execute`](Self::execute), but returns at once.
    pub fn execute_async(&self, name: &str) -> Result<JobClient> {
        let (tables, inserts) = self.attached.lock().take().ok_or_else(nothing_to_execute)?;
        tables.execute_internal(&inserts, Some(name), &tables.config().snapshot())
    }

    pub(crate) fn attach(&self, tables: &TableEnvironment, inserts: Vec<Insert>) -> Result<()> {
        let mut attached = self.attached.lock();
        let (session, attached) = attached.get_or_insert_with(|| (tables.clone(), Vec::new()));
        if !Arc::ptr_eq(&session.0, &tables.0) {
            return Err(Error::unsupported("one job from two table environments")
                .help("call execute before attaching from another"));
        }
        attached.extend(inserts);
        Ok(())
    }
}

/// What the Python package needs of a [`StreamExecutionEnvironment`].
pub trait StreamExecutionEnvironmentExt {
    /// Its options, on top of which those of its sessions lie.
    fn config(&self) -> &TableConfig;
}

impl StreamExecutionEnvironmentExt for StreamExecutionEnvironment {
    fn config(&self) -> &TableConfig {
        &self.config
    }
}

/// A [`TableEnvironment`] on top of a [`StreamExecutionEnvironment`].
#[derive(Clone)]
pub struct StreamTableEnvironment {
    tables: TableEnvironment,
    stream: StreamExecutionEnvironment,
}

impl StreamTableEnvironment {
    /// A session whose options lie on top of those of `stream`.
    pub fn create(stream: &StreamExecutionEnvironment, settings: EnvironmentSettings) -> Self {
        let tables = TableEnvironment::create(settings);
        tables.config().set_root(stream.config.clone());
        Self { tables, stream: stream.clone() }
    }

    /// An empty set of `INSERT`s, which can also be attached to the [`StreamExecutionEnvironment`].
    pub fn create_statement_set(&self) -> StatementSet {
        StatementSet::new(self.tables.clone(), Some(self.stream.clone()))
    }
}

impl Deref for StreamTableEnvironment {
    type Target = TableEnvironment;

    fn deref(&self) -> &TableEnvironment {
        &self.tables
    }
}
