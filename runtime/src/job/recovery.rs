//! Where a job starts from, and what it leaves for its next run.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::keeper::JobKeeper;
use super::restart::RestartStrategy;
use super::resumption::{Resumption, StartingPoint};
use crate::checkpoint::folder::{JobKey, unless_damaged};
use crate::checkpoint::metadata::{Checkpoint, Metadata};
use crate::checkpoint::{Checkpointing, JobFolder, RebuildBase, Restore, ScriptRun, Store, find_savepoint};
use crate::connector::JobContext;
use crate::connector::job_context::JobContextExt;
use crate::error::ErrorExt;
use crate::graph::{JobGraph, JobGraphExt, NodeId, digest};
use crate::operators::Stage;
use crate::storage::Location;
use crate::warnings::warn;
use crate::{Error, ErrorKind, Result};

/// How a job survives failures. By default it does not.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FaultTolerance {
    /// How it takes checkpoints, if it does.
    pub checkpointing: Option<Checkpointing>,
    /// A savepoint or a checkpoint to start from, unless the job's own checkpoints have gone on from that already.
    pub restore_from: Option<Location>,
    /// Savepoints, or folders of them. If there are any, the job starts from its own among them, whatever checkpoints it has.
    pub savepoints: Vec<Location>,
    /// What its savepoints know the job by.
    pub key: Option<JobKey>,
    /// Whether the job is rebuilt from its sources if it has been edited.
    pub rebuilds: bool,
    /// Whether saved state that fits nothing in the job is dropped, rather than an error.
    pub ignores_unclaimed_state: bool,
    /// What happens when it fails.
    pub restarts: RestartStrategy,
    /// Who keeps a record of it, if it is a server's.
    pub keeper: Option<Arc<dyn JobKeeper>>,
}

/// A job's hold on its checkpoints, over all its restarts.
pub(super) struct Recovery {
    pub(super) settings: FaultTolerance,
    store: Option<Store>,
    /// The id of the script's run.
    script: Option<String>,
    /// The savepoint that the job has gone on from.
    origin: Option<String>,
    /// Whether the checkpoints in the folder are from a run that is over.
    is_stale: bool,
    /// Whether the job has been seen with a checkpoint.
    has_checkpoint: bool,
    /// Whether the user has chosen a savepoint to go before the job's checkpoints, and the job has yet to take one of its own.
    is_savepoint_chosen: bool,
    /// Whether the job has been started in this process, so that what was said of its start need not be said again.
    has_started: bool,
    /// Whether the ledgers of the job's newest checkpoint have failed to load for a rollback.
    is_newest_damaged: bool,
    /// What the next checkpoint says of rebuilds and edits.
    progress: Progress,
}

/// Those fields of [`Metadata`] that say how the job has come by its state.
#[derive(Default)]
struct Progress {
    stage: Stage,
    base: Option<String>,
    is_edited: bool,
    /// Whether the job needs a checkpoint before it writes anything.
    is_due: bool,
}

impl FaultTolerance {
    /// `graph`, with its ledgers if the job keeps any.
    pub(super) fn with_ledgers<'a>(&self, graph: &'a JobGraph) -> Cow<'a, JobGraph> {
        match self.checkpointing.as_ref().is_some_and(|own| own.keeps_ledgers) {
            true => Cow::Owned(graph.with_ledgers()),
            false => Cow::Borrowed(graph),
        }
    }

    /// Has the job restore from its own among the `savepoints`, and returns whether it does. A query needs none, and neither does a
    /// job whose `latest` checkpoint says that it has finished.
    pub(super) fn choose_savepoint(&mut self, graph: &JobGraph, latest: Option<&Checkpoint>) -> Result<bool> {
        let Some(key) = self.key.as_ref().filter(|_| !self.savepoints.is_empty()) else { return Ok(false) };
        match find_savepoint(&self.savepoints, key, graph.fingerprint())? {
            Some(savepoint) => self.restore_from = Some(savepoint.folder),
            None if key.sinks.is_empty()
                || latest.is_some_and(|latest| latest.metadata.finished.is_some()) =>
            {
                return Ok(false);
            }
            None => {
                let paths: Vec<_> = self.savepoints.iter().map(Location::to_string).collect();
                return Err(Error::new(ErrorKind::Checkpoint, format!("`{}` has no savepoint of this job", paths.join("`, `")))
                    .help(
                        "give --from for each of the script's jobs, or the folder that has all their savepoints. A job is \
                         known by its name and its tables; to give it another's, SET 'execution.state-recovery.path'",
                    ));
            }
        }
        Ok(true)
    }

    /// Whether more of the state in `start` fits the [former](JobGraphExt::former) graph, and the job is not about to do without it.
    pub(super) fn prefers_former(&self, start: &Checkpoint, graph: &JobGraph) -> bool {
        let is_edited = start.metadata.is_edited || start.metadata.fingerprint != graph.fingerprint();
        let fits_better =
            |former| Restore::count_unclaimed(start, former) < Restore::count_unclaimed(start, graph);
        !(self.rebuilds && is_edited) && graph.former().is_some_and(fits_better)
    }
}

