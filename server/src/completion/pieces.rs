//! SQL as it is being typed: cut into pieces that cover all of it, however unfinished.

const KEYWORDS: &str = "\
    ADD ALL ALTER AND ARRAY AS ASC BEGIN BETWEEN BIGINT BINARY BOOLEAN BY BYTES CASE CAST CATALOG CATALOGS CHAR CLEAR COLUMNS \
    COMMENT CONSTRAINT CREATE CROSS CUBE CUMULATE CURRENT DATABASE DATABASES DATE DAY DECIMAL DEFINE DESC DESCRIBE DESCRIPTOR \
    DISTINCT DOUBLE DRAIN DROP ELSE END ENFORCED EXCEPT EXCLUDING EXECUTE EXISTS EXIT EXPLAIN FALSE FETCH FILTER FLOAT FOR FROM \
    FULL FUNCTION FUNCTIONS GROUP GROUPING HAVING HELP HOP HOUR IF IN INCLUDING INNER INSERT INT INTERSECT INTERVAL INTO IS JOB JOBS \
    JOIN KEY LATERAL LEFT LIKE LIMIT MAP MATCH_RECOGNIZE MEASURES METADATA MINUTE MONTH MULTISET NOT NULL OF OFFSET ON OPTIONS OR \
    ORDER OUTER OVER OVERWRITE PARTITION PARTITIONED PATTERN PRECEDING PRIMARY QUALIFY QUIT RANGE RENAME REPLACE RESET RIGHT \
    ROLLUP ROW ROWS SAVEPOINT SECOND SELECT SESSION SET SETS SHOW SMALLINT STATEMENT STOP STRING SYSTEM_TIME TABLE TABLES \
    TEMPORARY THEN TIME TIMESTAMP TIMESTAMP_LTZ TINYINT TO TRUE TRY_CAST TUMBLE UNBOUNDED UNION UNNEST USE USING VALUES \
    VARBINARY VARCHAR VIEW VIEWS VIRTUAL WATERMARK WHEN WHERE WINDOW WITH WITHIN YEAR";

/// What a [`Piece`] is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, or a name without backticks.
    Word,
    /// A number.
    Number,
    /// A name in backticks.
    Name,
    /// A string.
    Text,
    /// A comment or a hint.
    Comment,
    /// White space.
    Space,
    /// Any other character.
    Symbol,
}

/// A stretch of SQL.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    /// What it is.
    pub kind: Kind,
    /// The offset of its first byte.
    pub start: usize,
    /// Its text.
    pub text: &'a str,
}

pub(super) fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.split_whitespace()
}

/// Whether `word` is a keyword, in any case.
pub fn is_keyword(word: &str) -> bool {
    keywords().any(|keyword| keyword.eq_ignore_ascii_case(word))
}

pub(super) fn is_of_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The pieces of `sql`. What is never closed runs to the end.
pub fn pieces(sql: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = &sql[start..];
        let through = |opening: usize, closing: &str| {
            rest[opening..].find(closing).map(|at| opening + at + closing.len())
        };
        let (kind, end) = match rest.chars().next()? {
            '\'' => (Kind::Text, through(1, "'")),
            '`' => (Kind::Name, through(1, "`")),
            '-' | '/' if rest.starts_with("--") || rest.starts_with("//") => (Kind::Comment, rest.find('\n')),
            '/' if rest.starts_with("/*") => (Kind::Comment, through(2, "*/")),
            '0'..='9' => (Kind::Number, rest.find(|c| !is_of_word(c) && c != '.')),
            c if is_of_word(c) => (Kind::Word, rest.find(|c| !is_of_word(c))),
            c if c.is_whitespace() => (Kind::Space, rest.find(|c: char| !c.is_whitespace())),
            c => (Kind::Symbol, Some(c.len_utf8())),
        };
        let piece = Piece { kind, start, text: &rest[..end.unwrap_or(rest.len())] };
        start += piece.text.len();
        Some(piece)
    })
}

/// The pieces of `sql` that are neither white space nor comments.
pub(crate) fn significant(sql: &str) -> impl Iterator<Item = Piece<'_>> {
    pieces(sql).filter(|piece| !matches!(piece.kind, Kind::Space | Kind::Comment))
}
