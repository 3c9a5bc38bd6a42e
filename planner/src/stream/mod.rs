//! Optimised logical plans to the runtime's transformations.
//!
//! Lowering goes bottom-up. For each node it infers the [`Properties`] of its output, and picks the cheapest
//! operator that is right for those of its input. A sub-plan that occurs twice is lowered once. A second pass
//! then goes top-down, and tells each node what its consumers need of it.

mod aggregate;
mod batch;
mod calc;
mod caption;
mod explain;
mod join;
mod join_comparisons;
mod lookup;
mod needs;
mod pattern;
mod plan_key;
mod properties;
mod query_keys;
mod rank;
mod recall;
mod retraction_key;
mod retraction_needs;
mod row_kinds;
mod scan;
mod sessions;
mod sink;
mod slices;
mod window;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use aggregate::spec_of;
use arrow::datatypes::SchemaRef;
pub(crate) use batch::{LoweredNode, SharedLowering};
use datafusion_common::DFSchema;
use datafusion_common::tree_node::TreeNode;
use datafusion_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};
use itertools::Itertools;
use join_comparisons::ThresholdJoin;
pub(crate) use join_comparisons::of_condition as join_comparison;
use needs::UpdateBefore;
pub(crate) use plan_key::PlanKey;
use properties::Properties;
use recall::Origins;
pub(crate) use sink::Destination;
use tamias_runtime::internal::JobGraphExt;
use tamias_runtime::internal::graph::{
    Edge, Partitioning, Transformation, TransformationKind, WatermarkPrecision,
};
use tamias_runtime::internal::operators::{OperatorSpec, Side, SortKey};
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::job::{JobGraph, NodeId};
use tamias_runtime::time::TimeZone;
use tamias_runtime::{Error, Result};

use crate::environment::Environment;
use crate::logical::{OrderKey, Rules, StreamNode, StreamOp, TableReference, keep_rows_whole, optimize_by};

const DEAD_LETTER_PATH: &str = "tamias.dead-letter.path";

/// The transformations of one job, each after its inputs.
pub(crate) struct StreamPlan<'a> {
    env: &'a Environment<'a>,
    nodes: Vec<Node>,
    lowered: HashMap<PlanKey, Stream>,
    threshold_joins: Vec<ThresholdJoin>,
    scans: scan::Scans,
    /// The plan nodes that get a `Recall` operator in this pass of lowering.
    recalling: Origins,
    /// The plan nodes that this pass has found to need one. If any is not in `recalling`, the job is lowered again.
    required: Origins,
    warnings: Vec<String>,
    has_former: bool,
    /// Whether any state of the job expires. An update that changes nothing still renews that.
    has_ttl: bool,
}

/// A transformation, with what the planner knows of it.
pub(crate) struct Node {
    pub(crate) transformation: Transformation,
    /// What `EXPLAIN` shows after the name.
    pub(crate) details: String,
    pub(crate) subject: Subject,
    output: Stream,
    update_before: UpdateBefore,
    /// How exactly the node needs its inputs' watermarks to be placed among their rows.
    precision: WatermarkPrecision,
    /// For a sink that writes a table, the columns of that table's primary key.
    pub(crate) sink_key: Vec<usize>,
    /// The other columns by which a sink finds the row of a retraction.
    locating_columns: Vec<usize>,
    /// For a projection, the input column that each output column is a copy or a lossless cast of, if there is one.
    lossless_sources: Vec<Option<usize>>,
}

/// What a node works on, where its transformation does not say.
pub(crate) enum Subject {
    None,
    /// The table that it reads or writes, with the filters that a source was given.
    Table {
        table: TableReference,
        filters: Vec<Expr>,
    },
    /// The rows of `VALUES`.
    Values(Vec<Vec<Expr>>),
    /// The changes of a source, which it turns into a full changelog.
    SourceChangelog,
}

impl Node {
    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.output.schema
    }

    pub(crate) fn is_updating(&self) -> bool {
        self.output.properties.is_updating()
    }

    /// The node's name without its number, such as `Filter` for `Filter[2]`.
    fn kind(&self) -> &str {
        self.transformation.name.split('[').next().unwrap_or_default()
    }
}

