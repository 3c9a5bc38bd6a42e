//! Reading a table's options so that none goes unnoticed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use itertools::Itertools;

use super::{ConfigOption, Options};
use crate::error::are_opposites;
use crate::{Error, Result};

/// A view of a table's options that remembers which keys were asked for.
///
/// A connector reads every option that it knows, whether or not it needs the value this time; whatever
/// is left over is then refused by [`reject_unread`](Self::reject_unread).
#[derive(Debug, Clone)]
pub struct OptionReader<'a> {
    options: &'a Options,
    prefix: String,
    asked: Rc<RefCell<BTreeSet<String>>>,
}

impl<'a> OptionReader<'a> {
    /// A reader that has been asked for nothing yet.
    pub fn new(options: &'a Options) -> Self {
        Self { options, prefix: String::new(), asked: Rc::default() }
    }

    /// A view of the options under `prefix`, such as `csv.`, which shares this reader's memory.
    #[must_use]
    pub fn scoped(&self, prefix: &str) -> Self {
        Self { prefix: self.full_key(prefix), ..self.clone() }
    }

    /// `key` as the user writes it, for messages.
    pub fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// The option's value or default. It is an error if there is neither.
    pub fn get<T>(&self, option: &ConfigOption<T>) -> Result<T> {
        self.get_optional(option)?.ok_or_else(|| {
            let key = self.full_key(option.key);
            let asked = self.asked.borrow();
            let mut keys = self.options.iter().map(|(key, _)| key);
            match keys.find(|other| {
                !asked.contains(*other) && strsim::osa_distance(&other.to_lowercase(), &key) <= 1
            }) {
                Some(near) => option.missing(&key).help(format!("did you mean `{key}` by `{near}`?")),
                None => option.missing(&key),
            }
        })
    }

    /// The option's value or default, if there is one.
    pub fn get_optional<T>(&self, option: &ConfigOption<T>) -> Result<Option<T>> {
        option.resolve(&self.full_key(option.key), self.text(option.key))
    }

    /// The text that the user set under `key`.
    pub fn text(&self, key: &str) -> Option<&'a str> {
        let key = self.full_key(key);
        let text = self.options.text(&key);
        self.asked.borrow_mut().insert(key);
        text
    }

    /// All that the user set in this view, by keys without its prefix. The caller answers for each.
    pub fn entries(&self) -> Vec<(&'a str, &'a str)> {
        let keys = self.options.iter().filter_map(|(key, _)| key.strip_prefix(&self.prefix));
        keys.filter_map(|key| Some((key, self.text(key)?))).collect()
    }

    /// Whether `key` is set. Unlike reading it, this does not make it a known option.
    pub fn contains(&self, key: &str) -> bool {
        self.options.text(&self.full_key(key)).is_some()
    }

    /// Fails if an option is set that nobody asked for. `owner` is, say, "the `print` connector".
    pub fn reject_unread(&self, owner: &str) -> Result<()> {
        let asked = self.asked.borrow();
        match self.options.iter().find(|(key, _)| !asked.contains(*key)) {
            None => Ok(()),
            Some((key, _)) => Err(Error::invalid_option(format!("{owner} has no option `{key}`"))
                .help(match asked.iter().all(|key| key == "connector") {
                    true => "it takes no options".to_owned(),
                    false => format!("its options here are{}", in_lines(asked.iter())),
                })
                .suggest(key, asked.iter())),
        }
    }
}

/// What the built-in connectors need of an [`OptionReader`].
pub trait OptionReaderExt<'a> {
    /// The keys of this view that have been asked for, without its prefix.
    fn asked(&self) -> Vec<String>;

    /// The keys of this view that are set and have not been asked for, without its prefix.
    fn unread(&self) -> Vec<&'a str>;
}

impl<'a> OptionReaderExt<'a> for OptionReader<'a> {
    fn asked(&self) -> Vec<String> {
        self.asked
            .borrow()
            .iter()
            .filter_map(|key| key.strip_prefix(&self.prefix))
            .map(str::to_owned)
            .collect()
    }

    fn unread(&self) -> Vec<&'a str> {
        let asked = self.asked.borrow();
        let keys = self.options.iter().map(|(key, _)| key).filter(|key| !asked.contains(*key));
        keys.filter_map(|key| key.strip_prefix(&self.prefix)).collect()
    }
}

/// The one of the `known` keys that `key` is most likely a typo of. It asks for more likeness than a suggestion does, since it
/// decides whether a key that Flink lets pass is refused.
pub fn likely_meant<S: AsRef<str>>(key: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    let letters = |key: &str| key.to_lowercase().replace(['.', '-', '_', ' '], "");
    let typed = letters(key);
    let allowed = (typed.len() / 10 + 1).min(3);
    let scored = known.into_iter().filter_map(|candidate| {
        let meant = letters(candidate.as_ref());
        let distance = strsim::osa_distance(&typed, &meant);
        (distance <= allowed && !are_opposites(&typed, &meant)).then_some((distance, candidate))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

/// A list that follows a sentence: on its line if it is short, and else on indented lines of its own.
fn in_lines<'a>(keys: impl Iterator<Item = &'a String>) -> String {
    const WIDTH: usize = 90;
    let mut lines: Vec<String> = Vec::new();
    for key in keys {
        match lines.last_mut().filter(|line| line.len() + key.len() < WIDTH) {
            Some(line) => line.extend([", ", key]),
            None => lines.push(key.clone()),
        }
    }
    match &lines[..] {
        [line] => format!(" {line}"),
        _ => lines.iter().map(|line| format!("\n  {line}")).join(","),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::parse;

    const QUOTED: ConfigOption<bool> =
        ConfigOption { key: "quoted", default: Some("true"), parse: parse::boolean, doc: "Quotes." };

    #[test]
    fn an_option_that_nobody_asked_for_is_refused_with_its_near_miss() {
        let options = Options::from_iter([("csv.qouted", "false")]);
        let reader = OptionReader::new(&options);
        assert_eq!(reader.scoped("csv.").get(&QUOTED), Ok(true));
        assert_eq!(
            reader.reject_unread("the table").unwrap_err().to_string(),
            "invalid option: the table has no option `csv.qouted`\nhelp: did you mean `csv.quoted`?"
        );
    }

    #[test]
    fn a_long_list_of_options_takes_several_lines() {
        let options = Options::from_iter([("unheard-of", "1")]);
        let reader = OptionReader::new(&options);
        (0..50).for_each(|format| {
            assert_eq!(reader.scoped(&format!("format-{format}.")).get(&QUOTED), Ok(true))
        });
        let text = reader.reject_unread("the table").unwrap_err().to_string();
        assert!(text.lines().all(|line| line.len() < 100) && text.matches(".quoted").count() == 50, "{text}");
    }

    #[test]
    fn a_bad_value_is_named_with_its_full_key() {
        let options = Options::from_iter([("csv.quoted", "maybe")]);
        let error = OptionReader::new(&options).scoped("csv.").get(&QUOTED).unwrap_err();
        assert_eq!(error.message(), "`csv.quoted` is 'maybe', but must be true or false");
    }
}
