//! What the tests share.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use tamias_table_api::{EnvironmentSettings, Result, TableEnvironment, TableResult, split_script};

/// A change as text: its kind, and its values.
pub(crate) type Change = (String, Vec<Option<String>>);

/// The options with which every key leaves memory after each batch, and counts as large.
pub(crate) const NO_CACHE: [(&str, &str); 2] =
    [("tamias.state.memory-limit", "1 b"), ("tamias.state.large-key-size", "0")];

/// A session in UTC whose INSERTs wait for their jobs, with `options` on top.
pub(crate) fn session(options: &[(&str, &str)]) -> TableEnvironment {
    let options = [("table.local-time-zone", "UTC"), ("table.dml-sync", "true")].iter().chain(options);
    let settings = options.fold(EnvironmentSettings::in_streaming_mode(), |settings, (key, value)| {
        settings.with_option(key, value).unwrap()
    });
    TableEnvironment::create(settings)
}

/// Runs a script, and returns the result of its last statement.
pub(crate) fn run(tables: &TableEnvironment, script: &str) -> Result<TableResult> {
    let statements = split_script(script);
    let (last, earlier) = statements.split_last().unwrap();
    for statement in earlier {
        changes(tables.execute_sql(statement.text)?)?;
    }
    tables.execute_sql(last.text)
}

pub(crate) fn changes(result: TableResult) -> Result<Vec<Change>> {
    result.rows().map(|row| row.map(|row| (row.kind().to_string(), row.texts().collect()))).collect()
}

/// The sorted table that a changelog leaves, or `None` if it ever retracts a row that is not there.
pub(crate) fn final_table(changelog: &[Change]) -> Option<Vec<Change>> {
    let mut counts = BTreeMap::<_, usize>::new();
    for (kind, values) in changelog {
        let count = counts.entry(values).or_default();
        *count = if kind.starts_with('+') { *count + 1 } else { count.checked_sub(1)? };
    }
    Some(
        counts
            .into_iter()
            .flat_map(|(values, count)| vec![("+I".to_owned(), values.clone()); count])
            .collect(),
    )
}

/// The changelog of a script's last statement, as in `+I[a, 1] -D[a, 1]`.
pub(crate) fn changelog(tables: &TableEnvironment, script: &str) -> String {
    run(tables, script).unwrap().rows().map(|row| row.unwrap().to_string()).collect::<Vec<_>>().join(" ")
}

/// The error of a script, whether it comes from planning or from the job.
pub(crate) fn failure(tables: &TableEnvironment, script: &str) -> String {
    run(tables, script).and_then(changes).unwrap_err().to_string()
}

/// DDL for a table `name` of the numbers `n` from 1 to `last`.
pub(crate) fn numbers(name: &str, last: u64) -> String {
    format!(
        "CREATE TABLE {name} (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000000',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '{last}');"
    )
}

/// DDL for a table of `columns` over the file `name` in `folder`, which it fills with `text`.
pub(crate) fn file_table(folder: &Path, name: &str, columns: &str, format: &str, text: &str) -> String {
    std::fs::write(folder.join(name), text).unwrap();
    let path = folder.join(name).display().to_string();
    format!(
        "CREATE TABLE {name} ({columns}) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = '{format}');"
    )
}

/// The sorted table that a script's last statement leaves, as in `a, 1 | b, 2`.
pub(crate) fn table(tables: &TableEnvironment, script: &str) -> String {
    let rows =
        final_table(&changes(run(tables, script).unwrap()).unwrap()).expect("an absent row was retracted");
    rows.iter()
        .map(|(_, values)| values.iter().map(|value| value.as_deref().unwrap_or("NULL")).join(", "))
        .join(" | ")
}

/// DDL for a table `name` of random numbers `n` that never ends.
pub(crate) fn endless(name: &str) -> String {
    format!("CREATE TABLE {name} (n BIGINT) WITH ('connector' = 'datagen');")
}

/// Each script with the plan that it ends in, after `ddl` in a new `session` of parallelism 2.
pub(crate) fn explained(
    session: fn(&[(&str, &str)]) -> TableEnvironment,
    ddl: &str,
    scripts: &[&str],
) -> String {
    let plan = |script: &&str| {
        let rows = run(&session(&[("parallelism.default", "2")]), &format!("{ddl} {script}")).unwrap().rows();
        format!("> {script}\n{}", rows.map(|row| row.unwrap().text(0).unwrap()).join(""))
    };
    scripts.iter().map(plan).join("\n")
}
