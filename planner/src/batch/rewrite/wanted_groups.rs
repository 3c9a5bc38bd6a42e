//! Keeps an aggregate from computing the groups that a join above it has no use for, as with a correlated subquery.
//!
//! The aggregate's input is first matched with the keys of the join's other side. That side then has two consumers, and still
//! runs once. So nothing may change the plan after this, and make the two differ.

use std::sync::Arc;

use datafusion_expr::{Aggregate, Expr, Filter, Join, JoinType, LogicalPlan, Projection};
use itertools::Itertools;
use tamias_runtime::Result;

use super::join_of;
use crate::batch::estimate::{Estimator, MANY_ROWS, label_of};
use crate::logical::{JoinCondition, column, unique_name};

/// The other side must have so many times fewer keys than there are groups, and fewer rows than the aggregate reads.
const LEAST_GAIN: f64 = 4.0;

/// Each restriction copies a side of its join, with the restrictions in that, so the size of a plan may double with each.
pub(super) const MAX_RESTRICTIONS: usize = 4;

pub(super) fn restricted(plan: &LogicalPlan, estimator: &mut Estimator<'_>) -> Result<Option<LogicalPlan>> {
    use JoinType::{Inner, Left, LeftAnti, LeftSemi};
    let LogicalPlan::Join(join @ Join { join_type: Inner | Left | LeftSemi | LeftAnti, .. }) = plan else {
        return Ok(None);
    };
    let condition = JoinCondition::of(join);
    let sides = [&join.left, &join.right];
    // Only an inner join has no use for its left side's unmatched rows.
    for grouped in [1, 0].into_iter().filter(|&side| side == 1 || join.join_type == Inner) {
        let keys =
            (0..condition.null_safe.len()).filter(|&key| !condition.null_safe[key]).filter_map(|key| {
                Some(Key {
                    own: label_of(&condition.keys[grouped][key])?,
                    other: label_of(&condition.keys[1 - grouped][key])?,
                })
            });
        if let Some(restricted) = restrict(sides[grouped], keys.collect(), sides[1 - grouped], estimator)? {
            let mut inputs = sides.map(Arc::clone);
            inputs[grouped] = Arc::new(restricted);
            let [left, right] = inputs;
            return Ok(Some(LogicalPlan::Join(Join { left, right, ..join.clone() })));
        }
    }
    Ok(None)
}

/// The labels of two columns that a join equates: one on the way to the aggregate, and one of the other side.
struct Key<'a> {
    own: &'a str,
    other: &'a str,
}

/// `plan` without the groups that match no row of `other`, if it leads to an aggregate where that is worth it.
#[recursive::recursive]
fn restrict<'a>(
    plan: &'a LogicalPlan,
    keys: Vec<Key<'a>>,
    other: &Arc<LogicalPlan>,
    estimator: &mut Estimator<'_>,
) -> Result<Option<LogicalPlan>> {
    // The keys that are columns of the input too, if `exprs` give the first columns of `plan`.
    let beneath = |exprs: &'a [Expr]| {
        let source =
            |label| exprs.get(plan.schema().index_of_column_by_name(None, label)?).and_then(label_of);
        keys.iter().filter_map(|key| Some(Key { own: source(key.own)?, other: key.other })).collect_vec()
    };
    let input = match plan {
        LogicalPlan::Projection(projection) => {
            restrict(&projection.input, beneath(&projection.expr), other, estimator)?
        }
        LogicalPlan::Filter(filter) => restrict(&filter.input, keys, other, estimator)?,
        LogicalPlan::Aggregate(aggregate) => {
            matched_input(aggregate, &beneath(&aggregate.group_expr), other, estimator)?
        }
        _ => None,
    };
    let Some(input) = input else { return Ok(None) };
    // Its columns are the same as before, so the node above it need not be made again.
    let mut plan = plan.clone();
    if let LogicalPlan::Projection(Projection { input: own, .. })
    | LogicalPlan::Filter(Filter { input: own, .. })
    | LogicalPlan::Aggregate(Aggregate { input: own, .. }) = &mut plan
    {
        *own = Arc::new(input);
    }
    Ok(Some(plan))
}

/// The rows of the aggregate's input whose `keys` are also in `other`, if those are few.
fn matched_input(
    aggregate: &Aggregate,
    keys: &[Key<'_>],
    other: &Arc<LogicalPlan>,
    estimator: &mut Estimator<'_>,
) -> Result<Option<LogicalPlan>> {
    let (Some(rows), Some(others)) = (estimator.of(&aggregate.input), estimator.of(other)) else {
        return Ok(None);
    };
    let (own_keys, other_keys): (Vec<_>, Vec<_>) =
        keys.iter().map(|key| (column(key.own), column(key.other))).unzip();
    let is_worth_it = rows.rows >= MANY_ROWS.max(LEAST_GAIN * others.rows)
        && rows.distinct(&own_keys) >= LEAST_GAIN * others.distinct(&other_keys);
    if !is_worth_it {
        return Ok(None);
    }
    let is_taken = |label: &str| aggregate.input.schema().has_column_with_unqualified_name(label);
    let labels = (0..keys.len()).map(|key| unique_name(&format!("$wanted{key}_"), is_taken)).collect_vec();
    let wanted = other_keys.into_iter().zip(&labels).map(|(key, label)| key.alias(label)).collect();
    let wanted = LogicalPlan::Projection(Projection::try_new(wanted, other.clone())?);
    let conditions = own_keys.into_iter().zip(&labels).map(|(key, label)| key.eq(column(label))).collect();
    Ok(Some(LogicalPlan::Join(join_of(
        [LogicalPlan::clone(&aggregate.input), wanted],
        JoinType::LeftSemi,
        conditions,
    )?)))
}
