//! The values of a database's columns, and what they become in a column of each declared type.
//!
//! The snapshot and the log both pass through here, which is why they agree. A date or a time that is declared as a
//! number or a string is the count that Flink CDC gives for it.

use arrow::buffer::Buffer;
use arrow::datatypes::TimeUnit;
use tamias_runtime::internal::text::{write_date, write_timestamp};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::TypeKind;

use crate::db::rows::{Cell, Scratch, put, put_text};
use crate::format::column::Column;
use crate::format::value::{Invalid, Spelling, from_epoch, from_wall_clock};

pub(super) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(super) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Unsigned(u64),
    Float(f32),
    Double(f64),
    /// A string, or the usual text of any other value, such as a decimal or an array.
    Text(&'a str),
    Bytes(&'a [u8]),
    /// Bytes, as hexadecimal digits.
    Hex(&'a str),
    /// The bits of a `BIT`, and the number of bytes that they take.
    Bits(u64, usize),
    /// The members of a `SET`, with commas between them.
    Set(&'a str),
    /// Days since the epoch.
    Date(i64),
    /// Microseconds, which in MySQL may be negative or more than a day.
    Time(i64),
    /// A reading of the wall clock, in microseconds since the epoch. `digits` are those of its column's fraction.
    DateTime {
        micros: i64,
        digits: u8,
    },
    /// Microseconds since the epoch.
    Instant {
        micros: i64,
        digits: u8,
    },
}

/// Puts values into columns.
pub(super) struct Converter {
    /// The zone in which a wall clock and an instant correspond.
    zone: TimeZone,
    spelling: Spelling,
    scratch: Scratch,
    /// An empty block. No string can point into it, so each is copied.
    block: Buffer,
}

impl Converter {
    pub(super) fn new(zone: TimeZone) -> Self {
        let spelling = Spelling { time_zone: Some(zone), ..Spelling::default() };
        Self { zone, spelling, scratch: Scratch::default(), block: Buffer::default() }
    }

    #[inline]
    pub(super) fn put(&mut self, column: &mut Column, row: usize, value: Value<'_>) -> Result<(), Invalid> {
        use TimeUnit::Microsecond;
        use TypeKind::{Array, Date, Time, Timestamp, TimestampLtz};
        let kind = column.kind();
        let count = match (value, kind) {
            (Value::Null, _) => return self.put_cell(column, row, Cell::Null),
            (Value::Integer(value), _) => return self.put_cell(column, row, Cell::Integer(value)),
            (Value::Unsigned(value), _) => {
                let cell = i64::try_from(value).map_or(Cell::Unsigned(value), Cell::Integer);
                return self.put_cell(column, row, cell);
            }
            (Value::Float(value), _) => return self.put_cell(column, row, Cell::Float(value)),
            (Value::Double(value), _) => return self.put_cell(column, row, Cell::Double(value)),
            (Value::Bytes(bytes), _) => return self.put_cell(column, row, Cell::Bytes(bytes)),
            (Value::Hex(digits), _) => {
                let bytes = hex::decode(digits).map_err(|_| Invalid::Malformed)?;
                return self.put_cell(column, row, Cell::Bytes(&bytes));
            }
            (Value::Text(text), _) if kind.is_binary() => {
                return self.put_cell(column, row, Cell::Bytes(text.as_bytes()));
            }
            (Value::Set(members), Array(_)) => return self.put_members(column, row, members),
            (Value::Text(text) | Value::Set(text), _) => return self.put_text(column, row, text),
            (Value::Boolean(value), _) if kind.is_string() => {
                return self.put_text(column, row, if value { "true" } else { "false" });
            }
            (Value::Boolean(value), _) if kind.is_binary() => {
                return self.put_cell(column, row, Cell::Bytes(&[value.into()]));
            }
            (Value::Boolean(value), _) => return self.put_cell(column, row, Cell::Integer(value.into())),
            (Value::Bits(bits, len), _) if kind.is_binary() => {
                return self.put_cell(column, row, Cell::Bytes(&bits.to_le_bytes()[..len.min(8)]));
            }
            (Value::Bits(bits, _), _) => return self.put(column, row, Value::Unsigned(bits)),
            (Value::Date(days), Date | Timestamp(_) | TimestampLtz(_)) => {
                from_wall_clock(days.saturating_mul(86_400), TimeUnit::Second, self.zone, kind)?
            }
            (Value::Time(micros), Time(_)) => from_epoch(micros, Microsecond, kind)?,
            (Value::DateTime { micros, .. }, Timestamp(_) | TimestampLtz(_)) => {
                from_wall_clock(micros, Microsecond, self.zone, kind)?
            }
            (Value::DateTime { micros, .. }, Date) => micros.div_euclid(MICROS_PER_DAY),
            (Value::Instant { micros, .. }, TimestampLtz(_)) => from_epoch(micros, Microsecond, kind)?,
            (Value::Instant { micros, digits }, Timestamp(_) | Date) => {
                let micros = micros.saturating_add(self.zone.offset_at(micros.div_euclid(1000)) * 1000);
                return self.put(column, row, Value::DateTime { micros, digits });
            }
            (Value::Instant { micros, .. }, _) if kind.is_string() => {
                let text = wall_clock(micros, 6).replacen(' ', "T", 1);
                return self.put_text(
                    column,
                    row,
                    &format!("{}Z", text.trim_end_matches('0').trim_end_matches('.')),
                );
            }
            (Value::Date(count) | Value::Time(count) | Value::DateTime { micros: count, digits: 4.. }, _)
                if kind.is_string() || kind.is_numeric() =>
            {
                return self.put_cell(column, row, Cell::Integer(count));
            }
            (Value::DateTime { micros, .. }, _) if kind.is_string() || kind.is_numeric() => {
                return self.put_cell(column, row, Cell::Integer(micros.div_euclid(1000)));
            }
            _ => return Err(Invalid::Malformed),
        };
        column.put_integer(row, count);
        Ok(())
    }

    #[inline]
    fn put_cell(&mut self, column: &mut Column, row: usize, cell: Cell<'_>) -> Result<(), Invalid> {
        put(column, row, cell, &self.spelling, &mut self.scratch)
    }

    #[inline]
    fn put_text(&self, column: &mut Column, row: usize, text: &str) -> Result<(), Invalid> {
        put_text(column, row, text, &self.spelling, &self.block)
    }

    fn put_members(&self, column: &mut Column, row: usize, members: &str) -> Result<(), Invalid> {
        let mut next = column.start_list(row);
        for member in members.split_terminator(',') {
            self.put_text(&mut column.children[0], next, member)?;
            next += 1;
        }
        column.end_list(next);
        Ok(())
    }
}

impl Value<'_> {
    /// The value as a message shows it.
    pub(super) fn describe(self) -> String {
        match self {
            Self::Null => "NULL".to_owned(),
            Self::Boolean(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Unsigned(value) | Self::Bits(value, _) => value.to_string(),
            Self::Float(value) => value.to_string(),
            Self::Double(value) => value.to_string(),
            Self::Text(text) | Self::Hex(text) | Self::Set(text) => text.to_owned(),
            Self::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            Self::Date(days) => {
                let mut text = String::new();
                write_date(&mut text, days);
                text
            }
            Self::Time(micros) => duration(micros),
            Self::DateTime { micros, digits } | Self::Instant { micros, digits } => {
                wall_clock(micros, digits)
            }
        }
    }
}

/// Microseconds since the epoch, as `2024-01-31 12:00:00` with `digits` of the fraction.
pub(super) fn wall_clock(micros: i64, digits: u8) -> String {
    let mut text = String::new();
    let nanos = micros.rem_euclid(MICROS_PER_SECOND) as u32 * 1000;
    write_timestamp(&mut text, micros.div_euclid(MICROS_PER_SECOND), nanos, digits);
    text
}

/// Microseconds, as `-838:59:59.000000`.
pub(super) fn duration(micros: i64) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let seconds = micros.unsigned_abs() / 1_000_000;
    let fraction = micros.unsigned_abs() % 1_000_000;
    format!("{sign}{:02}:{:02}:{:02}.{fraction:06}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
