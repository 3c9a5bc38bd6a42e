//! Numbers from text. Integers and decimals never pass through a float.

use std::ops::RangeInclusive;
use std::str::FromStr;

use tamias_runtime::types::TypeKind;

use super::Invalid;

/// The powers of ten.
const POWERS: [u128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < 39 {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// The values of an integer or interval type.
#[inline]
pub(crate) fn integer_range(kind: &TypeKind) -> RangeInclusive<i64> {
    match kind {
        TypeKind::TinyInt => i8::MIN.into()..=i8::MAX.into(),
        TypeKind::SmallInt => i16::MIN.into()..=i16::MAX.into(),
        TypeKind::Int | TypeKind::IntervalYearMonth => i32::MIN.into()..=i32::MAX.into(),
        _ => i64::MIN..=i64::MAX,
    }
}

/// How many digits `bytes` start with, and their number. It has no branch to mispredict, which a loop over
/// numbers of varying length has.
#[inline(always)]
fn leading_digits(bytes: [u8; 8]) -> (usize, i64) {
    const ONES: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(bytes) ^ (ONES * u64::from(b'0'));
    let count = ((word | word.wrapping_add(ONES * 0x76)) & (ONES * 0x80)).trailing_zeros() / 8;
    // With leading zeros in place of the other bytes, fold neighbours: digits, then pairs, then fours.
    let digits = word.unbounded_shl(64 - 8 * count);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    (count as usize, (fours.wrapping_mul(10_000 << 32 | 1) >> 32).cast_signed())
}

/// The integer at `at` and its end, if it has up to 18 digits and no leading zero, and no fraction or exponent follows.
#[inline(always)]
pub(crate) fn leading_integer(bytes: &[u8], at: usize) -> Option<(i64, usize)> {
    #[inline(always)]
    fn unsigned(bytes: &[u8], start: usize) -> Option<(i64, usize)> {
        let window: &[u8; 9] = bytes.get(start..)?.first_chunk()?;
        let (mut count, mut value) = leading_digits(*window.first_chunk()?);
        let mut next = window[count];
        while next.is_ascii_digit() && count < 18 {
            count += 1;
            value = value * 10 + i64::from(next - b'0');
            next = *bytes.get(start + count)?;
        }
        let goes_on = matches!(next, b'.' | b'e' | b'E' | b'0'..=b'9');
        (count > 0 && !goes_on && (window[0] != b'0') | (count == 1)).then_some((value, start + count))
    }
    // A sign is tested second, so that the usual number does not wait for that.
    match unsigned(bytes, at) {
        None if bytes.get(at) == Some(&b'-') => unsigned(bytes, at + 1).map(|(value, end)| (-value, end)),
        usual => usual,
    }
}

/// The unscaled value of the decimal at `at`, and its end, if it needs no rounding and has fewer than 8 digits on either side of its
/// point. Like an [integer](leading_integer), it has no leading zero and no exponent.
#[inline(always)]
pub(crate) fn leading_decimal(bytes: &[u8], at: usize, precision: u8, scale: u8) -> Option<(i128, usize)> {
    let is_negative = *bytes.get(at)? == b'-';
    let start = at + usize::from(is_negative);
    let window: &[u8; 17] = bytes.get(start..)?.first_chunk()?;
    let (whole_digits, whole) = leading_digits(*window.first_chunk()?);
    let has_point = window[whole_digits] == b'.';
    let (fraction_digits, fraction) =
        if has_point { leading_digits(*window[whole_digits + 1..].first_chunk()?) } else { (0, 0) };
    let len = whole_digits + usize::from(has_point) + fraction_digits;
    let is_plain = (1..8).contains(&whole_digits)
        & (fraction_digits < 8)
        & (has_point == (fraction_digits > 0))
        & ((window[0] != b'0') | (whole_digits == 1));
    if !is_plain || scale > 30 || matches!(window[len], b'e' | b'E') {
        return None;
    }
    let missing = usize::from(scale).checked_sub(fraction_digits)?;
    let digits = whole.cast_unsigned() * POWERS[fraction_digits] as u64 + fraction.cast_unsigned();
    let value = (u128::from(digits) * POWERS[missing]).cast_signed();
    Some((within_precision(if is_negative { -value } else { value }, precision).ok()?, start + len))
}

/// The fast path for integers: up to 19 digits, perhaps after a minus sign.
#[inline(always)]
pub(super) fn plain_integer(text: &str) -> Option<i64> {
    let (is_negative, digits) = split_sign(text.as_bytes());
    let (chunks, rest) = Some(digits).filter(|digits| (1..=19).contains(&digits.len()))?.as_chunks();
    let mut value = 0_u64;
    for chunk in chunks {
        let (8, number) = leading_digits(*chunk) else { return None };
        value = value * 100_000_000 + number.cast_unsigned();
    }
    for digit in rest {
        value = value * 10 + u64::from(char::from(*digit).to_digit(10)?);
    }
    if is_negative { 0_i64.checked_sub_unsigned(value) } else { value.try_into().ok() }
}

/// The fast path for decimals: a short number that needs no rounding, as its unscaled value.
#[inline(always)]
fn plain_decimal(text: &str, scale: u8) -> Option<i128> {
    let (is_negative, bytes) = split_sign(text.as_bytes());
    let mut value = 0_i64;
    let mut point = None;
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            b'0'..=b'9' if at < 18 => value = value * 10 + i64::from(byte - b'0'),
            b'.' if point.is_none() && at > 0 => point = Some(at + 1),
            _ => return None,
        }
    }
    let missing = usize::from(scale).checked_sub(point.map_or(0, |point| bytes.len() - point))?;
    if missing >= 19 || bytes.is_empty() {
        return None;
    }
    let factor = POWERS.get(missing)?.cast_signed();
    Some(i128::from(if is_negative { -value } else { value }) * factor)
}

