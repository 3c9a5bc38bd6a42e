//! Dates, times and timestamps from text. Digits beyond a column's precision are cut off.

use arrow::datatypes::TimeUnit;
use tamias_runtime::internal::time::{CivilDate, time_unit, units_per_second};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::TypeKind;

use super::number::take_number;
use super::{DatePattern, Invalid, Spelling, parse_decimal, trim};
use crate::format::column::{Column, LastMinute};

pub(crate) const SECONDS_PER_DAY: i64 = 86_400;
pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The seconds from 0000-01-01 to the end of 9999, which is the range of Flink's timestamps.
const SECONDS: std::ops::Range<i64> = -62_167_219_200..253_402_300_800;
/// The nanoseconds in the last digit, for each precision.
const LAST_DIGIT: [u32; 10] =
    [1_000_000_000, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];

/// A reading of the wall clock, and how far that clock is ahead of UTC if the text says so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct DateTime {
    pub(crate) second: i64,
    pub(crate) nanos: u32,
    pub(crate) offset: Option<i64>,
}

/// Puts the value that `text` spells into a column of a temporal type.
#[inline(always)]
pub(crate) fn put_temporal(
    column: &mut Column,
    row: usize,
    text: &str,
    spelling: &Spelling,
) -> Result<(), Invalid> {
    let usual = match column.kind() {
        _ if spelling.date_pattern.is_some() => None,
        TypeKind::Date => plain_date(text.as_bytes()).map(|days| (days, text.len())),
        _ => leading_timestamp(text.as_bytes(), 0, column),
    };
    let value = match usual {
        Some((value, end)) if end == text.len() => value,
        _ => match parse_temporal(trim(text), column.kind(), spelling) {
            Err(Invalid::ZeroDate) if spelling.is_zero_date_null => {
                column.put_null(row);
                return Ok(());
            }
            parsed => parsed?,
        },
    };
    column.put_integer(row, value);
    Ok(())
}

/// The general path.
#[inline(never)]
fn parse_temporal(text: &str, kind: &TypeKind, spelling: &Spelling) -> Result<i64, Invalid> {
    let parsed = match kind {
        TypeKind::Time(_) => parse_time(text.as_bytes()),
        _ => parse_date_time(text, spelling.date_pattern.as_ref()),
    };
    let DateTime { second, nanos, offset } = match parsed {
        Ok(parsed) => parsed,
        Err(Invalid::NoSuchDate) if is_zero_date(text) => return Err(Invalid::ZeroDate),
        Err(invalid) => return parse_epoch(text, kind, spelling.timestamp_unit).unwrap_or(Err(invalid)),
    };
    let second = match (kind, offset) {
        (TypeKind::TimestampLtz(_), Some(offset)) => second - offset,
        (TypeKind::TimestampLtz(_), None) => {
            spelling.time_zone.ok_or(Invalid::NeedsOffset)?.to_instant(second * 1000).div_euclid(1000)
        }
        (TypeKind::Timestamp(_), Some(offset)) => {
            spelling.time_zone.ok_or(Invalid::HasOffset)?.to_local((second - offset) * 1000).div_euclid(1000)
        }
        (TypeKind::Time(_), Some(offset)) => {
            let standard = standard_offset(spelling.time_zone.ok_or(Invalid::HasOffset)?);
            (second - offset + standard).rem_euclid(SECONDS_PER_DAY)
        }
        (_, Some(_)) => return Err(Invalid::HasOffset),
        (_, None) => second,
    };
    to_column(second, nanos, kind)
}

/// Whether `text` is `0000-00-00`, perhaps with a time of zeros.
fn is_zero_date(text: &str) -> bool {
    text.strip_prefix("0000-00-00").is_some_and(|time| time.chars().all(|c| "0:. TZ".contains(c)))
}

