//! Functions of Java's regular expressions.
//!
//! A pattern is [translated](translate()) and runs in linear time, unless it needs backtracking: for a
//! look-around, a back-reference or a possessive quantifier. Then the steps for each value are limited, and one
//! that needs more fails the job rather than hanging it.

mod backtrack;
mod memo;
mod program;
mod similar;
mod translate;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use tamias_runtime::connector::CancelToken;
use tamias_runtime::{Error, ErrorKind, Result};

use self::backtrack::{Limit, MAX_CHOICES, MAX_STEPS, Matcher};
use self::program::Program;
use super::like::pattern_test;
use super::registry::Registry;
use super::search::position_of;
use crate::expr::kernel::{Compiled, Items, Pattern};
use tamias_runtime::internal::CancelTokenExt;
pub(super) use translate::LINE_ENDS;
use translate::{Fault, translate};

pub(super) fn register(functions: &mut Registry) {
    functions
        .generic("SIMILAR TO(text STRING, pattern STRING, [escape STRING]) -> BOOLEAN", pattern_test::<similar::Similar>)
        .operator("text [NOT] SIMILAR TO pattern [ESCAPE character]")
        .doc("Whether all of `text` matches a SQL regular expression: LIKE's `%` and `_`, with `|`, `*`, `+`, `?`, `{m,n}`, groups and `[..]`.")
        .example("'AB-12' SIMILAR TO '[A-Z]{2}-%'", "TRUE");
    functions
        .scalar("REGEXP(text STRING, pattern STRING) -> BOOLEAN", |text: &str, pattern: Compiled<JavaRegex>| {
            Ok(!pattern.source.is_empty() && pattern.find(text, 0, 0)?.is_some())
        })
        .doc("Whether the pattern matches anywhere. As in Flink, an empty or malformed pattern gives FALSE, and a malformed one gives NULL in the functions below.")
        .example(r"REGEXP('order 42', '\d+')", "TRUE");
    functions
        .scalar("REGEXP_EXTRACT(text STRING, pattern STRING, group INT = 0) -> STRING NULL", extract)
        .doc("A group of the first match, where 0 is all of it, or NULL.")
        .example(r"REGEXP_EXTRACT('id=42', '(\w+)=(\d+)', 2)", "42");
    functions
        .scalar("REGEXP_SUBSTR(text STRING, pattern STRING) -> STRING NULL", first_match)
        .doc("The first match, or NULL.")
        .example(r"REGEXP_SUBSTR('a1b22', '\d+')", "1");
    functions
        .scalar(
            "REGEXP_EXTRACT_ALL(text STRING, pattern STRING, group BIGINT = 1) -> ARRAY<STRING> NULL",
            extract_all,
        )
        .doc("A group of every match, or NULL if the pattern has no such group.")
        .example(r"REGEXP_EXTRACT_ALL('a=1 b=2', '(\w)=\d')", "[a, b]");
    functions
        .text("REGEXP_REPLACE(text STRING, pattern STRING, replacement STRING) -> STRING", replace)
        .doc("With every match replaced. As in Flink, the replacement is plain text: `$1` is not a group.")
        .example(r"REGEXP_REPLACE('a  b c', '\s+', '_')", "a_b_c");
    functions
        .scalar(
            "REGEXP_COUNT(text STRING, pattern STRING) -> INT NULL",
            |text: &str, pattern: Compiled<JavaRegex>| {
                let mut count = 0;
                Ok(pattern.for_each(text, 0, |_, _| count += 1)?.map(|()| count))
            },
        )
        .doc("The number of matches.")
        .example("REGEXP_COUNT('banana', 'an')", "2");
    functions
        .scalar(
            "REGEXP_INSTR(text STRING, pattern STRING) -> INT NULL",
            |text: &str, pattern: Compiled<JavaRegex>| {
                let found = pattern.find(text, 0, 0)?;
                Ok(pattern
                    .engine
                    .as_ref()
                    .map(|_| found.map_or(0, |(whole, _)| position_of(text, whole.start))))
            },
        )
        .doc("Where the first match starts, or 0.")
        .example(r"REGEXP_INSTR('ab3', '\d')", "3");
}

