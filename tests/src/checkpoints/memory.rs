//! The limit on state, and the ways on from there.

use tamias_table_api::ErrorKind;

use super::*;
use crate::support::numbers;

#[test]
fn a_job_beyond_the_limit_names_its_largest_operator_and_resumes_under_a_higher_one_or_a_ttl() {
    let queries = [
        ("GroupAggregate", "SELECT 'x', COUNT(*) FROM numbers GROUP BY n"),
        ("Join", "SELECT 'x', n FROM numbers JOIN (SELECT MAX(price) AS p FROM orders) ON n = p"),
    ];
    for ((operator, query), remedy) in queries
        .into_iter()
        .cartesian_product(["'tamias.state.memory-limit' = '1 gb'", "'table.exec.state.ttl' = '1 ms'"])
    {
        let site = Site::new().with("tamias.batch-size", "500").with("tamias.state.memory-limit", "2 mb");
        let site = site.with("restart-strategy.type", "exponential-delay");
        let sql = format!(
            "{} CREATE TABLE drain (a STRING, b BIGINT) WITH ('connector' = 'blackhole'); INSERT INTO drain {query}",
            numbers("numbers", 100_000)
        );
        site.interrupt(&sql, 16);
        let error = site.finish(&sql).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
        let largest = format!("the largest is that of {operator}");
        assert_has(
            &error.to_string(),
            &["`tamias.state.memory-limit`, which is 2 MiB", &largest, "table.exec.state.ttl"],
        );
        site.finish(&format!("SET {remedy}; {sql}")).unwrap();
    }
}

#[test]
fn batch_mode_keeps_to_the_limit_too() {
    let tables = session(&[("execution.runtime-mode", "batch"), ("tamias.state.memory-limit", "256 kb")]);
    run(&tables, &numbers("numbers", 100_000)).unwrap();
    assert_eq!(table(&tables, "SELECT MAX(n) FROM numbers"), "100000");
    for query in [
        "SELECT * FROM numbers ORDER BY n DESC",
        "SELECT COUNT(*) FROM numbers GROUP BY n",
        "SELECT * FROM numbers NATURAL JOIN numbers AS other",
    ] {
        assert_has(
            &crate::support::failure(&tables, query),
            &["limit exceeded", "`tamias.state.memory-limit`"],
        );
    }
}
