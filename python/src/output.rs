//! What the engine prints and logs goes to Python's `sys.stdout` and `logging`, so that notebooks and tests see it.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::interpreter::with_python;

/// Writes `text` to `sys.stdout` or `sys.stderr`, as that is now.
pub(crate) fn print(text: &str, is_error: bool) -> io::Result<()> {
    let printed = with_python(|py| {
        let stream = py.import("sys")?.getattr(if is_error { "stderr" } else { "stdout" })?;
        if !stream.is_none() {
            stream.call_method1("write", (text,))?;
            stream.call_method0("flush")?;
        }
        Ok(())
    });
    printed.map_err(io::Error::other)?
}

/// `sys.stdout`, for text that is flushed only between its characters.
#[derive(Default)]
pub(crate) struct StandardOutput(Vec<u8>);

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        print(&String::from_utf8_lossy(&std::mem::take(&mut self.0)), false)
    }
}

/// Hands the engine's log to the logger `tamias`. A second call does nothing.
pub(crate) fn start_logging() {
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(PythonLogger));
}

struct PythonLogger;

impl<S: Subscriber> Layer<S> for PythonLogger {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        // The S3 client tells of each retry. A request that fails in the end is reported by its job.
        *metadata.level() <= Level::INFO && !metadata.target().starts_with("object_store")
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            let _ = write!(message, "{value:?}");
        });
        let method = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            _ => "info",
        };
        // A log that cannot be written has nowhere to say so.
        let _ = with_python(|py| {
            let logger = py.import("logging")?.call_method1("getLogger", ("tamias",))?;
            logger.call_method1(method, ("%s", message)).map(drop)
        });
    }
}
