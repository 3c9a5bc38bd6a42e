//! The shape of a job, for whoever draws it.

use crate::graph::{JobGraph, JobGraphExt, NodeId, Partitioning, TransformationKind};
use crate::time::TimeZone;

/// One transformation of a running job. Others are given by their position, as in [`Job::metrics`](super::Job::metrics).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeOutline {
    /// Its name, as in `EXPLAIN`.
    pub name: String,
    /// What `EXPLAIN` shows after the name, without secrets.
    pub details: String,
    /// For a join by keys, the equalities in its condition, which `details` leaves out.
    pub join_keys: Option<String>,
    /// For a source or a sink, its table as `catalog.database.table`.
    pub table: Option<String>,
    /// Its inputs, each with Flink's name for how the rows are dealt out: `FORWARD`, `HASH` or `REBALANCE`.
    pub inputs: Vec<(usize, &'static str)>,
    /// Whether it writes the job's output.
    pub is_sink: bool,
    /// The number of its instances.
    pub parallelism: usize,
    /// The first transformation of the chain that it runs in.
    pub chain: usize,
    /// The zone in which its watermark reads as its rows do: the session's for a `TIMESTAMP_LTZ`, and otherwise UTC.
    pub watermark_zone: TimeZone,
}

pub(super) fn outline(graph: &JobGraph, parallelisms: &[usize], zone: TimeZone) -> Vec<NodeOutline> {
    let strategy = |partitioning: &Partitioning| match partitioning {
        Partitioning::Forward => "FORWARD",
        Partitioning::Hash(_) => "HASH",
        Partitioning::Rebalance => "REBALANCE",
    };
    let upstream = graph.sources_upstream();
    let has_instants = |source: &NodeId| matches!(&graph.nodes()[source.0].kind, TransformationKind::Source(spec) if spec.has_instants_for_time());
    let nodes = graph.nodes().iter().zip(graph.chain_heads(parallelisms)).enumerate();
    nodes
        .map(|(index, (node, head))| NodeOutline {
            name: node.name.clone(),
            details: graph.caption(NodeId(index)).details.clone(),
            join_keys: graph.caption(NodeId(index)).join_keys.clone(),
            table: graph.caption(NodeId(index)).table.clone(),
            inputs: node.inputs.iter().map(|edge| (edge.from.0, strategy(&edge.partitioning))).collect(),
            is_sink: matches!(node.kind, TransformationKind::Sink(_)),
            parallelism: parallelisms[index],
            chain: head.0,
            watermark_zone: if upstream[index].iter().any(has_instants) { zone } else { TimeZone::UTC },
        })
        .collect()
}
