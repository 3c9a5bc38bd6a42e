//! Batch mode: optimised logical plans to DataFusion's execution plans.
//!
//! Joins, sorts, tables of keys and exchanges are DataFusion's, over our expressions and accumulators, so that Flink's
//! types hold. Whatever holds rows is a [`stage`], which gives DataFusion as many as fit in memory and [`spill`]s the
//! rest. None of DataFusion's physical optimizer runs: each node puts in the exchange that it needs. A sub-plan that
//! occurs twice, in a query or across a statement set, runs once.
//!
//! Each result is the source of an ordinary job, which writes it as it would any stream of inserts.

mod aggregate;
mod exchange;
mod job;
mod join;
mod operator;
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
use datafusion_expr::{Expr, LogicalPlan};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{Partitioning, PhysicalExprRef};
use datafusion_physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion_physical_plan::union::UnionExec;
use datafusion_physical_plan::{ExecutionPlan, ExecutionPlanProperties};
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
    uses: HashMap<Shareable, usize>,
    shared: HashMap<Shareable, share::Shared>,
    scans: Vec<Arc<scan::Scan>>,
}

impl<'a> Lowering<'a> {
    fn new(env: &'a Environment<'a>, plans: &[LogicalPlan]) -> Result<Self> {
        let streaming = SharedLowering::new(env, plans)?;
        let uses = share::count_uses(plans)?;
        Ok(Self { env, streaming, uses, shared: HashMap::new(), scans: Vec::new() })
    }

    #[recursive::recursive]
    fn lower(&mut self, plan: &LogicalPlan) -> Result<Exec> {
        let rows = self.once(plan, Self::node)?;
        if matches!(plan, LogicalPlan::TableScan(_)) { select(rows, plan.schema()) } else { Ok(rows) }
    }

    fn node(&mut self, plan: &LogicalPlan) -> Result<Exec> {
        match plan {
            LogicalPlan::TableScan(_) | LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => {
                self.leaf(plan)
            }
            LogicalPlan::Projection(projection) => {
                let compiled = |expr: &Expr| compile(unaliased(expr), projection.input.schema());
                let exprs = projection.expr.iter().map(compiled).try_collect()?;
                project(self.lower(&projection.input)?, exprs, &projection.schema)
            }
            LogicalPlan::Filter(filter) => {
                let predicate = compile(&filter.predicate, filter.input.schema())?;
                filtered(self.lower(&filter.input)?, predicate)
            }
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
