//! MySQL's columns, and what their stored values mean. A query and the log both give a [`Stored`] value.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use tamias_runtime::internal::time::CivilDate;
use tamias_runtime::{Error, Result};

use super::geometry;
use crate::cdc::database::RemoteColumn;
use crate::cdc::keys::{KeyColumn, KeyOrder};
use crate::cdc::value::{MICROS_PER_DAY, MICROS_PER_SECOND, Value, duration, wall_clock};
use crate::db::dialect::Dialect;

/// What it takes to read a column's values. Checkpoints hold it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    Signed,
    Unsigned,
    /// A decimal, with its scale.
    Decimal(u8),
    Float,
    Double,
    /// The number of bits.
    Bit(u8),
    Year,
    Date,
    /// These three have the digits of their fraction.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// Text, with the name of its character set.
    Text(String),
    Binary,
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
    Geometry,
    /// These three are MariaDB's.
    Uuid,
    Inet4,
    Inet6,
}

/// A column as the server describes it now.
#[derive(Clone)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) is_nullable: bool,
    /// It is empty for a column that is not text.
    pub(super) collation: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stored<'a> {
    Null,
    Signed(i64),
    /// Also a year, the bits of a `BIT` or a `SET`, and the number of an `ENUM`'s label.
    Unsigned(u64),
    Float(f32),
    Double(f64),
    /// Text in the column's character set, or bytes.
    Bytes(&'a [u8]),
    /// The text of a decimal or of JSON, as the server writes it.
    Printed(&'a str),
    /// A date, and the microseconds since its midnight. It need not be a day of the calendar.
    Day {
        year: u16,
        month: u8,
        day: u8,
        micros: i64,
    },
    /// The microseconds of a `TIME`, or those since the epoch of a `TIMESTAMP`, where zero is `0000-00-00`.
    Micros(i64),
}

impl Kind {
    pub(super) fn text(charset: &str) -> Self {
        match charset {
            "binary" => Self::Binary,
            _ => Self::Text(charset.to_owned()),
        }
    }

    /// As in Flink CDC, a date that is none is NULL, or the epoch in a column that cannot be NULL.
    #[inline]
    pub(super) fn value<'a>(
        &'a self,
        stored: Stored<'a>,
        is_nullable: bool,
        buffer: &'a mut String,
    ) -> Result<Value<'a>> {
        Ok(match (self, stored) {
            (_, Stored::Null) => Value::Null,
            (_, Stored::Signed(value)) => Value::Integer(value),
            (_, Stored::Float(value)) => Value::Float(value),
            (_, Stored::Double(value)) => Value::Double(value),
            (_, Stored::Printed(text)) => Value::Text(text),
            (Self::Text(charset), Stored::Bytes(bytes)) => Value::Text(decode(charset, bytes, buffer)?),
            (Self::Json, Stored::Bytes(bytes)) => Value::Text(decode("utf8mb4", bytes, buffer)?),
            (Self::Geometry, Stored::Bytes(bytes)) => {
                geometry::write_json(bytes, buffer)
                    .ok_or_else(|| Error::bad_data("a geometry cannot be read"))?;
                Value::Text(buffer)
            }
            (Self::Uuid | Self::Inet4 | Self::Inet6, Stored::Bytes(bytes)) => {
                self.write_address(bytes, buffer);
                Value::Text(buffer)
            }
            (_, Stored::Bytes(bytes)) => Value::Bytes(bytes),
            (Self::Bit(1), Stored::Unsigned(bit)) => Value::Boolean(bit != 0),
            (Self::Bit(len), Stored::Unsigned(bits)) => Value::Bits(bits, len.div_ceil(8).into()),
            (Self::Enum(_), Stored::Unsigned(0)) => Value::Text(""),
            (Self::Enum(labels), Stored::Unsigned(number)) => {
                Value::Text(labels.get(number as usize - 1).ok_or_else(unknown_label)?)
            }
            (Self::Set(labels), Stored::Unsigned(bits)) => {
                for (count, bit) in (0..64).filter(|bit| bits >> bit & 1 == 1).enumerate() {
                    buffer.push_str(if count == 0 { "" } else { "," });
                    buffer.push_str(labels.get(bit).ok_or_else(unknown_label)?);
                }
                Value::Set(buffer)
            }
            (_, Stored::Unsigned(value)) => Value::Unsigned(value),
            (Self::Timestamp(_), Stored::Micros(0)) if is_nullable => Value::Null,
            (&Self::Timestamp(digits), Stored::Micros(micros)) => Value::Instant { micros, digits },
            (_, Stored::Micros(micros)) => Value::Time(micros),
            (_, Stored::Day { year, month, day, micros }) => {
                let micros = match epoch_micros(year, month, day, micros) {
                    None if is_nullable => return Ok(Value::Null),
                    known => known.unwrap_or(0),
                };
                match *self {
                    Self::DateTime(digits) => Value::DateTime { micros, digits },
                    _ => Value::Date(micros / MICROS_PER_DAY),
                }
            }
        })
    }

    /// Appends the text from which [`Column::literal`] makes SQL.
    pub(super) fn write_key_part(&self, stored: Stored<'_>, key: &mut String) {
        match (self, stored) {
            (_, Stored::Signed(value)) => key.push_str(itoa::Buffer::new().format(value)),
            (_, Stored::Unsigned(value)) => key.push_str(itoa::Buffer::new().format(value)),
            (_, Stored::Null) => key.push_str("NULL"),
            (_, Stored::Float(value)) => _ = write!(key, "{:e}", f64::from(value)),
            (_, Stored::Double(value)) => _ = write!(key, "{value:e}"),
            (_, Stored::Printed(text)) => key.push_str(text),
            (Self::Uuid | Self::Inet4 | Self::Inet6, Stored::Bytes(bytes)) => self.write_address(bytes, key),
            (_, Stored::Bytes(bytes)) => key.push_str(&hex::encode(bytes)),
            (Self::Timestamp(_), Stored::Micros(0)) => key.push_str("0000-00-00 00:00:00.000000"),
            (Self::Timestamp(_), Stored::Micros(micros)) => key.push_str(&wall_clock(micros, 6)),
            (_, Stored::Micros(micros)) => key.push_str(&duration(micros)),
            (Self::Date, Stored::Day { year, month, day, .. }) => {
                _ = write!(key, "{year:04}-{month:02}-{day:02}")
            }
            (_, Stored::Day { year, month, day, micros }) => {
                _ = write!(key, "{year:04}-{month:02}-{day:02} {}", duration(micros));
            }
        }
    }

    /// The log leaves out the zeros at the end of such a value.
    fn write_address(&self, bytes: &[u8], out: &mut String) {
        let padded: [u8; 16] = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
        _ = match self {
            Self::Inet4 => write!(out, "{}", Ipv4Addr::new(padded[0], padded[1], padded[2], padded[3])),
            Self::Inet6 => write!(out, "{}", Ipv6Addr::from(padded)),
            _ => write!(out, "{}", uuid::Uuid::from_bytes(padded)),
        };
    }
}

