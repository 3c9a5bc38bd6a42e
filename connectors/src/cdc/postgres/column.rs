//! PostgreSQL's columns, and what the text of their values means.

use postgres_protocol::escape::escape_literal;
use tamias_runtime::Result;
use tamias_runtime::internal::time::CivilDate;
use tokio_postgres::types::Type;

use crate::cdc::database::{RemoteColumn, RemoteRow};
use crate::cdc::keys::{KeyColumn, KeyOrder};
use crate::cdc::value::{MICROS_PER_DAY, MICROS_PER_SECOND, Value};
use crate::db::dialect::Dialect;

/// The first and the last microsecond of the years 0000 to 9999, which stand for `-infinity` and `infinity`.
const EARLIEST: i64 = -62_167_219_200 * MICROS_PER_SECOND;
const LATEST: i64 = 253_402_300_800 * MICROS_PER_SECOND - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean,
    Integer,
    Float,
    Double,
    Numeric,
    Bytes,
    Date,
    Time,
    /// These two have the digits of their fraction.
    Timestamp(u8),
    Instant(u8),
    Interval,
    Money,
    /// Its text is its value.
    Other,
}

/// For the OID of each domain, the OID and the modifier of the type that it is made of.
pub(super) type Domains = hashbrown::HashMap<u32, (u32, i32)>;

/// A column as the server describes it now.
#[derive(Clone)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) is_nullable: bool,
    /// Its type and its collation, as they follow `::` in SQL.
    pub(super) sql_type: String,
}

/// A row whose values are text. `kinds` has an entry for each value.
pub(super) struct PrintedRow<'a> {
    pub(super) kinds: &'a [Kind],
    pub(super) values: &'a [Option<&'a str>],
}

impl Kind {
    pub(super) fn of(mut type_oid: u32, mut modifier: i32, domains: &Domains) -> Self {
        while let Some(base) = domains.get(&type_oid) {
            (type_oid, modifier) = *base;
        }
        let digits = u8::try_from(modifier).unwrap_or(6);
        match Type::from_oid(type_oid).unwrap_or(Type::TEXT) {
            Type::BOOL => Self::Boolean,
            Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => Self::Integer,
            Type::BIT if modifier == 1 => Self::Boolean,
            Type::FLOAT4 => Self::Float,
            Type::FLOAT8 => Self::Double,
            Type::NUMERIC => Self::Numeric,
            Type::BYTEA => Self::Bytes,
            Type::DATE => Self::Date,
            Type::TIME => Self::Time,
            Type::TIMESTAMP => Self::Timestamp(digits),
            Type::TIMESTAMPTZ => Self::Instant(digits),
            Type::INTERVAL => Self::Interval,
            Type::MONEY => Self::Money,
            _ => Self::Other,
        }
    }

    /// Text that is not of the usual form is left for the declared type to read or refuse.
    #[inline]
    fn value<'a>(self, text: &'a str, buffer: &'a mut String) -> Value<'a> {
        let value = match self {
            Self::Boolean => Some(Value::Boolean(matches!(text, "t" | "1"))),
            Self::Integer => text.parse().ok().map(Value::Integer),
            Self::Float => text.parse().ok().map(Value::Float),
            Self::Double => text.parse().ok().map(Value::Double),
            // As in Flink CDC, NaN and the infinities are NULL.
            Self::Numeric => text.ends_with(['N', 'y']).then_some(Value::Null),
            Self::Bytes => text.strip_prefix("\\x").map(Value::Hex),
            Self::Date => timestamp(text).map(|micros| Value::Date(micros.div_euclid(MICROS_PER_DAY))),
            Self::Time => time(text).map(Value::Time),
            Self::Timestamp(digits) => timestamp(text).map(|micros| Value::DateTime { micros, digits }),
            Self::Instant(digits) => timestamp(text).map(|micros| Value::Instant { micros, digits }),
            Self::Interval => interval(text).map(Value::Integer),
            Self::Money => {
                buffer.extend(text.chars().filter(|c| !matches!(c, '$' | ',')));
                Some(Value::Text(buffer))
            }
            Self::Other => None,
        };
        value.unwrap_or(Value::Text(text))
    }
}

