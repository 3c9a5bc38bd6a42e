//! The parts of Iceberg's table format that the `iceberg` crate lacks, or has only for its own Arrow.

pub(super) mod data_file;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod invariants;
pub(super) mod manifest;
pub(super) mod partition;
pub(super) mod types;
pub(super) mod value;
