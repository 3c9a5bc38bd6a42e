//! DECIMAL arithmetic with Flink's result types. Values are unscaled `i128`s, and `None` is an overflow.

use arrow::datatypes::i256;
use tamias_runtime::types::TypeKind;

pub(crate) const MAX_PRECISION: u8 = 38;
/// A result that needs more than 38 digits gives up fractional ones, but keeps this many.
const MIN_ADJUSTED_SCALE: u8 = 6;

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// A precision and a scale.
pub(crate) type Shape = (u8, u8);

/// Ten to the power of at most 38.
#[inline]
pub(crate) fn pow10(exponent: u8) -> i128 {
    POWERS_OF_TEN[usize::from(exponent)]
}

/// The DECIMAL that holds every value of an exact numeric type.
pub(crate) fn shape(kind: &TypeKind) -> Option<Shape> {
    Some(match *kind {
        TypeKind::TinyInt => (3, 0),
        TypeKind::SmallInt => (5, 0),
        TypeKind::Int => (10, 0),
        TypeKind::BigInt => (19, 0),
        TypeKind::Decimal(precision, scale) => (precision, scale),
        _ => return None,
    })
}

pub(super) fn sum_shape((p1, s1): Shape, (p2, s2): Shape) -> Shape {
    adjusted((p1 - s1).max(p2 - s2) + 1, s1.max(s2))
}

pub(super) fn product_shape((p1, s1): Shape, (p2, s2): Shape) -> Shape {
    adjusted(p1 - s1 + p2 - s2 + 1, s1 + s2)
}

pub(super) fn quotient_shape((p1, s1): Shape, (p2, s2): Shape) -> Shape {
    adjusted(p1 - s1 + s2, MIN_ADJUSTED_SCALE.max(s1 + p2 + 1))
}

pub(super) fn remainder_shape((p1, s1): Shape, (p2, s2): Shape) -> Shape {
    adjusted((p1 - s1).min(p2 - s2), s1.max(s2))
}

fn adjusted(whole_digits: u8, scale: u8) -> Shape {
    if whole_digits + scale <= MAX_PRECISION {
        return (whole_digits + scale, scale);
    }
    (MAX_PRECISION, MAX_PRECISION.saturating_sub(whole_digits).max(scale.min(MIN_ADJUSTED_SCALE)))
}

#[inline]
pub(crate) fn within(value: i128, precision: u8) -> Option<i128> {
    (value.unsigned_abs() < pow10(precision).unsigned_abs()).then_some(value)
}

/// `value` at another scale, rounded half away from zero.
#[inline]
pub(crate) fn rescale(value: i128, from: u8, (precision, scale): Shape) -> Option<i128> {
    if scale >= from {
        return within(times(value, pow10(scale - from))?, precision);
    }
    let unit = pow10(from - scale);
    within(value / unit + if (value % unit).abs() >= unit / 2 { value.signum() } else { 0 }, precision)
}

fn wide_pow10(exponent: u8) -> Option<i256> {
    match exponent.checked_sub(MAX_PRECISION) {
        None | Some(0) => Some(i256::from_i128(pow10(exponent))),
        Some(rest) => wide_pow10(rest)?.checked_mul(i256::from_i128(pow10(MAX_PRECISION))),
    }
}

/// `value` with `digits` more fractional digits; at most 38 more always fit.
pub(super) fn widen(value: i128, digits: u8) -> i256 {
    i256::from_i128(value).wrapping_mul(i256::from_i128(pow10(digits)))
}

/// Rounds a wide value to the target's shape. `from` is its scale, which is no less than the target's.
fn narrow(value: i256, from: u8, (precision, scale): Shape) -> Option<i128> {
    let unit = wide_pow10(from - scale)?;
    let twice_the_rest = (value % unit).wrapping_abs() * i256::from_i128(2);
    let rounded = value / unit + if twice_the_rest >= unit { value.signum() } else { i256::ZERO };
    within(rounded.to_i128()?, precision)
}

