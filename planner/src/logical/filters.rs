//! Where filters go, beyond what DataFusion decides.

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, Filter, LogicalPlan, Operator};
use datafusion_optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::push_filters::PushFilters;
use super::unaliased;
use super::{StreamNode, StreamOp, WindowKind};
use crate::expr::TypedExpr;
use crate::expr::compare::connect;

/// Pushdown, which lets a condition without columns pass anything, held back where that changes the result.
#[derive(Debug)]
pub(super) struct PlaceFilters(pub(super) PushFilters);

impl OptimizerRule for PlaceFilters {
    fn name(&self) -> &str {
        "place_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut below = &plan;
        let mut conditions = Vec::new();
        while let LogicalPlan::Filter(filter) = below {
            conditions.splice(..0, split_conjunction(&filter.predicate));
            below = &filter.input;
        }
        if let Some(joined) = into_lookup(below, &conditions)? {
            return Ok(Transformed::yes(joined));
        }
        let stays = match (below, StreamNode::of(below).map(|node| &node.op)) {
            // An aggregate without keys has a row even if its input has none.
            (LogicalPlan::Aggregate(aggregate), _) if aggregate.group_expr.is_empty() => {
                !conditions.is_empty()
            }
            (_, Some(StreamOp::StateTtl(_))) => false,
            (LogicalPlan::Aggregate(_), _) | (_, Some(_)) => {
                conditions.iter().any(|condition| condition.is_volatile())
            }
            _ => false,
        };
        if stays { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}

/// If `plan` is an inner lookup join, moves into its condition the `conditions` up to the last one that reads the table, as
/// those may hold its keys. The others become a filter above it.
fn into_lookup(plan: &LogicalPlan, conditions: &[&Expr]) -> Result<Option<LogicalPlan>> {
    let Some(StreamNode { op: StreamOp::LookupJoin { is_outer: false, condition }, inputs, .. }) =
        StreamNode::of(plan)
    else {
        return Ok(None);
    };
    let reads_table =
        |condition: &&Expr| condition.column_refs().iter().any(|used| inputs[1].schema().has_column(used));
    // A condition may shield those after it, so they all stay in their order.
    let Some(last) = conditions.iter().rposition(reads_table) else { return Ok(None) };
    let (joined, others) = conditions.split_at(last + 1);
    let condition = all_of([condition].iter().chain(joined));
    let join =
        StreamNode::plan(StreamOp::LookupJoin { is_outer: false, condition }, inputs.clone(), Vec::new())?;
    Ok(Some(match others {
        [] => join,
        _ => LogicalPlan::Filter(Filter::try_new(all_of(others.iter()), Arc::new(join))?),
    }))
}

pub(super) fn all_of<'e>(conditions: impl Iterator<Item = &'e &'e Expr>) -> Expr {
    connect(Operator::And, conditions.map(|&condition| TypedExpr::boolean(condition.clone(), true)).collect())
        .expr
}

/// As in Flink, the rows that an aggregate by session filters out have no part in forming its sessions.
pub(super) fn filter_before_sessions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |plan: LogicalPlan| {
        let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
        let keys = aggregate.group_expr.iter().filter_map(label).collect();
        Ok(match with_filter_first(&aggregate.input, keys, None)? {
            Some(input) => Transformed::yes(plan.with_new_exprs(plan.expressions(), vec![input])?),
            None => Transformed::no(plan),
        })
    };
    Ok(plan.transform_up(rewrite)?.data)
}

/// `plan` with its filter beneath its sessions, if their bounds are among the `keys` and the filter does not read them.
#[recursive::recursive]
fn with_filter_first(
    plan: &LogicalPlan,
    keys: Vec<&str>,
    condition: Option<&Expr>,
) -> Result<Option<LogicalPlan>> {
    let input = match (plan, StreamNode::of(plan), condition) {
        (LogicalPlan::Filter(filter), _, None) => {
            return with_filter_first(&filter.input, keys, Some(&filter.predicate));
        }
        // Beneath the filter, a projection may only drop columns.
        (LogicalPlan::Projection(projection), ..)
            if condition.is_none() || projection.expr.iter().all(|expr| expr.try_as_col().is_some()) =>
        {
            let outputs = projection.schema.fields().iter().zip(&projection.expr);
            let keys = outputs.filter(|(field, _)| keys.contains(&field.name().as_str()));
            with_filter_first(
                &projection.input,
                keys.filter_map(|(_, expr)| label(expr)).collect(),
                condition,
            )?
        }
        (
            _,
            Some(StreamNode {
                op: StreamOp::Window { kind: WindowKind::Session { .. }, .. },
                inputs,
                appended,
                ..
            }),
            Some(condition),
        ) if appended[..2].iter().all(|bound| keys.contains(&bound.name.as_str()))
            && condition.column_refs().iter().all(|used| inputs[0].schema().has_column(used)) =>
        {
            Some(LogicalPlan::Filter(Filter::try_new(condition.clone(), Arc::new(inputs[0].clone()))?))
        }
        _ => None,
    };
    input.map(|input| plan.with_new_exprs(plan.expressions(), vec![input])).transpose()
}

fn label(expr: &Expr) -> Option<&str> {
    unaliased(expr).try_as_col().map(|column| column.name.as_str())
}
