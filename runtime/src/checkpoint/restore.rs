//! Giving a job that has yet to start the state of a checkpoint. A job whose state does not fit, or misses a file, never starts.

use std::sync::Arc;
use std::thread;

use crossbeam_channel::bounded;
use itertools::Itertools;

use super::Positions;
use super::files::{Opener, on_threads};
use super::matching::{Claim, claims};
use super::metadata::{Checkpoint, SavedNode};
use super::new_aggregates::withdraw_unfounded;
use crate::connector::cancelled;
use crate::error::catching_panics;
use crate::graph::{Identity, JobGraph, JobGraphExt, LEDGER, NodeId, Role};
use crate::operators::{Operator, OperatorSpec, PENDING, Stage};
use crate::state::{Edit, Segment, State, StateContext};
use crate::{Error, ErrorKind, Result};

/// What the name of a state starts with if its operator can make it again from the others. It may come and go between runs.
const DERIVED: &str = "derived-";

/// A checkpoint, and what each transformation of a job takes from it.
#[derive(Clone)]
pub(crate) struct Restore {
    pub(crate) checkpoint: Checkpoint,
    /// The job's graph, with what its operators have to know of the state that they get.
    pub(crate) graph: Arc<JobGraph>,
    pub(super) claims: Vec<Option<Claim>>,
    /// The saved nodes that fit a transformation and cannot serve it all the same, each with the reason.
    pub(super) withdrawn: Vec<(usize, String)>,
    /// Whether it is one of the job's own checkpoints.
    pub(super) is_own: bool,
    /// Whether the job starts its work over, so that it takes nothing of what a rebuild has collected so far.
    pub(super) starts_over: bool,
    /// Whether the job has gone on from the checkpoint, and is now taken back there.
    pub(super) is_rollback: bool,
    /// In a rollback, the job's newest checkpoint, whose ledgers know what its tables hold.
    pub(super) newest: Option<Box<Self>>,
    /// Whether some retractions can tell the rows that lack a new column from the others by no key.
    pub(super) guesses_rows: bool,
}

/// Hands the states of a [`Restore`] to one run of its job.
pub(crate) struct Loader<'a> {
    restore: &'a Restore,
    context: &'a StateContext,
    opener: Opener<'a>,
    /// In a rollback, what loads the ledgers.
    newest: Option<Box<Self>>,
}

impl Restore {
    pub(crate) fn new(checkpoint: Checkpoint, graph: &JobGraph) -> Self {
        let mut claims = claims(&checkpoint.metadata.nodes, graph);
        let withdrawn = withdraw_unfounded(&mut claims, &checkpoint.metadata.nodes, graph);
        let mut restore = Self {
            checkpoint,
            graph: Arc::default(),
            claims,
            withdrawn,
            is_own: false,
            starts_over: false,
            is_rollback: false,
            newest: None,
            guesses_rows: false,
        };
        restore.adapt(graph);
        restore
    }

    /// What the replay of a rebuild starts with. It takes over the sinks and their ledgers, and starts all else from nothing.
    pub(crate) fn for_replay(&self, graph: &JobGraph) -> Self {
        let mut restore = Self { starts_over: true, ..self.clone() };
        for (claim, identity) in restore.claims.iter_mut().zip(graph.identities()) {
            claim.take_if(|_| identity.is_some_and(|it| it.role != Role::Sink && it.kind != LEDGER));
        }
        restore.adapt(graph);
        restore
    }

    /// Notes that the job has gone on from the checkpoint. Its ledgers come from its `newest`, if that can be read.
    pub(crate) fn roll_back(&mut self, newest: Option<Checkpoint>) {
        let own = |newest| {
            Box::new(Self {
                is_own: true,
                starts_over: true,
                is_rollback: true,
                ..Self::new(newest, &self.graph)
            })
        };
        self.newest = newest.map(own);
        self.is_rollback = true;
    }

    /// Readies the job's graph for `stage`.
    pub(crate) fn in_stage(mut self, stage: Stage) -> Self {
        for ledger in self.graph.ledgers().map(|(node, _)| node).collect_vec() {
            let is_partial = self.is_ledger_partial(ledger);
            Arc::make_mut(&mut self.graph).set_stage(ledger, stage, is_partial);
        }
        self
    }

    /// Whether the job's SQL or a setting that decides its rows is not that of the checkpoint.
    pub(crate) fn is_edited(&self) -> bool {
        let has_other_settings = |(node, new): (usize, Option<&Identity>)| {
            let old = self.saved(NodeId(node)).map(|saved| &saved.identity.settings);
            old.zip(new).is_some_and(|(old, new)| !old.is_empty() && *old != new.settings)
        };
        self.has_other_sql() || self.graph.identities().enumerate().any(has_other_settings)
    }

