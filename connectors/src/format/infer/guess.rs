//! The narrowest type that holds all of some values.

use std::sync::Arc;

use arrow::buffer::Buffer;
use indexmap::IndexMap;
use serde_json::{Map, Number, Value};
use tamias_runtime::types::{Field, TypeKind};

use super::digits::{MAX_DIGITS, survives_double};
use crate::format::column::Column;
use crate::format::value::{Spelling, parse_date_time, trim};

/// How many objects and arrays may lie within each other. What lies deeper is kept as its JSON.
const MAX_DEPTH: usize = 10;
/// Within a column, objects with more keys than this in all are maps.
const MAX_FIELDS: usize = 200;

/// What the values so far have in common.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Guess {
    /// There has been none but NULL.
    #[default]
    Unknown,
    Boolean,
    Integer,
    /// Whole numbers within a `BIGINT`, of which a `DOUBLE` would round some.
    PreciseInteger,
    /// Whole numbers, of which some are beyond a `BIGINT`.
    LongInteger,
    Double,
    Date,
    /// Timestamps, with the most digits that any has after its seconds.
    Timestamp(u8),
    /// The same, for those with an offset.
    Instant(u8),
    Array(Box<Guess>),
    Row(Fields),
    /// A string holds any value.
    Text,
}

/// The keys of some objects, in the order in which they first came.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Fields(IndexMap<String, Guess>);

impl Guess {
    /// Takes in a cell of text, which may spell a value of any type.
    pub(crate) fn add_cell(&mut self, text: &str, spelling: &Spelling) {
        let text = trim(text);
        if text.is_empty() || *self == Self::Text {
            return;
        }
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return self.widen(Self::Boolean);
        }
        match Self::of_string(text, spelling) {
            Self::Text => self.widen(Self::of_spelt_number(text, spelling)),
            temporal => self.widen(temporal),
        }
    }

    /// The type of the values. Where nothing is known of them, it is a string.
    pub(crate) fn kind(&self) -> TypeKind {
        let precision = |digits: u8| digits.clamp(1, 9).next_multiple_of(3);
        match self {
            Self::Unknown | Self::Text => TypeKind::STRING,
            Self::Boolean => TypeKind::Boolean,
            Self::Integer | Self::PreciseInteger => TypeKind::BigInt,
            Self::LongInteger => TypeKind::Decimal(MAX_DIGITS as u8, 0),
            Self::Double => TypeKind::Double,
            Self::Date => TypeKind::Date,
            Self::Timestamp(digits) => TypeKind::Timestamp(precision(*digits)),
            Self::Instant(digits) => TypeKind::TimestampLtz(precision(*digits)),
            Self::Array(element) => TypeKind::Array(Arc::new(element.kind().nullable())),
            Self::Row(fields) if fields.0.is_empty() || fields.0.len() > MAX_FIELDS => {
                TypeKind::Map(Arc::new(TypeKind::STRING.nullable()), Arc::new(TypeKind::STRING.nullable()))
            }
            Self::Row(fields) => TypeKind::Row(fields.columns().into()),
        }
    }

    /// Takes in a value that lies within `depth` others.
    fn add_json(&mut self, value: &Value, spelling: &Spelling, depth: usize) {
        match (value, &*self) {
            (Value::Array(_), Self::Unknown) if depth < MAX_DEPTH => *self = Self::Array(Box::default()),
            (Value::Object(_), Self::Unknown) if depth < MAX_DEPTH => *self = Self::Row(Fields::default()),
            _ => {}
        }
        match (value, self) {
            (Value::Null, _) | (_, Self::Text) => {}
            (Value::Array(elements), Self::Array(known)) => {
                for element in elements {
                    known.add_json(element, spelling, depth + 1);
                }
            }
            (Value::Object(members), Self::Row(known)) => known.add_at(members, spelling, depth + 1),
            (Value::Array(_) | Value::Object(_), known) => *known = Self::Text,
            (Value::Bool(_), known) => known.widen(Self::Boolean),
            (Value::Number(number), known) => known.widen(Self::of_number(number)),
            (Value::String(text), known) => known.widen(Self::of_string(text, spelling)),
        }
    }

    /// Takes in a scalar.
    fn widen(&mut self, other: Self) {
        use Guess::{Date, Double, Instant, Integer, LongInteger, PreciseInteger, Text, Timestamp, Unknown};
        *self = match (std::mem::take(self), other) {
            (Unknown, only) | (only, Unknown) => only,
            (Integer, wider @ (PreciseInteger | LongInteger | Double))
            | (wider @ (PreciseInteger | LongInteger | Double), Integer) => wider,
            (PreciseInteger, LongInteger) | (LongInteger, PreciseInteger) => LongInteger,
            (Date, Timestamp(digits)) | (Timestamp(digits), Date) => Timestamp(digits),
            (Timestamp(a), Timestamp(b)) => Timestamp(a.max(b)),
            (Instant(a), Instant(b)) => Instant(a.max(b)),
            (a, b) if a == b => a,
            _ => Text,
        };
    }

    /// The parser gives a whole number beyond 64 bits as a float.
    fn of_number(number: &Number) -> Self {
        let magnitude = number.as_f64().unwrap_or_default().abs();
        if number.is_i64() {
            if survives_double(&number.to_string()) { Self::Integer } else { Self::PreciseInteger }
        } else if (i64::MAX as f64..1e38).contains(&magnitude) {
            Self::LongInteger
        } else {
            Self::Double
        }
    }

    /// A date or a timestamp, or else text.
    fn of_string(text: &str, spelling: &Spelling) -> Self {
        let parsed = match parse_date_time(text, spelling.date_pattern.as_ref()) {
            Ok(parsed) => parsed,
            Err(_) if spelling.is_zero_date_null && text.starts_with("0000-00-00") => return Self::Unknown,
            Err(_) => return Self::Text,
        };
        let Some((_, time)) = text.split_once(':') else {
            // With dots it may as well be the number of a version.
            let is_doubtful = spelling.date_pattern.is_none() && !text.contains(['-', '/']);
            return if is_doubtful || parsed.offset.is_some() { Self::Text } else { Self::Date };
        };
        let fraction = time.split_once(['.', ',']).map_or("", |(_, fraction)| fraction);
        let digits = fraction.bytes().take_while(u8::is_ascii_digit).take(9).count() as u8;
        if parsed.offset.is_some() { Self::Instant(digits) } else { Self::Timestamp(digits) }
    }

    /// A number, or else text. Digits after a zero or a plus are a code, such as a postal code or a telephone number.
    fn of_spelt_number(text: &str, spelling: &Spelling) -> Self {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let is_code = matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        if is_code || !text.contains(|c: char| c.is_ascii_digit()) {
            return Self::Text;
        }
        let point = if spelling.decimal_comma { ',' } else { '.' };
        let is_whole = !text.contains([point, 'e', 'E']);
        let candidates: &[Self] =
            if is_whole { &[Self::Integer, Self::LongInteger] } else { &[Self::Double] };
        let fits = |guess: &&Self| {
            let mut column = Column::new(Field::new("", guess.kind().nullable()));
            spelling.put(&mut column, 0, text, &Buffer::default()).is_ok()
        };
        let is_rounded = || {
            let ungrouped = text.replace(|c: char| c != point && !"0123456789eE+-".contains(c), "");
            !survives_double(&ungrouped.replace(point, "."))
        };
        match candidates.iter().find(fits) {
            Some(Self::Integer) if is_rounded() => Self::PreciseInteger,
            Some(Self::Double) if is_rounded() => Self::Text,
            Some(guess) => guess.clone(),
            None => Self::Text,
        }
    }
}

