//! How a session's jobs checkpoint, resume and restart.

use std::sync::Arc;

use parking_lot::Mutex;
use tamias_connectors::internal::s3::locate;
use tamias_planner::Insert;
use tamias_runtime::internal::checkpoint::{
    Checkpointing, JobKey, SavedColumns, ScriptRun, columns_in_checkpoints, columns_in_savepoints,
};
use tamias_runtime::internal::job::{Backoff, FaultTolerance, JobKeeper, RestartStrategy};
use tamias_runtime::internal::storage::Location;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::internal::{JobExt, JobGraphExt};
use tamias_runtime::job::{Job, JobGraph, JobStatus};
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use crate::options::Target;
use crate::options::fault_tolerance::*;

/// What a session remembers of its jobs with checkpoints, so that each has the same key in the program's next run.
#[derive(Default)]
pub(crate) struct CheckpointedJobs {
    jobs: Vec<CheckpointedJob>,
    script: Option<ScriptRun>,
    /// Set in a session that is only there to start one job of a server.
    kept: Option<KeptJob>,
}

/// What a server has settled for a job.
pub(crate) struct KeptJob {
    pub(crate) keeper: Arc<dyn JobKeeper>,
    pub(crate) place: usize,
    /// The name of its folder of checkpoints.
    pub(crate) folder: String,
}

struct CheckpointedJob {
    key: JobKey,
    fingerprint: String,
    status: LastStatus,
}

/// A job's status when it was last looked at. The handle of a job that has ended is not kept.
enum LastStatus {
    Running(Job),
    /// It has failed or been stopped, and a later run can resume it.
    Unfinished,
    Finished,
}

/// What the job of `inserts`, whose user chose `name`, is planned as.
pub(crate) struct JobPlan<'a> {
    pub(crate) inserts: &'a [Insert],
    pub(crate) graph: &'a JobGraph,
    pub(crate) name: Option<&'a str>,
}

/// Gives `start` the fault tolerance that `options` ask for. It returns the job, unless it only looks at what that would do.
pub(crate) fn with_fault_tolerance(
    earlier: &Mutex<CheckpointedJobs>,
    JobPlan { inserts, graph, name }: JobPlan<'_>,
    options: &Options,
    start: impl FnOnce(FaultTolerance) -> Result<Option<Job>>,
) -> Result<Option<Job>> {
    let interval = options.get(&INTERVAL)?;
    let dir = options.get_optional(&DIR)?;
    let key = JobKey::new(name, inserts.iter().filter_map(Insert::table_name));
    let is_batch = inserts.iter().any(Insert::is_batch);
    let mut tolerance = FaultTolerance::default();
    tolerance.restore_from = recovery_path(inserts, options)?;
    tolerance.ignores_unclaimed_state = options.get(&IGNORE_UNCLAIMED)?;
    tolerance.key = Some(key.clone());
    tolerance.keeper = earlier.lock().kept.as_ref().map(|kept| kept.keeper.clone());
    if !is_batch {
        let savepoints = options.get_optional(&FROM)?.unwrap_or_default();
        tolerance.savepoints = savepoints.iter().map(|path| locate(path, options)).collect::<Result<_>>()?;
        tolerance.rebuilds = options.get(&REBUILD)?;
    } else if options.text(FROM.key).is_some() || options.get(&REBUILD)? {
        warn("a job in batch mode has no state to start from or to rebuild, and so runs as ever".to_owned());
    }
    // Whoever reads a query's result would see its rows again after a restart, and miss some after a resumption.
    if key.sinks.is_empty() {
        return start(tolerance);
    }
    if !is_batch {
        tolerance.restarts = restart_strategy(options, interval.is_some() && !graph.is_bounded())?;
    }
    match (interval, &dir) {
        (None, Some(_)) => {
            warn(format!("no checkpoints are taken or resumed from without `{}`", INTERVAL.key))
        }
        (Some(_), None) => warn(format!("without `{}`, checkpoints end with this process", DIR.key)),
        _ => {}
    }
    if tolerance.rebuilds && (interval.is_none() || dir.is_none()) {
        return Err(Error::invalid_option("a job without checkpoints in a folder has nothing to rebuild")
            .help(format!("set `{}` and `{}` as they were when it ran", INTERVAL.key, DIR.key)));
    }
    if interval.is_none() {
        return start(tolerance);
    }
    let dir = dir.map(|dir| locate(&dir, options)).transpose()?;
    let mut earlier = earlier.lock();
    let key = earlier.next_place(key, graph.fingerprint());
    let keeps_ledgers = dir.is_some() && !is_batch && options.get(&LEDGERS)?;
    let mut checkpointing = Checkpointing::new(dir, key.clone(), if is_batch { None } else { interval });
    checkpointing.min_pause = options.get(&MIN_PAUSE)?;
    checkpointing.timeout = options.get(&TIMEOUT)?;
    checkpointing.tolerable_failures = options.get(&TOLERABLE_FAILURES)?;
    checkpointing.retained = options.get(&NUM_RETAINED)?;
    checkpointing.outlives_cancel = options.get(&OUTLIVES_CANCEL)?;
    checkpointing.starts_afresh = options.get(&START_AFRESH)?;
    checkpointing.folder = earlier.kept.as_ref().map(|kept| kept.folder.clone());
    checkpointing.script = earlier.script.clone();
    checkpointing.keeps_ledgers = keeps_ledgers;
    tolerance.key = Some(key.clone());
    tolerance.checkpointing = Some(checkpointing);
    let job = start(tolerance)?;
    earlier.jobs.retain(|other| other.key != key);
    let fingerprint = graph.fingerprint().to_owned();
    earlier.jobs.push(CheckpointedJob {
        key,
        fingerprint,
        status: job.clone().map_or(LastStatus::Finished, LastStatus::Running),
    });
    Ok(job)
}

