//! What carries over when a query is edited between runs, and what is said of the rest.

use super::*;

/// The result after four rows of `before`, and the other four of `after`.
#[track_caller]
fn edited(before: &str, after: &str) -> String {
    let site = Site::new();
    site.interrupt(before, 4);
    site.finish(after).unwrap();
    site.table("result")
}

/// Only the changes after the edit, for one that changes the rows' values.
#[track_caller]
fn changes_after(before: &str, after: &str) -> String {
    let site = Site::new();
    let savepoint = site
        .hold(&format!("CREATE TABLE t WITH ('connector' = 'blackhole') AS {before}"), 4)
        .0
        .stop_with_savepoint(site.path("saved"), false);
    let changes = crate::support::changelog(&site.session().0, &(recover_from(&savepoint.unwrap()) + after));
    changes.split_inclusive(']').map(str::trim).sorted().join(" ")
}

#[test]
fn what_lies_downstream_may_change() {
    let before =
        "SELECT shop, COUNT(*) AS n, MIN(id) AS lo, SUM(price + 1) AS total FROM orders GROUP BY shop";
    let after =
        "SELECT SUM(o.price + 1) * 2, UPPER(shop), COUNT(*) FROM (SELECT * FROM orders) AS o GROUP BY shop";
    assert_has(&changes_after(before, after), &["+I[122, C, 1]", "+U[286, B, 3]", "+U[328, A, 4]"]);
}

#[test]
fn rows_in_state_may_lose_columns() {
    let join = |columns| format!("SELECT {columns} FROM orders AS l JOIN orders AS r ON l.id = r.id - 3");
    assert_eq!(
        changes_after(&join("l.shop, l.price, r.price AS p, r.shop AS s"), &join("l.price, r.shop")),
        "+I[20, a] +I[30, c] +I[40, a] +I[50, b]"
    );
    let top = |columns| {
        format!(
            "SELECT {columns} FROM orders QUALIFY ROW_NUMBER() OVER (PARTITION BY shop ORDER BY price DESC) <= 2"
        )
    };
    assert_has(&changes_after(&top("id, price"), &top("price")), &["-D[10]", "-D[20]", "-D[30]"]);
    let over = |calls| {
        format!("SELECT {calls} FROM orders WINDOW w AS (PARTITION BY shop ORDER BY ts ROWS 1 PRECEDING)")
    };
    assert_eq!(
        changes_after(&over("MAX(id) OVER w AS m, SUM(price) OVER w AS s"), &over("SUM(price) OVER w")),
        "+I[120] +I[120] +I[60] +I[80]"
    );
    let by_value = |calls| over(calls).replace("ts ROWS 1 PRECEDING", "price");
    let changes = changes_after(
        &by_value("id, MAX(id) OVER w AS m, SUM(price) OVER w AS s"),
        &by_value("SUM(price) OVER w"),
    );
    assert_has(&changes, &["+I[90]", "+I[160]", "+I[140]"]);
}

#[test]
fn options_hints_and_filters_on_inserts_may_change() {
    let mini_batches = "SET 'table.exec.mini-batch.enabled' = 'true'; SET 'table.exec.mini-batch.size' = '3';
        SET 'table.exec.mini-batch.allow-latency' = '1 s'; SET 'table.exec.state.ttl' = '1 d';
        ALTER TABLE orders SET ('csv.ignore-parse-errors' = 'true');";
    assert_eq!(edited(TOTALS, &format!("{mini_batches} {TOTALS}")), ALL_TOTALS);
    let filtered = |condition| TOTALS.replace("GROUP", &format!("WHERE {condition} GROUP"));
    assert_eq!(edited(&filtered("price > 10"), &filtered("id < 8")), "a, 150 | b, 60 | c, 60");
    assert_eq!(
        edited(TOTALS, &TOTALS.replace("orders", "orders /*+ OPTIONS('csv.allow-comments' = 'true') */")),
        ALL_TOTALS
    );
}

#[test]
fn a_statement_set_may_gain_an_insert() {
    for name in ["", "named"] {
        let site = Site::new();
        let name = format!("SET 'job.name' = '{name}';");
        site.interrupt(&format!("{name} {TOTALS}"), 4);
        let added = "INSERT INTO other SELECT shop, SUM(price) FROM orders WHERE id > 0 GROUP BY shop";
        site.finish(&format!("{name} EXECUTE STATEMENT SET BEGIN {added}; {TOTALS}; END")).unwrap();
        assert_eq!([site.table("result"), site.table("other")], [ALL_TOTALS, "a, 120 | b, 80 | c, 60"]);
        assert!(site.files("checkpoints").is_empty());
    }
}

