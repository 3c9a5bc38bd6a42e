//! What becomes of any key that a user sets: it is honoured, accepted without effect, or refused by name.

use tamias_connectors::internal::s3;
use tamias_runtime::internal::options::likely_meant;
use tamias_runtime::options::{AnyOption, Options};
use tamias_runtime::{Error, Result};

use super::older_names::{OLDER_NAMES, current_name, is_as_if_unset};
use super::target::is_for_the_cluster;
use super::{Target, client, fault_tolerance, functions, jobs, server, target};

/// Keys, and prefixes that end in a dot or dash, that tune a JVM, a cluster or Flink's optimizer. They cannot
/// change a result.
const TUNING: &[&str] = &[
    "akka.",
    "blob.",
    "classloader.",
    "cluster.",
    "containerized.",
    "env.",
    "heartbeat.",
    "high-availability",
    "high-availability.",
    "historyserver.",
    "jobmanager.",
    "kubernetes.",
    "metrics.",
    "pekko.",
    "python.",
    "resourcemanager.",
    "slot.",
    "slotmanager.",
    "taskmanager.",
    "web.",
    "yarn.",
    "state.backend",
    "state.backend.",
    "state.changelog.",
    "state.latency-track.",
    "state.storage.",
    "execution.checkpointing.aligned-checkpoint-timeout",
    "execution.checkpointing.alignment-timeout",
    "execution.checkpointing.checkpoints-after-tasks-finish",
    "execution.checkpointing.checkpoints-after-tasks-finish.enabled",
    "execution.checkpointing.cleaner.",
    "execution.checkpointing.create-subdir",
    "execution.checkpointing.data-inline-threshold",
    "execution.checkpointing.file-merging.",
    "execution.checkpointing.force",
    "execution.checkpointing.incremental",
    "execution.checkpointing.interval-during-backlog",
    "execution.checkpointing.local-backup.",
    "execution.checkpointing.max-concurrent-checkpoints",
    "execution.checkpointing.prefer-checkpoint-for-recovery",
    "execution.checkpointing.snapshot-compression",
    "execution.checkpointing.storage",
    "execution.checkpointing.unaligned",
    "execution.checkpointing.unaligned.",
    "execution.checkpointing.write-buffer-size",
    "execution.savepoint-restore-mode",
    "execution.state-recovery.claim-mode",
    "execution.state-recovery.from-local",
    "state.checkpoint-storage",
    "execution.batch.",
    "execution.batch-shuffle-mode",
    "execution.buffer-timeout",
    "execution.buffer-timeout.",
    "execution.max-parallelism",
    "pipeline.auto-generate-uids",
    "pipeline.classpaths",
    "pipeline.closure-cleaner-level",
    "pipeline.force-",
    "pipeline.generic-types",
    "pipeline.max-parallelism",
    "pipeline.object-reuse",
    "pipeline.time-characteristic",
    "pipeline.operator-chaining.chain-",
    "pipeline.vertex-",
    "sql-client.verbose",
    "sql-client.display.",
    "sql-gateway.session.check-interval",
    "sql-gateway.session.plan-cache.",
    "sql-gateway.worker.",
    "table.exec.async-",
    "table.exec.disabled-operators",
    "table.exec.iceberg.",
    "table.exec.operator-fusion-codegen.",
    "table.exec.resource.",
    "table.exec.simplify-operator-name-enabled",
    "table.exec.sink.keyed-shuffle",
    "table.exec.sink.require-on-conflict",
    "table.exec.sink.upsert-materialize",
    "table.exec.sink.upsert-materialize-",
    "table.exec.sort.",
    "table.exec.spill-compression.",
    "table.exec.rank.topn-cache-size",
    "table.exec.uid.",
    "table.exec.window-agg.buffer-size-limit",
    "table.generated-code.",
    "table.optimizer.",
];

/// Prefixes of Flink's options for features that are not built, each with what that means for the user.
const REFUSED: &[(&[&str], &str)] = &[
    (
        &["execution.checkpointing.ignore-inflight-data", "execution.state-recovery.without-channel-state."],
        "checkpoints are aligned, and hold no rows in flight",
    ),
    (
        &["table.column-expansion-strategy"],
        "`*` stands for all columns, virtual metadata too; list those that you want",
    ),
    (
        &["connector.iceberg.", "flink-maintenance."],
        "give it as an option of the Iceberg table, or in an OPTIONS hint",
    ),
    (&["execution.current-catalog", "execution.current-database"], "run USE CATALOG or USE"),
    (&["table.exec.sink.nested-constraint-enforcer"], "only the constraints of whole columns are enforced"),
    (
        &["table.legacy-nested-row-nullability"],
        "the fields of a ROW keep the nullability that they are declared with",
    ),
];

/// What setting an option comes to.
#[derive(PartialEq)]
pub(crate) enum Effect {
    Honoured,
    None,
}

/// Every option that a session honours.
pub fn all() -> impl Iterator<Item = &'static dyn AnyOption> {
    jobs::OPTIONS
        .iter()
        .chain(client::OPTIONS)
        .chain(server::OPTIONS)
        .chain(target::OPTIONS)
        .chain(fault_tolerance::OPTIONS)
        .chain(functions::OPTIONS)
        .chain(s3::OPTIONS)
        .chain(tamias_planner::internal::config::OPTIONS)
        .copied()
}

