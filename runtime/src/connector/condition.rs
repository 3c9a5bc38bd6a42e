//! Conditions of a query that a source may use to leave rows out.

use arrow::array::ArrayRef;

/// A condition on a table's physical columns.
///
/// Constants are not NULL. They have the column's type, or another of its family: any exact number for an exact number,
/// `DOUBLE` for `FLOAT`, a timestamp of any precision for a timestamp.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Condition {
    /// The column compares so with the array's one value.
    Compare(String, Comparison, ArrayRef),
    /// The column equals one of the array's values.
    In(String, ArrayRef),
    /// The column is NULL.
    IsNull(String),
    /// The column is not NULL.
    IsNotNull(String),
    /// All of them hold.
    And(Vec<Condition>),
    /// One of them holds.
    Or(Vec<Condition>),
}

/// How a column compares with a constant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Comparison {
    /// `=`
    Equal,
    /// `<>`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

impl Comparison {
    /// The operator in SQL.
    pub const fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }
}