#[test]
fn state_that_cannot_carry_over_is_explained() {
    let insert = |query: &str| format!("INSERT INTO `result` {query}");
    let totals = "SELECT shop, SUM(price) FROM orders GROUP BY shop";
    let windows = |size| {
        format!(
            "SELECT 'w', COUNT(*) FROM TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '{size}' SECOND) GROUP BY window_start, window_end"
        )
    };
    let rich = |bound| {
        format!(
            "SELECT 'n', COUNT(*) FROM (SELECT SUM(price) AS total FROM orders GROUP BY shop) WHERE total > {bound}"
        )
    };
    let join =
        |column| format!("SELECT l.shop, {column} FROM orders AS l JOIN orders AS r ON l.id = r.id - 3");
    let top = |rank| format!("SELECT shop, id FROM orders ORDER BY price LIMIT {rank}");
    let twins = |a, b| {
        format!(
            "SELECT 'a', COUNT(*) FROM orders WHERE id > {a} UNION ALL SELECT 'b', COUNT(*) FROM orders WHERE id > {b}"
        )
    };
    let pairs = [
        (totals.to_owned(), totals.replace("SUM", "MAX")),
        (totals.to_owned(), "SELECT 'x', SUM(price) FROM orders GROUP BY id".to_owned()),
        (totals.to_owned(), "SELECT shop, price FROM orders".to_owned()),
        (totals.to_owned(), "VALUES ('x', 1)".to_owned()),
        (format!("{totals} HAVING SUM(price) > 5"), format!("{totals} HAVING SUM(price) > 50")),
        (rich(5), rich(50)),
        (windows(3), windows(5)),
        (join("r.id"), join("r.id").replace("- 3", "- 2")),
        (top(2), top(3)),
        (twins(1, 2), twins(3, 4)),
        ("SELECT shop, price FROM orders".to_owned(), totals.to_owned()),
        (totals.to_owned(), format!("{totals} ORDER BY 2 LIMIT 2")),
    ];
    let explain = |(before, after): &(String, String)| {
        let site = Site::new();
        site.interrupt(&insert(before), 4);
        let files = site.files("result");
        let error = site.finish(&insert(after)).unwrap_err();
        assert_has(&error.to_string(), &["execution.state-recovery.ignore-unclaimed-state"]);
        assert_eq!(site.files("result"), files);
        site.finish(&format!(
            "SET 'execution.state-recovery.ignore-unclaimed-state' = 'true'; {}",
            insert(after)
        ))
        .unwrap();
        format!("- {before}\n+ {after}\n{}\n", error.message())
    };
    insta::assert_snapshot!(pairs.iter().map(explain).join("\n"));
}

#[test]
fn a_type_may_be_widened_and_not_narrowed() {
    for (ty, total) in [("BIGINT", "BIGINT"), ("DECIMAL(12, 0)", "DECIMAL(38, 0)")] {
        let types = format!("ALTER TABLE orders MODIFY price {ty}; ALTER TABLE `result` MODIFY b {total};");
        assert_eq!(edited(TOTALS, &format!("{types} {TOTALS}")), ALL_TOTALS);
    }
    let by_price = "INSERT INTO `result` SELECT 'n', COUNT(*) FROM orders GROUP BY price / 30";
    let wider =
        format!("SET 'parallelism.default' = '3'; ALTER TABLE orders MODIFY price BIGINT; {by_price}");
    assert_eq!(edited(by_price, &wider), "n, 2 | n, 3 | n, 3");
    let site = Site::new();
    site.interrupt(TOTALS, 4);
    let refusal = site.refusal(&format!("ALTER TABLE orders MODIFY price SMALLINT; {TOTALS}"));
    assert_has(
        &refusal,
        &["the aggregation by `shop` for `result`", "`SUM(price)` has another type or definition now"],
    );
}

