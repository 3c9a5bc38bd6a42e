//! Batch mode: optimised logical plans to DataFusion's execution plans.
//!
//! Joins, sorts, tables of keys and exchanges are DataFusion's, over our expressions and accumulators, so that Flink's
//! types hold. Whatever holds rows is a [`stage`], which gives DataFusion as many as fit in memory and [`spill`]s the
//! rest. None of DataFusion's physical optimizer runs: each node puts in the exchange that it needs. A sub-plan that
//! occurs twice, in a query or across a statement set, runs once. Where tables have statistics, an [`estimate`] of their rows
//! decides the order of joins and their build sides.
//!
//! Each result is the source of an ordinary job, which writes it as it would any stream of inserts.

mod aggregate;
mod estimate;
mod exchange;
mod job;
mod join;
mod operator;
mod order;
mod over;
mod rewrite;
mod scan;
mod share;
mod sort;
mod sorter;
mod spill;
mod stage;
mod wide_rows;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion_common::DFSchema;
use datafusion_expr::{Expr, Filter, LogicalPlan, Projection};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{Partitioning, PhysicalExprRef};
use datafusion_physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion_physical_plan::union::UnionExec;
use datafusion_physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use estimate::Estimator;
use exchange::exchange;
use itertools::Itertools;
pub use job::{BatchJob, BatchRunner, BatchStream};
use share::Shareable;
use tamias_runtime::{Error, Result};
use wide_rows::{filtered, projection};

use crate::environment::Environment;
use crate::expr::compile;
use crate::logical::{OverCalls, StreamNode, StreamOp, unaliased};
use crate::stream::SharedLowering;

/// A lowered node. Its columns are those of its logical plan, in their order and under their labels.
type Exec = Arc<dyn ExecutionPlan>;

struct Lowering<'a> {
    env: &'a Environment<'a>,
    streaming: SharedLowering<'a>,
    estimator: Estimator<'a>,
    /// Whether anything in the job may show in which order its tables give their rows.
    needs_order: bool,
    uses: HashMap<Shareable, usize>,
    shared: HashMap<Shareable, share::Shared>,
    scans: Vec<Arc<scan::Scan>>,
}

impl<'a> Lowering<'a> {
    fn new(env: &'a Environment<'a>, plans: &[LogicalPlan], estimator: Estimator<'a>) -> Result<Self> {
        let streaming = SharedLowering::new(env, plans)?;
        let uses = share::count_uses(plans)?;
        let needs_order = plans.iter().any(order::shows_order);
        Ok(Self { env, streaming, estimator, needs_order, uses, shared: HashMap::new(), scans: Vec::new() })
    }

    #[recursive::recursive]
    fn lower(&mut self, plan: &LogicalPlan) -> Result<Exec> {
        if let Some(rows) = self.columnar_scan(plan, None)? {
            return Ok(rows);
        }
        let rows = self.once(plan, Self::node)?;
        if matches!(plan, LogicalPlan::TableScan(_)) { select(rows, plan.schema()) } else { Ok(rows) }
    }

    fn node(&mut self, plan: &LogicalPlan) -> Result<Exec> {
        match plan {
            LogicalPlan::TableScan(_) | LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => {
                self.leaf(plan)
            }
            LogicalPlan::Projection(projection) => self.projection(projection),
            LogicalPlan::Filter(filter) => self.filter(filter, None),
            LogicalPlan::Union(union) => {
                let branch = |input: &Arc<LogicalPlan>| rename(self.lower(input)?, &union.schema);
                Ok(UnionExec::try_new(union.inputs.iter().map(branch).try_collect()?)?)
            }
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Sort(sort) => self.sort(sort),
            LogicalPlan::Limit(limit) => self.limit(limit),
            _ => {
                let unknown = || Error::internal(format!("cannot run {} in batch mode", plan.display()));
                let node = StreamNode::of(plan).ok_or_else(unknown)?;
                match &node.op {
                    StreamOp::Over { keys, order, calls: OverCalls::Batch(calls) } => {
                        self.over(node, keys, order, calls)
                    }
                    StreamOp::MarkJoin { condition } => self.mark_join(node, condition),
                    StreamOp::Window { .. } | StreamOp::Unnest(_) | StreamOp::Match(_) => {
                        self.operator(plan, node)
                    }
                    StreamOp::StateTtl(_) => {
                        self.env.note_no_effect("the hint STATE_TTL, in batch mode,");
                        self.lower(&node.inputs[0])
                    }
                    StreamOp::Watermark { .. } => Err(Error::invalid_query(
                        "batch mode has no watermarks, so it has no CURRENT_WATERMARK",
                    )),
                    _ => Err(unknown()),
                }
            }
        }
    }

