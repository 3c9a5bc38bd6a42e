//! Data types, as they are written in a column definition or a cast.

use std::ops::RangeInclusive;
use std::sync::Arc;

use itertools::Itertools;
use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token};
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::types::{Field, LogicalType, MAX_LENGTH, TypeKind};
use tamias_runtime::{Error, Result};

use super::tokens::{DEEP_TYPE_MARK, Parsed, Words, invalid, invalid_with_help, unsupported};
use super::{FlinkDialect, syntax_error, tokenize};
use crate::limits::TYPE_DEPTH;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Spelling {
    Written,
    /// A type may also be one that only a literal has: that of `NULL`, or `CHAR(0)` for the empty string.
    Displayed,
}

/// Reads a type, with any `NOT NULL`, `ARRAY` or `MULTISET` after it.
pub(crate) fn parse_data_type(parser: &mut Parser) -> Parsed<LogicalType> {
    data_type(parser, Spelling::Written, 0)
}

/// Reads a type as it is displayed.
pub(crate) fn parse_displayed_type(parser: &mut Parser) -> Parsed<LogicalType> {
    data_type(parser, Spelling::Displayed, 0)
}

/// The type that `text` spells.
pub(crate) fn type_from_text(text: &str) -> Result<LogicalType> {
    let read = |tokens| {
        let mut parser = Parser::new(&FlinkDialect).with_tokens_with_locations(tokens);
        let ty = parse_data_type(&mut parser)?;
        parser.expect_token(&Token::EOF).map(|_| ty)
    };
    tokenize(text).and_then(|tokens| read(tokens).map_err(syntax_error)).map_err(Error::without_position)
}

/// The target of a cast that this dialect has read.
pub(crate) fn cast_target(data_type: &ast::DataType) -> Result<LogicalType> {
    type_from_text(&data_type.to_string())
}

/// sqlparser's types cannot express all of Flink's, so a cast carries its target as text.
pub(super) fn new_cast(operand: ast::Expr, target: &str, span: Span, kind: ast::CastKind) -> ast::Expr {
    let data_type = ast::DataType::Custom(vec![ast::Ident::with_span(span, target)].into(), Vec::new());
    ast::Expr::Cast { kind, expr: Box::new(operand), data_type, format: None }
}

fn data_type(parser: &mut Parser, spelling: Spelling, mut depth: usize) -> Parsed<LogicalType> {
    check_depth(parser, depth)?;
    let mut kind = type_kind(parser, spelling, depth + 1)?;
    loop {
        // In `RETURNING INT NULL ON EMPTY`, the NULL is not the type's.
        let is_behaviour = parser.word_at(1).as_deref() == Some("ON");
        let nullable = is_behaviour || parser.eat_any(&["NOT NULL", "NULL"]) != Some("NOT NULL");
        let ty = LogicalType { kind, nullable };
        kind = match parser.eat_any(&["ARRAY", "MULTISET"]) {
            Some("ARRAY") => TypeKind::Array(Arc::new(ty)),
            Some(_) => TypeKind::Multiset(Arc::new(ty)),
            None => return Ok(ty),
        };
        depth += 1;
        check_depth(parser, depth)?;
    }
}

fn check_depth(parser: &Parser, depth: usize) -> Parsed<()> {
    if depth <= TYPE_DEPTH.max { Ok(()) } else { invalid(DEEP_TYPE_MARK, parser.here()) }
}

