//! MySQL's binary JSON, and the differences that the log may have in place of a new value.
//!
//! The text is the one that a query gives, to the byte, or else a retraction would not match its row.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use mysql_common::binlog::jsonb::{JsonDom, JsonNumber, JsonScalar, OpaqueValue, Value};
use mysql_common::constants::ColumnType;
use mysql_common::io::ParseBuf;

use super::row_image::write_decimal;

/// The server's limit is 100.
const MOST_DEPTH: usize = 128;

const REPLACE: u8 = 0;
const INSERT: u8 = 1;
const REMOVE: u8 = 2;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Json {
    /// Its text.
    Scalar(String),
    Double(f64),
    Array(Vec<Json>),
    /// The server keeps members in the order of their names' lengths, and then of their bytes.
    Object(Vec<(String, Json)>),
}

/// A step of a path.
enum Step {
    Member(String),
    Index(usize),
    FromEnd(usize),
}

impl Json {
    pub(super) fn read(stored: &[u8]) -> Option<Self> {
        // A NOT NULL column is empty if it was added to rows that were there.
        if stored.is_empty() {
            return Some(Self::Scalar("null".to_owned()));
        }
        // Each value takes a byte at least, unless several point at the same bytes.
        Self::convert(ParseBuf(stored).parse(()).ok()?, 0, &mut stored.len())
    }

    fn convert(value: Value<'_>, depth: usize, budget: &mut usize) -> Option<Self> {
        *budget = budget.checked_sub(1).filter(|_| depth < MOST_DEPTH)?;
        let mut convert = |value: Value<'_>| Self::convert(value, depth + 1, budget);
        macro_rules! array {
            ($array:expr) => {
                Self::Array($array.iter().map(|element| convert(element.ok()?)).collect::<Option<_>>()?)
            };
        }
        macro_rules! object {
            ($object:expr) => {{
                let members = $object.iter().map(|member| {
                    let (name, value) = member.ok()?;
                    Some((name.value().into_owned(), convert(value)?))
                });
                Self::Object(members.collect::<Option<_>>()?)
            }};
        }
        Some(match value {
            Value::SmallArray(array) => array!(array),
            Value::LargeArray(array) => array!(array),
            Value::SmallObject(object) => object!(object),
            Value::LargeObject(object) => object!(object),
            Value::Opaque(opaque) => Self::Scalar(opaque_text(opaque)?),
            scalar => match scalar.parse().ok()? {
                JsonDom::Scalar(JsonScalar::Number(JsonNumber::Double(number))) => Self::Double(number),
                other => Self::Scalar(serde_json::Value::from(other).to_string()),
            },
        })
    }