    fn projection(&mut self, Projection { expr: exprs, input, schema, .. }: &Projection) -> Result<Exec> {
        let mut read = DFSchema::clone(input.schema());
        let rows = match &**input {
            // The columns that only the filter reads are not copied.
            LogicalPlan::Filter(filter) if self.consumers(input) == 1 => {
                let used = exprs
                    .iter()
                    .flat_map(Expr::column_refs)
                    .filter_map(|used| read.maybe_index_of_column(used));
                let used = used.sorted().dedup().collect_vec();
                let fields = used.iter().map(|&index| read.qualified_field(index));
                let fields = fields.map(|(table, field)| (table.cloned(), field.clone())).collect();
                read = DFSchema::new_with_metadata(fields, HashMap::new())?;
                self.filter(filter, Some(used))?
            }
            _ => self.lower(input)?,
        };
        project(rows, exprs.iter().map(|expr| compile(unaliased(expr), &read)).try_collect()?, schema)
    }

    /// A filter that passes on `columns`, or else all.
    fn filter(
        &mut self,
        Filter { predicate, input, .. }: &Filter,
        columns: Option<Vec<usize>>,
    ) -> Result<Exec> {
        let rows = match self.columnar_scan(input, Some(predicate))? {
            Some(rows) => rows,
            None => self.lower(input)?,
        };
        filtered(rows, compile(predicate, input.schema())?, columns)
    }

    /// The rows, with all that share a key in one partition. Without keys there is only one.
    fn by_keys(&self, input: Exec, keys: Vec<PhysicalExprRef>) -> Result<Exec> {
        match self.env.settings.parallelism {
            count @ 2.. if !keys.is_empty() => exchange(input, Partitioning::Hash(keys, count)),
            _ => Ok(gather(input)),
        }
    }

    /// The rows, in no more partitions than the job's parallelism. A union has those of all its branches.
    fn narrowed(&self, input: Exec) -> Result<Exec> {
        match self.env.settings.parallelism {
            count if partitions(&input) <= count => Ok(input),
            1 => Ok(gather(input)),
            count => exchange(input, Partitioning::RoundRobinBatch(count)),
        }
    }
}

fn partitions(exec: &Exec) -> usize {
    exec.output_partitioning().partition_count()
}

/// The rows in one partition.
fn gather(input: Exec) -> Exec {
    if partitions(&input) == 1 { input } else { Arc::new(CoalescePartitionsExec::new(input)) }
}

fn column_at(input: &Exec, index: usize) -> PhysicalExprRef {
    Arc::new(Column::new(input.schema().field(index).name(), index))
}

fn position_of(input: &Exec, label: &str) -> Result<usize> {
    let missing = |_| Error::internal(format!("the column {label} was pruned"));
    input.schema().index_of(label).map_err(missing)
}

/// The values of `exprs`, under the labels of `output`.
fn project(input: Exec, exprs: Vec<PhysicalExprRef>, output: &DFSchema) -> Result<Exec> {
    let schema = input.schema();
    let labels = output.fields().iter().map(|field| field.name().clone());
    let named = exprs.into_iter().zip(labels).collect_vec();
    let unchanged = schema
        .fields()
        .iter()
        .enumerate()
        .map(|(index, field)| (column_at(&input, index), field.name().clone()));
    if unchanged.eq(named.iter().cloned()) {
        return Ok(input);
    }
    projection(input, named)
}

/// The columns with the labels of `output`.
fn select(input: Exec, output: &DFSchema) -> Result<Exec> {
    let by_label = |label: &str| position_of(&input, label).map(|index| column_at(&input, index));
    let exprs = output.fields().iter().map(|field| by_label(field.name())).try_collect()?;
    project(input, exprs, output)
}

/// The leading columns, under the labels of `output`.
fn rename(input: Exec, output: &DFSchema) -> Result<Exec> {
    let exprs = (0..output.fields().len()).map(|index| column_at(&input, index)).collect();
    project(input, exprs, output)
}
