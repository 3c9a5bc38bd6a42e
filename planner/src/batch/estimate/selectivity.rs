//! The share of some rows that a condition keeps.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::{BinaryExpr, Expr, Operator};

use super::{Estimate, label_of};
use crate::expr::constant;

/// The share that equals a constant, unless the column's range shows how many values it has.
const EQUAL: f64 = 0.1;

/// The share that meets a condition of which nothing is known.
const UNKNOWN: f64 = 0.25;

pub(super) fn selectivity(rows: &Estimate, condition: &Expr) -> f64 {
    Filtered { rows, ranges: HashMap::new() }.share(condition)
}

/// Some rows, after the conditions so far.
struct Filtered<'a> {
    rows: &'a Estimate,
    /// What those have left of the ranges of columns, so that both ends of a `BETWEEN` count together.
    ranges: HashMap<&'a str, [f64; 2]>,
}

impl<'a> Filtered<'a> {
    #[recursive::recursive]
    fn share(&mut self, condition: &'a Expr) -> f64 {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                self.share(left) * self.share(right)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                1.0 - (1.0 - selectivity(self.rows, left)) * (1.0 - selectivity(self.rows, right))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if !right.any_column_refs() => {
                self.compared(left, *op, right)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if !left.any_column_refs() => {
                op.swap().map_or(UNKNOWN, |op| self.compared(right, op, left))
            }
            Expr::InList(list) => {
                let share = (self.equal(&list.expr) * list.list.len() as f64).min(1.0 - EQUAL);
                if list.negated { 1.0 - share } else { share }
            }
            Expr::IsTrue(inner) => self.share(inner),
            Expr::Not(inner) | Expr::IsNotTrue(inner) | Expr::IsFalse(inner) => {
                1.0 - selectivity(self.rows, inner)
            }
            Expr::IsNull(_) => EQUAL,
            Expr::IsNotNull(_) => 1.0 - EQUAL,
            _ => UNKNOWN,
        }
    }

    fn equal(&self, subject: &Expr) -> f64 {
        let values = self.rows.values(subject);
        let is_counted = values.range.is_some() || values.distinct < 1.0 / EQUAL;
        if is_counted { 1.0 / values.distinct } else { EQUAL }
    }

    /// The share in which `subject` compares so with a `bound` that reads no column.
    fn compared(&mut self, subject: &'a Expr, op: Operator, bound: &Expr) -> f64 {
        match op {
            Operator::Eq => self.equal(subject),
            Operator::NotEq => 1.0 - self.equal(subject),
            Operator::Lt | Operator::LtEq => self.narrow(subject, bound, |[least, _], bound| [least, bound]),
            Operator::Gt | Operator::GtEq => {
                self.narrow(subject, bound, |[_, greatest], bound| [bound, greatest])
            }
            _ => UNKNOWN,
        }
    }

    /// Replaces the range of `subject` with what `cut` leaves of it, and returns the share of that.
    fn narrow(&mut self, subject: &'a Expr, bound: &Expr, cut: fn([f64; 2], f64) -> [f64; 2]) -> f64 {
        let (Some(label), Some(range), Some(bound)) =
            (label_of(subject), self.rows.values(subject).range, number(bound))
        else {
            return UNKNOWN;
        };
        let range = self.ranges.entry(label).or_insert(range);
        let before = *range;
        *range = cut(before, bound.max(before[0]).min(before[1]));
        let share = (range[1] - range[0]) / (before[1] - before[0]);
        if share.is_nan() { 1.0 } else { share }
    }
}

/// The value of a constant, in the form of [`Statistics::ranges`](tamias_runtime::connector::Statistics::ranges).
fn number(expr: &Expr) -> Option<f64> {
    match constant(expr).ok()?? {
        ScalarValue::Date32(days) => days.map(f64::from),
        value => match value.cast_to(&DataType::Float64).ok()? {
            ScalarValue::Float64(number) => number,
            _ => None,
        },
    }
}
