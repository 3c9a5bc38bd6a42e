//! The types of a state's columns, in words of our own. A checkpoint holds them, so that an edited query can decode its rows.

use std::fmt::{self, Display};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::nested::usual_layout;
use super::plain::Form;
use crate::Result;

/// The types without parameters, by their names in a checkpoint.
const SIMPLE: [(&str, DataType); 28] = [
    ("null", DataType::Null),
    ("boolean", DataType::Boolean),
    ("int8", DataType::Int8),
    ("int16", DataType::Int16),
    ("int32", DataType::Int32),
    ("int64", DataType::Int64),
    ("uint8", DataType::UInt8),
    ("uint16", DataType::UInt16),
    ("uint32", DataType::UInt32),
    ("uint64", DataType::UInt64),
    ("float16", DataType::Float16),
    ("float32", DataType::Float32),
    ("float64", DataType::Float64),
    ("string", DataType::Utf8View),
    ("bytes", DataType::BinaryView),
    ("date", DataType::Date32),
    ("date-ms", DataType::Date64),
    ("time-s", DataType::Time32(TimeUnit::Second)),
    ("time-ms", DataType::Time32(TimeUnit::Millisecond)),
    ("time-us", DataType::Time64(TimeUnit::Microsecond)),
    ("time-ns", DataType::Time64(TimeUnit::Nanosecond)),
    ("duration-s", DataType::Duration(TimeUnit::Second)),
    ("duration-ms", DataType::Duration(TimeUnit::Millisecond)),
    ("duration-us", DataType::Duration(TimeUnit::Microsecond)),
    ("duration-ns", DataType::Duration(TimeUnit::Nanosecond)),
    ("months", DataType::Interval(IntervalUnit::YearMonth)),
    ("days-ms", DataType::Interval(IntervalUnit::DayTime)),
    ("months-days-ns", DataType::Interval(IntervalUnit::MonthDayNano)),
];

/// The units of a timestamp, by their digits after the second.
const UNITS: [(u8, TimeUnit); 4] = [
    (0, TimeUnit::Second),
    (3, TimeUnit::Millisecond),
    (6, TimeUnit::Microsecond),
    (9, TimeUnit::Nanosecond),
];

/// A type as far as it decides what bytes mean. It has no names of fields, and none of Arrow's other layouts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SavedType {
    Decimal {
        bits: u16,
        precision: u8,
        scale: i8,
    },
    Timestamp {
        digits: u8,
        zone: Option<String>,
    },
    List(Box<SavedType>),
    Struct(Vec<SavedType>),
    /// A number that is written as a string, because the state has it in a dictionary or in runs.
    Wrapped(Box<SavedType>),
    #[serde(untagged)]
    Simple(String),
}

impl SavedType {
    pub(crate) fn of(data_type: &DataType) -> Result<Self> {
        if let Some((name, _)) = SIMPLE.iter().find(|(_, simple)| simple == data_type) {
            return Ok(Self::Simple((*name).to_owned()));
        }
        let decimal =
            |bits, precision: &u8, scale: &i8| Self::Decimal { bits, precision: *precision, scale: *scale };
        Ok(match data_type {
            DataType::Decimal32(precision, scale) => decimal(32, precision, scale),
            DataType::Decimal64(precision, scale) => decimal(64, precision, scale),
            DataType::Decimal128(precision, scale) => decimal(128, precision, scale),
            DataType::Decimal256(precision, scale) => decimal(256, precision, scale),
            DataType::Timestamp(unit, zone) => Self::Timestamp {
                digits: UNITS.iter().find(|(_, known)| known == unit).map_or(0, |(digits, _)| *digits),
                zone: zone.as_deref().map(str::to_owned),
            },
            DataType::List(item) => Self::List(Box::new(Self::of(item.data_type())?)),
            DataType::Struct(fields) => {
                Self::Struct(Self::of_all(fields.iter().map(|field| field.data_type()))?)
            }
            other => match usual_layout(other)? {
                usual if Form::of(&usual) == Form::String => Self::of(&usual)?,
                usual => Self::Wrapped(Box::new(Self::of(&usual)?)),
            },
        })
    }

