//! The one error type of Tamias: what is wrong, where, and what to do next.

pub(crate) mod report;

use std::fmt::{self, Display};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;
use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use crate::secrets::{HIDDEN, secrets_in, without_secrets};

/// Stands in an excerpt for each character of a secret, so that columns still count.
const MASK: char = '\u{ffff}';

/// The result of anything in Tamias that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, ready to be shown to the user through [`Display`].
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    span: Option<Span>,
    /// The line of SQL on which `span` starts.
    excerpt: Option<String>,
    /// What was going on, innermost first.
    context: Vec<String>,
    help: Option<String>,
    missing: Option<Missing>,
}

/// What an [`Error`] says is not there, for a caller that can do without it or knows where to get it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    /// A column that SQL names.
    Column,
    /// A required option.
    Option,
}

/// Whose fault an [`Error`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text is not SQL.
    Syntax,
    /// The statement makes no sense against the catalog, or breaks a type rule.
    InvalidQuery,
    /// An option is missing, unknown or has a value that it cannot take.
    InvalidOption,
    /// Flink runs this, and Tamias does not.
    Unsupported,
    /// A record or a value cannot be read or computed.
    BadData,
    /// A file or a service failed.
    Io,
    /// A statement or a job's state is beyond a documented limit.
    LimitExceeded,
    /// A checkpoint is damaged or in use, or does not fit the job.
    Checkpoint,
    /// Whoever read the job's output went away, as `head` does.
    OutputClosed,
    /// The job was cancelled.
    Cancelled,
    /// A job failed on a Flink cluster, or that cluster did not do as it was asked.
    Remote,
    /// A bug in Tamias, or a panic in a user's function or connector.
    Internal,
}

/// A stretch of SQL text. Lines and columns count from one, in characters; `end` is exclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    /// The line and column of the first character.
    pub start: (usize, usize),
    /// The line and column after the last character.
    pub end: (usize, usize),
}

impl Error {
    /// An error of any kind. The message starts in lower case and has no full stop.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            kind,
            message,
            span: None,
            excerpt: None,
            context: Vec::new(),
            help: None,
            missing: None,
        }))
    }

    /// See [`ErrorKind::Syntax`].
    pub fn syntax(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Syntax, message)
    }

    /// See [`ErrorKind::InvalidQuery`].
    pub fn invalid_query(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidQuery, message)
    }

    /// See [`ErrorKind::InvalidOption`].
    pub fn invalid_option(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidOption, message)
    }

    /// See [`ErrorKind::Unsupported`]. The message names the feature.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// See [`ErrorKind::BadData`].
    pub fn bad_data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadData, message)
    }

    /// See [`ErrorKind::Internal`].
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// A failed `action`, such as "cannot open `a.csv`". A broken pipe is [`ErrorKind::OutputClosed`].
    pub fn io(action: impl Display, cause: &io::Error) -> Self {
        let kind =
            if cause.kind() == io::ErrorKind::BrokenPipe { ErrorKind::OutputClosed } else { ErrorKind::Io };
        let error = Self::new(kind, format!("{action}: {cause}"));
        match is_out_of_files(cause) {
            true => error
                .help("let the process have more open files, as by `ulimit -n`, or lower the parallelism"),
            false => error,
        }
    }

    /// Points at the SQL at fault, unless the error already points somewhere.
    #[must_use]
    pub fn at(mut self, span: impl Into<Option<Span>>) -> Self {
        self.0.span = self.0.span.or(span.into());
        self
    }

    /// Says what to do next.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Suggests the one of `candidates` that `misspelt` was most likely meant to be, if any is close.
    #[must_use]
    pub fn suggest<S: AsRef<str>>(self, misspelt: &str, candidates: impl IntoIterator<Item = S>) -> Self {
        match nearest(misspelt, candidates) {
            Some(name) => self.help(format!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }

    /// Adds a line that says what was going on, such as "in job `nightly`".
    #[must_use]
    pub fn context(mut self, context: impl Into<String>) -> Self {
        self.0.context.push(context.into());
        self
    }

    /// Moves the position from a statement to the `script` in which it starts at a line and column.
    #[must_use]
    pub fn in_script(mut self, script: &str, start: (usize, usize)) -> Self {
        let shift = |(line, column): (usize, usize)| {
            (line + start.0 - 1, if line == 1 { column + start.1 - 1 } else { column })
        };
        self.0.span = self.0.span.map(|span| Span { start: shift(span.start), end: shift(span.end) });
        self.0.excerpt = None;
        self.in_sql(script)
    }

    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What is wrong, without the position, context or help.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The place in the SQL, if the error has one.
    pub fn span(&self) -> Option<Span> {
        self.0.span
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, message, span, excerpt, context, help, missing: _ } = &*self.0;
        write!(f, "{kind}: {message}")?;
        if let (Some(span), Some(line)) = (span, excerpt) {
            write_excerpt(f, *span, line)?;
        }
        context.iter().try_for_each(|line| write!(f, "\n  {line}"))?;
        help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

/// The same as [`Display`], so that `fn main() -> Result<()>` ends with a readable message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Syntax => "syntax error",
            Self::InvalidQuery => "invalid query",
            Self::InvalidOption => "invalid option",
            Self::Unsupported => "not supported",
            Self::BadData => "bad data",
            Self::Io => "I/O error",
            Self::LimitExceeded => "limit exceeded",
            Self::Checkpoint => "cannot resume",
            Self::Remote => "on the Flink cluster",
            Self::OutputClosed => "output closed",
            Self::Cancelled => "cancelled",
            Self::Internal => "internal error",
        })
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

