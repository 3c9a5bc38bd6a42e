//! `UNION`, `INTERSECT` and `EXCEPT`. The last two count each row's copies on either side, and keep as many as
//! they should.

use std::sync::Arc;

use datafusion_expr::{Aggregate, LogicalPlan, Union, lit};
use itertools::Itertools;
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};
use tamias_runtime::Result;
use tamias_runtime::internal::aggregates::AggregateFunction;
use tamias_runtime::types::{Field, LogicalType, TypeKind};

use super::aggregate_functions::BoundAggregate;
use super::query::unify;
use super::relation::{Outputs, Relation};
use super::select::distinct;
use super::{Binder, invalid, unsupported};
use crate::expr::TypedExpr;
use crate::logical::{AggregateCall, Unnest, column};

impl Binder<'_> {
    pub(super) fn set_operation(
        &self,
        mut left: &SetExpr,
        op: SetOperator,
        quantifier: SetQuantifier,
        right: &SetExpr,
    ) -> Result<Relation> {
        let name = format!("{op} {quantifier}").trim_end().to_owned();
        let mut branches = vec![right];
        let keeps_copies = match quantifier {
            SetQuantifier::All => true,
            SetQuantifier::Distinct | SetQuantifier::None => false,
            _ => return Err(unsupported(name, right)),
        };
        // A long run of unions is one node, rather than a deep tree.
        while let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left: before, right } = left
            && (op, *set_quantifier) == (SetOperator::Union, quantifier)
        {
            branches.push(right);
            left = before;
        }
        branches.push(left);
        branches.reverse();
        let relations = self.aligned(&name, &branches)?;
        let copies = match (op, keeps_copies) {
            (SetOperator::Union, true) => return union_all(relations),
            (SetOperator::Union, false) => return distinct(union_all(relations)?),
            (SetOperator::Intersect, true) => "LEAST(l, r)",
            (SetOperator::Intersect, false) => "l > 0 AND r > 0",
            (_, true) => "l - r",
            (_, false) => "l > 0 AND r = 0",
        };
        let (counted, [l, r]) = count_copies(relations)?;
        if !keeps_copies {
            return counted.filter(self.template(copies, [("l", l), ("r", r)])?.expr);
        }
        let repeats = self.template(&format!("MAP[TRUE, CAST({copies} AS INT)]"), [("l", l), ("r", r)])?;
        let (extended, label) = counted.with_operand(repeats.expr)?;
        let copy = Field::new(extended.free_label("$copy"), TypeKind::Boolean.nullable());
        let unnest = Unnest {
            column: label,
            is_multiset: true,
            is_replication: true,
            has_ordinality: false,
            is_outer: false,
            condition: None,
        };
        Ok(Relation { plan: unnest.plan(extended.plan, vec![copy])?, ..extended })
    }

    /// The branches, all with the first one's names and with common types.
    fn aligned(&self, operation: &str, branches: &[&SetExpr]) -> Result<Vec<Relation>> {
        let relations: Vec<Relation> = branches.iter().map(|branch| self.set_expr(branch)).try_collect()?;
        let first = relations[0].fields();
        if let Some((odd, branch)) =
            relations.iter().zip(branches).find(|(relation, _)| relation.columns.len() != first.len())
        {
            let message = format!(
                "the first query of {operation} has {} columns, but this one has {}",
                first.len(),
                odd.columns.len()
            );
            return Err(invalid(message, *branch));
        }
        let common = |(index, field): (usize, &Field)| {
            let types = relations.iter().map(|relation| relation.columns[index].ty.clone()).collect_vec();
            unify(&types, &format!("column `{}` of {operation}", field.name), branches[0])
        };
        let types: Vec<LogicalType> = first.iter().enumerate().map(common).try_collect()?;
        let align = |relation: Relation| {
            let mut outputs = Outputs::default();
            for ((column, field), ty) in relation.columns.iter().zip(&first).zip(&types) {
                outputs.add(
                    &field.name,
                    TypedExpr { expr: self.exprs().assign(column.value(), ty)?.expr, ty: ty.clone() },
                );
            }
            outputs.project(relation.plan)
        };
        relations.into_iter().map(align).collect()
    }
}

fn union_all(branches: Vec<Relation>) -> Result<Relation> {
    let columns = branches[0].columns.clone();
    let inputs = branches.into_iter().map(|branch| Arc::new(branch.plan)).collect();
    Ok(Relation { plan: LogicalPlan::Union(Union::try_new(inputs)?), columns })
}

/// The distinct rows of two aligned relations, and how often each is in the one and in the other.
fn count_copies(sides: Vec<Relation>) -> Result<(Relation, [TypedExpr; 2])> {
    let [marks, counts] =
        ["$side", "$copies"].map(|stem| [0, 1].map(|side| sides[0].free_label(&format!("{stem}{side}_"))));
    let mark = |(index, side): (usize, Relation)| {
        side.with_columns([0, 1].map(|own| (marks[own].clone(), lit(own == index))))
    };
    let both = union_all(sides.into_iter().enumerate().map(mark).try_collect()?)?;
    let call = AggregateCall::new("COUNT", AggregateFunction::Count, TypeKind::BigInt.not_null());
    let count = |side: usize| {
        BoundAggregate {
            call: call.clone(),
            args: Vec::new(),
            filter: Some(column(&marks[side])),
            is_distinct: false,
        }
        .into_expr(&counts[side])
    };
    let keys = both.columns.iter().map(|column| column.value().expr).collect();
    let plan =
        LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(both.plan), keys, vec![count(0), count(1)])?);
    Ok((
        Relation { plan, ..both },
        counts.each_ref().map(|label| TypedExpr { expr: column(label), ty: call.result.clone() }),
    ))
}
