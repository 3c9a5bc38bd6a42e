//! The options that say where jobs run.

use tamias_runtime::options::{AnyOption, ConfigOption, parse};

pub(crate) const IS_REMOTE: ConfigOption<bool> = ConfigOption {
    key: "execution.target",
    default: Some("local"),
    parse: |text| parse::one_of(text, &[("local", false), ("remote", true)]),
    doc: "`local`, or `remote` to run `INSERT`s on a [Flink cluster](flink-cluster.md).",
};

pub(crate) const ADDRESS: ConfigOption<String> = ConfigOption {
    key: "rest.address",
    default: None,
    parse: parse::string,
    doc: "The host of the Flink cluster, if `execution.target` is `remote`.",
};

pub(crate) const ATTACHED: ConfigOption<bool> = ConfigOption {
    key: "execution.attached",
    default: Some("true"),
    parse: parse::boolean,
    doc: "With `false`, a script neither waits for its jobs on a Flink cluster nor stops them.",
};

pub(crate) const OPTIONS: &[&dyn AnyOption] = &[&IS_REMOTE, &ADDRESS, &ATTACHED];

/// The session's options that name a file or folder, under all their names.
pub(super) const PATHS: [&str; 7] = [
    "execution.checkpointing.dir",
    "state.checkpoints.dir",
    "state.backend.fs.checkpointdir",
    "execution.checkpointing.savepoint-dir",
    "state.savepoints.dir",
    "execution.state-recovery.path",
    "execution.savepoint.path",
];

/// Whether only the cluster can judge this setting, in a session whose jobs run there.
pub(crate) fn is_for_the_cluster(key: &str, value: &str) -> bool {
    (key.starts_with("rest.") && key != crate::client::REST_PORT.key)
        || (PATHS.contains(&key) && value.contains("://"))
}
