//! The numbers that have more digits than a `DOUBLE` keeps.

use std::borrow::Cow;

/// The most digits of a `DECIMAL`.
pub(super) const MAX_DIGITS: usize = 38;
/// The most significant digits that are needed to write any `DOUBLE`.
const DOUBLE_DIGITS: usize = 17;

/// Whether the nearest `DOUBLE` has all the digits of `number`, which is written as in JSON.
pub(super) fn survives_double(number: &str) -> bool {
    let Ok(double) = number.parse::<f64>() else { return false };
    let digits = significant_digits(number);
    let Some(decimals) = digits.len().checked_sub(1) else { return true };
    // Most programs write a `DOUBLE` in the fewest digits that identify it, and others in a fixed number of them.
    let spellings = [format!("{double:e}"), format!("{double:.*e}", decimals.min(DOUBLE_DIGITS - 1))];
    spellings.iter().any(|spelling| significant_digits(spelling) == digits)
}

/// `json` with quotes around each number that no inferred type of numbers holds. The parser would round such a number, and
/// leave no sign of that.
pub(super) fn with_long_numbers_quoted(json: &str) -> Cow<'_, str> {
    let bytes = json.as_bytes();
    let mut quoted = String::new();
    let mut copied = 0;
    let mut is_in_string = false;
    let mut at = 0;
    while let Some(byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => at += 1,
            b'-' | b'0'..=b'9' if !is_in_string => {
                at += bytes[at..].iter().take_while(|byte| b"0123456789.eE+-".contains(byte)).count();
                let number = &json[start..at];
                let is_whole = !number.contains(['.', 'e', 'E']);
                let fits_decimal = is_whole && number.trim_start_matches('-').len() <= MAX_DIGITS;
                if !fits_decimal && !survives_double(number) {
                    quoted.extend([&json[copied..start], "\"", number, "\""]);
                    copied = at;
                }
            }
            _ => {}
        }
    }
    if quoted.is_empty() { Cow::Borrowed(json) } else { Cow::Owned(quoted + &json[copied..]) }
}

/// The digits before any exponent, without the zeros at either end.
fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    let digits: String = mantissa.chars().filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').to_owned()
}
