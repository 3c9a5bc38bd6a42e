//! The limits that keep a syntax tree shallow. sqlparser builds some chains in a loop, where its own limit on
//! recursion does not see them.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};
use tamias_runtime::Result;

use super::{BRACKET_DEPTH, PATTERN_TOKENS, QUERIES, QUERY_DEPTH};
use crate::parser::expr::to_span;

/// Checks a statement's tokens, which are without white space.
pub(crate) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    let keyword = |index: usize| match tokens.get(index).map(|at| &at.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    };
    // For each open bracket, how many queries enclose what follows it.
    let mut open: Vec<usize> = Vec::new();
    // The index of the parenthesis after PATTERN, and the number of brackets around it.
    let mut pattern = None;
    let (mut selects, mut links) = (0, 0);
    for (index, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        match token {
            Token::LParen | Token::LBracket => {
                if index > 0 && keyword(index - 1) == Keyword::PATTERN {
                    pattern.get_or_insert((index, open.len()));
                }
                let is_query = matches!(keyword(index + 1), Keyword::SELECT | Keyword::WITH);
                open.push(open.last().unwrap_or(&0) + usize::from(is_query));
            }
            Token::RParen | Token::RBracket => {
                open.pop();
                pattern.take_if(|(_, around)| *around == open.len());
            }
            Token::Word(word) if word.keyword == Keyword::SELECT => selects += 1,
            Token::Word(word) => links += usize::from(adds_query_or_join(word.keyword)),
            _ => {}
        }
        QUERY_DEPTH
            .check(open.last().copied().unwrap_or(0))
            .and_then(|()| BRACKET_DEPTH.check(open.len()))
            .and_then(|()| QUERIES.check(links.max(selects)))
            .and_then(|()| PATTERN_TOKENS.check(pattern.map_or(0, |(start, _)| index - start)))
            .map_err(|error| error.at(to_span(*span)))?;
    }
    Ok(())
}

fn adds_query_or_join(keyword: Keyword) -> bool {
    use Keyword as K;
    matches!(
        keyword,
        K::INSERT
            | K::UNION
            | K::INTERSECT
            | K::EXCEPT
            | K::MINUS
            | K::JOIN
            | K::PIVOT
            | K::UNPIVOT
            | K::MATCH_RECOGNIZE
    )
}
