//! Making and walking the nodes that the grammar produces.

use sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Spanned, Value};
use sqlparser::tokenizer;
use tamias_runtime::Span;

use super::to_span;

/// The keywords that an argument stands for, such as `LEADING` or `ABSENT ON NULL`, if it is no operand.
pub(crate) fn symbol(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(words), .. }) => Some(words),
        _ => None,
    }
}

pub(super) fn new_symbol(words: impl Into<String>) -> Expr {
    Expr::Value(Value::Placeholder(words.into()).with_empty_span())
}

pub(super) fn new_function(name: Vec<Ident>, args: FunctionArguments) -> ast::Function {
    ast::Function {
        name: name.into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args,
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }
}

pub(super) fn argument_list(args: Vec<Expr>) -> FunctionArguments {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    FunctionArguments::List(ast::FunctionArgumentList {
        duplicate_treatment: None,
        args,
        clauses: Vec::new(),
    })
}

pub(super) fn new_call(name: &str, span: tokenizer::Span, args: Vec<Expr>) -> Expr {
    Expr::Function(new_function(vec![Ident::with_span(span, name)], argument_list(args)))
}

/// The text that an expression covers, from its first name or literal to its last.
pub(crate) fn span_of(expr: &Expr) -> Option<Span> {
    let mut spans = Vec::new();
    let mut pending = vec![expr];
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::Identifier(name) => spans.push(name.span),
            Expr::CompoundIdentifier(names) => spans.extend(names.iter().map(|name| name.span)),
            Expr::Value(value) | Expr::TypedString(ast::TypedString { value, .. }) => spans.push(value.span),
            Expr::Function(ast::Function { name, .. })
            | Expr::Cast { data_type: ast::DataType::Custom(name, _), .. } => spans.push(name.span()),
            Expr::Case { case_token, end_token, .. } => spans.extend([case_token.0.span, end_token.0.span]),
            Expr::Subquery(subquery) | Expr::Exists { subquery, .. } => spans.push(subquery.span()),
            _ => {}
        }
        pending.extend(operands(expr));
    }
    to_span(spans.into_iter().fold(tokenizer::Span::empty(), |all, span| all.union(&span)))
}

/// The number of nodes on the longest path down from `expr`, not counting subqueries.
pub(super) fn depth(expr: &Expr) -> usize {
    let mut deepest = 0;
    let mut pending = vec![(expr, 1)];
    while let Some((expr, depth)) = pending.pop() {
        deepest = deepest.max(depth);
        pending.extend(operands(expr).into_iter().map(|operand| (operand, depth + 1)));
    }
    deepest
}

/// The arguments of a call that are expressions or symbols, named or not.
pub(super) fn arguments(function: &ast::Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &function.args else { return Vec::new() };
    let expressions = list.args.iter().filter_map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))
        | FunctionArg::Named { arg: FunctionArgExpr::Expr(expr), .. } => Some(expr),
        _ => None,
    });
    expressions.collect()
}

fn operands(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::IsFalse(expr)
        | Expr::IsNotFalse(expr)
        | Expr::IsTrue(expr)
        | Expr::IsNotTrue(expr)
        | Expr::IsNull(expr)
        | Expr::IsNotNull(expr)
        | Expr::IsUnknown(expr)
        | Expr::IsNotUnknown(expr)
        | Expr::Nested(expr)
        | Expr::IsJson { expr, .. }
        | Expr::InSubquery { expr, .. }
        | Expr::UnaryOp { expr, .. }
        | Expr::Cast { expr, .. }
        | Expr::Interval(ast::Interval { value: expr, .. }) => vec![expr],
        Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::AnyOp { left, right, .. }
        | Expr::AllOp { left, right, .. }
        | Expr::BinaryOp { left, right, .. } => vec![left, right],
        Expr::Between { expr, low, high, .. } => vec![expr, low, high],
        Expr::Like { expr, pattern, escape_char, .. }
        | Expr::SimilarTo { expr, pattern, escape_char, .. } => {
            [&**expr, pattern].into_iter().chain(escape_char.as_deref()).collect()
        }
        Expr::InList { expr, list, .. } => std::iter::once(&**expr).chain(list).collect(),
        Expr::Tuple(items) | Expr::Array(ast::Array { elem: items, .. }) => items.iter().collect(),
        Expr::Function(function) => arguments(function),
        Expr::Case { operand, conditions, else_result, .. } => {
            let branches = conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]);
            operand.as_deref().into_iter().chain(branches).chain(else_result.as_deref()).collect()
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            let steps = access_chain.iter().filter_map(|step| match step {
                ast::AccessExpr::Dot(expr)
                | ast::AccessExpr::Subscript(ast::Subscript::Index { index: expr }) => Some(expr),
                ast::AccessExpr::Subscript(_) => None,
            });
            std::iter::once(&**root).chain(steps).collect()
        }
        _ => Vec::new(),
    }
}