impl Fields {
    /// Takes in a row.
    pub(crate) fn add(&mut self, row: &Map<String, Value>, spelling: &Spelling) {
        self.add_at(row, spelling, 0);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Guess)> {
        self.0.iter()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn columns(&self) -> Vec<Field> {
        self.iter().map(|(name, guess)| Field::new(name, guess.kind().nullable())).collect()
    }

    fn add_at(&mut self, object: &Map<String, Value>, spelling: &Spelling, depth: usize) {
        // No column can have an empty name.
        for (key, value) in object.iter().filter(|(key, _)| !key.is_empty()) {
            self.0.entry(key.clone()).or_default().add_json(value, spelling, depth);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_get_a_type_only_if_it_loses_nothing_of_them() {
        for (cells, expected) in [
            ("1| -2 |", "BIGINT"),
            ("1|2.5|1e3", "DOUBLE"),
            ("1|12345678901234567890123", "DECIMAL(38, 0)"),
            ("1.5|12345678901234567890123", "STRING"),
            ("1.5|12345678901234567.89", "STRING"),
            ("9007199254740993|1|1.5", "STRING"),
            ("1|9007199254740993", "BIGINT"),
            ("9007199254740993|12345678901234567890123", "DECIMAL(38, 0)"),
            ("0.30000000000000004|0.10000000000000001|2.50000000000000000000|0.0|1710403500000001", "DOUBLE"),
            ("1e-999", "STRING"),
            ("1|007", "STRING"),
            ("+4930123", "STRING"),
            ("NaN", "STRING"),
            ("1,5", "STRING"),
            ("TRUE|false", "BOOLEAN"),
            ("true|1", "STRING"),
            ("2024-03-14|2024/3/15", "DATE"),
            ("2024.1.2", "STRING"),
            ("01/02/2024", "STRING"),
            ("2024-03-14|2024-03-14 08:05", "TIMESTAMP(3)"),
            ("2024-03-14T08:05:00.1234Z", "TIMESTAMP_LTZ(6)"),
            ("2024-03-14T08:05:00Z|2024-03-14 08:05:00", "STRING"),
            ("", "STRING"),
        ] {
            let mut guess = Guess::default();
            cells.split('|').for_each(|cell| guess.add_cell(cell, &Spelling::default()));
            assert_eq!(guess.kind().to_string(), expected, "{cells}");
        }
    }
}
