//! Plans that go by the sizes of files give what the plans as written do.

use itertools::Itertools;
use tamias_table_api::TableEnvironment;
use tempfile::TempDir;

use super::session;
use crate::support::{changelog, file_table, run, table};

const REORDER: &str = "table.optimizer.join-reorder-enabled";

/// A table of 24,000 sales, of 600 items and 50 shops. Some keys are NULL, and some lead nowhere.
fn shop(folder: &TempDir, options: &[(&str, &str)]) -> TableEnvironment {
    let key =
        |n: usize, count: usize| if n.is_multiple_of(97) { String::new() } else { (n % count).to_string() };
    let sales =
        (0..24_000).map(|n| format!("{n},{},{},{}\n", key(n * 7, 620), key(n + 1, 53), n % 19)).join("");
    let items = (0..600).map(|n| format!("{},{},{}\n", key(n + 1, 1000), n % 40, n % 50)).join("");
    let shops = (0..50).map(|n| format!("{n},city {}\n", n % 5)).join("");
    let tables = session(options);
    for (name, columns, text) in [
        ("sales", "id INT, item INT, shop INT, units INT", sales),
        ("items", "id INT, price INT, maker INT", items),
        ("shops", "id INT, city STRING", shops),
    ] {
        run(&tables, &file_table(folder.path(), name, columns, "csv", &text)).unwrap();
    }
    tables
}

const THREE_TABLES: &str =
    "SELECT city, SUM(units * price) FROM sales s JOIN items i ON s.item = i.id JOIN shops h ON s.shop = h.id
    WHERE city = 'city 2' GROUP BY city";
const LARGE_RIGHT_SIDE: &str = "SELECT COUNT(*), COUNT(s.id), SUM(price) FROM items i LEFT JOIN sales s ON s.item = i.id AND units < price";
const CORRELATED: &str =
    "SELECT id FROM items i WHERE maker = 3 AND price < (SELECT MAX(units) FROM sales s WHERE s.item = i.id)";
const IN_ABOVE_JOIN: &str = "SELECT COUNT(*), SUM(units) FROM sales s JOIN items i ON s.item = i.id WHERE maker IN (SELECT id FROM shops WHERE city = 'city 1')";

#[test]
fn results_do_not_depend_on_estimates() {
    let queries = [
        THREE_TABLES,
        LARGE_RIGHT_SIDE,
        CORRELATED,
        IN_ABOVE_JOIN,
        "SELECT COUNT(*), SUM(units) FROM sales s, items i, shops h WHERE item = i.id AND shop = h.id AND maker = shop AND units <> price",
        "SELECT COUNT(*), COUNT(s.id), COUNT(maker) FROM items i FULL JOIN sales s ON s.item = i.id",
        "SELECT COUNT(*), COUNT(s.id) FROM sales s RIGHT JOIN items i ON s.item IS NOT DISTINCT FROM i.id",
        "SELECT COUNT(*) FROM items i WHERE EXISTS (SELECT 1 FROM sales s WHERE s.item = i.id AND units > price)",
        "SELECT COUNT(*) FROM items i WHERE NOT EXISTS (SELECT 1 FROM sales s WHERE s.item = i.id AND units > price)",
        "SELECT COUNT(*) FROM (SELECT * FROM sales WHERE id < 3000) WHERE shop IN (SELECT units FROM sales)",
        "SELECT COUNT(*) FROM sales s WHERE NOT EXISTS (SELECT 1 FROM sales t WHERE t.units = s.shop AND t.id < 3000)",
        "SELECT COUNT(*) FROM items WHERE maker = 1 OR id IN (SELECT item FROM sales WHERE id < 300)",
        "SELECT COUNT(*) FROM items WHERE id NOT IN (SELECT item + 500 FROM sales)",
        "SELECT i.id, n FROM (SELECT * FROM items WHERE maker = 46) i LEFT JOIN (SELECT item, COUNT(*) AS n FROM sales GROUP BY item) ON item = i.id",
    ];
    let folder = tempfile::tempdir().unwrap();
    let as_written = shop(&folder, &[(REORDER, "false")]);
    let planned = [
        shop(&folder, &[]),
        shop(&folder, &[("parallelism.default", "3")]),
        shop(
            &folder,
            &[
                ("parallelism.default", "2"),
                ("tamias.state.memory-limit", "1 kb"),
                ("tamias.batch-size", "64"),
            ],
        ),
    ];
    for query in queries {
        let expected = table(&as_written, query);
        assert!(!expected.is_empty(), "{query}");
        for (index, tables) in planned.iter().enumerate() {
            assert_eq!(table(tables, query), expected, "in session {index}: {query}");
        }
    }
}