#[test]
fn a_cast_that_has_failed_may_become_a_try_cast() {
    let site = Site::new();
    site.put("texts", "a,1\na,2\na,x\na,4\n");
    let sql = |cast| {
        format!(
            "CREATE TABLE texts (k STRING, n STRING) WITH ('connector' = 'filesystem', 'path' = '$/texts', 'format' = 'csv');
             INSERT INTO `result` SELECT k, SUM({cast}(n AS INT)) FROM texts GROUP BY k"
        )
    };
    site.interrupt(&sql("CAST"), 2);
    assert_has(&site.refusal(&sql("CAST")), &["TRY_CAST", "texts`, line 3"]);
    site.finish(&sql("TRY_CAST")).unwrap();
    assert_eq!(site.table("result"), "a, 7");
}

#[test]
fn rows_in_state_have_null_in_a_column_that_the_job_had_not_kept() {
    let site = Site::new();
    let join = |column| {
        format!(
            "INSERT INTO `result` SELECT l.shop, {column} FROM orders AS l JOIN orders AS r ON l.id = r.id - 3"
        )
    };
    site.interrupt(&join("r.id"), 4);
    assert_has(&site.warnings(&join("l.price")), &["get NULL for `price` of `orders`", "nothing used it"]);
    assert_eq!(site.table("result"), "a, NULL | a, 4 | a, 50 | b, NULL | b, NULL");
}

#[test]
fn a_new_aggregate_is_computed_from_the_rows_that_a_join_holds() {
    let site = Site::new();
    let sql = |value| {
        format!(
            "INSERT INTO `result` SELECT l.shop, {value} FROM orders AS l JOIN orders AS r ON l.id = r.id GROUP BY l.shop"
        )
    };
    site.interrupt(&sql("SUM(r.price)"), 7);
    assert_has(
        &site.refusal(&sql("MIN(r.price)")),
        &["`MIN(price)` is new, and `result` has no primary key"],
    );
    let wider = "ALTER TABLE `result` ADD c INT;";
    site.finish(&format!("{wider} {}", sql("SUM(r.price), MIN(r.price)"))).unwrap();
    let rows = table(&session(&[]), &site.placed(&format!("{TABLES} {wider} SELECT * FROM `result`")));
    assert_eq!(rows, "a, 160, 10 | b, 140, 20 | c, 60, 60");
}

#[test]
fn what_fills_the_primary_key_of_updating_rows_may_only_be_widened() {
    let site = Site::new();
    site.interrupt(&format!("{KEYED} {TOTALS}"), 4);
    let upper = format!("{KEYED} {}", TOTALS.replace("SELECT shop", "SELECT UPPER(shop)"));
    assert_has(
        &site.refusal(&upper),
        &["the primary key of table `result` changed from `shop` to `UPPER(shop)`"],
    );

    let site = Site::new();
    let by_number = "ALTER TABLE `result` ADD PRIMARY KEY (b) NOT ENFORCED;
        INSERT INTO `result` SELECT MAX(shop), price / 30 FROM orders GROUP BY price / 30";
    site.interrupt(by_number, 4);
    site.finish(&format!("ALTER TABLE orders MODIFY price BIGINT; {by_number}")).unwrap();
    assert_eq!(site.table("result"), "b, 0 | b, 1 | c, 2");
}

