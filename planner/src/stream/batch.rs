//! What batch mode takes from streaming: the transformations that are the same in both, and the job around its results.

use std::sync::Arc;

use datafusion_expr::LogicalPlan;
use tamias_runtime::connector::{ScanRequest, TableSource};
use tamias_runtime::internal::graph::{SourceSpec, TransformationKind};
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use super::plan_key::PlanKey;
use super::properties::Properties;
use super::{Destination, NodeBuilder, Stream, StreamPlan, batch_schema};
use crate::environment::Environment;

/// Lowers single nodes of a batch plan as streaming does.
pub(crate) struct SharedLowering<'a>(StreamPlan<'a>);

/// The transformation of one plan node, with its name and details for `EXPLAIN`.
pub(crate) struct LoweredNode {
    pub(crate) name: String,
    pub(crate) details: String,
    pub(crate) kind: TransformationKind,
}

impl<'a> SharedLowering<'a> {
    pub(crate) fn new(env: &'a Environment<'a>, plans: &[LogicalPlan]) -> Result<Self> {
        StreamPlan::empty(env, plans).map(Self)
    }

    /// The transformation that reads a table or gives `VALUES`. All scans of a table have the same one.
    pub(crate) fn leaf(&mut self, plan: &LogicalPlan) -> Result<LoweredNode> {
        let mut node = self.0.lower(plan)?.node;
        while let Some(edge) = self.0.nodes[node.0].transformation.inputs.first() {
            node = edge.from;
        }
        Ok(self.lowered_node(node.0))
    }

    /// The transformation of a plan node that becomes one operator. Its input is taken to be insert-only, without time
    /// attributes.
    pub(crate) fn operator(&mut self, plan: &LogicalPlan) -> Result<LoweredNode> {
        for input in plan.inputs() {
            let stand_in = self.0.values(input.schema(), &[])?;
            self.0.lowered.insert(PlanKey(input.clone()), stand_in);
        }
        let node = self.0.lower(plan)?.node;
        Ok(self.lowered_node(node.0))
    }

    fn lowered_node(&self, node: usize) -> LoweredNode {
        let node = &self.0.nodes[node];
        LoweredNode {
            name: node.kind().to_owned(),
            details: node.details.clone(),
            kind: node.transformation.kind.clone(),
        }
    }
}

impl<'a> StreamPlan<'a> {
    /// The job that writes the result of each plan, which the source beside it computes.
    pub(crate) fn of_results(
        env: &'a Environment<'a>,
        writes: &[(&LogicalPlan, &Destination)],
        results: Vec<Arc<dyn TableSource>>,
    ) -> Result<Self> {
        let mut job = Self::empty(env, &[])?;
        let mut streams = Vec::<Stream>::new();
        for ((plan, _), source) in writes.iter().zip(results) {
            let schema = batch_schema(plan.schema());
            let fields = schema.fields().iter().map(|field| Field::from_arrow(field)).collect::<Option<_>>();
            let scan = ScanRequest::new(fields.ok_or_else(|| Error::internal("a result has no SQL type"))?);
            let parallelism = source.parallelism();
            let properties = Properties::inserts(scan.columns.len());
            let kind = TransformationKind::Source(Box::new(SourceSpec {
                source,
                scan,
                columns: None,
                watermark: None,
            }));
            let builder = NodeBuilder { parallelism, ..NodeBuilder::new("Batch", String::new(), kind) };
            streams.push(job.add(builder, schema, properties));
        }
        for (stream, (_, destination)) in streams.into_iter().zip(writes) {
            job.write(stream, destination)?;
        }
        Ok(job)
    }
}
