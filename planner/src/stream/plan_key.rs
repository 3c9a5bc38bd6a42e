//! Finding a sub-plan that has been lowered already.

use std::hash::{Hash, Hasher};

use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_expr::LogicalPlan;

/// How many levels of a plan go into its hash.
const HASHED_LEVELS: usize = 4;

/// A plan as the key of a map. Each sub-plan is looked up, so hashing all of each would take time in the square of the plan's size.
#[derive(PartialEq, Eq)]
pub(crate) struct PlanKey(pub(crate) LogicalPlan);

impl Hash for PlanKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // The levels of a stack of like views differ only in how many are beneath them.
        std::iter::successors(Some(&self.0), |plan| plan.inputs().first().copied()).count().hash(state);
        hash_top(&self.0, HASHED_LEVELS, state);
    }
}

fn hash_top(plan: &LogicalPlan, levels: usize, state: &mut impl Hasher) {
    let inputs = plan.inputs();
    if inputs.is_empty() {
        return plan.hash(state);
    }
    // The closure never fails.
    _ = plan.apply_expressions(|expr| {
        expr.hash(state);
        Ok(TreeNodeRecursion::Continue)
    });
    if levels > 1 {
        inputs.into_iter().for_each(|input| hash_top(input, levels - 1, state));
    }
}