#[test]
fn what_a_retraction_may_miss_after_an_edit_is_warned_of() {
    let sql = |columns, value| {
        format!(
            "CREATE TABLE feed (k INT, {columns}) WITH ('connector' = 'filesystem', 'path' = '$/feed', 'format' = 'canal-json');
             INSERT INTO `result` SELECT CAST({value} AS STRING), id FROM feed JOIN orders ON k = id"
        )
    };
    let edits = [
        (sql("n DECIMAL(5, 2)", "1"), sql("n DECIMAL(5, 2)", "n"), "have no key there"),
        (sql("n DECIMAL(5, 2)", "n"), sql("n DECIMAL(6, 3)", "n"), "was rounded or read as NULL"),
    ];
    for (before, after, warning) in edits {
        let site = Site::new();
        site.put("feed", &r#"{"data":[{"k":1,"n":1.234}],"type":"INSERT"}"#.repeat(3));
        site.interrupt(&before, 2);
        assert_has(&site.warnings(&after), &[warning, "--rebuild"]);
    }
}

fn set(first: &str, second: &str) -> String {
    format!("EXECUTE STATEMENT SET BEGIN INSERT INTO `result` {first}; INSERT INTO other {second}; END")
}

#[test]
fn state_stays_with_its_sink_whatever_the_filters_become() {
    let sum = |least| format!("SELECT 's', SUM(price) FROM orders WHERE price > {least}");
    for (before, after, expected) in
        [([10, 30], [30, 70], [350, 120]), ([10, 30], [60, 70], [240, 120]), ([10, 10], [10, 70], [350, 170])]
    {
        let site = Site::new();
        let job = |[first, second]: [i32; 2]| set(&sum(first), &sum(second));
        site.interrupt(&job(before), 4);
        site.finish(&job(after)).unwrap();
        assert_eq!(["result", "other"].map(|name| site.table(name)), expected.map(|sum| format!("s, {sum}")));
    }
}

#[test]
fn a_scan_that_is_shared_no_more_goes_on_from_where_it_was() {
    let site = Site::new();
    let copy = "SELECT shop, id FROM orders";
    site.interrupt(&set(copy, copy), 4);
    site.finish(&set(copy, &format!("{copy} /*+ OPTIONS('csv.allow-comments' = 'true') */"))).unwrap();
    assert_eq!(["result", "other"].map(|name| site.table(name)), [ALL_COPIED; 2]);
}

#[test]
fn an_insert_cannot_become_an_overwrite_of_its_own_rows() {
    let site = Site::new();
    site.interrupt(COPY, 4);
    assert_has(
        &site.refusal(&COPY.replace("INTO", "OVERWRITE")),
        &["would replace the table by only the rows that are left"],
    );
}

#[test]
fn a_job_with_fewer_sinks_is_another_job_and_starting_afresh_leaves_no_former_one() {
    let site = Site::new();
    let both = set("SELECT shop, id FROM orders", "SELECT shop, id FROM orders");
    let checkpoint = site.interrupt(&both, 4);
    site.finish(&(recover_from(&checkpoint) + COPY)).unwrap();
    assert!(site.table("result") == ALL_COPIED && checkpoint.exists());

    let site = Site::new();
    site.interrupt(COPY, 4);
    site.finish(&format!("SET 'tamias.checkpointing.start-afresh' = 'true'; {both}")).unwrap();
    assert!(site.files("checkpoints").is_empty());
}

#[test]
fn the_tables_that_a_canal_feed_includes_are_a_filter_on_updating_rows() {
    let site = Site::new();
    site.put("feed", &r#"{"data":[{"n":1}],"table":"a","type":"INSERT"}"#.repeat(3));
    let sql = |tables| {
        format!("CREATE TABLE feed (n INT) WITH ('connector' = 'filesystem', 'path' = '$/feed', 'format' = 'canal-json',
        'canal-json.table.include' = '{tables}'); INSERT INTO `result` SELECT 'n', n FROM feed")
    };
    site.interrupt(&sql("a"), 1);
    assert_has(&site.refusal(&sql("a|b")), &["changed from `table.include = a` to `table.include = a|b`"]);
}

#[test]
fn a_daily_job_does_not_give_the_rest_of_yesterdays_rows_to_todays_partition() {
    let site = Site::new();
    let sql = |day| {
        format!("CREATE TABLE days (id INT, d INT) PARTITIONED BY (d) WITH ('connector' = 'filesystem', 'path' = '$/days',
        'format' = 'csv'); INSERT INTO days PARTITION (d = {day}) SELECT id FROM orders")
    };
    site.interrupt(&sql(1), 4);
    assert_has(&site.refusal(&sql(2)), &["has another PARTITION than before", "--rebuild"]);
}

/// Without a TTL an inner join of inserts is another operator, with the same saved state.
#[test]
fn a_join_keeps_its_rows_when_a_ttl_comes_or_goes() {
    let join =
        "INSERT INTO `result` SELECT l.shop, r.price FROM orders AS l JOIN orders AS r ON l.id = r.id - 3";
    let with_ttl = format!("SET 'table.exec.state.ttl' = '1 d'; {join}");
    for (before, after) in [(join, with_ttl.as_str()), (&with_ttl, join)] {
        assert_eq!(edited(before, after), "a, 40 | a, 60 | a, 80 | b, 50 | b, 70");
    }
}

#[test]
fn a_distinct_count_outlives_those_that_shared_its_values() {
    let counts = |calls| format!("SELECT {calls} FROM orders");
    let kept = "COUNT(DISTINCT id % 3) FILTER (WHERE shop = 'a')";
    assert_eq!(
        changes_after(&counts(format!("COUNT(DISTINCT id % 3) AS n, {kept} AS m")), &counts(kept.to_owned())),
        "+U[3] -U[2]"
    );
}