#[test]
fn the_fewest_rows_are_joined_first_and_held() {
    let folder = tempfile::tempdir().unwrap();
    let tables = shop(&folder, &[("parallelism.default", "2")]);
    let plan = |query| format!("> {query}\n{}", changelog(&tables, &format!("EXPLAIN {query}")));
    insta::assert_snapshot!([THREE_TABLES, LARGE_RIGHT_SIDE, CORRELATED, IN_ABOVE_JOIN].map(plan).join("\n"));
}

#[test]
fn only_a_few_of_many_aggregates_are_restricted_to_the_wanted_groups() {
    let folder = tempfile::tempdir().unwrap();
    let test = |n| format!("id IN (SELECT item FROM sales GROUP BY item HAVING MAX(units) > {n})");
    let plan = changelog(
        &shop(&folder, &[]),
        &format!("EXPLAIN SELECT id FROM shops h WHERE {}", (0..40).map(test).join(" AND ")),
    );
    assert_eq!(plan.matches("on=[($wanted").count(), 4);
}

#[test]
fn a_hot_key_counts_once_in_a_subquery_whichever_side_is_held() {
    let folder = tempfile::tempdir().unwrap();
    let query = "SELECT COUNT(*) FROM sales WHERE id < 1900 AND id % 38 IN (SELECT units FROM sales)";
    for options in [[(REORDER, "false")], [(REORDER, "true")], [("parallelism.default", "2")]] {
        assert_eq!(table(&shop(&folder, &options), query), "950", "{options:?}");
    }
}

/// Streaming mode searches in another way.
#[test]
fn a_few_rows_of_a_hot_key_tell_whether_any_compares_so() {
    let view = "CREATE VIEW t AS SELECT id, IF(id % 50 = 0, id, id % 3) AS k, NULLIF(id * 37 % 1013, IF(id % 3 = 0, 7, -1)) AS v FROM sales";
    let tests = ["<", "<=", ">", "<>"]
        .map(|op| format!("EXISTS (SELECT 1 FROM t WHERE t.k = few.k AND t.v / 2 + 400 {op} few.v)"));
    let others = [
        "v NOT IN (SELECT v * 2 FROM t WHERE t.k = few.k)",
        "(v IN (SELECT v * 2 FROM t WHERE t.k = few.k)) IS NULL",
        "v >= ALL (SELECT v - 100 FROM t WHERE k = 1)",
        "v < ANY (SELECT v - 900 FROM t)",
    ];
    let folder = tempfile::tempdir().unwrap();
    let sessions = [
        shop(&folder, &[("execution.runtime-mode", "streaming")]),
        shop(&folder, &[(REORDER, "false")]),
        shop(&folder, &[("parallelism.default", "2")]),
        shop(&folder, &[("tamias.state.memory-limit", "1 kb"), ("tamias.batch-size", "64")]),
    ];
    sessions.iter().for_each(|tables| _ = run(tables, view).unwrap());
    for test in tests.iter().map(String::as_str).chain(others) {
        let query =
            format!("SELECT COUNT(*), SUM(id) FROM (SELECT * FROM t WHERE id < 900) AS few WHERE {test}");
        let results = sessions.each_ref().map(|tables| table(tables, &query));
        assert!(results.iter().all_equal(), "{test}: {results:?}");
    }
}
