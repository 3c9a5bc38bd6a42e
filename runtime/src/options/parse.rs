//! Parsers for [`ConfigOption::parse`](super::ConfigOption::parse), in Flink's spellings.
//!
//! An `Err` finishes the sentence "it must be ...".

use std::str::FromStr;
use std::time::Duration;

use itertools::Itertools;

/// Any text.
pub fn string(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

/// `true` or `false`, in any case.
pub fn boolean(text: &str) -> Result<bool, String> {
    one_of(text, &[("true", true), ("false", false)])
}

/// A whole number in the range of `T`.
pub fn integer<T: FromStr>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| "a whole number in range".to_owned())
}

/// A whole number above zero.
pub fn positive(text: &str) -> Result<usize, String> {
    integer(text).ok().filter(|number| *number > 0).ok_or_else(|| "a whole number above zero".to_owned())
}

/// One of the named `choices`, in any case.
pub fn one_of<T: Clone>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())) {
        Some((_, value)) => Ok(value.clone()),
        None => Err(choices.iter().map(|(name, _)| name).join(" or ")),
    }
}

/// A whole number and a unit, such as `30 s` or `1h`. Without a unit it is milliseconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parse = || {
        let (number, unit) = number_and_unit(text)?;
        let nanos: u64 = match unit.as_str() {
            "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => 1,
            "µs" | "micro" | "micros" | "microsecond" | "microseconds" => 1_000,
            "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => 1_000_000,
            "s" | "sec" | "secs" | "second" | "seconds" => 1_000_000_000,
            "m" | "min" | "minute" | "minutes" => 60_000_000_000,
            "h" | "hour" | "hours" => 3_600_000_000_000,
            "d" | "day" | "days" => 86_400_000_000_000,
            _ => return None,
        };
        number.checked_mul(nanos).map(Duration::from_nanos)
    };
    parse().ok_or_else(|| "a duration such as '500 ms', '30 s', '5 min', '2 h' or '1 d'".to_owned())
}

/// A [`duration`], where zero turns the feature off.
pub fn duration_or_disabled(text: &str) -> Result<Option<Duration>, String> {
    duration(text).map(|duration| (!duration.is_zero()).then_some(duration))
}

/// A number of bytes, such as `128 MB`. Units are powers of 1024.
pub fn memory_size(text: &str) -> Result<u64, String> {
    let parse = || {
        let (number, unit) = number_and_unit(text)?;
        let shift = match unit.as_str() {
            "" | "b" | "bytes" => 0,
            "k" | "kb" | "kib" | "kibibytes" => 10,
            "m" | "mb" | "mib" | "mebibytes" => 20,
            "g" | "gb" | "gib" | "gibibytes" => 30,
            "t" | "tb" | "tib" | "tebibytes" => 40,
            _ => return None,
        };
        number.checked_mul(1 << shift)
    };
    parse().ok_or_else(|| "a size such as '64 kb' or '128 mb'".to_owned())
}

fn number_and_unit(text: &str) -> Option<(u64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_sizes_take_flinks_units() {
        assert_eq!(duration("36 h"), Ok(Duration::from_secs(36 * 3600)));
        assert_eq!(duration("250"), Ok(Duration::from_millis(250)));
        assert_eq!(duration_or_disabled("0 ms"), Ok(None));
        assert_eq!(memory_size("128MB"), Ok(128 << 20));
        for bad in ["", "-1 s", "1.5 s", "3 weeks", "99999999999999 d"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
