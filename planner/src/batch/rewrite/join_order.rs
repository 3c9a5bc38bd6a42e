//! Orders inner joins by the sizes of their results.
//!
//! Of the tables, and of what has been joined so far, it again and again joins the two that a key links and that give the fewest
//! rows. Two columns that both equal a third are such a key too.

use std::collections::HashMap;

use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::{BinaryExpr, Expr, Join, JoinType, LogicalPlan, Operator};
use itertools::Itertools;
use tamias_runtime::Result;

use super::{beneath_selection, can_move, conditions_of, join_of, with_columns_of};
use crate::batch::estimate::{Estimate, Estimator, MANY_ROWS, label_of};
use crate::logical::{JoinCondition, column, labels};

/// The search takes time in the cube of the number of tables. More than this are ordered in several groups.
const MAX_TABLES: usize = 16;

#[recursive::recursive]
pub(super) fn ordered(plan: LogicalPlan, estimator: &mut Estimator<'_>) -> Result<Transformed<LogicalPlan>> {
    if matches!(plan, LogicalPlan::Join(_))
        && let Some(joins) = InnerJoins::of(&plan, estimator)
    {
        return Ok(Transformed::yes(with_columns_of(&plan, joins.ordered(estimator)?)?));
    }
    Ok(plan.map_children(|input| Ok(ordered(input, estimator)?))?)
}

/// Inner joins that follow each other, taken apart.
#[derive(Default)]
struct InnerJoins<'a> {
    tables: Vec<&'a LogicalPlan>,
    estimates: Vec<Estimate>,
    /// Sets of columns that are all equal.
    equal_columns: Vec<Vec<String>>,
    other_conditions: Vec<Expr>,
}

/// A table, or several that have been joined.
struct Joined {
    plan: LogicalPlan,
    estimate: Estimate,
}

impl<'a> InnerJoins<'a> {
    /// The joins from `plan` down, if their order may matter and can be changed.
    fn of(plan: &'a LogicalPlan, estimator: &mut Estimator<'_>) -> Option<Self> {
        let mut joins = Self::default();
        let mut pending = vec![plan];
        while let Some(next) = pending.pop() {
            match beneath_selection(next).unwrap_or(next) {
                LogicalPlan::Join(join)
                    if join.join_type == JoinType::Inner
                        && can_move(join)
                        && joins.tables.len() + pending.len() + 2 <= MAX_TABLES =>
                {
                    conditions_of(join).into_iter().for_each(|condition| joins.add(condition, join));
                    pending.extend([&*join.right, &*join.left]);
                }
                _ => joins.tables.push(next),
            }
        }
        // A subquery may have left out a column whose label another table has too.
        if joins.tables.len() < 3
            || !joins.tables.iter().flat_map(|table| labels(table.schema())).all_unique()
        {
            return None;
        }
        for table in &joins.tables {
            joins.estimates.push(Estimate::clone(&*estimator.of(table)?));
        }
        for labels in &joins.equal_columns {
            Estimate::share_domain(&mut joins.estimates, labels);
        }
        joins.estimates.iter().any(|table| table.rows >= MANY_ROWS).then_some(joins)
    }

    /// Adds a condition of `join`.
    fn add(&mut self, condition: Expr, join: &Join) {
        let is_left = |label| join.left.schema().has_column_with_unqualified_name(label);
        let Some([a, b]) = equated_columns(&condition).filter(|[a, b]| is_left(a) != is_left(b)) else {
            return self.other_conditions.push(condition);
        };
        let has_either = |labels: &mut Vec<String>| labels.iter().any(|label| label == a || label == b);
        let merged = self.equal_columns.extract_if(.., has_either).flatten();
        let merged = merged.chain([a.to_owned(), b.to_owned()]).unique().collect();
        self.equal_columns.push(merged);
    }

    fn ordered(mut self, estimator: &mut Estimator<'_>) -> Result<LogicalPlan> {
        let mut parts = Vec::new();
        for (table, estimate) in self.tables.iter().zip(std::mem::take(&mut self.estimates)) {
            parts.push(Joined { plan: ordered(LogicalPlan::clone(table), estimator)?.data, estimate });
        }
        // For each column that a join has made equal to others, the first of them.
        let mut settled = HashMap::new();
        while let Some([left, right]) = self.cheapest_pair(&parts, &settled)? {
            let second = parts.remove(right);
            let (joined, conditions) = self.join([&parts[left], &second], &settled)?;
            self.other_conditions.retain(|condition| !conditions.contains(condition));
            for labels in self.equal_columns_of([&parts[left], &second]) {
                settled.extend(labels.iter().flatten().map(|label| (label.clone(), labels[0][0].clone())));
            }
            parts[left] = joined;
        }
        Ok(parts.remove(0).plan)
    }

    /// The positions of the two parts to join next. A cross product comes only where there is nothing else.
    fn cheapest_pair(
        &self,
        parts: &[Joined],
        settled: &HashMap<String, String>,
    ) -> Result<Option<[usize; 2]>> {
        let mut best = None;
        for [left, right] in (0..parts.len()).array_combinations() {
            let (joined, _) = self.join([&parts[left], &parts[right]], settled)?;
            let has_key = matches!(&joined.plan, LogicalPlan::Join(join) if !JoinCondition::of(join).null_safe.is_empty());
            let cost = (!has_key, joined.estimate.rows);
            if best.is_none_or(|(least, _)| cost < least) {
                best = Some((cost, [left, right]));
            }
        }
        Ok(best.map(|(_, pair)| pair))
    }

    /// The join of two parts, and its conditions: all that can be tested there, and have not been.
    fn join(&self, sides: [&Joined; 2], settled: &HashMap<String, String>) -> Result<(Joined, Vec<Expr>)> {
        let mut conditions = Vec::new();
        for labels in self.equal_columns_of(sides) {
            let [left, right] = labels.map(|labels| {
                labels.iter().map(|label| settled.get(label).unwrap_or(label).clone()).unique().collect_vec()
            });
            conditions.extend(right.iter().map(|label| column(&left[0]).eq(column(label))));
            conditions.extend(left[1..].iter().map(|label| column(label).eq(column(&right[0]))));
        }
        let has_column = |column: &_| sides.iter().any(|side| side.plan.schema().has_column(column));
        let can_test = |condition: &&Expr| condition.column_refs().into_iter().all(has_column);
        conditions.extend(self.other_conditions.iter().filter(can_test).cloned());

        let join = join_of(sides.map(|side| side.plan.clone()), JoinType::Inner, conditions.clone())?;
        let estimate = sides[0].estimate.joined(&sides[1].estimate, &JoinCondition::of(&join));
        Ok((Joined { plan: LogicalPlan::Join(join), estimate }, conditions))
    }

    /// For each set of equal columns that both sides have some of, those of each side.
    fn equal_columns_of(&self, sides: [&Joined; 2]) -> Vec<[Vec<String>; 2]> {
        let of_sides = self.equal_columns.iter().map(|labels| {
            sides.map(|side| {
                let schema = side.plan.schema();
                labels
                    .iter()
                    .filter(|label| schema.has_column_with_unqualified_name(label))
                    .cloned()
                    .collect_vec()
            })
        });
        of_sides.filter(|sides| sides.iter().all(|labels| !labels.is_empty())).collect()
    }
}

/// The labels of two columns, if `condition` is that they are equal.
fn equated_columns(condition: &Expr) -> Option<[&str; 2]> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
    Some([label_of(left)?, label_of(right)?])
}
