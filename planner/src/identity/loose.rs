//! The words of loose digests, which stay the same when a type is widened or `CAST` becomes `TRY_CAST`.
//!
//! A loose digest stands for a value, whatever type holds it. So it leaves a type out only where that does not change the value:
//! `a + b` is the same for any exact numbers, but `a / b` depends on the scale of its result.

use arrow::datatypes::DataType;
use datafusion_expr::Expr;
use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::internal::aggregates::{AggregateFunction, AggregateSpec};
use tamias_runtime::internal::graph::digest;
use tamias_runtime::types::TypeKind;

use super::expressions::{listed, print};
use super::words::{type_kind, type_of_column};
use crate::expr::operation::{Form, Operation};
use crate::logical::widens;

/// Which of a term's two digests is being made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strictness {
    Exact,
    Loose,
}

impl Strictness {
    /// The word for the type of a table's column. The old row of a change, read as a `DOUBLE`, is not the `FLOAT` that was kept.
    pub(super) fn column_type(self, data_type: &DataType, is_updating: bool) -> Result<String> {
        Ok(match TypeKind::from_arrow(data_type).filter(|_| self == Self::Loose) {
            Some(TypeKind::Float | TypeKind::Double) if !is_updating => "approximate".to_owned(),
            Some(kind) if kind.is_integer() || matches!(kind, TypeKind::Decimal(..)) => "exact".to_owned(),
            Some(TypeKind::Timestamp(_)) => "timestamp".to_owned(),
            Some(TypeKind::TimestampLtz(_)) => "instant".to_owned(),
            _ => type_of_column(data_type)?,
        })
    }

    /// The word for the type of an aggregate's result.
    pub(super) fn result_type(self, spec: &AggregateSpec) -> Result<String> {
        use AggregateFunction::{Avg, FirstValue, Lag, LastValue, Max, Min, SingleValue, Sum};
        match (self, &spec.function) {
            (Self::Loose, Sum | Min | Max | FirstValue | LastValue | SingleValue | Lag(_)) => {
                Ok(String::new())
            }
            (Self::Loose, Avg) => rounding(&spec.result.kind),
            _ => type_of_column(&spec.result.to_arrow()),
        }
    }
}

/// The loose digest of one node of an expression, whose operands have become columns that are named by theirs.
pub(super) fn node(node: &Expr) -> Result<String> {
    if let Expr::Literal(value, _) = node {
        let text = print(node)?;
        let has_digits =
            value.data_type().is_numeric() || matches!(value.data_type(), DataType::Timestamp(..));
        let is_padded = has_digits && text.contains('.') && !text.contains('E');
        let digits = text.trim_end_matches('\'');
        return Ok(digest([if is_padded {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        }]));
    }
    let Some((Operation { form, inputs, output, .. }, args)) = Operation::of(node) else {
        return Ok(digest([print(node)?]));
    };
    let roundings =
        |kinds: &[TypeKind]| kinds.iter().map(rounding).process_results(|mut words| words.join(", "));
    let is_float = matches!(output, TypeKind::Float | TypeKind::Double);
    Ok(match form {
        Form::Cast(_) if widens(&inputs[0], output) => listed(args, print)?,
        Form::Cast(_) => {
            let spelling =
                if output.is_string() && !inputs[0].is_string() { roundings(inputs)? } else { String::new() };
            digest(["CAST", &listed(args, print)?, &spelling, &rounding(output)?])
        }
        Form::Call { .. } => {
            // A function of strings does not look at the length that their type allows.
            let others = inputs.iter().chain([output]).filter(|kind| !matches!(kind, TypeKind::VarChar(_)));
            digest([print(node)?, roundings(&others.cloned().collect_vec())?])
        }
        _ if is_float || *form == Form::Operator("/") => digest([print(node)?, rounding(output)?]),
        _ => digest([print(node)?]),
    })
}

/// The same word for the types that round and spell values alike.
fn rounding(kind: &TypeKind) -> Result<String> {
    match kind {
        _ if kind.is_integer() => Ok("integer".to_owned()),
        TypeKind::Decimal(_, scale) => Ok(format!("scale {scale}")),
        other => type_kind(other),
    }
}
