//! What the other crates of Tamias use, and nobody else should. Any release may change it.
//!
//! A public type has its inner methods in a trait whose name ends in `Ext`.

pub use crate::connector::factory::ConnectorRegistryExt;
pub use crate::connector::job_context::{CancelTokenExt, JobContextExt};
pub use crate::connector::rejects::RejectsExt;
pub use crate::connector::source::ScanRequestExt;
pub use crate::error::report::ErrorReport;
pub use crate::error::{ErrorExt, Missing};
pub use crate::graph::JobGraphExt;
pub use crate::job::handle::JobExt;
pub use crate::time::zone::TimeZoneExt;

/// The aggregate functions, as a planner describes them.
pub mod aggregates {
    pub use crate::aggregates::*;
}

/// The catalogs of outside systems.
pub mod catalog {
    pub use crate::catalog::factory::{CatalogContext, CatalogFactory, TypeParser};
}

/// How a job takes checkpoints.
pub mod checkpoint {
    pub use crate::checkpoint::folder::JobKey;
    pub use crate::checkpoint::inferred::{SavedColumns, columns_in_checkpoints, columns_in_savepoints};
    pub use crate::checkpoint::inspect::{SavedTable, SavedTables};
    pub use crate::checkpoint::kept::ScriptFolder;
    pub use crate::checkpoint::metadata::is_checkpoint;
    pub use crate::checkpoint::scratch::ScratchFolder;
    pub use crate::checkpoint::script::ScriptRun;
    pub use crate::checkpoint::settings::Checkpointing;
}

/// What the built-in connectors share with the planner.
pub mod connector {
    pub use crate::connector::cluster::{cluster_path, not_in_flink};
    pub use crate::connector::job_context::cancelled;
    pub use crate::connector::lookup::{CachePolicy, LookupOptions, PartialCache};
    pub use crate::connector::migration::{KEY_FROM_QUERY, Migration};
    pub use crate::connector::scans::ScannedRows;
    pub use crate::connector::source::{ReplayScope, RetractionNeeds, history_is_gone};
}

/// Helpers for columns.
pub mod data {
    pub use crate::data::columns::{evaluate, used_bytes, value_bytes};
    pub use crate::data::relayout;
}

/// The parts of a job's graph.
pub mod graph {
    pub use crate::graph::*;
}

/// The other ways to run a graph or an operator.
pub mod job {
    pub use crate::connector::job_context::DiskSettings;
    pub use crate::job::keeper::JobKeeper;
    pub use crate::job::preview::Preview;
    pub use crate::job::recovery::FaultTolerance;
    pub use crate::job::restart::{Backoff, RestartStrategy};
    pub use crate::job::stepper::Stepper;
    pub use crate::memory::{Lease, MemoryPool, in_units, set_allocator_trim};
    pub use crate::task::inline::InlineOperator;
}

/// The operators, as a planner describes them.
pub mod operators {
    pub use crate::operators::*;
}

/// Declaring options, and the variables and secrets in them.
pub mod options {
    pub use crate::options::environment::{
        as_literal, is_allowed, restrict_environment, with_environment, with_references, with_variables,
    };
    pub use crate::options::hiding::hide_secrets;
    pub use crate::options::reader::{OptionReaderExt, likely_meant};
    pub use crate::options::shorthand::option;
    pub use crate::secrets::{is_secret, shown};
}

/// Where checkpoints and tables' files are kept.
pub mod storage {
    pub use crate::storage::*;
}

/// Values as Flink prints them.
pub mod text {
    pub use crate::data::text::*;
}

/// Calendars and units of time.
pub mod time {
    pub use crate::time::calendar::{
        CivilDate, MILLIS_PER_DAY, day_of_year, time_unit, units_per_second, weekday,
    };
    pub use crate::time::clock::millis;
    pub use crate::time::pattern::{MONTH_NAMES, PatternItem, PatternSyntax, WEEKDAYS};
}

/// Warnings that belong to a statement.
pub mod warnings {
    pub use crate::warnings::*;
}
