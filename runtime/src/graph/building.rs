//! Putting a graph together without a planner. Operators with state come from SQL.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_physical_expr::PhysicalExprRef;

use super::{Edge, JobGraph, NodeId, Partitioning, SinkSpec, SourceSpec, Transformation, TransformationKind};
use crate::ChangeBatch;
use crate::connector::{ScanRequest, TableSink, TableSource, WriteRequest};
use crate::graph::JobGraphExt;
use crate::operators::{FilterSpec, OperatorSpec, ProjectSpec};

impl JobGraph {
    /// Adds a source of fixed rows.
    pub fn values(&mut self, rows: ChangeBatch) -> NodeId {
        self.append("Values", TransformationKind::Values(rows), None)
    }

    /// Adds a read of a table, by as many readers as `scan` asks for.
    pub fn scan(&mut self, name: &str, source: Arc<dyn TableSource>, scan: ScanRequest) -> NodeId {
        let parallelism = Some(scan.parallelism);
        let kind =
            TransformationKind::Source(Box::new(SourceSpec { source, scan, columns: None, watermark: None }));
        self.add(Transformation {
            name: name.to_owned(),
            kind,
            inputs: Vec::new(),
            parallelism,
            is_updating: true,
        })
    }

    /// Keeps the rows of `input`, whose columns are `schema`, for which the boolean `predicate` is true.
    pub fn filter(&mut self, input: NodeId, predicate: PhysicalExprRef, schema: SchemaRef) -> NodeId {
        let spec = FilterSpec { predicate, columns: (0..schema.fields().len()).collect(), output: schema };
        self.append("Filter", TransformationKind::Operator(Box::new(OperatorSpec::Filter(spec))), Some(input))
    }

    /// Replaces each row of `input` by the values of `exprs`, as the columns of `output`.
    pub fn project(&mut self, input: NodeId, exprs: Vec<PhysicalExprRef>, output: SchemaRef) -> NodeId {
        let spec = OperatorSpec::Project(ProjectSpec { exprs, output });
        self.append("Project", TransformationKind::Operator(Box::new(spec)), Some(input))
    }

    /// Writes the rows of `input` to a table.
    pub fn write(&mut self, name: &str, input: NodeId, sink: Arc<dyn TableSink>) -> NodeId {
        self.append(
            name,
            TransformationKind::Sink(SinkSpec { sink, write: WriteRequest::default(), updatable: None }),
            Some(input),
        )
    }

    fn append(&mut self, name: &str, kind: TransformationKind, input: Option<NodeId>) -> NodeId {
        let inputs = input.map(|input| Edge::new(input, Partitioning::Forward)).into_iter().collect();
        self.add(Transformation { name: name.to_owned(), kind, inputs, parallelism: None, is_updating: true })
    }
}