/// An integer as a person or a spreadsheet writes it: `7`, `+007` or `7.00`.
///
/// `1.000` may be a thousand and `1.2E+15` has usually lost digits, so neither is taken.
pub(super) fn parse_integer(text: &str) -> Result<i64, Invalid> {
    text.parse().or_else(|_| {
        let is_doubtful =
            text.contains(['e', 'E']) || text.split_once('.').is_some_and(|(_, end)| end.len() == 3);
        if is_doubtful { Err(Invalid::Malformed) } else { parse_whole(text) }
    })
}

/// Any number whose value is whole, such as `3.0` or `1.7e12`.
pub(super) fn parse_whole(text: &str) -> Result<i64, Invalid> {
    let (value, is_exact) = parse_scaled(text, 0)?;
    let value = i64::try_from(value).map_err(|_| Invalid::OutOfRange)?;
    if is_exact { Ok(value) } else { Err(Invalid::HasFraction) }
}

/// The unscaled value of a decimal, rounded half up.
#[inline]
pub(crate) fn parse_decimal(text: &str, precision: u8, scale: u8) -> Result<i128, Invalid> {
    match plain_decimal(text, scale) {
        Some(value) => within_precision(value, precision),
        None => within_precision(parse_scaled(text, scale)?.0, precision),
    }
}

pub(super) fn parse_float<T: FromStr + Into<f64>>(text: &str) -> Result<f64, Invalid> {
    let ends_in_digit = |text: &str| text.ends_with(|c: char| c.is_ascii_digit() || c == '.');
    // Java allows a type suffix.
    let text = text.strip_suffix(['d', 'D', 'f', 'F']).filter(|text| ends_in_digit(text)).unwrap_or(text);
    let value: f64 = text.parse::<T>().map_err(|_| Invalid::Malformed)?.into();
    if value.is_infinite() && ends_in_digit(text) { Err(Invalid::OutOfRange) } else { Ok(value) }
}

