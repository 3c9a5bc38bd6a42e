//! The options of Java and Python functions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tamias_runtime::options::{AnyOption, ConfigOption, local_path, parse};

/// Every option in this module.
pub(super) const OPTIONS: &[&dyn AnyOption] = &[
    &FLINK_HOME,
    &JARS,
    &JOB_PARAMETERS,
    &TIMEOUT,
    &PYTHON_FILES,
    &PYTHON_PATH,
    &PYTHON_EXECUTABLE,
    &PYTHON_CLIENT_EXECUTABLE,
];

pub(crate) const FLINK_HOME: ConfigOption<PathBuf> = ConfigOption {
    key: "tamias.flink-home",
    default: None,
    parse: |text| local_path(text).map_err(|_| "a local folder".to_owned()),
    doc: "The Flink distribution that runs Java functions and submits to a cluster, in place of the variable `FLINK_HOME`.",
};

pub(crate) const JARS: ConfigOption<Vec<String>> = ConfigOption {
    key: "pipeline.jars",
    default: None,
    parse: |text| {
        let (text, separator) = enclosed(text, '[', ']').map_or((text, ';'), |list| (list, ','));
        Ok(split(text, separator).into_iter().filter(|jar| !jar.is_empty()).map(unquoted).collect())
    },
    doc: "The jars of [Java functions](java-functions.md), and any others that go to a Flink cluster, with `;` between them.",
};

/// What functions are given when they open.
pub const JOB_PARAMETERS: ConfigOption<BTreeMap<String, String>> = ConfigOption {
    key: "pipeline.global-job-parameters",
    default: None,
    parse: parameters,
    doc: "What `getJobParameter` gives a Java or Python function: `key:value,other:value`. A value that has a comma is quoted.",
};

pub(crate) const TIMEOUT: ConfigOption<Duration> = ConfigOption {
    key: "tamias.functions.timeout",
    default: Some("3 min"),
    parse: |text| parse::duration_or_disabled(text).map(|timeout| timeout.unwrap_or(Duration::MAX)),
    doc: "How long one call of a Java or Python function may take before its process is killed. Zero is for ever.",
};

pub(crate) const PYTHON_FILES: ConfigOption<String> = ConfigOption {
    key: "python.files",
    default: None,
    parse: parse::string,
    doc: "The files, folders and archives of [Python functions](python-functions.md), with `,` between them.",
};

pub(crate) const PYTHON_PATH: ConfigOption<String> = ConfigOption {
    key: "python.pythonpath",
    default: None,
    parse: parse::string,
    doc: "More folders in which Python looks for modules, with `:` between them.",
};

/// The Python that runs functions in other processes.
pub const PYTHON_EXECUTABLE: ConfigOption<String> = ConfigOption {
    key: "python.executable",
    default: None,
    parse: parse::string,
    doc: "The Python that runs functions. It needs PyFlink. By default it is `python.client.executable`, or else `python3`.",
};

/// That Python, if [`PYTHON_EXECUTABLE`] is not set.
pub const PYTHON_CLIENT_EXECUTABLE: ConfigOption<String> = ConfigOption {
    key: "python.client.executable",
    default: None,
    parse: parse::string,
    doc: "The Python with which Flink plans a job for a cluster.",
};

/// A map in either of Flink's spellings: `a:1,b:2`, or YAML's `{a: 1, b: 2}`.
fn parameters(text: &str) -> Result<BTreeMap<String, String>, String> {
    let entry = |entry: &str| {
        // An entry may be quoted as a whole, or in its parts.
        let entry = unquoted(entry);
        let key = split(&entry, ':')[0];
        let value = entry.trim_start()[key.len()..].trim_start().strip_prefix(':');
        let value = value.ok_or_else(|| "pairs such as `key:value,other:value`".to_owned())?;
        Ok((unquoted(key), unquoted(value.trim())))
    };
    split(enclosed(text, '{', '}').unwrap_or(text), ',')
        .into_iter()
        .filter(|entry| !entry.is_empty())
        .map(entry)
        .collect()
}

fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    text.trim().strip_prefix(open)?.strip_suffix(close)
}

/// The trimmed pieces between the separators that are outside quotes. A quote only opens at the start of a key or a value.
fn split(text: &str, separator: char) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut quote = None;
    let mut may_open = true;
    for (at, char) in text.char_indices() {
        match quote {
            // A doubled quote opens again at once.
            Some(open) if char == open => (quote, may_open) = (None, true),
            Some(_) => {}
            None if char == separator => {
                pieces.push(text[start..at].trim());
                start = at + 1;
                may_open = true;
            }
            None if may_open && matches!(char, '\'' | '"') => quote = Some(char),
            None => may_open = char == ':' || (may_open && char.is_whitespace()),
        }
    }
    pieces.push(text[start..].trim());
    pieces
}

/// `text` without its quotes, if it is all one quotation.
fn unquoted(text: &str) -> String {
    for quote in ["'", "\""] {
        let doubled = quote.repeat(2);
        let inner = text.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote));
        if let Some(inner) = inner.filter(|inner| !inner.replace(&doubled, "").contains(quote)) {
            return inner.replace(&doubled, quote);
        }
    }
    text.to_owned()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn job_parameters_are_read_in_each_of_flinks_spellings() {
        let read =
            |text| parameters(text).unwrap().iter().map(|(key, value)| format!("{key}={value}")).join("|");
        assert_eq!(read("a:1, b : x y"), "a=1|b=x y");
        assert_eq!(read("{a: 1, url: 'http://h:80/a,b'}"), "a=1|url=http://h:80/a,b");
        assert_eq!(read("'a:\"1,2\"',b:it's,'c':'d''e'"), "a=1,2|b=it's|c=d'e");
        assert_eq!(read(""), "");
        assert!(parameters("a").is_err());
    }

    #[test]
    fn jars_are_a_list_in_each_of_flinks_spellings() {
        for text in ["file:///a.jar; /b c.jar;", "[file:///a.jar, '/b c.jar']"] {
            assert_eq!((JARS.parse)(text).unwrap(), ["file:///a.jar", "/b c.jar"]);
        }
    }

    #[test]
    fn random_parameters_are_read_or_refused() {
        let mut random = StdRng::seed_from_u64(20);
        let pieces = ["'", "\"", ":", ",", " ", "é", "a", "{", "}"];
        for _ in 0..20_000 {
            let text: String =
                (0..random.random_range(0..10)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            if let Ok(read) = parameters(&text) {
                assert!(read.len() <= text.matches(':').count(), "{text}");
            }
        }
    }
}
