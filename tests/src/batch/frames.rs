//! Random frames over random rows, against a model that looks at every pair of rows.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::session;
use crate::support::{changes, run};

/// A partition, a sort key and a value.
type Row = (u8, Option<i64>, Option<i64>);

#[derive(Debug, Clone, Copy)]
struct Window {
    is_rows: bool,
    is_descending: bool,
    has_nulls_first: bool,
    /// The distance of each end, if it has one.
    ends: [Option<i64>; 2],
}

impl Window {
    fn sql(self) -> String {
        let end = |distance: Option<i64>, unbounded: &str| match distance {
            None => format!("UNBOUNDED {unbounded}"),
            Some(0) => "CURRENT ROW".to_owned(),
            Some(distance) => {
                format!("{} {}", distance.abs(), if distance < 0 { "PRECEDING" } else { "FOLLOWING" })
            }
        };
        format!(
            "PARTITION BY p ORDER BY k {} NULLS {} {} BETWEEN {} AND {}",
            if self.is_descending { "DESC" } else { "ASC" },
            if self.has_nulls_first { "FIRST" } else { "LAST" },
            if self.is_rows { "ROWS" } else { "RANGE" },
            end(self.ends[0], "PRECEDING"),
            end(self.ends[1], "FOLLOWING"),
        )
    }

    /// The values in the frame of `rows[own]`, in their order. Rows that tie are in the order of the table.
    fn values(self, rows: &[Row], own: usize) -> Vec<i64> {
        // NULL is further from any key than a frame reaches.
        let place = |row: usize| match rows[row].1 {
            Some(key) => {
                if self.is_descending {
                    -key
                } else {
                    key
                }
            }
            None => {
                if self.has_nulls_first {
                    -1000
                } else {
                    1000
                }
            }
        };
        let sorted = (0..rows.len())
            .filter(|&row| rows[row].0 == rows[own].0)
            .sorted_by_key(|&row| place(row))
            .collect_vec();
        let index = |row: usize| sorted.iter().position(|other| *other == row).unwrap() as i64;
        let is_in_frame = |row: &&usize| {
            let (distance, ends) = match self.is_rows {
                true => (index(**row) - index(own), self.ends),
                false => (
                    place(**row) - place(own),
                    self.ends.map(|end| end.map(|end| if rows[own].1.is_some() { end } else { 0 })),
                ),
            };
            ends[0].is_none_or(|start| start <= distance) && ends[1].is_none_or(|end| distance <= end)
        };
        sorted.iter().filter(is_in_frame).filter_map(|&row| rows[row].2).collect()
    }
}

fn windows() -> impl Strategy<Value = Window> {
    let end = || prop::option::weighted(0.7, -3..4_i64);
    (any::<[bool; 3]>(), [end(), end()])
        .prop_map(|([is_rows, is_descending, has_nulls_first], ends)| Window {
            is_rows,
            is_descending,
            has_nulls_first,
            ends,
        })
        .prop_filter(
            "SQL has no such frame",
            |window| !matches!(window.ends, [Some(start), Some(end)] if start.signum() > end.signum()),
        )
}

proptest! {
    #![proptest_config(Config { cases: 120, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_row_has_the_aggregates_of_its_frame(
        rows in prop::collection::vec((0..3_u8, prop::option::weighted(0.8, -4..5_i64), prop::option::weighted(0.8, 0..9_i64)), 1..30),
        window in windows(), key_type in prop::sample::select(&["INT", "DECIMAL(5, 2)", "DOUBLE"][..]),
        parallelism in 1..4_usize, size in 1..12_usize,
    ) {
        let cell = |value: Option<i64>| value.map_or("NULL".to_owned(), |value| value.to_string());
        let values = rows.iter().enumerate().map(|(id, (p, k, v))| format!("({id}, {p}, CAST({} AS {key_type}), CAST({} AS INT))", cell(*k), cell(*v)));
        let query = format!(
            "SELECT COUNT(v) OVER w, SUM(v) OVER w, CAST(SUM(v * 1e0) OVER w AS INT), SUM(DISTINCT v) OVER w, MIN(v) OVER w,
               FIRST_VALUE(v) OVER w, LAST_VALUE(v) OVER w, LISTAGG(CAST(v AS STRING)) OVER w
             FROM (VALUES {}) AS t (id, p, k, v) WINDOW w AS ({}) ORDER BY id",
            values.format(", "), window.sql(),
        );
        let tables = session(&[("parallelism.default", &parallelism.to_string()), ("tamias.batch-size", &size.to_string())]);
        let actual = changes(run(&tables, &query).unwrap()).unwrap().into_iter().map(|(_, row)| row).collect_vec();
        let expected = (0..rows.len()).map(|row| {
            let values = window.values(&rows, row);
            let (each, sum) = (|| values.iter().copied(), |a, b| a + b);
            let numbers = [
                Some(values.len() as i64), each().reduce(sum), each().reduce(sum), each().unique().reduce(sum), each().min(),
                each().next(), each().next_back(),
            ];
            let texts = numbers.into_iter().map(|number| number.map(|number| number.to_string()));
            texts.chain([each().next().map(|_| each().join(","))]).collect_vec()
        });
        prop_assert_eq!(actual, expected.collect_vec(), "{}", query);
    }
}