/// The seconds that a zone is ahead of UTC outside its summer time. A time of day has no date to tell the season by.
fn standard_offset(zone: TimeZone) -> i64 {
    const JANUARY_AND_JULY_2025: [i64; 2] = [1_735_689_600_000, 1_751_328_000_000];
    let [january, july] = JANUARY_AND_JULY_2025.map(|instant| zone.offset_at(instant));
    january.min(july) / 1000
}

/// The value that a column of a temporal `kind` holds for `count` units since the epoch or midnight.
pub(crate) fn from_epoch(count: i64, unit: TimeUnit, kind: &TypeKind) -> Result<i64, Invalid> {
    let (second, nanos) = split_second(count, unit)?;
    to_column(second, nanos, kind)
}

/// As [`from_epoch`], for a `count` that a clock in `zone` has made.
pub(crate) fn from_wall_clock(
    count: i64,
    unit: TimeUnit,
    zone: TimeZone,
    kind: &TypeKind,
) -> Result<i64, Invalid> {
    let (second, nanos) = split_second(count, unit)?;
    match kind {
        TypeKind::TimestampLtz(_) => to_column(zone.to_instant(second * 1000).div_euclid(1000), nanos, kind),
        _ => to_column(second, nanos, kind),
    }
}

/// The whole seconds in a count of units, and the nanoseconds beyond them.
fn split_second(count: i64, unit: TimeUnit) -> Result<(i64, u32), Invalid> {
    let per_second = units_per_second(unit);
    let nanos = count.rem_euclid(per_second) * (NANOS_PER_SECOND / per_second);
    Ok((plausible(count.div_euclid(per_second).into())?, nanos as u32))
}

/// A date that starts with its year or follows `pattern`, then perhaps a time, then perhaps an offset.
#[inline]
pub(crate) fn parse_date_time(text: &str, pattern: Option<&DatePattern>) -> Result<DateTime, Invalid> {
    let by_pattern = pattern.and_then(|pattern| pattern.parse(text.as_bytes()));
    let (date, rest) = by_pattern.or_else(|| parse_year_first(text.as_bytes())).ok_or(Invalid::Malformed)?;
    let time = match rest {
        [] => DateTime { second: 0, nanos: 0, offset: None },
        [b'T' | b't' | b' ', time @ ..] => parse_time(time.trim_ascii_start())?,
        _ => return Err(Invalid::Malformed),
    };
    let date = CivilDate::new(date.year, date.month, date.day).ok_or(Invalid::NoSuchDate)?;
    Ok(DateTime { second: date.epoch_day() * SECONDS_PER_DAY + time.second, ..time })
}

