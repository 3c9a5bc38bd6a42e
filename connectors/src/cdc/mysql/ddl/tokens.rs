//! The tokens of a statement, and the steps over them that all statements need.

use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::cdc::database::TableId;

/// The tokens of `sql` without comments, and whether they reach its end.
pub(super) fn tokenize(sql: &str) -> (Vec<Token>, bool) {
    let mut tokens = Vec::new();
    // The text of a comment for MariaDB is part of the statement, as that of one for MySQL is.
    let sql = sql.replace("/*M!", "/*!");
    let is_whole =
        Tokenizer::new(&MySqlDialect {}, &sql).tokenize_with_location_into_buf(&mut tokens).is_ok();
    let tokens = tokens.into_iter().map(|token| token.token);
    (tokens.filter(|token| !matches!(token, Token::Whitespace(_) | Token::SemiColon)).collect(), is_whole)
}

/// The tokens that are yet to be read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub(super) &'a [Token]);

impl<'a> Cursor<'a> {
    pub(super) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Takes the keywords in `phrase` if they all come next.
    pub(super) fn eat(&mut self, phrase: &str) -> bool {
        let mut rest = self.0.iter();
        let is_there = phrase.split(' ').all(|keyword| {
            matches!(rest.next(), Some(Token::Word(word)) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
        });
        if is_there {
            self.0 = rest.as_slice();
        }
        is_there
    }

    pub(super) fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub(super) fn starts_with_any(mut self, phrases: &[&str]) -> bool {
        self.eat_any(phrases)
    }

    pub(super) fn eat_token(&mut self, token: &Token) -> bool {
        let is_there = self.0.first() == Some(token);
        if is_there {
            self.0 = &self.0[1..];
        }
        is_there
    }

    /// Takes a name, or a string where that stands for one.
    pub(super) fn name(&mut self) -> Option<String> {
        let (first, rest) = self.0.split_first()?;
        let name = match first {
            Token::Word(word) => word.value.clone(),
            Token::DoubleQuotedString(text)
            | Token::SingleQuotedString(text)
            | Token::NationalStringLiteral(text) => text.clone(),
            _ => return None,
        };
        self.0 = rest;
        Some(name)
    }

    /// Takes the name of a table, which is in `database` unless it says otherwise.
    pub(super) fn table(&mut self, database: &str) -> Option<TableId> {
        let first = self.name()?;
        Some(match self.eat_token(&Token::Period) {
            true => TableId { schema: first, name: self.name()? },
            false => TableId { schema: database.to_owned(), name: first },
        })
    }

    /// Takes what is in the parentheses that come next.
    pub(super) fn group(&mut self) -> Option<Self> {
        let mut depth = 0_usize;
        for (index, token) in self.0.iter().enumerate() {
            match token {
                Token::LParen => depth += 1,
                _ if depth == 0 => return None,
                Token::RParen if depth == 1 => {
                    let inner = Self(&self.0[1..index]);
                    self.0 = &self.0[index + 1..];
                    return Some(inner);
                }
                Token::RParen => depth -= 1,
                _ => {}
            }
        }
        None
    }

    /// Passes one token, or all that is in parentheses.
    pub(super) fn skip(&mut self) {
        match self.0.first() {
            Some(Token::LParen) if self.group().is_none() => self.0 = &[],
            Some(Token::LParen) | None => {}
            Some(_) => self.0 = &self.0[1..],
        }
    }

    /// The parts between the commas that are in no parentheses.
    pub(super) fn parts(mut self) -> Vec<Self> {
        let mut parts = Vec::new();
        while !self.is_empty() {
            let start = self.0;
            while self.0.first().is_some_and(|token| *token != Token::Comma) {
                self.skip();
            }
            parts.push(Self(&start[..start.len() - self.0.len()]));
            self.skip();
        }
        parts
    }

    /// Takes `CHARACTER SET name` or `COLLATE name`, and gives the character set that it stands for.
    pub(super) fn charset(&mut self) -> Option<String> {
        if !self.eat_any(&["CHARACTER SET", "CHAR SET", "CHARSET", "COLLATE"]) {
            return None;
        }
        self.eat_token(&Token::Eq);
        // The name of a collation starts with that of its character set, but for MariaDB's that suit any.
        let name = self.name()?.to_lowercase();
        name.split('_').next().filter(|charset| *charset != "uca1400").map(str::to_owned)
    }

    /// The character set that is named among the rest, outside parentheses.
    pub(super) fn find_charset(mut self) -> Option<String> {
        while !self.is_empty() {
            let before = self.0.len();
            match self.charset() {
                Some(charset) => return Some(charset),
                None if self.0.len() == before => self.skip(),
                None => {}
            }
        }
        None
    }
}
