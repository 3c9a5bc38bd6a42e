//! Serves an engine over HTTP: a web console, Flink's REST routes, Prometheus metrics and Flink's SQL gateway.
//!
//! It is a part of the `tamias` command, and has no public API.

mod completion;
mod console;
mod gateway;
mod http;
mod monitor;
mod service;

/// What the other crates of Tamias use, and nobody else should. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::completion::pieces::{Kind, Piece, is_keyword, pieces};
    pub use crate::completion::{Completion, complete};
    pub use crate::console::{Console, EndAction, JobOwner};
    pub use crate::monitor::{Activity, Monitor, is_live};
    pub use crate::service::Service;
}
