//! `EXPLAIN`: the operators, by chain, with their exchanges and changelog modes.

use std::fmt::Write;

use itertools::Itertools;
use tamias_runtime::internal::JobGraphExt;
use tamias_runtime::internal::graph::{Edge, Partitioning, TransformationKind};
use tamias_runtime::internal::operators::{JoinSpec, OperatorSpec};

use super::StreamPlan;

impl StreamPlan<'_> {
    pub(crate) fn explain(&self) -> String {
        let graph = self.graph();
        let parallelisms = graph.parallelisms(|_, wanted| wanted);
        let heads = graph.chain_heads(&parallelisms);
        let mut text = String::new();
        for (number, head) in heads.iter().unique().enumerate() {
            let bound = if self.nodes[head.0].transformation.inputs.is_empty() && parallelisms[head.0] > 1 {
                "up to "
            } else {
                ""
            };
            let _ = writeln!(text, "Chain {} (parallelism {bound}{})", number + 1, parallelisms[head.0]);
            let mut previous = None;
            for (index, node) in self.nodes.iter().enumerate().filter(|(index, _)| heads[*index] == *head) {
                let details =
                    if node.details.is_empty() { String::new() } else { format!(" {}", node.details) };
                let _ = write!(text, "  {}{details}", node.transformation.name);
                if let TransformationKind::Operator(spec) = &node.transformation.kind
                    && let OperatorSpec::Join(JoinSpec { comparison: Some(comparison), .. }) = spec.as_ref()
                {
                    let _ = write!(text, " sorted=[{}]", comparison.name);
                }
                let inputs = &node.transformation.inputs;
                if inputs.iter().any(|edge| Some(edge.from.0) != previous) {
                    let _ =
                        write!(text, " <- {}", inputs.iter().map(|edge| self.describe_edge(edge)).join(", "));
                }
                let _ = writeln!(text, "  changelogMode=[{}]", node.output.properties.mode);
                previous = Some(index);
            }
        }
        text
    }

    fn describe_edge(&self, edge: &Edge) -> String {
        let from = &self.nodes[edge.from.0];
        match &edge.partitioning {
            Partitioning::Hash(keys) => {
                format!("hash({}) of {}", from.output.names(keys), from.transformation.name)
            }
            Partitioning::Rebalance => format!("rebalance of {}", from.transformation.name),
            _ => from.transformation.name.clone(),
        }
    }
}
