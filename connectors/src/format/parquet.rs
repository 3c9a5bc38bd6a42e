//! The parquet module.
