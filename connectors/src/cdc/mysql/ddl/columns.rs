//! The definition of one column, in a statement or as `information_schema` has its type.

use sqlparser::tokenizer::Token;

use super::tokens::{Cursor, tokenize};
use crate::cdc::mysql::column::Kind;

/// The character set of text that has its table's.
pub(in crate::cdc::mysql) const DEFAULT_CHARSET: &str = "default";

#[derive(Debug, Clone, PartialEq)]
pub(in crate::cdc::mysql) struct ColumnClause {
    pub(in crate::cdc::mysql) name: String,
    pub(in crate::cdc::mysql) kind: Kind,
    pub(in crate::cdc::mysql) place: Option<Place>,
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::cdc::mysql) enum Place {
    First,
    After(String),
}

/// The kind of a type such as `int(10) unsigned`.
pub(in crate::cdc::mysql) fn parse_type(text: &str) -> Option<Kind> {
    read_kind(&mut Cursor(&tokenize(text).0))
}

pub(super) fn read_column(mut cursor: Cursor<'_>) -> Option<ColumnClause> {
    let name = cursor.name()?;
    let kind = read_kind(&mut cursor)?;
    let last = |count: usize| Cursor(&cursor.0[cursor.0.len().saturating_sub(count)..]);
    let mut last_two = last(2);
    let place = match last_two.eat("AFTER") {
        true => Some(Place::After(last_two.name()?)),
        false => last(1).eat("FIRST").then_some(Place::First),
    };
    Some(ColumnClause { name, kind, place })
}

/// It leaves `cursor` before the column's other attributes.
fn read_kind(cursor: &mut Cursor<'_>) -> Option<Kind> {
    let is_national = cursor.eat("NATIONAL") || cursor.starts_with_any(&["NCHAR", "NVARCHAR"]);
    let name = if cursor.eat("LONG VARBINARY") { "blob".to_owned() } else { cursor.name()?.to_lowercase() };
    while cursor.eat_any(&["VARYING", "VARCHAR", "PRECISION"]) {}
    let arguments = cursor.group().map(Cursor::parts).unwrap_or_default();
    let number = |index: usize| match arguments.get(index).map(|argument| argument.0) {
        Some([Token::Number(digits, _)]) => digits.parse::<u8>().ok(),
        _ => None,
    };
    let digits = number(0).unwrap_or(0);
    let labels = || arguments.iter().map(|argument| label(*argument)).collect::<Option<_>>();
    Some(match name.as_str() {
        "serial" => Kind::Unsigned,
        "tinyint" | "smallint" | "mediumint" | "middleint" | "int" | "integer" | "bigint" | "bool"
        | "boolean" | "int1" | "int2" | "int3" | "int4" | "int8" => {
            cursor.eat("SIGNED");
            if cursor.eat_any(&["UNSIGNED", "ZEROFILL"]) { Kind::Unsigned } else { Kind::Signed }
        }
        "decimal" | "dec" | "numeric" | "fixed" => Kind::Decimal(number(1).unwrap_or(0)),
        "float" | "float4" => Kind::Float,
        "double" | "real" | "float8" => Kind::Double,
        "bit" => Kind::Bit(digits.max(1)),
        "year" => Kind::Year,
        "date" => Kind::Date,
        "time" => Kind::Time(digits),
        "datetime" => Kind::DateTime(digits),
        "timestamp" => Kind::Timestamp(digits),
        "nchar" | "nvarchar" | "char" | "character" | "varchar" if is_national => {
            Kind::Text("utf8mb3".to_owned())
        }
        "char" | "character" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "long" => {
            text_kind(*cursor)
        }
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" => Kind::Binary,
        "enum" => Kind::Enum(labels()?),
        "set" => Kind::Set(labels()?),
        "json" => Kind::Json,
        "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
        | "multipolygon" | "geometrycollection" | "geomcollection" => Kind::Geometry,
        "uuid" => Kind::Uuid,
        "inet4" => Kind::Inet4,
        "inet6" => Kind::Inet6,
        _ => return None,
    })
}

fn text_kind(mut attributes: Cursor<'_>) -> Kind {
    // This keyword chooses a collation.
    attributes.eat("BINARY");
    let short_forms = [("BYTE", "binary"), ("ASCII", "latin1"), ("UNICODE", "ucs2")];
    let short = short_forms.into_iter().find(|(keyword, _)| attributes.starts_with_any(&[keyword]));
    let charset = short.map(|(_, charset)| charset.to_owned()).or_else(|| attributes.find_charset());
    Kind::text(charset.as_deref().unwrap_or(DEFAULT_CHARSET))
}

/// The server drops the spaces at the end of a label.
fn label(argument: Cursor<'_>) -> Option<String> {
    let text = Cursor(&argument.0[argument.0.len().checked_sub(1)?..]).name()?;
    Some(text.trim_end_matches(' ').to_owned())
}
