//! Single values from text and to text, the same in every text format.

mod number;
mod pattern;
pub(crate) mod render;
mod temporal;

use std::borrow::Cow;

use arrow::buffer::Buffer;
use arrow::datatypes::TimeUnit;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use number::parse_whole;
pub(crate) use number::{integer_range, leading_decimal, leading_integer, parse_decimal};
pub(crate) use pattern::DatePattern;
use tamias_runtime::Result;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::TypeKind;
#[cfg(any(feature = "avro", feature = "parquet"))]
pub(crate) use temporal::{NANOS_PER_SECOND, SECONDS_PER_DAY};
pub(crate) use temporal::{
    from_epoch, from_wall_clock, leading_timestamp, parse_date_time, plain_date, put_temporal,
};

use super::column::Column;
use super::problem::{Problem, excerpt};

const DATE_PATTERN: ConfigOption<DatePattern> = ConfigOption {
    key: "date-pattern",
    default: None,
    parse: DatePattern::new,
    doc: "How dates, and the date part of timestamps, are spelled when the year does not come first.",
};
const TIMESTAMP_UNIT: ConfigOption<TimeUnit> = ConfigOption {
    key: "timestamp-unit",
    default: None,
    parse: |text| {
        use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
        parse::one_of(text, &[("s", Second), ("ms", Millisecond), ("us", Microsecond), ("ns", Nanosecond)])
    },
    doc: "The unit of a bare number in a timestamp or time column.",
};
const TIME_ZONE: ConfigOption<TimeZone> = ConfigOption {
    key: "time-zone",
    default: None,
    parse: str::parse,
    doc: "The zone of a TIMESTAMP_LTZ value that has no offset, and the one that a TIMESTAMP or TIME with an offset is moved to.",
};
const ZERO_DATE_AS_NULL: ConfigOption<bool> = ConfigOption {
    key: "zero-date-as-null",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Reads MySQL's 0000-00-00, with or without a time of zeros, as NULL.",
};
const DECIMAL_SEPARATOR: ConfigOption<char> = ConfigOption {
    key: "decimal-separator",
    default: Some("."),
    parse: |text| parse::one_of(text, &[(".", '.'), (",", ',')]),
    doc: "The character before the fraction of a number that is given as text.",
};
const GROUPING_SEPARATOR: ConfigOption<char> = ConfigOption {
    key: "grouping-separator",
    default: None,
    parse: |text| match text {
        " " => Ok(' '),
        _ => parse::one_of(text, &[(",", ','), (".", '.'), ("'", '\''), ("space", ' ')]),
    },
    doc: "The character between groups of three digits in a number that is given as text.",
};

/// How a table's values are spelled, where the text alone cannot tell.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spelling {
    pub(crate) date_pattern: Option<DatePattern>,
    pub(crate) timestamp_unit: Option<TimeUnit>,
    pub(crate) time_zone: Option<TimeZone>,
    pub(crate) is_zero_date_null: bool,
    pub(crate) decimal_comma: bool,
    pub(crate) grouping: Option<char>,
}

/// Why a text is no value of its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Invalid {
    Malformed,
    OutOfRange,
    HasFraction,
    NoSuchDate,
    UnknownUnit,
    NeedsOffset,
    HasOffset,
    ZeroDate,
    /// The producer says that it is bytes.
    IsBytes,
    NotLatin1,
}

impl Spelling {
    pub(crate) fn new(options: &OptionReader<'_>) -> Result<Self> {
        let point = options.get(&DECIMAL_SEPARATOR)?;
        let grouping = options.get_optional(&GROUPING_SEPARATOR)?;
        if grouping == Some(point) {
            let grouping = GROUPING_SEPARATOR.key;
            let point = DECIMAL_SEPARATOR.key;
            let grouping = options.full_key(grouping);
            let point = options.full_key(point);
            return Err(tamias_runtime::Error::invalid_option(format!(
                "`{grouping}` must differ from `{point}`"
            )));
        }
        Ok(Self {
            date_pattern: options.get_optional(&DATE_PATTERN)?,
            timestamp_unit: options.get_optional(&TIMESTAMP_UNIT)?,
            time_zone: options.get_optional(&TIME_ZONE)?,
            is_zero_date_null: options.get(&ZERO_DATE_AS_NULL)?,
            decimal_comma: point == ',',
            grouping,
        })
    }

