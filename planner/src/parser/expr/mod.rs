//! Flink's expression and type grammar, as a sqlparser dialect.
//!
//! sqlparser reads queries, and hands every expression in them to [`grammar`]. A form that its AST has no
//! node for becomes a function call whose keywords stand among the arguments as [symbols](symbol):
//! `TRIM(LEADING 'x' FROM s)` is `TRIM` applied to `LEADING`, `'x'`, `FROM` and `s`. So whoever walks the
//! tree sees every operand and nothing else that looks like a column.

mod call;
mod data_type;
mod grammar;
mod nesting;
mod strings;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;
mod unparse;

use sqlparser::ast;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub(crate) use data_type::{cast_target, parse_data_type, parse_displayed_type, type_from_text};
pub(crate) use nesting::check_nesting;
pub(crate) use tokens::{syntax_error, to_span, tokenize};
pub(crate) use tree::{span_of, symbol};
pub(crate) use unparse::{quote_string, unparse};

use crate::limits::{BRACKET_DEPTH, EXPRESSION_DEPTH};

/// The function that stands for `TABLE t [PARTITION BY ..]` as an argument of a table function.
pub(crate) const TABLE_ARGUMENT: &str = "$TABLE";
/// The function that stands for the values of `CASE x WHEN a, b THEN ..`.
pub(crate) const ANY_OF: &str = "$ANY";
/// The function that stands for `x BETWEEN SYMMETRIC a AND b`.
pub(crate) const BETWEEN_SYMMETRIC: &str = "$BETWEEN_SYMMETRIC";
/// The function that stands for `(a - b) DAY`, the interval between two points in time.
pub(crate) const TIME_BETWEEN: &str = "$TIME_BETWEEN";
/// The function that stands for a long chain of `+` and `-`. The signs are symbols between the terms.
pub(crate) const LONG_SUM: &str = "$SUM";

/// Flink SQL.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FlinkDialect;

impl Dialect for FlinkDialect {
    fn is_identifier_start(&self, ch: char) -> bool {
        ch.is_alphabetic() || ch == '_'
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        ch.is_alphanumeric() || matches!(ch, '_' | '$')
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '`'
    }

    fn identifier_quote_style(&self, _identifier: &str) -> Option<char> {
        Some('`')
    }

    /// Reads a whole expression, operators included: sqlparser's infix hook only borrows the left
    /// operand, so it would be copied once for each operator of a chain.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<ast::Expr, ParserError>> {
        Some(grammar::expression(parser))
    }

    fn get_next_precedence(&self, _parser: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(0))
    }

    fn is_column_alias(&self, keyword: &Keyword, _parser: &mut Parser) -> bool {
        !tokens::is_reserved(*keyword)
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_match_recognize(&self) -> bool {
        true
    }

    fn supports_table_versioning(&self) -> bool {
        true
    }

    fn supports_window_clause_named_window_reference(&self) -> bool {
        true
    }
}

/// A parser that fails with [`ParserError::RecursionLimitExceeded`] only on an expression that nests too deeply,
/// provided that the brackets in `tokens` are within their limit.
pub(super) fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    // A subquery takes a level for the table and one for the query.
    let levels = 2 * BRACKET_DEPTH.max + EXPRESSION_DEPTH.max;
    Parser::new(&FlinkDialect).with_recursion_limit(levels).with_tokens_with_locations(tokens)
}

/// Parses text that holds one expression and nothing else.
pub(crate) fn parse_expression(sql: &str) -> tamias_runtime::Result<ast::Expr> {
    let mut parser = Parser::new(&FlinkDialect).with_tokens_with_locations(tokenize(sql)?);
    let expr = parser.parse_expr().map_err(syntax_error)?;
    parser.expect_token(&Token::EOF).map_err(syntax_error)?;
    Ok(expr)
}