/// Rewrites `1.234,5` as `1234.5`, and full-width digits and the typographic minus in ASCII. Groups must
/// be whole, so that the wrong option is an error.
pub(super) fn delocalise(text: &str, decimal_comma: bool, grouping: Option<char>) -> Result<String, Invalid> {
    let to_ascii = |c: char| match c {
        '\u{2212}' => '-',
        '\u{FF01}'..='\u{FF5E}' => char::from((u32::from(c) - 0xFEE0) as u8),
        _ => c,
    };
    let text = &*text.chars().map(to_ascii).collect::<String>();
    let (whole, fraction) = match text.split_once(if decimal_comma { ',' } else { '.' }) {
        Some((whole, fraction)) => (whole, Some(fraction)),
        None => (text, None),
    };
    let is_separator = |c: char| match grouping {
        Some(' ') => c.is_whitespace(),
        Some('\'') => c == '\'' || c == '’',
        _ => Some(c) == grouping,
    };
    let groups: Vec<&str> = whole.split(is_separator).collect();
    let first_digits = groups[0].trim_start_matches(['+', '-']).len();
    let is_grouped = (1..=3).contains(&first_digits) && groups[1..].iter().all(|group| group.len() == 3);
    let mut plain = groups.concat();
    if (groups.len() > 1 && !is_grouped) || plain.contains('.') {
        return Err(Invalid::Malformed);
    }
    plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
    Ok(plain)
}

fn within_precision(value: i128, precision: u8) -> Result<i128, Invalid> {
    let fits = POWERS.get(usize::from(precision)).is_some_and(|limit| value.unsigned_abs() < *limit);
    if fits { Ok(value) } else { Err(Invalid::OutOfRange) }
}

/// The number times ten to the `scale`, rounded half up, and whether that needed no rounding.
fn parse_scaled(text: &str, scale: u8) -> Result<(i128, bool), Invalid> {
    let (is_negative, rest) = split_sign(text.as_bytes());
    let (whole, rest) = split_digits(rest);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let exponent = match rest {
        [] => 0,
        [b'e' | b'E', rest @ ..] => parse_exponent(rest).ok_or(Invalid::Malformed)?,
        _ => return Err(Invalid::Malformed),
    };
    if whole.is_empty() && fraction.is_empty() {
        return Err(Invalid::Malformed);
    }
    // How many of the digits come before the point once the number is scaled.
    let mut kept = whole.len() as i64 + exponent + i64::from(scale);
    let mut value = 0_u128;
    let mut round_up = false;
    let mut is_exact = true;
    let append = |value: u128, digit: u8| match value < 10_u128.pow(37) {
        true => Ok(value * 10 + u128::from(digit)),
        false => Err(Invalid::OutOfRange),
    };
    for digit in whole.iter().chain(fraction).map(|digit| digit - b'0') {
        if kept > 0 {
            value = append(value, digit)?;
        } else {
            round_up |= kept == 0 && digit >= 5;
            is_exact &= digit == 0;
        }
        kept -= 1;
    }
    while kept > 0 && value != 0 {
        value = append(value, 0)?;
        kept -= 1;
    }
    let value = (value + u128::from(round_up)).cast_signed();
    Ok((if is_negative { -value } else { value }, is_exact))
}

fn parse_exponent(text: &[u8]) -> Option<i64> {
    let (is_negative, rest) = split_sign(text);
    let ([_, ..], []) = split_digits(rest) else { return None };
    let size = rest.iter().fold(0, |size: i64, digit| (size * 10 + i64::from(digit - b'0')).min(1 << 40));
    Some(if is_negative { -size } else { size })
}

