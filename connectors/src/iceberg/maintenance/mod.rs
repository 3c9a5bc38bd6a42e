//! How a sink looks after its table.
//!
//! The tasks run between one commit and the next checkpoint, so they never race with their own job, whose rows flow on meanwhile.
//! One that fails, or that another writer gets in the way of, changes nothing and is tried again when it is next due.

mod compaction;
mod expiry;
pub(super) mod folding;
mod orphans;
mod rewrite;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tamias_runtime::internal::time::millis;
use tamias_runtime::options::{OptionReader, Options};
use tamias_runtime::time::{Clock, SystemClock};
use tamias_runtime::{ErrorKind, Result};

use self::expiry::Reachability;
use super::options::maintenance::{MaintenanceOptions, Schedule, limits_deleting};
use super::options::write::WriteOptions;
use super::table::Table;

pub(super) struct Maintenance {
    options: MaintenanceOptions,
    /// The job's options that are not the table's properties. Those may be altered while it runs.
    own_options: Options,
    /// The time from which the table's folder may have files that the job has yet to commit.
    writing_since: i64,
    folding: Backlog,
    compaction: Backlog,
    expiry: Backlog,
    orphans: Backlog,
    reachability: Reachability,
}

/// What it takes to write files and to make a snapshot of them.
#[derive(Clone)]
pub(super) struct TaskContext {
    pub(super) options: WriteOptions,
    pub(super) job: Arc<str>,
    pub(super) temporary_folder: PathBuf,
}

/// What has happened since a task last ran.
#[derive(Clone, Copy, Default)]
struct Backlog {
    commits: usize,
    last_run: Option<Instant>,
}

impl Maintenance {
    /// `declared` are the options of the table's definition, with any hints.
    pub(super) fn new(table: &mut Table, declared: &Options) -> Result<Self> {
        // A definition has copies of the properties as they were when the job was planned, which may be long ago.
        let is_own = |(key, value): &(&str, &str)| {
            table
                .state
                .property(key)
                .is_none_or(|property| property != *value && !limits_deleting(key, property))
        };
        let own_options = declared.iter().filter(is_own).collect();
        Ok(Self {
            options: take_up_options(table, &own_options)?,
            own_options,
            writing_since: SystemClock.now(),
            folding: Backlog::default(),
            compaction: Backlog::default(),
            expiry: Backlog::default(),
            orphans: Backlog::default(),
            reachability: Reachability::default(),
        })
    }

    pub(super) fn folds(&self) -> bool {
        self.options.folding.is_some()
    }

    /// Runs the tasks that are due, once all that the job has prepared is committed. It fails only if the job has been cancelled.
    pub(super) fn after_checkpoint(
        &mut self,
        table: &mut Table,
        context: &TaskContext,
        has_committed: bool,
        is_ending: bool,
    ) -> Result<()> {
        for backlog in [&mut self.folding, &mut self.compaction, &mut self.expiry, &mut self.orphans] {
            backlog.commits += usize::from(has_committed);
        }
        let name = table.name.clone();
        let settle = |task: &str, outcome: Result<()>| match outcome {
            Err(error) if error.kind() != ErrorKind::Cancelled => {
                tracing::warn!(
                    "job `{}` could not {task} of `{name}`, and will try again: {}",
                    context.job,
                    error.message()
                );
                Ok(())
            }
            outcome => outcome,
        };
        match take_up_options(table, &self.own_options) {
            Ok(options) => self.options = options,
            Err(error) if has_committed => return settle("read the options for the maintenance", Err(error)),
            Err(_) => return Ok(()),
        }
        let options = &self.options;
        // Equality deletes keep some readers out, so they also go as soon as the job has nothing else to do.
        if let Some(schedule) = options.folding
            && self.folding.take_if_due(schedule, is_ending || !has_committed)
        {
            settle("fold the equality deletes", folding::run(table, context))?;
        }
        if let Some((schedule, limits)) = options.compaction
            && self.compaction.take_if_due(schedule, is_ending)
        {
            let outcome = compaction::run(table, context, limits);
            if outcome.as_ref().is_ok_and(|has_left_some| *has_left_some) {
                self.compaction = Backlog::default();
            }
            settle("compact the files", outcome.map(drop))?;
        }
        if let Some((schedule, retention)) = options.expiry
            && self.expiry.take_if_due(schedule, is_ending)
        {
            settle("expire the snapshots", expiry::run(table, context, retention, &mut self.reachability))?;
        }
        if let Some((schedule, least_age)) = options.orphans
            && self.orphans.take_if_due(schedule, is_ending)
        {
            let cutoff = SystemClock.now().saturating_sub(millis(least_age)).min(self.writing_since);
            settle("delete the orphan files", orphans::run(table, cutoff, &mut self.reachability))?;
        }
        self.writing_since = SystemClock.now();
        Ok(())
    }
}

/// The options as the `table` has them now, under the job's `own`.
fn take_up_options(table: &mut Table, own: &Options) -> Result<MaintenanceOptions> {
    let options = MaintenanceOptions::new(&OptionReader::new(&table.properties_under(own)))?;
    table.deletes_old_metadata = options.expiry.is_some();
    Ok(options)
}

impl Backlog {
    /// Whether its task is to run now. Each is at a run's first checkpoint, so that a job which is often restarted still gets to it.
    fn take_if_due(&mut self, schedule: Schedule, is_urgent: bool) -> bool {
        let is_due = self.last_run.is_none_or(|last_run| {
            self.commits >= schedule.commits
                || (self.commits > 0 && (is_urgent || last_run.elapsed() >= schedule.interval))
        });
        if is_due {
            *self = Self { commits: 0, last_run: Some(Instant::now()) };
        }
        is_due
    }
}
