//! Keeps inner joins from pairing all rows of two tables, where the query's conditions allow another way.
//!
//! Tables are joined as they are written, except that one which no equality links to those before it waits until one does. An
//! equality that all branches of an `OR` have counts too.
//!
//! Joins with a condition on timestamps stay as they are: the order decides which of those are timed, and so which rows are late.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, ExprSchema, NullEquality, Result};
use datafusion_expr::utils::{split_binary, split_conjunction};
use datafusion_expr::{
    BinaryExpr, Expr, Filter, Join, JoinConstraint, JoinType, LogicalPlan, Operator, Projection,
};
use itertools::Itertools;

use super::filters::all_of;
use crate::expr::can_fail;

/// A plan as it is bound, without the cross products that it can do without.
#[recursive::recursive]
pub(super) fn avoid_cross_products(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let Some(joins) = InnerJoins::of(&plan) else { return plan.map_children(avoid_cross_products) };
    match joins.improved(&plan)? {
        Some(improved) => Ok(Transformed::yes(within_tables(improved)?.data)),
        None => within_tables(plan),
    }
}

/// Improves the tables of some [`InnerJoins`], but not those joins themselves.
#[recursive::recursive]
fn within_tables(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_table_above = inner_join(&plan).is_some();
    plan.map_children(|input| match inner_join(&input) {
        None if is_table_above => avoid_cross_products(input),
        _ => within_tables(input),
    })
}

fn inner_join(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner && join.on.is_empty() => Some(join),
        _ => None,
    }
}

/// Inner joins that follow each other, and the filter on their result.
struct InnerJoins<'a> {
    tables: Vec<&'a Arc<LogicalPlan>>,
    conditions: Vec<&'a Expr>,
    /// The position among `tables` of the one that has each column.
    owners: HashMap<Column, usize>,
}

impl<'a> InnerJoins<'a> {
    fn of(plan: &'a LogicalPlan) -> Option<Self> {
        let (predicate, top) = match plan {
            LogicalPlan::Filter(filter) => (Some(&filter.predicate), inner_join(&filter.input)?),
            _ => (None, inner_join(plan)?),
        };
        let mut joins = std::iter::successors(Some(top), |join| inner_join(&join.left)).collect_vec();
        joins.reverse();
        let tables = [&joins[0].left].into_iter().chain(joins.iter().map(|join| &join.right)).collect_vec();
        let conditions = joins.iter().filter_map(|join| join.filter.as_ref()).chain(predicate);
        let columns_of = |(index, table): (usize, &&Arc<LogicalPlan>)| {
            table.schema().columns().into_iter().map(move |column| (column, index))
        };
        let owners = tables.iter().enumerate().flat_map(columns_of).collect();
        Some(Self { tables, conditions: conditions.flat_map(split_conjunction).collect(), owners })
    }

    /// A plan that gives the rows of `plan`, which is these joins, with fewer cross products.
    fn improved(&self, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let (_, written_products) = self.order(&self.conditions, false);
        if written_products == 0 || !self.conditions.iter().all(|condition| self.can_move(condition, plan)) {
            return Ok(None);
        }
        let implied = self.conditions.iter().flat_map(|condition| common_equalities(condition));
        let conditions = self.conditions.iter().copied().chain(implied).collect_vec();
        let (order, products) = self.order(&conditions, true);
        if products >= written_products {
            return Ok(None);
        }
        let mut joined = self.tables[order[0]].clone();
        for &table in &order[1..] {
            let join = Join::try_new(
                joined,
                self.tables[table].clone(),
                Vec::new(),
                None,
                JoinType::Inner,
                JoinConstraint::On,
                NullEquality::NullEqualsNothing,
                false,
            )?;
            joined = Arc::new(LogicalPlan::Join(join));
        }
        let filtered = LogicalPlan::Filter(Filter::try_new(all_of(conditions.iter()), joined)?);
        let columns = plan.schema().columns().into_iter().map(Expr::Column).collect();
        Ok(Some(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(filtered))?)))
    }

    /// An order of the tables, and how many of its joins have no key. Unless it `may_wait`, each table comes as it is written.
    fn order(&self, conditions: &[&Expr], may_wait: bool) -> (Vec<usize>, usize) {
        // For each table, the sets of other tables to which an equality links it.
        let mut links = vec![Vec::new(); self.tables.len()];
        for operands in conditions.iter().filter_map(|condition| equated(condition)) {
            let [left, right] = operands.map(|operand| self.tables_of(operand));
            for (own, others) in [(&left, &right), (&right, &left)] {
                if let (Ok(&table), false) = (own.iter().exactly_one(), others.is_empty()) {
                    links[table].push(others.clone());
                }
            }
        }
        let mut is_joined = vec![false; self.tables.len()];
        let mut order = Vec::new();
        let mut products = 0;
        while let Some(written) = is_joined.iter().position(|is_joined| !is_joined) {
            let is_linked = |table: &usize| {
                !is_joined[*table]
                    && links[*table].iter().any(|others| others.iter().all(|&other| is_joined[other]))
            };
            let linked = (written..if may_wait { self.tables.len() } else { written + 1 }).find(is_linked);
            products += usize::from(linked.is_none() && !order.is_empty());
            order.push(linked.unwrap_or(written));
            is_joined[linked.unwrap_or(written)] = true;
        }
        (order, products)
    }

    /// Whether `condition` may be tested on other pairs of rows than it is as written.
    fn can_move(&self, condition: &Expr, plan: &LogicalPlan) -> bool {
        let is_timestamp =
            |column: &&Column| matches!(plan.schema().data_type(column), Ok(DataType::Timestamp(..)));
        let is_safe = equated(condition).is_some() || !can_fail(condition);
        !condition.is_volatile()
            && (self.tables_of(condition).len() < 2
                || (is_safe && !condition.column_refs().iter().any(is_timestamp)))
    }

    fn tables_of(&self, expr: &Expr) -> BTreeSet<usize> {
        expr.column_refs().into_iter().filter_map(|column| self.owners.get(column).copied()).collect()
    }
}

fn equated(condition: &Expr) -> Option<[&Expr; 2]> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
            Some([left, right])
        }
        _ => None,
    }
}

/// The equalities that each branch of an `OR` requires.
fn common_equalities(condition: &Expr) -> Vec<&Expr> {
    let branches = split_binary(condition, Operator::Or).into_iter().map(split_conjunction).collect_vec();
    let [first, others @ ..] = branches.as_slice() else { return Vec::new() };
    let is_common = |part: &&Expr| !others.is_empty() && others.iter().all(|branch| branch.contains(part));
    first
        .iter()
        .copied()
        .filter(|part| equated(part).is_some() && !can_fail(part))
        .filter(is_common)
        .collect()
}
