//! The names that earlier Flinks and their SQL client had for today's options.

use tamias_runtime::options::Options;

use super::fault_tolerance::{
    DIR, FIXED_ATTEMPTS, FIXED_DELAY, IGNORE_UNCLAIMED, NUM_RETAINED, RATE_DELAY, RATE_FAILURES,
    RATE_INTERVAL, RECOVERY_PATH, SAVEPOINT_DIR, STRATEGY, TMP_DIRS,
};

/// Each older key with today's, which comes first where both are set. One older key may set two options.
pub(super) const OLDER_NAMES: &[(&str, &str)] = &[
    ("state.checkpoints.dir", DIR.key),
    ("state.backend.fs.checkpointdir", DIR.key),
    ("state.checkpoints.num-retained", NUM_RETAINED.key),
    ("savepoints.state.backend.fs.dir", SAVEPOINT_DIR.key),
    ("state.savepoints.dir", SAVEPOINT_DIR.key),
    ("execution.savepoint.path", RECOVERY_PATH.key),
    ("execution.savepoint.ignore-unclaimed-state", IGNORE_UNCLAIMED.key),
    ("restart-strategy", STRATEGY.key),
    ("pipeline.operator-chaining", "pipeline.operator-chaining.enabled"),
    ("taskmanager.tmp.dirs", TMP_DIRS.key),
    // The SQL client had these until Flink 1.13.
    ("execution.type", "execution.runtime-mode"),
    ("execution.parallelism", "parallelism.default"),
    ("execution.periodic-watermarks-interval", "pipeline.auto-watermark-interval"),
    ("execution.min-idle-state-retention", "table.exec.state.ttl"),
    ("execution.result-mode", "sql-client.execution.result-mode"),
    ("execution.max-table-result-rows", "sql-client.execution.max-table-result.rows"),
    ("execution.restart-strategy.type", STRATEGY.key),
    ("execution.restart-strategy.attempts", FIXED_ATTEMPTS.key),
    ("execution.restart-strategy.delay", FIXED_DELAY.key),
    ("execution.restart-strategy.delay", RATE_DELAY.key),
    ("execution.restart-strategy.failure-rate-interval", RATE_INTERVAL.key),
    ("execution.restart-strategy.max-failures-per-interval", RATE_FAILURES.key),
];

/// Today's name of the option `key`.
pub(crate) fn current_name(key: &str) -> &str {
    OLDER_NAMES.iter().find(|(older, _)| *older == key).map_or(key, |(_, current)| current)
}

/// Whether an older option has the value with which it left the choice to today's.
pub(super) fn is_as_if_unset(key: &str, value: &str) -> bool {
    key == "execution.restart-strategy.type" && value.eq_ignore_ascii_case("fallback")
}

/// `options`, with each under its current name.
pub(crate) fn with_current_names(options: &Options) -> Options {
    let older = OLDER_NAMES.iter().filter_map(|(older, key)| {
        Some((*key, options.text(older).filter(|value| !is_as_if_unset(older, value))?))
    });
    older.chain(options.iter().filter(|(key, _)| current_name(key) == *key)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_older_name_is_of_an_option_that_the_manual_gives_it() {
        let page = include_str!("../../../docs/moving-from-flink.md");
        for (older, current) in OLDER_NAMES {
            assert!(crate::options::all().any(|option| option.key() == *current), "{current}");
            let is_listed =
                |line: &str| line.contains(&format!("`{older}`")) && line.contains(&format!("`{current}`"));
            assert!(page.lines().any(is_listed), "{older}");
        }
    }
}
