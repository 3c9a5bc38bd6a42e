//! Giving a job that has yet to start the state of a checkpoint. A job whose state does not fit, or misses a file, never starts.

use std::thread;

use crossbeam_channel::bounded;
use itertools::Itertools;

use super::files::{Opener, on_threads};
use super::matching::{Claim, claims, explain, filter_difference};
use super::metadata::{Checkpoint, SavedNode};
use super::{Positions, format1};
use crate::connector::cancelled;
use crate::error::catching_panics;
use crate::graph::{Identity, JobGraph, JobGraphExt, NodeId, Role, TransformationKind};
use crate::operators::Operator;
use crate::state::{Edit, Segment, State, StateContext};
use crate::warnings::warn;
use crate::{Error, ErrorKind, Result};

/// What the name of a state starts with if its operator can make it again from the others. It may come and go between runs.
const DERIVED: &str = "derived-";

/// A checkpoint, and what each transformation of a job takes from it.
pub(crate) struct Restore {
    pub(crate) checkpoint: Checkpoint,
    claims: Vec<Option<Claim>>,
    /// Whether it is one of the job's own checkpoints.
    is_own: bool,
}

/// Hands the states of a [`Restore`] to one run of its job.
pub(crate) struct Loader<'a> {
    restore: &'a Restore,
    context: &'a StateContext,
    opener: Opener<'a>,
}

impl Restore {
    pub(crate) fn new(checkpoint: Checkpoint, graph: &JobGraph) -> Self {
        Self { claims: claims(&checkpoint.metadata.nodes, graph), checkpoint, is_own: false }
    }

    /// How many of the checkpoint's nodes no transformation of `graph` takes over.
    pub(crate) fn count_unclaimed(checkpoint: &Checkpoint, graph: &JobGraph) -> usize {
        let saved = &checkpoint.metadata.nodes;
        saved.len() - claims(saved, graph).iter().flatten().map(|claim| claim.saved).unique().count()
    }

    /// Says whether the checkpoint is one of the job's own.
    pub(crate) fn owned(self, is_own: bool) -> Self {
        Self { is_own, ..self }
    }

    /// Fails if some saved state does not carry over, unless the user `ignores` that.
    pub(crate) fn check(&self, graph: &JobGraph, job: &str, ignores: bool) -> Result<()> {
        let pairs = || graph.identities().zip(&self.claims).filter_map(|(new, claim)| Some((new?, claim)));
        let new = pairs().filter(|(_, claim)| claim.is_none()).map(|(new, _)| new).collect_vec();
        let mut losses = Vec::new();
        for (index, node) in self.checkpoint.metadata.nodes.iter().enumerate() {
            let old = &node.identity;
            let successor =
                pairs().find(|(_, claim)| claim.as_ref().is_some_and(|claim| claim.saved == index));
            let reason = match (successor, old.role) {
                (Some((successor, _)), _) => filter_difference(old, successor).map(|difference| {
                    difference + ", so it would retract rows that it never added, or fail to retract some"
                }),
                (None, Role::Sink) if node.committables.is_empty() => None,
                (None, Role::Sink) => {
                    Some("the job has no such sink now, to publish the rows that it still held".to_owned())
                }
                (None, _) => Some(explain(old, &new)),
            };
            losses.extend(
                reason.map(|reason| format!("the state of {} does not carry over: {reason}", old.describe())),
            );
        }
        for ((node, claim), identity) in graph
            .nodes()
            .iter()
            .zip(&self.claims)
            .zip(graph.identities().map(|it| it.map(Identity::describe)))
        {
            let (TransformationKind::Sink(spec), None, Some(sink)) = (&node.kind, claim, identity) else {
                continue;
            };
            if spec.write.overwrite {
                losses.push(format!("{sink} is new to INSERT OVERWRITE, and would replace the table by only the rows that are left"));
            } else if graph.is_bounded() && !spec.write.static_partition.is_empty() {
                losses.push(format!(
                    "{sink} has another PARTITION than before, which would get only the rows that are left"
                ));
            }
        }
        if let Some((first, others)) = losses.split_first()
            && !ignores
        {
            let error =
                others.iter().take(8).fold(Error::new(ErrorKind::Checkpoint, first), |error, other| {
                    error.context(format!("and {other}"))
                });
            return Err(error.help(
                "undo that edit; or SET 'execution.state-recovery.ignore-unclaimed-state' = 'true' to go on without that \
                 state; or SET 'tamias.checkpointing.start-afresh' = 'true' to start from nothing",
            ));
        }
        losses.iter().for_each(|loss| warn(format!("job `{job}`: {loss}")));
        for new in new.iter().filter(|new| new.role != Role::Source) {
            warn(format!(
                "job `{job}`: {} is new, and misses the rows that were read before",
                new.describe()
            ));
        }
        Ok(())
    }

    pub(crate) fn saved(&self, node: NodeId) -> Option<&SavedNode> {
        self.claims[node.0].as_ref().map(|claim| &self.checkpoint.metadata.nodes[claim.saved])
    }

