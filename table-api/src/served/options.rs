//! Which options a server's sessions and jobs have.
//!
//! A session's own come first, then the server's, and last the defaults that put checkpoints into the data folder.

use tamias_runtime::internal::warnings::muted;
use tamias_runtime::options::Options;
use tamias_runtime::time::TimeZone;
use tamias_runtime::{Error, Result};

use super::folder::DataFolder;
use super::record::{JobRecord, STARTING_OPTIONS};
use crate::config::TableConfig;
use crate::options::fault_tolerance::{DIR, INTERVAL, SAVEPOINT_DIR, START_AFRESH};
use crate::options::server::is_for_server;
use crate::options::target::TARGET;
use crate::options::{DML_SYNC, JOB_NAME, PIPELINE_NAME, REPLACE, SCRIPT_ID};

const TIME_ZONE: &str = "table.local-time-zone";

/// The options that lie beneath those of each session and each job.
pub(super) struct SharedOptions(TableConfig);

impl SharedOptions {
    /// `given` is all that the server has been started with.
    pub(super) fn new(given: &TableConfig, folder: &DataFolder) -> Result<Self> {
        let own = given.own();
        let mut for_one_job = STARTING_OPTIONS.into_iter().chain([
            START_AFRESH.key,
            JOB_NAME.key,
            SCRIPT_ID.key,
            PIPELINE_NAME.key,
            TARGET.key,
        ]);
        if let Some(key) = for_one_job.find(|key| own.text(key).is_some()) {
            return Err(Error::invalid_option(format!("`{key}` is for one job, and not for a server"))
                .help("SET it in the session that submits the job"));
        }
        let defaults = TableConfig::default();
        defaults.set_literally(INTERVAL.key, "10 s");
        defaults.set_literally(DIR.key, &folder.checkpoints().to_string_lossy());
        defaults.set_literally(SAVEPOINT_DIR.key, &folder.savepoints().to_string_lossy());
        let shared = given.filtered(|key| !is_for_server(key));
        if own.text(TIME_ZONE).is_none() {
            shared.set_literally(TIME_ZONE, &TimeZone::system().to_string());
        }
        shared.set_root(defaults);
        Ok(Self(shared))
    }

    /// The configuration of a session that starts with `properties`, to which `RESET` returns.
    pub(super) fn for_session(&self, properties: &Options) -> Result<TableConfig> {
        let config = self.0.child();
        set_all(&config, properties)?;
        Ok(config.fork())
    }

    /// Those that a job keeps as they are now, so that a server with other options does not change its results or lose its state.
    pub(super) fn kept_by_jobs(&self) -> Options {
        self.0.own().iter().filter(|(key, _)| is_kept_by_jobs(key)).collect()
    }

    pub(super) fn for_job(&self, record: &JobRecord) -> Result<TableConfig> {
        // An option that has not changed is taken from the server, as it may name a variable that no session can read.
        let now = self.kept_by_jobs();
        let is_unchanged = |key: &str| now.text(key) == record.server_options.text(key);
        let config = self.0.filtered(is_unchanged).child();
        let changed = record.server_options.iter().filter(|(key, _)| !is_unchanged(key));
        let own: Options = changed.chain(record.options.iter()).collect();
        muted(|| set_all(&config, &own))?;
        Ok(config)
    }
}

/// Those of a session's own options that its job is to have.
pub(super) fn of_job(session: &TableConfig) -> Options {
    let is_for_job = |key: &str| {
        !is_for_server(key) && ![DML_SYNC.key, REPLACE.key, SCRIPT_ID.key, START_AFRESH.key].contains(&key)
    };
    session.own().iter().filter(|(key, _)| is_for_job(key)).collect()
}

/// Where jobs run decides which of the other options are valid, so that is set first.
pub(super) fn set_all(config: &TableConfig, options: &Options) -> Result<()> {
    let target = options.text(TARGET.key).map(|target| (TARGET.key, target));
    target.into_iter().chain(options.iter()).try_for_each(|(key, value)| config.set(key, value).map(drop))
}

fn is_kept_by_jobs(key: &str) -> bool {
    ["table.", "pipeline.", "execution.runtime-mode", DIR.key].iter().any(|start| key.starts_with(start))
}
