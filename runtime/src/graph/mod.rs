//! What a planner hands to the runtime: a job's transformations, and what checkpoints know each by.

mod building;
mod identity;
mod inferred;
mod ledgers;
mod origin;
mod transformation;

use std::collections::BTreeSet;

pub(crate) use identity::Gap;
pub use identity::{IDENTITY_SCHEME, Identity, Role, Term, digest};
pub use inferred::{InferredColumn, InferredTable};
pub(crate) use ledgers::LEDGER;
pub use origin::Origin;
pub use transformation::{
    Caption, Edge, NodeId, Partitioning, SinkSpec, SourceSpec, Transformation, TransformationKind,
    UpdatableTable, WatermarkPrecision, WatermarkSpec,
};

use crate::operators::OperatorSpec;
use crate::{Error, Result};

/// A job's transformations, each after its inputs.
#[derive(Clone)]
pub struct JobGraph {
    nodes: Vec<Transformation>,
    identities: Vec<Option<Identity>>,
    captions: Vec<Caption>,
    fingerprint: String,
    pub(crate) inferred_tables: Vec<InferredTable>,
    chains_operators: bool,
    former: Option<Box<JobGraph>>,
    /// A function that the job's output depends on, and that gives another value each time.
    volatile_call: Option<String>,
}

impl Default for JobGraph {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            identities: Vec::new(),
            captions: Vec::new(),
            fingerprint: String::new(),
            inferred_tables: Vec::new(),
            chains_operators: true,
            former: None,
            volatile_call: None,
        }
    }
}

impl JobGraph {
    /// For each transformation, the sinks that its rows reach. A sink is among its own.
    pub(crate) fn sinks_reached(&self) -> Vec<BTreeSet<usize>> {
        let mut reached = vec![BTreeSet::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let (earlier, later) = reached.split_at_mut(index);
            later[0].extend(matches!(node.kind, TransformationKind::Sink(_)).then_some(index));
            node.inputs.iter().for_each(|edge| earlier[edge.from.0].extend(&later[0]));
        }
        reached
    }

    /// Fails if a source cannot resume, and so cannot be part of a `kind` of snapshot.
    pub(crate) fn check_resumable(&self, kind: &str) -> Result<()> {
        let cannot_resume = |node: &Transformation| match &node.kind {
            TransformationKind::Source(spec) => !spec.source.can_resume(),
            _ => false,
        };
        match self.nodes.iter().zip(self.identities()).find(|(node, _)| cannot_resume(node)) {
            Some((_, identity)) => {
                let source = identity.map(Identity::describe).unwrap_or_default();
                Err(Error::unsupported(format!(
                    "{kind} of a job with {source}, which cannot go on from where it was"
                )))
            }
            None => Ok(()),
        }
    }

    /// The operators, each with its position.
    pub(crate) fn operators(&self) -> impl Iterator<Item = (usize, &OperatorSpec)> {
        self.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, node.operator()?)))
    }

    /// Why the job would give other results if it read the same rows again, if it would.
    pub(crate) fn dependence_on_clock(&self) -> Option<String> {
        let any = |test: fn(&OperatorSpec) -> bool| self.operators().any(|(_, spec)| test(spec));
        if any(OperatorSpec::follows_processing_time) {
            return Some("it has a window or a time bound in processing time".to_owned());
        }
        if any(|spec| spec.state_ttl().is_some()) {
            return Some("its state has a TTL".to_owned());
        }
        self.volatile_call
            .as_ref()
            .map(|call| format!("it calls {call}, which gives another value each time"))
    }

    pub(crate) fn identity(&self, node: usize) -> Option<&Identity> {
        self.identities[node].as_ref()
    }

    pub(crate) fn identity_mut(&mut self, node: usize) -> Option<&mut Identity> {
        self.identities[node].as_mut()
    }

    pub(crate) fn nodes_mut(&mut self) -> &mut [Transformation] {
        &mut self.nodes
    }

    /// Whether all its sources end.
    pub fn is_bounded(&self) -> bool {
        self.nodes
            .iter()
            .all(|node| !matches!(&node.kind, TransformationKind::Source(spec) if !spec.source.is_bounded()))
    }
}

/// What the planner and the table API need of a [`JobGraph`].
pub trait JobGraphExt {
    /// Adds a transformation, whose inputs are in the graph already. Checkpoints know it by its name, unless it is
    /// [`identify`](Self::identify)d.
    fn add(&mut self, transformation: Transformation) -> NodeId;

    /// Says what a transformation computes, so that its state outlasts edits to the job. One without state ignores this.
    fn identify(&mut self, node: NodeId, identity: Identity);

    /// Says what a transformation is, for people.
    fn set_caption(&mut self, node: NodeId, caption: Caption);

    /// What [`set_caption`](Self::set_caption) has said.
    fn caption(&self, node: NodeId) -> &Caption;

    /// For each transformation, the sources whose rows reach it. A source is among its own.
    fn sources_upstream(&self) -> Vec<BTreeSet<NodeId>>;