    /// Hands `each` the segments of a state in a checkpoint of format 1.
    fn read_logs(
        &self,
        saved: &SavedNode,
        state: &str,
        mut each: impl FnMut(Segment) -> Result<()>,
    ) -> Result<()> {
        let mut logs = saved.logs.get(state).into_iter().flatten();
        logs.try_for_each(|log| format1::read(&self.checkpoint.location_of(&log.file), state, log, &mut each))
    }
}

impl<'a> Loader<'a> {
    pub(crate) fn new(restore: &'a Restore, context: &'a StateContext) -> Self {
        Self { restore, context, opener: Opener::new(&restore.checkpoint, restore.is_own, context) }
    }

    pub(crate) fn saved(&self, node: NodeId) -> Option<&'a SavedNode> {
        self.restore.saved(node)
    }

    pub(crate) fn positions(&mut self, node: NodeId) -> Result<Option<Positions>> {
        let Some(saved) = self.saved(node) else { return Ok(None) };
        if let Some(state) = saved.states.get(Positions::STATE) {
            return Positions::restore(&self.opener.open(state)?, self.context).map(Some);
        }
        let mut positions = Positions::default();
        self.restore.read_logs(saved, Positions::STATE, |segment| positions.replay(&segment))?;
        Ok(Some(positions))
    }

    /// Gives the instances of an operator, whose states are attached, their parts of what was saved.
    pub(crate) fn load(&mut self, node: NodeId, instances: &mut [Box<dyn Operator>]) -> Result<()> {
        let (Some(Claim { edit, .. }), Some(saved)) = (&self.restore.claims[node.0], self.saved(node)) else {
            return Ok(());
        };
        let mut routes = Vec::new();
        instances[0].declare_state(&mut |name, state| {
            routes.extend(state.is_saved().then(|| (name, state.route().to_vec())))
        });
        let is_needed = |name: &&str| !name.starts_with(DERIVED);
        let saved_names =
            || saved.states.keys().chain(saved.logs.keys()).map(String::as_str).filter(is_needed);
        if !routes.iter().map(|(name, _)| *name).filter(is_needed).sorted().eq(saved_names()) {
            let message =
                format!("{} has other states than {}", saved.identity.describe(), saved_names().join(", "));
            return Err(Error::new(ErrorKind::Checkpoint, message));
        }
        let loaded = match saved.logs.is_empty() {
            true => self.load_files(saved, edit, instances),
            false => self.replay_logs(saved, edit, &routes, instances),
        };
        loaded.map_err(|error| error.context(format!("in the state of {}", saved.identity.describe())))
    }

    /// Each instance works on a thread of its own, as after an edit it reads and writes all its keys.
    fn load_files(
        &mut self,
        saved: &'a SavedNode,
        edit: &Edit,
        instances: &mut [Box<dyn Operator>],
    ) -> Result<()> {
        let open = |(name, state)| Ok((name, self.opener.open(state)?));
        let snapshots: Vec<(&String, _)> = saved.states.iter().map(open).collect::<Result<_>>()?;
        let load = |operator: &mut Box<dyn Operator>| {
            snapshots.iter().try_for_each(|(name, snapshot)| {
                with_state(operator.as_mut(), name, |state| state.restore(snapshot, edit))
            })
        };
        on_threads(instances, load).map(drop)
    }

    /// Deals the segments of a checkpoint of format 1 out to the instances, each of which has a thread.
    fn replay_logs(
        &self,
        saved: &SavedNode,
        edit: &Edit,
        routes: &[(&'static str, Vec<usize>)],
        instances: &mut [Box<dyn Operator>],
    ) -> Result<()> {
        let parallelism = instances.len();
        thread::scope(|scope| {
            let mut senders = Vec::new();
            let mut loaders = Vec::new();
            for operator in instances {
                let (sender, segments) = bounded::<(&str, Segment)>(1);
                let replay = |(name, segment)| {
                    with_state(operator.as_mut(), name, |state| state.replay(&segment, edit))
                };
                senders.push(sender);
                loaders.push(scope.spawn(|| catching_panics(|| segments.into_iter().try_for_each(replay))));
            }
            let read = routes.iter().try_for_each(|(name, route)| {
                self.restore.read_logs(saved, name, |segment| {
                    let mut parts = senders
                        .iter()
                        .zip(segment.deal(route, parallelism)?)
                        .filter(|(_, part)| part.len > 0);
                    parts.try_for_each(|(sender, part)| sender.send((name, part)).map_err(|_| cancelled()))
                })
            });
            drop(senders);
            loaders
                .into_iter()
                .try_for_each(|loader| loader.join().unwrap_or_else(|_| Err(cancelled())))
                .and(read)
        })
    }
}

/// Calls `act` on one of an operator's states.
fn with_state(
    operator: &mut dyn Operator,
    name: &str,
    mut act: impl FnMut(&mut dyn State) -> Result<()>,
) -> Result<()> {
    operator.try_each_state(&mut |own, state| if own == name { act(state) } else { Ok(()) })
}
