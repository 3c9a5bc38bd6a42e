//! The `kafka` connector.

pub(crate) fn register(_registry: &mut tamias_runtime::connector::ConnectorRegistry) {}
