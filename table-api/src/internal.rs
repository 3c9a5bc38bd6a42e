//! What the other crates of Tamias use, and nobody else should. Any release may change it.
//!
//! A public type has its inner methods in a trait whose name ends in `Ext`.

pub use tamias_connectors::internal::s3::storage_path;
pub use tamias_planner::internal::hosted::parse_type;
pub use tamias_planner::internal::{Variables, quote_path};
pub use tamias_runtime::internal::job::set_allocator_trim;
pub use tamias_runtime::internal::options::with_variables;
pub use tamias_runtime::internal::text::{ColumnText, TextStyle};
pub use tamias_runtime::internal::warnings::muted;
pub use tamias_runtime::internal::{CancelTokenExt, ErrorExt, ErrorReport, TimeZoneExt};
pub use tamias_runtime::record_batch;

pub use crate::check::ScriptCheckExt;
pub use crate::config::TableConfigExt;
pub use crate::job::{JobClientExt, is_live};
pub use crate::options::client::{ConsoleOptions, LogOptions, ResultMode, ShellOptions, TlsFiles};
pub use crate::options::server::ServerOptions;
pub use crate::result::{TableResultExt, TextRow};
pub use crate::served::{Answer, STACK_SIZE, ServedEngine, ServedSession};
pub use crate::session::{Embedding, ProgramData, StreamExecutionEnvironmentExt, TableEnvironmentExt};
pub use crate::testing::inner::TestEnvironmentExt;

/// What it takes to run the functions of another language.
pub mod hosted {
    pub use tamias_planner::internal::hosted::*;
    pub use tamias_runtime::internal::aggregates::{HostedAccumulators, HostedAggregate};

    pub use crate::hosted::python_folders;
    pub use crate::hosted::{CallFailure, PerThread, RowsCall};
    pub use crate::options::functions::{JOB_PARAMETERS, PYTHON_CLIENT_EXECUTABLE, PYTHON_EXECUTABLE};
}