/// An [`Error`] that went through DataFusion, from inside a function say, comes back as it was.
impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        let ours = causes.find_map(|cause| match cause.downcast_ref::<io::Error>() {
            // An I/O error does not give the error that it wraps as its source.
            Some(wrapper) => wrapper.get_ref()?.downcast_ref::<Self>(),
            None => cause.downcast_ref::<Self>(),
        });
        if let Some(ours) = ours {
            return ours.clone();
        }
        match error.find_root() {
            DataFusionError::Execution(message) => Self::bad_data(message),
            DataFusionError::External(cause) => Self::bad_data(cause.to_string()),
            DataFusionError::ResourcesExhausted(message) => Self::new(ErrorKind::LimitExceeded, message),
            DataFusionError::Plan(message) => Self::invalid_query(message),
            DataFusionError::NotImplemented(message) => Self::unsupported(message),
            other => Self::internal(other.strip_backtrace()),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// `sql` with a [`MASK`] for each character of its secrets, and with its lines as they were.
fn masked(sql: &str) -> String {
    let mut secrets = secrets_in(sql).into_iter().peekable();
    let mask = |(at, c): (usize, char)| {
        while secrets.next_if(|secret| secret.end <= at).is_some() {}
        if secrets.peek().is_some_and(|secret| secret.contains(&at)) && c != '\n' { MASK } else { c }
    };
    sql.char_indices().map(mask).collect()
}

fn touches_mask(masked: &str, span: Span) -> bool {
    let is_masked_in = |(line, number): (&str, usize)| {
        line.chars()
            .zip(1..)
            .any(|(c, column)| c == MASK && (span.start..span.end).contains(&(number, column)))
    };
    masked.lines().zip(1..=span.end.0).skip(span.start.0.saturating_sub(1)).any(is_masked_in)
}

/// A part of an excerpt, in which no secret shows its length.
fn unmasked(chars: &[char]) -> String {
    let text: String = chars.iter().dedup_by(|a, b| **a == MASK && **b == MASK).collect();
    text.replace(MASK, HIDDEN)
}

/// Shows the line with carets under the span. A long line is cut to the part around the span.
fn write_excerpt(f: &mut fmt::Formatter<'_>, span: Span, line: &str) -> fmt::Result {
    const REACH: usize = 80;
    let chars: Vec<char> = line.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    let start = span.start.1.saturating_sub(1).min(chars.len());
    let end = if span.end.0 == span.start.0 { span.end.1.saturating_sub(1) } else { chars.len() };
    let end = end.clamp(start, chars.len().min(start + REACH));
    let from = start.saturating_sub(REACH);
    let to = chars.len().min(end + REACH);
    let ellipsis = |is_cut| if is_cut { "..." } else { "" };
    let before = format!("{}{}", ellipsis(from > 0), unmasked(&chars[from..start]));
    let marked = unmasked(&chars[start..end]);
    let after = format!("{}{}", unmasked(&chars[end..to]), ellipsis(to < chars.len()));
    let number = format!("{:>3}", span.start.0);
    write!(f, "\n{number} | {before}{marked}{after}")?;
    write!(
        f,
        "\n{} | {}{}",
        " ".repeat(number.len()),
        " ".repeat(before.width()),
        "^".repeat(marked.width().max(1))
    )
}

/// The candidate within a few edits of `misspelt`, ignoring case, or else one that it starts with.
fn nearest<S: AsRef<str>>(misspelt: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let misspelt = misspelt.to_lowercase();
    let allowed = (misspelt.chars().count() / 3).clamp(1, 4);
    let scored = candidates.into_iter().filter_map(|candidate| {
        let lower = candidate.as_ref().to_lowercase();
        let distance = strsim::osa_distance(&misspelt, &lower);
        let is_stem = lower.len().min(misspelt.len()) >= 4
            && (misspelt.starts_with(&lower) || lower.starts_with(&misspelt));
        let is_near = distance <= allowed && distance < misspelt.chars().count();
        ((is_near || is_stem) && !are_opposites(&misspelt, &lower)).then_some((distance, candidate))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

/// Such names differ by few letters, but one is no mistake for the other.
pub(crate) fn are_opposites(one: &str, other: &str) -> bool {
    const OPPOSITES: [[&str; 2]; 5] = [
        ["attach", "detach"],
        ["enable", "disable"],
        ["include", "exclude"],
        ["encode", "decode"],
        ["min", "max"],
    ];
    let has_only = |name: &str, word: &str, opposite: &str| name.contains(word) && !name.contains(opposite);
    OPPOSITES.iter().any(|[a, b]| {
        (has_only(one, a, b) && has_only(other, b, a)) || (has_only(one, b, a) && has_only(other, a, b))
    })
}

/// What the other crates of Tamias need of an [`Error`].
pub trait ErrorExt {
    /// The error for a thread that the system has not started.
    fn no_thread(cause: io::Error) -> Self;

    /// As [`help`](Error::help), unless it says that already.
    #[must_use]
    fn or_help(self, help: impl Into<String>) -> Self;

    /// What it says to do, if anything.
    fn help_text(&self) -> Option<&str>;

    /// Notes that the error is about something that is not there.
    #[must_use]
    fn about_missing(self, missing: Missing) -> Self;

    /// What [`about_missing`](Self::about_missing) has noted.
    fn missing(&self) -> Option<Missing>;

    /// Quotes the line of `sql` that the error points at, without its secrets.
    #[must_use]
    fn in_sql(self, sql: &str) -> Self;

    /// Drops the position, for an error in SQL other than the statement at hand, such as a view's.
    #[must_use]
    fn without_position(self) -> Self;

    /// The same error, as one of another kind.
    #[must_use]
    fn with_kind(self, kind: ErrorKind) -> Self;

    /// Replaces `secret` by `stand_in` in all that the error says.
    #[must_use]
    fn hiding(self, secret: &str, stand_in: &str) -> Self;
}

impl ErrorExt for Error {
    fn no_thread(cause: io::Error) -> Self {
        Self::io("cannot start a thread", &cause)
    }

    fn about_missing(mut self, missing: Missing) -> Self {
        self.0.missing = Some(missing);
        self
    }

    fn missing(&self) -> Option<Missing> {
        self.0.missing
    }

    fn help_text(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    fn or_help(mut self, help: impl Into<String>) -> Self {
        self.0.help.get_or_insert_with(|| help.into());
        self
    }

    fn in_sql(mut self, sql: &str) -> Self {
        if let (Some(span), None) = (self.0.span, &self.0.excerpt) {
            let masked = masked(sql);
            self.0.excerpt = masked.lines().nth(span.start.0.saturating_sub(1)).map(str::to_owned);
            // A syntax error quotes the token that it has found.
            if let Some((expected, found)) = self.0.message.split_once(" found ")
                && self.0.kind == ErrorKind::Syntax
                && !found.starts_with("the end")
            {
                let found =
                    if touches_mask(&masked, span) { HIDDEN.to_owned() } else { without_secrets(found) };
                self.0.message = format!("{expected} found {found}");
            }
        }
        self
    }

    fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    fn without_position(mut self) -> Self {
        self.0.span = None;
        self.0.excerpt = None;
        self
    }

    fn hiding(mut self, secret: &str, stand_in: &str) -> Self {
        let Details { message, context, help, .. } = &mut *self.0;
        for text in std::iter::once(message).chain(context).chain(help) {
            *text = text.replace(secret, stand_in);
        }
        self
    }
}

/// Runs code that may be a user's own.
pub(crate) fn catching_panics<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::internal(format!("a task panicked: {}", text.unwrap_or("no message"))))
    })
}

/// Whether `cause` is `EMFILE`, for which Rust has no stable kind.
pub(crate) fn is_out_of_files(cause: &io::Error) -> bool {
    cfg!(unix) && cause.raw_os_error() == Some(24)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opposite_is_not_suggested() {
        assert_eq!(nearest("csv.enable-quote-character", ["csv.disable-quote-character"]), None);
        assert_eq!(nearest("lookup.min-retries", ["lookup.max-retries"]), None);
        assert_eq!(nearest("lookup.mix-retries", ["lookup.max-retries"]), Some("lookup.max-retries"));
    }

    #[test]
    fn carets_line_up_under_wide_characters() {
        let error = Error::invalid_query("no column `nme`")
            .at(Span { start: (2, 12), end: (2, 15) })
            .suggest("nme", ["id", "name"])
            .in_sql("-- first\nSELECT 城市, nme FROM t");
        let lines = [
            "invalid query: no column `nme`",
            "  2 | SELECT 城市, nme FROM t",
            "    |              ^^^",
            "help: did you mean `name`?",
        ];
        assert_eq!(error.to_string(), lines.join("\n"));
    }

    #[test]
    fn a_position_moves_with_its_statement_into_the_script() {
        let error = Error::syntax("oops").at(Span { start: (1, 8), end: (1, 9) }).in_sql("SELECT ?");
        let error = error.in_script("\nUSE a; SELECT ?", (2, 8));
        assert_eq!(error.to_string(), "syntax error: oops\n  2 | USE a; SELECT ?\n    |               ^");
    }

    #[test]
    fn a_secret_shows_neither_in_the_excerpt_nor_as_the_token_that_was_found() {
        let sql = "WITH ('password' 'hunter2-and-more', x)";
        let error = |message, start, end| {
            Error::syntax(message).at(Span { start: (1, start), end: (1, end) }).in_sql(sql).to_string()
        };
        let lines = [
            "syntax error: expected `=`, but found ******",
            "  1 | WITH ('password' '******', x)",
            "    |                  ^^^^^^^^",
        ];
        assert_eq!(error("expected `=`, but found `'hunter2-and-more'`", 18, 36), lines.join("\n"));
        let lines = [
            "syntax error: expected text, but found `x`",
            "  1 | WITH ('password' '******', x)",
            "    |                            ^",
        ];
        assert_eq!(error("expected text, but found `x`", 38, 39), lines.join("\n"));
    }

    #[test]
    fn nothing_is_suggested_when_nothing_is_close() {
        assert_eq!(nearest("price", ["id", "name"]), None);
        assert_eq!(nearest("x", ["y"]), None);
        assert_eq!(nearest("UPPERCASE", ["LOWER", "UPPER"]), Some("UPPER"));
    }

    #[test]
    fn an_error_survives_a_trip_through_datafusion() {
        let error = Error::bad_data("not a number").help("use TRY_CAST");
        assert_eq!(Error::from(DataFusionError::from(error.clone()).context("evaluating")), error);
    }
}
