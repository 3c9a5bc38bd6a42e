//! Takes a job's checkpoints, one at a time, and its last one when all its tasks have ended.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, never, select_biased};

use super::recovery::Recovery;
use super::shared::{SavepointRequest, Shared};
use crate::checkpoint::metadata::{Metadata, SavedNode};
use crate::checkpoint::{CheckpointInfo, Snapshot, Store};
use crate::connector::{CommitPoint, JobContext};
use crate::operators::Stage;
use crate::storage::Location;
use crate::task::reports::{FinishedOperator, Report, Stop, TaskSnapshot};
use crate::{Error, ErrorKind, Result};

/// How often the operators of ended tasks are asked to give memory back, and the job's lease is looked at.
const UPKEEP_INTERVAL: Duration = Duration::from_millis(100);

/// How long a job that has neither goes without looking at the clock.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The longest wait before a failed checkpoint is tried again, once the job is about to end.
const LAST_PAUSE: Duration = Duration::from_secs(1);

/// How often a replay logs how far it has come.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Coordinator<'a> {
    recovery: &'a mut Recovery,
    shared: &'a Shared,
    job: &'a JobContext,
    tasks: Vec<TaskState>,
    snapshot: Snapshot,
    /// When the checkpoint that is being taken started.
    started: Option<Instant>,
    /// When the checkpoint that is being taken times out. Between checkpoints, when the next one starts.
    due: Option<Instant>,
    /// How often the checkpoint that is being taken has timed out, or failed to be written.
    failures: u32,
    is_suspended: bool,
    /// The savepoint that is to be made of the checkpoint that is being taken.
    savepoint: Option<SavepointRequest>,
    last_progress: Instant,
}

/// Where a source stands when a stage of a rebuild is over.
pub(super) struct FinalSource {
    pub(super) node: usize,
    pub(super) saved: SavedNode,
    pub(super) positions: Arc<BTreeMap<String, String>>,
}

#[derive(Default)]
struct TaskState {
    /// Whether the barrier of the checkpoint that is being taken has passed it.
    has_passed: bool,
    has_ended: bool,
    /// What the task handed over when it ended, until a checkpoint takes that.
    final_report: Option<(TaskSnapshot, Vec<FinishedOperator>)>,
}

/// How a run ended, short of a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Finished,
    /// The job was stopped, and can be resumed.
    Suspended,
}

impl<'a> Coordinator<'a> {
    pub(super) fn new(
        recovery: &'a mut Recovery,
        shared: &'a Shared,
        job: &'a JobContext,
        snapshot: Snapshot,
        tasks: usize,
    ) -> Self {
        let tasks = (0..tasks).map(|_| TaskState::default()).collect();
        let mut new = Self {
            recovery,
            shared,
            job,
            tasks,
            snapshot,
            started: None,
            due: None,
            failures: 0,
            is_suspended: false,
            savepoint: None,
            last_progress: Instant::now(),
        };
        new.schedule(Instant::now());
        new
    }

    /// Starts a checkpoint at once, if the job takes any. Returns whether it does.
    pub(super) fn start_first(&mut self, requested: &AtomicU64) -> bool {
        self.due.is_some() && self.on_due(requested).is_ok()
    }

