//! The column that holds a type of MySQL, as the server spells it and as Canal passes it on.

use tamias_runtime::types::TypeKind;

use super::decimal;

/// What a `TINYINT(1)` is taken for. MySQL spells `BOOLEAN` that way, but the column holds any small number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TinyIntOne {
    Boolean,
    Number,
}

/// The types whose values are bytes.
pub(crate) const BINARY_TYPES: [&str; 15] = [
    "binary",
    "varbinary",
    "tinyblob",
    "blob",
    "mediumblob",
    "longblob",
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
    "geomcollection",
];

/// The type for a `declaration` such as `int(10) unsigned`. One that is not known is a string.
pub(crate) fn column_type(declaration: &str, tiny_int_one: TinyIntOne) -> TypeKind {
    let declaration = declaration.trim().to_lowercase();
    let name = declaration.split(['(', ' ']).next().unwrap_or_default();
    let arguments = declaration.split(['(', ')']).nth(1).unwrap_or_default();
    let number = |index| arguments.split(',').nth(index).and_then(|text| text.trim().parse::<u32>().ok());
    let digits = || number(0).unwrap_or(0).min(6) as u8;
    let is_unsigned = declaration.contains(" unsigned");
    match (name, number(0)) {
        ("tinyint", _) if is_unsigned => TypeKind::SmallInt,
        ("tinyint", Some(1)) if tiny_int_one == TinyIntOne::Boolean => TypeKind::Boolean,
        ("tinyint" | "bool" | "boolean", _) => TypeKind::TinyInt,
        ("smallint", _) if !is_unsigned => TypeKind::SmallInt,
        ("int" | "integer", _) if is_unsigned => TypeKind::BigInt,
        ("smallint" | "mediumint" | "int" | "integer" | "year", _) => TypeKind::Int,
        ("bigint", _) if is_unsigned => TypeKind::Decimal(20, 0),
        ("bit", None | Some(1)) => TypeKind::Boolean,
        ("bit", Some(64)) => TypeKind::Decimal(20, 0),
        ("bigint" | "bit", _) => TypeKind::BigInt,
        ("decimal" | "numeric", Some(precision)) => decimal(precision, number(1).unwrap_or(0)),
        ("decimal" | "numeric", None) => TypeKind::Decimal(38, 18),
        ("float", _) => TypeKind::Float,
        ("double" | "real", _) => TypeKind::Double,
        ("char", Some(length @ 1..=255)) => TypeKind::Char(length),
        ("varchar", Some(length @ 1..=65_535)) => TypeKind::VarChar(length),
        ("date", _) => TypeKind::Date,
        ("time", _) => TypeKind::Time(digits()),
        ("datetime" | "timestamp", _) => TypeKind::Timestamp(digits()),
        _ if BINARY_TYPES.contains(&name) || name == "vector" => TypeKind::BYTES,
        _ => TypeKind::STRING,
    }
}
