//! Gives a graph a ledger for each table that takes changes, and connects those for the stages of a rebuild.
//!
//! A ledger is a branch beside its table's sinks, so that rows reach those just as they would without it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    Caption, Edge, Identity, JobGraph, JobGraphExt, NodeId, Origin, Partitioning, Role, SinkSpec, Term,
    Transformation, TransformationKind, UpdatableTable, digest,
};
use crate::operators::{LedgerSpec, OperatorSpec, Stage};

/// The kind in a ledger's identity.
pub(crate) const LEDGER: &str = "Ledger";

impl JobGraph {
    /// The same graph with its ledgers. Each comes just before the last sink of its table. A job that depends on the clock has none, as it
    /// cannot be rebuilt.
    pub(crate) fn with_ledgers(&self) -> Self {
        let former = self.former.as_ref().map(|former| Box::new(former.with_ledgers()));
        if self.dependence_on_clock().is_some() {
            return Self { former, ..self.clone() };
        }
        let sinks = (0..self.nodes.len()).filter_map(|node| Some((self.table_of(node)?, node)));
        let by_last_sink: BTreeMap<usize, Vec<usize>> =
            sinks.into_group_map().into_values().filter_map(|sinks| Some((*sinks.last()?, sinks))).collect();
        let parallelisms = self.parallelisms(|_, wanted| wanted);
        let mut graph =
            Self { nodes: Vec::new(), identities: Vec::new(), captions: Vec::new(), former, ..self.clone() };
        let mut new_ids = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            if let Some(sinks) = by_last_sink.get(&index) {
                let inputs = sinks.iter().flat_map(|&sink| &self.nodes[sink].inputs).map(|edge| edge.from.0);
                let parallelism = inputs.clone().map(|input| parallelisms[input]).max().unwrap_or(1);
                graph.add_ledger(self, index, &inputs.map(|input| new_ids[input]).collect_vec(), parallelism);
            }
            let mut node = node.clone();
            node.inputs.iter_mut().for_each(|edge| edge.from = new_ids[edge.from.0]);
            new_ids.push(NodeId(graph.nodes.len()));
            graph.nodes.push(node);
            graph.identities.push(self.identities[index].clone());
            graph.captions.push(self.captions[index].clone());
        }
        graph
    }

    /// The ledgers, each with its position. The sink that it delivers to is the next node.
    pub(crate) fn ledgers(&self) -> impl Iterator<Item = (usize, &LedgerSpec)> {
        self.operators().filter_map(|(node, spec)| match spec {
            OperatorSpec::Ledger(spec) => Some((node, spec)),
            _ => None,
        })
    }

    /// The ledger of the table that `sink` writes, if it has one.
    pub(crate) fn ledger_of(&self, sink: usize) -> Option<usize> {
        let table = self.table_of(sink)?;
        self.ledgers().map(|(node, _)| node).find(|node| self.table_of(node + 1).as_ref() == Some(&table))
    }

    /// The sinks that write the table of `ledger`.
    pub(crate) fn sinks_beside(&self, ledger: usize) -> impl Iterator<Item = usize> {
        let table = self.table_of(ledger + 1);
        (0..self.nodes.len()).filter(move |&sink| self.table_of(sink) == table)
    }

    /// Readies a ledger for `stage`. In a delivery it feeds its sink, and afterwards knows all that its table holds.
    pub(crate) fn set_stage(&mut self, ledger: usize, stage: Stage, is_partial: bool) {
        if let Some(OperatorSpec::Ledger(spec)) = self.nodes[ledger].operator_mut() {
            spec.stage = stage;
            spec.is_partial = is_partial;
        }
        if let Some(identity) = &mut self.identities[ledger] {
            identity.is_partial = is_partial && stage != Stage::Delivery;
        }
        if stage == Stage::Delivery {
            self.nodes[ledger + 1].inputs[0] = Edge::new(NodeId(ledger), Partitioning::Forward);
        }
    }

    pub(crate) fn updatable_table(&self, sink: usize) -> Option<&UpdatableTable> {
        match &self.nodes[sink].kind {
            TransformationKind::Sink(SinkSpec { updatable, .. }) => updatable.as_ref(),
            _ => None,
        }
    }

    /// What tells the table that `sink` writes from all others, if it can be updated.
    fn table_of(&self, sink: usize) -> Option<Vec<&String>> {
        let sink = self.updatable_table(sink).and(self.identity(sink))?;
        Some(sink.facets.values().map(|term| &term.digest).chain([&sink.address]).collect())
    }

    /// Adds the ledger for the table of a `sink` of `original`. A table without a key needs one only if it gets retractions.
    fn add_ledger(&mut self, original: &Self, sink: usize, inputs: &[NodeId], parallelism: usize) {
        let TransformationKind::Sink(SinkSpec { updatable: Some(table), write, .. }) =
            &original.nodes[sink].kind
        else {
            return;
        };
        let is_keyed = !table.key.is_empty();
        if !is_keyed && !inputs.iter().any(|input| self.nodes[input.0].is_updating) {
            return;
        }
        let spec = LedgerSpec {
            schema: table.schema.clone(),
            key: table.key.clone(),
            // Metadata, such as a topic, may say where a delete goes.
            keeps_rows: !is_keyed || table.takes_update_before || !write.metadata.is_empty(),
            emits_update_before: table.takes_update_before,
            is_partial: false,
            stage: Stage::Live,
        };
        let Some(identity) = original.identity(sink).map(|sink| identity_of(&spec, sink)) else {
            return;
        };
        let is_dealt = is_keyed && parallelism > 1;
        let partitioning =
            if is_dealt { Partitioning::Hash(table.key.clone()) } else { Partitioning::Forward };
        let sink_name = &original.nodes[sink].name;
        let ledger = self.add(Transformation {
            name: format!("{LEDGER}{}", &sink_name[sink_name.find('[').unwrap_or(sink_name.len())..]),
            kind: TransformationKind::Operator(Box::new(OperatorSpec::Ledger(spec))),
            inputs: inputs.iter().map(|&input| Edge::new(input, partitioning.clone())).collect(),
            parallelism: Some(if is_dealt { parallelism } else { 1 }),
            is_updating: true,
        });
        self.identify(ledger, identity);
        self.set_caption(
            ledger,
            Caption { details: original.captions[sink].details.clone(), ..Caption::default() },
        );
    }
}

/// A ledger is known by its table alone, as it is to outlast any edit of the query.
fn identity_of(spec: &LedgerSpec, sink: &Identity) -> Identity {
    let column = |field: &arrow::datatypes::FieldRef| {
        let mut term = Term::plain(field.name()).made_by(Origin::Written);
        term.set_type(field.data_type());
        term.loose_digest = term.digest.clone();
        term.digest = digest([field.name(), &term.types.iter().join("")]);
        term
    };
    let columns = spec.schema.fields().iter().map(column).collect_vec();
    let keys = spec.key.iter().map(|&key| columns[key].clone()).collect_vec();
    let mut identity = Identity::new(Role::Operator, LEDGER, &sink.details);
    identity.facets.clone_from(&sink.facets);
    identity.facets.extend([
        ("address".to_owned(), Term::new("", [&sink.address])),
        (
            "keys".to_owned(),
            Term { loose_digest: digest(keys.iter().map(|key| &key.text)), ..Term::list(&keys) },
        ),
        ("entries".to_owned(), Term::plain(if spec.keeps_rows { "rows" } else { "digests" })),
    ]);
    identity.key_names = keys.into_iter().map(|key| key.text).collect();
    if spec.keeps_rows {
        identity.columns[0] = columns;
    }
    identity
}