/// Two operands' scales and the shape of their result.
#[derive(Debug, Clone, Copy)]
pub(super) struct Arithmetic {
    pub left: u8,
    pub right: u8,
    pub result: Shape,
}

impl Arithmetic {
    #[inline]
    pub(super) fn add(self, a: i128, b: i128) -> Option<i128> {
        let scale = self.left.max(self.right);
        let to_left = scale - self.left;
        let to_right = scale - self.right;
        let quick = || times(a, pow10(to_left))?.checked_add(times(b, pow10(to_right))?);
        match quick() {
            Some(sum) => rescale(sum, scale, self.result),
            None => narrow(widen(a, to_left) + widen(b, to_right), scale, self.result),
        }
    }

    #[inline]
    pub(super) fn multiply(self, a: i128, b: i128) -> Option<i128> {
        let scale = self.left + self.right;
        match times(a, b) {
            Some(product) if scale == self.result.1 => within(product, self.result.0),
            Some(product) if scale - self.result.1 <= MAX_PRECISION => rescale(product, scale, self.result),
            _ => narrow(i256::from_i128(a) * i256::from_i128(b), scale, self.result),
        }
    }

    /// The caller has checked that `b` is not zero.
    ///
    /// Flink rounds the quotient to 38 digits and then to the result's scale, so a remainder just short of
    /// a half can round up.
    pub(super) fn divide(self, a: i128, b: i128) -> Option<i128> {
        let (precision, scale) = self.result;
        let shift = i16::from(scale + self.right) - i16::from(self.left);
        let up = u8::try_from(shift).unwrap_or(0);
        let down = u8::try_from(-shift).unwrap_or(0);
        let small = (up <= MAX_PRECISION && down == 0).then(|| times(a.abs(), pow10(up))).flatten();
        let (quotient, shortfall, divisor) = match small {
            Some(dividend) if b.abs() < i128::MAX / 2 => {
                let quotient = dividend / b.abs();
                let divisor = b.abs();
                (
                    quotient,
                    i256::from_i128(divisor - 2 * (dividend - quotient * divisor)),
                    i256::from_i128(divisor),
                )
            }
            _ => {
                let dividend = i256::from_i128(a.abs()).checked_mul(wide_pow10(up)?)?;
                let divisor = widen(b.abs(), down);
                ((dividend / divisor).to_i128()?, divisor - dividend % divisor * i256::from_i128(2), divisor)
            }
        };
        let spare_digits =
            MAX_PRECISION.saturating_sub(POWERS_OF_TEN.partition_point(|power| *power <= quotient) as u8);
        let unit = i256::from_i128(pow10(spare_digits));
        let rounds_up = shortfall <= i256::ZERO
            || (spare_digits > 0
                && unit <= divisor
                && shortfall.checked_mul(unit).is_some_and(|gap| gap <= divisor));
        within(quotient.checked_add(rounds_up.into())? * a.signum() * b.signum(), precision)
    }

    /// The caller has checked that `b` is not zero.
    pub(super) fn remainder(self, a: i128, b: i128) -> Option<i128> {
        let scale = self.left.max(self.right);
        let rest = widen(a, scale - self.left) % widen(b, scale - self.right);
        narrow(rest, scale, self.result)
    }
}

/// A checked product that costs one multiplication for the usual, small, values.
#[inline]
fn times(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

/// Reads `[sign] digits [. digits] [E exponent]`, rounding half away from zero.
pub(crate) fn parse(text: &str, (precision, scale): Shape) -> Option<i128> {
    let (is_negative, text) = match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    let (mantissa, exponent) = match text.bytes().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], i64::from(text[at + 1..].parse::<i32>().ok()?)),
        None => (text, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    // How many of the digits are left of the last place that is kept.
    let mut kept = whole.len() as i64 + exponent + i64::from(scale);
    let mut value = 0_i128;
    let mut rounds_up = false;
    for byte in whole.bytes().chain(fraction.bytes()) {
        let digit = byte.is_ascii_digit().then(|| byte - b'0')?;
        match kept {
            1.. => value = times(value, 10)?.checked_add(digit.into())?,
            0 => rounds_up = digit >= 5,
            _ => {}
        }
        kept -= 1;
    }
    if kept > 0 && value != 0 {
        value = times(value, *POWERS_OF_TEN.get(usize::try_from(kept).ok()?)?)?;
    }
    let value = within(value.checked_add(rounds_up.into())?, precision)?;
    Some(if is_negative { -value } else { value })
}

