//! `HELP`, alone or about a function or an option.

use itertools::Itertools;
use tamias_table_api::{TableEnvironment, option};

const OVERVIEW: &str = "\
A statement ends with `;`, and may take several lines.

  SELECT ..;                      a query; its table updates in place until Ctrl-C
  CREATE TABLE t (..) WITH (..);  declares a table; also CREATE VIEW, ALTER and DROP
  INSERT INTO t SELECT ..;        starts a job in the background
  SHOW JOBS;  STOP JOB 'id';      lists the jobs, and stops one
  SHOW TABLES;  DESCRIBE t;       what there is; also SHOW FUNCTIONS
  EXPLAIN SELECT ..;              the operators that would run
  SET 'key' = 'value';  RESET;    options; SET alone lists those that are set
  SET 'rest.port' = '8081';       starts the web console
  SET 'sql-client.execution.result-mode' = 'changelog';    prints each change
  HELP name                       about a function or an option
  CLEAR,  QUIT                    clears the screen; leaves, as Ctrl-D does

Tab completes, Up and Ctrl-R bring back earlier statements, Alt-Enter adds a
line, and Ctrl-C drops what has been typed. To try it:

  CREATE TABLE dice (roll INT) WITH ('connector' = 'datagen',
    'fields.roll.min' = '1', 'fields.roll.max' = '6');
  SELECT roll, COUNT(*) FROM dice GROUP BY roll;";

pub(super) fn about(topic: &str, tables: &TableEnvironment) -> String {
    let topic = topic.trim_matches(['\'', '`', '(', ')']);
    if topic.is_empty() {
        return OVERVIEW.to_owned();
    }
    let options = option::all()
        .filter(|option| option.key().contains(&topic.to_lowercase()))
        .sorted_by_key(|option| option.key());
    let options = options.map(|option| {
        let default = option.default().map(|value| format!(", by default '{value}'")).unwrap_or_default();
        format!("'{}'{default}\n  {}", option.key(), option.doc())
    });
    match tables.describe_function(topic).unwrap_or_else(|| options.collect_vec().join("\n")) {
        text if text.is_empty() => format!(
            "No scalar function is called `{topic}`, and no option has that in its key. HELP alone lists the statements."
        ),
        text => text,
    }
}
