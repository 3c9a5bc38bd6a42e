//! What a run of a job has saved so far, and the two phases in which its sinks commit that.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::files::Target;
use super::metadata::{FILE_NAME, Metadata, SavedNode, SavedState, write};
use super::sink_folder::{MirroredFolder, download};
use super::{Positions, Restore};
use crate::connector::job_context::JobContextExt;
use crate::connector::{Acknowledger, CommitPoint, Committer, JobContext, SinkWriter, WriteRequest};
use crate::graph::{JobGraph, JobGraphExt, NodeId, Role, TransformationKind};
use crate::operators::{PreparedRows, START_OF_TIME};
use crate::state::{StateContext, StateSnapshot};
use crate::storage::Location;
use crate::task::reports::{FinishedOperator, ReaderSnapshot, TaskSnapshot};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Snapshot {
    graph: Arc<JobGraph>,
    job: JobContext,
    context: StateContext,
    /// The folder for the states' files, if the job takes checkpoints.
    pub(crate) files: Option<Location>,
    nodes: Vec<NodeState>,
    /// The names of the objects that have been put there since they were last [taken](Self::take_new_objects).
    new_objects: Vec<String>,
}

#[derive(Default)]
struct NodeState {
    positions: Positions,
    /// What each instance of each state has last saved, by the state's name and the instance.
    snapshots: BTreeMap<(&'static str, usize), StateSnapshot>,
    /// The same over all instances, as the files have last been [put](Snapshot::put_files).
    states: BTreeMap<String, SavedState>,
    /// What each of a source's readers has reported, by the index of its task.
    readers: BTreeMap<usize, ReaderSnapshot>,
    /// The source's acknowledger, if it has one. The outer `None` means that no checkpoint has tried to open it yet.
    acknowledger: Option<Option<Box<dyn Acknowledger>>>,
    watermark: Option<i64>,
    tag: Option<String>,
    committer: Option<Box<dyn Committer>>,
    /// What the sink's writers have handed over for its committer.
    committables: Vec<String>,
    /// The rows that those stand for, until they are published.
    prepared_rows: Vec<PreparedRows>,
    /// What the committer has prepared, which the checkpoint must hold.
    prepared: Vec<String>,
    /// The sink's folder, if the checkpoints are not on a local disk. It is dropped after the committer.
    mirror: Option<MirroredFolder>,
}

impl Snapshot {
    /// `positions` has one entry for each transformation, or is empty.
    pub(crate) fn new(
        graph: &Arc<JobGraph>,
        job: &JobContext,
        context: &StateContext,
        files: Option<Location>,
        positions: Vec<Positions>,
    ) -> Self {
        let mut nodes: Vec<_> =
            positions.into_iter().map(|positions| NodeState { positions, ..NodeState::default() }).collect();
        nodes.resize_with(graph.nodes().len(), NodeState::default);
        Self {
            graph: graph.clone(),
            job: job.clone(),
            context: context.clone(),
            files,
            nodes,
            new_objects: Vec::new(),
        }
    }

    /// Opens a sink, which first finishes the commit of the checkpoint that is restored.
    pub(crate) fn open_sink(
        &mut self,
        node: NodeId,
        parallelism: usize,
        tag: Option<String>,
        checkpoint_interval: Option<std::time::Duration>,
        restore: Option<&Restore>,
    ) -> Result<Vec<Box<dyn SinkWriter>>> {
        let graph = self.graph.clone();
        let TransformationKind::Sink(spec) = &graph.nodes()[node.0].kind else { return Ok(Vec::new()) };
        let recovered =
            restore.and_then(|restore| restore.saved(node)).map(|saved| saved.committables.clone());
        let is_bounded = self.graph.is_bounded();
        let recovered = recovered.unwrap_or_default();
        let folder = tag.as_deref().map_or(Ok(None), |tag| self.open_sink_folder(node, tag, restore))?;
        let write = WriteRequest {
            parallelism,
            is_bounded,
            tag,
            checkpoint_interval,
            folder,
            recovered,
            ..spec.write.clone()
        };
        let open = spec.sink.open(&write, &self.job)?;
        self.nodes[node.0].committer = open.committer;
        self.nodes[node.0].tag = write.tag;
        // A job that is told where to start goes on in any case.
        if let Some(saved) =
            restore.filter(|restore| restore.is_own()).and_then(|restore| restore.saved(node))
        {
            self.check_is_same_table(node, saved)?;
        }
        match open.writers.len() {
            count if count == parallelism => Ok(open.writers),
            count => Err(Error::internal(format!("a sink opened {count} writers instead of {parallelism}"))),
        }
    }