#[inline(always)]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// The number in the first `min` to `max` digits, and the text after it.
pub(super) fn take_number(text: &[u8], min: usize, max: usize) -> Option<(u32, &[u8])> {
    let (digits, rest) =
        text.split_at(text.iter().take(max).take_while(|byte| byte.is_ascii_digit()).count());
    (digits.len() >= min)
        .then(|| (digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_round_half_up_and_refuse_to_overflow() {
        let cases = [("1.005", 101), ("-2.675", -268), ("7", 700), ("25e-3", 3), ("4e-3", 0), (".5", 50)];
        for (text, unscaled) in cases.into_iter().chain([("0e99999999999999999999", 0), ("5e-9999", 0)]) {
            assert_eq!(parse_decimal(text, 6, 2), Ok(unscaled), "{text}");
        }
        assert_eq!(parse_decimal(&"9".repeat(38), 38, 0), Ok(10_i128.pow(38) - 1));
        for text in ["9999.995", "1e4", "1e999999999999", &"9".repeat(60)] {
            assert_eq!(parse_decimal(text, 6, 2), Err(Invalid::OutOfRange), "{text}");
        }
        for text in ["", ".", "-", "1e", "1e+", "1.2.3", "1 2", "NaN", "1_0"] {
            assert_eq!(parse_decimal(text, 6, 2), Err(Invalid::Malformed), "{text}");
        }
    }

    #[test]
    fn integers_are_exact_or_refused() {
        assert_eq!(parse_whole("-9223372036854775808.0"), Ok(i64::MIN));
        assert_eq!(parse_integer("9223372036854775808"), Err(Invalid::OutOfRange));
        assert_eq!(parse_integer("3.00"), Ok(3));
        assert_eq!(parse_integer("2.5"), Err(Invalid::HasFraction));
        assert_eq!(parse_integer("1.000"), Err(Invalid::Malformed));
        assert_eq!(parse_integer("1.23457E+15"), Err(Invalid::Malformed));
    }

    #[test]
    fn the_fast_paths_agree_with_the_general_ones() {
        let whole = "-9223372036854775808";
        for (start, end, at, byte) in itertools::iproduct!(0..2, 2..=whole.len(), 0..whole.len(), *b"09.:/+")
        {
            let mut text = whole.as_bytes().to_vec();
            text[at] = byte;
            let text = str::from_utf8(&text[start..end]).unwrap();
            assert_eq!(
                plain_integer(text),
                text.parse().ok().filter(|_| text.len() < 20 || text.starts_with(['-', '+'])),
                "{text}"
            );
            assert!(
                plain_decimal(text, 4).is_none_or(|fast| parse_scaled(text, 4) == Ok((fast, true))),
                "{text}"
            );
        }
    }

    #[test]
    fn a_leading_decimal_is_exact_and_spelled_as_in_json() {
        let leading = |text: &str| leading_decimal(format!("{text:20}").as_bytes(), 0, 12, 4);
        assert_eq!(leading("-1234567.25,"), Some((-12_345_672_500, 11)));
        let whole = "-12345678.87654321";
        for (start, end, at, byte) in itertools::iproduct!(0..9, 9..=whole.len(), 0..whole.len(), *b"09.e-") {
            let mut text = whole.as_bytes().to_vec();
            text[at] = byte;
            let text = str::from_utf8(&text[start..end]).unwrap();
            if let Some((value, len)) = leading(text) {
                assert_eq!(parse_scaled(&text[..len], 4), Ok((value, true)), "{text}");
                assert!(serde_json::from_str::<f64>(&text[..len]).is_ok(), "{text}");
                assert!(!text[len..].starts_with(['e', '0', '9']), "{text}");
            }
        }
    }

    #[test]
    fn a_float_overflows_only_when_it_says_so() {
        assert_eq!(parse_float::<f32>("1e39"), Err(Invalid::OutOfRange));
        assert_eq!(parse_float::<f32>("-Infinity"), Ok(f64::NEG_INFINITY));
        assert_eq!(parse_float::<f64>("1.5d"), Ok(1.5));
    }

    #[test]
    fn separators_must_be_where_the_options_say() {
        assert_eq!(delocalise("-1.234.567,5", true, Some('.')).as_deref(), Ok("-1234567.5"));
        assert_eq!(delocalise("1\u{202f}234,5", true, Some(' ')).as_deref(), Ok("1234.5"));
        assert_eq!(delocalise("\u{2212}１２．５", false, None).as_deref(), Ok("-12.5"));
        assert_eq!(delocalise("1.234", true, None), Err(Invalid::Malformed));
        assert_eq!(delocalise("12,5", false, Some(',')), Err(Invalid::Malformed));
    }
}
