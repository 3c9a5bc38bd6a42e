//! `+`, `-`, `*`, `/` and `%` on numbers. Integers wrap, and a DECIMAL that overflows is NULL.

use arrow::array::AsArray;
use arrow::compute::kernels::numeric;
use arrow::datatypes::Decimal128Type;
use tamias_runtime::types::TypeKind;
use tamias_runtime::{Error, Result};

use super::coerce::common_kind;
use super::decimal::{self, Arithmetic};
use super::kernel::{Kernel, primitive_array};
use super::operation::Form;
use super::{ExprBinder, TypedExpr, constant};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arith {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arith {
    pub(super) fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        }
    }
}

/// Makes a kernel for whichever integer type `$kind` is, with `$int` standing for its Rust type.
macro_rules! for_integer {
    ($kind:expr, $int:ident => $kernel:expr) => {
        match $kind {
            TypeKind::TinyInt => {
                type $int = i8;
                $kernel
            }
            TypeKind::SmallInt => {
                type $int = i16;
                $kernel
            }
            TypeKind::Int => {
                type $int = i32;
                $kernel
            }
            _ => {
                type $int = i64;
                $kernel
            }
        }
    };
}
pub(crate) use for_integer;

impl ExprBinder<'_> {
    pub(crate) fn arithmetic(&self, op: Arith, left: TypedExpr, right: TypedExpr) -> Result<TypedExpr> {
        let (left, right) = match (&left.ty.kind, &right.ty.kind) {
            (TypeKind::Null, other) if other.is_numeric() => (self.convert(left, other)?, right),
            (other, TypeKind::Null) if other.is_numeric() => {
                let right = self.convert(right, other)?;
                (left, right)
            }
            _ => (left, right),
        };
        let a = left.ty.kind.clone();
        let b = right.ty.kind.clone();
        let common = if a.is_numeric() && b.is_numeric() { common_kind(&a, &b) } else { None };
        let Some(common) = common else {
            return self.temporal_arithmetic(op, left, right);
        };
        let divides = matches!(op, Arith::Divide | Arith::Remainder);
        let may_divide_by_zero = divides && !is_nonzero_constant(&right);
        if let (TypeKind::Decimal(..), Some(a), Some(b)) = (&common, decimal::shape(&a), decimal::shape(&b)) {
            let result = match op {
                Arith::Add | Arith::Subtract => decimal::sum_shape(a, b),
                Arith::Multiply => decimal::product_shape(a, b),
                Arith::Divide => decimal::quotient_shape(a, b),
                Arith::Remainder if a.1 == 0 && b.1 == 0 => b,
                Arith::Remainder => decimal::remainder_shape(a, b),
            };
            let divisor_kind = right.ty.kind.clone();
            let args = vec![
                self.convert(left, &TypeKind::Decimal(a.0, a.1))?,
                self.convert(right, &TypeKind::Decimal(b.0, b.1))?,
            ];
            let kernel =
                decimal_kernel(op, Arithmetic { left: a.1, right: b.1, result }).failing(may_divide_by_zero);
            let value = Form::Operator(op.symbol())
                .computed_by(kernel)
                .strict(args, TypeKind::Decimal(result.0, result.1))?;
            return if op == Arith::Remainder && result.1 == 0 {
                self.convert(value, &divisor_kind)
            } else {
                Ok(value)
            };
        }
        let kernel = match op {
            Arith::Divide | Arith::Remainder if common.is_integer() => {
                division_kernel(op, &common).failing(may_divide_by_zero)
            }
            _ => wrapping_kernel(op),
        };
        let args = vec![self.convert(left, &common)?, self.convert(right, &common)?];
        let value = Form::Operator(op.symbol()).computed_by(kernel).strict(args, common.clone())?;
        // A remainder is smaller than the divisor, and takes its type.
        if op == Arith::Remainder && common.is_integer() { self.convert(value, &b) } else { Ok(value) }
    }

    pub(super) fn negate(&self, operand: TypedExpr) -> Result<TypedExpr> {
        let kind = operand.ty.kind.clone();
        let kernel = match kind {
            TypeKind::IntervalYearMonth => Kernel::map(i32::wrapping_neg),
            TypeKind::IntervalDayTime => Kernel::map(i64::wrapping_neg),
            _ if kind.is_numeric() => Kernel::new(|batch| Ok(numeric::neg_wrapping(&batch.array(0)?)?)),
            _ => return Err(Error::invalid_query(format!("cannot negate a value of type {kind}"))),
        };
        Form::Operator("-").computed_by(kernel).strict(vec![operand], kind)
    }
}