    /// Fails if the table of a sink that is open has been dropped and made anew in its place, since it was `saved`.
    pub(crate) fn check_is_same_table(&self, node: NodeId, saved: &SavedNode) -> Result<()> {
        let table_id = self.nodes[node.0].committer.as_ref().and_then(|committer| committer.table_id());
        let is_in_place =
            self.graph.identity(node.0).is_some_and(|identity| identity.address == saved.identity.address);
        if saved.table_id.is_none() || saved.table_id == table_id || !is_in_place {
            return Ok(());
        }
        let message = format!(
            "`{}` has been dropped and made anew since the job's checkpoint, so it lacks what the job has written",
            saved.identity.table().unwrap_or_default()
        );
        Err(Error::new(ErrorKind::Checkpoint, message).help(
            "give -Dtamias.checkpointing.start-afresh=true once, or go on all the same with --from. A script that is to resume \
             creates its table with IF NOT EXISTS",
        ))
    }

    pub(crate) fn has_committer(&self, sink: NodeId) -> bool {
        self.nodes[sink.0].committer.is_some()
    }

    /// The local folder for a sink's own files, with those that the checkpoint needs from a store.
    fn open_sink_folder(
        &mut self,
        node: NodeId,
        tag: &str,
        restore: Option<&Restore>,
    ) -> Result<Option<PathBuf>> {
        let beside = |sibling: &Location, tag: &str| {
            sibling.with_path(sibling.path().with_file_name(format!("sink-{tag}")))
        };
        let Some(own) = self.files.as_ref().map(|files| beside(files, tag)) else { return Ok(None) };
        let folder = if own.storage().is_local() {
            own.path().to_owned()
        } else {
            self.nodes[node.0]
                .mirror
                .insert(MirroredFolder::open(own, &self.job.spill_folder())?)
                .path()
                .to_owned()
        };
        // A sink finds the folder of another job's checkpoint by itself, unless that is in a store.
        if let Some(restore) = restore.filter(|restore| !restore.checkpoint.folder.storage().is_local())
            && let Some(saved) = restore.saved(node).filter(|saved| !saved.committables.is_empty())
            && let Some(other_tag) = saved.tag.as_deref().filter(|other| *other != tag)
        {
            download(&beside(&restore.checkpoint.folder, other_tag), &folder)?;
        }
        Ok(Some(folder))
    }

    /// Copies the sinks' files to the store, if they are not there. After a failure it may be called again.
    pub(crate) fn put_sink_files(&mut self) -> Result<()> {
        self.nodes.iter_mut().filter_map(|node| node.mirror.as_mut()).try_for_each(MirroredFolder::upload)
    }

    /// Deletes the copies of those that the sinks have deleted.
    pub(crate) fn prune_sink_files(&mut self) -> Result<()> {
        self.nodes.iter_mut().filter_map(|node| node.mirror.as_mut()).try_for_each(MirroredFolder::prune)
    }

    pub(crate) fn add_task(&mut self, task_snapshot: TaskSnapshot) {
        let head = &mut self.nodes[task_snapshot.head];
        head.positions.update(task_snapshot.positions);
        head.readers.insert(task_snapshot.task, task_snapshot.reader);
        for (subtask, name, snapshot) in task_snapshot.states {
            self.nodes[subtask.node].snapshots.insert((name, subtask.instance), snapshot);
        }
        for (node, watermark) in
            task_snapshot.watermarks.into_iter().filter(|(_, watermark)| *watermark != START_OF_TIME)
        {
            self.nodes[node].watermark = self.nodes[node].watermark.max(Some(watermark));
        }
        task_snapshot
            .committables
            .into_iter()
            .for_each(|(node, text)| self.nodes[node].committables.push(text));
        for (node, rows) in task_snapshot.prepared_rows {
            self.nodes[node].prepared_rows.push(rows);
        }
    }

    /// Has a source stand where it stood when it was `saved`, whatever its readers have reported. It keeps any other `positions`.
    pub(crate) fn set_source(
        &mut self,
        node: usize,
        saved: &SavedNode,
        positions: &BTreeMap<String, String>,
    ) {
        let state = &mut self.nodes[node];
        state.positions.update(positions.clone());
        let reader = ReaderSnapshot {
            split_watermarks: saved.split_watermarks.clone(),
            is_exhausted: saved.is_exhausted,
        };
        state.readers = BTreeMap::from([(0, reader)]);
    }

    /// Saves operators whose tasks have ended, and the sources' positions.
    pub(crate) fn save(&mut self, finished_operators: Vec<FinishedOperator>) -> Result<()> {
        let now = self.job.clock.now();
        let mut states = Vec::new();
        for mut finished in finished_operators {
            finished.subtask.save(finished.operator.as_mut(), now, &mut states)?;
        }
        for (subtask, name, snapshot) in states {
            self.nodes[subtask.node].snapshots.insert((name, subtask.instance), snapshot);
        }
        for (_, state) in
            self.graph.nodes().iter().zip(&mut self.nodes).filter(|(node, _)| node.inputs.is_empty())
        {
            state.snapshots.insert((Positions::STATE, 0), state.positions.save(&self.context, now)?);
        }
        Ok(())
    }

    /// Puts the files of all that has been saved among those of the job's checkpoints, and returns the bytes that were not
    /// there yet. After a failure it may be called again.
    pub(crate) fn put_files(&mut self) -> Result<u64> {
        self.files.clone().map_or(Ok(0), |files| self.put_files_into(&files, true))
    }

