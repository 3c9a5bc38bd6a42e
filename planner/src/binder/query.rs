//! What surrounds a `SELECT`: `WITH`, `VALUES`, set operations and `LIMIT`.

use std::rc::Rc;
use std::sync::Arc;

use datafusion_common::DFSchema;
use datafusion_expr::{Limit, LogicalPlan, Union, Values, lit};
use itertools::Itertools;
use sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier};
use tamias_runtime::types::{Field, LogicalType, arrow_schema};
use tamias_runtime::{Error, Result};

use super::relation::{Outputs, Relation, RelationColumn};
use super::scope::RowScope;
use super::select::distinct;
use super::window::call_arguments;
use super::{Binder, invalid, invalid_name, refuse, unsupported};
use crate::expr::{TypedExpr, common_type};

impl Binder<'_> {
    #[recursive::recursive]
    pub(super) fn query(&self, query: &ast::Query) -> Result<Relation> {
        let clauses = [
            ("WITH RECURSIVE", query.with.as_ref().is_some_and(|with| with.recursive)),
            ("ORDER BY", query.order_by.is_some()),
            ("FOR UPDATE", !query.locks.is_empty() || query.for_clause.is_some()),
        ];
        refuse(&clauses, query)?;
        let mut binder = self.clone();
        for (index, named) in query.with.iter().flat_map(|with| &with.cte_tables).enumerate() {
            let name = &named.alias.name;
            if binder.named_queries.iter().rev().take(index).any(|earlier| earlier.0 == name.value) {
                return Err(invalid_name(format!("WITH defines `{}` twice", name.value), name));
            }
            let relation = binder.query(&named.query)?.aliased(Some(&named.alias))?;
            binder.named_queries.push(Rc::new((name.value.clone(), relation)));
        }
        let relation = binder.set_expr(&query.body)?;
        Ok(match row_range(query)? {
            (0, None) => relation,
            (skip, fetch) => {
                let limit = Limit {
                    skip: Some(Box::new(lit(skip))),
                    fetch: fetch.map(|fetch| Box::new(lit(fetch))),
                    input: Arc::new(relation.plan),
                };
                Relation { plan: LogicalPlan::Limit(limit), ..relation }
            }
        })
    }

    #[recursive::recursive]
    fn set_expr(&self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { op: SetOperator::Union, set_quantifier: SetQuantifier::All, .. } => {
                let (mut branches, mut rest) = (Vec::new(), body);
                while let SetExpr::SetOperation {
                    op: SetOperator::Union,
                    set_quantifier: SetQuantifier::All,
                    left,
                    right,
                } = rest
                {
                    branches.push(right.as_ref());
                    rest = left;
                }
                branches.push(rest);
                branches.reverse();
                union_all(self.aligned("UNION ALL", &branches)?)
            }
            SetExpr::SetOperation {
                op: SetOperator::Union,
                set_quantifier: SetQuantifier::None | SetQuantifier::Distinct,
                left,
                right,
            } => distinct(union_all(self.aligned("UNION", &[left, right])?)?),
            SetExpr::SetOperation { op, set_quantifier, .. } => {
                Err(unsupported(format!("{op} {set_quantifier}").trim_end(), body))
            }
            _ => Err(invalid("expected a query", body)),
        }
    }

    /// The branches of a set operation, all with the first one's names and with common types.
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
            unify(&types, &format!("column `{}` of {operation}", field.name))
                .map_err(|error| error.at(crate::parser::expr::to_span(ast::Spanned::span(branches[0]))))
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

    fn values(&self, values: &ast::Values) -> Result<Relation> {
        let mut rows: Vec<Vec<TypedExpr>> = Vec::new();
        for row in &values.rows {
            let cells = match row.as_slice() {
                [only] => call_arguments(only, "ROW").unwrap_or_else(|| vec![only]),
                cells => cells.iter().collect(),
            };
            let width = rows.first().map_or(cells.len().max(1), Vec::len);
            if cells.len() != width {
                return Err(invalid(
                    format!("a row of VALUES has {} columns instead of {width}", cells.len()),
                    row,
                ));
            }
            rows.push(
                cells
                    .into_iter()
                    .map(|cell| self.exprs().bind(cell, &mut RowScope { columns: &[], clause: "VALUES" }))
                    .try_collect()?,
            );
        }
        let field = |index: usize| {
            let types = rows.iter().map(|row| row[index].ty.clone()).dedup().collect_vec();
            let ty = unify(&types, &format!("column {} of VALUES", index + 1))
                .map_err(|error| error.at(crate::parser::expr::to_span(ast::Spanned::span(values))))?;
            Ok::<_, Error>(Field::new(format!("EXPR${index}"), ty))
        };
        let fields: Vec<Field> = (0..rows.first().map_or(0, Vec::len)).map(field).try_collect()?;
        let cast = |row: Vec<TypedExpr>| {
            row.into_iter()
                .zip(&fields)
                .map(|(cell, field)| Ok(self.exprs().assign(cell, &field.ty)?.expr))
                .collect()
        };
        let values = rows.into_iter().map(cast).collect::<Result<_>>()?;
        let plan = LogicalPlan::Values(Values {
            schema: Arc::new(DFSchema::try_from(arrow_schema(&fields))?),
            values,
        });
        Ok(Relation {
            plan,
            columns: fields
                .into_iter()
                .map(|field| RelationColumn::new(&field.name, field.name.clone(), field.ty))
                .collect(),
        })
    }
}

fn union_all(branches: Vec<Relation>) -> Result<Relation> {
    let columns = branches[0].columns.clone();
    let inputs = branches.into_iter().map(|branch| Arc::new(branch.plan)).collect();
    Ok(Relation { plan: LogicalPlan::Union(Union::try_new(inputs)?), columns })
}

fn unify(types: &[LogicalType], place: &str) -> Result<LogicalType> {
    common_type(types).ok_or_else(|| {
        let kinds = types.iter().map(|ty| &ty.kind).unique().join(" and ");
        Error::invalid_query(format!("{place} holds {kinds}, which have no common type"))
            .help("CAST them to one type")
    })
}

/// How many rows the query skips, and how many it then takes.
fn row_range(query: &ast::Query) -> Result<(i64, Option<i64>)> {
    let count = |expr: &ast::Expr| {
        let number = matches!(expr, ast::Expr::Value(_)).then(|| expr.to_string().parse().ok()).flatten();
        number
            .filter(|count| *count >= 0)
            .ok_or_else(|| invalid("a number of rows must be a whole number", expr))
    };
    let (offset, limit) = match &query.limit_clause {
        None => (None, None),
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
            refuse(&[("LIMIT BY", !limit_by.is_empty())], query)?;
            (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
        }
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
    };
    let mut fetch = limit.map(count).transpose()?;
    if let Some(clause) = &query.fetch {
        refuse(
            &[
                ("FETCH WITH TIES", clause.with_ties),
                ("FETCH PERCENT", clause.percent),
                ("FETCH after LIMIT", fetch.is_some()),
            ],
            query,
        )?;
        fetch = Some(clause.quantity.as_ref().map_or(Ok(1), count)?);
    }
    Ok((offset.map_or(Ok(0), count)?, fetch))
}