pub(super) enum Start {
    /// The job starts from this checkpoint, or from nothing if there is none.
    From(Option<Box<Resumption>>),
    /// An earlier run got to the end, and this is its last checkpoint. Its sinks may have yet to publish.
    Finished(Box<Restore>),
}

impl Recovery {
    pub(super) fn new(graph: &JobGraph, job: &JobContext, mut settings: FaultTolerance) -> Result<Self> {
        let checkpointing = settings.checkpointing.as_ref();
        if settings.restore_from.is_some() || checkpointing.is_some_and(|own| own.interval.is_some()) {
            graph.check_resumable("checkpoints")?;
        }
        let folder = checkpointing
            .map(|own| {
                JobFolder::lock(own.dir.as_ref(), &job.spill_folder(), &own.key, own.folder.as_deref())
            })
            .transpose()?;
        let is_stale = checkpointing.is_some_and(|own| own.starts_afresh);
        let mut store = folder.map(Store::new);
        if let Some(store) = &mut store {
            store.folder.settle()?;
            ScriptRun::restore_final_checkpoint(store)?;
        }
        let mut is_savepoint_chosen = false;
        if !settings.savepoints.is_empty() {
            let latest = unless_damaged(store.as_ref().map_or(Ok(None), |store| store.folder.latest()))?;
            is_savepoint_chosen = settings.choose_savepoint(graph, latest.flatten().as_ref())?;
        }
        Ok(Self {
            store,
            script: None,
            origin: None,
            is_stale,
            has_checkpoint: settings.keeper.as_ref().is_some_and(|keeper| keeper.has_checkpoint()),
            is_savepoint_chosen,
            has_started: false,
            is_newest_damaged: false,
            progress: Progress::default(),
            settings,
        })
    }