    pub(crate) fn take_new_objects(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_objects)
    }

    fn put_files_into(&mut self, folder: &Location, is_own: bool) -> Result<u64> {
        let names = if is_own { &mut self.new_objects } else { &mut Vec::new() };
        let mut target = Target { folder, is_own, workspace: &self.context.workspace, names };
        let places = target.put(self.nodes.iter().flat_map(|node| node.snapshots.values()))?;
        for node in &mut self.nodes {
            let mut merged = BTreeMap::<&str, StateSnapshot>::new();
            node.snapshots
                .iter()
                .for_each(|((name, _), snapshot)| merged.entry(name).or_default().merge(snapshot));
            node.states = merged
                .iter()
                .map(|(name, all)| Ok(((*name).to_owned(), places.describe(all)?)))
                .collect::<Result<_>>()?;
        }
        Ok(places.written_bytes)
    }

    /// The first phase of the commit: each sink says what the checkpoint must hold for it to publish its rows.
    pub(crate) fn prepare(&mut self, point: CommitPoint) -> Result<()> {
        for node in &mut self.nodes {
            let committables = std::mem::take(&mut node.committables);
            node.prepared = node
                .committer
                .as_mut()
                .map_or(Ok(Vec::new()), |committer| committer.prepare(committables, point))?;
        }
        Ok(())
    }

    /// The second phase of the commit: each sink publishes what it prepared.
    pub(crate) fn commit(&mut self) -> Result<()> {
        self.nodes.iter_mut().for_each(|node| node.prepared.clear());
        for node in &mut self.nodes {
            if let Some(committer) = &mut node.committer {
                committer.commit()?;
                if committer.holds_rows_back() {
                    continue;
                }
            }
            node.prepared_rows.drain(..).for_each(PreparedRows::mark_published);
        }
        Ok(())
    }

    /// Tells the sources what has been saved.
    pub(crate) fn acknowledge(&mut self) -> Result<()> {
        for (node, state) in self.graph.nodes().iter().zip(&mut self.nodes) {
            let TransformationKind::Source(spec) = &node.kind else { continue };
            let acknowledger = match &mut state.acknowledger {
                Some(opened) => opened,
                None => state.acknowledger.insert(spec.source.open_acknowledger(&self.job)?),
            };
            if let Some(acknowledger) = acknowledger {
                acknowledger.acknowledge(&state.positions.by_split)?;
            }
        }
        Ok(())
    }

    /// All that has been saved and prepared. Of a job that `is_finished`, only the sinks matter.
    pub(crate) fn metadata(&self, is_finished: bool) -> Metadata {
        let identities =
            self.graph.identities().enumerate().filter_map(|(index, identity)| Some((index, identity?)));
        let identities: Vec<_> =
            identities.filter(|(_, identity)| !is_finished || identity.role == Role::Sink).collect();
        let sinks = self.graph.sinks_reached();
        let place = |node: &usize| identities.binary_search_by_key(node, |(index, _)| *index).ok();
        let saved = identities.iter().map(|&(index, identity)| {
            let node = &self.nodes[index];
            SavedNode {
                identity: identity.clone(),
                sinks: sinks[index].iter().filter_map(place).collect(),
                is_exhausted: identity.role == Role::Source
                    && node.readers.values().all(|reader| reader.is_exhausted),
                states: node.states.clone(),
                logs: BTreeMap::new(),
                watermark: if identity.role == Role::Operator { node.watermark } else { None },
                split_watermarks: node
                    .readers
                    .values()
                    .flat_map(|reader| reader.split_watermarks.clone())
                    .collect(),
                tag: node.tag.clone(),
                committables: node.prepared.clone(),
                has_committer: node.committer.is_some(),
                table_id: node.committer.as_ref().and_then(|committer| committer.table_id()),
            }
        });
        let fingerprint = self.graph.fingerprint().to_owned();
        let finished = is_finished.then(|| self.job.clock.now());
        Metadata {
            lineage: self.job.lineage,
            fingerprint,
            finished,
            time: self.job.clock.now(),
            nodes: saved.collect(),
            inferred_tables: self.graph.inferred_tables.clone(),
            ..Metadata::default()
        }
    }

    /// Copies the files of all that has been saved into the folder of a savepoint. The metadata then names those copies, until
    /// the files are next [put](Self::put_files).
    pub(crate) fn put_savepoint_files(&mut self, folder: &Location) -> Result<()> {
        self.put_files_into(folder, false).map(drop)
    }

    /// Makes `folder`, which has the files, a savepoint. `complete` adds to its metadata what the job knows of itself.
    pub(crate) fn write_savepoint(
        &self,
        folder: &Location,
        complete: impl FnOnce(Metadata) -> Metadata,
    ) -> Result<()> {
        write(&folder.join(FILE_NAME), &complete(self.metadata(false)))
    }
}
