//! The limits on what one statement binds.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, DFSchemaRef};
use datafusion_expr::{Expr, LogicalPlan};
use tamias_runtime::Result;

use super::{COLUMNS, PLAN_DEPTH, PLAN_OPERATIONS, PLAN_OPERATORS, QUERIES, QUERY_DEPTH};

/// What a statement has used so far.
#[derive(Default)]
pub(crate) struct Budget {
    queries: Cell<usize>,
    depth: Cell<usize>,
    /// The greatest depth at which a query has been entered.
    deepest: Cell<usize>,
    /// The operations of all plans that were bound, also of those that nothing reads.
    operations: Cell<usize>,
    /// The projections that have been measured, by the address of their schemas. Each query has one, so it is walked
    /// once however often it is read. Holding the schema keeps its address from being used again.
    measured: RefCell<HashMap<*const DFSchema, (DFSchemaRef, Size)>>,
}

/// What binding a view has taken of a [`Budget`]: its queries, and how far beneath it the deepest was.
#[derive(Clone, Copy)]
pub(crate) struct QueryCount {
    queries: usize,
    depth: usize,
}

/// A query that is being bound.
pub(crate) struct Level<'a>(&'a Budget);

/// Of a plan as a tree, with its shared parts counted at each use.
#[derive(Clone, Copy, Default)]
struct Size {
    depth: usize,
    operators: usize,
    operations: usize,
    /// The operations that are not in the budget yet.
    uncharged: usize,
}

impl Budget {
    /// Counts a query, within those whose levels have not been dropped.
    pub(crate) fn enter_query(&self) -> Result<Level<'_>> {
        self.charge(QueryCount { queries: 1, depth: 0 })?;
        self.depth.update(|depth| depth + 1);
        Ok(Level(self))
    }

    /// Counts some queries as if they were bound here.
    pub(crate) fn charge(&self, count: QueryCount) -> Result<()> {
        let depth = self.depth.get() + count.depth;
        self.queries.update(|queries| queries + count.queries);
        self.deepest.update(|deepest| deepest.max(depth));
        QUERIES.check(self.queries.get()).and_then(|()| QUERY_DEPTH.check(depth))
    }

    /// Calls `bind`, and returns also what that has counted.
    pub(crate) fn count_queries<T>(&self, bind: impl FnOnce() -> T) -> (T, QueryCount) {
        let queries_before = self.queries.get();
        let deepest_before = self.deepest.replace(self.depth.get());
        let bound = bind();
        let count = QueryCount {
            queries: self.queries.get() - queries_before,
            depth: self.deepest.get() - self.depth.get(),
        };
        self.deepest.update(|deepest| deepest.max(deepest_before));
        (bound, count)
    }

    /// Checks a plan, before anything is built on it.
    pub(crate) fn check_plan(&self, plan: &LogicalPlan) -> Result<()> {
        self.measure(plan).map(drop)
    }

    #[recursive::recursive]
    fn measure(&self, plan: &LogicalPlan) -> Result<Size> {
        let key = matches!(plan, LogicalPlan::Projection(_)).then(|| Arc::as_ptr(plan.schema()));
        if let Some(size) = key.and_then(|key| Some(self.measured.borrow().get(&key)?.1)) {
            return Ok(size);
        }
        let columns = plan.schema().fields().len();
        let mut size = Size::default();
        COLUMNS.check(columns)?;
        for input in plan.inputs() {
            let input = self.measure(input)?;
            size.depth = size.depth.max(input.depth);
            size.operators += input.operators;
            size.operations += input.operations;
            size.uncharged += input.uncharged;
        }
        let mut operations = columns;
        let mut nesting = 0;
        plan.apply_expressions(|expr| {
            let shape = Shape::of(expr);
            operations += shape.operations;
            nesting = nesting.max(shape.depth);
            Ok(TreeNodeRecursion::Continue)
        })?;
        size.depth += if key.is_some() { nesting.max(1) } else { 1 };
        size.operators += 1;
        size.operations += operations;
        size.uncharged += operations;
        if let Some(key) = key {
            self.operations.update(|charged| charged + size.uncharged);
            size.uncharged = 0;
            self.measured.borrow_mut().insert(key, (plan.schema().clone(), size));
        }
        PLAN_DEPTH.check(size.depth)?;
        PLAN_OPERATORS.check(size.operators)?;
        PLAN_OPERATIONS.check(size.operations.max(self.operations.get()))?;
        Ok(size)
    }
}

impl Drop for Level<'_> {
    fn drop(&mut self) {
        self.0.depth.update(|depth| depth - 1);
    }
}

/// Checks the operators along the first inputs of `plan`. One `SELECT` can pile them up, with one for each subquery or
/// `OVER` call, before the [`Budget`] sees its plan.
pub(crate) fn check_stack(plan: &LogicalPlan) -> Result<()> {
    let stack = std::iter::successors(Some(plan), |plan| plan.inputs().first().copied());
    let (depth, columns) =
        stack.fold((0, 0), |(depth, columns), plan| (depth + 1, columns + plan.schema().fields().len()));
    PLAN_DEPTH.check(depth).and_then(|()| PLAN_OPERATIONS.check(columns))
}

/// Of an expression, without its columns and aliases.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    pub(crate) depth: usize,
    pub(crate) operations: usize,
}

impl Shape {
    #[recursive::recursive]
    pub(crate) fn of(expr: &Expr) -> Self {
        let mut shape = Self::default();
        // The closure never fails.
        let _ = expr.apply_children(|child| {
            let child = Self::of(child);
            shape =
                Self { depth: shape.depth.max(child.depth), operations: shape.operations + child.operations };
            Ok(TreeNodeRecursion::Continue)
        });
        let own = usize::from(!matches!(expr, Expr::Column(_) | Expr::Alias(_)));
        Self { depth: shape.depth + own, operations: shape.operations + own }
    }
}
