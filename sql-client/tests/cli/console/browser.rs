//! The page, in headless Chromium.

use serde_json::json;
use tamias_test_support::eventually;
use tamias_test_support::kafka::Broker;

use super::stalls::{BOTH, windows};
use super::webdriver::Browser;
use super::{COUNTING, FAILING, FLOOD, NAME, SLOW, Served, archive, archived_rows};

/// A job that joins four tables, and one whose table is joined at several depths, so that its edges have layers to pass.
const JOINS: &str = "
    CREATE TABLE orders (customer INT, product INT, shop INT, amount INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1');
    CREATE TABLE customers (id INT, credit INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1');
    CREATE TABLE products WITH ('connector' = 'datagen') LIKE customers (OVERWRITING OPTIONS);
    CREATE TABLE shops WITH ('connector' = 'datagen') LIKE customers (OVERWRITING OPTIONS);
    CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole');
    SET 'job.name' = 'four';
    INSERT INTO drain SELECT SUM(amount) FROM orders JOIN customers c ON customer = c.id AND amount < c.credit
      JOIN products p ON product = p.id LEFT JOIN shops s ON shop = s.id GROUP BY p.credit, s.credit;
    SET 'job.name' = 'shared';
    EXECUTE STATEMENT SET BEGIN
      INSERT INTO drain SELECT amount FROM orders JOIN customers a ON customer = a.id JOIN products p ON product = p.id
        JOIN customers b ON shop = b.id;
      INSERT INTO drain SELECT MAX(credit) FROM customers GROUP BY id;
    END;";

fn visit_job(browser: &Browser, served: &Served, name: &str) {
    browser.visit(&format!("{}/#/jobs/{}", served.url, served.job(name)));
    browser.wait_for("h1", name);
}

/// Runs `script` in a new process on the port of `served`, which is killed.
fn restart(served: Served, script: &str) -> Served {
    let port = served.url.rsplit(':').next().unwrap().to_owned();
    drop(served);
    Served::start(&[&format!("-Drest.port={port}")], script)
}

#[test]
#[ignore = "needs Chromium"]
fn a_user_finds_a_job_by_its_name_looks_at_it_and_cancels_it() {
    let (served, browser) =
        (Served::start(&["-Dexecution.checkpointing.interval=200ms"], COUNTING), Browser::open());
    browser.visit(&served.url);
    browser.wait_for("td.name", NAME);
    browser.wait_for(".badge", "RUNNING");
    assert!(browser.texts("#to-editor:not([hidden])").is_empty(), "a script has no editor");
    browser.click("td.name a");
    browser.wait_for("h1", NAME);
    browser.wait_for("#sql", "INSERT INTO totals SELECT n, COUNT(*) FROM feed GROUP BY n");
    browser.wait_for(".operator", "/s");
    browser.wait_for(".tag", ", 3 keys");
    browser.wait_for(".edges", "hash");
    browser.wait_for("#checkpoints", "chk-");
    browser.wait_for("#read .chart", ":");
    assert!(browser.texts("#x").is_empty(), "the name has become markup");

    browser.click("#end");
    browser.wait_for("dialog h2", NAME);
    browser.click("[data-action=dismiss]");
    assert_eq!(served.get("/jobs")["jobs"][0]["status"], "RUNNING");
    browser.click("#end");
    browser.wait_for("dialog[open]", "No other job is running.");
    browser.click("[data-action=cancel]");
    browser.wait_for("header .badge", "CANCELED");
    assert!(browser.texts("#end, #resume, #delete, dialog[open], #x").is_empty());
    browser.assert_log_is_empty();

    drop(served);
    browser.wait_for("#notice", "does not answer");
    browser.wait_for("h1", NAME);
}

#[test]
#[ignore = "needs Chromium"]
fn with_its_token_the_page_shows_a_failure_and_why_there_is_no_output() {
    let (folder, token) = (tempfile::tempdir().unwrap(), "sixteen-or-more-letters");
    let script = format!("{} {FAILING}", windows(folder.path(), BOTH));
    let (served, browser) =
        (Served::start(&[&format!("-Dtamias.console.token={token}")], &script), Browser::open());
    browser.visit(&served.url.replace("://", &format!("://ann:{token}@")));
    browser.wait_for("tr:nth-child(2) .tag", "watermark stopped");
    browser.click("tr:nth-child(2) a");
    browser.wait_for("#advice", "default_database.events has had no rows since");
    browser.wait_for("#advice code", "SET 'table.exec.source.idle-timeout'");
    browser.wait_for(".operator.blamed", "events");

    browser.click("nav a");
    browser.wait_for("tr:nth-child(1) .badge", "RESTARTING");
    browser.click("tr:nth-child(1) td a");
    browser.wait_for("#failures pre", "<i>https://ann:******@host/");
    assert!(browser.texts("main i").is_empty() && !browser.texts("body")[0].contains("hunter2"));
}

#[test]
#[ignore = "needs Chromium"]
fn the_graph_of_joins_is_whole_and_clear_on_a_wide_screen_and_on_a_phone() {
    let served = Served::start(&[], JOINS);
    let browser = Browser::open();
    for (name, width) in [("shared", 1280), ("shared", 360), ("four", 1280), ("four", 360)] {
        browser.set_width(width);
        visit_job(&browser, &served, name);
        browser.wait_for(".chart", "UTC");
        browser.wait_for_sound_layout();
    }
    browser.wait_for(".details", "Inner on customer = id where amount < credit");
    assert_eq!(browser.texts(".edges text"), ["left", "right", "left", "right", "left", "right", "hash"]);

    let frame = |expression: &str| {
        browser.execute(
            &format!("const frame = document.querySelector('.frame'); return {expression}"),
            json!([]),
        )
    };
    browser.click("#zoom-in");
    browser.click("#zoom-in");
    assert_eq!(frame("frame.scrollWidth > frame.clientWidth"), true);
    frame("frame.scrollIntoView(), frame.scrollTo(0, 0)");
    // The corner of the drawing beside the second layer is background, by which the mouse drags it.
    let start = frame(
        "{ x: Math.round(frame.getBoundingClientRect().x + 60), y: Math.round(document.querySelector('.chain').getBoundingClientRect().bottom + 60) }",
    );
    let steps = json!([
        { "type": "pointerMove", "x": start["x"], "y": start["y"] },
        { "type": "pointerDown", "button": 0 },
        { "type": "pointerMove", "origin": "pointer", "x": -40, "y": 0 },
        { "type": "pointerUp", "button": 0 },
    ]);
    browser.post("/actions", json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": steps }] }));
    assert_eq!(frame("frame.scrollLeft"), 40);
    frame("scrollTo(0, 0)");
    browser.click("#zoom-fit");
    browser.wait_for_sound_layout();

    browser.visit(&format!("{}/#/", served.url));
    browser.wait_for("td.name", "reads customers, orders, products, shops");
    browser.wait_for_sound_layout();
    browser.assert_log_is_empty();
}

#[test]
#[ignore = "needs Chromium and Kafka"]
fn a_job_that_cannot_keep_up_with_its_topic_looks_worse_than_one_that_can() {
    let kafka = Broker::shared();
    kafka.create_topic("console_backlog", 1);
    kafka.produce("console_backlog", 0, &format!("{}\n", "x".repeat(100)).repeat(200_000));
    let table = kafka.table(
        "console_backlog",
        "s STRING",
        "'format' = 'raw', 'scan.startup.mode' = 'earliest-offset'",
    );
    let script = format!(
        "{FLOOD} {table}
         SET 'job.name' = 'sound'; INSERT INTO drain SELECT s FROM console_backlog;
         SET 'job.name' = 'slow'; INSERT INTO drain SELECT SHA512(REPEAT(s, 10000)) FROM console_backlog;"
    );
    let served = Served::start(&[], &script);
    let browser = Browser::open();
    browser.visit(&served.url);
    browser.wait_for("tr:nth-child(1) .tag.bad", "behind by ");
    browser.wait_for("tr:nth-child(1) .tag.warn", "bottleneck Project[2]");
    browser.wait_for("tr:nth-child(2) [data-label='Rows written']", "200K");
    eventually(|| Some(browser.texts("tr:nth-child(2) .tag")).filter(Vec::is_empty).ok_or_else(String::new));

    browser.click("tr:nth-child(1) a");
    browser.wait_for("#limits", "Project[2] is the bottleneck");
    browser.wait_for("#limits", "records waiting to be read");
    browser.wait_for(".operator.bottleneck", "SHA512(");
    browser.assert_log_is_empty();
}

#[test]
#[ignore = "needs Chromium"]
fn a_slow_operator_is_marked_in_a_chain_without_back_pressure() {
    let served =
        Served::start(&["-Djob.name=slow"], &format!("{FLOOD} INSERT INTO drain SELECT {SLOW} FROM flood;"));
    let browser = Browser::open();
    browser.set_width(360);
    visit_job(&browser, &served, "slow");
    browser.wait_for(".operator.bottleneck b", "Project[2]");
    browser.wait_for("#limits", "Table flood has ");
    browser.wait_for_sound_layout();
}

#[test]
#[ignore = "needs Chromium"]
fn the_dialog_counts_the_rows_that_a_cancellation_discards_and_a_stop_publishes() {
    let folder = tempfile::tempdir().unwrap();
    let jobs = "SET 'job.name' = 'cancelled'; INSERT INTO archive SELECT n FROM three;
        SET 'job.name' = 'stopped'; INSERT INTO archive SELECT n FROM three WHERE n = 1;";
    let served = Served::start(&[], &(archive(folder.path()) + jobs));
    let browser = Browser::open();
    visit_job(&browser, &served, "cancelled");
    browser.click("#end");
    browser.wait_for(
        "dialog",
        "Of the 3 rows written to archive, 3 are not yet published, and will be discarded.",
    );
    browser.wait_for("dialog", "The script's other jobs go on.");
    browser.click("[data-action=cancel]");
    browser.wait_for("header .badge", "CANCELED");
    browser.wait_for(".facts", "Rows written0");
    browser.wait_for(".facts", "Rows discarded3");

    visit_job(&browser, &served, "stopped");
    browser.click("#end");
    browser.wait_for("dialog", "Of the 1 row written to archive, 1 is not yet published");
    browser.click("[data-action=stop]");
    browser.wait_for("header .badge", "STOPPED");
    assert_eq!(browser.texts(".title span"), ["3 rows", "3 rows → 1", "1 row"]);
    assert_eq!(archived_rows(folder.path()), 1);
    browser.assert_log_is_empty();
}

#[test]
#[ignore = "needs Chromium"]
fn an_open_page_follows_its_job_into_the_next_process() {
    let tables = "CREATE TABLE feed (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1');
        CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole');";
    let twins = format!(
        "{tables} INSERT INTO drain SELECT n / 2 FROM feed; INSERT INTO drain SELECT n / 3 FROM feed;"
    );
    let served = Served::start(&[], &twins);
    let browser = Browser::open();
    browser.visit(&served.url);
    browser.wait_for("tr:nth-child(2) .name", "SELECT n / 2 FROM feed");
    browser.click("tr:nth-child(2) a");
    browser.wait_for("#sql", "n / 2");

    let served = restart(served, tables);
    browser.wait_for("main", "has no job named insert-into_default_catalog.default_database.drain");
    assert!(browser.texts(".badge").is_empty());

    let served = restart(served, &twins);
    let jobs = served.get_until("/jobs", |all| all["jobs"][1].is_object());
    let id = jobs["jobs"][0]["id"].as_str().unwrap();
    browser.wait_for("#sql", id);
    browser.wait_for("header .badge", "RUNNING");
    browser.wait_for(".operator", "Sink");
    assert!(browser.execute("return location.hash", json!([])).as_str().unwrap().contains(id));
    assert_eq!(browser.texts("#notice[hidden]").len(), 1);
}

#[test]
#[ignore = "needs Chromium"]
fn a_frozen_process_does_not_look_running_and_the_notice_stays_in_view() {
    let served = Served::start(&[], COUNTING);
    let browser = Browser::open();
    browser.set_width(360);
    visit_job(&browser, &served, NAME);
    served.process.signal("STOP");
    browser.wait_for("#notice", "may be frozen");
    browser.wait_for("header .badge", "UNKNOWN");
    assert!(browser.texts("#end").is_empty() && !browser.texts(".facts")[0].contains("/s"));
    let scrolled =
        "scrollTo(0, 500); return [scrollY, document.querySelector('#notice').getBoundingClientRect().top]";
    assert_eq!(browser.execute(scrolled, json!([])), json!([500, 0]));
    served.process.signal("CONT");
    browser.wait_for("header .badge", "RUNNING");
}

#[test]
#[ignore = "needs Chromium"]
fn a_process_that_fails_leaves_the_page_its_last_state() {
    let mut served = Served::start(&[], COUNTING);
    let browser = Browser::open();
    browser.visit(&served.url);
    browser.wait_for(".badge", "RUNNING");
    served.run("SET 'job.name' = 'failing'; INSERT INTO totals SELECT CAST('x' || CAST(n AS STRING) AS INT), 1 FROM feed;");
    assert_eq!(served.process.wait(), Some(1));
    browser.wait_for("#notice", "Tamias has exited with a failure. This is its last state.");
    browser.wait_for("#notice pre", "in job `failing`");
    assert_eq!(browser.texts(".badge"), ["FAILED", "STOPPED"]);
    served.line_with("is being stopped, because job `failing` has failed");
}
