//! `${name}` in scripts. A value never becomes SQL of its own: within quotes it is text, and outside it is one number or name.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, Result};

use super::script::next_piece;

const OPENING: &str = "${";
const ENVIRONMENT: &str = "${env:";

/// The values that a user has given to a script's variables.
#[derive(Debug, Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    /// The names that have been met, with a value or without.
    met: Mutex<BTreeSet<String>>,
}

/// Where in a script a variable stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// In an option's value that is no SQL.
    Text,
    Quoted(char),
    /// In `U&'..'`, where a value's characters might be escapes.
    Escaped,
}

impl Variables {
    /// Of two values for a name, the later counts.
    pub fn new(values: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let values = BTreeMap::from_iter(values);
        match values.keys().find(|name| !is_plain_name(name)) {
            Some(name) => Err(Error::invalid_option(format!("`{name}` cannot be the name of a variable"))
                .help("a name has letters, digits and `_`, and starts with no digit")),
            None => Ok(Self { values, met: Mutex::default() }),
        }
    }

    /// `script`, with its variables filled in. Comments stay as they are, unless they are hints.
    pub fn fill_script(&self, script: &str) -> Result<String> {
        let mut filled = String::with_capacity(script.len());
        let mut rest = script;
        self.fill_sql(&mut rest, &mut filled).map_err(|error| {
            let line = script[..script.len() - rest.len()].matches('\n').count() + 1;
            error.context(format!("on line {line}"))
        })?;
        Ok(filled)
    }

    /// The value of an option that is given outside SQL, with its variables filled in.
    pub fn fill_text(&self, text: &str) -> Result<String> {
        self.fill_within(text, Place::Text)
    }

    /// The names that have a value, and have not been met so far.
    pub fn unused(&self) -> Vec<&str> {
        let met = self.met.lock();
        self.values.keys().filter(|name| !met.contains(*name)).map(String::as_str).collect()
    }

    /// After an error, `rest` starts with the piece at fault.
    fn fill_sql(&self, rest: &mut &str, filled: &mut String) -> Result<()> {
        let mut is_escaped = false;
        while !rest.is_empty() {
            if let Some((name, after)) = variable_at(rest) {
                // A script without any values is left to the parser, for which this may be part of an unquoted `SET`.
                let value = match self.values.is_empty() {
                    true => self.unfilled(name, &rest[..rest.len() - after.len()]),
                    false => self.bare_value(name)?,
                };
                // Two minus signs would start a comment.
                filled.extend((filled.ends_with('-') && value.starts_with('-')).then_some(' '));
                filled.push_str(value);
                *rest = after;
                continue;
            }
            let (piece, _) = next_piece(rest);
            let hint = piece.strip_prefix("/*+").and_then(|hint| hint.strip_suffix("*/"));
            match (piece.chars().next(), hint) {
                (Some(quote @ ('\'' | '`' | '"')), _) => {
                    filled.push_str(&self.fill_within(
                        piece,
                        if is_escaped { Place::Escaped } else { Place::Quoted(quote) },
                    )?);
                }
                (_, Some(hint)) if hint.contains(OPENING) => filled.push_str(&self.fill_hint(hint)?),
                _ => {
                    is_escaped = piece == "&";
                    filled.push_str(piece);
                }
            }
            *rest = &rest[piece.len()..];
        }
        Ok(())
    }

    fn fill_hint(&self, mut hint: &str) -> Result<String> {
        let mut filled = String::new();
        self.fill_sql(&mut hint, &mut filled)?;
        match filled.contains("*/") {
            true => Err(Error::invalid_option(
                "a variable in a hint cannot have `*/` in it, which would end the hint",
            )),
            false => Ok(format!("/*+{filled}*/")),
        }
    }

    fn fill_within(&self, text: &str, place: Place) -> Result<String> {
        let mut filled = String::with_capacity(text.len());
        let mut rest = text;
        while let Some(start) = rest.find(OPENING) {
            filled.push_str(&rest[..start]);
            let Some((name, after)) = variable_at(&rest[start..]) else {
                filled.push_str(OPENING);
                rest = &rest[start + OPENING.len()..];
                continue;
            };
            let is_literal = rest[..start].ends_with('$');
            let written = &rest[start..rest.len() - after.len()];
            if self.values.contains_key(name) {
                self.met.lock().insert(name.to_owned());
            }
            match (self.values.get(name), place) {
                (None, _) if is_literal => filled.push_str(written),
                (None, _) => filled.push_str(self.unfilled(name, written)),
                (Some(_), _) if is_literal => filled.extend(["{", name, "}"]),
                (Some(_), Place::Escaped) => {
                    return Err(Error::unsupported("a variable in a string with `U&`"));
                }
                (Some(value), Place::Quoted(quote)) => {
                    filled.push_str(&value.replace(quote, &format!("{quote}{quote}")))
                }
                (Some(value), Place::Text) => filled.push_str(value),
            }
            rest = after;
        }
        filled.push_str(rest);
        if filled.matches(ENVIRONMENT).count() > text.matches(ENVIRONMENT).count() {
            return Err(Error::invalid_option(format!(
                "a variable cannot bring `{ENVIRONMENT}` into a script"
            ))
            .help("write that in the script itself"));
        }
        Ok(filled)
    }

