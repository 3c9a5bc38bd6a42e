//! The changes to a logical plan that are right only for tables that end.

mod join_order;
mod nullable_in;
mod semi_joins;
mod wanted_groups;

use std::sync::Arc;

use datafusion_common::NullEquality;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::utils::{conjunction, split_conjunction};
use datafusion_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan, Projection};
use tamias_runtime::Result;

use super::estimate::Estimator;
use crate::expr::can_fail;
use crate::logical::optimize;

/// The plan that is lowered, for one as it is bound.
pub(super) fn optimized(plan: LogicalPlan, estimator: &mut Estimator<'_>) -> Result<LogicalPlan> {
    let plan = optimize(bottom_up(plan, nullable_in::without_nested_loop)?.data)?;
    let pushed = bottom_up(plan, |plan| semi_joins::pushed_down(plan, estimator))?;
    let ordered = join_order::ordered(pushed.data, estimator)?;
    // The joins that have moved pass on columns that nothing above them reads.
    let plan = if pushed.transformed || ordered.transformed { optimize(ordered.data)? } else { ordered.data };
    let mut restrictions = 0;
    let restrict = |plan: &LogicalPlan| match restrictions {
        wanted_groups::MAX_RESTRICTIONS => Ok(None),
        _ => Ok(wanted_groups::restricted(plan, estimator)?.inspect(|_| restrictions += 1)),
    };
    Ok(bottom_up(plan, restrict)?.data)
}

/// Replaces each node for which `rewrite` gives another.
fn bottom_up(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(&LogicalPlan) -> Result<Option<LogicalPlan>>,
) -> Result<Transformed<LogicalPlan>> {
    Ok(plan.transform_up(|plan| Ok(rewrite(&plan)?.map_or(Transformed::no(plan), Transformed::yes)))?)
}

/// All that a pair of rows must meet.
pub(super) fn conditions_of(join: &Join) -> Vec<Expr> {
    let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    equalities.chain(join.filter.iter().flat_map(split_conjunction).cloned()).collect()
}

/// Whether the conditions of `join` may be tested on other rows than they are as written.
fn can_move(join: &Join) -> bool {
    conditions_of(join).iter().all(|condition| !can_fail(condition) && !condition.is_volatile())
}

fn join_of(sides: [LogicalPlan; 2], kind: JoinType, conditions: Vec<Expr>) -> Result<Join> {
    let [left, right] = sides.map(Arc::new);
    let nulls = NullEquality::NullEqualsNothing;
    Ok(Join::try_new(
        left,
        right,
        Vec::new(),
        conjunction(conditions),
        kind,
        JoinConstraint::On,
        nulls,
        false,
    )?)
}

/// The input of `plan`, if that is a projection which only leaves columns out.
fn beneath_selection(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Projection(Projection { expr, input, .. })
            if expr.iter().all(|expr| expr.try_as_col().is_some()) =>
        {
            Some(input)
        }
        _ => None,
    }
}

/// The rows of `input`, with the columns of `model`.
fn with_columns_of(model: &LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    let columns = model.schema().columns().into_iter().map(Expr::Column).collect();
    Ok(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(input))?))
}
