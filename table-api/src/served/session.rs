//! A session of a server. Its `INSERT`s become the server's jobs, and outlast it.

use std::sync::Arc;

use tamias_planner::internal::{JobDefinition, PlannerExt, deletes_a_table, repeats_a_table};
use tamias_planner::{Insert, Operation};
use tamias_runtime::internal::checkpoint::{JobKey, SavedColumns};
use tamias_runtime::internal::warnings::{self, muted, warn};
use tamias_runtime::internal::{ErrorExt, JobGraphExt};
use tamias_runtime::options::Options;
use tamias_runtime::time::{Clock, SystemClock};
use tamias_runtime::{Error, Result};

use super::catalogs::Catalogs;
use super::jobs::{Jobs, working_folder};
use super::keeper::on_one_line;
use super::options::{of_job, set_all};
use super::placement::Intent;
use super::record::{JobRecord, JobState};
use crate::config::TableConfig;
use crate::fault_tolerance::saved_columns;
use crate::hosted::Hosts;
use crate::job::JobClient;
use crate::options::fault_tolerance::{INTERVAL, REBUILD, START_AFRESH};
use crate::options::{DML_SYNC, REPLACE, SCRIPT_ID, Target, check_for_job};
use crate::result::TableResult;
use crate::session::{TableEnvironment, in_job, job_name, refusal_to_replace, sql_of};

/// The most bytes of a statement that its job shows once it is no longer running.
const SHOWN_SQL_SIZE: usize = 32 << 10;

/// Made by [`ServedEngine::create_session`](super::ServedEngine::create_session).
pub struct ServedSession {
    pub(super) tables: TableEnvironment,
    pub(super) jobs: Arc<Jobs>,
    pub(super) catalogs: Arc<Catalogs>,
    pub(super) hosts: Arc<Hosts>,
}

/// What a [`ServedSession`] answers to a statement.
#[non_exhaustive]
pub struct Answer {
    /// As a session's anywhere, except that an `INSERT` gives its job's id.
    pub result: TableResult,
    /// The job whose end the client is to wait for, under `table.dml-sync`.
    pub awaited: Option<JobClient>,
}

impl ServedSession {
    /// Executes one statement, for which alone the `overrides` are set. It waits for no job.
    pub fn execute(&self, statement: &str, overrides: &Options) -> Result<Answer> {
        let mut is_awaited = false;
        let result = TableResult::with_warnings_of(|| {
            let config = self.config_with(overrides)?;
            let options = config.snapshot();
            let operation = self.tables.0.planner.lock().prepare(statement, &options)?;
            is_awaited = matches!(operation, Operation::Insert(_)) && options.get(&DML_SYNC)?;
            self.carry_out(operation, &config).map_err(|error| error.in_sql(statement))
        })?;
        Ok(Answer { awaited: result.job_client().filter(|_| is_awaited).cloned(), result })
    }

    /// Fails unless `statement` is a sound `INSERT`, as the next one of a statement set must be.
    pub fn check_insert(&self, statement: &str, overrides: &Options) -> Result<()> {
        muted(|| {
            self.tables
                .0
                .planner
                .lock()
                .prepare_inserts(statement, &self.config_with(overrides)?.snapshot())
                .map(drop)
        })
    }

    /// The answer `OK`, to a statement that the caller has dealt with.
    pub fn ok(&self) -> Result<Answer> {
        Ok(Answer { result: TableResult::ok(&self.tables.config().snapshot())?, awaited: None })
    }

    /// All its options as they were written, without secrets.
    pub fn options(&self) -> Options {
        self.tables.config().as_written().without_secrets()
    }

    /// The session as any other, for statements that only list what it has. An `INSERT` there would not be kept.
    pub fn tables(&self) -> &TableEnvironment {
        &self.tables
    }

    fn config_with(&self, overrides: &Options) -> Result<TableConfig> {
        let config = self.tables.config().fork();
        set_all(&config, overrides).map(|()| config)
    }

