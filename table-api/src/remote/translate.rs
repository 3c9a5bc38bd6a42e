//! Tamias's options in Flink's terms.
//!
//! Flink refuses most options that it does not know, and names them. This file is for the rest: those that it would
//! ignore, or take to mean something else.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use itertools::Itertools;
use tamias_planner::TableUse;
use tamias_runtime::options::{Options, local_path};
use tamias_runtime::{Error, Result};

use super::options::PATHS;
use crate::options::{DEAD_LETTER_PATH, DML_SYNC, JOB_NAME, PIPELINE_NAME};

/// Where Tamias's default is not Flink's, and a job would notice.
const DEFAULTS: [(&str, &str); 2] = [
    ("table.exec.sink.require-on-conflict", "false"),
    ("execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION"),
];

/// The options of formats that only Tamias has, and that change what is read or written.
const OWN_FORMAT_OPTIONS: [&str; 9] = [
    "header",
    "charset",
    "date-pattern",
    "timestamp-unit",
    "time-zone",
    "decimal-separator",
    "grouping-separator",
    "ignore-truncate",
    "ignore-parse-errors",
];

/// Those that only bound Tamias's memory.
const OWN_FORMAT_LIMITS: [&str; 2] = ["max-record-size", "max-nesting-depth"];

/// The worst of what each format's page lists under "Differences from Flink".
const READ_DIFFERENTLY: [(&str, &str); 8] = [
    ("csv", "knows no header, and fails on a blank line or an empty number"),
    ("json", "takes one object from each line, and any word but `true` for FALSE"),
    (
        "canal-json",
        "fails on most DDL, and retracts wrong values where an update's rows change different columns",
    ),
    ("debezium-json", "takes no units or scales from a message's schema"),
    ("maxwell-json", "fails on bootstrap and DDL messages"),
    ("parquet", "shifts timestamps by its JVM's zone without `parquet.utc-timezone`"),
    ("avro", "has no TIMESTAMP_LTZ in files"),
    ("raw", "keeps a byte-order mark, and replaces text that is not valid"),
];

/// Translates the options of one job.
#[derive(Default)]
pub(super) struct Translator {
    warnings: BTreeSet<String>,
    /// The options of the session and of each table, whose secrets Flink's errors may quote.
    pub(super) given: Vec<Options>,
}

impl Translator {
    pub(super) fn session(&mut self, options: &Options, name: &str) -> Result<Options> {
        if options.text(DEAD_LETTER_PATH.key).is_some() {
            return Err(not_in_flink(DEAD_LETTER_PATH.key));
        }
        let is_ours = |key: &str| {
            [JOB_NAME.key, DML_SYNC.key].contains(&key)
                || key.starts_with("tamias.")
                || key.starts_with("sql-client.")
        };
        let mut config: Options =
            DEFAULTS.into_iter().chain(options.iter().filter(|(key, _)| !is_ours(key))).collect();
        for (key, path) in options.iter().filter(|(key, path)| PATHS.contains(key) && !path.is_empty()) {
            if local_path(path).is_ok_and(|path| is_own_state(&path)) {
                return Err(Error::unsupported(format!(
                    "`{key}` on a Flink cluster: Tamias saved the state in `{path}`"
                ))
                .help("state does not move between the two engines; start from the sources again"));
            }
            config.set(key, uri(path)?);
        }
        if PATHS[..3].iter().any(|key| options.text(key).is_some()) {
            let warning = "Flink resumes from an earlier run's checkpoint only if `execution.state-recovery.path` names it";
            self.warnings.insert(warning.to_owned());
        }
        config.set(PIPELINE_NAME.key, name);
        config.set("execution.target", "remote");
        config.set("execution.attached", "false");
        self.given.push(config.clone());
        Ok(config)
    }

    pub(super) fn table(&mut self, TableUse { is_read, mut options, .. }: TableUse) -> Result<Options> {
        self.given.push(options.clone());
        if options.text("connector") == Some(crate::feed::CONNECTOR) {
            return Err(Error::unsupported("a table of this program's batches on a Flink cluster")
                .help("write them to a file or a topic that the cluster can read"));
        }
        for role in ["", "key.", "value."] {
            if let Some(format) = options.text(&format!("{role}format")).map(str::to_owned) {
                translate_format(&format, &format!("{role}{format}."), &mut options)?;
                let difference = READ_DIFFERENTLY.iter().find(|(name, _)| is_read && *name == format);
                self.warnings.extend(
                    difference.map(|(_, how)| format!("Flink reads `{format}` differently: it {how}")),
                );
            }
        }
        if options.text("connector") == Some("filesystem") {
            self.files(is_read, &mut options)?;
        }
        Ok(options)
    }

    pub(super) fn warn(&self, job: &str) {
        self.warnings.iter().for_each(|warning| tracing::warn!("job `{job}`: {warning}"));
    }

    fn files(&mut self, is_read: bool, options: &mut Options) -> Result<()> {
        if options.text("sink.compression") == Some("none") {
            options.remove("sink.compression");
        }
        let Some(path) = options.text("path").map(str::to_owned) else { return Ok(()) };
        if path.contains(['*', '?', '[']) && local_path(&path).is_ok_and(|path| !path.exists()) {
            return Err(Error::unsupported(format!("the glob `{path}` on a Flink cluster"))
                .help("give the folder as `path`, and choose its files by `source.path.regex-pattern`"));
        }
        options.set("path", uri(&path)?);
        let is_changelog = options.text("format").is_some_and(|format| format.ends_with("-json"));
        if is_read && is_changelog && local_path(&path).is_ok_and(|path| path.is_dir()) {
            self.warnings.insert(format!("Flink reads the changes in `{path}` in no fixed order of files"));
        }
        Ok(())
    }
}

/// Flink ignores a format's options that it does not know.
fn translate_format(format: &str, prefix: &str, options: &mut Options) -> Result<()> {
    let given = options
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value.to_owned())));
    for (name, value) in given.collect_vec() {
        let is_in_flink = match name.as_str() {
            "charset" => format == "raw",
            "ignore-parse-errors" => !["raw", "avro", "avro-confluent"].contains(&format),
            name => !OWN_FORMAT_OPTIONS.contains(&name) && !OWN_FORMAT_LIMITS.contains(&name),
        };
        let changes_nothing = OWN_FORMAT_LIMITS.contains(&name.as_str())
            || ["false", "UTF-8"].iter().any(|default| value.eq_ignore_ascii_case(default));
        match (is_in_flink, changes_nothing) {
            (true, _) => {}
            (false, true) => options.remove(&format!("{prefix}{name}")),
            (false, false) => return Err(not_in_flink(&format!("{prefix}{name}"))),
        }
    }
    Ok(())
}

/// The cluster's processes have working folders and homes of their own.
pub(super) fn uri(path: &str) -> Result<String> {
    match path.starts_with('/') || path.contains(":/") {
        true => Ok(path.to_owned()),
        false => Ok(format!("file://{}", local_path(path)?.display())),
    }
}

/// Whether `path` is a checkpoint or savepoint of Tamias, or its `_metadata`.
fn is_own_state(path: &Path) -> bool {
    let (mut start, metadata) =
        ([0; 6], if path.is_dir() { path.join("_metadata") } else { path.to_owned() });
    File::open(metadata).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"tamias"
}

fn not_in_flink(key: &str) -> Error {
    Error::unsupported(format!("the option `{key}` on a Flink cluster"))
        .help("only Tamias has it; do without it there")
}
