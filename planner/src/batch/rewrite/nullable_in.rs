//! Spares `IN` and `NOT IN` on nullable columns their nested loops.
//!
//! The binder has them search for a row that makes `a = b` unknown, which is no equality. But that depends only on
//! whether `a` and `b` are NULL, so the subquery shrinks to at most two rows for it. A correlated `NOT IN` is split in
//! two as well, and that search is left to the join's witnesses.

use std::sync::Arc;

use datafusion_expr::utils::{conjunction, split_conjunction};
use datafusion_expr::{Aggregate, Expr, Join, JoinType, LogicalPlan, Operator, Projection};
use tamias_runtime::Result;

use crate::batch::join::operands;
use crate::expr::can_fail;
use crate::logical::{StreamNode, StreamOp, column, unique_name};

pub(super) fn without_nested_loop(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if let LogicalPlan::Join(
        join @ Join { join_type: JoinType::LeftAnti, filter: Some(Expr::IsNotFalse(test)), .. },
    ) = plan
        && let Some((nulls, is_unknown)) = unknowns(test, &join.left, &join.right)?
    {
        let unequal = LogicalPlan::Join(Join { filter: Some(*test.clone()), ..join.clone() });
        let left = Arc::new(unequal);
        let right = Arc::new(nulls);
        return Ok(Some(LogicalPlan::Join(Join { left, right, filter: Some(is_unknown), ..join.clone() })));
    }
    if let LogicalPlan::Join(join @ Join { join_type: JoinType::LeftAnti, filter: Some(filter), .. }) = plan
        && let [keys @ .., Expr::IsNotFalse(test)] = split_conjunction(filter).as_slice()
        && let sides = [&**join.left.schema(), &**join.right.schema()]
        && keys
            .iter()
            .copied()
            .chain([&**test])
            .all(|part| operands(part, Operator::Eq, sides).is_some() && !can_fail(part))
    {
        let with_keys = |last: Expr| conjunction(keys.iter().copied().cloned().chain([last]));
        let left = Arc::new(LogicalPlan::Join(Join { filter: with_keys(*test.clone()), ..join.clone() }));
        return Ok(Some(LogicalPlan::Join(Join {
            left,
            filter: with_keys(test.clone().is_null()),
            ..join.clone()
        })));
    }
    if let Some(node @ StreamNode { op: StreamOp::MarkJoin { condition: Expr::IsNull(test) }, inputs, .. }) =
        StreamNode::of(plan)
        && let Some((nulls, condition)) = unknowns(test, &inputs[0], &inputs[1])?
    {
        let inputs = vec![inputs[0].clone(), nulls];
        return Ok(Some(StreamNode::plan(StreamOp::MarkJoin { condition }, inputs, node.appended.clone())?));
    }
    Ok(None)
}

/// If `test` equates the two sides, returns a plan with the distinct answers to whether the right operand is NULL, and the
/// condition under which one of those rows leaves the test unknown.
fn unknowns(test: &Expr, left: &LogicalPlan, right: &LogicalPlan) -> Result<Option<(LogicalPlan, Expr)>> {
    let Some([a, b]) = operands(test, Operator::Eq, [left.schema(), right.schema()]) else { return Ok(None) };
    let label = unique_name("$is_null", |label| left.schema().has_column_with_unqualified_name(label));
    let answers = Projection::try_new(vec![b.clone().is_null().alias(&label)], Arc::new(right.clone()))?;
    let distinct =
        Aggregate::try_new(Arc::new(LogicalPlan::Projection(answers)), vec![column(&label)], Vec::new())?;
    Ok(Some((LogicalPlan::Aggregate(distinct), a.clone().is_null().or(column(&label)))))
}