fn type_kind(parser: &mut Parser, spelling: Spelling, depth: usize) -> Parsed<TypeKind> {
    let start = parser.here();
    let Some(word) = parser.word_at(0) else { return parser.fail("a data type") };
    let written = parser.next_token();
    let inner = |parser: &mut Parser, before: Token| {
        parser.expect_token(&before)?;
        data_type(parser, spelling, depth).map(Arc::new)
    };
    let shortest = if spelling == Spelling::Displayed { 0 } else { 1 };
    let length = |parser: &mut Parser, default| parameter(parser, "length", shortest..=MAX_LENGTH, default);
    let digits =
        |parser: &mut Parser, default| parameter(parser, "precision", 0..=9, default).map(|p| p as u8);
    Ok(match word.as_str() {
        "NULL" if spelling == Spelling::Displayed => TypeKind::Null,
        "BOOLEAN" => TypeKind::Boolean,
        "TINYINT" => TypeKind::TinyInt,
        "SMALLINT" => TypeKind::SmallInt,
        "INT" | "INTEGER" => TypeKind::Int,
        "BIGINT" => TypeKind::BigInt,
        "FLOAT" | "REAL" => TypeKind::Float,
        "DOUBLE" => {
            parser.eat("PRECISION");
            TypeKind::Double
        }
        "DECIMAL" | "DEC" | "NUMERIC" => decimal(parser)?,
        "STRING" => TypeKind::STRING,
        "BYTES" => TypeKind::BYTES,
        "CHAR" | "CHARACTER" if !parser.eat("VARYING") => TypeKind::Char(length(parser, 1)?),
        "VARCHAR" | "CHAR" | "CHARACTER" => TypeKind::VarChar(length(parser, MAX_LENGTH)?),
        "BINARY" if !parser.eat("VARYING") => TypeKind::Binary(length(parser, 1)?),
        "VARBINARY" | "BINARY" => TypeKind::VarBinary(length(parser, MAX_LENGTH)?),
        "DATE" => TypeKind::Date,
        "TIMESTAMP_LTZ" => TypeKind::TimestampLtz(digits(parser, 6)?),
        "TIME" | "TIMESTAMP" => {
            let is_time = word == "TIME";
            let precision = digits(parser, if is_time { 0 } else { 6 })?;
            match parser.eat_any(&["WITHOUT TIME ZONE", "WITH LOCAL TIME ZONE", "WITH TIME ZONE"]) {
                None | Some("WITHOUT TIME ZONE") if is_time => TypeKind::Time(precision.min(3)),
                None | Some("WITHOUT TIME ZONE") => TypeKind::Timestamp(precision),
                Some("WITH LOCAL TIME ZONE") if !is_time => TypeKind::TimestampLtz(precision),
                Some(zone) => return unsupported(format_args!("the type {word} {zone}"), start),
            }
        }
        "INTERVAL" => interval_units(parser)?,
        "ARRAY" | "MULTISET" => {
            let element = inner(parser, Token::Lt)?;
            parser.expect_token(&Token::Gt)?;
            if word == "ARRAY" { TypeKind::Array(element) } else { TypeKind::Multiset(element) }
        }
        "MAP" => {
            let kind = TypeKind::Map(inner(parser, Token::Lt)?, inner(parser, Token::Comma)?);
            parser.expect_token(&Token::Gt)?;
            kind
        }
        "ROW" => row(parser, spelling, depth)?,
        "VARIANT" => TypeKind::Variant,
        "BITMAP" | "STRUCTURED" | "RAW" | "DESCRIPTOR" => {
            return unsupported(format_args!("the type {word}"), start);
        }
        _ => {
            let help = match word.as_str() {
                "TEXT" | "CLOB" | "JSON" => "use STRING",
                "DATETIME" => "use TIMESTAMP(3)",
                "LONG" => "use BIGINT",
                "STRUCT" => "use ROW<name type, ..>",
                _ => {
                    "the usual types are STRING, BOOLEAN, INT, BIGINT, DOUBLE, DECIMAL(p, s), DATE and TIMESTAMP(p)"
                }
            };
            return invalid_with_help(format_args!("`{written}` is not a data type"), help, start);
        }
    })
}

/// Reads a type's parameter `(n)`. Without one, the result is `default`.
fn parameter(parser: &mut Parser, what: &str, range: RangeInclusive<u32>, default: u32) -> Parsed<u32> {
    if parser.peek_token_ref().token != Token::LParen {
        return Ok(default);
    }
    parser.parse_parenthesized(|parser| number(parser, what, range.clone()))
}

fn number(parser: &mut Parser, what: &str, range: RangeInclusive<u32>) -> Parsed<u32> {
    let span = parser.here();
    let value = parser.parse_literal_uint()?;
    match u32::try_from(value) {
        Ok(value) if range.contains(&value) => Ok(value),
        _ => invalid(
            format_args!("the {what} must be from {} to {}, not {value}", range.start(), range.end()),
            span,
        ),
    }
}

fn decimal(parser: &mut Parser) -> Parsed<TypeKind> {
    if !parser.consume_token(&Token::LParen) {
        return Ok(TypeKind::Decimal(10, 0));
    }
    let precision = number(parser, "precision of a DECIMAL", 1..=38)?;
    let has_scale = parser.consume_token(&Token::Comma);
    let scale = if has_scale { number(parser, "scale of this DECIMAL", 0..=precision)? } else { 0 };
    parser.expect_token(&Token::RParen)?;
    Ok(TypeKind::Decimal(precision as u8, scale as u8))
}

/// Reads the units of an interval type. They decide only whether it is a year-month or a day-time interval.
pub(super) fn interval_units(parser: &mut Parser) -> Parsed<TypeKind> {
    const MONTHS: &[&str] = &["YEAR", "MONTH"];
    const MILLIS: &[&str] = &["DAY", "HOUR", "MINUTE", "SECOND"];
    let is_in_months = MONTHS.contains(&parser.require_any(&[MONTHS, MILLIS].concat())?);
    parser.parse_optional_precision()?;
    if parser.eat("TO") {
        parser.require_any(if is_in_months { MONTHS } else { MILLIS })?;
        parser.parse_optional_precision()?;
    }
    Ok(if is_in_months { TypeKind::IntervalYearMonth } else { TypeKind::IntervalDayTime })
}

fn row(parser: &mut Parser, spelling: Spelling, depth: usize) -> Parsed<TypeKind> {
    let start = parser.here();
    let close = match parser.peek_token_ref().token {
        Token::Lt => Token::Gt,
        Token::LParen => Token::RParen,
        Token::Neq => Token::Neq,
        _ => return parser.fail("the fields of the ROW in < >"),
    };
    parser.advance_token();
    // `<>` is one token.
    if close == Token::Neq || parser.consume_token(&close) {
        return Ok(TypeKind::Row([].into()));
    }
    let fields = parser.parse_comma_separated(|parser| {
        let field = Field::new(parser.name()?.value, data_type(parser, spelling, depth)?);
        // A description, which says nothing about the values.
        if parser.eat("COMMENT") || matches!(parser.peek_token_ref().token, Token::SingleQuotedString(_)) {
            parser.parse_literal_string()?;
        }
        Ok(field)
    })?;
    parser.expect_token(&close)?;
    if let Some(name) = fields.iter().map(|field| &field.name).duplicates().next() {
        return invalid(format_args!("the ROW has two fields named `{name}`"), start);
    }
    Ok(TypeKind::Row(fields.into()))
}