/// The nearest DOUBLE.
pub(crate) fn to_double(value: i128, scale: u8) -> f64 {
    // Both are exact as doubles, so their quotient is correctly rounded.
    if value.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && scale <= 22 {
        return value as i64 as f64 / pow10(scale) as f64;
    }
    format!("{value}e-{scale}").parse().unwrap_or(f64::NAN)
}

/// The digits that the DOUBLE prints as, not its exact binary value: 2.675 stays 2.675.
pub(crate) fn from_double(value: f64, shape: Shape) -> Option<i128> {
    parse(ryu::Buffer::new().format(value), shape)
}

#[cfg(test)]
mod tests {
    use num_bigint::BigInt;
    use num_traits::{Signed, ToPrimitive};
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn ten_to(exponent: u8) -> BigInt {
        BigInt::from(10).pow(exponent.into())
    }

    fn half_up(numerator: BigInt, denominator: BigInt) -> BigInt {
        (numerator.abs() * 2 + denominator.abs()) / (denominator.abs() * 2)
            * numerator.signum()
            * denominator.signum()
    }

    fn rounded(numerator: BigInt, denominator: BigInt, (precision, scale): Shape) -> Option<i128> {
        within(half_up(numerator * ten_to(scale), denominator).to_i128()?, precision)
    }

    /// To 38 significant digits first, as Flink divides.
    fn quotient(numerator: BigInt, denominator: BigInt, shape: Shape) -> Option<i128> {
        let digits = |shift| (numerator.abs() * ten_to(shift) / denominator.abs()).to_string().len();
        let shift = (0..160).find(|shift| digits(*shift) >= 38).unwrap_or(0);
        rounded(half_up(&numerator * ten_to(shift), denominator), ten_to(shift), shape)
    }

    #[test]
    fn agrees_with_exact_fractions() {
        let mut random = StdRng::seed_from_u64(1);
        let mut number = || {
            let precision = [38, random.random_range(1..=38)][random.random_range(0..2)];
            let limit = pow10(random.random_range(1..=precision));
            (random.random_range(1 - limit..limit), (precision, random.random_range(0..=precision)))
        };
        for _ in 0..1500 {
            let (a, left) = number();
            let (b, right) = number();
            let with = |result| Arithmetic { left: left.1, right: right.1, result };
            // Both over the same denominator.
            let x = a * ten_to(right.1);
            let y = b * ten_to(left.1);
            let unit = ten_to(left.1 + right.1);
            let case = format!("{a} {left:?}, {b} {right:?}");
            let shape = sum_shape(left, right);
            assert_eq!(with(shape).add(a, b), rounded(&x + &y, unit.clone(), shape), "{case}");
            let shape = product_shape(left, right);
            assert_eq!(
                with(shape).multiply(a, b),
                rounded(BigInt::from(a) * b, unit.clone(), shape),
                "{case}"
            );
            assert_eq!(
                parse(&format!("{a}E-{}", left.1), right),
                rounded(a.into(), ten_to(left.1), right),
                "{case}"
            );
            assert_eq!(rescale(a, left.1, right), rounded(a.into(), ten_to(left.1), right), "{case}");
            if b != 0 {
                let shape = remainder_shape(left, right);
                assert_eq!(with(shape).remainder(a, b), rounded(&x % &y, unit, shape), "{case}");
                let shape = quotient_shape(left, right);
                assert_eq!(with(shape).divide(a, b), quotient(x, y, shape), "{case}");
            }
        }
    }
}
