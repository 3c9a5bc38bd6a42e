//! The SQL editor and the other pages of a server's console, in headless Chromium.

use std::fs;

use serde_json::json;
use tamias_test_support::eventually;
use tamias_test_support::kafka::Broker;

use super::{COPY, OFTEN, OPEN, SUM, Server, Site, TABLES};
use crate::console::webdriver::Browser;

// WebDriver's codes for keys.
const TAB: char = '\u{e004}';
const ENTER: char = '\u{e007}';
const CONTROL: char = '\u{e009}';
const DOWN: char = '\u{e015}';

const CODE_MIRROR: &str = "document.querySelector('.CodeMirror').CodeMirror";
const CELLS: &str = ".result td";

/// A browser that shows the editor.
struct Editor(Browser);

impl Editor {
    fn open(console: &str) -> Self {
        let browser = Browser::open();
        browser.set_width(1280);
        browser.visit(console);
        browser.wait_for("#to-editor:not([hidden])", "SQL");
        let editor = Self(browser);
        editor.come_back();
        editor
    }

    fn come_back(&self) {
        self.click("#to-editor");
        self.wait_for("#catalog", "default_database");
    }

    /// Replaces the text, and leaves the cursor at its end.
    fn write(&self, text: &str) {
        let script = format!(
            "const it = {CODE_MIRROR}; it.setValue(arguments[0]); it.execCommand('goDocEnd'); it.focus()"
        );
        self.execute(&script, json!([text]));
    }

    fn select(&self, part: &str) {
        let script = format!(
            "const it = {CODE_MIRROR}, start = it.getValue().indexOf(arguments[0]);
             it.setSelection(it.posFromIndex(start), it.posFromIndex(start + arguments[0].length)); it.focus()"
        );
        self.execute(&script, json!([part]));
    }

    #[track_caller]
    fn wait_for_text(&self, text: &str) {
        eventually(|| match self.execute(&format!("return {CODE_MIRROR}.getValue()"), json!([])) {
            found if found == text => Ok(()),
            found => Err(found.to_string()),
        });
    }

    /// Runs `script`, and waits until the progress says `outcome`.
    #[track_caller]
    fn run(&self, script: &str, outcome: &str) {
        self.write(script);
        self.press(&[CONTROL, ENTER]);
        self.wait_for("#progress", outcome);
    }

    fn command(&self, name: &str) {
        self.click(&format!("[data-command={name}]"));
    }
}

impl std::ops::Deref for Editor {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.0
    }
}

/// Kills `server`, and starts another on its port.
fn restart(site: &Site, server: Server) -> Server {
    let port = format!("-Drest.port={}", server.console.rsplit(':').next().unwrap());
    server.process.kill();
    site.serve_with(&[OPEN, OFTEN, &port])
}

fn visit_job(browser: &Browser, server: &Server, id: &str, state: &str) {
    browser.visit(&format!("{}/#/jobs/{id}", server.console));
    browser.wait_for("header", &id[..8]);
    browser.wait_for("header .badge", state);
}

#[track_caller]
fn until_running_jobs_are(server: &Server, count: usize) {
    eventually(|| {
        let overview = server.ask("GET", "/overview").1;
        (overview["jobs-running"] == count).then_some(()).ok_or(overview.to_string())
    });
}

