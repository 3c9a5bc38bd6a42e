//! Every function, on awkward values of every type that it takes.
//!
//! None may panic or report an internal error, and a row's value must not depend on the rows around it.
//! `SEED=n` draws other arguments.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tamias_runtime::ErrorKind;

use super::registry::BUILT_INS;
use super::signature::Signature;
use crate::expr::testing::Table;

const ROWS: usize = 5;

const COLUMNS: &[(&str, [&str; ROWS])] = &[
    ("BOOLEAN", ["TRUE", "NULL", "FALSE", "TRUE", "FALSE"]),
    ("TINYINT", ["-128", "127", "NULL", "0", "-1"]),
    ("INT", ["1", "2", "-1", "0", "NULL"]),
    ("INT", ["-2147483648", "2147483647", "-40", "NULL", "3"]),
    ("BIGINT", ["9223372036854775807", "-9223372036854775808", "NULL", "-1", "1700000000000"]),
    ("FLOAT", ["'NaN'", "-0.5", "3e38", "NULL", "0"]),
    ("DOUBLE", ["'-Infinity'", "1e308", "4.9e-324", "-2.5", "NULL"]),
    (
        "DECIMAL(38, 0)",
        [
            "99999999999999999999999999999999999999",
            "-1",
            "0",
            "NULL",
            "-99999999999999999999999999999999999999",
        ],
    ),
    ("DECIMAL(38, 38)", ["'0.99999999999999999999999999999999999999'", "'-1e-38'", "NULL", "0", "0.5"]),
    ("DECIMAL(5, 2)", ["999.99", "NULL", "-0.05", "0", "1"]),
    ("STRING", ["'é😀 a string too long to be inlined'", "''", "NULL", "'é'", "'%_\\'"]),
    ("STRING", ["'2024-02-29 10:00:00'", "'yyyy-MM-dd ww E'", "'99999999999-é'", "'UTF-16'", "'Asia/Tokyo'"]),
    (
        "STRING",
        [
            "'{\"é\": [1e9999999999, \"\\ud83d\", null]}'",
            "'$..*'",
            "'$.é[-1:]'",
            "'lax $[?(@.é =~ /(/)]'",
            "'[[],{}]'",
        ],
    ),
    ("STRING", ["'(a*)*é|$'", "'%1$08.3e %<s'", "'http://é@[::1]:8/?é=%é'", "'1.2'", "'(?<=é)'"]),
    ("BYTES", ["x'fffe'", "x''", "x'e4b8'", "NULL", "x'00'"]),
    ("DATE", ["'9999-12-31'", "'0000-01-01'", "'1969-12-31'", "NULL", "'2024-02-29'"]),
    ("TIME(3)", ["'23:59:59.999'", "NULL", "'00:00:00'", "'12:00:00'", "'01:30:00'"]),
    (
        "TIMESTAMP(0)",
        ["'9999-12-31 23:59:59'", "'0000-01-01'", "NULL", "'1969-12-31 23:59:59'", "'2024-03-10 02:30:00'"],
    ),
    (
        "TIMESTAMP_LTZ(9)",
        ["'2262-04-01'", "'1677-10-01'", "'1969-12-31 23:59:59.999999999'", "'2024-11-03 01:30:00'", "NULL"],
    ),
    ("INTERVAL MONTH", ["2147483647", "-2147483648", "NULL", "1", "-13"]),
    (
        "INTERVAL SECOND",
        [
            "9223372036854775807",
            "-9223372036854775808",
            "INTERVAL '1' DAY",
            "NULL",
            "INTERVAL '-0.001' SECOND",
        ],
    ),
    ("ARRAY<INT>", ["ARRAY[1, NULL, 1]", "NULL", "ARRAY_SLICE(ARRAY[1], 2)", "ARRAY[NULL]", "ARRAY[2]"]),
    ("ARRAY<STRING>", ["ARRAY['1', 'x', NULL]", "ARRAY['']", "NULL", "SPLIT('', ',')", "ARRAY['2']"]),
    (
        "ARRAY<ROW<a DOUBLE>>",
        ["NULL", "ARRAY[ROW(1), NULL]", "ARRAY[ROW(NULL)]", "ARRAY[ROW(2), ROW(2)]", "ARRAY[NULL]"],
    ),
    ("MAP<STRING, INT>", ["MAP['é', 1, 'b', NULL]", "MAP[NULL, 2]", "STR_TO_MAP('')", "NULL", "MAP['', 3]"]),
    (
        "ROW<a STRING, b ARRAY<INT>>",
        ["ROW('x', ARRAY[1])", "ROW(NULL, NULL)", "ROW('1', ARRAY[2])", "NULL", "ROW('', NULL)"],
    ),
];

/// What is not written as a plain call. `#` is any operand, `§` a string, `№` an integer, `~` a point in time,
/// `¤` a number or an interval, `^` the same column as the operand before, and `@` a unit of time.
const FORMS: &str = "¤ + ¤; ~ + ¤; ~ - ¤; ¤ - ¤; ¤ * ¤; ¤ / ¤; ¤ % ¤; -¤; § || §; # = ^; ~ < ~; ¤ < ¤; # IS DISTINCT FROM ^; \
    # IN (^, ^); ¤ IN (¤, ¤); ~ BETWEEN ~ AND ~; #[№]; #[§]; ARRAY[#, ^]; MAP[#, #]; CASE # WHEN ^ THEN # END; § LIKE §; \
    § LIKE § ESCAPE '%'; § SIMILAR TO §; § IS JSON; TRIM(§ FROM §); POSITION(§ IN § FROM №); OVERLAY(§ PLACING § FROM № FOR №); \
    EXTRACT(@ FROM ~); EXTRACT(@ FROM ¤); FLOOR(~ TO @); CEIL(~ TO @); TIMESTAMPADD(@, ¤, ~); TIMESTAMPDIFF(@, ~, ~); \
    (~ - ~) MONTH; JSON_OBJECT(§ VALUE #); JSON_VALUE(§, § RETURNING INT DEFAULT № ON ERROR); \
    JSON_QUERY(§, § RETURNING ARRAY<STRING>)";