/// Whether `key` may be set to `value`. On a cluster, Flink judges the options that Tamias lacks.
pub(crate) fn check(key: &str, value: &str, target: Target) -> Result<Effect> {
    let is_remote = target == Target::Cluster;
    let current = s3::own_key(key).unwrap_or(current_name(key));
    if is_remote && is_for_the_cluster(current, value) {
        return Ok(Effect::Honoured);
    }
    if is_as_if_unset(key, value) {
        return Ok(Effect::Honoured);
    }
    if let Some(option) = all().find(|option| option.key() == current) {
        return option.check(value).map(|()| Effect::Honoured);
    }
    // Scripts have it after the flag of `flink run`. Flink has no such option either, and passes over it.
    if key == "execution.detached" {
        return Ok(Effect::None);
    }
    if let Err(refusal) = check_built(key) {
        return if is_remote { Ok(Effect::Honoured) } else { Err(refusal) };
    }
    let keys = || all().map(|option| option.key());
    let unknown = Error::invalid_option(format!("there is no option `{key}`"));
    if key.trim().is_empty() || key.starts_with("tamias.") {
        return Err(unknown.suggest(key, keys()));
    }
    match likely_meant(key, keys().chain(OLDER_NAMES.iter().map(|(older, _)| *older))) {
        Some(meant) if !is_tuning(key) => Err(unknown.help(format!("did you mean `{meant}`?"))),
        _ if is_remote => Ok(Effect::Honoured),
        _ => Ok(Effect::None),
    }
}

/// The warning about a key that has [no effect](Effect::None).
pub(crate) fn without_effect(key: &str) -> String {
    let warning = format!("the option `{key}` has no effect here");
    let longer_or_shorter = |known: &&str| key.starts_with(known) || known.ends_with(&format!(".{key}"));
    match all().map(|option| option.key()).find(longer_or_shorter) {
        Some(meant) if !is_tuning(key) => format!("{warning}; did you mean `{meant}`?"),
        _ => warning,
    }
}

fn is_tuning(key: &str) -> bool {
    TUNING.iter().any(|known| key == *known || (known.ends_with(['.', '-']) && key.starts_with(known)))
}

/// Checks a session's options against the `target` of one job, which may not be the one under which they were set.
///
/// An option that was accepted for a cluster is refused here if it would change the job's result.
pub(crate) fn check_for_job(options: &Options, target: Target) -> Result<()> {
    match target {
        Target::Cluster => Ok(()),
        Target::Local => options
            .iter()
            .filter(|(key, _)| key.starts_with("table."))
            .try_for_each(|(key, _)| check_built(key)),
    }
}

fn check_built(key: &str) -> Result<()> {
    let refused = REFUSED.iter().find(|(prefixes, _)| prefixes.iter().any(|prefix| key.starts_with(prefix)));
    refused.map_or(Ok(()), |(_, reason)| Err(Error::unsupported(format!("the option `{key}`")).help(*reason)))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_key_is_honoured_or_refused_unless_it_cannot_matter() {
        let check = |key, value| check(key, value, Target::Local);
        assert!(check("table.dml-sync", "TRUE") == Ok(Effect::Honoured));
        assert!(check("taskmanager.memory.process.size", "4g") == Ok(Effect::None));
        assert!(check("execution.detached", "true") == Ok(Effect::None));
        for unknown in
            ["team.owner", "table.planner", "execution.max-idle-state-retention", "rest.retry.delay"]
        {
            assert!(check(unknown, "1") == Ok(Effect::None), "{unknown}");
        }
        for typo in ["execution.checkpoint.interval", "table.exec.mini_batch.enable", "execution.paralelism"]
        {
            assert!(check(typo, "1").is_err(), "{typo}");
        }
        let refusal = |key, value| check(key, value).err().unwrap().to_string();
        assert_eq!(
            refusal("jobname", "x"),
            "invalid option: there is no option `jobname`\nhelp: did you mean `job.name`?"
        );
        assert_eq!(
            refusal("table.dml-sync", "yes"),
            "invalid option: `table.dml-sync` is 'yes', but must be true or false"
        );
        assert!(
            refusal("table.column-expansion-strategy", "EXCLUDE_DEFAULT_VIRTUAL_METADATA_COLUMNS")
                .starts_with("not supported: the option `table.column-expansion-strategy")
        );
    }

    #[test]
    fn a_cluster_judges_the_options_that_tamias_lacks() {
        let flinks = [
            ("parallelism.default", "512"),
            ("table.column-expansion-strategy", "EXCLUDE_DEFAULT_VIRTUAL_METADATA_COLUMNS"),
            ("state.checkpoints.dir", "hdfs://a/b"),
        ];
        for (key, value) in flinks {
            assert!(
                check(key, value, Target::Cluster) == Ok(Effect::Honoured)
                    && check(key, value, Target::Local).is_err(),
                "{key}"
            );
        }
        for (key, value) in [("jobname", "x"), ("tamias.nothing-like-it", "1"), ("parallelism.default", "0")]
        {
            assert!(check(key, value, Target::Cluster).is_err(), "{key}");
        }
        assert!(
            check_for_job(&flinks.into_iter().collect(), Target::Local)
                .unwrap_err()
                .message()
                .contains("table.column-expansion-strategy")
        );
    }

    /// `UPDATE_DOCS=1` rewrites the table.
    #[test]
    fn the_manual_lists_every_option() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/options.md");
        let page = std::fs::read_to_string(path).unwrap();
        let row = |option: &dyn AnyOption| {
            format!(
                "| `{}` | {} | {} |\n",
                option.key(),
                option.default().map(|text| format!("`{text}`")).unwrap_or_default(),
                option.doc()
            )
        };
        let heading = "| option | default | meaning |\n| --- | --- | --- |\n";
        let rows = all().sorted_by_key(|option| option.key()).map(row).join("");
        let expected = format!("{}{heading}{rows}", page.split_once(heading).unwrap().0);
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &expected).unwrap();
        } else {
            assert_eq!(page, expected, "run the tests with UPDATE_DOCS=1");
        }
    }
}
