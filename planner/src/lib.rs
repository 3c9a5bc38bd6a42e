//! The Flink SQL parser, catalog and planner of Tamias.