impl Column {
    pub(super) fn quoted(&self) -> String {
        Dialect::MySql.quote(&self.name)
    }

    /// What a query selects, to get the value as the log has it.
    pub(super) fn selected(&self) -> String {
        match self.kind {
            Kind::Enum(_) | Kind::Set(_) | Kind::Bit(_) | Kind::Year => {
                format!("CAST({} AS UNSIGNED)", self.quoted())
            }
            Kind::Uuid | Kind::Inet6 => format!("CAST({} AS BINARY(16))", self.quoted()),
            Kind::Inet4 => format!("CAST({} AS BINARY(4))", self.quoted()),
            _ => self.quoted(),
        }
    }

    /// A part of a key as SQL that compares as the column's values do.
    pub(super) fn literal(&self, part: &str) -> String {
        match &self.kind {
            Kind::Text(charset) => format!("_{charset} X'{part}' COLLATE {}", self.collation),
            Kind::Binary | Kind::Json | Kind::Geometry => format!("_binary X'{part}'"),
            Kind::Date | Kind::DateTime(_) | Kind::Timestamp(_) => format!("'{part}'"),
            Kind::Time(_) => format!("CAST('{part}' AS TIME(6))"),
            Kind::Uuid => format!("CAST('{part}' AS UUID)"),
            Kind::Inet4 => format!("CAST('{part}' AS INET4)"),
            Kind::Inet6 => format!("CAST('{part}' AS INET6)"),
            _ => part.to_owned(),
        }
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
        let of_server = |name: &str| KeyOrder::OfServer(name.to_owned());
        let order = match self.kind {
            Kind::Signed | Kind::Unsigned | Kind::Year | Kind::Bit(_) | Kind::Enum(_) | Kind::Set(_) => {
                KeyOrder::Integer
            }
            Kind::Decimal(_) | Kind::Float | Kind::Double => of_server("number"),
            Kind::Date | Kind::DateTime(_) | Kind::Timestamp(_) => of_server("date"),
            Kind::Time(_) => of_server("time"),
            Kind::Text(_) => of_server(&self.collation),
            Kind::Binary | Kind::Json | Kind::Geometry => of_server("binary"),
            Kind::Uuid | Kind::Inet4 | Kind::Inet6 => of_server("address"),
        };
        KeyColumn { name: self.name.clone(), order }
    }
}