/// The savepoint or checkpoint that the job of `inserts` is to start from.
pub(crate) fn recovery_path(inserts: &[Insert], options: &Options) -> Result<Option<Location>> {
    let path = options.get_optional(&RECOVERY_PATH)?.flatten();
    if path.is_some() && inserts.iter().any(Insert::is_batch) {
        return Err(Error::unsupported(format!("`{}` in batch mode", RECOVERY_PATH.key))
            .help("RESET the option first"));
    }
    path.map(|path| locate(&path, options)).transpose()
}

/// The columns of the tables that declare none, from all that a job with these options may start from. Savepoints come first.
pub(crate) fn saved_columns(options: &Options) -> Result<Vec<SavedColumns>> {
    if Target::of_session(options)? == Target::Cluster {
        return Ok(Vec::new());
    }
    let mut savepoints = options.get_optional(&FROM)?.unwrap_or_default();
    savepoints.extend(options.get_optional(&RECOVERY_PATH)?.flatten());
    let mut saved = Vec::new();
    for path in savepoints {
        saved.extend(columns_in_savepoints(&locate(&path, options)?)?);
    }
    let resumes = options.get(&INTERVAL)?.is_some() && !options.get(&START_AFRESH)?;
    if resumes && let Some(dir) = options.get_optional(&DIR)? {
        saved.extend(columns_in_checkpoints(&locate(&dir, options)?)?);
    }
    Ok(saved)
}

impl CheckpointedJobs {
    pub(crate) fn keep(&mut self, job: KeptJob) {
        self.kept = Some(job);
    }

    pub(crate) fn begin_script(&mut self) {
        self.script = Some(ScriptRun::default());
    }

    /// Ends the script's run if all its jobs have finished, and returns whether they have.
    pub(crate) fn finish_script(mut self) -> Result<bool> {
        self.refresh_statuses();
        let have_finished = self.jobs.iter().all(|job| matches!(job.status, LastStatus::Finished));
        if have_finished && let Some(script) = self.script {
            script.finish()?;
        }
        Ok(have_finished)
    }

    /// Gives `key` the next place among the jobs that share it. Outside a script, a job that has ended unfinished
    /// takes its own place again, and so resumes.
    fn next_place(&mut self, mut key: JobKey, fingerprint: &str) -> JobKey {
        if let Some(kept) = &self.kept {
            key.place = kept.place;
            return key;
        }
        self.refresh_statuses();
        let is_resumed = |job: &CheckpointedJob| {
            self.script.is_none()
                && matches!(job.status, LastStatus::Unfinished)
                && job.fingerprint == fingerprint
        };
        while self.jobs.iter().any(|job| job.key == key && !is_resumed(job)) {
            key.place += 1;
        }
        key
    }

    fn refresh_statuses(&mut self) {
        for CheckpointedJob { status, .. } in &mut self.jobs {
            if let LastStatus::Running(job) = status
                && !matches!(job.status(), JobStatus::Running | JobStatus::Restarting)
            {
                *status = if job.is_complete() { LastStatus::Finished } else { LastStatus::Unfinished };
            }
        }
    }
}

fn restart_strategy(options: &Options, is_endless_with_checkpoints: bool) -> Result<RestartStrategy> {
    let backoff = Backoff {
        initial: options.get(&INITIAL_BACKOFF)?,
        max: options.get(&MAX_BACKOFF)?,
        multiplier: options.get(&BACKOFF_MULTIPLIER)?,
        jitter: options.get(&BACKOFF_JITTER)?,
        reset_after: options.get(&BACKOFF_RESET)?,
        attempts: options.get_optional(&BACKOFF_ATTEMPTS)?.unwrap_or(u32::MAX),
    };
    let is_for_others = |key: &&str| key.starts_with("restart-strategy.f");
    if let Some(key) = options.iter().map(|(key, _)| key).find(is_for_others)
        && options.text(STRATEGY.key).is_none()
    {
        warn(format!("the option `{key}` has no effect without `{}`", STRATEGY.key));
    }
    Ok(match options.get_optional(&STRATEGY)? {
        None if is_endless_with_checkpoints => RestartStrategy::AfterIoErrors(backoff),
        None | Some(Strategy::Disable) => RestartStrategy::Never,
        Some(Strategy::FixedDelay) => RestartStrategy::FixedDelay {
            attempts: options.get(&FIXED_ATTEMPTS)?,
            delay: options.get(&FIXED_DELAY)?,
        },
        Some(Strategy::FailureRate) => RestartStrategy::FailureRate {
            max_failures: options.get(&RATE_FAILURES)?,
            interval: options.get(&RATE_INTERVAL)?,
            delay: options.get(&RATE_DELAY)?,
        },
        Some(Strategy::ExponentialDelay) => RestartStrategy::ExponentialDelay(backoff),
    })
}
