//! The manual's SQL, its tutorial and its links. Its Rust examples are documentation tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const BINARY: &str = env!("CARGO_BIN_EXE_tamias");

/// The tables that an example may use without declaring them.
const TABLES: &str = "
    CREATE TABLE bids (item INT, price INT, currency AS item % 2, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
      WITH ('connector' = 'datagen', 'number-of-rows' = '9');
    CREATE TABLE rates (currency INT PRIMARY KEY NOT ENFORCED, rate INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
      LIKE ids (EXCLUDING GENERATED);
    CREATE TABLE orders (shop STRING, price INT, customer_id INT, proc_time AS PROCTIME()) LIKE ids;
    CREATE TABLE customers (name STRING) LIKE ids;
    CREATE TABLE canal_orders LIKE ids;
    CREATE TABLE ods_orders (id INT) WITH ('connector' = 'blackhole');";
const IDS: &str = "CREATE TABLE ids (id INT) WITH ('connector' = 'datagen', 'number-of-rows' = '9');";

fn pages() -> Vec<(PathBuf, String)> {
    fn walk(path: PathBuf) -> Vec<PathBuf> {
        match fs::read_dir(&path) {
            Ok(entries) => entries.flat_map(|entry| walk(entry.unwrap().path())).collect(),
            Err(_) => Vec::from_iter(path.extension().is_some_and(|end| end == "md").then_some(path)),
        }
    }
    let paths = ["README.md", "docs"].into_iter().flat_map(|name| walk(Path::new(ROOT).join(name)));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// Returns standard output.
#[track_caller]
fn succeed(command: &mut Command, what: &str) -> String {
    let output = command.output().unwrap();
    let [out, err] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{what}\n{out}{err}");
    out
}

/// An example that declares tables is planned, with a query of each, as they lie elsewhere. Any other query runs.
#[test]
fn every_sql_example_plans_and_its_queries_run() {
    let (folder, mut count) = (tempfile::tempdir().unwrap(), 0);
    for (path, page) in pages().into_iter().filter(|(path, _)| !path.ends_with("tutorial.md")) {
        for (_, sql) in blocks(&page).filter(|(language, _)| *language == "sql") {
            let declared =
                sql.split("CREATE TABLE ").skip(1).filter_map(|rest| rest.split([' ', '(']).next());
            let queries: String = declared.map(|table| format!("SELECT * FROM {table};")).collect();
            let mut command = Command::new(BINARY);
            command
                .current_dir(&folder)
                .envs(["DB_HOST", "DB_PASSWORD", "KAFKA"].map(|name| (name, "127.0.0.1")));
            match (queries.is_empty(), sql.contains("SELECT")) {
                (true, true) => command.args(["-e", &format!("{IDS}{TABLES}\n{sql}")]),
                _ => command.args(["--check", "-e", &format!("{sql}\n{queries}")]),
            };
            succeed(&mut command, &path.display().to_string());
            count += 1;
        }
    }
    assert!(count > 10);
}

/// The lines of a `print` table, and the others. A job prints while its statement is being answered, so the two may mix.
fn by_writer(output: &str) -> (Vec<&str>, Vec<&str>) {
    output.lines().partition(|line| ["+I[", "-U[", "+U[", "-D["].iter().any(|kind| line.starts_with(kind)))
}

/// A block whose first line is a comment with a file's name is saved, `sh` is run, and `text` is what that has printed.
#[test]
fn the_tutorial_goes_as_it_says() {
    let (folder, page) =
        (tempfile::tempdir().unwrap(), fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap());
    let path =
        format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut printed = None;
    for (language, text) in blocks(&page) {
        match language {
            "sql" | "toml" => {
                let name = text.lines().next().unwrap().trim_start_matches(['-', '#', ' ']);
                fs::write(folder.path().join(name), text).unwrap();
            }
            "sh" => {
                printed = Some(succeed(
                    Command::new("sh").args(["-ec", text]).env("PATH", &path).current_dir(&folder),
                    text,
                ))
            }
            "text" => assert_eq!(by_writer(printed.take().unwrap().trim_end()), by_writer(text)),
            other => assert_eq!(other, "console", "a block that needs a person at the terminal"),
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
    };
    for (path, page) in pages() {
        let prose = page.split("\n```").step_by(2).flat_map(|text| text.split('`').step_by(2));
        let links = prose.flat_map(|text| text.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_section = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == section)
            };
            assert!(target.exists() && (section.is_empty() || has_section()), "{}: {link}", path.display());
        }
    }
}
