//! What jobs have to say, on standard error.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use tamias_table_api::Error;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::screen::{self, Stream, WholeLines};
use crate::text::printable;

static HIDES_QUERY_JOBS: AtomicBool = AtomicBool::new(false);

pub(crate) fn start() {
    tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_max_level(Level::INFO)
        .with_writer(|| WholeLines::new(Stream::Error))
        .event_format(PlainFormat)
        .init();
}

/// Leaves unsaid that a job with a query's default name starts or ends, for a user who sees that anyway.
pub(crate) fn hide_query_jobs() {
    HIDES_QUERY_JOBS.store(true, Ordering::Relaxed);
}

pub(crate) fn report(error: &Error) {
    say(&error.to_string());
}

pub(crate) fn say(text: &str) {
    // With standard error closed, the exit status is all that is left to say.
    let _ = screen::write(Stream::Error, (printable(text, true) + "\n").as_bytes());
}

/// The format of a log event: one line, without a time or a source.
struct PlainFormat;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for PlainFormat
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        // The S3 client tells of each retry. A request that fails in the end is reported by its job.
        if event.metadata().target().starts_with("object_store") {
            return Ok(());
        }
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let level = if *event.metadata().level() <= Level::WARN { "warning: " } else { "" };
        if level.is_empty()
            && HIDES_QUERY_JOBS.load(Ordering::Relaxed)
            && message.starts_with("job `collect` ")
        {
            return Ok(());
        }
        writeln!(out, "{level}{}", printable(&message, false))
    }
}