    pub(crate) fn has_other_sql(&self) -> bool {
        self.checkpoint.metadata.fingerprint != self.graph.fingerprint()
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

    /// Whether the checkpoint is one of the job's own.
    pub(crate) fn is_own(&self) -> bool {
        self.is_own
    }

    /// Whether the checkpoint has just the state that the job needs, as it needs it.
    pub(crate) fn is_exact(&self) -> bool {
        let is_met = |(claim, identity): (&Option<Claim>, Option<_>)| match claim {
            Some(claim) => !claim.fit.is_inexact,
            None => identity.is_none(),
        };
        self.claims.iter().zip(self.graph.identities()).all(is_met) && self.findings().losses.is_empty()
    }

    /// Whether each of the checkpoint's ledgers has one in the job to go on with it.
    pub(crate) fn takes_all_ledgers(&self) -> bool {
        let mut ledgers =
            self.checkpoint.metadata.nodes.iter().positions(|node| node.identity.kind == LEDGER);
        ledgers.all(|saved| self.successor(saved).is_some())
    }

    /// The transformation that takes over a saved node, if one does.
    pub(super) fn successor(&self, saved: usize) -> Option<usize> {
        self.claims.iter().position(|claim| claim.as_ref().is_some_and(|claim| claim.saved == saved))
    }

    /// Takes a copy of `graph` that has what its operators and its next checkpoints must know of the claims.
    fn adapt(&mut self, graph: &JobGraph) {
        let mut graph = graph.clone();
        for (node, claim) in self.claims.iter().enumerate() {
            let Some(claim) = claim else { continue };
            let Some(identity) = graph.identity_mut(node) else { continue };
            let columns = identity.columns.iter_mut().flatten();
            columns.zip(claim.fit.gaps.iter().flatten()).for_each(|(column, gap)| column.gap = *gap);
            let Some(spec) = graph.nodes_mut()[node].operator_mut() else { continue };
            if let OperatorSpec::GroupAggregate(spec) = spec {
                spec.new_aggregates.clone_from(&claim.fit.new_aggregates);
            }
            // A retraction has a value where its row has NULL, so it has to find that row by other columns.
            for (side, gaps) in
                claim.fit.gaps.iter().enumerate().filter(|(_, gaps)| gaps.iter().any(Option::is_some))
            {
                let has_gap = |key: &Vec<usize>| key.iter().any(|&column| gaps[column].is_some());
                if let Some(key) = spec.retraction_key(side).filter(|key| key.as_ref().is_none_or(has_gap)) {
                    self.guesses_rows = true;
                    *key = Some(gaps.iter().positions(Option::is_none).collect());
                }
            }
        }
        self.graph = Arc::new(graph);
    }

    pub(crate) fn saved(&self, node: NodeId) -> Option<&SavedNode> {
        self.claims[node.0].as_ref().map(|claim| &self.checkpoint.metadata.nodes[claim.saved])
    }
}

impl<'a> Loader<'a> {
    pub(crate) fn new(restore: &'a Restore, context: &'a StateContext) -> Self {
        let newest = restore.newest.as_deref().map(|newest| Box::new(Self::new(newest, context)));
        Self { restore, context, opener: Opener::new(&restore.checkpoint, restore.is_own, context), newest }
    }

    pub(crate) fn saved(&self, node: NodeId) -> Option<&'a SavedNode> {
        self.restore.saved(node)
    }

    pub(crate) fn positions(&mut self, node: NodeId) -> Result<Option<Positions>> {
        let load = |saved| Positions::load(&self.restore.checkpoint, saved, &mut self.opener, self.context);
        self.restore.saved(node).map(load).transpose()
    }

    /// Gives the instances of an operator, whose states are attached, their parts of what was saved.
    pub(crate) fn load(&mut self, node: NodeId, instances: &mut [Box<dyn Operator>]) -> Result<()> {
        if let Some(newest) = self.newest.as_mut().filter(|_| self.restore.newest_ledger(node.0).is_some()) {
            return newest.load(node, instances);
        }
        let (Some(Claim { fit, .. }), Some(saved)) = (&self.restore.claims[node.0], self.saved(node)) else {
            return Ok(());
        };
        let edit = &fit.edit;
        let mut routes = Vec::new();
        instances[0].declare_state(&mut |name, state| {
            routes.extend(state.is_saved().then(|| (name, state.route().to_vec())))
        });
        let is_needed = |name: &&str| !name.starts_with(DERIVED) && !name.starts_with(PENDING);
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
        let states =
            saved.states.iter().filter(|(name, _)| !self.restore.starts_over || !name.starts_with(PENDING));
        let open = |(name, state)| Ok((name, self.opener.open(state)?));
        let snapshots: Vec<(&String, _)> = states.map(open).collect::<Result<_>>()?;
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
                self.restore.checkpoint.read_logs(saved, name, |segment| {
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