/// A node's output.
#[derive(Clone)]
struct Stream {
    node: NodeId,
    schema: SchemaRef,
    properties: Properties,
}

/// Describes a node for [`StreamPlan::add`].
struct NodeBuilder {
    name: String,
    details: String,
    subject: Subject,
    kind: TransformationKind,
    inputs: Vec<Edge>,
    parallelism: Option<usize>,
    update_before: UpdateBefore,
    precision: WatermarkPrecision,
}

impl NodeBuilder {
    /// A node that has no inputs yet. By default it is as parallel as its inputs, and needs `-U` rows only if its consumers
    /// do.
    fn new(name: &str, details: String, kind: TransformationKind) -> Self {
        let update_before = UpdateBefore::Passes;
        let precision = WatermarkPrecision::AfterBatch;
        Self {
            name: name.to_owned(),
            details,
            subject: Subject::None,
            kind,
            inputs: Vec::new(),
            parallelism: None,
            update_before,
            precision,
        }
    }

    fn operator(name: &str, details: String, spec: OperatorSpec) -> Self {
        Self::new(name, details, TransformationKind::Operator(Box::new(spec)))
    }

    /// Adds an input whose rows stay on their instance.
    fn after(mut self, input: &Stream) -> Self {
        self.inputs.push(Edge::new(input.node, Partitioning::Forward));
        self
    }

    /// Adds the next input, dealt out by `keys`. Without keys, all rows go to one instance.
    fn keyed(mut self, input: &Stream, keys: &[usize], parallelism: usize) -> Self {
        let side = if self.inputs.is_empty() { Side::Left } else { Side::Right };
        let partitioning =
            if keys.is_empty() { Partitioning::Forward } else { Partitioning::Hash(keys.to_vec()) };
        self.inputs.push(Edge { from: input.node, side, partitioning });
        Self { parallelism: Some(if keys.is_empty() { 1 } else { parallelism }), ..self }
    }

    fn about(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    fn update_before(self, update_before: UpdateBefore) -> Self {
        Self { update_before, ..self }
    }

    fn precision(self, precision: WatermarkPrecision) -> Self {
        Self { precision, ..self }
    }
}

impl<'a> StreamPlan<'a> {
    /// The job that writes each plan to its destination.
    pub(crate) fn new(
        env: &'a Environment<'a>,
        writes: &[(&LogicalPlan, &Destination)],
        rules: Rules,
    ) -> Result<Self> {
        let (mut plans, have_former): (Vec<LogicalPlan>, Vec<bool>) =
            writes.iter().map(|(plan, _)| optimize_by((*plan).clone(), rules)).collect::<Result<_>>()?;
        if env.settings.options.text(DEAD_LETTER_PATH).is_some() {
            plans = plans.into_iter().map(keep_rows_whole).try_collect()?;
        }
        let mut recalling = Origins::new();
        loop {
            let mut job =
                Self { recalling, has_former: have_former.contains(&true), ..Self::empty(env, &plans)? };
            job.scans.identify_rows(&job.recalling)?;
            for (plan, (_, destination)) in plans.iter().zip(writes) {
                let stream = job.lower(plan)?;
                job.write(stream, destination)?;
            }
            if job.required.iter().all(|origin| job.recalling.contains(origin)) {
                job.warnings.iter().unique().cloned().for_each(warn);
                job.apply_thresholds();
                job.propagate_needs();
                job.tell_sources_what_retractions_need();
                return Ok(job);
            }
            recalling = job.recalling.into_iter().chain(job.required).unique().collect();
        }
    }

    /// Whether the [former](Rules::Former) rules may give other operators.
    pub(crate) fn has_former(&self) -> bool {
        self.has_former
    }

