//! The queries that read a range of keys, and their rows.

use std::fmt::Write;

use itertools::Itertools;
use mysql::Row;
use tamias_runtime::{Error, Result};

use super::column::{Column, Kind, Stored, epoch_micros, micros_of};
use super::connection::quoted;
use crate::cdc::database::{KeyRange, RemoteRow, RemoteTable};
use crate::cdc::keys::SEPARATOR;
use crate::cdc::value::Value;

pub(super) fn select(table: &RemoteTable<Column>, range: KeyRange<'_>) -> String {
    let columns = if table.columns.is_empty() {
        "1".to_owned()
    } else {
        table.columns.iter().map(Column::selected).join(", ")
    };
    let mut query = format!("SELECT {columns} FROM {}", quoted(&table.id));
    let bounds = [
        range.after.map(|key| bound(table, key, ">", ">")),
        range.up_to.map(|key| bound(table, key, "<", "<=")),
    ];
    for (index, condition) in bounds.into_iter().flatten().enumerate() {
        _ = write!(query, " {} {condition}", if index == 0 { "WHERE" } else { "AND" });
    }
    if let Some(limit) = range.limit {
        let order = table.key_columns().map(Column::quoted).join(", ");
        _ = write!(query, " ORDER BY {order} LIMIT {limit} OFFSET {}", range.offset);
    }
    query
}

/// An expression that is 1 if `key` is at most `bound`, and else 0.
pub(super) fn comparison(table: &RemoteTable<Column>, key: &str, bound: &str) -> String {
    let row = |key| literals(table, key).map(|(_, literal)| literal).join(", ");
    format!("({}) <= ({})", row(key), row(bound))
}

/// Compares a row's key with `key`. It is spelt out column by column, as the server uses no index for a comparison of rows.
fn bound(table: &RemoteTable<Column>, key: &str, operator: &str, last_operator: &str) -> String {
    let parts = literals(table, key).collect_vec();
    parts.iter().rev().fold(String::new(), |later, (column, literal)| match later.is_empty() {
        true => format!("{column} {last_operator} {literal}"),
        false => format!("({column} {operator} {literal} OR {column} = {literal} AND {later})"),
    })
}

/// The name of each column of a key, and its value.
fn literals<'a>(table: &'a RemoteTable<Column>, key: &'a str) -> impl Iterator<Item = (String, String)> + 'a {
    table
        .key_columns()
        .zip(key.split(SEPARATOR))
        .map(|(column, part)| (column.quoted(), column.literal(part)))
}

pub(super) struct QueriedRow<'a> {
    pub(super) columns: &'a [Column],
    pub(super) row: &'a Row,
}

impl QueriedRow<'_> {
    #[inline]
    fn stored(&self, index: usize) -> Result<Stored<'_>> {
        use mysql::Value::{Bytes, Date, Double, Float, Int, NULL, Time, UInt};
        Ok(match (self.row.as_ref(index).unwrap_or(&NULL), &self.columns[index].kind) {
            (NULL, _) => Stored::Null,
            (&Int(value), Kind::Signed) => Stored::Signed(value),
            (&Int(value), _) => u64::try_from(value).map_or(Stored::Signed(value), Stored::Unsigned),
            (&UInt(value), _) => Stored::Unsigned(value),
            (&Float(value), _) => Stored::Float(value),
            (&Double(value), _) => Stored::Double(value),
            (Bytes(digits), Kind::Decimal(_)) => {
                let text = str::from_utf8(digits)
                    .map_err(|_| Error::invalid_query("the type of a column has changed"))?;
                // ZEROFILL adds zeros, which the log does not have.
                let zeros = text
                    .bytes()
                    .tuple_windows()
                    .take_while(|(digit, next)| *digit == b'0' && *next != b'.')
                    .count();
                Stored::Printed(&text[zeros..])
            }
            (Bytes(bytes), _) => Stored::Bytes(bytes),
            (&Date(year, month, day, hour, minute, second, micros), kind) => {
                let micros = micros_of(hour.into(), minute.into(), second.into(), micros.into());
                match kind {
                    Kind::Timestamp(_) => Stored::Micros(epoch_micros(year, month, day, micros).unwrap_or(0)),
                    _ => Stored::Day { year, month, day, micros },
                }
            }
            (&Time(is_negative, days, hours, minutes, seconds, micros), _) => {
                let micros = micros_of(
                    i64::from(days) * 24 + i64::from(hours),
                    minutes.into(),
                    seconds.into(),
                    micros.into(),
                );
                Stored::Micros(if is_negative { -micros } else { micros })
            }
        })
    }
}

impl RemoteRow for QueriedRow<'_> {
    fn value<'a>(&'a self, index: usize, buffer: &'a mut String) -> Result<Value<'a>> {
        let column = &self.columns[index];
        column.kind.value(self.stored(index)?, column.is_nullable, buffer)
    }

    fn write_key_part(&self, index: usize, key: &mut String) -> Result<()> {
        self.columns[index].kind.write_key_part(self.stored(index)?, key);
        Ok(())
    }
}