    /// `graph`, or its [former](JobGraphExt::former) one if more of the state that the job is to start from fits that.
    pub(super) fn choose_graph<'a>(&self, graph: &'a JobGraph) -> Result<&'a JobGraph> {
        let Some(former) = graph.former() else { return Ok(graph) };
        // What is wrong with a checkpoint is said when the job starts.
        let latest = unless_damaged(self.store.as_ref().map_or(Ok(None), |store| store.folder.latest()))?;
        let latest = latest.flatten().filter(|latest| {
            !self.is_stale
                && latest.metadata.finished.is_none()
                && !self.is_new_origin(&latest.metadata.origin)
        });
        let start = match (latest, &self.settings.restore_from) {
            (None, Some(path)) => unless_damaged(Checkpoint::read_named(path))?,
            (latest, _) => latest,
        };
        if !start.is_some_and(|start| self.settings.prefers_former(&start, graph)) {
            return Ok(graph);
        }
        tracing::info!(
            "the job keeps the plan that its state was saved by, which may be slower than the one that EXPLAIN shows"
        );
        Ok(former)
    }

    pub(super) fn find_start(&mut self, graph: &JobGraph, job: &str) -> Result<Start> {
        self.store.as_ref().map_or(Ok(()), |store| store.folder.settle())?;
        let has_new_origin =
            self.store.as_ref().is_some_and(|store| self.is_new_origin(&store.folder.owner.origin));
        let latest = match self.store.as_ref().map_or(Ok(None), |store| store.folder.latest()) {
            Err(error) if error.kind() == ErrorKind::Checkpoint && (self.is_stale || has_new_origin) => {
                warn(format!("job `{job}` does without its last checkpoint: {}", error.message()));
                None
            }
            latest => latest.map_err(with_remedies)?,
        };
        if let Some(store) = &self.store
            && self.has_checkpoint
            && latest.is_none()
        {
            let message = format!("the job's checkpoints are gone from `{}`", store.folder.location);
            return Err(Error::new(ErrorKind::Checkpoint, message).help(match self.settings.keeper {
                Some(_) => {
                    "put the folder back, or submit the job again with `tamias.checkpointing.start-afresh`"
                }
                None => "put the folder back; without it, the next run starts afresh",
            }));
        }
        let newest = latest.clone();
        let latest = match latest {
            _ if self.is_stale => None,
            Some(last) if last.metadata.finished.is_some() => {
                return Ok(Start::Finished(Box::new(Restore::new(last, graph))));
            }
            latest => latest.filter(|latest| !self.is_new_origin(&latest.metadata.origin)),
        };
        self.inherit_from(latest.as_ref())?;
        let similar_job = self.store.as_mut().and_then(|store| store.folder.similar_job.take());
        if let Some(other) = similar_job
            && latest.is_none()
            && self.origin.is_none()
            && !self.is_stale
        {
            warn(format!(
                "job `{job}` starts afresh: `{other}` is of a job with another name or other sinks, or of a server's. To go on from a checkpoint \
                 in there, SET 'execution.state-recovery.path' to it"
            ));
        }
        let is_own = latest.is_some();
        self.has_checkpoint = is_own;
        let is_first_start = !std::mem::replace(&mut self.has_started, true);
        let checkpoint = match (latest, &self.settings.restore_from) {
            (None, None) => {
                if self.settings.rebuilds && is_first_start {
                    warn(format!(
                        "job `{job}` has no checkpoint to be rebuilt from. It starts afresh, and corrects no table"
                    ));
                }
                return Ok(Start::From(None));
            }
            (None, Some(path)) => read_named(path)?,
            (Some(latest), Some(path)) if is_first_start => {
                warn(format!(
                    "job `{job}` passes over `execution.state-recovery.path`, as its checkpoints have gone on from `{path}`. To go \
                     back there, run it with --from"
                ));
                latest
            }
            (Some(latest), _) => latest,
        };
        let replay = self.store.as_ref().filter(|_| self.settings.rebuilds && !self.is_stale);
        let replay = replay.map_or(Ok(None), |store| store.folder.latest_of_replay())?;
        let start = StartingPoint {
            checkpoint,
            is_own,
            superseded: newest.filter(|_| !is_own),
            is_superseded_sound: !self.is_stale && !self.is_newest_damaged,
            replay,
        };
        let resumption = Resumption::plan(start, graph, &self.settings)?;
        if is_first_start {
            resumption.findings.notes.iter().for_each(|note| tracing::info!("job `{job}`: {note}"));
            resumption.warnings().iter().for_each(|warning| warn(format!("job `{job}`: {warning}")));
        }
        let base = resumption.base.as_ref().map(RebuildBase::id);
        self.progress = Progress {
            stage: resumption.stage,
            base,
            is_edited: resumption.is_edited,
            is_due: self.is_savepoint_chosen || resumption.outdates_stop(),
        };
        Ok(Start::From(Some(Box::new(resumption))))
    }

    /// Has a rollback take its ledgers from its savepoint, after an `error` that may be the newest checkpoint's.
    pub(super) fn do_without_newest(&mut self, job: &str, error: &Error) {
        warn(format!(
            "job `{job}` tries again without the ledgers of its last checkpoint: {}",
            error.message()
        ));
        self.is_newest_damaged = true;
        self.has_started = false;
    }

    /// What the job is doing.
    pub(super) fn stage(&self) -> Stage {
        self.progress.stage
    }

    /// Has the next checkpoint say that the job's stage of a rebuild is over.
    pub(super) fn complete_stage(&mut self) {
        let Progress { stage, base, .. } = &mut self.progress;
        *base = None;
        *stage = if *stage == Stage::Replay { Stage::Delivery } else { Stage::Live };
    }

    /// Whether the job has yet to take a checkpoint, without which its next run would go by one that is outdated.
    pub(super) fn needs_checkpoint(&self) -> bool {
        self.progress.is_due && self.stage() == Stage::Live
    }

    /// Whether the run that ended with `last` is this one, and has not lost all its tables. If not, the job starts afresh.
    pub(super) fn accept_finished(
        &mut self,
        last: &Checkpoint,
        graph: &JobGraph,
        has_lost_all: bool,
    ) -> Result<bool> {
        let Metadata { fingerprint, script, origin, .. } = &last.metadata;
        let is_script_over = match script.as_ref().zip(self.store.as_ref()) {
            Some((id, store)) => !ScriptRun::is_unfinished(&store.folder.dir, id)?,
            None => false,
        };
        self.is_stale = *fingerprint != graph.fingerprint()
            || is_script_over
            || has_lost_all
            || self.is_new_origin(origin);
        if !self.is_stale {
            self.inherit_from(Some(last))?;
        }
        Ok(!self.is_stale)
    }

    /// Joins the job's script, and takes over what its next checkpoints inherit from the `latest`.
    fn inherit_from(&mut self, latest: Option<&Checkpoint>) -> Result<()> {
        let latest = latest.map(|latest| &latest.metadata);
        if let Some((script, store)) = self.script_run().zip(self.store.as_ref()) {
            self.script =
                Some(script.join(&store.folder.dir, latest.and_then(|latest| latest.script.as_deref()))?);
        }
        self.origin = self.wanted_origin().or_else(|| latest?.origin.clone());
        Ok(())
    }

    /// The folder that the user has chosen for all jobs' checkpoints, if that is on a local disk.
    pub(super) fn local_dir(&self) -> Option<&Path> {
        let dir = self.settings.checkpointing.as_ref()?.dir.as_ref()?;
        dir.storage().is_local().then(|| dir.path())
    }

    /// Whether the job takes checkpoints as it runs, into the [`local_dir`](Self::local_dir).
    pub(super) fn takes_local_checkpoints(&self) -> bool {
        self.local_dir().is_some()
            && self.settings.checkpointing.as_ref().is_some_and(|own| own.interval.is_some())
    }

    /// The job's checkpoints, if another process could take them over.
    pub(super) fn leased_store(&self) -> Option<&Store> {
        self.store.as_ref().filter(|store| store.is_leased())
    }

    /// Learns of objects that have been put among the states' files.
    pub(super) fn note_objects(&mut self, names: Vec<String>) {
        if let Some(store) = &mut self.store {
            store.note_objects(names);
        }
    }

    /// Makes the job's folder ready for a run, and returns the folder for its states' files.
    pub(super) fn open(&mut self, job: &str) -> Result<Option<Location>> {
        let Some(store) = &mut self.store else { return Ok(None) };
        if self.is_stale {
            let latest = store.folder.latest().ok().flatten();
            if let Some(latest) = latest.as_ref().filter(|latest| latest.metadata.finished.is_none()) {
                warn(format!(
                    "job `{job}` starts afresh, and deletes its checkpoints up to `{}`. It gives its sinks all rows again. So that \
                     this happens only once, give the option as -Dtamias.checkpointing.start-afresh=true, and not in the script",
                    latest.folder
                ));
            }
            let script = latest.and_then(|latest| latest.metadata.script);
            store.folder.create()?;
            store.folder.clear_for_new_run()?;
            if let Some(id) = &script {
                ScriptRun::leave(&store.folder.dir, id)?;
            }
            self.is_stale = false;
        }
        store.open().map(Some)
    }

    /// The tag of each sink. One that resumes keeps its tag, whatever has become of the job's other sinks.
    pub(super) fn tags(&self, sinks: &[NodeId], restore: Option<&Restore>) -> Vec<Option<String>> {
        let restore =
            restore.filter(|restore| restore.is_own() || restore.checkpoint.metadata.finished.is_some());
        let kept: Vec<_> = sinks.iter().map(|&sink| restore?.saved(sink)?.tag.clone()).collect();
        let Some(store) = &self.store else { return vec![None; sinks.len()] };
        let unused =
            (0_u64..).map(|number| Some(digest([store.folder.owner.seed.as_bytes(), &number.to_le_bytes()])));
        let mut unused = unused.filter(|tag| !kept.contains(tag));
        kept.iter().map(|tag| tag.clone().or_else(|| unused.next().flatten())).collect()
    }

    /// Makes a checkpoint of `metadata`, if the job takes any, and returns its number and folder.
    pub(super) fn publish(&mut self, metadata: Metadata) -> Result<Option<(u64, PathBuf)>> {
        let metadata = self.with_origin_and_script(metadata);
        let run = self.script_run().cloned();
        let Some(store) = &mut self.store else { return Ok(None) };
        if let (Some(run), Some(id)) = (run, &self.script) {
            run.mark(&store.folder.dir, id)?;
        }
        let (id, folder) = store.publish(metadata)?;
        if self.progress.stage != Stage::Replay {
            self.has_checkpoint = true;
            self.is_savepoint_chosen = false;
            self.settings.keeper.as_ref().map_or(Ok(()), |keeper| keeper.on_checkpoint())?;
        }
        Ok(Some((id, folder.path().to_owned())))
    }

    /// Replaces the metadata of the last checkpoint.
    pub(super) fn amend(&self, metadata: Metadata) -> Result<()> {
        self.store.as_ref().map_or(Ok(()), |store| store.amend(self.with_origin_and_script(metadata)))
    }

    fn with_origin_and_script(&self, metadata: Metadata) -> Metadata {
        Metadata { origin: self.origin.clone(), script: self.script.clone(), ..self.completed(metadata) }
    }

    /// Adds what a savepoint says of the job, as a checkpoint does.
    pub(super) fn completed(&self, metadata: Metadata) -> Metadata {
        let Progress { stage, ref base, is_edited, .. } = self.progress;
        Metadata { job: self.settings.key.clone(), stage, base: base.clone(), is_edited, ..metadata }
    }

    /// Deletes the checkpoints that are no longer to be kept.
    pub(super) fn prune(&mut self) -> Result<()> {
        let own = self.store.as_mut().zip(self.settings.checkpointing.as_ref());
        own.map_or(Ok(()), |(store, own)| store.retain(own.retained))
    }

    /// The job finished at `time`, and its sinks have published. Only its script has any more use for its folder.
    pub(super) fn close(&mut self, graph: &JobGraph, time: i64) -> Result<()> {
        let Some(script) = self.script_run().cloned() else { return self.discard() };
        // The sinks have published all. They are kept only to tell whether a table has been made anew.
        let last = self.store.as_ref().map_or(Ok(None), |store| store.folder.latest())?;
        let has_table_ids = |last: &Metadata| {
            last.finished.is_some() && last.nodes.iter().any(|sink| sink.table_id.is_some())
        };
        let mut sinks =
            last.map(|last| last.metadata).filter(has_table_ids).map_or(Vec::new(), |last| last.nodes);
        sinks.iter_mut().for_each(|sink| sink.committables.clear());
        self.publish(Metadata {
            fingerprint: graph.fingerprint().to_owned(),
            finished: Some(time),
            nodes: sinks,
            inferred_tables: graph.inferred_tables.clone(),
            ..Metadata::default()
        })?;
        if let Some(store) = &mut self.store {
            store.retain(1)?;
        }
        if let Some(store) = self.store.take() {
            script.keep(store.folder);
        }
        Ok(())
    }

    /// Deletes all the job's checkpoints.
    pub(super) fn discard(&self) -> Result<()> {
        match &self.store {
            Some(store) => store.folder.clear(),
            None => Ok(()),
        }
    }

    fn script_run(&self) -> Option<&ScriptRun> {
        self.settings.checkpointing.as_ref().filter(|own| own.dir.is_some())?.script.as_ref()
    }

    fn is_new_origin(&self, known: &Option<String>) -> bool {
        self.is_savepoint_chosen || self.wanted_origin().is_some_and(|wanted| Some(wanted) != *known)
    }

    fn wanted_origin(&self) -> Option<String> {
        self.settings.restore_from.as_ref().map(Location::to_string)
    }
}

/// Reads the savepoint or the checkpoint that the user has named.
pub(super) fn read_named(path: &Location) -> Result<Checkpoint> {
    Checkpoint::read_named(path).map_err(|error| match error.kind() {
        ErrorKind::Checkpoint => {
            error.or_help("`execution.state-recovery.path` must be a savepoint, or a folder such as `chk-7`")
        }
        _ => error,
    })
}

/// Says what can be done about a checkpoint that does not load.
pub(super) fn with_remedies(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Checkpoint => error.or_help(
            "put the file back as it was; or start from an earlier checkpoint or a savepoint with --from, which repeats the \
             output since then; or run it once with -Dtamias.checkpointing.start-afresh=true",
        ),
        _ => error,
    }
}
