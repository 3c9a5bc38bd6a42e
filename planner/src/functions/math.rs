//! Functions of numbers, other than rounding.

use std::f64::consts::{E, LN_2, PI};

use datafusion_common::ScalarValue;
use tamias_runtime::Result;
use tamias_runtime::types::TypeKind;

use super::registry::{Call, Registry};
use crate::expr::arithmetic::{Arith, for_integer};
use crate::expr::kernel::Kernel;
use crate::expr::{TypedExpr, decimal};

/// The functions from one DOUBLE to another: the signature, the code, the description and an example.
type Real = (&'static str, fn(f64) -> f64, &'static str, [&'static str; 2]);

const REALS: &[Real] = &[
    ("SQRT(x DOUBLE) -> DOUBLE", square_root, "The square root; NaN below zero.", ["SQRT(2.25)", "1.5"]),
    ("EXP(x DOUBLE) -> DOUBLE", f64::exp, "e to the power of `x`.", ["EXP(0)", "1.0"]),
    ("LN(x DOUBLE) -> DOUBLE", f64::ln, "The natural logarithm.", ["LN(0)", "-Infinity"]),
    ("LOG(x DOUBLE) -> DOUBLE", f64::ln, "The same as LN.", ["LOG(E())", "1.0"]),
    ("LOG2(x DOUBLE) -> DOUBLE", |x| x.ln() / LN_2, "The logarithm to base 2.", ["LOG2(1024)", "10.0"]),
    ("LOG10(x DOUBLE) -> DOUBLE", f64::log10, "The logarithm to base 10.", ["LOG10(1000)", "3.0"]),
    ("SIN(x DOUBLE) -> DOUBLE", f64::sin, "The sine of radians.", ["SIN(PI / 2)", "1.0"]),
    ("COS(x DOUBLE) -> DOUBLE", f64::cos, "The cosine.", ["COS(PI)", "-1.0"]),
    ("TAN(x DOUBLE) -> DOUBLE", f64::tan, "The tangent.", ["TAN(0)", "0.0"]),
    ("COT(x DOUBLE) -> DOUBLE", |x| 1.0 / x.tan(), "The cotangent.", ["COT(0)", "Infinity"]),
    ("ASIN(x DOUBLE) -> DOUBLE", f64::asin, "The arc sine.", ["ASIN(1) = PI / 2", "TRUE"]),
    ("ACOS(x DOUBLE) -> DOUBLE", f64::acos, "The arc cosine.", ["ACOS(2)", "NaN"]),
    ("ATAN(x DOUBLE) -> DOUBLE", f64::atan, "The arc tangent.", ["ATAN(1) = PI / 4", "TRUE"]),
    ("SINH(x DOUBLE) -> DOUBLE", f64::sinh, "The hyperbolic sine.", ["SINH(0)", "0.0"]),
    ("COSH(x DOUBLE) -> DOUBLE", f64::cosh, "The hyperbolic cosine.", ["COSH(0)", "1.0"]),
    ("TANH(x DOUBLE) -> DOUBLE", f64::tanh, "The hyperbolic tangent.", ["TANH(100)", "1.0"]),
    ("DEGREES(x DOUBLE) -> DOUBLE", f64::to_degrees, "Radians in degrees.", ["DEGREES(PI)", "180.0"]),
    ("RADIANS(x DOUBLE) -> DOUBLE", f64::to_radians, "Degrees in radians.", ["RADIANS(180) = PI", "TRUE"]),
];

pub(super) fn register(functions: &mut Registry) {
    functions
        .generic("ABS(x NUMERIC) -> the type of x", magnitude)
        .doc("The magnitude. The smallest integer of a type stays as it is.")
        .example("ABS(-1.50)", "1.50");
    functions.generic("SIGN(x NUMERIC) -> the type of x", sign).doc("-1, 0 or 1.").example("SIGN(-7)", "-1");
    functions
        .generic("MOD(x NUMERIC, divisor NUMERIC) -> the type of divisor", |mut call| {
            call.binder.arithmetic(Arith::Remainder, call.args.remove(0), call.args.remove(0))
        })
        .doc("`x % divisor`: the remainder, with the sign of `x`.")
        .example("MOD(-7, 3)", "-1");
    functions
        .scalar("POWER(x DOUBLE, exponent DOUBLE) -> DOUBLE", power)
        .doc("`x` to the power of `exponent`.")
        .example("POWER(2, -2)", "0.25");
    for &(signature, function, doc, [sql, value]) in REALS {
        functions.scalar(signature, function).doc(doc).example(sql, value);
    }
    functions
        .scalar("LOG(base DOUBLE, x DOUBLE) -> DOUBLE", |base: f64, x: f64| x.ln() / base.ln())
        .doc("The logarithm to a base.")
        .example("LOG(2, 8)", "3.0");
    functions
        .scalar("ATAN2(y DOUBLE, x DOUBLE) -> DOUBLE", f64::atan2)
        .doc("The angle of the point (x, y).")
        .example("ATAN2(0, -1) = PI", "TRUE");
    let constant =
        |value| move |_: Call| Ok(TypedExpr::literal(ScalarValue::Float64(Some(value)), TypeKind::Double));
    functions
        .generic("PI() -> DOUBLE", constant(PI))
        .syntax("PI() or PI")
        .doc("π.")
        .example("PI()", "3.141592653589793");
    functions
        .generic("E() -> DOUBLE", constant(E))
        .doc("The base of the natural logarithm.")
        .example("E()", "2.718281828459045");
}

fn magnitude(call: Call) -> Result<TypedExpr> {
    let kind = call.kind(0);
    let kernel = match kind {
        TypeKind::Float => Kernel::map(f32::abs),
        TypeKind::Double => Kernel::map(f64::abs),
        TypeKind::Decimal(..) => Kernel::map(i128::wrapping_abs),
        _ => for_integer!(kind, Int => Kernel::map(Int::wrapping_abs)),
    };
    call.strict(kernel, kind)
}

fn sign(call: Call) -> Result<TypedExpr> {
    let kind = call.kind(0);
    let kernel = match kind {
        TypeKind::Float => Kernel::map(|x: f32| if x == 0.0 { x } else { x.signum() }),
        TypeKind::Double => Kernel::map(|x: f64| if x == 0.0 { x } else { x.signum() }),
        TypeKind::Decimal(precision, scale) => {
            Kernel::map(move |x: i128| decimal::rescale(x.signum(), 0, (precision, scale)))
        }
        _ => for_integer!(kind, Int => Kernel::map(Int::signum)),
    };
    call.strict(kernel, kind)
}

/// Flink takes the power of a half, which differs from the root at the negative zero and infinity.
fn square_root(x: f64) -> f64 {
    if x.is_infinite() { f64::INFINITY } else { x.sqrt() + 0.0 }
}

/// Java leaves undefined what C defines as one.
fn power(x: f64, exponent: f64) -> f64 {
    if x.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { x.powf(exponent) }
}
