//! `WHERE`, and subqueries as joins.
//!
//! A subquery may use the outer query's columns in its own `WHERE`. Those conditions are lifted out of it and
//! become the join's. `IN` and `EXISTS` that filter are semi or anti joins; elsewhere they join for a mark, and a
//! subquery that is a value joins for that.

use std::sync::Arc;

use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Aggregate, Expr, JoinType, LogicalPlan, Operator, Projection, lit};
use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator, Ident, UnaryOperator};
use tamias_runtime::aggregates::AggregateFunction;
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{Error, Result};

use super::aggregate_functions::BoundAggregate;
use super::join::join_plan;
use super::relation::{Outputs, Relation, RelationColumn};
use super::scope::{RowScope, resolve};
use super::window::call_arguments;
use super::{Binder, invalid, substitute};
use crate::expr::compare::connect;
use crate::expr::{Scope, TypedExpr};
use crate::logical::{AggregateCall, StreamNode, StreamOp, column};

/// Marks the label of an outer column, while a condition is still within its subquery.
const OUTER: &str = "\0";

/// The conditions that tie a subquery to the query around it.
#[derive(Default)]
pub(super) struct Correlated {
    pub(super) conditions: Vec<Expr>,
    /// For an aggregate without `GROUP BY`, its value for an outer row that none of its rows belongs to.
    pub(super) when_empty: Option<Expr>,
    /// Whether it is an aggregate without `GROUP BY`, and so has at most one row for an outer one.
    pub(super) is_single_row: bool,
}

pub(super) fn uses_outer(expr: &Expr) -> bool {
    expr.column_refs().iter().any(|column| column.name.starts_with(OUTER))
}

impl Correlated {
    pub(super) fn refuse_if(&self, is_present: bool, feature: &str) -> Result<()> {
        if is_present && !self.conditions.is_empty() {
            Err(Error::unsupported(format!("{feature} with a correlated subquery")))
        } else {
            Ok(())
        }
    }

    /// The subquery's own side of each condition, all of which must be equalities, or about the outer row alone.
    pub(super) fn inner_keys(&self, feature: &str) -> Result<Vec<Expr>> {
        let is_outer_only =
            |expr: &Expr| expr.column_refs().iter().all(|column| column.name.starts_with(OUTER));
        let key = |condition: &Expr| match condition {
            Expr::BinaryExpr(test)
                if test.op == Operator::Eq && is_outer_only(&test.left) && !uses_outer(&test.right) =>
            {
                Ok(*test.right.clone())
            }
            Expr::BinaryExpr(test)
                if test.op == Operator::Eq && is_outer_only(&test.right) && !uses_outer(&test.left) =>
            {
                Ok(*test.left.clone())
            }
            _ => Err(Error::unsupported(format!("{feature} that is correlated other than by equality"))),
        };
        self.conditions.iter().filter(|condition| !is_outer_only(condition)).map(key).try_collect()
    }

    /// Adds the columns that the conditions need to the subquery's result.
    pub(super) fn expose(&mut self, outputs: &mut Outputs) -> Result<()> {
        let labels = self
            .conditions
            .iter()
            .flat_map(Expr::column_refs)
            .map(|column| column.name.clone())
            .filter(|label| !label.starts_with(OUTER));
        let exposed = labels
            .sorted()
            .dedup()
            .map(|label| (label.clone(), column(&outputs.operand(&column(&label)))))
            .collect_vec();
        self.replace(&exposed)
    }

    /// Puts `prefix` before all labels of the subquery's result, so that none is the outer query's too.
    pub(super) fn relabel(&mut self, mut relation: Relation, prefix: &str) -> Result<Relation> {
        let (mut outputs, labels) = (
            Outputs::default(),
            relation.plan.schema().fields().iter().map(|field| field.name().clone()).collect_vec(),
        );
        let renamed = labels
            .into_iter()
            .map(|label| {
                (label.clone(), column(&outputs.add_hidden(&format!("{prefix}{label}"), column(&label))))
            })
            .collect_vec();
        self.replace(&renamed)?;
        for column in &mut relation.columns {
            column.label.insert_str(0, prefix);
            column.fields.clear();
        }
        Ok(Relation { plan: outputs.project(relation.plan)?.plan, ..relation })
    }