    pub(crate) fn time_zone(&self) -> TimeZone {
        self.env.settings.time_zone
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(crate) fn graph(&self) -> JobGraph {
        let mut graph = JobGraph::default();
        graph.set_chaining(self.env.settings.chains_operators);
        for node in &self.nodes {
            let id = graph.add(node.transformation.clone());
            graph.set_caption(id, node.caption());
        }
        graph
    }

    fn empty(env: &'a Environment<'a>, plans: &[LogicalPlan]) -> Result<Self> {
        let hints_ttl = |node: &LogicalPlan| {
            Ok(matches!(StreamNode::of(node), Some(StreamNode { op: StreamOp::StateTtl(Some(_)), .. })))
        };
        let has_hinted_ttl = plans.iter().any(|plan| plan.exists(hints_ttl).unwrap_or(true));
        Ok(Self {
            env,
            nodes: Vec::new(),
            lowered: HashMap::new(),
            threshold_joins: Vec::new(),
            scans: scan::Scans::of(plans)?,
            recalling: Origins::new(),
            required: Origins::new(),
            warnings: Vec::new(),
            has_former: false,
            has_ttl: has_hinted_ttl || env.settings.state_ttl.is_some(),
        })
    }

    #[recursive::recursive]
    fn lower(&mut self, plan: &LogicalPlan) -> Result<Stream> {
        let key = PlanKey(plan.clone());
        if let Some(stream) = self.lowered.get(&key) {
            return Ok(stream.clone());
        }
        let stream = match plan {
            LogicalPlan::TableScan(scan) => self.scan(plan, scan)?,
            LogicalPlan::Values(values) => self.values(&values.schema, &values.values)?,
            LogicalPlan::EmptyRelation(empty) => {
                self.values(&empty.schema, &vec![Vec::new(); usize::from(empty.produce_one_row)])?
            }
            LogicalPlan::Projection(projection) => {
                let stream = self.projection(projection)?;
                self.recall_if_needed(
                    stream,
                    plan,
                    projection.expr.iter().positions(Expr::is_volatile).collect(),
                )?
            }
            LogicalPlan::Filter(filter) => self.filter(filter, None)?,
            LogicalPlan::Join(join) => self.join(join)?,
            LogicalPlan::Union(union) => self.union(union)?,
            LogicalPlan::Limit(limit) => self.limit(limit)?,
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate)?,
            _ => {
                let node = StreamNode::of(plan)
                    .ok_or_else(|| Error::internal(format!("cannot run {}", plan.display())))?;
                match &node.op {
                    StreamOp::Window { time, kind } => self.window(node, time, kind)?,
                    StreamOp::Over { keys, order, calls } => self.over(node, keys, order, calls)?,
                    StreamOp::Match(pattern) => self.match_pattern(node, pattern)?,
                    StreamOp::Sort(order) => self.sort(node, order)?,
                    StreamOp::Unnest(unnest) => self.unnest(node, unnest)?,
                    StreamOp::TemporalJoin { times, is_outer, condition } => {
                        let stream = self.temporal_join(node, times, *is_outer, condition)?;
                        self.recall_if_needed(stream, plan, added_columns(node))?
                    }
                    StreamOp::LookupJoin { is_outer, condition } => {
                        self.lookup_join(plan, node, *is_outer, condition)?
                    }
                    StreamOp::MarkJoin { condition } => self.mark_join(node, condition)?,
                    StreamOp::Watermark { time } => {
                        let stream = self.current_watermark(node, time)?;
                        self.recall_if_needed(stream, plan, added_columns(node))?
                    }
                    StreamOp::AppendKind { .. } => self.append_kind(node)?,
                    StreamOp::ApplyKind { column, codes } => self.apply_kind(node, column, codes)?,
                    StreamOp::StateTtl(ttl) => {
                        let mut stream = self.lower(&node.inputs[0])?;
                        stream.properties.hinted_ttl = Some(*ttl);
                        stream
                    }
                }
            }
        };
        self.lowered.insert(key, stream.clone());
        Ok(stream)
    }

    /// Fails unless the column `label` is a time attribute. The binder has checked that, but a TTL that was set since then
    /// can make a stream update, and so cost it a time attribute. In batch mode any timestamp will do.
    fn require_time_attribute(&self, input: &Stream, label: &str, feature: &str) -> Result<()> {
        if self.env.settings.is_batch || input.properties.time.attribute(input.position(label)?).is_some() {
            return Ok(());
        }
        Err(Error::invalid_query(format!("{feature} needs a time attribute, and `{label}` is none"))
            .help("a join, a deduplication or a LIMIT keeps no time attribute of rows that update"))
    }

