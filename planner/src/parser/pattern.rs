//! Spells the parts of `MATCH_RECOGNIZE` that sqlparser lacks in tokens that it knows.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::cursor::is_word;

/// The variable whose definition stands for `WITHIN interval`.
pub(crate) const PATTERN_WITHIN: &str = "$WITHIN";
/// The table function that stands for a subquery before `MATCH_RECOGNIZE`.
pub(crate) const DERIVED_TABLE: &str = "$QUERY";

pub(super) fn rewrite(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let (mut rewritten, mut is_after_within) = (Vec::<TokenWithSpan>::with_capacity(tokens.len()), false);
    for (index, current) in tokens.iter().enumerate() {
        let is_at = |offset: isize, word: &str| {
            index
                .checked_add_signed(offset)
                .and_then(|at| tokens.get(at))
                .is_some_and(|at| is_word(&at.token, word))
        };
        let spelled = |token: Token| TokenWithSpan::new(token, current.span);
        if is_at(0, "MATCH_RECOGNIZE")
            && let Some(open) = opening_of_last(&rewritten)
        {
            rewritten
                .splice(open..open, [Token::make_word(DERIVED_TABLE, Some('`')), Token::LParen].map(spelled));
            rewritten.push(spelled(Token::RParen));
        }
        if is_at(0, "WITHIN") && is_at(1, "INTERVAL") {
            rewritten.extend(
                [
                    Token::make_keyword("DEFINE"),
                    Token::make_word(PATTERN_WITHIN, Some('`')),
                    Token::make_keyword("AS"),
                ]
                .map(spelled),
            );
            is_after_within = true;
        } else if is_at(0, "DEFINE") && std::mem::take(&mut is_after_within) {
            rewritten.push(spelled(Token::Comma));
        } else {
            rewritten.push(current.clone());
        }
        if is_at(-2, "MATCH")
            && is_at(-1, "SKIP")
            && is_at(0, "TO")
            && !["NEXT", "FIRST", "LAST"].iter().any(|word| is_at(1, word))
        {
            rewritten.push(spelled(Token::make_keyword("LAST")));
        }
    }
    rewritten
}

/// Where the parenthesised subquery that `tokens` end in begins, if they end in one.
fn opening_of_last(tokens: &[TokenWithSpan]) -> Option<usize> {
    let mut depth = 0;
    let open = tokens.iter().rposition(|at| {
        depth += i32::from(at.token == Token::RParen) - i32::from(at.token == Token::LParen);
        depth <= 0
    })?;
    let is_query =
        |at: &TokenWithSpan| ["SELECT", "WITH", "VALUES"].iter().any(|word| is_word(&at.token, word));
    (tokens[open].token == Token::LParen && tokens.get(open + 1).is_some_and(is_query)).then_some(open)
}
