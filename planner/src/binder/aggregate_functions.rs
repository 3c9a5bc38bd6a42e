//! The aggregate functions' names, arguments and result types.

use datafusion_expr::Expr;
use itertools::Itertools;
use sqlparser::ast::{self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments};
use tamias_runtime::Result;
use tamias_runtime::aggregates::AggregateFunction;
use tamias_runtime::types::{LogicalType, TypeKind};

use super::{Binder, invalid, refuse};
use crate::expr::{Scope, TypedExpr};
use crate::logical::AggregateCall;

pub(crate) const AGGREGATE_NAMES: &[&str] = &["AVG", "COUNT", "MAX", "MIN", "SUM"];

/// The name and the call, if `expr` is an aggregate without `OVER`.
pub(super) fn aggregate_call(expr: &ast::Expr) -> Option<(&'static str, &ast::Function)> {
    let ast::Expr::Function(call @ ast::Function { over: None, name, .. }) = expr else { return None };
    let [name] = name.0.as_slice() else { return None };
    let name = &name.as_ident()?.value;
    AGGREGATE_NAMES.iter().find(|known| known.eq_ignore_ascii_case(name)).map(|known| (*known, call))
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct BoundAggregate {
    pub(super) call: AggregateCall,
    pub(super) args: Vec<Expr>,
    pub(super) filter: Option<Expr>,
    pub(super) is_distinct: bool,
}

impl BoundAggregate {
    /// `has_rows` says that no group is empty, so that the value is NULL only if an argument is.
    pub(super) fn bind(
        binder: &Binder<'_>,
        scope: &mut dyn Scope,
        name: &str,
        call: &ast::Function,
        has_rows: bool,
    ) -> Result<Self> {
        let FunctionArguments::List(list) = &call.args else {
            return Err(invalid(format!("{name} needs arguments"), call));
        };
        let clauses = [
            (format!("WITHIN GROUP after {name}"), !call.within_group.is_empty()),
            (format!("IGNORE NULLS or RESPECT NULLS after {name}"), call.null_treatment.is_some()),
            (format!("{} within {name}", list.clauses.iter().join(" ")), !list.clauses.is_empty()),
        ];
        refuse(&clauses.each_ref().map(|(clause, is_present)| (clause.as_str(), *is_present)), call)?;
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let mut args = Vec::new();
        for arg in &list.args {
            match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => {
                    args.push(binder.exprs().bind(expr, scope)?)
                }
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard)
                    if name == "COUNT" && list.args.len() == 1 && !is_distinct => {}
                _ => return Err(invalid(format!("{name} cannot take `{arg}`"), call)),
            }
        }
        let filter =
            call.filter.as_ref().map(|filter| binder.exprs().bind_condition(filter, scope)).transpose()?;
        let Some((function, mut result)) = resolve(name, &args).filter(|_| !list.args.is_empty()) else {
            let message = format!("{name} cannot take ({})", args.iter().map(|arg| &arg.ty.kind).join(", "));
            return Err(invalid(message, call).help(format!("it takes {}", usage(name))));
        };
        result.nullable |= function != AggregateFunction::Count && (!has_rows || filter.is_some());
        // Counting a value that is never NULL counts the rows, and spares computing it.
        args.retain(|arg| {
            function != AggregateFunction::Count
                || is_distinct
                || !matches!(&arg.expr, Expr::Literal(value, _) if !value.is_null())
        });
        let (args, filter) =
            (args.into_iter().map(|arg| arg.expr).collect(), filter.map(|filter| filter.expr));
        Ok(Self { call: AggregateCall::new(name, function, result), args, filter, is_distinct })
    }
}

/// The function and its type, where every group has a row.
fn resolve(name: &str, args: &[TypedExpr]) -> Option<(AggregateFunction, LogicalType)> {
    let with_kind = |arg: &TypedExpr, kind| LogicalType { kind, nullable: arg.ty.nullable };
    Some(match (name, args) {
        ("COUNT", _) => (AggregateFunction::Count, TypeKind::BigInt.not_null()),
        ("SUM", [arg]) if arg.ty.kind.is_numeric() => match arg.ty.kind {
            TypeKind::Decimal(_, scale) => {
                (AggregateFunction::Sum, with_kind(arg, TypeKind::Decimal(38, scale)))
            }
            _ => (AggregateFunction::Sum, arg.ty.clone()),
        },
        ("AVG", [arg]) if arg.ty.kind.is_numeric() => match arg.ty.kind {
            TypeKind::Decimal(_, scale) => {
                (AggregateFunction::Avg, with_kind(arg, TypeKind::Decimal(38, scale.max(6))))
            }
            _ => (AggregateFunction::Avg, arg.ty.clone()),
        },
        ("MIN", [arg]) if !arg.ty.kind.is_nested() => (AggregateFunction::Min, arg.ty.clone()),
        ("MAX", [arg]) if !arg.ty.kind.is_nested() => (AggregateFunction::Max, arg.ty.clone()),
        _ => return None,
    })
}

fn usage(name: &str) -> &'static str {
    match name {
        "COUNT" => "* or values",
        "MIN" | "MAX" => "one value of a scalar type",
        _ => "one number",
    }
}
