//! The options that say which snapshots a scan reads.

use std::time::Duration;

use iceberg::spec::MAIN_BRANCH;
use tamias_runtime::internal::options::option;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::{Error, Result};

use super::BRANCH;

const SNAPSHOT_ID: ConfigOption<i64> =
    option("snapshot-id", None, parse::integer, "Reads the table as of this snapshot.");
const AS_OF: ConfigOption<i64> = option(
    "as-of-timestamp",
    None,
    epoch_millis,
    "Reads the table as it was so many milliseconds after 1970.",
);
const TAG: ConfigOption<String> = option("tag", None, parse::string, "Reads the table as of this tag.");
const START_ID: ConfigOption<i64> =
    option("start-snapshot-id", None, parse::integer, "Reads what has been appended after this snapshot.");
const START_TAG: ConfigOption<String> = option("start-tag", None, parse::string, "The same for a tag.");
const START_TIME: ConfigOption<i64> = option(
    "start-snapshot-timestamp",
    None,
    epoch_millis,
    "Streams from the first snapshot at or after this time.",
);
const END_ID: ConfigOption<i64> =
    option("end-snapshot-id", None, parse::integer, "Reads what has been appended up to this snapshot.");
const END_TAG: ConfigOption<String> = option("end-tag", None, parse::string, "The same for a tag.");
const STREAMING: ConfigOption<bool> =
    option("streaming", Some("false"), parse::boolean, "Goes on reading what is appended.");
const MONITOR_INTERVAL: ConfigOption<Duration> = option(
    "monitor-interval",
    Some("60 s"),
    parse::duration,
    "How often a streaming read looks for new snapshots.",
);
const STARTING_STRATEGY: ConfigOption<Strategy> = option(
    "starting-strategy",
    None,
    |text| {
        let strategies = [
            ("TABLE_SCAN_THEN_INCREMENTAL", Strategy::WholeTable),
            ("INCREMENTAL_FROM_LATEST_SNAPSHOT", Strategy::Latest),
            ("INCREMENTAL_FROM_LATEST_SNAPSHOT_EXCLUSIVE", Strategy::AfterLatest),
            ("INCREMENTAL_FROM_EARLIEST_SNAPSHOT", Strategy::Earliest),
            ("INCREMENTAL_FROM_SNAPSHOT_ID", Strategy::Id),
            ("INCREMENTAL_FROM_SNAPSHOT_TIMESTAMP", Strategy::Time),
        ];
        parse::one_of(text, &strategies)
    },
    "Where a streaming read starts.",
);

#[derive(Clone, Copy)]
enum Strategy {
    WholeTable,
    Latest,
    AfterLatest,
    Earliest,
    Id,
    Time,
}

#[derive(Debug, Clone)]
pub(crate) enum ReadOptions {
    /// The table as it is at one snapshot.
    Snapshot(Choice),
    /// What has been appended after one snapshot, or from the start, and up to another.
    Appends {
        after: Option<Choice>,
        until: Choice,
    },
    Stream {
        branch: String,
        start: Start,
        interval: Duration,
    },
}

/// A way to name a snapshot.
#[derive(Debug, Clone)]
pub(crate) enum Choice {
    /// A branch or a tag.
    Ref(String),
    Id(i64),
    /// The one that was current at a time.
    AsOf(i64),
}

/// Where a streaming read starts.
#[derive(Debug, Clone)]
pub(crate) enum Start {
    WholeTable,
    /// With what this snapshot has appended.
    With(Choice),
    After(Choice),
    Earliest,
    /// With the first snapshot at or after a time.
    Since(i64),
}

impl ReadOptions {
    pub(crate) fn new(options: &OptionReader<'_>) -> Result<Self> {
        let branch = options.text(BRANCH).unwrap_or(MAIN_BRANCH).to_owned();
        let head = Choice::Ref(branch.clone());
        let at = one_of([
            (SNAPSHOT_ID.key, options.get_optional(&SNAPSHOT_ID)?.map(Choice::Id)),
            (TAG.key, options.get_optional(&TAG)?.map(Choice::Ref)),
            (AS_OF.key, options.get_optional(&AS_OF)?.map(Choice::AsOf)),
        ])?;
        let after = one_of([
            (START_ID.key, options.get_optional(&START_ID)?.map(Choice::Id)),
            (START_TAG.key, options.get_optional(&START_TAG)?.map(Choice::Ref)),
        ])?;
        let until = one_of([
            (END_ID.key, options.get_optional(&END_ID)?.map(Choice::Id)),
            (END_TAG.key, options.get_optional(&END_TAG)?.map(Choice::Ref)),
        ])?;
        let since = options.get_optional(&START_TIME)?;
        let strategy = options.get_optional(&STARTING_STRATEGY)?;
        let interval = options.get(&MONITOR_INTERVAL)?;

        if !options.get(&STREAMING)? {
            if since.is_some() {
                return Err(Error::invalid_option(format!(
                    "`{}` needs 'streaming' = 'true'",
                    START_TIME.key
                )));
            }
            if let (Some((at, _)), Some((range, _))) = (&at, after.as_ref().or(until.as_ref())) {
                return Err(clash(at, range));
            }
            if let (Some((key @ "as-of-timestamp", _)), true) = (&at, branch != MAIN_BRANCH) {
                return Err(clash(key, BRANCH));
            }
            return Ok(match (after, until) {
                (None, None) => Self::Snapshot(at.map_or(head, |(_, at)| at)),
                (after, until) => Self::Appends {
                    after: after.map(|(_, after)| after),
                    until: until.map_or(head, |(_, until)| until),
                },
            });
        }
        if let Some((key, _)) = at.or(until) {
            return Err(clash(key, STREAMING.key));
        }
        let start = match (strategy, after, since) {
            (None, Some((_, after)), None) => Start::After(after),
            (Some(Strategy::Id), Some((_, first)), None) => Start::With(first),
            (None | Some(Strategy::Time), None, Some(time)) => Start::Since(time),
            (None | Some(Strategy::Latest), None, None) => Start::With(head),
            (Some(Strategy::AfterLatest), None, None) => Start::After(head),
            (Some(Strategy::WholeTable), None, None) => Start::WholeTable,
            (Some(Strategy::Earliest), None, None) => Start::Earliest,
            _ => {
                return Err(Error::invalid_option("the options do not agree on where the streaming read starts").help(
                    "INCREMENTAL_FROM_SNAPSHOT_ID takes `start-snapshot-id`, INCREMENTAL_FROM_SNAPSHOT_TIMESTAMP takes \
                     `start-snapshot-timestamp`, and any other `starting-strategy` takes neither",
                ));
            }
        };
        Ok(Self::Stream { branch, start, interval })
    }
}

/// The one of several options that is set, with its key.
fn one_of<const N: usize>(
    choices: [(&'static str, Option<Choice>); N],
) -> Result<Option<(&'static str, Choice)>> {
    let mut set = choices.into_iter().filter_map(|(key, choice)| Some((key, choice?)));
    match (set.next(), set.next()) {
        (Some((one, _)), Some((other, _))) => Err(clash(one, other)),
        (first, _) => Ok(first),
    }
}

fn epoch_millis(text: &str) -> Result<i64, String> {
    parse::integer(text).map_err(|_| "a number of milliseconds since 1970".to_owned())
}

fn clash(one: &str, other: &str) -> Error {
    Error::invalid_option(format!("`{one}` does not go with `{other}`")).help("keep one of them")
}