#[test]
#[ignore = "needs Chromium and Kafka"]
fn with_its_token_the_editor_shows_a_topics_live_results_as_a_table_and_as_a_changelog() {
    let kafka = Broker::shared();
    kafka.create_topic("editor_words", 1);
    kafka.produce("editor_words", 0, "ash\n<b>elm</b>\n");
    let site = Site::new();
    let server = site.serve_with(&[]);
    let token = fs::read_to_string(site.path("data/token")).unwrap();
    let editor = Editor::open(&server.console.replace("://", &format!("://ann:{}@", token.trim())));
    let table = kafka.table(
        "editor_words",
        "word STRING",
        "'format' = 'raw', 'scan.startup.mode' = 'earliest-offset'",
    );
    let query = "SELECT word, COUNT(*) AS `<b>n</b>` FROM editor_words GROUP BY word HAVING COUNT(*) < 3";
    editor.run(&format!("{table}\n{query};\nSELECT 1"), "statement 2 of 3");
    editor.wait_for_all(CELLS, &["ash", "1", "<b>elm</b>", "1"]);
    kafka.produce("editor_words", 0, "ash\n");
    editor.wait_for_all(CELLS, &["ash", "2", "<b>elm</b>", "1"]);
    kafka.produce("editor_words", 0, "ash\n");
    editor.wait_for_all(CELLS, &["<b>elm</b>", "1"]);
    editor.click("[data-move=changes]");
    editor.wait_for_all(".result td:first-child", &["+I", "+I", "-U", "+U", "-U"]);
    assert!(editor.texts(".result b").is_empty(), "a value or a name has become markup");
    for width in [360, 1280] {
        editor.set_width(width);
        editor.wait_for_sound_layout();
    }

    editor.command("cancel");
    editor.wait_for("#progress", "Statement 2 of 3 was cancelled. The rest were not run.");
    editor.wait_for(".result .badge", "CANCELLED");
    editor.assert_log_is_empty();
}

#[test]
#[ignore = "needs Chromium"]
fn an_error_is_marked_at_its_place_and_ends_the_script() {
    let site = Site::new();
    let server = site.serve();
    let editor = Editor::open(&server.console);
    let script = "SELECT '🐿️';\nSELECT '🌰', CAST(NULL AS INT); SELECT '🌰🌰', `<i>nut</i>`;\nCREATE VIEW later AS SELECT 1";
    editor.run(script, "Statement 3 of 4 has failed. The rest were not run.");
    editor.wait_for_all(CELLS, &["🐿️", "🌰", "NULL"]);
    assert_eq!(editor.texts(".mistake").concat(), "`<i>nut</i>`");
    editor.wait_for(".note.bad", "<i>nut</i>");
    editor.wait_for("[data-command=goToError]", "Line 2, column 45");
    assert!(editor.texts("main i").is_empty());
    assert!(!server.run("SHOW VIEWS").contains("later"));

    editor.select("SELECT '🌰🌰', `<i>nut</i>`");
    editor.command("runSelection");
    editor.wait_for("#progress", "The statement has failed.");
    editor.wait_for("[data-command=goToError]", "Line 2, column 45");

    editor.run("SELECT 1;\nSELECT 1 +", "Statement 2 of 2 has failed.");
    editor.wait_for_all(".mistake", &["+"]);
    editor.run("SET 'no.such.option' = '1'; SELECT 2", "2 statements have run.");
    editor.wait_for(".note.warn", "no.such.option");
    assert!(editor.texts(".mistake").is_empty());
}

#[test]
#[ignore = "needs Chromium"]
fn the_catalog_and_completion_know_the_sessions_names() {
    let site = Site::new();
    let server = site.serve();
    let editor = Editor::open(&server.console);
    let script = "CREATE DATABASE `<i>d``b`; CREATE VIEW `<i>d``b`.far AS SELECT 1 AS `a b`;
        CREATE TEMPORARY VIEW trees AS SELECT 1 AS height, 'x' AS heath;
        CREATE TEMPORARY FUNCTION grow AS 'trees.grow' LANGUAGE PYTHON;";
    editor.run(script, "4 statements have run.");
    editor.wait_for("#catalog", "treesview");
    editor.wait_for("#catalog", "growfunction");
    editor.run(&script.replace("'x' AS heath", "'x' AS heath, 2 AS age"), "4 statements have run.");
    editor.click("[aria-label='Contents of trees']");
    editor.wait_for("#catalog", "ageINT");
    editor.click("[aria-label='Contents of <i>d`b']");
    editor.wait_for("#catalog", "farview");
    assert!(editor.texts("main i").is_empty());
    editor.write("SELECT * FROM ");
    editor.click("[data-name$='`far`']");
    editor.wait_for_text("SELECT * FROM `default_catalog`.`<i>d``b`.`far`");
    editor.command("runAll");
    editor.wait_for(".result th", "a b");

    editor.write("SELECT 1;");
    editor.press(&[TAB]);
    assert_eq!(editor.execute(&format!("return {CODE_MIRROR}.hasFocus()"), json!([])), false);

    editor.write("SELECT '🌰' FROM tre");
    editor.press(&[TAB]);
    editor.wait_for_text("SELECT '🌰' FROM trees");
    editor.write("SELECT * FROM trees WHERE trees.he");
    editor.press(&[CONTROL, ' ']);
    editor.wait_for_all(".CodeMirror-hint", &["height", "heath"]);
    editor.press(&[DOWN]);
    editor.press(&[ENTER]);
    editor.wait_for_text("SELECT * FROM trees WHERE trees.heath");
    editor.write("SELECT * FROM trees ORDER BY trees.");
    editor.command("complete");
    editor.wait_for(".CodeMirror-hint", "age");
    editor.click(".CodeMirror-hint:last-child");
    editor.wait_for_text("SELECT * FROM trees ORDER BY trees.age");
}

