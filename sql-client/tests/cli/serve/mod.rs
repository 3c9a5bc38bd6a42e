//! `tamias serve`, as its clients see it.

mod access;
mod catalog;
mod clients;
mod crashes;
mod editor;
mod gateway;
mod jobs;
mod submit;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tamias_test_support::{Running, eventually};
use tempfile::TempDir;
use ureq::http::Request;

use crate::finish;

const OPEN: &str = "-Dtamias.server.authentication=none";
const OFTEN: &str = "-Dexecution.checkpointing.interval=20ms";

/// `numbers` watches the folder `in`, and `totals` takes any changes.
const TABLES: &str = "
    CREATE TABLE numbers (n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '10 ms');
    CREATE TABLE totals (total BIGINT) WITH ('connector' = 'filesystem', 'path' = 'totals', 'format' = 'canal-json');
    CREATE TABLE copies (n INT) WITH ('connector' = 'filesystem', 'path' = 'copies', 'format' = 'csv');
    CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole');";
const SUM: &str = "SET 'job.name' = 'sum'; INSERT INTO totals SELECT SUM(n) FROM numbers;";
const COPY: &str = "SET 'job.name' = 'copy'; INSERT INTO copies SELECT n FROM numbers;";

/// A working folder, with a server's data folder in it and its jobs' files.
struct Site(TempDir);

struct Server {
    process: Running,
    console: String,
    gateway: String,
}

/// A session of a server without a token, by its URL.
struct Session(String);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir(site.path("in")).unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn tamias(&self, args: &[&str]) -> Command {
        let mut command = crate::command(args);
        command.current_dir(self.0.path()).env_remove("TAMIAS_TOKEN");
        command
    }

    fn command(&self, options: &[&str]) -> Command {
        let mut command =
            self.tamias(&["serve", "-Drest.port=0", "-Dsql-gateway.endpoint.rest.port=0", "--data"]);
        command.arg(self.path("data")).args(options);
        command
    }

    /// A server without a token, whose jobs publish their rows soon.
    fn serve(&self) -> Server {
        self.serve_with(&[OPEN, OFTEN])
    }

    fn serve_with(&self, options: &[&str]) -> Server {
        Server::start(&mut self.command(options))
    }

    /// The exit status and the message of a server that does not start.
    fn refusal(&self, options: &[&str]) -> (i32, String) {
        let (status, _, err) = finish(self.command(options).spawn().unwrap());
        (status, err)
    }

    /// Adds a file with one number to the folder `in`.
    fn feed(&self, number: i64) {
        let hidden = self.path(&format!(".next{number}"));
        fs::write(&hidden, format!("{number}\n")).unwrap();
        fs::rename(hidden, self.path(&format!("in/{number}"))).unwrap();
    }

    /// The lines that have been published in a folder.
    fn lines(&self, folder: &str) -> Vec<String> {
        let files = fs::read_dir(self.path(folder)).into_iter().flatten().map(Result::unwrap);
        let visible = files.filter(|file| !file.file_name().to_string_lossy().starts_with(['.', '_']));
        let texts = visible.map(|file| fs::read_to_string(file.path()).unwrap());
        texts.flat_map(|text| text.lines().map(str::to_owned).collect::<Vec<_>>()).collect()
    }

    /// The numbers that have been published in a folder, sorted.
    fn numbers(&self, folder: &str) -> Vec<i64> {
        let mut numbers: Vec<i64> = self.lines(folder).iter().map(|line| line.parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The sum of the totals that the changes in a folder leave. A change that has come twice would show in it.
    fn total(&self, folder: &str) -> i64 {
        let signed = |line: &String| {
            let change: Value = serde_json::from_str(line).unwrap();
            change["data"][0]["total"].as_i64().unwrap() * if change["type"] == "DELETE" { -1 } else { 1 }
        };
        self.lines(folder).iter().map(signed).sum()
    }

    #[track_caller]
    fn until_total_is(&self, total: i64) {
        eventually(|| {
            Some(self.total("totals"))
                .filter(|now| *now == total)
                .ok_or(format!("{:?}", self.lines("totals")))
        });
    }

    #[track_caller]
    fn until_copies_are(&self, numbers: &[i64]) {
        eventually(|| {
            (self.numbers("copies") == numbers).then_some(()).ok_or(format!("{:?}", self.numbers("copies")))
        });
    }
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        process.until_it_says("the server is ready");
        Self::of(process)
    }

    fn of(process: Running) -> Self {
        let said = process.said();
        let url = |what: &str| said.split(what).nth(1).unwrap().lines().next().unwrap().to_owned();
        Self { console: url("the console is at "), gateway: url("the SQL gateway is at "), process }
    }

    /// The exit status, standard output and standard error of `tamias --server`.
    fn submit(&self, flags: &[&str], script: &str) -> (i32, String, String) {
        let mut command = crate::command(&["--server", &self.gateway, "--output", "csv", "-e", script]);
        finish(command.env_remove("TAMIAS_TOKEN").args(flags).spawn().unwrap())
    }

    /// The output of a script that succeeds.
    #[track_caller]
    fn run(&self, script: &str) -> String {
        let (status, out, err) = self.submit(&[], script);
        assert_eq!(status, 0, "{err}\n{}", self.process.said());
        out
    }

    /// The error of a script that fails.
    #[track_caller]
    fn fails(&self, flags: &[&str], script: &str) -> String {
        let (status, _, err) = self.submit(flags, script);
        assert_eq!(status, 1, "{err}");
        err
    }

    /// The id of the job that a script starts last.
    #[track_caller]
    fn start_job(&self, script: &str) -> String {
        self.run(script).lines().last().unwrap().to_owned()
    }

    /// Each job's name and its state as the console has it, sorted. Queries are left out.
    fn jobs(&self) -> Vec<String> {
        let listed = self.ask("GET", "/console/jobs").1;
        let jobs = listed["jobs"].as_array().unwrap().iter().filter(|job| job["name"] != "collect");
        let mut jobs: Vec<_> = jobs
            .map(|job| format!("{} {}", job["name"].as_str().unwrap(), job["state"].as_str().unwrap()))
            .collect();
        jobs.sort();
        jobs
    }

    #[track_caller]
    fn until_jobs_are(&self, jobs: &[&str]) {
        eventually(|| {
            (self.jobs() == jobs).then_some(()).ok_or(format!("{:?}\n{}", self.jobs(), self.process.said()))
        });
    }

    #[track_caller]
    fn until_status_is(&self, job: &str, status: &str) {
        eventually(|| {
            let reply = self.ask("GET", &format!("/jobs/{job}/status")).1;
            (reply["status"] == status).then_some(()).ok_or(reply.to_string())
        });
    }

    /// Puts a request to the console.
    fn ask(&self, method: &str, path: &str) -> (u16, Value) {
        send(method, &format!("{}{path}", self.console), &[], "")
    }

    fn session(&self) -> Session {
        let reply = send("POST", &format!("{}/v4/sessions", self.gateway), &[], "{}").1;
        Session(format!("{}/v4/sessions/{}", self.gateway, reply["sessionHandle"].as_str().unwrap()))
    }
}