fn extract(text: &str, pattern: Compiled<JavaRegex>, group: i32) -> Result<Option<&str>> {
    let Ok(group) = usize::try_from(group) else { return Ok(None) };
    let find = || pattern.find(text, 0, group);
    let found = if group == 0 { find()? } else { memo::remembered((pattern.number, group), text, find)? };
    Ok(found.and_then(|(_, group)| Some(&text[group?])))
}

fn first_match(text: &str, pattern: Compiled<JavaRegex>) -> Result<Option<&str>> {
    extract(text, pattern, 0)
}

type Groups<'a> = Items<Vec<Option<&'a str>>>;

fn extract_all(text: &str, pattern: Compiled<JavaRegex>, group: i64) -> Result<Option<Groups<'_>>> {
    let Some(group) = usize::try_from(group).ok().filter(|group| *group < pattern.groups()) else {
        return Ok(None);
    };
    let mut found = Vec::new();
    Ok(pattern
        .for_each(text, group, |_, group| found.push(group.map(|group| &text[group])))?
        .map(|()| Items(found)))
}

fn replace(
    out: &mut String,
    text: &str,
    pattern: Compiled<JavaRegex>,
    replacement: &str,
) -> Result<Option<()>> {
    let mut done = 0;
    let outcome = pattern.for_each(text, 0, |whole, _| {
        out.extend([&text[done..whole.start], replacement]);
        done = whole.end;
    })?;
    out.push_str(&text[done..]);
    Ok(outcome)
}

/// The bytes of a whole match, and of the group that was asked for if it took part.
type Found = (Range<usize>, Option<Range<usize>>);

pub(super) struct JavaRegex {
    source: String,
    /// No other pattern of the process has it.
    number: u64,
    /// `None` if Java would reject the pattern.
    engine: Option<Engine>,
    /// Java's `$` also matches before a final line break, and its `(?m)^` not after one, which takes a
    /// look-ahead. So such a pattern is compiled a second time, for the few texts that end in a line break.
    before_line_break: Option<OnceCell<Result<Option<Engine>>>>,
}

enum Engine {
    Linear(regex::Regex, RefCell<regex::CaptureLocations>),
    Backtracking(Program),
}

impl Pattern for JavaRegex {
    fn compile(source: &str) -> Result<Self> {
        static COMPILED: AtomicU64 = AtomicU64::new(0);
        let number = COMPILED.fetch_add(1, Ordering::Relaxed);
        let before_line_break = (source.contains(['$', '^']) || source.contains(r"\Z")).then(OnceCell::new);
        Ok(Self { source: source.to_owned(), number, engine: Engine::new(source, false)?, before_line_break })
    }
}

impl Engine {
    fn new(source: &str, allows_final_line_break: bool) -> Result<Option<Self>> {
        let unsupported = |what: &dyn std::fmt::Display| {
            Error::unsupported(format!("{what}, in the regular expression '{source}'"))
        };
        let refuse = |fault| match fault {
            Fault::Malformed => Ok(None),
            Fault::Unsupported(what) => Err(unsupported(&what)),
        };
        let translation = match translate(source, allows_final_line_break) {
            Ok(translation) => translation,
            Err(fault) => return refuse(fault),
        };
        if translation.backtracks {
            return Program::new(&translation.text).map(Self::Backtracking).map(Some).or_else(refuse);
        }
        match regex::Regex::new(&translation.text) {
            Ok(regex) => Ok(Some(Self::Linear(regex.clone(), RefCell::new(regex.capture_locations())))),
            Err(regex::Error::Syntax(_)) => Ok(None),
            Err(_) => Err(unsupported(&"a size past the limit")),
        }
    }
}

impl JavaRegex {
    /// The number of groups, with the whole match.
    fn groups(&self) -> usize {
        match &self.engine {
            Some(Engine::Linear(regex, _)) => regex.captures_len(),
            Some(Engine::Backtracking(program)) => program.groups,
            None => 0,
        }
    }

