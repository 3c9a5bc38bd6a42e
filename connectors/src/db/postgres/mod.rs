//! Connections to PostgreSQL.
//!
//! [`Settings`] are read from a URL and give a [`Client`], whose calls block although the client library is asynchronous.
//! That library has no replication mode, for which there is [`wire`].

mod client;
pub(crate) mod describe;
pub(crate) mod errors;
mod settings;
mod socket;
mod tls;
pub(crate) mod types;
pub(crate) mod wire;

pub(crate) use self::client::Client;
pub(crate) use self::settings::Settings;
