//! Shows the jobs of a table environment over HTTP: a web console, Flink's REST routes and Prometheus metrics.
//!
//! It is a part of the `tamias` command, and has no public API.

mod console;
mod http;
mod monitor;

/// What the other crates of Tamias use, and nobody else should. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::console::{Console, EndAction, JobOwner};
    pub use crate::monitor::{Activity, Monitor, is_live};
}