    /// The first match at or after byte `start`. A malformed pattern has none.
    pub(super) fn find(&self, text: &str, start: usize, group: usize) -> Result<Option<Found>> {
        self.find_with(&mut None, text, start, group)
    }

    /// `matcher` is kept from one search in `text` to the next, so that they share its limit.
    #[inline]
    fn find_with<'a>(
        &'a self,
        matcher: &mut Option<Matcher<'a>>,
        text: &'a str,
        start: usize,
        group: usize,
    ) -> Result<Option<Found>> {
        /// From this length on, even the linear engine may take a while over a batch.
        const LONG: usize = 1024;
        if text.len() >= LONG {
            CancelToken::check_thread()?;
        }
        let engine = match &self.before_line_break {
            Some(exact) if text.is_empty() || text.ends_with(LINE_ENDS) => {
                exact.get_or_init(|| Engine::new(&self.source, true)).as_ref().map_err(Clone::clone)?
            }
            _ => &self.engine,
        };
        Ok(match engine {
            None => None,
            Some(Engine::Linear(regex, _)) if group == 0 => {
                regex.find_at(text, start).map(|found| (found.range(), Some(found.range())))
            }
            Some(Engine::Linear(regex, groups)) => {
                let mut groups = groups.borrow_mut();
                let whole = regex.captures_read_at(&mut groups, text, start);
                let group =
                    Some(group).filter(|group| *group < groups.len()).and_then(|group| groups.get(group));
                whole.map(|whole| (whole.range(), group.map(|(start, end)| start..end)))
            }
            Some(Engine::Backtracking(program)) => {
                CancelToken::check_thread()?;
                let matcher = matcher.get_or_insert_with(|| Matcher::new(program, text));
                matcher.find(start).map_err(|limit| self.past(&limit))?;
                matcher.group(0).map(|whole| (whole, matcher.group(group)))
            }
        })
    }

    #[cold]
    fn past(&self, limit: &Limit) -> Error {
        let limit = match limit {
            Limit::Steps => format!("{MAX_STEPS} backtracking steps"),
            Limit::Choices => format!("{MAX_CHOICES} places to backtrack to"),
        };
        Error::new(
            ErrorKind::LimitExceeded,
            format!("the regular expression '{}' is past the limit of {limit} for one value", self.source),
        )
        .help("without look-arounds, back-references and possessive quantifiers, a pattern needs none")
    }

    /// Visits each match, or returns `None` if the pattern is malformed. As in Java, an empty match may
    /// follow directly on another that is not empty.
    pub(super) fn for_each(
        &self,
        text: &str,
        group: usize,
        mut visit: impl FnMut(Range<usize>, Option<Range<usize>>),
    ) -> Result<Option<()>> {
        let mut start = 0;
        let mut matcher = None;
        while start <= text.len()
            && let Some((whole, group)) = self.find_with(&mut matcher, text, start, group)?
        {
            start = whole.end
                + if whole.is_empty() {
                    text[whole.end..].chars().next().map_or(1, char::len_utf8)
                } else {
                    0
                };
            visit(whole, group);
        }
        Ok(self.engine.as_ref().map(drop))
    }

    /// The first place where the pattern matches something, as Java's `split` sees it.
    pub(super) fn split_once<'a>(&self, text: &'a str) -> Result<Option<(&'a str, &'a str)>> {
        if self.engine.is_none() {
            return Err(Error::bad_data(format!("'{}' is not a regular expression", self.source)));
        }
        let mut found = self.find(text, 0, 0)?;
        if let (Some((Range { end: 0, .. }, _)), Some(first)) = (&found, text.chars().next()) {
            found = self.find(text, first.len_utf8(), 0)?;
        }
        Ok(found
            .filter(|(whole, _)| whole.end > 0)
            .map(|(whole, _)| (&text[..whole.start], &text[whole.end..])))
    }
}
