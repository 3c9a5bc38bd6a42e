//! A comparison between the two sides of a join, by which each side keeps its rows in order.
//!
//! Each row has a sort key: its operand as bytes, after a byte that is zero for NULL. For `<` and `<=` the bytes sort in descending
//! order. So whatever the comparison, the least right key is the one that the most left rows pass against.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{Float64Type, SchemaRef};
use datafusion_physical_expr::PhysicalExprRef;
use itertools::Itertools;

use crate::connector::Comparison;
use crate::data::columns::evaluate;
use crate::state::{ByteStrings, RowCodec, SortKeys};
use crate::{Result, record_batch};

/// The sort key of a row whose operand is NULL.
pub(super) const NULL_KEY: &[u8] = &[0];
/// What all other sort keys start with.
pub(super) const VALUE_KEYS: &[u8] = &[1];

/// A comparison that lets a join find the rows that a change bears on, without looking at the others. It changes no result.
#[derive(Debug, Clone)]
pub struct JoinComparison {
    /// The operands, over the columns of the left input and over those of the right. Several on each side are compared as rows,
    /// for equality. `DOUBLE`s may only be ordered or equated, and only for [`Truth::True`].
    pub operands: [Vec<PhysicalExprRef>; 2],
    /// How the left operand is compared with the right.
    pub comparison: Comparison,
    /// The outcome that lets a pair pass.
    pub truth: Truth,
    /// Where the comparison stands.
    pub role: ComparisonRole,
    /// Tells these operands from others. Saved rows are sorted anew when it has changed.
    pub name: String,
}

/// The outcome of a comparison that lets a pair pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Truth {
    /// It is true.
    True,
    /// It is true or NULL, as is asked for `NOT IN`.
    NotFalse,
    /// It is NULL.
    Unknown,
}

/// Where a [`JoinComparison`] stands in the query.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ComparisonRole {
    /// It is the whole condition of a semi, anti or mark join.
    Condition,
    /// The right side has one row for each key. The comparison is the whole condition of an inner join, or
    /// else the consumer of a left join without a condition drops the rows that fail it.
    Threshold {
        /// Whether the consumer reads the right side's columns for anything else.
        is_right_read: bool,
    },
}

/// A [`JoinComparison`] in terms of sort keys.
#[derive(Clone, Copy)]
pub(super) struct KeyTest {
    /// It is never [`Comparison::Less`] or [`Comparison::LessOrEqual`].
    pub(super) comparison: Comparison,
    pub(super) truth: Truth,
}

impl JoinComparison {
    pub(super) fn key_test(&self) -> KeyTest {
        let comparison = match self.comparison {
            Comparison::Less => Comparison::Greater,
            Comparison::LessOrEqual => Comparison::GreaterOrEqual,
            other => other,
        };
        KeyTest { comparison, truth: self.truth }
    }

    /// What gives the rows of one side their sort keys.
    pub(super) fn sort_keys(&self, side: usize, schema: &SchemaRef) -> Result<SortKeys> {
        let descending = self.key_test().comparison != self.comparison;
        let operands = self.operands[side].clone();
        let types: Vec<_> = operands.iter().map(|operand| operand.data_type(schema)).try_collect()?;
        let codec = RowCodec::sorted(types.into_iter().map(|ty| (ty, SortOptions::new(descending, true))))?;
        let schema = schema.clone();
        let of_rows = move |columns: &[ArrayRef], len: usize| {
            let rows = record_batch(schema.clone(), columns.to_vec(), len)?;
            let values: Vec<_> =
                operands.iter().map(|operand| evaluate(operand, &rows).map(orderable)).try_collect()?;
            let nulls = values.iter().fold(None, |nulls, column| {
                NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref())
            });
            let values = codec.encode(&values)?;
            let mut keys = ByteStrings::default();
            for row in 0..len {
                match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    true => keys.push(NULL_KEY),
                    false => keys.push_parts(&[VALUE_KEYS, values.get(row)]),
                }
            }
            Ok(keys)
        };
        let direction = if descending { "descending" } else { "ascending" };
        let name = format!("{} {direction} in {}", self.name, RowCodec::sorted_encoding());
        Ok(SortKeys { name, of_rows: Box::new(of_rows) })
    }
}

impl KeyTest {
    /// Whether the comparison of two sort keys is true.
    #[inline]
    pub(super) fn holds(self, left: &[u8], right: &[u8]) -> bool {
        let holds = match self.comparison {
            Comparison::Equal => left == right,
            Comparison::NotEqual => left != right,
            Comparison::Less | Comparison::Greater => left > right,
            Comparison::LessOrEqual | Comparison::GreaterOrEqual => left >= right,
        };
        holds && left != NULL_KEY && right != NULL_KEY
    }
}

/// Values whose bytes compare as SQL compares them. No order holds for NaN, as for NULL, and the two zeros are equal.
fn orderable(column: ArrayRef) -> ArrayRef {
    let Some(numbers) = column.as_primitive_opt::<Float64Type>() else { return column };
    Arc::new(numbers.unary_opt::<_, Float64Type>(|number| (!number.is_nan()).then_some(number + 0.0)))
}