    fn carry_out(&self, operation: Operation, config: &TableConfig) -> Result<TableResult> {
        let options = config.snapshot();
        match operation {
            Operation::Insert(inserts) => {
                let job = match Target::of_session(&options)? {
                    Target::Local => self.submit(&inserts, config)?,
                    Target::Cluster => self.tables.execute_internal(&inserts, None, &options)?,
                };
                TableResult::of_job_id(job, &options)
            }
            // The server's options may hold what it has read from variables that no session can.
            Operation::ShowOptions => TableResult::of_options(&config.as_written(), &options),
            Operation::ShowJobs(Some(ref id)) => {
                if let Some(JobState::Failed(report)) =
                    self.jobs.register.record_of(id).map(|record| record.state.clone())
                {
                    warnings::record(format!("the job has failed: {}", on_one_line(&report.into_error())));
                }
                self.tables.carry_out(operation, &options)
            }
            Operation::Done => self.catalogs.save().and_then(|()| TableResult::ok(&options)),
            other => self.tables.carry_out(other, &options),
        }
    }

    fn submit(&self, inserts: &[Insert], config: &TableConfig) -> Result<JobClient> {
        let options = config.snapshot();
        let (name, chosen) = job_name(inserts, None, &options);
        check_for_job(&options, Target::Local)?;
        if deletes_a_table(inserts) {
            return Err(refusal_to_replace("on a server"));
        }
        self.tables.config().warn_of_unused(&options);
        // The job is planned again from its record, and warns then. But only here can an error point into the statement.
        let graph =
            muted(|| self.tables.0.planner.lock().graph_of(inserts, &options)).map_err(in_job(&name))?;
        if options.get(&INTERVAL)?.is_none() {
            warn(format!(
                "job `{name}` takes no checkpoints, so it starts from its beginning each time that the server does"
            ));
        }
        let key = JobKey::new(chosen, inserts.iter().filter_map(Insert::table_name));
        let record = JobRecord {
            folder: key.new_folder_name(),
            key,
            name,
            script_id: options.get_optional(&SCRIPT_ID)?,
            state: JobState::Running,
            submit_time: SystemClock.now(),
            end_time: None,
            has_checkpoint: false,
            is_bounded: graph.is_bounded(),
            is_batch: inserts.iter().any(Insert::is_batch),
            fingerprint: graph.fingerprint().to_owned(),
            sql: shown_sql(inserts),
            definition: JobDefinition::of(inserts)?,
            jars: self.tables.0.functions.jars.added(),
            options: of_job(config),
            server_options: self.jobs.options.kept_by_jobs(),
            working_folder: working_folder()?,
        };
        let intent = Intent {
            replaces: options.get(&REPLACE)?,
            rebuilds: options.get(&REBUILD)?,
            only_continues: repeats_a_table(inserts),
            starts_afresh: options.get(&START_AFRESH)?,
        };
        let name = record.name.clone();
        let start = || {
            self.jobs.submit(record, self.tables.0.id, intent).map_err(with_rebuild_option).inspect_err(
                |_| {
                    if let Err(error) = self.tables.0.planner.lock().drop_tables_of(inserts) {
                        warn(format!("job `{name}` leaves its empty table: {}", error.message()));
                    }
                },
            )
        };
        self.tables.start_with_tables(inserts, &name, start)
    }
}

impl Drop for ServedSession {
    fn drop(&mut self) {
        self.hosts.release();
    }
}

/// A server's jobs share a folder, so a statement takes no columns from one with another name than its own.
pub(super) fn saved_columns_of_name(options: &Options) -> Result<Vec<SavedColumns>> {
    let (_, name) = job_name(&[], None, options);
    let mut saved = saved_columns(options)?;
    saved
        .retain(|saved| saved.is_chosen || saved.job.as_ref().is_some_and(|job| job.name.as_deref() == name));
    Ok(saved)
}

/// A refused edit advises the command's flag, which other clients do not have.
fn with_rebuild_option(error: Error) -> Error {
    let Some(help) = error.help_text().filter(|help| help.contains("with --rebuild")) else { return error };
    let help = format!("{help}. In a session, that flag is SET '{}' = 'true'", REBUILD.key);
    error.help(help)
}

fn shown_sql(inserts: &[Insert]) -> String {
    let sql = sql_of(inserts);
    if sql.len() <= SHOWN_SQL_SIZE {
        return sql;
    }
    format!("{} ..", &sql[..sql.floor_char_boundary(SHOWN_SQL_SIZE)])
}