    pub(crate) fn of_all<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<Vec<Self>> {
        types.into_iter().map(Self::of).collect()
    }

    /// Whether `other` is this type, or holds all its values.
    pub(crate) fn widens_to(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self == other => true,
            (Self::List(item), Self::List(other)) => item.widens_to(other),
            (Self::Struct(fields), Self::Struct(others)) => Self::all_widen(fields, others),
            (Self::Timestamp { digits, zone }, Self::Timestamp { digits: more, zone: other }) => {
                digits <= more && zone == other
            }
            (Self::Simple(name), Self::Simple(other)) if name == "float32" => other == "float64",
            // The digits of an integer type are more than it can always hold.
            (Self::Decimal { .. }, Self::Simple(_)) => false,
            _ => self
                .digits()
                .zip(other.digits())
                .is_some_and(|(own, other)| own.0 <= other.0 && own.1 <= other.1),
        }
    }

    pub(crate) fn all_widen(types: &[Self], others: &[Self]) -> bool {
        types.len() == others.len() && types.iter().zip(others).all(|(own, other)| own.widens_to(other))
    }

    /// The digits before and after the point, if it is a type of exact numbers.
    fn digits(&self) -> Option<(i16, i8)> {
        match self.to_arrow()? {
            DataType::Int8 => Some((3, 0)),
            DataType::Int16 => Some((5, 0)),
            DataType::Int32 => Some((10, 0)),
            DataType::Int64 => Some((19, 0)),
            DataType::Decimal128(precision, scale) => Some((i16::from(precision) - i16::from(scale), scale)),
            _ => None,
        }
    }

    /// An Arrow type that decodes the same bytes, or `None` for a name that this release does not know.
    pub(crate) fn to_arrow(&self) -> Option<DataType> {
        Some(match *self {
            Self::Simple(ref name) => SIMPLE.into_iter().find(|(known, _)| known == name)?.1,
            Self::Decimal { bits: 32, precision, scale } => DataType::Decimal32(precision, scale),
            Self::Decimal { bits: 64, precision, scale } => DataType::Decimal64(precision, scale),
            Self::Decimal { bits: 128, precision, scale } => DataType::Decimal128(precision, scale),
            Self::Decimal { precision, scale, .. } => DataType::Decimal256(precision, scale),
            Self::Timestamp { digits, ref zone } => {
                let (_, unit) = UNITS.into_iter().find(|(known, _)| *known == digits)?;
                DataType::Timestamp(unit, zone.as_deref().map(Arc::from))
            }
            Self::List(ref item) => DataType::new_list(item.to_arrow()?, true),
            Self::Struct(ref fields) => {
                let field = |(index, field): (usize, &Self)| {
                    Some(Field::new(index.to_string(), field.to_arrow()?, true))
                };
                DataType::Struct(fields.iter().enumerate().map(field).collect::<Option<_>>()?)
            }
            Self::Wrapped(ref values) => {
                DataType::Dictionary(Box::new(DataType::Int32), Box::new(values.to_arrow()?))
            }
        })
    }
}

impl Display for SavedType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simple(name) => f.write_str(name),
            Self::Decimal { bits, precision, scale } => write!(f, "decimal{bits}({precision}, {scale})"),
            Self::Timestamp { digits, zone: None } => write!(f, "timestamp({digits})"),
            Self::Timestamp { digits, zone: Some(zone) } => write!(f, "timestamp({digits}, {zone})"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Struct(fields) => write!(f, "struct<{}>", fields.iter().join(", ")),
            Self::Wrapped(values) => write!(f, "dictionary<{values}>"),
        }
    }
}
