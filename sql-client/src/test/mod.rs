//! `tamias test`: runs scripts on the rows of test files, and compares what their jobs write.

mod case;
mod compare;
mod file;
mod grid;
mod junit;
mod update;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tamias_table_api::{Error, Result};

use self::file::TestFile;
use crate::args::{TestArgs, wrong_usage};
use crate::exit::Exit;
use crate::text::printable;

/// What became of one test.
struct Report {
    name: String,
    time: Duration,
    status: Status,
}

enum Status {
    Passed,
    Updated,
    /// The test did not get what it expected. The text says how.
    Failed(String),
    /// The test's file could not be read or written. The text says why.
    Broken(String),
}

pub(crate) fn run(args: &TestArgs) -> Exit {
    run_all(args).unwrap_or_else(|error| wrong_usage(&error))
}

fn run_all(args: &TestArgs) -> Result<Exit> {
    let started = Instant::now();
    let mut paths = Vec::new();
    for path in &args.paths {
        find(path, &mut paths)
            .map_err(|cause| Error::io(format_args!("cannot read `{}`", path.display()), &cause))?;
    }
    let mut suites = Vec::new();
    for path in paths {
        let reports = run_file(&path, args).unwrap_or_else(|error| {
            vec![Report {
                name: "the file".to_owned(),
                time: Duration::ZERO,
                status: Status::Broken(error.to_string()),
            }]
        });
        for report in &reports {
            print(&report.describe(&path));
        }
        suites.push((path, reports));
    }
    let count = |is_of: fn(&Status) -> bool| {
        suites.iter().flat_map(|(_, reports)| reports).filter(|report| is_of(&report.status)).count()
    };
    if count(|_| true) == 0 {
        let help = if args.filter.is_some() {
            "no name has the filter's text in it"
        } else {
            "a test file is named *.test"
        };
        return Err(Error::invalid_option("there is no test to run").help(help));
    }
    let failed = count(|it| matches!(it, Status::Failed(_)));
    let broken = count(|it| matches!(it, Status::Broken(_)));
    let updated = if args.update {
        format!(", {} updated", count(|it| matches!(it, Status::Updated)))
    } else {
        String::new()
    };
    print(&format!(
        "\n{} passed{updated}, {} failed, in {:.2} s",
        count(|it| matches!(it, Status::Passed)),
        failed + broken,
        started.elapsed().as_secs_f64()
    ));
    if let Some(path) = &args.junit {
        let written = path
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::write(path, junit::report(&suites)?));
        written.map_err(|cause| Error::io(format_args!("cannot write `{}`", path.display()), &cause))?;
    }
    Ok(if broken > 0 { Exit::WrongUsage } else { Exit::of(failed == 0) })
}

/// A file stands for itself, and a folder for the `*.test` within it. Hidden folders, links to folders and build caches
/// are not searched.
fn find(path: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if !path.metadata()?.is_dir() {
        found.push(path.to_owned());
        return Ok(());
    }
    let mut entries = path.read_dir()?.collect::<std::io::Result<Vec<_>>>()?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')) {
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            if !path.join("CACHEDIR.TAG").exists() {
                find(&path, found)?;
            }
        } else if path.extension().is_some_and(|extension| extension == "test") {
            found.push(path.strip_prefix(".").unwrap_or(&path).to_owned());
        }
    }
    Ok(())
}

fn run_file(path: &Path, args: &TestArgs) -> Result<Vec<Report>> {
    let file = TestFile::read(path)?;
    let mut reports = Vec::new();
    let mut edits = Vec::new();
    let is_chosen = |name: &str| args.filter.as_ref().is_none_or(|filter| name.contains(filter));
    for (index, test) in file.tests.iter().enumerate().filter(|(_, test)| is_chosen(&test.name)) {
        let started = Instant::now();
        let outcome = case::run(&file, test, &args.variables.values);
        let status = match outcome.error {
            None if outcome.mismatches.is_empty() => Status::Passed,
            None if args.update => {
                edits.extend(outcome.mismatches.into_iter().map(|mismatch| (index, mismatch)));
                Status::Updated
            }
            error => {
                let mismatches = outcome.mismatches.into_iter().map(|mismatch| mismatch.explanation);
                Status::Failed(mismatches.chain(error).chain(outcome.notes).collect::<Vec<_>>().join("\n"))
            }
        };
        reports.push(Report { name: test.name.clone(), time: started.elapsed(), status });
    }
    if !edits.is_empty() {
        update::rewrite(&file, &edits)?;
    }
    Ok(reports)
}

impl Report {
    fn describe(&self, path: &Path) -> String {
        let (word, why) = match &self.status {
            Status::Passed => ("ok", ""),
            Status::Updated => ("updated", ""),
            Status::Failed(why) | Status::Broken(why) => ("FAILED", why.as_str()),
        };
        let why: String = why.lines().map(|line| format!("\n    {line}")).collect();
        format!(
            "{word:<7} {}: {} ({} ms){why}",
            path.display(),
            printable(&self.name, false),
            self.time.as_millis()
        )
    }
}

fn print(text: &str) {
    // With standard output closed, the exit status and the report still tell.
    let _ = writeln!(std::io::stdout(), "{}", printable(text, true));
}
