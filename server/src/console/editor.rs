//! What the SQL editor needs beside the gateway: a script cut into its statements.

use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use axum::{Json, Router};
use itertools::Itertools;
use serde_json::{Value, json};
use tamias_table_api::split_script;

use super::AppState;
use crate::completion::pieces::{Kind, significant};

/// As for a request to the gateway.
const MAX_SCRIPT_MIB: usize = 16;

pub(super) fn routes() -> Router<AppState> {
    Router::new().route("/console/statements", post(split).layer(DefaultBodyLimit::max(MAX_SCRIPT_MIB << 20)))
}

async fn split(script: String) -> Json<Value> {
    let statements = split_script(&script).into_iter().map(|statement| {
        json!({ "text": statement.text, "start": statement.start, "drop": drop_of_temporary(statement.text) })
    });
    Json(json!({ "statements": statements.collect_vec() }))
}

/// The statement that drops the temporary object which `statement` creates. The editor needs it to run a script again.
fn drop_of_temporary(statement: &str) -> Option<String> {
    let mut pieces = significant(statement).peekable();
    let mut take =
        |word: &'static str| pieces.next_if(|piece| piece.text.eq_ignore_ascii_case(word)).map(|_| word);
    take("CREATE")?;
    take("TEMPORARY")?;
    let scope = take("SYSTEM").map_or("TEMPORARY", |_| "TEMPORARY SYSTEM");
    let kind = ["TABLE", "VIEW", "FUNCTION"].into_iter().find_map(&mut take)?;
    if take("IF").is_some() {
        return None;
    }
    let first = pieces.next()?;
    let mut last = first;
    // A doubled backtick cuts a name into two pieces.
    while let Some(next) = pieces.next_if(|next| {
        next.text == "." || last.text == "." || (next.kind == Kind::Name && last.kind == Kind::Name)
    }) {
        last = next;
    }
    Some(format!("DROP {scope} {kind} {}", &statement[first.start..last.start + last.text.len()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_temporary_object_is_dropped_and_under_the_name_as_it_is_written() {
        let cases = [
            ("create temporary table t(n INT)", Some("DROP TEMPORARY TABLE t")),
            (
                "CREATE /* a */ TEMPORARY VIEW d . `a``b; c` AS SELECT 1",
                Some("DROP TEMPORARY VIEW d . `a``b; c`"),
            ),
            ("CREATE TEMPORARY SYSTEM FUNCTION f AS 'F'", Some("DROP TEMPORARY SYSTEM FUNCTION f")),
            ("CREATE TEMPORARY VIEW IF NOT EXISTS v AS SELECT 1", None),
            ("CREATE TABLE temporary (n INT)", None),
            ("CREATE TEMPORARY TABLE", None),
        ];
        for (statement, drop) in cases {
            assert_eq!(drop_of_temporary(statement).as_deref(), drop, "{statement}");
        }
    }
}