    /// For each transformation, what checkpoints know it by, if they hold anything of it.
    fn identities(&self) -> impl Iterator<Item = Option<&Identity>>;

    /// The transformations, by [`NodeId`].
    fn nodes(&self) -> &[Transformation];

    /// The number of instances of each transformation, if each source runs as many as `readers` says.
    fn parallelisms(&self, readers: impl FnMut(NodeId, usize) -> usize) -> Vec<usize>;

    /// The first transformation of the chain that each one runs in.
    fn chain_heads(&self, parallelisms: &[usize]) -> Vec<NodeId>;

    /// A digest of all that the job computes. A finished job is skipped only while this stays the same.
    fn fingerprint(&self) -> &str;

    /// Sets the [`fingerprint`](Self::fingerprint).
    fn set_fingerprint(&mut self, fingerprint: String);

    /// Says which columns the job's tables have taken from outside, so that its checkpoints keep them.
    fn set_inferred_tables(&mut self, tables: Vec<InferredTable>);

    /// Says whether transformations may share a thread. By default they may.
    fn set_chaining(&mut self, chains_operators: bool);

    /// The graph that earlier releases made of the same job, if that had other operators. A job whose saved state fits only
    /// that one goes on with it.
    fn former(&self) -> Option<&JobGraph>;

    /// Sets the [`former`](Self::former) graph.
    fn set_former(&mut self, former: JobGraph);

    /// Says that the job's output depends on a function that gives another value each time.
    fn set_volatile_call(&mut self, call: String);
}

impl JobGraphExt for JobGraph {
    fn add(&mut self, transformation: Transformation) -> NodeId {
        let role = match &transformation.kind {
            TransformationKind::Values(_) | TransformationKind::Source(_) => Some(Role::Source),
            TransformationKind::Operator(spec) => {
                spec.create().is_ok_and(|mut operator| operator.has_state()).then_some(Role::Operator)
            }
            TransformationKind::Sink(_) => Some(Role::Sink),
        };
        self.identities.push(role.map(|role| Identity::new(role, &transformation.name, "")));
        self.captions.push(Caption::default());
        self.nodes.push(transformation);
        NodeId(self.nodes.len() - 1)
    }

    fn identify(&mut self, node: NodeId, identity: Identity) {
        if let Some(known) = &mut self.identities[node.0] {
            *known = identity;
        }
    }

    fn set_caption(&mut self, node: NodeId, caption: Caption) {
        self.captions[node.0] = caption;
    }

    fn caption(&self, node: NodeId) -> &Caption {
        &self.captions[node.0]
    }

    fn sources_upstream(&self) -> Vec<BTreeSet<NodeId>> {
        let mut upstream: Vec<BTreeSet<NodeId>> = Vec::with_capacity(self.nodes.len());
        for (index, node) in self.nodes.iter().enumerate() {
            let own = matches!(node.kind, TransformationKind::Source(_)).then_some(NodeId(index));
            let inherited = node.inputs.iter().flat_map(|edge| &upstream[edge.from.0]).copied();
            upstream.push(inherited.chain(own).collect());
        }
        upstream
    }

    fn identities(&self) -> impl Iterator<Item = Option<&Identity>> {
        self.identities.iter().map(Option::as_ref)
    }

    fn nodes(&self) -> &[Transformation] {
        &self.nodes
    }

    fn parallelisms(&self, mut readers: impl FnMut(NodeId, usize) -> usize) -> Vec<usize> {
        let mut counts: Vec<usize> = Vec::with_capacity(self.nodes.len());
        for (index, node) in self.nodes.iter().enumerate() {
            let widest_input = node.inputs.iter().map(|edge| counts[edge.from.0]).max();
            let wanted = node.parallelism.or(widest_input).unwrap_or(1);
            counts.push(if node.inputs.is_empty() { readers(NodeId(index), wanted) } else { wanted });
        }
        counts
    }

    fn chain_heads(&self, parallelisms: &[usize]) -> Vec<NodeId> {
        let mut heads: Vec<NodeId> = Vec::with_capacity(self.nodes.len());
        for (index, node) in self.nodes.iter().enumerate() {
            heads.push(match node.inputs.as_slice() {
                [Edge { from, partitioning: Partitioning::Forward, .. }]
                    if self.chains_operators && parallelisms[from.0] == parallelisms[index] =>
                {
                    heads[from.0]
                }
                _ => NodeId(index),
            });
        }
        heads
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn set_fingerprint(&mut self, fingerprint: String) {
        self.fingerprint = fingerprint;
    }

    fn set_inferred_tables(&mut self, tables: Vec<InferredTable>) {
        self.inferred_tables = tables;
    }

    fn set_chaining(&mut self, chains_operators: bool) {
        self.chains_operators = chains_operators;
    }

    fn former(&self) -> Option<&JobGraph> {
        self.former.as_deref()
    }

    fn set_former(&mut self, former: JobGraph) {
        self.former = Some(Box::new(former));
    }

    fn set_volatile_call(&mut self, call: String) {
        self.volatile_call = Some(call);
    }
}