    /// Puts the value that `text` spells into a column of a scalar type. Strings may point into `block`.
    #[inline]
    pub(crate) fn put(
        &self,
        column: &mut Column,
        row: usize,
        text: &str,
        block: &Buffer,
    ) -> Result<(), Invalid> {
        match *column.kind() {
            TypeKind::Char(_) | TypeKind::VarChar(_) => column.put_string(row, text, block),
            TypeKind::TinyInt | TypeKind::SmallInt | TypeKind::Int | TypeKind::BigInt => {
                let value = match number::plain_integer(text) {
                    Some(value) => value,
                    None => number::parse_integer(&self.plain_number(text)?)?,
                };
                put_in_range(column, row, value)?;
            }
            TypeKind::Float | TypeKind::Double | TypeKind::Decimal(..) => {
                put_number(column, row, &self.plain_number(text)?)?;
            }
            TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) | TypeKind::Date | TypeKind::Time(_) => {
                put_temporal(column, row, text, self)?;
            }
            TypeKind::Boolean => column.put_integer(row, parse_boolean(trim(text))?.into()),
            TypeKind::Binary(_) | TypeKind::VarBinary(_) => {
                column.put_bytes(row, &parse_base64(text)?, block)
            }
            TypeKind::IntervalYearMonth | TypeKind::IntervalDayTime => put_number(column, row, trim(text))?,
            TypeKind::Null => column.put_null(row),
            _ => return Err(Invalid::Malformed),
        }
        Ok(())
    }

    /// Whether numbers are spelled otherwise than SQL does.
    pub(crate) fn is_local(&self) -> bool {
        self.decimal_comma || self.grouping.is_some()
    }

    /// Gives the plain number in `out` from `start` on the separators of this spelling.
    pub(crate) fn localise(&self, out: &mut String, start: usize) {
        if self.decimal_comma
            && let Some(point) = out[start..].find('.')
        {
            out.replace_range(start + point..=start + point, ",");
        }
        if let Some(separator) = self.grouping {
            let first = start + usize::from(out[start..].starts_with('-'));
            let digits = out[first..].bytes().take_while(u8::is_ascii_digit).count();
            for behind in (3..digits).step_by(3) {
                out.insert(first + digits - behind, separator);
            }
        }
    }

    /// `text` without padding or grouping, and with a decimal point.
    #[inline]
    fn plain_number<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, Invalid> {
        match (self.decimal_comma, self.grouping) {
            (false, None) if text.is_ascii() => Ok(trim(text).into()),
            (comma, grouping) => number::delocalise(trim(text), comma, grouping).map(Cow::Owned),
        }
    }
}

/// Puts a number in its plain form, such as `-1.5e3`, into a numeric column.
pub(crate) fn put_number(column: &mut Column, row: usize, text: &str) -> Result<(), Invalid> {
    match *column.kind() {
        TypeKind::Float => column.put_float(row, number::parse_float::<f32>(text)?),
        TypeKind::Double => column.put_float(row, number::parse_float::<f64>(text)?),
        TypeKind::Decimal(precision, scale) => {
            column.put_decimal(row, parse_decimal(text, precision, scale)?)
        }
        _ => put_in_range(column, row, parse_whole(text)?)?,
    }
    Ok(())
}

#[inline(always)]
pub(crate) fn put_in_range(column: &mut Column, row: usize, value: i64) -> Result<(), Invalid> {
    if !integer_range(column.kind()).contains(&value) {
        return Err(Invalid::OutOfRange);
    }
    column.put_integer(row, value);
    Ok(())
}

pub(crate) fn parse_base64(text: &str) -> Result<Vec<u8>, Invalid> {
    let decode = |text: &str| STANDARD_PAD_INDIFFERENT.decode(text).map_err(|_| Invalid::Malformed);
    decode(text).or_else(|_| decode(&text.split_ascii_whitespace().collect::<String>()))
}

