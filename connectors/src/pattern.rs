//! Options that are regular expressions.

use std::sync::Arc;

use fancy_regex::Regex;
use tamias_runtime::{Error, Result};

/// A regular expression that must match a whole name, as with Java's `matches`.
#[derive(Debug, Clone)]
pub(crate) struct WholeMatch(Arc<Regex>);

impl WholeMatch {
    /// Parses an option; the error says what was expected.
    pub(crate) fn new(pattern: &str) -> Result<Self, String> {
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
        whole.map(|regex| Self(regex.into())).map_err(|cause| format!("a regular expression ({cause})"))
    }

    pub(crate) fn matches(&self, name: &str) -> Result<bool> {
        self.0.is_match(name).map_err(|cause| {
            Error::invalid_option(format!("cannot match `{name}` against '{}': {cause}", self.0.as_str()))
        })
    }
}
