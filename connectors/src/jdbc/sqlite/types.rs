//! The column that holds a declared type of SQLite.

use tamias_runtime::types::TypeKind;

use crate::format::infer::decimal;

/// SQLite takes any words for a type, and checks no length. Those that say nothing of the values give a string.
pub(super) fn column_type(declaration: &str) -> TypeKind {
    let declaration = declaration.to_uppercase();
    let name = declaration.split('(').next().unwrap_or_default().trim();
    let arguments = declaration.split(['(', ')']).nth(1).unwrap_or_default();
    let number = |index| arguments.split(',').nth(index).and_then(|text| text.trim().parse::<u32>().ok());
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    match name {
        "BOOL" | "BOOLEAN" => TypeKind::Boolean,
        "DATE" => TypeKind::Date,
        "TIME" => TypeKind::Time(3),
        "DATETIME" | "TIMESTAMP" => TypeKind::Timestamp(number(0).unwrap_or(6).min(9) as u8),
        "DECIMAL" | "NUMERIC" => match number(0) {
            Some(precision) => decimal(precision, number(1).unwrap_or(0)),
            None => TypeKind::Decimal(38, 18),
        },
        "INTERVAL" | "POINT" => TypeKind::STRING,
        _ if has(&["INT"]) => TypeKind::BigInt,
        _ if has(&["BLOB", "BINARY"]) => TypeKind::BYTES,
        _ if has(&["REAL", "FLOA", "DOUB"]) => TypeKind::Double,
        _ => TypeKind::STRING,
    }
}
