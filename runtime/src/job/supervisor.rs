//! The thread that sees a job to its end: it runs the tasks, and runs them again after a failure.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use crossbeam_channel::unbounded;
use parking_lot::Mutex;

use super::coordinator::{Coordinator, Ending, FinalSource};
use super::deploy::Loaded;
use super::recovery::{Recovery, Start, with_remedies};
use super::restart::Restarts;
use super::resumption::Resumption;
use super::shared::Shared;
use crate::checkpoint::{Restore, Snapshot};
use crate::connector::job_context::CancelTokenExt;
use crate::connector::rejects::RejectsExt;
use crate::connector::{CancelToken, JobContext, cancelled};
use crate::error::{ErrorExt, catching_panics};
use crate::graph::{JobGraphExt, NodeId, Transformation, TransformationKind};
use crate::operators::{SinkMode, Stage};
use crate::state::StateContext;
use crate::task::event_loop::Task;
use crate::task::exchange::CHANNEL_CAPACITY;
use crate::task::reports::CoordinatorGateway;
use crate::warnings::warn;
use crate::{Error, ErrorKind, Result};

/// The stack of the thread that builds a job's operators, and so walks their expressions.
pub(super) const STACK_SIZE: usize = 32 << 20;

/// The stack of a task, and what it needs on top of that for each operator, as those call each other. A deep expression finds more
/// stack as it needs it.
const TASK_STACK_SIZE: usize = 4 << 20;
const OPERATOR_STACK_SIZE: usize = 32 << 10;

pub(super) struct Supervisor {
    pub(super) shared: Arc<Shared>,
    pub(super) recovery: Recovery,
}

/// One run of the job's tasks. `tasks` is the first field, so that writers are dropped before their committers.
pub(super) struct Attempt {
    tasks: Vec<Task>,
    snapshot: Snapshot,
    job: JobContext,
    /// Whether rows wait for a checkpoint, as another attempt would otherwise start from something else.
    needs_first_checkpoint: bool,
    /// Where the sources stand once this stage of a rebuild is over.
    final_sources: Vec<FinalSource>,
}

impl Supervisor {
    /// Makes the job ready to run, or returns `None` if it has finished already.
    pub(super) fn prepare(&mut self) -> Result<Option<Attempt>> {
        let Shared { graph, context, counters, .. } = &*self.shared.clone();
        let mut job = JobContext { cancel: self.shared.attempt.lock().clone(), ..context.clone() };
        let resumption = match self.recovery.find_start(graph, &job.name)? {
            Start::From(resumption) => resumption,
            Start::Finished(last) => return self.take_up_finished(&last, &job),
        };
        let resumption = resumption.as_deref();
        let restore = resumption.map(|resumption| &resumption.restore);
        let graph = restore.map_or(graph, |restore| &restore.graph);
        let stage = self.recovery.stage();
        *self.shared.stage.lock() = stage;
        if let Some(restore) = restore {
            job.lineage = restore.checkpoint.metadata.lineage;
        }
        if stage == Stage::Replay {
            // The records that are rejected now have been counted and kept before.
            job.rejects = job.rejects.counted_apart();
        }
        job.takes_checkpoints = self.recovery.settings.checkpointing.is_some();
        job.progress.clear();
        let context = StateContext::of_job(&job, self.recovery.local_dir());
        let mut loaded = match Loaded::new(graph, &job, resumption, counters, &context) {
            // The newest checkpoint may be the very reason for a rollback.
            Err(error)
                if error.kind() == ErrorKind::Checkpoint && restore.is_some_and(Restore::borrows_ledgers) =>
            {
                self.recovery.do_without_newest(&job.name, &error);
                return self.prepare();
            }
            loaded => loaded.map_err(with_remedies)?,
        };
        let final_sources =
            resumption.map(|resumption| final_sources(resumption, &loaded)).unwrap_or_default();
        let files = self.recovery.open(&job.name)?;
        if let Some(files) =
            files.as_ref().filter(|_| self.recovery.takes_local_checkpoints() && job.disk.folder.is_none())
        {
            context.workspace.use_shared_folder(files.path());
        }
        let mut snapshot = Snapshot::new(graph, &job, &context, files, std::mem::take(&mut loaded.positions));
        let checkpointing = self.recovery.settings.checkpointing.as_ref();
        let interval = checkpointing.and_then(|own| Some(own.interval?.max(own.min_pause)));
        for (sink, tag) in self.tagged_sinks(restore) {
            let writers = snapshot.open_sink(sink, loaded.parallelisms[sink.0], tag, interval, restore)?;
            let base = resumption.and_then(|resumption| resumption.base.as_ref());
            let is_muted = base.is_some_and(|base| base.is_muted(sink));
            loaded.add_writers(
                sink.0,
                writers,
                SinkMode { is_muted, has_committer: snapshot.has_committer(sink) },
            );
        }
        let has_moving_start = |node: &Transformation| matches!(&node.kind, TransformationKind::Source(spec) if spec.source.depends_on_start_time());
        let needs_first_checkpoint = match resumption {
            Some(_) => self.recovery.needs_checkpoint(),
            None => graph.nodes().iter().any(has_moving_start),
        };
        if let Some(resumption) = resumption {
            tracing::info!("job `{}` {}", job.name, resumption.headline());
            let mut history = self.shared.history.lock();
            history.restores += 1;
            history.latest_restore =
                Some((job.clock.now(), resumption.restore.checkpoint.folder.path().to_owned()));
        }
        self.shared.parallelisms.lock().clone_from(&loaded.parallelisms);
        Ok(Some(Attempt {
            tasks: loaded.into_tasks(graph, Some(CHANNEL_CAPACITY)),
            snapshot,
            job,
            needs_first_checkpoint,
            final_sources,
        }))
    }