/// The microseconds since the epoch, unless the date is no day of the calendar.
pub(super) fn epoch_micros(year: u16, month: u8, day: u8, micros: i64) -> Option<i64> {
    Some(CivilDate::new(year.into(), month.into(), day.into())?.epoch_day() * MICROS_PER_DAY + micros)
}

pub(super) fn micros_of(hours: i64, minutes: i64, seconds: i64, micros: i64) -> i64 {
    ((hours * 60 + minutes) * 60 + seconds) * MICROS_PER_SECOND + micros
}

/// Text in one of the server's character sets. Bytes that are no character become U+FFFD, as in Flink CDC.
#[inline]
pub(super) fn decode<'a>(charset: &str, bytes: &'a [u8], buffer: &'a mut String) -> Result<&'a str> {
    let label = match charset {
        "utf8mb4" | "utf8mb3" | "utf8" | "ascii" | "binary" => match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => return Ok(text),
            Err(_) => "utf-8",
        },
        "utf32" => {
            let characters =
                bytes.as_chunks().0.iter().map(|bytes| char::from_u32(u32::from_be_bytes(*bytes)));
            buffer.extend(characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)));
            return Ok(buffer);
        }
        "ucs2" | "utf16" => "utf-16be",
        "utf16le" => "utf-16le",
        "cp932" => "shift_jis",
        "ujis" | "eucjpms" => "euc-jp",
        "euckr" => "euc-kr",
        "koi8r" => "koi8-r",
        "koi8u" => "koi8-u",
        "latin7" => "iso-8859-13",
        "macroman" => "macintosh",
        "tis620" => "tis-620",
        // The others that are known have MySQL's name. Its `latin1` is Windows-1252, as on the web.
        other => other,
    };
    let encoding = Encoding::for_label(label.as_bytes()).ok_or_else(|| {
        Error::unsupported(format!("the character set {charset}"))
            .help("convert the column to utf8mb4, or leave it out")
    })?;
    match encoding.decode_without_bom_handling(bytes).0 {
        std::borrow::Cow::Borrowed(text) => Ok(text),
        std::borrow::Cow::Owned(text) => {
            *buffer = text;
            Ok(buffer)
        }
    }
}

fn unknown_label() -> Error {
    Error::bad_data("a value is none of the labels that the column is known to have")
        .help("the column has been changed without an entry in the log; start the job afresh")
}