    /// The conditions, over the columns of both queries.
    pub(super) fn into_conditions(self) -> Result<Vec<Expr>> {
        let unmark = |expr: Expr| {
            Ok(expr
                .try_as_col()
                .and_then(|outer| outer.name.strip_prefix(OUTER))
                .map(column)
                .map_or(Transformed::no(expr), Transformed::yes))
        };
        self.conditions.into_iter().map(|condition| Ok(condition.transform_up(unmark)?.data)).collect()
    }

    fn replace(&mut self, columns: &[(String, Expr)]) -> Result<()> {
        self.conditions =
            self.conditions.drain(..).map(|condition| substitute(condition, columns)).try_collect()?;
        Ok(())
    }
}

/// What one clause needs joined or appended to its rows.
#[derive(Default)]
pub(super) struct Subqueries {
    prefix: String,
    count: usize,
    joins: Vec<PendingJoin>,
    /// The label and type of each `CURRENT_WATERMARK`, with its time attribute.
    watermarks: Vec<(Field, Expr)>,
}

struct PendingJoin {
    kind: JoinType,
    right: LogicalPlan,
    conditions: Vec<Expr>,
    /// The label of a mark.
    mark: String,
}

/// `EXISTS`, `IN`, `SOME` or `ALL`, as a search for a row that passes a test.
struct Search {
    right: LogicalPlan,
    conditions: Vec<Expr>,
    test: Option<TypedExpr>,
    is_negated: bool,
}

impl Subqueries {
    pub(super) fn over(input: &Relation) -> Self {
        Self { prefix: input.free_prefix("$sub"), ..Self::default() }
    }

    /// Joins `relation` with all that has been met. `rewrite` brings the outer query's expressions up to date.
    pub(super) fn attach(
        self,
        mut relation: Relation,
        rewrite: &dyn Fn(Expr) -> Result<Expr>,
    ) -> Result<Relation> {
        for (field, time) in self.watermarks {
            let (extended, time) = relation.with_operand(rewrite(time)?)?;
            relation = Relation {
                plan: StreamNode::plan(StreamOp::Watermark { time }, vec![extended.plan], vec![field])?,
                ..extended
            };
        }
        for PendingJoin { kind, right, conditions, mark } in self.joins {
            let kept = relation.plan.schema().columns().into_iter().map(Expr::Column).collect_vec();
            let conditions: Vec<Expr> = conditions.into_iter().map(rewrite).try_collect()?;
            relation.plan = match kind {
                JoinType::LeftMark => {
                    let op = StreamOp::MarkJoin { condition: conjunction(conditions).unwrap_or(lit(true)) };
                    let marked = StreamNode::plan(
                        op,
                        vec![relation.plan, right],
                        vec![Field::new(&mark, TypeKind::Boolean.not_null())],
                    )?;
                    LogicalPlan::Projection(Projection::try_new(
                        kept.into_iter().chain([column(&mark)]).collect(),
                        Arc::new(marked),
                    )?)
                }
                _ => join_plan(relation.plan, right, kind, conjunction(conditions))?,
            };
        }
        Ok(relation)
    }

    fn value(
        &mut self,
        binder: &Binder<'_>,
        outer: &[RelationColumn],
        query: &ast::Query,
    ) -> Result<TypedExpr> {
        let ((right, mut correlated), prefix) =
            (binder.query_within(query, outer, false)?, self.next_prefix());
        let mut right = correlated.relabel(right, &prefix)?;
        let [only] = right.columns.as_slice() else {
            return Err(invalid(
                format!("a subquery that is used as a value needs one column, not {}", right.columns.len()),
                query,
            ));
        };
        let mut value = only.value().with_nullable(true);
        if !correlated.is_single_row {
            let keys = correlated.inner_keys("a subquery as a value")?;
            let keys =
                keys.iter().flat_map(Expr::column_refs).unique().map(|key| column(&key.name)).collect();
            let (call, label) = (
                AggregateCall::new("SINGLE_VALUE", AggregateFunction::SingleValue, value.ty.clone()),
                right.free_label(&format!("{prefix}value")),
            );
            let single = BoundAggregate { call, args: vec![value.expr], filter: None, is_distinct: false }
                .into_expr(&label);
            (right.plan, value.expr) = (
                LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(right.plan), keys, vec![single])?),
                column(&label),
            );
        }
        if let Some(when_empty) = correlated.when_empty.take() {
            let found = right.free_label(&format!("{prefix}found"));
            right = right.with_columns([(found.clone(), lit(true))])?;
            value = binder.exprs().case(
                None,
                vec![column(&found)],
                vec![value.clone(), TypedExpr { expr: when_empty, ty: value.ty }],
            )?;
        }
        self.joins.push(PendingJoin {
            kind: JoinType::Left,
            right: right.plan,
            conditions: correlated.into_conditions()?,
            mark: String::new(),
        });
        Ok(value)
    }

    fn next_prefix(&mut self) -> String {
        self.count += 1;
        format!("{}{}.", self.prefix, self.count)
    }
}

