//! `--check`: plans all statements, runs none, and says everything that is wrong.

use itertools::Itertools;
use tamias_table_api::internal::ScriptCheckExt;
use tamias_table_api::internal::muted;
use tamias_table_api::{EnvironmentSettings, ScriptCheck};

use crate::input::Script;
use crate::log::{report, say};
use crate::text::counted;

const STATE_HELP: &str = "a window or a time bound lets old state go; with few keys, neither is needed. SET \
                          'table.exec.state.ttl' = '1 d' frees state too, but changes results: a key that comes back after \
                          that starts from nothing, and the job cannot be rebuilt";

/// Returns whether the scripts can run.
pub(crate) fn run(settings: EnvironmentSettings, scripts: &mut [Script]) -> bool {
    let mut check = ScriptCheck::new(settings).with_checkpoints();
    let [mut statements, mut jobs, mut errors, mut warnings, mut blocked] = [0; 5];
    for script in scripts {
        if let Err(error) = script.wait_for_end() {
            report(&error);
            return false;
        }
        for statement in script.statements() {
            let verdict = check.check_sql(statement.text);
            statements += 1;
            jobs += usize::from(verdict.has_job);
            errors += verdict.errors.len();
            warnings += verdict.warnings.len() + verdict.other_warnings.len();
            blocked += usize::from(verdict.is_blocked);
            for error in verdict.errors {
                say(&format!("{}\n", script.locate(error, &statement)));
            }
            if !verdict.saved_state.is_empty() {
                say(&format!("{}\n", verdict.saved_state.join("\n  ")));
            }
            let place = script.place_of(&statement);
            for warning in verdict.other_warnings {
                say(&format!("warning: {warning}\n  {place}\n"));
            }
            for warning in verdict.warnings {
                say(&format!(
                    "warning: state grows without bound: {warning}\n  {place}\nhelp: {STATE_HELP}\n"
                ));
            }
        }
    }
    warnings += check.logged_warnings();
    let [statements, jobs, found, warnings] =
        [(statements, "statement"), (jobs, "job"), (errors, "error"), (warnings, "warning")]
            .map(|(count, noun)| counted(count, noun));
    say(&format!("checked {statements} and planned {jobs}: {found}, {warnings}"));
    if blocked > 0 {
        say(&format!("{} could not be planned because of an earlier error", counted(blocked, "statement")));
    }
    errors == 0
}

/// Says only what would keep a job of the scripts from starting, and returns whether nothing would.
pub(crate) fn can_all_start(settings: EnvironmentSettings, scripts: &mut [Script]) -> bool {
    let mut check = ScriptCheck::new(settings).with_checkpoints();
    let mut errors = Vec::new();
    for script in scripts {
        if !script.has_ended() {
            tracing::info!("no job starts before the end of standard input, as all are checked first");
        }
        errors.extend(script.wait_for_end().err());
        for statement in script.statements() {
            let verdict = muted(|| check.check_sql(statement.text));
            errors.extend(verdict.errors.into_iter().map(|error| script.locate(error, &statement)));
        }
    }
    errors.iter().unique_by(|error| error.message()).for_each(report);
    if !errors.is_empty() {
        tracing::info!("no job has been started");
    }
    errors.is_empty()
}
