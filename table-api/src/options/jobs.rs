//! The options that concern whole jobs and their results.

use std::path::PathBuf;
use std::time::Duration;

use tamias_runtime::Result;
use tamias_runtime::options::{AnyOption, ConfigOption, Options, parse};

pub(crate) const JOB_NAME: ConfigOption<String> = ConfigOption {
    key: "job.name",
    default: None,
    parse: parse::string,
    doc: "The name of the jobs that are submitted from now on.",
};

pub(crate) const PIPELINE_NAME: ConfigOption<String> = ConfigOption {
    key: "pipeline.name",
    default: None,
    parse: parse::string,
    doc: "Names jobs where `job.name` is unset or blank.",
};

pub(crate) const REPLACE: ConfigOption<bool> = ConfigOption {
    key: "tamias.job.replace",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Whether an `INSERT` on a [server](server.md#editing-a-job) takes the place of its job while that runs. `--replace` sets it.",
};

pub(crate) const SCRIPT_ID: ConfigOption<String> = ConfigOption {
    key: "tamias.job.script-id",
    default: None,
    parse: parse::string,
    doc: "A text that is new for each run of a script on a server. Jobs with the same one never replace each other. `--server` and the console's editor set it.",
};

pub(crate) const DML_SYNC: ConfigOption<bool> = ConfigOption {
    key: "table.dml-sync",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Whether an `INSERT` waits for its job to end.",
};

pub(crate) const BATCH_SIZE: ConfigOption<usize> = ConfigOption {
    key: "tamias.batch-size",
    default: Some("4096"),
    parse: |text| {
        parse::positive(text)
            .ok()
            .filter(|rows| *rows <= 1 << 20)
            .ok_or_else(|| "a whole number from 1 to 1048576".to_owned())
    },
    doc: "The most rows that a source puts into one batch. It never waits to fill one, and results do not depend on it.",
};

pub(crate) const DEAD_LETTER_PATH: ConfigOption<PathBuf> = ConfigOption {
    key: "tamias.dead-letter.path",
    default: None,
    parse: |text| if text.is_empty() { Err("the path of a file".to_owned()) } else { Ok(text.into()) },
    doc: "A file to which each skipped record, bad field and late row is appended, as a line of JSON.",
};

pub(crate) const DEAD_LETTER_FAILING_ROWS: ConfigOption<bool> = ConfigOption {
    key: "tamias.dead-letter.failing-rows",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Whether a row of insert-only input for which an expression fails goes to the dead letters, rather than fail its job.",
};

const MAX_COLUMN_WIDTH: ConfigOption<usize> = ConfigOption {
    key: "table.display.max-column-width",
    default: Some("30"),
    parse: |text| {
        parse::positive(text)
            .ok()
            .filter(|width| *width <= 10_000)
            .ok_or_else(|| "a whole number from 1 to 10000".to_owned())
    },
    doc: "The width at which a query's printed table cuts a value short.",
};

/// The SQL client's own spelling of [`MAX_COLUMN_WIDTH`].
const CLIENT_COLUMN_WIDTH: ConfigOption<usize> = ConfigOption {
    key: "sql-client.display.max-column-width",
    default: None,
    doc: "An older name of `table.display.max-column-width`.",
    ..MAX_COLUMN_WIDTH
};

pub(crate) const STALL_WARNING: ConfigOption<Option<Duration>> = ConfigOption {
    key: "tamias.watermark.stall-warning",
    default: Some("10 s"),
    parse: parse::duration_or_disabled,
    doc: "How long a watermark may keep results waiting before the job says what holds it back. Zero says nothing.",
};

const SQL_DIALECT: ConfigOption<()> = ConfigOption {
    key: "table.sql-dialect",
    default: Some("default"),
    parse: |text| parse::one_of(text, &[("default", ())]),
    doc: "The only dialect is Flink's own.",
};

pub(super) const OPTIONS: &[&dyn AnyOption] = &[
    &JOB_NAME,
    &PIPELINE_NAME,
    &REPLACE,
    &SCRIPT_ID,
    &DML_SYNC,
    &BATCH_SIZE,
    &DEAD_LETTER_PATH,
    &DEAD_LETTER_FAILING_ROWS,
    &MAX_COLUMN_WIDTH,
    &CLIENT_COLUMN_WIDTH,
    &STALL_WARNING,
    &SQL_DIALECT,
];

pub(crate) fn max_column_width(options: &Options) -> Result<usize> {
    options.get_optional(&CLIENT_COLUMN_WIDTH)?.map_or_else(|| options.get(&MAX_COLUMN_WIDTH), Ok)
}
