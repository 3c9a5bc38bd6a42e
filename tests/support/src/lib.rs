//! What the tests of several crates need: real servers on loopback, child processes, and waiting for a condition.
//!
//! The scripts in `tests/servers` install the servers. This crate depends on no other crate of Tamias, so any of them can
//! have it as a dev-dependency. The features `kafka`, `flink` and `opensearch` add the servers whose fixtures need a client.
#![allow(clippy::unwrap_used, reason = "a fixture that cannot do its work fails the test by a panic")]

#[cfg(unix)]
pub mod database;
#[cfg(all(unix, feature = "flink"))]
pub mod flink;
pub mod functions;
#[cfg(unix)]
pub mod iceberg;
#[cfg(all(unix, feature = "kafka"))]
pub mod kafka;
#[cfg(all(unix, feature = "opensearch"))]
pub mod opensearch;
mod port;
mod process;
pub mod proxy;
#[cfg(unix)]
pub mod s3;
mod wait;
#[cfg(unix)]
mod watchdog;

pub use port::free_port;
pub use process::{Running, send_signal};
pub use wait::{eventually, wait_until};