    /// A variable without a value stays as it is `written`, and is warned of once.
    fn unfilled<'a>(&self, name: &str, written: &'a str) -> &'a str {
        if self.met.lock().insert(name.to_owned()) {
            warn(format!("`{written}` stays as it is written, since no --var gives `{name}` a value"));
        }
        written
    }

    /// The value of a variable that stands outside quotes.
    fn bare_value(&self, name: &str) -> Result<&str> {
        self.met.lock().insert(name.to_owned());
        let value = self.values.get(name).ok_or_else(|| {
            Error::invalid_option(format!("the variable `{name}` has no value"))
                .help(format!("give it one with --var {name}=VALUE"))
                .suggest(name, self.values.keys())
        })?;
        if is_plain_name(value) || is_number(value) {
            return Ok(value);
        }
        Err(Error::invalid_option(format!(
            "`${{{name}}}` is outside quotes, and its value is no number or plain name"
        ))
        .help(format!("write '${{{name}}}' for a string, or `${{{name}}}` for a name")))
    }
}

/// Warns if a string of `sql` has a `${env:`, and is not the value of an option.
pub(crate) fn warn_of_literal_environment(mut sql: &str) {
    if !sql.contains(ENVIRONMENT) {
        return;
    }
    // The pieces so far, with one for each string.
    let mut pieces: Vec<&str> = Vec::new();
    while !sql.is_empty() {
        let (piece, is_significant) = next_piece(sql);
        sql = &sql[piece.len()..];
        let is_string = |piece: &str| piece.starts_with('\'');
        // A doubled quote parts one string into two pieces.
        pieces.pop_if(|last| is_string(last) && is_string(piece));
        let is_option = match &pieces[..] {
            [.., key, "="] if is_string(key) => true,
            [first, ..] => first.eq_ignore_ascii_case("SET"),
            [] => false,
        };
        if is_string(piece) && !is_option && piece.contains(ENVIRONMENT) {
            return warn(format!(
                "`{ENVIRONMENT}..}}` is replaced only in options, and stays as it is written in a string of SQL. Write `${{name}}` \
                 there, and give it a value with --var"
            ));
        }
        pieces.extend(is_significant.then_some(piece));
    }
}

/// The name of the variable that `text` starts with, and what follows it.
fn variable_at(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix(OPENING)?;
    let (name, after) = inner.split_at(inner.find(|c: char| !c.is_alphanumeric() && c != '_')?);
    Some((name, after.strip_prefix('}')?)).filter(|_| is_plain_name(name))
}

fn is_plain_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

fn is_number(text: &str) -> bool {
    let starts_with_digit = text.strip_prefix('-').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit());
    starts_with_digit && text.parse::<f64>().is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tamias_runtime::internal::warnings::collect;

    use super::*;
    use crate::split_script;

    fn fill(script: &str, value: &str) -> Result<String, String> {
        let variables = Variables::new([("v".to_owned(), value.to_owned())]).unwrap();
        variables.fill_script(script).map_err(|error| error.message().to_owned())
    }

    #[test]
    fn a_value_is_text_within_quotes_and_one_word_outside() {
        assert_eq!(fill("'a${v}' `${v}` -- ${v}", "it's `x`").unwrap(), "'ait''s `x`' `it's ``x``` -- ${v}");
        assert_eq!(fill("t_${v} /*+ OPTIONS('p'='${v}') */", "eu").unwrap(), "t_eu /*+ OPTIONS('p'='eu') */");
        assert_eq!(fill("1-${v}", "-2.5e3").unwrap(), "1- -2.5e3");
        assert_eq!(fill("'$${v} ${w} $${w} ${1} ${env:V}'", "x").unwrap(), "'${v} ${w} $${w} ${1} ${env:V}'");
        for value in ["1 OR TRUE", "a.b", "", "2026-01-01", "1x", "--", "'a'"] {
            assert!(fill("${v}", value).unwrap_err().contains("no number or plain name"), "{value}");
        }
        assert_eq!(fill("${w}", "1").unwrap_err(), "the variable `w` has no value");
        assert!(fill("/*+ OPTIONS('p'='${v}') */", "*/").unwrap_err().contains("end the hint"));
        assert!(fill("'${v}{env:KEY}'", "$").unwrap_err().contains("cannot bring"));
        assert!(fill("U&'a''${v}'", "b").unwrap_err().contains("U&"));
    }

    #[test]
    fn the_environment_in_a_string_is_warned_of_unless_that_is_an_option() {
        let warns = |sql| !collect(|| warn_of_literal_environment(sql)).1.is_empty();
        assert!(warns("INSERT INTO t PARTITION (dt = '${env:DT}') SELECT 1"));
        assert!(warns("SELECT 'it''s ${env:DT}'"));
        assert!(!warns("CREATE TABLE t (a INT) WITH ('path' = 'it''s/${env:DT}')"));
        assert!(!warns("SET job.name = '${env:DT}'"));
        assert!(!warns("SELECT * FROM t /*+ OPTIONS('path' = '${env:DT}') */ -- '${env:DT}'"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_value_changes_the_shape_of_a_script(script in r"([a'`;$&{} \n*/+-]|\$\{v\}|/\*\+){0,24}", value in r"[a1'`;$*/\n -]{0,4}") {
            if let (Ok(filled), Ok(plain)) = (fill(&script, &value), fill(&script, "a")) {
                prop_assert_eq!(split_script(&filled).len(), split_script(&plain).len());
            }
        }
    }
}