const UNITS: &[&str] =
    &["MILLENNIUM", "YEAR", "QUARTER", "WEEK", "DAY", "SECOND", "MILLISECOND", "NANOSECOND", "EPOCH"];

struct Subject {
    table: Table,
    random: StdRng,
}

impl Subject {
    fn new() -> Self {
        let columns = COLUMNS.iter().enumerate();
        let mut table = columns
            .fold(Table::new(), |table, (index, (ty, values))| table.with(&format!("c{index}"), ty, values));
        table.zone = "America/New_York".parse().unwrap();
        let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
        Self { table, random: StdRng::seed_from_u64(seed) }
    }

    /// The column, or now and then one of its values as a constant, or a bare NULL.
    fn operand(&mut self, column: usize) -> String {
        let (ty, values) = COLUMNS[column];
        match self.random.random_range(0..20) {
            0 => "NULL".to_owned(),
            1..6 => format!("CAST({} AS {ty})", values.choose(&mut self.random).unwrap()),
            _ => format!("c{column}"),
        }
    }

    /// One of [`FORMS`], with operands.
    fn fill(&mut self, form: &str) -> String {
        let mut column = 0;
        let parts = form.chars().map(|c| {
            let types: &[&str] = match c {
                '#' => &[""],
                '§' => &["STRING"],
                '№' => &["TINYINT"],
                '~' => &["DATE", "TIME"],
                '¤' => &["TINYINT", "INT", "BIGINT", "FLOAT", "DOUBLE", "DECIMAL"],
                '^' => return self.operand(column),
                '@' => return (*UNITS.choose(&mut self.random).unwrap()).to_owned(),
                _ => return c.to_string(),
            };
            let fitting = COLUMNS.iter().positions(|(ty, _)| types.iter().any(|start| ty.starts_with(start)));
            column = *fitting.collect_vec().choose(&mut self.random).unwrap();
            self.operand(column)
        });
        parts.collect()
    }

    /// Returns whether the expression is valid.
    fn check(&self, sql: &str) -> bool {
        let outcome = |table: &Table| {
            let values = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| table.values(sql)));
            values
                .unwrap_or_else(|_| panic!("{sql}"))
                .inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{sql}: {error}"))
        };
        let Ok(bound) = self.table.bind(sql) else { return outcome(&self.table).is_ok() };
        let by_row = (0..ROWS).map(|row| outcome(&self.table.slice(row, 1)).ok()).collect_vec();
        let expected = by_row.into_iter().collect::<Option<Vec<_>>>().map(|values| values.join(" | "));
        let together = outcome(&self.table).ok();
        assert!(
            bound.expr.is_volatile() || together == expected,
            "{sql}: {together:?}, but row by row {expected:?}"
        );
        assert!(together.is_some() || crate::expr::can_fail(&bound.expr), "{sql} fails, but is not known to");
        assert_eq!(outcome(&self.table.slice(0, 0)).as_deref(), Ok(""), "{sql} without rows");
        true
    }
}

#[test]
fn calls() {
    let mut subject = Subject::new();
    let kinds = (0..COLUMNS.len())
        .map(|column| subject.table.bind(&format!("c{column}")).unwrap().ty.kind)
        .collect_vec();
    for entry in BUILT_INS.entries.iter().filter(|entry| !entry.is_operator) {
        let parameters = Signature::parse(entry.signature).unwrap().parameters;
        for extra in [0, 0, 0, 0, 0, 0, 0, 1, 1, 2] {
            let repeated = parameters.last().into_iter().cycle().take(if entry.signature.contains("...") {
                extra
            } else {
                0
            });
            let mut args = parameters.iter().chain(repeated).map(|parameter| {
                let fitting = kinds.iter().positions(|kind| parameter.family.accepts(kind)).collect_vec();
                let column = *fitting.choose(&mut subject.random).unwrap();
                subject.operand(column)
            });
            let sql = format!("{}({})", entry.name(), args.join(", "));
            subject.check(&sql);
        }
    }
}

#[test]
fn operators_and_special_forms() {
    let mut subject = Subject::new();
    for form in FORMS.split("; ") {
        let attempts = (0..500).filter(|_| {
            let sql = subject.fill(form);
            subject.check(&sql)
        });
        assert!(attempts.take(20).count() > 0, "{form} is never valid");
    }
}

#[test]
fn casts_between_all_types() {
    let subject = Subject::new();
    let targets = COLUMNS
        .iter()
        .map(|(ty, _)| *ty)
        .chain(["CHAR(2)", "BINARY(3)", "SMALLINT", "TIMESTAMP(9)", "ROW<x INT, y ARRAY<DATE>>"])
        .unique();
    for (target, column) in targets.cartesian_product(0..COLUMNS.len()) {
        if subject.check(&format!("CAST(c{column} AS {target})")) {
            subject.table.values(&format!("TRY_CAST(c{column} AS {target})")).unwrap();
        }
    }
}