/// A clause in which subqueries may stand.
pub(super) trait HasSubqueries<'a>: Scope {
    /// Its binder, the columns that its subqueries may use, and the subqueries so far.
    fn parts(&mut self) -> (&'a Binder<'a>, &'a [RelationColumn], &mut Subqueries);
}

/// The value of `expr`, if it is a subquery or the watermark.
pub(super) fn bind_subquery<'a>(
    scope: &mut impl HasSubqueries<'a>,
    expr: &ast::Expr,
) -> Result<Option<TypedExpr>> {
    let (binder, outer, _) = scope.parts();
    if let ast::Expr::Subquery(query) = expr {
        return scope.parts().2.value(binder, outer, query).map(Some);
    }
    if let Some([time]) = call_arguments(expr, "CURRENT_WATERMARK").as_deref() {
        let time = binder.exprs().bind(time, scope)?;
        let kind = if matches!(time.ty.kind, TypeKind::TimestampLtz(_)) {
            TypeKind::TimestampLtz(3)
        } else {
            TypeKind::Timestamp(3)
        };
        let field = Field::new(scope.parts().2.next_prefix() + "watermark", kind.nullable());
        scope.parts().2.watermarks.push((field.clone(), time.expr));
        return Ok(Some(TypedExpr { expr: column(&field.name), ty: field.ty }));
    }
    let Some(Search { right, conditions, test, is_negated }) = search(scope, expr)? else { return Ok(None) };
    let mut mark = |test: Option<Expr>| {
        let (mark, conditions) =
            (scope.parts().2.next_prefix() + "found", conditions.iter().cloned().chain(test).collect());
        scope.parts().2.joins.push(PendingJoin {
            kind: JoinType::LeftMark,
            right: right.clone(),
            conditions,
            mark: mark.clone(),
        });
        TypedExpr::boolean(column(&mark), false)
    };
    let mut found = mark(test.as_ref().map(|test| test.expr.clone()));
    if let Some(test) = test.filter(|test| test.ty.nullable) {
        let unknown = mark(Some(test.expr.is_null()));
        found = binder
            .template("CASE WHEN a THEN TRUE WHEN NOT b THEN FALSE END", [("a", found), ("b", unknown)])?;
    }
    Ok(Some(if is_negated { TypedExpr { expr: !found.expr, ty: found.ty } } else { found }))
}

/// Takes `condition` as a semi or an anti join, if it is one.
fn filter_by_subquery<'a>(scope: &mut impl HasSubqueries<'a>, mut condition: &ast::Expr) -> Result<bool> {
    let mut is_inverted = false;
    while let ast::Expr::Nested(inner) | ast::Expr::UnaryOp { op: UnaryOperator::Not, expr: inner } =
        condition
    {
        is_inverted ^= !matches!(condition, ast::Expr::Nested(_));
        condition = inner;
    }
    let Some(Search { right, mut conditions, test, is_negated }) = search(scope, condition)? else {
        return Ok(false);
    };
    let is_anti = is_negated != is_inverted;
    // A row that may or may not pass the test leaves NOT IN unknown, which is not true either.
    conditions.extend(
        test.map(|test| if is_anti && test.ty.nullable { test.expr.is_not_false() } else { test.expr }),
    );
    scope.parts().2.joins.push(PendingJoin {
        kind: if is_anti { JoinType::LeftAnti } else { JoinType::LeftSemi },
        right,
        conditions,
        mark: String::new(),
    });
    Ok(true)
}