    fn require_inserts(&self, input: &Stream, feature: &str) -> Result<()> {
        match input.properties.is_updating() {
            true => {
                let error = Error::unsupported(format!("{feature} on input that updates"))
                    .context(self.cause_of_updates(input));
                Err(match self.help_with_window_keys(input) {
                    Some(help) => error.help(help),
                    None => error,
                })
            }
            false => Ok(()),
        }
    }

    /// The node nearest to `stream` that makes changes out of inserts.
    fn origin_of_updates(&self, stream: &Stream) -> &Node {
        let mut cause = &self.nodes[stream.node.0];
        while let Some(input) = cause
            .transformation
            .inputs
            .iter()
            .map(|edge| &self.nodes[edge.from.0])
            .find(|input| input.output.properties.is_updating())
        {
            cause = input;
        }
        cause
    }

    /// What to do, if `stream` updates because an aggregate has only a part of a window among its keys.
    fn help_with_window_keys(&self, stream: &Stream) -> Option<&'static str> {
        let mut node = self.origin_of_updates(stream);
        let keys = loop {
            let TransformationKind::Operator(spec) = &node.transformation.kind else { return None };
            node = &self.nodes[node.transformation.inputs.first()?.from.0];
            match spec.as_ref() {
                OperatorSpec::GroupAggregate(spec) if spec.aggregation.is_combined => {}
                OperatorSpec::GroupAggregate(spec) => break &spec.aggregation.keys,
                OperatorSpec::Combine(spec) => break &spec.aggregation.keys,
                _ => return None,
            }
        };
        keys.iter()
            .any(|&key| node.output.properties.time.is_window_bound(key))
            .then_some("group by both window_start and window_end, so that each result is final")
    }

    fn cause_of_updates(&self, stream: &Stream) -> String {
        let cause = self.origin_of_updates(stream);
        format!("the updates come from {} {}", cause.kind(), cause.details)
    }

    fn add(&mut self, builder: NodeBuilder, schema: SchemaRef, properties: Properties) -> Stream {
        let NodeBuilder { name, details, subject, kind, inputs, parallelism, update_before, precision } =
            builder;
        let name = format!("{name}[{}]", self.nodes.len() + 1);
        let transformation =
            Transformation { name, kind, inputs, parallelism, is_updating: properties.is_updating() };
        let output = Stream { node: NodeId(self.nodes.len()), schema, properties };
        self.nodes.push(Node {
            transformation,
            details,
            subject,
            output: output.clone(),
            update_before,
            precision,
            sink_key: Vec::new(),
            locating_columns: Vec::new(),
            lossless_sources: Vec::new(),
        });
        output
    }
}

/// The positions of the columns that `node` adds to those of its first input.
fn added_columns(node: &StreamNode) -> Vec<usize> {
    (node.inputs[0].schema().fields().len()..node.schema().fields().len()).collect()
}

/// The schema of the batches that a plan of this schema gives. In those, any column may be NULL.
pub(crate) fn batch_schema(schema: &DFSchema) -> SchemaRef {
    let fields = schema
        .fields()
        .iter()
        .map(|field| arrow::datatypes::Field::new(field.name(), field.data_type().clone(), true));
    Arc::new(arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()))
}

impl Stream {
    fn position(&self, label: &str) -> Result<usize> {
        self.schema
            .fields()
            .iter()
            .position(|field| field.name() == label)
            .ok_or_else(|| Error::internal(format!("the column {label} was pruned")))
    }

    fn positions(&self, labels: &[String]) -> Result<Vec<usize>> {
        labels.iter().map(|label| self.position(label)).collect()
    }

    fn sort_keys(&self, order: &[OrderKey]) -> Result<Vec<SortKey>> {
        order.iter().map(|(label, options)| Ok((self.position(label)?, *options))).collect()
    }

    /// The names of some columns, for `EXPLAIN`.
    fn names(&self, columns: &[usize]) -> String {
        columns.iter().map(|&column| self.schema.field(column).name().as_str()).collect::<Vec<_>>().join(", ")
    }
}
