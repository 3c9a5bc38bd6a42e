//! Whether a plan's result may show the order of its tables' rows. If none does, several readers may share a file.

use datafusion_common::tree_node::TreeNode;
use datafusion_expr::{Expr, LogicalPlan};
use tamias_runtime::internal::aggregates::AggregateFunction;
use tamias_runtime::types::TypeKind;

use crate::logical::{AggregateCall, StreamNode, StreamOp, unaliased};

pub(super) fn shows_order(plan: &LogicalPlan) -> bool {
    passes_order_on(plan) || plan.exists(|node| Ok(depends_on_order(node))).unwrap_or(true)
}

/// Whether some table's rows reach the result of `plan` without a join or an aggregate, whose orders SQL leaves open.
#[recursive::recursive]
fn passes_order_on(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(_) => true,
        LogicalPlan::Join(_) | LogicalPlan::Aggregate(_) => false,
        _ => plan.inputs().into_iter().any(passes_order_on),
    }
}

fn depends_on_order(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Aggregate(aggregate) => aggregate.aggr_expr.iter().any(|call| match unaliased(call) {
            Expr::AggregateFunction(call) => {
                AggregateCall::of(&call.func).is_none_or(depends_on_order_of_rows)
            }
            _ => true,
        }),
        LogicalPlan::Limit(limit) => passes_order_on(&limit.input),
        _ => StreamNode::of(node)
            .is_some_and(|node| matches!(node.op, StreamOp::Over { .. } | StreamOp::Match(_))),
    }
}

/// Floats are rounded as they are added up.
fn depends_on_order_of_rows(call: &AggregateCall) -> bool {
    use AggregateFunction::{Avg, Sum, Variance};
    let is_float = matches!(call.result.kind, TypeKind::Float | TypeKind::Double);
    call.function.depends_on_order() || is_float && matches!(call.function, Sum | Avg | Variance { .. })
}
