//! Submitting a job, and naming it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array};
use itertools::Itertools;
use tamias_planner::internal::config::time_zone;
use tamias_planner::internal::{PlannerExt, deletes_a_table, needs_its_table_first, program_rows_of};
use tamias_planner::{Insert, Query};
use tamias_runtime::connector::{CancelToken, JobContext, Rejects};
use tamias_runtime::internal::job::DiskSettings;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::internal::{CancelTokenExt, JobContextExt, JobExt};
use tamias_runtime::job::{Job, JobGraph};
use tamias_runtime::options::{Options, without_secrets};
use tamias_runtime::types::{Field, TypeKind, arrow_schema};
use tamias_runtime::{Error, Result, record_batch};

use super::TableEnvironment;
use crate::fault_tolerance::{JobPlan, with_fault_tolerance};
use crate::job::{JobClient, JobHandle, Submission};
use crate::options::fault_tolerance::{DIR, DISK_LIMIT, INTERVAL, LARGE_KEY_SIZE, MEMORY_LIMIT, TMP_DIRS};
use crate::options::target::ATTACHED;
use crate::options::{
    BATCH_SIZE, DEAD_LETTER_FAILING_ROWS, DEAD_LETTER_PATH, DML_SYNC, JOB_NAME, PIPELINE_NAME, STALL_WARNING,
    Target, check_for_job,
};
use crate::remote::TranslatedJob;
use crate::result::TableResult;
use crate::result::collect::collector;

/// A job that has been planned for its target. Nothing outside the process has been touched.
pub(crate) enum PlannedJob {
    Local(JobGraph),
    Cluster(TranslatedJob),
}

impl TableEnvironment {
    /// Starts the job that carries out `inserts`. Every job starts here, and nowhere else gets a name.
    ///
    /// The name is the first that is not blank of `name`, `job.name` and `pipeline.name`; or else it is made
    /// from the sinks.
    pub(crate) fn execute_internal(
        &self,
        inserts: &[Insert],
        name: Option<&str>,
        options: &Options,
    ) -> Result<JobClient> {
        if inserts.is_empty() {
            return Err(nothing_to_execute());
        }
        let (name, chosen) = job_name(inserts, name, options);
        let submission = Arc::new(Submission {
            sql: sql_of(inserts),
            is_batch: inserts.iter().any(Insert::is_batch),
            is_query: inserts.iter().all(|insert| insert.table_name().is_none()),
            stall_warning: options.get(&STALL_WARNING)?,
            config: self.config().clone(),
            program_rows: program_rows_of(inserts).into(),
        });
        let target = Target::of_job(inserts, options)?;
        check_for_job(options, target)?;
        if target == Target::Local {
            self.config().warn_of_unused(options);
        }
        let handle = match self.plan_job(inserts, &name, target, options).map_err(in_job(&name))? {
            PlannedJob::Local(graph) => {
                JobHandle::Local(self.start_locally(inserts, &graph, &name, chosen, options)?)
            }
            PlannedJob::Cluster(job) => JobHandle::Cluster(
                self.start_with_tables(inserts, &name, || job.submit(options).map_err(in_job(&name)))?,
            ),
        };
        let job = JobClient(handle, submission);
        if target == Target::Local || options.get(&ATTACHED)? {
            self.0.engine.add_job(self.0.id, job.clone());
        }
        Ok(job)
    }

    /// Has `start` start a job, and creates the table of any `CREATE TABLE AS`. That is done last, so that a job which is refused
    /// leaves none, unless the job needs it.
    pub(crate) fn start_with_tables<T>(
        &self,
        inserts: &[Insert],
        name: &str,
        start: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let create = || self.0.planner.lock().create_tables_of(inserts);
        if needs_its_table_first(inserts) {
            return create().and_then(|()| start());
        }
        let job = start()?;
        // The job is running, so the caller must get it whatever the catalog says.
        if let Err(error) = create() {
            warn(format!("job `{name}` is running, but its table was not created: {}", error.message()));
        }
        Ok(job)
    }

    /// Plans the job of `inserts` for its target. A local one has then created the table of any `CREATE TABLE AS`.
    pub(crate) fn plan_job(
        &self,
        inserts: &[Insert],
        name: &str,
        target: Target,
        options: &Options,
    ) -> Result<PlannedJob> {
        if inserts.iter().any(Insert::is_batch) && options.get(&DEAD_LETTER_FAILING_ROWS)? {
            return Err(Error::unsupported(format!("`{}` in batch mode", DEAD_LETTER_FAILING_ROWS.key))
                .help("run it in streaming mode, or use TRY_CAST and leave out the NULLs"));
        }
        let can_resume = target == Target::Local
            && !inserts.iter().any(Insert::is_batch)
            && options.get(&INTERVAL)?.is_some()
            && options.text(DIR.key).is_some();
        if can_resume && deletes_a_table(inserts) {
            return Err(refusal_to_replace("by a job that resumes from its checkpoints"));
        }
        let mut planner = self.0.planner.lock();
        match target {
            Target::Local => planner.compile(inserts, options).map(PlannedJob::Local),
            Target::Cluster => TranslatedJob::new(&planner, inserts, name, options, &self.0.functions.jars)
                .map(PlannedJob::Cluster),
        }
    }

