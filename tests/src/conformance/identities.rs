//! Every conformance query still has the identities and the fingerprint that a release gave it.
//!
//! Checkpoints find their operators by those identities, and a finished job is skipped by its fingerprint. A change to
//! either would orphan a user's state, or run a finished job again.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use itertools::Itertools;
use tamias_runtime::internal::JobGraphExt;
use tamias_runtime::internal::graph::{Identity, Term};
use tamias_table_api::internal::ScriptCheckExt;
use tamias_table_api::{EnvironmentSettings, ScriptCheck, split_script};

use super::suite::{self, Case};

const PINNED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/release-7b777da/identities.txt");

#[test]
fn every_query_keeps_its_released_identities_and_fingerprint() {
    let folders = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/conformance")).unwrap();
    let folders = folders.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let cases = folders.flat_map(|folder| suite::load_folder(&folder));
    let cases: BTreeMap<String, Case> = cases.map(|(case, _)| (heading(&case), case)).collect();
    let pinned = fs::read_to_string(Path::new(PINNED)).unwrap();
    let mut failures = Vec::new();
    for entry in pinned.split_terminator("\n\n") {
        let (heading, released) = entry.split_once('\n').unwrap();
        let case =
            cases.get(heading).unwrap_or_else(|| panic!("{heading} is pinned, so it must stay as it was"));
        let current = jobs_of(case);
        // A statement that the release refused may have a job by now.
        if !current.starts_with(released) {
            failures.push(format!("{heading}\nreleased:\n{released}\nnow:\n{current}"));
        }
    }
    assert!(pinned.len() > 100_000);
    assert!(
        failures.is_empty(),
        "{} queries differ:\n{}",
        failures.len(),
        failures.iter().take(20).join("\n\n")
    );
}

/// Each `INSERT` of that script has rare literals, types or clauses, and its released fingerprint in a comment above.
#[test]
fn rare_expressions_keep_their_released_fingerprints() {
    let script = include_str!("../../fixtures/release-7b777da/fingerprints.sql");
    let check = script_check();
    let graphs =
        split_script(script).into_iter().filter_map(|statement| check.compile_sql(statement.text).unwrap());
    let current = graphs.map(|graph| graph.fingerprint().to_owned()).collect_vec();
    assert_eq!(current, script.lines().filter_map(|line| line.strip_prefix("-- ")).collect_vec());
}

fn script_check() -> ScriptCheck {
    ScriptCheck::new(
        // Only a job that may resume has its former graph.
        EnvironmentSettings::in_streaming_mode()
            .with_option("table.local-time-zone", "UTC")
            .and_then(|settings| {
                settings.with_option("execution.state-recovery.ignore-unclaimed-state", "false")
            })
            .unwrap(),
    )
}

fn heading(case: &Case) -> String {
    format!("{} {}", case.digest(), case.title.split_whitespace().join(" "))
}

/// A line for each job of the case, up to its first error, and one for each part of the job that has saved state.
fn jobs_of(case: &Case) -> String {
    let check = script_check();
    let script = case.script_in("/case");
    let statements = split_script(&script);
    let graphs = statements.iter().map_while(|statement| check.compile_sql(statement.text).ok()).flatten();
    let mut lines = Vec::new();
    for graph in graphs {
        let graph = graph.former().unwrap_or(&graph);
        lines.push(format!("job {}", graph.fingerprint()));
        lines.extend(graph.identities().flatten().map(describe));
    }
    lines.join("\n")
}

/// All of an identity that is compared when a job resumes. The texts for people are left out.
fn describe(identity: &Identity) -> String {
    let digests = |terms: &[Term]| terms.iter().map(|term| &term.digest).join(",");
    let facets = identity.facets.iter().map(|(name, term)| (name.as_str(), term.digest.clone()));
    let others = [
        ("variant", identity.variant.clone()),
        ("left", digests(&identity.columns[0])),
        ("right", digests(&identity.columns[1])),
        ("aggregates", digests(&identity.aggregates)),
        ("filters", digests(&identity.filters)),
    ];
    let parts = facets.chain(others).filter(|(_, digests)| !digests.is_empty());
    let role = serde_json::to_string(&identity.role).unwrap();
    format!(
        "  {role} {}; {}",
        identity.kind,
        parts.map(|(name, digests)| format!("{name} {digests}")).join("; ")
    )
}