/// The fast path: the value for `column` of the timestamp at `at`, and its end. That is `yyyy-MM-dd HH:mm:ss`, with a space
/// or a `T`, any fraction, and a `Z` if the column has a zone.
#[inline(always)]
pub(crate) fn leading_timestamp(bytes: &[u8], at: usize, column: &mut Column) -> Option<(i64, usize)> {
    let (head, [b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9', rest @ ..]) =
        bytes.get(at..)?.split_first_chunk()?
    else {
        return None;
    };
    if *head != column.last_minute.text {
        column.last_minute = LastMinute { text: *head, second: parse_minute(head)? };
    }
    let second = column.last_minute.second + i64::from((tens - b'0') * 10 + (ones - b'0'));
    let (nanos, rest) = match *rest {
        [b'.', a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', ..b'0' | b':'..=u8::MAX, ..] => {
            let [a, b, c] = [a, b, c].map(|digit| u32::from(digit - b'0'));
            ((a * 100 + b * 10 + c) * 1_000_000, &rest[4..])
        }
        _ => take_fraction(rest)?,
    };
    let rest = match (column.kind(), rest) {
        (TypeKind::Timestamp(_), rest) | (TypeKind::TimestampLtz(_), [b'Z', rest @ ..]) => rest,
        _ => return None,
    };
    Some((to_column(second, nanos, column.kind()).ok()?, bytes.len() - rest.len()))
}

/// The fast path for dates: the days since the epoch, if `text` is `yyyy-MM-dd`.
#[inline(always)]
pub(crate) fn plain_date(text: &[u8]) -> Option<i64> {
    let mut midnight = *b"0000-00-00 00:00";
    *midnight.first_chunk_mut::<10>()? = text.try_into().ok()?;
    Some(parse_digits(&midnight)?.0.epoch_day())
}

/// The seconds since the epoch at `yyyy-MM-dd HH:mm`.
fn parse_minute(text: &[u8; 16]) -> Option<i64> {
    let (date, minute) = parse_digits(text)?;
    Some(date.epoch_day() * SECONDS_PER_DAY + i64::from(minute * 60))
}

/// The date and the minute of the day in `yyyy-MM-dd HH:mm`, with all sixteen bytes checked at once.
#[inline(always)]
fn parse_digits(text: &[u8; 16]) -> Option<(CivilDate, u32)> {
    const ZEROS: u128 = u128::from_le_bytes(*b"0000-00-00 00:00");
    /// What overflows into a byte's top bit when the byte is more than the digit or separator allows.
    const HEADROOM: u128 = u128::from_le_bytes(*b"vvvv\x7fvv\x7fvv\x7fvv\x7fvv");
    const TOP_BITS: u128 = u128::MAX / 255 * 0x80;
    let separator = if text[10] == b'T' { u128::from(b'T' ^ b' ') << 80 } else { 0 };
    let digits = u128::from_le_bytes(*text) ^ ZEROS ^ separator;
    if (digits | digits.wrapping_add(HEADROOM)) & TOP_BITS != 0 {
        return None;
    }
    let digits = digits.to_le_bytes();
    let pair = |at: usize| u32::from(digits[at]) * 10 + u32::from(digits[at + 1]);
    let date = CivilDate::new((pair(0) * 100 + pair(2)).cast_signed(), pair(5), pair(8))?;
    let hour = pair(11);
    let minute = pair(14);
    (hour < 24 && minute < 60).then_some((date, hour * 60 + minute))
}

/// A date that may not exist, and the text after it. As in ISO 8601, a year outside 0 to 9999 has a sign.
fn parse_year_first(text: &[u8]) -> Option<(CivilDate, &[u8])> {
    let (sign, (year, rest)) = match text {
        [sign @ (b'+' | b'-'), rest @ ..] => (if *sign == b'-' { -1 } else { 1 }, take_number(rest, 4, 7)?),
        _ => (1, take_number(text, 4, 4)?),
    };
    let [separator @ (b'-' | b'/' | b'.'), rest @ ..] = rest else { return None };
    let (month, rest) = take_number(rest, 1, 2)?;
    let (day, rest) = take_number(rest.strip_prefix(&[*separator])?, 1, 2)?;
    Some((CivilDate { year: sign * year.cast_signed(), month, day }, rest))
}

/// `H:mm`, then perhaps seconds, a fraction, AM or PM, and an offset.
fn parse_time(text: &[u8]) -> Result<DateTime, Invalid> {
    let parts = || {
        let (hour, rest) = take_number(text, 1, 2)?;
        let (minute, rest) = take_number(rest.strip_prefix(b":")?, 2, 2)?;
        let Some(rest) = rest.strip_prefix(b":") else { return Some((hour, minute, 0, (0, rest))) };
        let (second, rest) = take_number(rest, 2, 2)?;
        Some((hour, minute, second, take_fraction(rest)?))
    };
    let (hour, minute, second, (nanos, rest)) = parts().ok_or(Invalid::Malformed)?;
    let (hour, rest) = match rest.strip_prefix("\u{202f}".as_bytes()).unwrap_or(rest).trim_ascii_start() {
        [half @ (b'A' | b'a' | b'P' | b'p'), b'M' | b'm', rest @ ..] if (1..=12).contains(&hour) => {
            (hour % 12 + if half.eq_ignore_ascii_case(&b'p') { 12 } else { 0 }, rest.trim_ascii_start())
        }
        rest => (hour, rest),
    };
    let offset = if rest.is_empty() { None } else { Some(parse_offset(rest).ok_or(Invalid::Malformed)?) };
    let time = DateTime { second: (hour * 3600 + minute * 60 + second).into(), nanos, offset };
    if hour < 24 && minute < 60 && second < 60 { Ok(time) } else { Err(Invalid::NoSuchDate) }
}

/// `Z`, `UTC`, `+08`, `+0800` or `+08:00`, in seconds.
fn parse_offset(text: &[u8]) -> Option<i64> {
    let unnamed = [&b"UTC"[..], b"GMT"].iter().find_map(|name| text.strip_prefix(*name)).unwrap_or(text);
    let (sign, rest) = match unnamed {
        [] | [b'Z' | b'z'] => return Some(0),
        [sign @ (b'+' | b'-'), rest @ ..] => (if *sign == b'-' { -1 } else { 1 }, rest),
        _ => return None,
    };
    let (hours, rest) = take_number(rest, 1, 2)?;
    let (minutes, rest) = match rest {
        [] => (0, rest),
        _ => take_number(rest.strip_prefix(b":").unwrap_or(rest), 2, 2)?,
    };
    (rest.is_empty() && hours <= 18 && minutes < 60).then(|| sign * i64::from(hours * 3600 + minutes * 60))
}

/// The nanoseconds in a fraction of a second, if the text starts with one, and the text after it.
#[inline(always)]
fn take_fraction(text: &[u8]) -> Option<(u32, &[u8])> {
    let [b'.' | b',', rest @ ..] = text else { return Some((0, text)) };
    let mut value = 0;
    let mut count = 0;
    while let Some(digit @ b'0'..=b'9') = rest.get(count) {
        if count < 9 {
            value = value * 10 + u32::from(digit - b'0');
        }
        count += 1;
    }
    if count == 0 { None } else { Some((value * LAST_DIGIT[count.min(9)], &rest[count..])) }
}

/// `None` unless `text` is a bare number and `kind` could take one.
#[cold]
fn parse_epoch(text: &str, kind: &TypeKind, unit: Option<TimeUnit>) -> Option<Result<i64, Invalid>> {
    if *kind == TypeKind::Date {
        return None;
    }
    let billionths = parse_decimal(text, 38, 9).ok()?;
    Some(unit.ok_or(Invalid::UnknownUnit).and_then(|unit| {
        let nanos = billionths.div_euclid(units_per_second(unit).into());
        let second = plausible(nanos.div_euclid(NANOS_PER_SECOND.into()))?;
        to_column(second, nanos.rem_euclid(NANOS_PER_SECOND.into()) as u32, kind)
    }))
}

/// A bare number outside Flink's range is more likely in another unit than such a time.
fn plausible(second: i128) -> Result<i64, Invalid> {
    i64::try_from(second).ok().filter(|second| SECONDS.contains(second)).ok_or(Invalid::OutOfRange)
}

/// `second` lies within ten million years of the epoch.
#[inline(always)]
fn to_column(second: i64, nanos: u32, kind: &TypeKind) -> Result<i64, Invalid> {
    let cut = |precision: u8| nanos - nanos % LAST_DIGIT[usize::from(precision.min(9))];
    match *kind {
        TypeKind::Timestamp(3) | TypeKind::TimestampLtz(3) => {
            Ok(second * 1000 + i64::from(nanos / 1_000_000))
        }
        TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision) => {
            let per_second = units_per_second(time_unit(precision));
            let fraction = i64::from(cut(precision)) / (NANOS_PER_SECOND / per_second);
            i64::try_from(i128::from(second) * i128::from(per_second) + i128::from(fraction))
                .map_err(|_| Invalid::OutOfRange)
        }
        TypeKind::Time(precision) if (0..SECONDS_PER_DAY).contains(&second) => {
            Ok(second * 1000 + i64::from(cut(precision) / 1_000_000))
        }
        TypeKind::Time(_) => Err(Invalid::OutOfRange),
        TypeKind::Date if second % SECONDS_PER_DAY == 0 && nanos == 0 => {
            i32::try_from(second / SECONDS_PER_DAY).map(i64::from).map_err(|_| Invalid::OutOfRange)
        }
        _ => Err(Invalid::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: i64 = 1_709_294_400_000;

    fn read(text: &str, kind: TypeKind) -> Result<i64, Invalid> {
        parse_temporal(text, &kind, &Spelling::default())
    }

    #[test]
    fn year_first_spellings_agree() {
        let spellings =
            ["2024-03-01 12:00:00", "2024-03-01T12:00", "2024/3/1 12:00:00.0004", "2024-03-01 12:00 PM"];
        assert_eq!(spellings.map(|text| read(text, TypeKind::Timestamp(3))), [Ok(NOON); 4]);
        let instants = ["2024-03-01 12:00:00Z", "2024-03-01T20:00+08", "2024-03-01 06:30:00 -0530"];
        assert_eq!(instants.map(|text| read(text, TypeKind::TimestampLtz(3))), [Ok(NOON); 3]);
        assert_eq!(read("1969-12-31 23:59:59.999", TypeKind::Timestamp(1)), Ok(-100));
        assert_eq!(read("1970-01-02 00:00:00", TypeKind::Date), Ok(1));
    }

    #[test]
    fn what_would_need_a_guess_is_refused() {
        let cases = [
            ("2023-02-29 00:00:00", Invalid::NoSuchDate),
            ("0000-00-00 00:00:00", Invalid::ZeroDate),
            ("2024-00-00 00:00:00", Invalid::NoSuchDate),
            ("2024-03-01 24:00:00", Invalid::NoSuchDate),
            ("2024-03-01 12:60:00", Invalid::NoSuchDate),
            ("01/02/2024 10:00:00", Invalid::Malformed),
            ("2024-03-01 12:0::00", Invalid::Malformed),
            ("2024-03-01 12:00:00+08:00", Invalid::HasOffset),
            ("1709294400", Invalid::UnknownUnit),
        ];
        for (text, invalid) in cases {
            assert_eq!(read(text, TypeKind::Timestamp(3)), Err(invalid), "{text}");
        }
        assert_eq!(read("2024-03-01 12:00:00", TypeKind::TimestampLtz(3)), Err(Invalid::NeedsOffset));
        assert_eq!(read("9999-01-01 00:00:00", TypeKind::Timestamp(9)), Err(Invalid::OutOfRange));
        assert_eq!(read("2024-03-01 12:00:00", TypeKind::Date), Err(Invalid::Malformed));
    }

    #[test]
    fn the_fast_path_agrees_with_the_general_one_whatever_byte_is_changed() {
        let kind = TypeKind::TimestampLtz(3);
        let mut column = Column::new(tamias_runtime::types::Field::new("t", kind.clone().nullable()));
        for (at, byte) in itertools::iproduct!(0..24, 0..128) {
            let mut text = *b"2024-02-29T23:59:59.125Z";
            text[at] = byte;
            if let Some((fast, end)) = leading_timestamp(&text, 0, &mut column) {
                assert_eq!(read(str::from_utf8(&text[..end]).unwrap(), kind.clone()), Ok(fast));
            }
        }
        assert_eq!(&column.last_minute.text, b"2024-02-29T23:59");
    }

    #[test]
    fn options_settle_it() {
        let spelling = Spelling {
            date_pattern: DatePattern::new("d MMM yyyy").ok(),
            timestamp_unit: Some(TimeUnit::Second),
            time_zone: "Asia/Shanghai".parse().ok(),
            ..Spelling::default()
        };
        assert_eq!(parse_temporal("1 Mar 2024 20:00", &TypeKind::TimestampLtz(3), &spelling), Ok(NOON));
        assert_eq!(parse_temporal("1709294400.25", &TypeKind::Timestamp(3), &spelling), Ok(NOON + 250));
        assert_eq!(
            parse_temporal("1709294400000", &TypeKind::Timestamp(3), &spelling),
            Err(Invalid::OutOfRange)
        );
    }
}