    fn start_locally(
        &self,
        inserts: &[Insert],
        graph: &JobGraph,
        name: &str,
        chosen: Option<&str>,
        options: &Options,
    ) -> Result<Job> {
        if let Some(folder) = &options.get_optional(&TMP_DIRS)?.flatten()
            && let Err(cause) = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder))
        {
            warn(format!(
                "job `{name}` will fail if it has to spill: `{}` is `{}`, which is no folder that can be written: {cause}",
                TMP_DIRS.key,
                folder.display()
            ));
        }
        if options.get(&DEAD_LETTER_FAILING_ROWS)? && options.text(DEAD_LETTER_PATH.key).is_none() {
            warn(format!(
                "job `{name}` only counts the rows that it drops, as `{}` is not set",
                DEAD_LETTER_PATH.key
            ));
        }
        let context = self.job_context(name, options)?;
        let start = |tolerance| Job::start_with(graph, context, tolerance).map(Some);
        let job = with_fault_tolerance(
            &self.0.checkpointed_jobs,
            JobPlan { inserts, graph, name: chosen },
            options,
            start,
        )?;
        job.ok_or_else(|| Error::internal("a job that was started has no handle"))
    }

    pub(crate) fn job_context(&self, name: &str, options: &Options) -> Result<JobContext> {
        let mut context = JobContext::new(name);
        context.batch_size = options.get(&BATCH_SIZE)?;
        if let Some(path) = options.get_optional(&DEAD_LETTER_PATH)? {
            context.rejects = Rejects::with_dead_letters(name, path);
        }
        context.memory_limit = options.get_optional(&MEMORY_LIMIT)?;
        let folder = options.get_optional(&TMP_DIRS)?.flatten();
        context.set_disk(DiskSettings {
            folder,
            limit: options.get_optional(&DISK_LIMIT)?,
            large_key_size: options.get(&LARGE_KEY_SIZE)?.try_into().unwrap_or(usize::MAX),
        });
        context.set_memory_pool(self.0.engine.memory.clone());
        context.set_time_zone(time_zone(options)?);
        context.set_drops_failing_rows(options.get(&DEAD_LETTER_FAILING_ROWS)?);
        Ok(context)
    }

    /// Answers as Flink does: -1 for each sink, as the number of rows is not known yet.
    pub(crate) fn submit_inserts(&self, inserts: &[Insert], options: &Options) -> Result<TableResult> {
        let job = self.execute_internal(inserts, None, options)?;
        if options.get(&DML_SYNC)? {
            wait_unless_interrupted(&job)?;
        }
        let fields = sink_names(inserts)
            .into_iter()
            .map(|name| Field::new(name, TypeKind::BigInt.nullable()))
            .collect_vec();
        let unknown: ArrayRef = Arc::new(Int64Array::from(vec![-1]));
        let row = record_batch(arrow_schema(&fields), vec![unknown; fields.len()], 1)?;
        TableResult::of_insert(fields, row, job, options)
    }

    pub(crate) fn submit_query(&self, query: Query, options: &Options) -> Result<TableResult> {
        let fields = query.fields();
        let (sink, batches) = collector();
        let job = self.execute_internal(&[query.into_sink(sink.clone())], None, options)?;
        TableResult::of_query(fields, sink.changelog_mode_of_query(), batches, job, options)
    }
}

/// Waits for the end of `job`, which is stopped if the work of this thread is cancelled, as by Ctrl-C in Python.
fn wait_unless_interrupted(job: &JobClient) -> Result<()> {
    loop {
        if let Some(outcome) = job.wait_timeout(Duration::from_millis(100)) {
            return outcome;
        }
        if CancelToken::check_thread().is_err() {
            job.stop();
        }
    }
}

/// The name of a job, and the same again if its user chose it.
pub(crate) fn job_name<'a>(
    inserts: &[Insert],
    name: Option<&'a str>,
    options: &'a Options,
) -> (String, Option<&'a str>) {
    let chosen = [name, options.text(JOB_NAME.key), options.text(PIPELINE_NAME.key)]
        .into_iter()
        .flatten()
        .find(|name| !name.trim().is_empty());
    (chosen.map_or_else(|| default_name(&sink_names(inserts)), str::to_owned), chosen)
}

/// The statements of a job, without their secrets.
pub(crate) fn sql_of(inserts: &[Insert]) -> String {
    inserts.iter().map(Insert::sql).dedup().map(without_secrets).join(";\n\n")
}

pub(crate) fn in_job(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format!("in job `{name}`"))
}

fn default_name(sinks: &[String]) -> String {
    if sinks.is_empty() { "collect".to_owned() } else { format!("insert-into_{}", sinks.join(",")) }
}

/// The sinks' full names. One that is written several times is numbered.
fn sink_names(inserts: &[Insert]) -> Vec<String> {
    let names = inserts.iter().filter_map(Insert::table_name).collect_vec();
    let numbered = |(index, name): (usize, &String)| {
        let count = |among: &[String]| among.iter().filter(|other| *other == name).count();
        if count(&names) == 1 { name.clone() } else { format!("{name}_{}", count(&names[..=index])) }
    };
    names.iter().enumerate().map(numbered).collect()
}

pub(crate) fn nothing_to_execute() -> Error {
    Error::invalid_query("No operators defined in streaming topology. Cannot execute.").help(
        "execute_sql(\"INSERT ..\") starts its job by itself. To name that job, set the option `job.name` before the call; \
         to wait for it, call wait() on the result",
    )
}

/// `circumstance` says why the rows that a `REPLACE TABLE AS` would delete may be those of its own job.
pub(crate) fn refusal_to_replace(circumstance: &str) -> Error {
    Error::unsupported(format!("replacing an Iceberg table {circumstance}")).help(
        "to keep the job's rows, use CREATE TABLE IF NOT EXISTS .. AS; to replace them, use INSERT OVERWRITE, or DROP TABLE and CREATE TABLE",
    )
}