impl RemoteRow for PrintedRow<'_> {
    fn value<'a>(&'a self, column: usize, buffer: &'a mut String) -> Result<Value<'a>> {
        Ok(self.values[column].map_or(Value::Null, |text| self.kinds[column].value(text, buffer)))
    }

    fn write_key_part(&self, column: usize, key: &mut String) -> Result<()> {
        key.push_str(self.values[column].ok_or_else(crate::cdc::keys::key_has_changed)?);
        Ok(())
    }
}

impl Column {
    pub(super) fn quoted(&self) -> String {
        Dialect::Postgres.quote(&self.name)
    }

    /// A value as SQL that compares as the column's values do.
    pub(super) fn literal(&self, text: &str) -> String {
        format!("{}::{}", escape_literal(text), self.sql_type)
    }
}

impl RemoteColumn for Column {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_nullable(&self) -> bool {
        self.is_nullable
    }

    fn as_key(&self) -> KeyColumn {
        // A new length leaves the order as it is.
        let without_length = self.sql_type.split(['(', ')']).step_by(2).collect();
        let order =
            if self.kind == Kind::Integer { KeyOrder::Integer } else { KeyOrder::OfServer(without_length) };
        KeyColumn { name: self.name.clone(), order }
    }
}

/// The microseconds since the epoch of a date, which may have a time in UTC.
fn timestamp(text: &str) -> Option<i64> {
    match text {
        "infinity" => return Some(LATEST),
        "-infinity" => return Some(EARLIEST),
        _ => {}
    }
    let before_christ = text.strip_suffix(" BC");
    let text = before_christ.unwrap_or(text);
    let (date, time_of_day) = text.split_once(' ').map_or((text, None), |(date, time)| (date, Some(time)));
    let (year, rest) = date.split_once('-')?;
    let (month, day) = rest.split_once('-')?;
    let year = i32::try_from(year.parse::<u32>().ok()?).ok()?;
    let date = CivilDate::new(
        if before_christ.is_some() { 1 - year } else { year },
        month.parse().ok()?,
        day.parse().ok()?,
    )?;
    let micros = time_of_day.map_or(Some(0), |text| time(text.strip_suffix("+00").unwrap_or(text)))?;
    date.epoch_day().checked_mul(MICROS_PER_DAY)?.checked_add(micros)
}

/// The microseconds of `hours:minutes:seconds`, with any fraction.
fn time(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let (hours, rest) = whole.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':')?;
    let number = |digits: &str| digits.parse::<u32>().ok().map(i64::from);
    let micros = number(fraction)? * 10_i64.pow(6_u32.checked_sub(fraction.len().try_into().ok()?)?);
    ((number(hours)? * 60 + number(minutes)?) * 60 + number(seconds)?)
        .checked_mul(MICROS_PER_SECOND)?
        .checked_add(micros)
}

/// The microseconds of an interval such as `1 year -2 mons 3 days -04:05:06`. As in Flink CDC, a year has 365.25 days.
fn interval(text: &str) -> Option<i64> {
    const MICROS_PER_YEAR: i64 = 36_525 * MICROS_PER_DAY / 100;
    let mut words = text.split(' ');
    let mut sum = 0_i64;
    while let Some(word) = words.next() {
        let micros = match words.next().map(|unit| unit.trim_end_matches('s')) {
            Some("year") => word.parse::<i64>().ok()?.checked_mul(MICROS_PER_YEAR)?,
            Some("mon") => word.parse::<i64>().ok()?.checked_mul(MICROS_PER_YEAR / 12)?,
            Some("day") => word.parse::<i64>().ok()?.checked_mul(MICROS_PER_DAY)?,
            Some(_) => return None,
            None => {
                word.strip_prefix('-').map_or_else(|| time(word), |rest| time(rest).map(|micros| -micros))?
            }
        };
        sum = sum.checked_add(micros)?;
    }
    Some(sum)
}
