//! What jobs have to say, on standard error.

use std::fmt;
use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::{FixedOffset, SecondsFormat, Utc};
use parking_lot::Mutex;
use serde_json::json;
use tamias_table_api::internal::{LogOptions, TableConfigExt};
use tamias_table_api::time::TimeZone;
use tamias_table_api::{Error, TableConfig};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::screen::{self, Stream, WholeLines};
use crate::text::printable;

static HIDES_QUERY_JOBS: AtomicBool = AtomicBool::new(false);

/// There are none while the options are wrong or unfilled, and lines are plain text then.
static OPTIONS: Mutex<Option<LogOptions>> = Mutex::new(None);

/// `defined` are the options of the command line, which hold until there is a session to [`follow`].
pub(crate) fn start(defined: &[(String, String)]) {
    *OPTIONS.lock() = LogOptions::read(&defined.iter().cloned().collect()).ok();
    tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_max_level(Level::INFO)
        .with_writer(|| WholeLines::new(Stream::Error))
        .event_format(LineFormat { has_times: !std::io::stderr().is_terminal() })
        .init();
}

/// Logs as a session's options now say.
pub(crate) fn follow(config: &TableConfig) {
    *OPTIONS.lock() = config.log().ok();
}

/// Leaves unsaid that a job with a query's default name starts or ends, for a user who sees that anyway.
pub(crate) fn hide_query_jobs() {
    HIDES_QUERY_JOBS.store(true, Ordering::Relaxed);
}

pub(crate) fn report(error: &Error) {
    let json = OPTIONS.lock().filter(|options| options.is_json);
    say(&json
        .map_or_else(|| error.to_string(), |options| json_line(options.zone, "error", &error.to_string())));
}

pub(crate) fn say(text: &str) {
    // With standard error closed, the exit status is all that is left to say.
    let _ = screen::write(Stream::Error, (printable(text, true) + "\n").as_bytes());
}

/// The format of a log event: one line, without its source.
struct LineFormat {
    has_times: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for LineFormat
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
        let level = *event.metadata().level();
        let is_hidden = level > Level::WARN
            && HIDES_QUERY_JOBS.load(Ordering::Relaxed)
            && message.starts_with("job `collect` ");
        let options = *OPTIONS.lock();
        let word = match level {
            Level::ERROR => "error",
            Level::WARN => "warning",
            _ => "info",
        };
        let text = printable(&message, false);
        match options {
            _ if is_hidden => Ok(()),
            Some(options) if level > options.level => Ok(()),
            Some(options) if options.is_json => writeln!(out, "{}", json_line(options.zone, word, &message)),
            Some(options) if self.has_times => writeln!(out, "{} {word}: {text}", now(options.zone)),
            _ if level <= Level::WARN => writeln!(out, "{word}: {text}"),
            _ => writeln!(out, "{text}"),
        }
    }
}

fn json_line(zone: TimeZone, level: &str, message: &str) -> String {
    json!({ "time": now(zone), "level": level, "message": message }).to_string()
}

/// In RFC 3339, with milliseconds.
fn now(zone: TimeZone) -> String {
    let now = Utc::now();
    let offset = FixedOffset::east_opt((zone.offset_at(now.timestamp_millis()) / 1000) as i32);
    offset
        .map_or(now.fixed_offset(), |offset| now.with_timezone(&offset))
        .to_rfc3339_opts(SecondsFormat::Millis, true)
}