    pub(super) fn supervise(mut self, first: Attempt) {
        let shared = self.shared.clone();
        let mut restarts = Restarts::new(self.recovery.settings.restarts);
        let mut outcome = catching_panics(|| self.run_stages(first));
        while let Err(error) = &outcome
            && !shared.interrupt.is_cancelled()
            && let Some(delay) = restarts.delay_after(error, shared.context.clock.now())
        {
            warn(format!(
                "job `{}` restarts in {:.1} s: {}",
                shared.context.name,
                delay.as_secs_f64(),
                error.message()
            ));
            let mut history = shared.history.lock();
            history.add_failure(shared.context.clock.now(), error);
            history.restarts += 1;
            drop(history);
            shared.discard_unpublished();
            *shared.attempt.lock() = CancelToken::default();
            shared.is_restarting.store(true, Ordering::SeqCst);
            if shared.interrupt.sleep(delay).is_err() {
                // A job that is stopped now leaves output unpublished, so its failure stands.
                outcome = if shared.stop.get().is_some() { outcome } else { Err(cancelled()) };
                break;
            }
            let attempt = catching_panics(|| self.prepare());
            shared.is_restarting.store(false, Ordering::SeqCst);
            outcome =
                catching_panics(|| attempt?.map_or(Ok(Ending::Finished), |attempt| self.run_stages(attempt)));
        }
        let is_cancelled = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled);
        if is_cancelled
            && self.recovery.settings.checkpointing.as_ref().is_some_and(|own| !own.outlives_cancel)
        {
            outcome = self.recovery.discard().and(outcome);
        }
        // Whoever waits for the job may start it again at once.
        drop(self);
        shared.end(outcome);
    }

    /// Publishes what a run that finished had yet to, and then skips the job or starts it afresh.
    fn take_up_finished(&mut self, last: &Restore, job: &JobContext) -> Result<Option<Attempt>> {
        let graph = self.shared.graph.clone();
        let mut snapshot = Snapshot::new(
            &graph,
            job,
            &StateContext::of_job(job, None),
            self.recovery.open(&job.name)?,
            Vec::new(),
        );
        let sinks = self.tagged_sinks(Some(last));
        let mut losses = Vec::new();
        for (sink, tag) in sinks.iter().cloned() {
            if let Some(saved) =
                last.saved(sink).filter(|saved| !saved.committables.is_empty() || saved.table_id.is_some())
            {
                snapshot.open_sink(sink, 1, tag, None, Some(last))?;
                losses.extend(snapshot.check_is_same_table(sink, saved).err());
            }
        }
        snapshot.prune_sink_files()?;
        drop(snapshot);
        let has_lost_all = !losses.is_empty() && losses.len() == sinks.len();
        if !self.recovery.accept_finished(&last.checkpoint, &graph, has_lost_all)? {
            return self.prepare();
        }
        // To run it again would give its other tables their rows twice.
        if let Some(loss) = losses.pop() {
            return Err(loss);
        }
        let time = last.checkpoint.metadata.finished.unwrap_or_default();
        self.shared.tell_keeper_of_finish()?;
        self.recovery.close(&graph, time)?;
        tracing::info!(
            "job `{}` is skipped: it finished at {}, and its script has not since. To run it all the same, \
             give -Dtamias.checkpointing.start-afresh=true once, or SET that for this job alone",
            job.name,
            job.time_zone.show(time, "%F %T")
        );
        Ok(None)
    }

    fn tagged_sinks(&self, restore: Option<&Restore>) -> Vec<(NodeId, Option<String>)> {
        let nodes = self.shared.graph.nodes();
        let sinks: Vec<_> = (0..nodes.len())
            .filter(|&node| matches!(nodes[node].kind, TransformationKind::Sink(_)))
            .map(NodeId)
            .collect();
        sinks.iter().copied().zip(self.recovery.tags(&sinks, restore)).collect()
    }

    /// Runs the tasks. In a rebuild, each stage ends with a checkpoint, from which the next one resumes.
    fn run_stages(&mut self, mut attempt: Attempt) -> Result<Ending> {
        loop {
            let stage = self.recovery.stage();
            let ending = self.run(attempt)?;
            if stage == Stage::Delivery {
                tracing::info!("job `{}` has been rebuilt", self.shared.context.name);
            }
            if stage == Stage::Live || self.shared.stop.get().is_some() {
                return Ok(ending);
            }
            let Some(next) = self.prepare()? else { return Ok(Ending::Finished) };
            attempt = next;
        }
    }

    fn run(
        &mut self,
        Attempt { tasks, snapshot, job, needs_first_checkpoint, final_sources }: Attempt,
    ) -> Result<Ending> {
        let shared = &*self.shared;
        let requested = AtomicU64::new(0);
        let failure = Mutex::new(None::<Error>);
        // The cause of the end is kept, rather than the cancellations that follow from it.
        let fail = |error: Error| {
            let mut failure = failure.lock();
            if failure.as_ref().is_none_or(|first| first.kind() == ErrorKind::Cancelled) {
                *failure = Some(error);
            }
            job.cancel.cancel();
        };
        let mut coordinator = Coordinator::new(&mut self.recovery, shared, &job, snapshot, tasks.len());
        let is_starting = &AtomicBool::new(needs_first_checkpoint && coordinator.start_first(&requested));
        thread::scope(|scope| {
            let (reports, received) = unbounded();
            let gateway =
                CoordinatorGateway { requested: &requested, is_starting, stop: &shared.stop, reports };
            let job = &job;
            let spawn = move |mut task: Task| {
                let name = format!("tamias-{}.{}", task.head.node, task.head.instance);
                let gateway = gateway.clone();
                let stack_size = TASK_STACK_SIZE + task.chain.depth() * OPERATOR_STACK_SIZE;
                // The task outlives the report of its failure, so that no other mistakes it for an early finish.
                let run = move || task.run(job, &gateway).unwrap_or_else(fail);
                let spawned =
                    thread::Builder::new().name(name).stack_size(stack_size).spawn_scoped(scope, run);
                spawned.map_err(|cause| fail(Error::no_thread(cause))).ok()
            };
            let threads: Vec<_> = tasks.into_iter().filter_map(spawn).collect();
            job.cancel.watch_on_thread();
            catching_panics(|| coordinator.run(received, &requested, is_starting)).unwrap_or_else(fail);
            // What this thread does after a cancellation, such as deleting checkpoints, is not to be given up.
            CancelToken::default().watch_on_thread();
            for thread in threads {
                thread
                    .join()
                    .unwrap_or_else(|_| fail(Error::internal("a task panicked while it was closed")));
            }
        });
        failure.into_inner().map(with_remedies).map_or(Ok(()), Err)?;
        let is_suspended = coordinator.is_suspended();
        let ending = coordinator.conclude(&shared.stop.get().cloned().unwrap_or_default(), &final_sources)?;
        if ending == Ending::Finished {
            // Without its last checkpoint, a restart would repeat the whole job.
            shared.interrupt.cancel();
            // A job without checkpoints ends this way also when it is stopped.
            if !is_suspended {
                shared.tell_keeper_of_finish()?;
            }
            self.recovery.close(&shared.graph, job.clock.now())?;
        }
        Ok(ending)
    }
}

/// A stage of a rebuild leaves each source where the job had left it, whatever its readers have seen meanwhile.
fn final_sources(resumption: &Resumption, loaded: &Loaded) -> Vec<FinalSource> {
    let source = |node: usize| {
        let (saved, positions) = match &resumption.base {
            Some(base) => (base.source(node)?, loaded.replayed_until[node].clone()?),
            None => (resumption.restore.saved(NodeId(node))?, Arc::default()),
        };
        Some(FinalSource { node, saved: saved.clone(), positions })
    };
    let nodes = resumption.restore.graph.nodes();
    let sources =
        (0..nodes.len()).filter(|&node| resumption.stage != Stage::Live && nodes[node].inputs.is_empty());
    sources.filter_map(source).collect()
}
