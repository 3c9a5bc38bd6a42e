//! Connections to MySQL and MariaDB.
//!
//! [`Settings`] are read from a URL, and [`connect`] chooses one of its hosts and gives a [`Client`].

pub(crate) mod describe;
pub(crate) mod errors;
mod failover;
mod hosts;
mod settings;
mod tls;
pub(crate) mod types;

pub(crate) use self::failover::{FallBack, connect};
pub(crate) use self::settings::{Client, Settings};
