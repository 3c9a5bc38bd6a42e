//! Spells the query forms that sqlparser lacks in tokens that it knows. Each keeps its place in the text.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::cursor::is_word;

pub(super) fn rewrite(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let tokens: Vec<_> =
        tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).collect();
    let (mut rewritten, mut depth, mut is_in_insert) = (Vec::with_capacity(tokens.len()), 0_i32, false);
    for (index, token) in tokens.iter().enumerate() {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        is_in_insert |= is_word(&token.token, "INSERT");
        let is_table_name = is_word(&token.token, "TABLE")
            && matches!(tokens.get(index + 1).map(|next| &next.token), Some(Token::Word(_)));
        if is_table_name && ((is_in_insert && depth == 0) || starts_query(&tokens[..index])) {
            let select_all = [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")];
            rewritten.extend(select_all.map(|word| TokenWithSpan::new(word, token.span)));
        } else {
            rewritten.push(token.clone());
        }
    }
    rewritten
}

/// Whether a `TABLE t` after these tokens is a whole query, rather than DDL or a function's argument.
fn starts_query(before: &[TokenWithSpan]) -> bool {
    let leads = [
        "AS",
        "UNION",
        "INTERSECT",
        "EXCEPT",
        "ALL",
        "DISTINCT",
        "EXPLAIN",
        "FOR",
        "FROM",
        "JOIN",
        "IN",
        "EXISTS",
    ];
    let last = before.iter().rev().find(|token| token.token != Token::LParen);
    last.is_none_or(|token| leads.iter().any(|word| is_word(&token.token, word)))
}
