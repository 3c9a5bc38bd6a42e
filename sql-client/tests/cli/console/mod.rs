//! The web console, over HTTP.

mod browser;
mod busy;
mod ending;
mod guard;
mod health;
mod rest;
mod stalls;
pub(crate) mod webdriver;

use std::io::Write;
use std::path::Path;

use serde_json::Value;
use tamias_test_support::{Running, eventually};
use ureq::http::{Request, Response};

/// A job that goes on, with state. Its name would break out of any place that did not treat it as text.
const COUNTING: &str = "SET 'job.name' = '<b id=\"x\">a\\''b</b>';
    CREATE TABLE feed (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '100', 'fields.n.min' = '1', 'fields.n.max' = '3');
    CREATE TABLE totals (n INT, c BIGINT) WITH ('connector' = 'blackhole');
    INSERT INTO totals SELECT n, COUNT(*) FROM feed GROUP BY n;";

const NAME: &str = "<b id=\"x\">a\\'b</b>";

/// A job that fails on a value with a password in it, and then waits long to restart.
const FAILING: &str = "SET 'job.name' = 'failing';
    SET 'restart-strategy.type' = 'fixed-delay'; SET 'restart-strategy.fixed-delay.delay' = '1 h';
    CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen');
    CREATE TABLE parsed (n INT) WITH ('connector' = 'blackhole');
    INSERT INTO parsed SELECT CAST('<i>https://ann:hunter2@host/' || CAST(n AS STRING) AS INT) FROM numbers;";

/// An expression of the column `s` that takes so long that a job cannot keep up with [`FLOOD`].
const SLOW: &str = "SHA512(REPEAT(s, 1000))";

/// A table that is faster than any job in a test, and one that takes any text.
const FLOOD: &str = "SET 'tamias.batch-size' = '64';
    CREATE TABLE flood (s STRING) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000');
    CREATE TABLE drain (s STRING) WITH ('connector' = 'blackhole');";

/// Statements that make the table `archive` in `folder`, and `three`, which gives three rows and then none for an hour.
fn archive(folder: &Path) -> String {
    std::fs::create_dir(folder.join("in")).unwrap();
    std::fs::write(folder.join("in/a.csv"), "1\n2\n3\n").unwrap();
    let folder = folder.display();
    format!(
        "CREATE TABLE three (n INT)
           WITH ('connector' = 'filesystem', 'path' = '{folder}/in', 'format' = 'csv', 'source.monitor-interval' = '1 h');
         CREATE TABLE archive (n INT) WITH ('connector' = 'filesystem', 'path' = '{folder}/out', 'format' = 'csv');"
    )
}

/// The number of rows that have been published in that table.
fn archived_rows(folder: &Path) -> usize {
    let files = folder.join("out").read_dir().unwrap().map(Result::unwrap);
    let visible = files.filter(|file| !file.file_name().to_string_lossy().starts_with('.'));
    visible.map(|file| std::fs::read_to_string(file.path()).unwrap().lines().count()).sum()
}

fn request(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Response<String> {
    let agent: ureq::Agent =
        ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    let request =
        headers.iter().fold(Request::builder().method(method).uri(url), |request, (name, value)| {
            request.header(*name, *value)
        });
    let response = if method == "GET" {
        agent.run(request.body(()).unwrap())
    } else {
        agent.run(request.body(body).unwrap())
    };
    response.unwrap().map(|mut body| body.read_to_string().unwrap())
}

/// A `tamias` with a console, which runs for as long as its standard input is open.
struct Served {
    process: Running,
    url: String,
}

impl Served {
    fn start(args: &[&str], script: &str) -> Self {
        let process =
            Running::start_with_output_unread(&mut crate::command(&[&["-Drest.port=0"], args].concat()));
        let mut served = Self { process, url: String::new() };
        served.run(script);
        served.url = served.line_with("the console is at ").rsplit(' ').next().unwrap().to_owned();
        served
    }

    fn run(&mut self, sql: &str) {
        writeln!(self.process.input(), "{sql}").unwrap();
    }

    fn line_with(&self, text: &str) -> String {
        eventually(|| {
            let said = self.process.said();
            said.lines().find(|line| line.contains(text)).map(str::to_owned).ok_or(said)
        })
    }

    fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response<String> {
        request(method, &format!("{}{path}", self.url), headers, body)
    }

    fn get(&self, path: &str) -> Value {
        let response = self.send("GET", path, &[], "");
        assert_eq!(response.status(), 200, "{path}: {}", response.body());
        serde_json::from_str(response.body()).unwrap()
    }

    fn get_until(&self, path: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        eventually(|| {
            let answer = self.get(path);
            if is_so(&answer) { Ok(answer) } else { Err(answer.to_string()) }
        })
    }

    /// What the page knows of a job, once `is_so` holds for its summary.
    fn page_until(&self, name: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        self.get_until(&format!("/console/jobs/{}", self.job(name)), |job| is_so(&job["summary"]))
    }

    /// The id of a job, once it has started.
    fn job(&self, name: &str) -> String {
        let find = |all: &Value| {
            all["jobs"].as_array()?.iter().find(|job| job["name"] == name)?["jid"].as_str().map(str::to_owned)
        };
        find(&self.get_until("/jobs/overview", |all| find(all).is_some())).unwrap()
    }
}
