//! The `kafka` connector, against real servers.
