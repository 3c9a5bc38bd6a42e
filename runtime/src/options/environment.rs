//! `${env:NAME}` in the values of options.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::env::VarError;
use std::sync::OnceLock;

use itertools::Itertools;

use crate::{Error, Result};

const OPENING: &str = "${env:";

thread_local! {
    /// Set within [`with_variables`].
    static VARIABLES: RefCell<Option<BTreeMap<String, String>>> = const { RefCell::new(None) };
}

/// Set by [`restrict_environment`].
static ALLOWED: OnceLock<Vec<String>> = OnceLock::new();

/// From now on, the process's options can name only the variables that match one of `patterns`. A pattern is a name, or
/// the start of names and `*`. The first call holds.
pub fn restrict_environment(patterns: Vec<String>) {
    ALLOWED.get_or_init(|| patterns);
}

/// Whether statements may read the variable `name`.
pub fn is_allowed(name: &str) -> bool {
    ALLOWED.get().is_none_or(|patterns| patterns.iter().any(|pattern| matches(pattern, name)))
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

/// Runs `plan` with `variables` in place of the process's environment, for all options that this thread resolves.
pub fn with_variables<T>(variables: &BTreeMap<String, String>, plan: impl FnOnce() -> T) -> T {
    struct Restore(Option<BTreeMap<String, String>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            VARIABLES.set(self.0.take());
        }
    }
    let _restore = Restore(VARIABLES.replace(Some(variables.clone())));
    plan()
}

/// The value of the option `key`, with each `${env:NAME}` replaced by that environment variable. What a variable holds is
/// taken as it is, and `$${env:` stands for `${env:`.
pub fn with_environment(key: &str, value: &str) -> Result<String> {
    VARIABLES.with_borrow(|variables| match variables {
        None => substitute(key, value, |name| std::env::var(name)),
        Some(variables) => {
            substitute(key, value, |name| variables.get(name).cloned().ok_or(VarError::NotPresent))
                .map_err(|error| error.help("a test sees only the variables in its own `[env]`"))
        }
    })
}

/// `text`, with `${env:NAME}` in place of the value of each variable that one of the `written` texts names. A value of fewer than four bytes
/// stays, as it is likelier to be there by chance.
pub fn with_references<'a>(text: &str, written: impl Iterator<Item = &'a str>) -> String {
    let names: BTreeSet<&str> = written
        .flat_map(|value| value.split(OPENING).skip(1))
        .filter_map(|rest| Some(rest.split_once('}')?.0))
        .collect();
    let variables = names
        .into_iter()
        .filter_map(|name| Some((name, std::env::var(name).ok().filter(|value| value.len() >= 4)?)));
    let longest_first = variables.sorted_by_key(|(_, value)| Reverse(value.len()));
    longest_first
        .fold(text.to_owned(), |text, (name, value)| text.replace(&value, &format!("{OPENING}{name}}}")))
}

/// The written value of which [`with_environment`] makes `text`.
pub fn as_literal(text: &str) -> String {
    text.replace(OPENING, "$${env:")
}

fn substitute(
    key: &str,
    mut rest: &str,
    variable: impl Fn(&str) -> Result<String, VarError>,
) -> Result<String> {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once(OPENING) {
        if let Some(before) = before.strip_suffix('$') {
            out.extend([before, OPENING]);
            rest = after;
            continue;
        }
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err(Error::invalid_option(format!(
                "`{key}` has a `{OPENING}` without a name and a `}}`"
            ))
            .help("write ${env:NAME}, with letters, digits and `_`; or $${env: for the text itself"));
        };
        if !is_allowed(name) {
            let message = format!(
                "`{key}` needs the environment variable `{name}`, which this server lets no session read"
            );
            return Err(Error::invalid_option(message)
                .help("add it to the server's option `tamias.server.environment`"));
        }
        let value = variable(name).map_err(|cause| {
            let problem = if cause == VarError::NotPresent { "is not set" } else { "is not UTF-8" };
            Error::invalid_option(format!("`{key}` needs the environment variable `{name}`, which {problem}"))
                .help(format!(
                    "export {name} before the {} starts",
                    if ALLOWED.get().is_some() { "server" } else { "program" }
                ))
        })?;
        out.extend([before, &value]);
        rest = after;
    }
    Ok(out + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(value: &str) -> Result<String, String> {
        let variable =
            |name: &str| if name == "A" { Ok("${env:B}".to_owned()) } else { Err(VarError::NotPresent) };
        substitute("url", value, variable).map_err(|error| error.message().to_owned())
    }

    #[test]
    fn a_variable_is_replaced_once_unless_it_is_escaped() {
        assert_eq!(resolve("${x} ${env:A}/$${env:A}").unwrap(), "${x} ${env:B}/${env:A}");
    }

    #[test]
    fn a_missing_variable_or_name_is_an_error() {
        assert_eq!(
            resolve("${env:B}").unwrap_err(),
            "`url` needs the environment variable `B`, which is not set"
        );
        for value in ["${env:}", "${env:A", "${env:A:-x}"] {
            assert_eq!(resolve(value).unwrap_err(), "`url` has a `${env:` without a name and a `}`");
        }
    }
}