fn is_nonzero_constant(divisor: &TypedExpr) -> bool {
    let zero = datafusion_common::ScalarValue::new_zero(&divisor.ty.to_arrow());
    matches!((constant(&divisor.expr), zero), (Ok(Some(value)), Ok(zero)) if value != zero)
}

/// Arrow's kernel, for two operands of one type.
pub(super) fn wrapping_kernel(op: Arith) -> Kernel {
    let kernel = match op {
        Arith::Add => numeric::add_wrapping,
        Arith::Subtract => numeric::sub_wrapping,
        Arith::Multiply => numeric::mul_wrapping,
        Arith::Divide => numeric::div,
        Arith::Remainder => numeric::rem,
    };
    Kernel::new(move |batch| match batch.args {
        [left, right] if !(left.is_constant && right.is_constant) => Ok(kernel(left, right)?),
        _ => Ok(kernel(&batch.array(0)?, &batch.array(1)?)?),
    })
}

/// Divides integers. Arrow's own kernel would fail where the smallest integer is divided by -1.
fn division_kernel(op: Arith, kind: &TypeKind) -> Kernel {
    for_integer!(kind, Int => match op {
        Arith::Divide => Kernel::map(|a: Int, b: Int| if b == 0 { Err(division_by_zero()) } else { Ok(a.wrapping_div(b)) }),
        _ => Kernel::map(|a: Int, b: Int| if b == 0 { Err(division_by_zero()) } else { Ok(a.wrapping_rem(b)) }),
    })
}

fn decimal_kernel(op: Arith, scales: Arithmetic) -> Kernel {
    let dividing = |divide: fn(Arithmetic, i128, i128) -> Option<i128>| {
        Kernel::map(
            move |a: i128, b: i128| if b == 0 { Err(division_by_zero()) } else { Ok(divide(scales, a, b)) },
        )
    };
    let exact = match op {
        Arith::Add => Kernel::map(move |a: i128, b: i128| scales.add(a, b)),
        Arith::Subtract => Kernel::map(move |a: i128, b: i128| scales.add(a, -b)),
        Arith::Multiply => Kernel::map(move |a: i128, b: i128| scales.multiply(a, b)),
        Arith::Divide => dividing(Arithmetic::divide),
        Arith::Remainder => dividing(Arithmetic::remainder),
    };
    let (precision, scale) = scales.result;
    let factor = |own: u8| i64::try_from(decimal::pow10(scale.checked_sub(own)?)).ok();
    let times = |a: i64, b: i64| i128::from(a) * i128::from(b);
    match (op, factor(scales.left), factor(scales.right)) {
        (Arith::Add | Arith::Subtract, Some(left), Some(right)) => {
            let right = if op == Arith::Add { right } else { -right };
            trying_64_bits(move |a, b| times(a, left) + times(b, right), precision, exact)
        }
        (Arith::Multiply, ..) if scales.left + scales.right == scale => {
            trying_64_bits(times, precision, exact)
        }
        _ => exact,
    }
}

/// Applies `quick` to a whole batch of decimals if all fit into 64 bits, and all results into `precision`. Or else runs `exact`.
fn trying_64_bits(
    quick: impl Fn(i64, i64) -> i128 + Send + Sync + 'static,
    precision: u8,
    exact: Kernel,
) -> Kernel {
    let limit = decimal::pow10(precision).unsigned_abs();
    Kernel::new(move |batch| {
        let [left, right] = [0, 1].map(|index| {
            let operand = &batch.args[index];
            (operand.array.as_primitive::<Decimal128Type>().values(), usize::from(!operand.is_constant))
        });
        let mut all_fit = true;
        let mut values = vec![0; batch.rows];
        for (row, value) in values.iter_mut().enumerate() {
            let [a, b] = [left.0[row * left.1], right.0[row * right.1]];
            *value = quick(a as i64, b as i64);
            all_fit &=
                (i128::from(a as i64) == a) & (i128::from(b as i64) == b) & (value.unsigned_abs() < limit);
        }
        if all_fit { primitive_array(batch.output, values, batch.nulls()) } else { exact.run(batch) }
    })
}

#[cold]
pub(super) fn division_by_zero() -> Error {
    Error::bad_data("division by zero").help("to get NULL instead, divide by NULLIF(divisor, 0)")
}
