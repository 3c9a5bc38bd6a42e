//! `GROUP BY`, and the aggregates of a select list.

use std::sync::Arc;

use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::expr::AggregateFunction;
use datafusion_expr::{Aggregate, AggregateUDF, Expr, LogicalPlan};
use itertools::Itertools;
use sqlparser::ast::{self, GroupByExpr};
use tamias_runtime::{Error, Result, Span};

use super::aggregate_functions::BoundAggregate;
use super::relation::{Outputs, Relation, RelationColumn};
use super::scope::RowScope;
use super::{Binder, unsupported};
use crate::expr::TypedExpr;
use crate::logical::{column, unique_name};

/// The keys and aggregates of one `SELECT`, as they are found.
pub(super) struct Grouping {
    /// `None` without a `GROUP BY`.
    keys: Option<Vec<Expr>>,
    /// Each with its placeholder's label.
    aggregates: Vec<(String, BoundAggregate)>,
    /// The label, name and place of each column that is used outside an aggregate.
    uses: Vec<(String, String, Option<Span>)>,
    /// A prefix that none of the input's labels has.
    prefix: String,
}

/// The result of grouping, and how expressions over the rows become expressions over it.
pub(super) struct Groups {
    pub(super) relation: Relation,
    /// Each key or placeholder, with its label in the result.
    columns: Vec<(Expr, String)>,
    uses: Vec<(String, String, Option<Span>)>,
}

impl Grouping {
    pub(super) fn new(binder: &Binder<'_>, input: &Relation, select: &ast::Select) -> Result<Self> {
        let listed = match &select.group_by {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys,
            other => return Err(unsupported(other.to_string(), select)),
        };
        let mut keys = Vec::new();
        for key in listed {
            let parts = match key {
                ast::Expr::Tuple(parts) => parts.as_slice(),
                ast::Expr::Rollup(_) | ast::Expr::Cube(_) | ast::Expr::GroupingSets(_) => {
                    return Err(unsupported("grouping sets", key));
                }
                _ => std::slice::from_ref(key),
            };
            for part in parts {
                keys.push(
                    binder
                        .exprs()
                        .bind(part, &mut RowScope { columns: &input.columns, clause: "GROUP BY" })?
                        .expr,
                );
            }
        }
        let labels = input.plan.schema().fields();
        let prefix =
            unique_name("$agg", |prefix| labels.iter().any(|field| field.name().starts_with(prefix)));
        Ok(Self {
            keys: (!listed.is_empty()).then(|| keys.into_iter().unique().collect()),
            aggregates: Vec::new(),
            uses: Vec::new(),
            prefix,
        })
    }

    pub(super) fn is_grouped(&self) -> bool {
        self.keys.is_some() || !self.aggregates.is_empty()
    }

    pub(super) fn has_key(&self, column: &RelationColumn) -> bool {
        self.keys.as_ref().is_some_and(|keys| keys.contains(&column.value().expr))
    }

    pub(super) fn note_use(&mut self, column: &RelationColumn, span: Option<Span>) {
        self.uses.push((column.label.clone(), column.name.clone(), span));
    }

    /// Binds a call, and returns the placeholder for its value.
    pub(super) fn bind_aggregate(
        &mut self,
        binder: &Binder<'_>,
        columns: &[RelationColumn],
        name: &str,
        call: &ast::Function,
    ) -> Result<TypedExpr> {
        let has_keys = self.keys.as_ref().is_some_and(|keys| !keys.is_empty());
        let bound = BoundAggregate::bind(
            binder,
            &mut RowScope { columns, clause: "another aggregate" },
            name,
            call,
            has_keys,
        )?;
        let ty = bound.call.result.clone();
        let index = self.aggregates.iter().position(|(_, known)| *known == bound).unwrap_or_else(|| {
            self.aggregates.push((format!("{}{}", self.prefix, self.aggregates.len()), bound));
            self.aggregates.len() - 1
        });
        Ok(TypedExpr { expr: column(&self.aggregates[index].0), ty })
    }

    pub(super) fn aggregate(self, input: LogicalPlan) -> Result<Groups> {
        let mut operands = Outputs::default();
        let mut columns =
            self.keys.into_iter().flatten().map(|key| (key.clone(), operands.operand(&key))).collect_vec();
        let keys = columns.iter().map(|(_, label)| column(label)).collect();
        let mut calls = Vec::new();
        for (label, BoundAggregate { call, args, filter, is_distinct }) in self.aggregates {
            let args = args.iter().map(|arg| column(&operands.operand(arg))).collect();
            let filter = filter.map(|filter| Box::new(column(&operands.operand(&filter))));
            let function = Arc::new(AggregateUDF::new_from_impl(call));
            calls.push(
                Expr::AggregateFunction(AggregateFunction::new_udf(
                    function,
                    args,
                    is_distinct,
                    filter,
                    Vec::new(),
                    None,
                ))
                .alias(&label),
            );
            columns.push((column(&label), label));
        }
        let plan =
            LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(operands.project(input)?.plan), keys, calls)?);
        Ok(Groups { relation: Relation { plan, columns: Vec::new() }, columns, uses: self.uses })
    }
}

impl Groups {
    /// `expr` in terms of the keys and aggregates. It is an error if it needs a single row's column.
    pub(super) fn rewrite(&self, expr: Expr) -> Result<Expr> {
        let rewritten =
            expr.transform_down(|expr| match self.columns.iter().find(|(known, _)| *known == expr) {
                Some((_, label)) => Ok(Transformed::new(column(label), true, TreeNodeRecursion::Jump)),
                None => match expr
                    .try_as_col()
                    .and_then(|column| self.uses.iter().find(|(label, ..)| *label == column.name))
                {
                    Some((_, name, span)) => {
                        Err(Error::invalid_query(format!("`{name}` is neither grouped nor aggregated"))
                            .at(*span)
                            .help(format!("add it to GROUP BY, or use an aggregate such as MAX({name})"))
                            .into())
                    }
                    None => Ok(Transformed::no(expr)),
                },
            });
        Ok(rewritten?.data)
    }
}
