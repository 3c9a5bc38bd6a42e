//! What jobs have to say, on standard error.

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

pub(crate) fn start() {
    tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_max_level(Level::INFO)
        .with_writer(std::io::stderr)
        .event_format(Plain)
        .init();
}

/// The text with its control characters spelled out, so that a name or a value cannot steer the terminal.
pub(crate) fn printable(text: &str, keeps_lines: bool) -> String {
    let is_spelled = |c: char| c.is_control() && !(keeps_lines && c == '\n');
    text.chars().map(|c| if is_spelled(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// One line, without a time or a source.
struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for Plain
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let level = if *event.metadata().level() <= Level::WARN { "warning: " } else { "" };
        writeln!(out, "{level}{}", printable(&message, false))
    }
}