fn parse_boolean(text: &str) -> Result<bool, Invalid> {
    let words = [("true", true), ("false", false), ("1", true), ("0", false), ("yes", true), ("no", false)];
    let found = words.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, value)| value).ok_or(Invalid::Malformed)
}

/// `text` without the white space around it, no-break spaces included.
#[inline]
pub(crate) fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => text,
        _ => text.trim(),
    }
}

impl Invalid {
    /// The problem that `text`, at offset `at`, is for a column of `kind`.
    #[cold]
    pub(crate) fn problem(self, at: usize, text: &str, kind: &TypeKind) -> Problem {
        let problem = |what: &str| Problem::in_field(at, format!("{} {what}", excerpt(text)));
        match self {
            Self::Malformed => {
                let problem = problem(&format!("is not a valid {kind}"));
                match malformed_help(text, kind) {
                    Some(help) => problem.help(help),
                    None => problem,
                }
            }
            Self::OutOfRange => problem(&format!("is out of range for {kind}")),
            Self::HasFraction => problem(&format!("has a fraction, which {kind} cannot hold")),
            Self::NoSuchDate => problem("is not a date or time that exists"),
            Self::UnknownUnit => problem(&format!("is a bare number, whose unit as a {kind} is unknown"))
                .help(
                    "set '{format}timestamp-unit' to 's', 'ms', 'us' or 'ns'; \
                     a spreadsheet's day number must be saved as a date",
                ),
            Self::NeedsOffset => problem(&format!("has no `Z` or offset, which {kind} needs"))
                .help("name its zone, as in '{format}time-zone' = 'Asia/Shanghai', or declare a TIMESTAMP"),
            Self::HasOffset => problem(&format!("has a time zone, which {kind} cannot hold"))
                .help("declare the column as TIMESTAMP_LTZ, or name the zone to show it in, as in '{format}time-zone' = 'UTC'"),
            Self::ZeroDate => problem("is MySQL's zero date, which is not a date that exists")
                .help("set '{format}zero-date-as-null' = 'true' to read it as NULL"),
            Self::IsBytes => problem(&format!("is bytes by the message's schema, which {kind} cannot hold"))
                .help("declare the column as BYTES"),
            Self::NotLatin1 => problem("has a character beyond Latin-1, though `mysqlType` calls the column binary")
                .help("check '{format}charset', or declare the column as STRING"),
        }
    }
}

fn malformed_help(text: &str, kind: &TypeKind) -> Option<&'static str> {
    const SIGN_FIRST: &str =
        "a negative number starts with a minus sign; or declare a STRING, and convert it in SQL";
    let has_digit = text.bytes().any(|byte| byte.is_ascii_digit());
    let is_punctuated = text.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || "+-.,'’".contains(c));
    match kind {
        TypeKind::Boolean => Some("a boolean is true or false, 1 or 0, or yes or no"),
        TypeKind::Binary(_) | TypeKind::VarBinary(_) => Some("bytes are written in Base64"),
        TypeKind::Date | TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) if has_digit => Some(
            "a date starts with its year, as in 2024-03-14; \
             name another spelling as in '{format}date-pattern' = 'dd/MM/yyyy'",
        ),
        _ if kind.is_numeric() && has_digit && is_punctuated && text.trim_end().ends_with('-') => {
            Some(SIGN_FIRST)
        }
        _ if kind.is_numeric() && has_digit && text.trim().starts_with('(') && text.trim().ends_with(')') => {
            Some(SIGN_FIRST)
        }
        _ if kind.is_numeric() && has_digit && is_punctuated => Some(
            "for a decimal comma set '{format}decimal-separator' = ',', \
             and for groups of digits '{format}grouping-separator'",
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_for_a_number_fits_its_spelling() {
        let help = |text| malformed_help(text, &TypeKind::Decimal(10, 2)).unwrap_or_default();
        assert!(help("2.90-").contains("minus sign") && help("(2.90)").contains("minus sign"));
        assert!(help("-2,90").contains("decimal comma"));
    }
}