fn search<'a>(scope: &mut impl HasSubqueries<'a>, expr: &ast::Expr) -> Result<Option<Search>> {
    let (binder, outer, _) = scope.parts();
    let (query, test, is_negated) = match expr {
        ast::Expr::Exists { subquery, negated } => (subquery, None, *negated),
        ast::Expr::InSubquery { expr, subquery, negated } => (subquery, Some((expr, Operator::Eq)), *negated),
        ast::Expr::AnyOp { left, compare_op, right, .. } | ast::Expr::AllOp { left, compare_op, right } => {
            let (ast::Expr::Subquery(query), Some(op)) = (right.as_ref(), comparison(compare_op)) else {
                return Ok(None);
            };
            // All rows pass a test if there is none that fails it.
            let is_all = matches!(expr, ast::Expr::AllOp { .. });
            (query, Some((left, op.negate().filter(|_| is_all).unwrap_or(op))), is_all)
        }
        _ => return Ok(None),
    };
    let (right, mut correlated) = binder.query_within(query, outer, false)?;
    correlated.refuse_if(correlated.is_single_row, "IN or EXISTS over an aggregate without GROUP BY")?;
    let right = correlated.relabel(right, &scope.parts().2.next_prefix())?;
    let test = test.map(|(probe, op)| {
        let probes = if let ast::Expr::Tuple(items) = probe.as_ref() {
            items.iter().collect()
        } else {
            call_arguments(probe, "ROW").unwrap_or_else(|| vec![probe])
        };
        if probes.len() != right.columns.len() || (probes.len() > 1 && op != Operator::Eq) {
            return Err(invalid(
                format!(
                    "{} values cannot be compared with a subquery of {} columns",
                    probes.len(),
                    right.columns.len()
                ),
                expr,
            ));
        }
        let compare = |(probe, column): (&ast::Expr, &RelationColumn)| {
            binder.exprs().compare(op, binder.exprs().bind(probe, scope)?, column.value())
        };
        Ok(connect(Operator::And, probes.into_iter().zip(&right.columns).map(compare).try_collect()?))
    });
    Ok(Some(Search {
        test: test.transpose()?,
        right: right.plan,
        conditions: correlated.into_conditions()?,
        is_negated,
    }))
}

struct WhereScope<'a> {
    binder: &'a Binder<'a>,
    rows: RowScope<'a>,
    outer: &'a [RelationColumn],
    subqueries: Subqueries,
}

impl Scope for WhereScope<'_> {
    fn column(&mut self, name: &[Ident]) -> Result<(TypedExpr, usize)> {
        self.rows.column(name).or_else(|error| match resolve(self.outer, name) {
            Ok((outer, parts)) if !self.rows.columns.iter().any(|own| own.name == name[0].value) => Ok((
                TypedExpr { expr: column(&format!("{OUTER}{}", outer.label)), ty: outer.ty.clone() },
                parts,
            )),
            _ => Err(error),
        })
    }

    fn intercept(&mut self, expr: &ast::Expr) -> Result<Option<TypedExpr>> {
        self.rows.intercept(expr)?;
        bind_subquery(self, expr)
    }
}

impl<'a> HasSubqueries<'a> for WhereScope<'a> {
    fn parts(&mut self) -> (&'a Binder<'a>, &'a [RelationColumn], &mut Subqueries) {
        (self.binder, self.rows.columns, &mut self.subqueries)
    }
}

impl Binder<'_> {
    /// The rows of `input` that meet `selection`, apart from its conditions on `outer` columns.
    pub(super) fn filter_where(
        &self,
        input: Relation,
        selection: Option<&ast::Expr>,
        outer: &[RelationColumn],
    ) -> Result<(Relation, Correlated)> {
        let rows = RowScope { columns: &input.columns, clause: "WHERE" };
        let mut scope = WhereScope { binder: self, rows, outer, subqueries: Subqueries::over(&input) };
        let (mut pending, mut conditions) = (Vec::from_iter(selection), Vec::new());
        while let Some(condition) = pending.pop() {
            if let ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } = condition {
                pending.extend([right.as_ref(), left.as_ref()]);
            } else if !filter_by_subquery(&mut scope, condition)? {
                conditions.extend(split_conjunction_owned(
                    self.exprs().bind_condition(condition, &mut scope)?.expr,
                ));
            }
        }
        let (lifted, own): (Vec<Expr>, Vec<Expr>) = conditions.into_iter().partition(uses_outer);
        let refuse_outer = |expr: Expr| {
            if uses_outer(&expr) {
                Err(Error::unsupported("a column of the outer query as the operand of a further subquery"))
            } else {
                Ok(expr)
            }
        };
        let mut relation = scope.subqueries.attach(input.clone(), &refuse_outer)?;
        if !own.is_empty() {
            relation = relation.filter(
                connect(Operator::And, own.into_iter().map(|expr| TypedExpr::boolean(expr, true)).collect())
                    .expr,
            )?;
        }
        Ok((relation, Correlated { conditions: lifted, ..Correlated::default() }))
    }
}

fn comparison(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        _ => return None,
    })
}
