//! Connections to PostgreSQL.
//!
//! [`Settings`] are read from a URL and give a [`Client`], whose calls block although the client library is asynchronous.

mod client;
pub(crate) mod describe;
pub(crate) mod errors;
mod settings;
mod tls;
pub(crate) mod types;

pub(crate) use self::client::Client;
pub(crate) use self::settings::Settings;
