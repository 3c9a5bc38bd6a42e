//! An error as data, for a file or for another process.

use serde::{Deserialize, Serialize};

use super::{Error, ErrorKind, Span};
use crate::secrets::without_secrets;

/// The name under which each kind is stored and sent.
const KINDS: [(&str, ErrorKind); 12] = [
    ("syntax", ErrorKind::Syntax),
    ("invalid-query", ErrorKind::InvalidQuery),
    ("invalid-option", ErrorKind::InvalidOption),
    ("unsupported", ErrorKind::Unsupported),
    ("bad-data", ErrorKind::BadData),
    ("io", ErrorKind::Io),
    ("limit-exceeded", ErrorKind::LimitExceeded),
    ("checkpoint", ErrorKind::Checkpoint),
    ("output-closed", ErrorKind::OutputClosed),
    ("cancelled", ErrorKind::Cancelled),
    ("remote", ErrorKind::Remote),
    ("internal", ErrorKind::Internal),
];

/// All that an [`Error`] says, without its secrets and without the SQL that it quotes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorReport {
    kind: String,
    message: String,
    /// The line and column of its first character, and those after its last.
    span: Option<[(usize, usize); 2]>,
    context: Vec<String>,
    help: Option<String>,
}

impl ErrorReport {
    /// The same, with each of its texts as `change` makes it.
    #[must_use]
    pub fn map_texts(self, change: impl Fn(&str) -> String) -> Self {
        let context = self.context.iter().map(|line| change(line)).collect();
        Self { message: change(&self.message), context, help: self.help.as_deref().map(&change), ..self }
    }

    /// The report of an error.
    pub fn of(Error(details): &Error) -> Self {
        let kind = KINDS.iter().find(|(_, kind)| *kind == details.kind).map_or("internal", |(name, _)| name);
        Self {
            kind: kind.to_owned(),
            message: without_secrets(&details.message),
            span: details.span.map(|span| [span.start, span.end]),
            context: details.context.iter().map(|line| without_secrets(line)).collect(),
            help: details.help.as_deref().map(without_secrets),
        }
    }

    /// The error again.
    pub fn into_error(self) -> Error {
        let kind =
            KINDS.iter().find(|(name, _)| *name == self.kind).map_or(ErrorKind::Internal, |(_, kind)| *kind);
        let mut error = Error::new(kind, self.message).at(self.span.map(|[start, end]| Span { start, end }));
        error.0.context = self.context;
        error.0.help = self.help;
        error
    }
}
