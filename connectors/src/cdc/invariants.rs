//! What holds for the parsers of both logs on any input. The fuzz targets and the tests share it.

use tamias_runtime::time::TimeZone;
use tamias_runtime::types::{Field, TypeKind};

use super::database::RemoteRow;
use super::value::Converter;
use crate::format::column::Column;

/// Reads `input` as a `binlog` or as `pgoutput`. It panics only if a parser does, or makes an array that is not valid.
#[cfg_attr(
    not(feature = "fuzzing"),
    expect(unreachable_pub, reason = "only the fuzz targets use it from outside")
)]
pub fn check_log(target: &str, input: &[u8]) {
    match target {
        #[cfg(feature = "mysql")]
        "binlog" => super::mysql::invariants::check(input),
        #[cfg(feature = "postgres")]
        "pgoutput" => super::postgres::invariants::check(input),
        _ => panic!("this build has no parser for `{target}`"),
    }
}

/// Puts each of a row's values into a column of each kind of type.
pub(super) fn check_row(row: &dyn RemoteRow, columns: usize) {
    use TypeKind::{Array, BigInt, Boolean, Date, Decimal, Double, Time, Timestamp, TimestampLtz};
    let strings = Array(TypeKind::STRING.nullable().into());
    let kinds = [
        TypeKind::STRING,
        TypeKind::BYTES,
        Boolean,
        BigInt,
        Double,
        Decimal(38, 9),
        Date,
        Time(3),
        Timestamp(9),
        TimestampLtz(3),
        strings,
    ];
    let mut converter = Converter::new("Europe/Oslo".parse().unwrap_or(TimeZone::UTC));
    for index in 0..columns {
        _ = row.write_key_part(index, &mut String::new());
        let mut buffer = String::new();
        let Ok(value) = row.value(index, &mut buffer) else { continue };
        for kind in &kinds {
            let mut column = Column::new(Field::new("c", kind.clone().nullable()));
            if converter.put(&mut column, 0, value).is_err() {
                value.describe();
                column.put_null(0);
            }
            assert!(column.finish(1).is_ok_and(|array| array.to_data().validate_full().is_ok()));
        }
    }
}

#[cfg(all(test, feature = "mysql", feature = "postgres"))]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::check_log;
    use crate::tests::support::{seeded, seeds};

    const TARGETS: [&str; 2] = ["binlog", "pgoutput"];

    #[test]
    fn the_fuzzers_inputs_keep_the_invariants() {
        for target in TARGETS {
            seeds(target).iter().for_each(|input| check_log(target, input));
        }
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn so_do_those_inputs_with_some_bytes_changed(which: Index, seed: Index, changes in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
            let target = which.get(&TARGETS);
            let mut input = seed.get(&seeds(target)).clone();
            for (place, byte) in changes {
                *place.get_mut(&mut input) = byte;
            }
            check_log(target, &input);
        }
    }
}
