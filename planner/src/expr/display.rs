//! Bound expressions as short SQL-like text, for EXPLAIN and for errors.

use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, Operator};
use itertools::Itertools;
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::TypeKind;

use super::compile::as_test;
use super::evaluate::Test;
use super::kernel::value_text;
use super::operation::{Form, Operation};

/// The expression with its casts explicit and its columns unqualified.
#[recursive::recursive]
pub(crate) fn display(expr: &Expr) -> String {
    if let Some((operation, args)) = Operation::of(expr) {
        return match (&operation.form, args) {
            (Form::Operator(symbol), [only]) => format!("{symbol}{}", operand(only)),
            (Form::Operator(symbol), _) => args.iter().map(operand).join(&format!(" {symbol} ")),
            (Form::Sum(signs), _) => {
                args.iter().map(operand).interleave(signs.chars().map(String::from)).join(" ")
            }
            (Form::Cast(name), _) => format!("{name}({} AS {})", list(args), operation.output),
            (Form::Field(name), _) => format!("{}.{name}", list(args)),
            (Form::Subscript, _) => format!("{}[{}]", list(&args[..1]), list(&args[1..])),
            (Form::Coalesce, _) => format!("COALESCE({})", list(args)),
            (Form::Call { name, keywords }, _) if keywords.is_empty() => format!("{name}({})", list(args)),
            (Form::Call { name, keywords }, _) => format!("{name}({} {keywords})", list(args)),
        };
    }
    if let Some((subject, test, negated)) = as_test(expr) {
        let test = match test {
            Test::Null => "NULL",
            Test::True => "TRUE",
            Test::False => "FALSE",
        };
        return format!("{} IS {}{test}", operand(subject), if negated { "NOT " } else { "" });
    }
    match expr {
        Expr::Alias(alias) => display(&alias.expr),
        Expr::Column(column) => column.name.clone(),
        Expr::Literal(value, _) => literal(value),
        Expr::Not(inner) => format!("NOT {}", operand(inner)),
        Expr::BinaryExpr(binary) => {
            let is_logic = |op| matches!(op, Operator::And | Operator::Or);
            let side = |side: &Expr| match side {
                Expr::BinaryExpr(inner) if is_logic(inner.op) && inner.op != binary.op => operand(side),
                _ if is_logic(binary.op) => display(side),
                _ => operand(side),
            };
            let op = if binary.op == Operator::NotEq { "<>".to_owned() } else { binary.op.to_string() };
            format!("{} {op} {}", side(&binary.left), side(&binary.right))
        }
        Expr::InList(test) => {
            format!(
                "{} {}IN ({})",
                operand(&test.expr),
                if test.negated { "NOT " } else { "" },
                list(&test.list)
            )
        }
        Expr::Case(case) => {
            let subject = case.expr.iter().map(|subject| display(subject));
            let branches = case
                .when_then_expr
                .iter()
                .map(|(when, then)| format!("WHEN {} THEN {}", display(when), display(then)));
            let otherwise = case.else_expr.iter().map(|otherwise| format!("ELSE {}", display(otherwise)));
            format!("CASE {} END", subject.chain(branches).chain(otherwise).join(" "))
        }
        Expr::ScalarFunction(call) => format!("{}({})", call.name(), list(&call.args)),
        other => other.human_display().to_string(),
    }
}

fn list(exprs: &[Expr]) -> String {
    exprs.iter().map(display).join(", ")
}

fn operand(expr: &Expr) -> String {
    let is_operator = matches!(expr, Expr::BinaryExpr(_) | Expr::Not(_) | Expr::InList(_))
        || as_test(expr).is_some()
        || Operation::of(expr)
            .is_some_and(|(operation, _)| matches!(operation.form, Form::Operator(_) | Form::Sum(_)));
    if is_operator { format!("({})", display(expr)) } else { display(expr) }
}

fn literal(value: &ScalarValue) -> String {
    let (Ok(array), Some(kind)) = (value.to_array(), TypeKind::from_arrow(&value.data_type())) else {
        return value.to_string();
    };
    let text = value_text(&array, &kind, 0, TimeZone::UTC);
    match kind {
        _ if value.is_null() => text,
        TypeKind::Date => format!("DATE '{text}'"),
        TypeKind::Time(_) => format!("TIME '{text}'"),
        TypeKind::Timestamp(_) => format!("TIMESTAMP '{text}'"),
        TypeKind::TimestampLtz(_) => format!("TIMESTAMP_LTZ '{text}'"),
        TypeKind::IntervalDayTime | TypeKind::IntervalYearMonth => format!("INTERVAL '{text}'"),
        _ => text,
    }
}
