//! Runs this folder's parsers on any bytes, of which the first says what the others are.

use mysql_common::io::ParseBuf;

use super::column::Kind;
use super::ddl::{self, Statement, TableBody};
use super::definitions::Definition;
use super::gtid::Gtids;
use super::row_image::{Layout, RowImage};
use super::table_map::TableMap;
use crate::cdc::invariants::check_row;

pub(in crate::cdc) fn check(input: &[u8]) {
    match input {
        [b'S', sql @ ..] => check_statements(&String::from_utf8_lossy(sql)),
        [b'G', text @ ..] => {
            if let Ok(gtids) = String::from_utf8_lossy(text).parse::<Gtids>() {
                assert_eq!(gtids.to_string().parse().as_ref(), Ok(&gtids));
                assert!(gtids.without(&gtids).is_empty());
            }
        }
        // A description of columns follows with its length, and then an old row and a new one that may be partial.
        [variant, rest @ ..] => _ = check_rows(*variant, rest),
        [] => {}
    }
}

fn check_statements(script: &str) {
    let mut definition = None;
    for sql in script.split(';') {
        definition = match ddl::parse(sql, "shop") {
            Some(Statement::Create { body: Some(TableBody::Columns { columns, .. }), .. }) => {
                Some(Definition::of_clauses(&columns, "latin1".to_owned()))
            }
            Some(Statement::Alter { alterations, .. }) => {
                definition.and_then(|before| before.altered(&alterations))
            }
            _ => definition,
        };
    }
}

fn check_rows(variant: u8, input: &[u8]) -> Option<()> {
    let mut input = ParseBuf(input);
    let labels = || vec!["a".to_owned(), "b".to_owned()];
    let plain = [
        Kind::Signed,
        Kind::Unsigned,
        Kind::Double,
        Kind::Bit(9),
        Kind::Year,
        Kind::Date,
        Kind::Json,
        Kind::Geometry,
        Kind::Binary,
        Kind::Uuid,
    ];
    let others = [
        Kind::Enum(labels()),
        Kind::Set(labels()),
        Kind::text("gbk"),
        Kind::text("utf32"),
        Kind::text("utf8mb4"),
    ];
    let with_digits = (0..=u8::MAX).flat_map(|digits| {
        [Kind::Decimal, Kind::Time, Kind::DateTime, Kind::Timestamp].map(|kind| kind(digits))
    });
    let all: Vec<_> = plain.into_iter().chain(others).chain(with_digits).collect();
    let wire = TableMap::parse(input.checked_eat_u8_str()?)?.columns;
    let kinds = wire.iter().map(|column| {
        all.iter().filter(|kind| column.encoding.fits(kind)).cycle().nth(variant.into()).cloned()
    });
    let layout = Layout { kinds: kinds.collect::<Option<_>>()?, wire, whole_suffix: ".0" };
    let mut old = RowImage::new(&layout);
    old.read(&mut input)?;
    check_row(&old, layout.wire.len());
    let mut new = RowImage::new(&layout);
    new.read_partial(&mut input, &old)?;
    check_row(&new, layout.wire.len());
    Some(())
}
