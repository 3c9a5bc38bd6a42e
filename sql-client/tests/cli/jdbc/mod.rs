//! The `jdbc` connector, against real servers.
