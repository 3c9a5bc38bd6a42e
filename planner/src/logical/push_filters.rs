//! DataFusion's filter pushdown, kept from building huge conditions.
//!
//! It joins conditions in a tree as deep as they are many. And it writes out each computed column in the conditions
//! that it moves, so that stages of `x + x AS x` would double them each time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion_common::Result;
use datafusion_common::tree_node::Transformed;
use datafusion_expr::utils::{conjunction, split_conjunction};
use datafusion_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator, Projection};
use datafusion_optimizer::push_down_filter::PushDownFilter;
use datafusion_optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::Rules;
use crate::expr::TypedExpr;
use crate::expr::compare::connect;
use crate::limits::Shape;

/// More conditions than this, under `AND` and `OR`, are not taken apart.
const MANY_CONDITIONS: usize = 256;

/// A condition does not grow to more operations than this by moving, as each row would then compute them all again.
const LARGE_CONDITION: usize = 64;
const FORMER_LARGE_CONDITION: usize = 1_000;

#[derive(Debug)]
pub(super) struct PushFilters {
    most_operations: usize,
    has_held_back: AtomicBool,
}

impl PushFilters {
    pub(super) fn new(rules: Rules) -> Self {
        let most_operations = if rules == Rules::Former { FORMER_LARGE_CONDITION } else { LARGE_CONDITION };
        Self { most_operations, has_held_back: AtomicBool::new(false) }
    }

    /// Whether any condition has stayed above a projection because of its size.
    pub(super) fn has_held_back(&self) -> bool {
        self.has_held_back.load(Ordering::Relaxed)
    }

    /// Whether `condition` would grow, and be large, in terms of the projection's input.
    fn grows_too_large(&self, condition: &Expr, projection: &Projection) -> bool {
        let added = condition.column_refs_counts().into_iter().filter_map(|(column, uses)| {
            Some(
                uses * Shape::of(&projection.expr[projection.schema.maybe_index_of_column(column)?])
                    .operations,
            )
        });
        let added: usize = added.sum();
        let is_too_large = added > 0 && added + Shape::of(condition).operations > self.most_operations;
        self.has_held_back.fetch_or(is_too_large, Ordering::Relaxed);
        is_too_large
    }
}

impl OptimizerRule for PushFilters {
    fn name(&self) -> &str {
        "push_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        mut plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let push = |plan| PushDownFilter::new().rewrite(plan, config);
        let (conditions, input) = match &mut plan {
            LogicalPlan::Filter(filter) => stacked_conditions(filter),
            LogicalPlan::Join(join) => {
                bundle_in_place(&mut join.filter);
                return push(plan);
            }
            _ => return push(plan),
        };
        let stays = |condition: &Expr| match &**input {
            LogicalPlan::Projection(projection) => self.grows_too_large(condition, projection),
            _ => false,
        };
        if !are_many(&conditions) && !conditions.iter().any(|condition| stays(condition)) {
            if let LogicalPlan::Filter(filter) = &mut plan
                && matches!(*filter.input, LogicalPlan::Join(_))
                && let LogicalPlan::Join(join) = Arc::make_mut(&mut filter.input)
            {
                bundle_in_place(&mut join.filter);
            }
            return push(plan);
        }
        let (kept, moved): (Vec<_>, Vec<_>) = bundled(conditions).into_iter().partition(stays);
        let below = match conjunction(moved) {
            Some(moved) => push(LogicalPlan::Filter(Filter::try_new(moved, input.clone())?))?,
            None => Transformed::no(LogicalPlan::clone(input)),
        };
        below.map_data(|below| match conjunction(kept) {
            Some(kept) => Filter::try_new(kept, Arc::new(below)).map(LogicalPlan::Filter),
            None => Ok(below),
        })
    }
}

/// The conditions of a filter and of those directly beneath it, lowest first, and the input of them all.
fn stacked_conditions(filter: &Filter) -> (Vec<&Expr>, &Arc<LogicalPlan>) {
    let (mut conditions, input) = match &*filter.input {
        LogicalPlan::Filter(below) => stacked_conditions(below),
        _ => (Vec::new(), &filter.input),
    };
    conditions.extend(split_conjunction(&filter.predicate));
    (conditions, input)
}

fn bundle_in_place(predicate: &mut Option<Expr>) {
    let conditions = predicate.as_ref().map(split_conjunction).unwrap_or_default();
    if are_many(&conditions) {
        *predicate = conjunction(bundled(conditions));
    }
}

fn are_many(conditions: &[&Expr]) -> bool {
    conditions.len() > MANY_CONDITIONS
        || conditions.iter().any(|condition| terms(condition) > MANY_CONDITIONS)
}

fn terms(condition: &Expr) -> usize {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
            terms(left) + terms(right)
        }
        _ => 1,
    }
}

/// Hides long chains behind `IS TRUE`, and so too the last conditions if they are many. Those that may be the keys
/// of a join are then taken first.
fn bundled(mut conditions: Vec<&Expr>) -> Vec<Expr> {
    let mut rest = None;
    if conditions.len() > MANY_CONDITIONS {
        conditions.sort_by_key(|condition| !equates_columns(condition));
        let last = conditions.drain(MANY_CONDITIONS / 2..).map(|last| TypedExpr::boolean(last.clone(), true));
        rest = Some(connect(Operator::And, last.collect()).expr.is_true());
    }
    let hidden = |condition: &Expr| match terms(condition) > MANY_CONDITIONS {
        true => condition.clone().is_true(),
        false => condition.clone(),
    };
    conditions.into_iter().map(hidden).chain(rest).collect()
}

fn equates_columns(condition: &Expr) -> bool {
    matches!(condition, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
        if left.try_as_col().is_some() && right.try_as_col().is_some())
}