    /// Returns when all tasks have hung up.
    pub(super) fn run(
        &mut self,
        reports: Receiver<Report>,
        requested: &AtomicU64,
        is_starting: &AtomicBool,
    ) -> Result<()> {
        loop {
            self.log_progress();
            let needs_upkeep =
                self.recovery.leased_store().is_some() || self.finished_operators().next().is_some();
            let upkeep = Instant::now() + if needs_upkeep { UPKEEP_INTERVAL } else { LONGEST_WAIT };
            let wake = self.due.map_or(upkeep, |due| due.min(upkeep));
            let may_save = self.started.is_none() && self.recovery.stage() == Stage::Live;
            let savepoint_requests =
                if may_save { self.shared.savepoint_requests.1.clone() } else { never() };
            let report = select_biased! {
                recv(savepoint_requests) -> request => {
                    self.savepoint = request.ok();
                    self.begin(requested);
                    continue;
                }
                recv(reports) -> report => report.map_err(RecvTimeoutError::from),
                default(wake.saturating_duration_since(Instant::now())) => Err(RecvTimeoutError::Timeout),
            };
            match report {
                Ok(Report::Passed(task_snapshot)) => {
                    self.tasks[task_snapshot.task].has_passed = true;
                    self.snapshot.add_task(task_snapshot);
                }
                Ok(Report::Ended(task_snapshot, finished_operators)) => {
                    self.is_suspended |= task_snapshot.is_suspended;
                    let task = &mut self.tasks[task_snapshot.task];
                    task.has_ended = true;
                    task.final_report = Some((task_snapshot, finished_operators));
                }
                Err(RecvTimeoutError::Timeout) if Some(wake) != self.due => self.keep_up()?,
                Err(RecvTimeoutError::Timeout) => self.on_due(requested)?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            let is_complete = self.tasks.iter().all(|task| task.has_passed || task.has_ended)
                && self.tasks.iter().any(|task| !task.has_ended);
            if let Some(started) = self.started.take_if(|_| is_complete) {
                match self.savepoint.take() {
                    Some(request) => self.take_savepoint(&request, started).map_err(in_checkpoint)?,
                    None => self.checkpoint(started).map_err(in_checkpoint)?,
                }
                is_starting.store(false, Ordering::SeqCst);
                self.schedule(started);
            }
        }
    }

    /// Whether a stop has ended a source before its input did.
    pub(super) fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    /// Publishes the rest of the output, once all tasks have ended well.
    pub(super) fn conclude(mut self, stop: &Stop, final_sources: &[FinalSource]) -> Result<Ending> {
        self.tasks.iter_mut().for_each(|task| task.has_passed = false);
        let takes_checkpoints = self.snapshot.files.is_some();
        let stage = self.recovery.stage();
        if (self.is_suspended || stage != Stage::Live) && takes_checkpoints {
            let finished_operators = self.take_final_reports();
            // A stop cuts a replay short. It does not cut a delivery short, which comes before any other work.
            if stage == Stage::Delivery || (stage == Stage::Replay && self.shared.stop.get().is_none()) {
                final_sources.iter().for_each(|source| {
                    self.snapshot.set_source(source.node, &source.saved, &source.positions)
                });
                self.recovery.complete_stage();
            }
            self.checkpoint_with(finished_operators, Instant::now()).map_err(in_checkpoint)?;
            // What has just been published is left out again, so that nothing depends on its staying where it is.
            self.snapshot.prepare(CommitPoint::Checkpoint)?;
            self.recovery.amend(Metadata { is_stopped: true, ..self.snapshot.metadata(false) })?;
            if let Some(folder) = &stop.savepoint {
                self.snapshot.put_savepoint_files(folder)?;
                self.write_savepoint(folder)?;
            }
            return Ok(Ending::Suspended);
        }
        let finished_operators = self.take_final_reports();
        match &stop.savepoint {
            Some(folder) if self.is_suspended => {
                self.suspend_into(folder, finished_operators).map_err(in_checkpoint)?;
                return Ok(Ending::Suspended);
            }
            Some(_) => self.snapshot.save(finished_operators)?,
            None => drop(finished_operators),
        }
        self.commit(CommitPoint::End)
            .map_err(|error| if takes_checkpoints { in_checkpoint(error) } else { error })?;
        if takes_checkpoints || stop.savepoint.is_some() {
            self.snapshot.acknowledge()?;
        }
        if let Some(folder) = &stop.savepoint {
            self.snapshot.put_savepoint_files(folder)?;
            self.write_savepoint(folder)?;
        }
        Ok(Ending::Finished)
    }

    /// Completes the checkpoint that has been taken for a savepoint, and makes that of it. A failure to write the savepoint is the
    /// request's, and not the job's.
    fn take_savepoint(&mut self, request: &SavepointRequest, started: Instant) -> Result<()> {
        let folder = &request.folder;
        let outcome = if self.snapshot.files.is_some() {
            self.checkpoint(started)?;
            // A second one leaves out what the sinks have just published, so that nothing depends on its staying where it is.
            self.checkpoint_with(Vec::new(), Instant::now())?;
            self.snapshot.put_savepoint_files(folder).and_then(|()| self.write_savepoint(folder))
        } else {
            let finished_operators = self.take_final_reports();
            self.snapshot.save(finished_operators)?;
            self.shared.history.lock().is_checkpointing = false;
            match self.snapshot.put_savepoint_files(folder) {
                Ok(()) => {
                    self.commit(CommitPoint::Checkpoint)?;
                    self.snapshot.acknowledge()?;
                    self.write_savepoint(folder)
                }
                Err(error) => Err(error),
            }
        };
        if outcome.is_ok() {
            tracing::info!("job `{}` has taken the savepoint `{folder}`", self.job.name);
        }
        // Whoever has asked may have gone.
        _ = request.outcome.send(outcome);
        Ok(())
    }

    fn write_savepoint(&self, folder: &Location) -> Result<()> {
        self.snapshot.write_savepoint(folder, |metadata| Metadata {
            is_stopped: self.is_suspended,
            ..self.recovery.completed(metadata)
        })
    }

    fn log_progress(&mut self) {
        if self.recovery.stage() == Stage::Replay && self.last_progress.elapsed() >= PROGRESS_INTERVAL {
            self.last_progress = Instant::now();
            let percent = (100.0 * self.shared.progress().unwrap_or(0.0)).floor();
            tracing::info!("job `{}` is being rebuilt: it has read {percent}% again", self.job.name);
        }
    }

    /// Stops a job that takes no checkpoints. Its savepoint stands between the two phases of the commit instead.
    fn suspend_into(
        &mut self,
        savepoint: &Location,
        finished_operators: Vec<FinishedOperator>,
    ) -> Result<()> {
        self.snapshot.save(finished_operators)?;
        self.snapshot.put_savepoint_files(savepoint)?;
        self.snapshot.prepare(CommitPoint::Checkpoint)?;
        self.write_savepoint(savepoint)?;
        self.snapshot.commit()?;
        self.snapshot.acknowledge()?;
        self.snapshot.prepare(CommitPoint::Checkpoint)?;
        self.write_savepoint(savepoint)
    }

    fn keep_up(&mut self) -> Result<()> {
        self.recovery.leased_store().map_or(Ok(()), Store::check_last_heartbeat)?;
        self.finished_operators()
            .try_for_each(|finished| finished.operator.try_each_state(&mut |_, state| state.relieve()))
    }

    /// Does both phases of the commit, with a checkpoint between them if the job takes any. Returns its number and folder.
    fn commit(&mut self, point: CommitPoint) -> Result<Option<(u64, PathBuf)>> {
        self.snapshot.prepare(point)?;
        let metadata = self.snapshot.metadata(point == CommitPoint::End);
        let published = self.persist(|this| {
            this.snapshot.put_sink_files()?;
            this.recovery.publish(metadata.clone())
        })?;
        self.snapshot.commit()?;
        self.persist(|this| this.snapshot.prune_sink_files())?;
        Ok(published)
    }

    /// The operators of the tasks that have ended since the last checkpoint.
    fn finished_operators(&mut self) -> impl Iterator<Item = &mut FinishedOperator> {
        self.tasks
            .iter_mut()
            .filter_map(|task| task.final_report.as_mut())
            .flat_map(|(_, operators)| operators)
    }

    /// Has the sources send a barrier.
    fn begin(&mut self, requested: &AtomicU64) {
        let now = Instant::now();
        self.due = self.recovery.settings.checkpointing.as_ref().and_then(|own| now.checked_add(own.timeout));
        self.started = Some(now);
        self.shared.history.lock().is_checkpointing = true;
        requested.fetch_add(1, Ordering::SeqCst);
    }

    fn on_due(&mut self, requested: &AtomicU64) -> Result<()> {
        if self.started.is_none() {
            self.begin(requested);
            return Ok(());
        }
        let Some(own) = &self.recovery.settings.checkpointing else { return Ok(()) };
        self.due = Instant::now().checked_add(own.timeout);
        // Its barriers are on their way, so a checkpoint that is given more time goes on rather than start over.
        self.failures += 1;
        let message = format!(
            "a checkpoint has taken longer than `execution.checkpointing.timeout`, {:?}",
            own.timeout
        );
        if self.failures > own.tolerable_failures {
            return Err(Error::new(ErrorKind::Io, message).help(
                "a sink or the disk is too slow or blocked; if that is to be expected, raise the option",
            ));
        }
        tracing::warn!("{message}");
        Ok(())
    }

    fn schedule(&mut self, last_start: Instant) {
        self.failures = 0;
        // A delivery has no point between its start and its end from which it could go on.
        let own = self
            .recovery
            .settings
            .checkpointing
            .as_ref()
            .filter(|_| self.recovery.stage() != Stage::Delivery);
        self.due = own.and_then(|own| {
            let pause = own.min_pause.max(Duration::from_millis(1));
            Some(last_start.checked_add(own.interval?)?.max(Instant::now().checked_add(pause)?))
        });
    }

    /// Adds the reports of ended tasks to the snapshot, and returns their operators. A task that ended after the barrier
    /// passed it is left out, because its last rows belong to the next checkpoint.
    fn take_final_reports(&mut self) -> Vec<FinishedOperator> {
        let mut all = Vec::new();
        for task in &mut self.tasks {
            let has_passed = std::mem::take(&mut task.has_passed);
            if let Some((task_snapshot, finished_operators)) = task.final_report.take_if(|_| !has_passed) {
                self.snapshot.add_task(task_snapshot);
                all.extend(finished_operators);
            }
        }
        all
    }

    /// Completes a checkpoint. The tasks go on meanwhile, however long the storage or a sink takes.
    fn checkpoint(&mut self, started: Instant) -> Result<()> {
        let finished_operators = self.take_final_reports();
        self.checkpoint_with(finished_operators, started)
    }

    fn checkpoint_with(&mut self, finished_operators: Vec<FinishedOperator>, started: Instant) -> Result<()> {
        self.snapshot.save(finished_operators)?;
        let written_bytes = self.persist(|this| {
            let written = this.snapshot.put_files();
            this.recovery.note_objects(this.snapshot.take_new_objects());
            written
        })?;
        let published = self.commit(CommitPoint::Checkpoint)?;
        if self.recovery.stage() == Stage::Live {
            self.snapshot.acknowledge()?;
        }
        let duration = started.elapsed();
        let end_time = self.job.clock.now();
        let mut history = self.shared.history.lock();
        history.is_checkpointing = false;
        if let Some((id, path)) = published {
            history.add_checkpoint(CheckpointInfo { id, path, written_bytes, duration, end_time });
        }
        drop(history);
        self.persist(|this| this.recovery.prune())
    }

    /// Takes a step of a checkpoint that needs the storage. While failures are tolerated, it is tried again after each interval.
    fn persist<T>(&mut self, mut step: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            let error = match step(self) {
                Err(error) if error.kind() == ErrorKind::Io => error,
                outcome => return outcome,
            };
            // A request to a store is given up when the job is cancelled.
            self.job.cancel.check()?;
            self.failures += 1;
            let own = self.recovery.settings.checkpointing.as_ref();
            let Some(own) = own.filter(|own| self.failures <= own.tolerable_failures) else {
                return Err(error);
            };
            let usual_pause = own.interval.unwrap_or(LAST_PAUSE).max(own.min_pause);
            let is_ending =
                || self.shared.stop.get().is_some() || self.tasks.iter().all(|task| task.has_ended);
            let pause = || if is_ending() { usual_pause.min(LAST_PAUSE) } else { usual_pause };
            tracing::warn!(
                "job `{}`: a checkpoint has failed, and is tried again in {:?} ({} of {} tolerable failures): {}",
                self.job.name,
                pause(),
                self.failures,
                own.tolerable_failures,
                error.message()
            );
            self.shared.history.lock().abandoned_checkpoints += 1;
            let start = Instant::now();
            while let Some(rest) = pause().checked_sub(start.elapsed()) {
                self.job.cancel.sleep(rest.min(UPKEEP_INTERVAL))?;
            }
        }
    }
}

fn in_checkpoint(error: Error) -> Error {
    error.context("in a checkpoint; those before it are whole")
}