#[test]
#[ignore = "needs Chromium"]
fn a_flood_of_rows_is_bounded_and_a_query_ends_with_its_page() {
    let site = Site::new();
    let server = site.serve_with(&[OPEN, "-Dtamias.server.query-idle-timeout=1h"]);
    let editor = Editor::open(&server.console);
    let tables =
        "CREATE TABLE flood (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '10000000');
        CREATE TABLE many (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '10000000',
          'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '50000');";
    editor.run(&format!("{tables} SELECT n FROM many"), "3 statements have run.");
    editor.wait_for(".result footer", "The first 10,000 rows.");
    editor.click("[data-move=next]");
    editor.wait_for(".result footer", "101–200");
    assert_eq!(editor.texts(CELLS).len(), 100);

    editor.run("SELECT n, COUNT(*) FROM flood GROUP BY n", "Running");
    editor.wait_for(".result footer", "The table is incomplete");
    editor.run("SELECT n FROM flood", "Running");
    editor.wait_for(".result footer", "The last 10,000 of ");
    until_running_jobs_are(&server, 1);
    editor.click("nav a");
    until_running_jobs_are(&server, 0);
    editor.wait_for("#queries", "Show 3 ended queries");
    assert!(editor.texts("td.name").is_empty());
    editor.click("#queries");
    editor.wait_for("td.name", "SELECT n FROM many");

    editor.come_back();
    editor.wait_for_text("SELECT n FROM flood");
    editor.command("runAll");
    until_running_jobs_are(&server, 1);
    editor.post("/refresh", json!({}));
    until_running_jobs_are(&server, 0);
    editor.wait_for("#catalog", "flood");
    editor.wait_for_text("SELECT n FROM flood");
}

#[test]
#[ignore = "needs Chromium"]
fn an_edited_script_replaces_its_job_only_when_that_is_chosen() {
    let site = Site::new();
    let server = site.serve();
    let editor = Editor::open(&server.console);
    let script = format!("{TABLES} {COPY}");
    editor.run(&script, "6 statements have run.");
    site.feed(1);
    site.until_copies_are(&[1]);
    editor.click(".note.job a");
    editor.wait_for("h1", "copy");
    editor.come_back();
    editor.wait_for_text(&script);

    editor.run(&script.replace("SELECT n FROM", "SELECT n * 10 FROM"), "Statement 6 of 6 has failed.");
    editor.wait_for(".note.bad", "is running already");
    editor.command("replaceLast");
    editor.click("dialog [data-action=replace]");
    editor.wait_for("#progress", "6 statements have run.");
    site.feed(2);
    site.until_copies_are(&[1, 20]);
    assert_eq!(server.jobs(), ["copy RUNNING"]);

    editor.run(&script.replace("drain (n INT)", "drain (n BIGINT)"), "Statement 4 of 6 has failed.");
    editor.wait_for("[data-command=replaceLast]", "Run and replace");
}

#[test]
#[ignore = "needs Chromium"]
fn a_rebuild_corrects_what_the_job_has_written() {
    let site = Site::new();
    let server = site.serve();
    let editor = Editor::open(&server.console);
    let script = format!("{TABLES} {SUM}");
    editor.run(&script, "6 statements have run.");
    site.feed(3);
    site.until_total_is(3);
    editor.write(&script.replace("SUM(n)", "MAX(n * 10)"));
    editor.command("replace");
    editor.click("dialog [data-action=rebuild]");
    site.until_total_is(30);
}

#[test]
#[ignore = "needs Chromium"]
fn a_session_outlasts_a_reload_and_is_renewed_with_a_notice_after_a_restart() {
    let site = Site::new();
    let server = site.serve();
    let editor = Editor::open(&server.console);
    editor.run(
        "CREATE VIEW lasting AS SELECT 1; CREATE TEMPORARY VIEW fleeting AS SELECT 2",
        "2 statements have run.",
    );
    editor.post("/refresh", json!({}));
    editor.wait_for("#catalog", "fleeting");

    let _server = restart(&site, server);
    editor.wait_for("#session", "The session has ended");
    editor.wait_for_all(".tree li li li [data-name]", &["lastingview"]);
    editor.run("SELECT * FROM lasting", "1 statement has run.");
    editor.wait_for_all(CELLS, &["1"]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_jobs_page_follows_it_over_a_kill_and_saves_stops_resumes_and_deletes_it() {
    let site = Site::new();
    let server = site.serve();
    let id = server.start_job(&format!("{TABLES} {SUM}"));
    site.feed(1);
    site.until_total_is(1);
    let browser = Browser::open();
    visit_job(&browser, &server, &id, "RUNNING");
    browser.click("#savepoint");
    browser.wait_for("#outcome code", "data/savepoints/savepoint-");
    fs::remove_dir_all(site.path("data/savepoints")).unwrap();
    fs::write(site.path("data/savepoints"), "").unwrap();
    browser.click("#savepoint");
    browser.wait_for("#outcome .bad", "The savepoint has failed.");
    fs::remove_file(site.path("data/savepoints")).unwrap();

    let server = restart(&site, server);
    site.feed(2);
    site.until_total_is(3);
    browser.wait_for("#checkpoints", "chk-");
    browser.wait_for("#end", "Stop");
    browser.click("#end");
    browser.wait_for(
        "dialog",
        "It stays stopped, also when the server starts again. It can be resumed from its last checkpoint.",
    );
    browser.click("dialog [data-action=stop]");
    browser.wait_for("header .badge", "STOPPED");

    let server = restart(&site, server);
    browser.wait_for("#operators", "has not run since the server started");
    browser.click("#resume");
    browser.wait_for("header .badge", "RUNNING");
    site.feed(4);
    site.until_total_is(7);

    browser.click("#end");
    browser.wait_for("dialog", "It stays cancelled");
    browser.click("dialog [data-action=cancel]");
    browser.wait_for("#delete", "Delete");
    browser.click("#delete");
    browser.wait_for("dialog", "deletes its checkpoints");
    browser.click("dialog [data-action=delete]");
    browser.wait_for("#jobs", "This server has no job.");
    assert!(server.jobs().is_empty());
}

#[test]
#[ignore = "needs Chromium"]
fn a_job_that_waits_to_come_back_can_be_stopped() {
    let site = Site::new();
    let server = site.serve();
    let id = server.start_job(&format!("{TABLES} {COPY}"));
    site.feed(1);
    site.until_copies_are(&[1]);
    server.process.kill();
    fs::rename(site.path("in"), site.path("away")).unwrap();
    let server = site.serve();
    let browser = Browser::open();
    visit_job(&browser, &server, &id, "RESTARTING");
    browser.click("#end");
    browser.wait_for("dialog", "The job is waiting to come back.");
    browser.click("dialog [data-action=stop]");
    browser.wait_for("header .badge", "STOPPED");
    browser.click("#resume");
    browser.wait_for("#outcome .bad", "The job has not been resumed.");

    fs::rename(site.path("away"), site.path("in")).unwrap();
    browser.click("#resume");
    browser.wait_for("header .badge", "RUNNING");
    site.feed(2);
    site.until_copies_are(&[1, 2]);
}
