//! The options by which a sink looks after its table.

use std::time::Duration;

use tamias_runtime::Result;
use tamias_runtime::internal::options::option;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};

use super::not_negative;

pub(crate) const ENABLED: ConfigOption<bool> = option(
    "tamias.maintenance.enabled",
    Some("false"),
    parse::boolean,
    "Has the sink fold equality deletes away, compact small files and expire old snapshots.",
);

// The options below follow `flink-maintenance.` and the name of a task.
const TASK_ENABLED: ConfigOption<bool> = option("enabled", None, parse::boolean, "Turns one task on or off.");
const COMMIT_COUNT: ConfigOption<usize> =
    option("schedule.commit-count", Some("10"), parse::positive, "After how many commits the task runs.");
const INTERVAL: ConfigOption<Duration> =
    option("schedule.interval-second", None, seconds, "After how long it runs, if there has been a commit.");
const MAX_BYTES: ConfigOption<u64> = option(
    "max-bytes",
    Some("1073741824"),
    not_negative,
    "Beyond how many bytes a compaction leaves the rest for later.",
);
const MIN_INPUT_FILES: ConfigOption<usize> = option(
    "min-input-files",
    Some("5"),
    parse::positive,
    "How many small files in a partition are worth a compaction.",
);
const MAX_SNAPSHOT_AGE: ConfigOption<Duration> =
    option("max-snapshot-age-seconds", None, seconds, "The age from which a snapshot may expire.");
const RETAIN_LAST: ConfigOption<usize> =
    option("retain-last", None, parse::positive, "How many snapshots stay, whatever their age.");
const MIN_AGE: ConfigOption<Duration> = option(
    "min-age-seconds",
    Some("259200"),
    seconds,
    "The age from which a file that no snapshot has is deleted.",
);

const COMPACTION_ENABLED: ConfigOption<bool> = option(
    "compaction-enabled",
    None,
    parse::boolean,
    "Flink's older name for `flink-maintenance.rewrite.enabled`.",
);
const TABLE_MAX_AGE: ConfigOption<Duration> = option(
    "history.expire.max-snapshot-age-ms",
    None,
    parse::duration,
    "The table's own `max-snapshot-age-seconds`.",
);
const TABLE_RETAIN_LAST: ConfigOption<usize> =
    option("history.expire.min-snapshots-to-keep", None, parse::positive, "The table's own `retain-last`.");
const MAY_DELETE: ConfigOption<bool> =
    option("gc.enabled", Some("true"), parse::boolean, "Whether the table's files may be deleted at all.");

/// Iceberg's default for the age from which a snapshot expires.
pub(crate) const FIVE_DAYS: Duration = Duration::from_secs(5 * 86_400);
/// How many snapshots stay under [`ENABLED`], if no option says how long or how many.
const DEFAULT_RETAINED: usize = 100;

/// Each task that is on.
#[derive(Debug, Clone)]
pub(crate) struct MaintenanceOptions {
    pub(crate) folding: Option<Schedule>,
    pub(crate) compaction: Option<(Schedule, Compaction)>,
    pub(crate) expiry: Option<(Schedule, Retention)>,
    /// With the age from which a file counts as an orphan.
    pub(crate) orphans: Option<(Schedule, Duration)>,
}

/// A task is due after so many commits, or after so long if there has been one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Schedule {
    pub(crate) commits: usize,
    pub(crate) interval: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Compaction {
    pub(crate) max_bytes: u64,
    pub(crate) min_input_files: usize,
}

/// A snapshot stays if it is among the `last` of its branch, or younger than `age`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Retention {
    pub(crate) last: usize,
    pub(crate) age: Duration,
}

impl MaintenanceOptions {
    pub(crate) fn new(options: &OptionReader<'_>) -> Result<Self> {
        let all = options.get(&ENABLED)?;
        let may_delete = options.get(&MAY_DELETE)?;
        let [folding, rewrite, expiry, orphans] =
            ["convert-equality-deletes", "rewrite", "expire-snapshots", "delete-orphan-files"]
                .map(|task| options.scoped(&format!("flink-maintenance.{task}.")));
        let schedule = |task: &OptionReader<'_>, is_on_by_default: bool, minutes: u64| {
            let interval = task.get_optional(&INTERVAL)?.unwrap_or(Duration::from_secs(60 * minutes));
            let schedule = Schedule { commits: task.get(&COMMIT_COUNT)?, interval };
            task.get_optional(&TASK_ENABLED)
                .map(|is_on| is_on.unwrap_or(is_on_by_default).then_some(schedule))
        };

        let compacts = options.get_optional(&COMPACTION_ENABLED)?.unwrap_or(all);
        let compaction = Compaction {
            max_bytes: rewrite.get(&MAX_BYTES)?,
            min_input_files: rewrite.get(&MIN_INPUT_FILES)?,
        };
        let compaction = schedule(&rewrite, compacts, 10)?.map(|schedule| (schedule, compaction));

        let last = expiry.get_optional(&RETAIN_LAST)?.or(options.get_optional(&TABLE_RETAIN_LAST)?);
        let age = expiry.get_optional(&MAX_SNAPSHOT_AGE)?.or(options.get_optional(&TABLE_MAX_AGE)?);
        let retention = match age {
            None if all => Retention { last: last.unwrap_or(DEFAULT_RETAINED), age: Duration::ZERO },
            _ => Retention { last: last.unwrap_or(1), age: age.unwrap_or(FIVE_DAYS) },
        };
        let min_age = orphans.get(&MIN_AGE)?;
        // The search for orphans lists the whole table, so it goes by time alone.
        let orphans = schedule(&orphans, false, 60)?
            .map(|schedule| (Schedule { commits: usize::MAX, ..schedule }, min_age));
        Ok(Self {
            folding: schedule(&folding, all || compaction.is_some(), 10)?,
            compaction,
            expiry: schedule(&expiry, all, 60)?.filter(|_| may_delete).map(|schedule| (schedule, retention)),
            orphans: orphans.filter(|_| may_delete),
        })
    }
}

/// Whether a table's property says what may be deleted. No hint overrides that.
pub(crate) fn limits_deleting(key: &str, value: &str) -> bool {
    let prefixes =
        ["history.expire.", "flink-maintenance.expire-snapshots.", "flink-maintenance.delete-orphan-files."];
    let is_all_off = key == ENABLED.key && parse::boolean(value) == Ok(false);
    is_all_off || key == MAY_DELETE.key || prefixes.iter().any(|prefix| key.starts_with(prefix))
}

fn seconds(text: &str) -> Result<Duration, String> {
    not_negative(text).map(Duration::from_secs)
}
