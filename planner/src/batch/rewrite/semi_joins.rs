//! Moves an `IN` or an `EXISTS` beneath inner joins, to the one table that it tests, where it meets no more rows there.

use datafusion_expr::{Expr, JoinType, LogicalPlan};
use tamias_runtime::Result;

use super::{beneath_selection, can_move, conditions_of, join_of, with_columns_of};
use crate::batch::estimate::{Estimator, MANY_ROWS};
use crate::logical::labels;

pub(super) fn pushed_down(plan: &LogicalPlan, estimator: &mut Estimator<'_>) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Join(join) = plan else { return Ok(None) };
    if join.join_type != JoinType::LeftSemi || !can_move(join) {
        return Ok(None);
    }
    let Some(joined) = estimator.of(&join.left).filter(|joined| joined.rows >= MANY_ROWS) else {
        return Ok(None);
    };
    let conditions = conditions_of(join);
    let tested: Vec<_> = conditions
        .iter()
        .flat_map(Expr::column_refs)
        .filter(|column| join.left.schema().has_column(column))
        .collect();

    // Each step is a node, and which of its inputs has the tested columns.
    let mut steps = Vec::new();
    let mut table = &*join.left;
    loop {
        let input = match table {
            LogicalPlan::Join(inner) if inner.join_type == JoinType::Inner => {
                let has_all =
                    |side: &&LogicalPlan| tested.iter().all(|column| side.schema().has_column(column));
                table.inputs().iter().position(has_all)
            }
            _ => beneath_selection(table).map(|_| 0),
        };
        let Some(input) = input else { break };
        steps.push((table, input));
        table = table.inputs()[input];
    }
    // The table stays whole beneath the projections that follow it, since it may be shared.
    while let Some(&(selection @ LogicalPlan::Projection(_), _)) = steps.last() {
        steps.pop();
        table = selection;
    }

    let is_ambiguous = labels(table.schema())
        .iter()
        .any(|label| join.right.schema().has_column_with_unqualified_name(label));
    if steps.is_empty() || is_ambiguous || estimator.of(table).is_none_or(|table| table.rows > joined.rows) {
        return Ok(None);
    }
    let sides = [table.clone(), LogicalPlan::clone(&join.right)];
    let mut moved = LogicalPlan::Join(join_of(sides, JoinType::LeftSemi, conditions.clone())?);
    for (node, input) in steps.into_iter().rev() {
        moved = match node {
            LogicalPlan::Join(inner) => {
                let mut sides = [&inner.left, &inner.right].map(|side| LogicalPlan::clone(side));
                sides[input] = moved;
                LogicalPlan::Join(join_of(sides, JoinType::Inner, conditions_of(inner))?)
            }
            _ => with_columns_of(node, moved)?,
        };
    }
    Ok(Some(moved))
}
