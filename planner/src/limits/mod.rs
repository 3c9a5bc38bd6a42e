//! The limits on a statement, which `docs/limits.md` lists.
//!
//! Trees are parsed, bound, optimised and dropped by recursion, and a view or a `WITH` query is copied to each place
//! that reads it. So each limit is checked before the work that it bounds: by the parser on the text before it parses, and
//! [`Budget`] and [`check_types`] while binding, as plans and types can grow by stages that are each small.

mod budget;
mod types;

pub(crate) use budget::{Budget, QueryCount, Shape, check_stack};
use tamias_runtime::{Error, ErrorKind, Result};
pub(crate) use types::check_types;

/// The most that there may be of something.
pub(crate) struct Limit {
    pub(crate) max: usize,
    subject: &'static str,
    unit: &'static str,
    help: &'static str,
}

const STAGE_IN_TABLE: &str = "write a part of it to a table, and read that in another statement";

/// The size of a statement's text. Its tokens and its tree take up to some hundred times as much memory.
pub(crate) const STATEMENT_MEBIBYTES: Limit = Limit {
    max: 8,
    subject: "the statement",
    unit: "MiB",
    help: "split it, or put its data into a file and read that as a table",
};

/// Chains of `AND`, `OR` and `||` are balanced, and those of `+` and `-` flat, so they hardly count.
pub(crate) const EXPRESSION_DEPTH: Limit = Limit {
    max: 400,
    subject: "the expression",
    unit: "levels of nesting",
    help: "compute its inner parts in a subquery",
};

/// How many terms of a long sum count as one level.
pub(crate) const TERMS_PER_LEVEL: usize = 256;

/// The size of an expression whose rewriting repeats an operand in several places. Nested repetitions multiply.
pub(crate) const REPEATED_OPERATIONS: Limit = Limit { max: 200_000, unit: "operations", ..EXPRESSION_DEPTH };

/// How deeply subqueries and views may nest.
pub(crate) const QUERY_DEPTH: Limit =
    Limit { max: 250, subject: "the query", unit: "levels of subqueries and views", help: STAGE_IN_TABLE };

/// How deeply brackets may nest, whatever they enclose. It leaves room for the deepest expression in the deepest query.
pub(crate) const BRACKET_DEPTH: Limit = Limit {
    max: 1_000,
    subject: "the statement",
    unit: "levels of parentheses",
    help: "move inner parts into views or WITH clauses",
};

/// The queries and joins of one statement. A view counts each time that it is read.
pub(crate) const QUERIES: Limit = Limit {
    max: 5_000,
    subject: "the statement",
    unit: "queries and joins",
    help: "split it, or write its constant rows as one VALUES",
};

/// The tables of one `FROM`. Each join carries the columns of all tables before it.
pub(crate) const JOINED_TABLES: Limit =
    Limit { max: 500, subject: "FROM", unit: "tables", help: STAGE_IN_TABLE };

/// Operators that feed each other, and the nesting of what they compute, as the optimizer may merge that.
pub(crate) const PLAN_DEPTH: Limit =
    Limit { max: 2_000, subject: "the plan", unit: "consecutive steps", help: STAGE_IN_TABLE };

/// The operators of a plan, with each view and `WITH` query counted at each place that reads it.
pub(crate) const PLAN_OPERATORS: Limit = Limit { max: 50_000, unit: "operators", ..PLAN_DEPTH };

/// The columns and expression nodes of all operators, with views counted as for [`PLAN_OPERATORS`].
pub(crate) const PLAN_OPERATIONS: Limit =
    Limit { max: 2_000_000, unit: "columns and operations", ..PLAN_DEPTH };

/// DataFusion finds a column by a linear search, so planning takes time in the square of this.
pub(crate) const COLUMNS: Limit = Limit {
    max: 10_000,
    subject: "the row",
    unit: "columns and fields",
    help: "leave out those that are not needed, or hold them in a MAP or an ARRAY",
};

/// How many arrays, maps and rows may enclose a value.
pub(crate) const TYPE_DEPTH: Limit = Limit {
    max: 64,
    subject: "the type",
    unit: "levels of nesting",
    help: "hold its inner parts as JSON text",
};

/// The length of a `PATTERN` in `MATCH_RECOGNIZE`, whose alternatives and quantifiers nest without parentheses.
pub(crate) const PATTERN_TOKENS: Limit = Limit {
    max: 1_000,
    subject: "the PATTERN",
    unit: "variables and signs",
    help: "repeat a variable with {n}",
};

/// Each row is aggregated once for each set.
pub(crate) const GROUPING_SETS: Limit = Limit {
    max: 4_096,
    subject: "GROUP BY",
    unit: "grouping sets",
    help: "list the sets that are needed in GROUPING SETS",
};

/// How many hopping or cumulating windows one row may belong to.
pub(crate) const WINDOW_OVERLAP: Limit =
    Limit { max: 1_000_000, subject: "the window", unit: "windows for one row", help: "take a longer step" };

/// The size of a string that a function builds.
pub(crate) const STRING_MEBIBYTES: Limit =
    Limit { max: 256, subject: "the string", unit: "MiB", help: "keep its parts in separate rows" };

impl Limit {
    /// Fails if `count` is past the limit.
    pub(crate) fn check(&self, count: usize) -> Result<()> {
        if count <= self.max { Ok(()) } else { Err(self.exceeded()) }
    }

    #[cold]
    pub(crate) fn exceeded(&self) -> Error {
        let Self { max, subject, unit, help } = self;
        Error::new(ErrorKind::LimitExceeded, format!("{subject} is past the limit of {max} {unit}"))
            .help(*help)
    }
}

/// Runs `work` on a stack that is deep enough for any statement within the limits, even in a debug build.
///
/// Derived `Clone`, `Hash`, `Eq` and `Drop` recurse with no check of their own. The stack is only address space
/// until it is used.
pub(crate) fn on_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    const NEEDED: usize = 128 << 20;
    stacker::maybe_grow(NEEDED, NEEDED + (1 << 20), work)
}