    /// Applies the differences of a partial update.
    pub(super) fn patch(&mut self, differences: &[u8]) -> Option<()> {
        let mut input = ParseBuf(differences);
        while !input.is_empty() {
            let operation = input.checked_eat_u8()?;
            let mut path = parse_path(str::from_utf8(input.checked_eat_lenenc_str()?).ok()?)?;
            let value =
                if operation == REMOVE { None } else { Some(Self::read(input.checked_eat_lenenc_str()?)?) };
            if operation == REPLACE {
                *path.iter().try_fold(&mut *self, Self::child)? = value?;
                continue;
            }
            let last = path.pop()?;
            match (path.iter().try_fold(&mut *self, Self::child)?, last, operation) {
                (Self::Object(members), Step::Member(name), INSERT | REMOVE) => {
                    members.retain(|(own, _)| *own != name);
                    let place = members.partition_point(|(own, _)| (own.len(), own) < (name.len(), &name));
                    members.splice(place..place, value.map(|value| (name, value)));
                }
                (Self::Array(elements), step, INSERT) => {
                    elements.insert(step.index(elements.len()).unwrap_or(0).min(elements.len()), value?);
                }
                (Self::Array(elements), step, REMOVE) => {
                    elements.remove(step.index(elements.len()).filter(|index| *index < elements.len())?);
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn child(&mut self, step: &Step) -> Option<&mut Self> {
        if !matches!(self, Self::Array(_)) && step.index(1) == Some(0) {
            // A value is the only element of itself.
            return Some(self);
        }
        match (self, step) {
            (Self::Object(members), Step::Member(name)) => {
                members.iter_mut().find(|(own, _)| own == name).map(|(_, value)| value)
            }
            (Self::Array(elements), _) => {
                step.index(elements.len()).and_then(|index| elements.get_mut(index))
            }
            _ => None,
        }
    }

    /// `whole_suffix` follows a double that is a whole number.
    pub(super) fn write(&self, whole_suffix: &str, out: &mut String) {
        let separator = |index| if index == 0 { "" } else { ", " };
        match self {
            Self::Scalar(text) => out.push_str(text),
            Self::Double(number) => out.push_str(&double_text(*number, whole_suffix)),
            Self::Array(elements) => {
                out.push('[');
                for (index, element) in elements.iter().enumerate() {
                    out.push_str(separator(index));
                    element.write(whole_suffix, out);
                }
                out.push(']');
            }
            Self::Object(members) => {
                out.push('{');
                for (index, (name, value)) in members.iter().enumerate() {
                    _ = write!(out, "{}{}: ", separator(index), quoted(name));
                    value.write(whole_suffix, out);
                }
                out.push('}');
            }
        }
    }
}

impl Step {
    fn index(&self, len: usize) -> Option<usize> {
        match *self {
            Self::Member(_) => None,
            Self::Index(index) => Some(index),
            Self::FromEnd(distance) => len.checked_sub(distance)?.checked_sub(1),
        }
    }
}

/// Reads a path such as `$.a."b c"[2][last-1]`.
fn parse_path(text: &str) -> Option<Vec<Step>> {
    let mut rest = text.strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.is_empty() && steps.len() < MOST_DEPTH {
        if let Some(cell) = rest.strip_prefix('[') {
            let (index, after) = cell.split_once(']')?;
            steps.push(match index.strip_prefix("last") {
                Some("") => Step::FromEnd(0),
                Some(distance) => Step::FromEnd(distance.strip_prefix('-')?.parse().ok()?),
                None => Step::Index(index.parse().ok()?),
            });
            rest = after;
            continue;
        }
        rest = rest.strip_prefix('.')?;
        let (name, end) = if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            (strings.next()?.ok()?, strings.byte_offset())
        } else {
            let end = rest.find(['.', '[']).unwrap_or(rest.len());
            (rest[..end].to_owned(), end)
        };
        steps.push(Step::Member(name));
        rest = &rest[end..];
    }
    rest.is_empty().then_some(steps)
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The shortest digits, with an exponent only for a number that would need more than fifteen zeros or so.
fn double_text(number: f64, whole_suffix: &str) -> String {
    let scientific = format!("{number:e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let before_point = exponent.parse::<i32>().unwrap_or(0) + 1;
    if before_point < -14 || (before_point > 15 && digits <= before_point) {
        return scientific;
    }
    if number.fract() == 0.0 { format!("{number}{whole_suffix}") } else { number.to_string() }
}

/// A value of one of SQL's own types.
fn opaque_text(opaque: OpaqueValue<'_>) -> Option<String> {
    use ColumnType::{
        MYSQL_TYPE_DATE, MYSQL_TYPE_DATETIME, MYSQL_TYPE_NEWDECIMAL, MYSQL_TYPE_TIME, MYSQL_TYPE_TIMESTAMP,
    };
    match (opaque.value_type(), opaque.data_raw()) {
        (MYSQL_TYPE_NEWDECIMAL, [precision, scale, digits @ ..]) => {
            let mut text = String::new();
            write_decimal(digits, *precision, *scale, &mut text).map(|()| text)
        }
        (MYSQL_TYPE_DATE | MYSQL_TYPE_TIME | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP, packed) => {
            // The client negates the number, which this one does not survive.
            if packed.starts_with(&i64::MIN.to_le_bytes()) {
                return None;
            }
            Some(serde_json::Value::from(Value::Opaque(opaque).parse().ok()?).to_string())
        }
        (other, bytes) => {
            let encoded = STANDARD.encode(bytes);
            let lines = encoded.as_bytes().chunks(76).map(String::from_utf8_lossy).join("\n");
            Some(format!("\"base64:type{}:{lines}\"", other as u8))
        }
    }
}
