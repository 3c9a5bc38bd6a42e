//! What a source knows of its table without reading it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// Estimates by which a job in batch mode is planned. Wrong ones cost time, and change no result.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// About how many rows the table has.
    pub rows: u64,
    /// About the least and the greatest value of some columns, by name. They are numbers, or for dates the days since 1970.
    pub ranges: BTreeMap<String, RangeInclusive<f64>>,
    /// Whether a scan costs only what its own columns do, and never waits for rows. Each use of the table then has its own.
    pub is_columnar: bool,
}

impl Statistics {
    /// The statistics of a table of about so many `rows`. The other fields can be set afterwards.
    pub fn new(rows: u64) -> Self {
        Self { rows, ..Self::default() }
    }
}
