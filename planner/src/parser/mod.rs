//! SQL text to syntax trees: sqlparser's for queries and expressions, our own for Flink's other statements.

mod commands;
mod cursor;
mod ddl;
mod diagnosis;
mod dml;
pub(crate) mod expr;
mod hints;
mod pattern;
mod rewrite;
mod script;
mod statement;
mod text_limits;
mod variables;

use std::sync::Arc;

use cursor::Cursor;
pub(crate) use diagnosis::{refuse_pivot, refuse_unpivot};
use expr::tokenize;
pub(crate) use hints::{Hint, Hints};
pub(crate) use pattern::{DERIVED_TABLE, PATTERN_WITHIN};
pub(crate) use rewrite::DISTINCT_SETS;
pub use script::{ScriptStatement, split_script};
use sqlparser::tokenizer::Token;
pub(crate) use statement::*;
use tamias_runtime::types::LogicalType;
use tamias_runtime::{Error, ErrorKind, Result};
use text_limits::check_text;
pub use variables::Variables;
pub(crate) use variables::warn_of_literal_environment;

/// Parses exactly one statement, which may end in a semicolon.
pub(crate) fn parse_statement(sql: &str) -> Result<Statement> {
    parse_all(sql, |cursor| {
        if cursor.is_at_end() {
            return Err(Error::syntax("there is no statement"));
        }
        let statement = cursor.statement()?;
        let had_semicolon = cursor.eat_token(&Token::SemiColon);
        while cursor.eat_token(&Token::SemiColon) {}
        if had_semicolon && !cursor.is_at_end() {
            let error = Error::syntax("only one statement can be executed at a time").at(cursor.next_span());
            return Err(error.help("execute each on its own, or run INSERTs together in a statement set"));
        }
        Ok(statement)
    })
}

/// Parses a possibly qualified name, such as `` db.`my table` ``.
pub(crate) fn parse_name(text: &str) -> Result<Name> {
    parse_all(text, |cursor| cursor.name())
}

/// Parses an expression as a table's DDL has it, within the limits of a statement.
pub(crate) fn parse_written_expr(text: &str) -> Result<Arc<WrittenExpr>> {
    parse_all(text, |cursor| cursor.written_expr())
}

/// Parses a type as it is displayed, such as `DECIMAL(6, 2) NOT NULL`, within the limits of a statement.
pub fn parse_type(text: &str) -> Result<LogicalType> {
    parse_all(text, |cursor| expr::parse_displayed_type(&mut cursor.parser).map_err(expr::syntax_error))
}

fn parse_all<T>(sql: &str, parse: impl FnOnce(&mut Cursor<'_>) -> Result<T>) -> Result<T> {
    check_text(sql)?;
    let tokens = tokenize(&script::with_standard_comments(sql))?;
    let hints = Arc::new(Hints::collect(&tokens)?);
    let tokens = rewrite::rewrite(tokens);
    let diagnosis = diagnosis::diagnose(&tokens);
    let mut cursor = Cursor::new(expr::parser(pattern::rewrite(tokens)?), sql, hints);
    let parsed = parse(&mut cursor).and_then(|parsed| {
        if cursor.is_at_end() { Ok(parsed) } else { Err(cursor.unexpected(&["the end of the statement"])) }
    });
    parsed.map_err(|error| if error.kind() == ErrorKind::Syntax { diagnosis.unwrap_or(error) } else { error })
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn random_pieces_are_neither_past_a_limit_nor_a_crash() {
        let pieces = r"SELECT FROM VALUES CASE END PATTERN ROW AS CUBE U& _UTF8 UESCAPE '!' '\00e9' '!+01F600' '\D83D' '\é' ' ` ( ) [ ] < > , . + || 1 x 松 -- /* */";
        let pieces: Vec<_> = pieces.split(' ').chain([" ", " ", " ", "\n"]).collect();
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let sql: String =
                (0..rng.random_range(1..14)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            if let Err(error) = parse_statement(&sql) {
                assert!(matches!(error.kind(), ErrorKind::Syntax | ErrorKind::Unsupported), "{sql}: {error}");
            }
        }
    }
}
