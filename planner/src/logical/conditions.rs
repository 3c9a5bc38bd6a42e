//! Filters in the form in which a connector can pass them on.

use datafusion_common::ScalarValue;
use datafusion_expr::utils::{split_binary, split_conjunction};
use datafusion_expr::{BinaryExpr, Expr, Operator};
use tamias_runtime::connector::{Comparison, Condition};
use tamias_runtime::types::TypeKind;

use super::{Origin, ScanTable};
use crate::expr::constant;
use crate::expr::decimal::shape;
use crate::expr::operation::{Form, Operation};

/// Each comparison, with the one that holds when its sides are swapped, and the one that holds when it does not.
pub(crate) const COMPARISONS: [[Comparison; 3]; 6] = {
    use Comparison::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
    [
        [Equal, Equal, NotEqual],
        [NotEqual, NotEqual, Equal],
        [Less, Greater, GreaterOrEqual],
        [LessOrEqual, GreaterOrEqual, Greater],
        [Greater, Less, LessOrEqual],
        [GreaterOrEqual, LessOrEqual, Less],
    ]
};

impl ScanTable {
    /// A condition that holds for every row that `filter` keeps, if there is one that says anything.
    #[recursive::recursive]
    pub(crate) fn condition(&self, filter: &Expr) -> Option<Condition> {
        match filter {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
                let parts = split_conjunction(filter).into_iter().filter_map(|part| self.condition(part));
                Some(parts.collect::<Vec<_>>()).filter(|parts| !parts.is_empty()).map(Condition::And)
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
                let parts = split_binary(filter, Operator::Or).into_iter().map(|part| self.condition(part));
                parts.collect::<Option<_>>().map(Condition::Or)
            }
            Expr::InList(list) if !list.negated => {
                let values = list.list.iter().map(value).collect::<Option<Vec<_>>>()?;
                Some(Condition::In(self.subject(&list.expr)?, ScalarValue::iter_to_array(values).ok()?))
            }
            Expr::IsNull(subject) => self.subject(subject).map(Condition::IsNull),
            Expr::IsNotNull(subject) => self.subject(subject).map(Condition::IsNotNull),
            Expr::IsTrue(inner) => self.condition(inner),
            Expr::IsFalse(inner) | Expr::Not(inner) => self.comparison(inner, true),
            _ => self.comparison(filter, false),
        }
    }

    fn comparison(&self, test: &Expr, is_negated: bool) -> Option<Condition> {
        let truth = Expr::Literal(ScalarValue::Boolean(Some(true)), None);
        let (left, symbol, right) = match (test, Operation::of(test)) {
            (Expr::Column(_), _) => (test, "=".to_owned(), &truth),
            (Expr::BinaryExpr(BinaryExpr { left, op, right }), _) => {
                (&**left, op.to_string().replace("!=", "<>"), &**right)
            }
            // Among floats, a comparison and its opposite are both false of NaN.
            (_, Some((Operation { form: Form::Operator(symbol), .. }, [left, right]))) if !is_negated => {
                (left, (*symbol).to_owned(), right)
            }
            _ => return None,
        };
        let related = |wanted: &str| COMPARISONS.into_iter().find(|[known, ..]| known.symbol() == wanted);
        let [straight, swapped, _] = related(&symbol)?;
        let (column, comparison, other) = match self.subject(left) {
            Some(column) => (column, straight, right),
            None => (self.subject(right)?, swapped, left),
        };
        let comparison = if is_negated { related(comparison.symbol())?[2] } else { comparison };
        Some(Condition::Compare(column, comparison, value(other)?.to_array().ok()?))
    }

    /// The physical column that `expr` is, apart from casts that change no value.
    fn subject(&self, expr: &Expr) -> Option<String> {
        if let Some((Operation { form: Form::Cast(_), inputs, output, .. }, [inner])) = Operation::of(expr) {
            return if widens(&inputs[0], output) { self.subject(inner) } else { None };
        }
        match &self.columns[self.position(&expr.try_as_col()?.name)?].origin {
            Origin::Physical(path) if path.len() == 1 => Some(path[0].clone()),
            _ => None,
        }
    }
}

fn value(expr: &Expr) -> Option<ScalarValue> {
    constant(expr).ok().flatten().filter(|value| !value.is_null())
}

/// Whether a cast changes no value.
pub(crate) fn widens(from: &TypeKind, to: &TypeKind) -> bool {
    match (from, to) {
        (TypeKind::Float, TypeKind::Double) => true,
        (TypeKind::Timestamp(from), TypeKind::Timestamp(to))
        | (TypeKind::TimestampLtz(from), TypeKind::TimestampLtz(to)) => from <= to,
        (TypeKind::Char(from) | TypeKind::VarChar(from), TypeKind::VarChar(to)) => from <= to,
        // The digits of an integer type are more than it can always hold.
        (TypeKind::Decimal(..), to) if to.is_integer() => false,
        _ => shape(from).zip(shape(to)).is_some_and(|((digits, scale), (new_digits, new_scale))| {
            scale <= new_scale && digits - scale <= new_digits - new_scale
        }),
    }
}