impl Session {
    /// The URL of the statement's operation.
    fn start(&self, statement: &str) -> String {
        let reply = send(
            "POST",
            &format!("{}/statements", self.0),
            &[],
            &json!({ "statement": statement }).to_string(),
        )
        .1;
        format!(
            "{}/operations/{}",
            self.0,
            reply["operationHandle"].as_str().unwrap_or_else(|| panic!("{reply}"))
        )
    }

    /// The first page of the statement's result, or its error.
    fn execute(&self, statement: &str) -> Value {
        page(&self.start(statement), 0)
    }
}

/// A page of an operation's result once that is ready, or its error.
fn page(operation: &str, token: u64) -> Value {
    loop {
        let page = send("GET", &format!("{operation}/result/{token}"), &[], "").1;
        if page["resultType"] != "NOT_READY" {
            return page;
        }
    }
}

fn send(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
    let agent: ureq::Agent =
        ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    let request =
        headers.iter().fold(Request::builder().method(method).uri(url), |request, (name, value)| {
            request.header(*name, *value)
        });
    let response = if body.is_empty() {
        agent.run(request.body(()).unwrap())
    } else {
        agent.run(request.body(body).unwrap())
    };
    let mut response = response.unwrap();
    (
        response.status().as_u16(),
        serde_json::from_slice(&response.body_mut().read_to_vec().unwrap()).unwrap_or_default(),
    )
}

/// The message of a reply that is an error.
fn error_of(reply: &Value) -> &str {
    reply["errors"][0].as_str().unwrap_or_else(|| panic!("{reply}"))
}
