//! The operators, and the specs from which a planner has them made.
//!
//! An operator is synchronous and sees one batch, watermark or timer at a time. The task that it runs in
//! owns the channels and combines the watermarks of its inputs.

mod calc;
mod changes;
mod chunk_size;
mod combine;
mod conflicts;
mod context;
mod enforce;
mod failing_rows;
mod group_aggregate;
#[cfg(test)]
pub(crate) mod harness;
mod join;
mod keep_first;
mod keep_last;
mod late;
mod ledger;
mod limit;
mod materialize;
mod mini_batch;
mod operator;
mod over;
mod pattern;
mod pending_rows;
mod rank;
mod recall;
mod retention;
mod row_kinds;
mod sink;
mod sort;
mod spec;
mod unnest;
mod upsert_key;
mod upserts;
mod window;

pub use calc::{FilterSpec, ProjectSpec};
pub(crate) use calc::{Project, Union};
pub use combine::CombineSpec;
pub use conflicts::ConflictsSpec;
pub(crate) use context::{Context, Host, Relay};
pub use enforce::{EnforceSpec, LengthPolicy, NullPolicy};
pub(crate) use failing_rows::{FailedRow, Sieve};
pub use group_aggregate::{Aggregation, GroupAggregateSpec};
pub use join::{
    ComparisonRole, JoinComparison, JoinInput, JoinKind, JoinSpec, JoinTiming, LookupJoinSpec,
    TemporalJoinSpec, Truth,
};
pub use keep_first::KeepFirstSpec;
pub use keep_last::KeepLastSpec;
pub use ledger::{LedgerSpec, row_digests};
pub(crate) use ledger::{PENDING, Stage};
pub use limit::LimitSpec;
pub use materialize::MaterializeSpec;
pub use mini_batch::MiniBatch;
pub(crate) use operator::{Backfill, END_OF_TIME, Operator, START_OF_TIME};
pub use over::{Frame, OverSpec};
pub use pattern::{AfterMatch, MatchExpr, MatchSpec, Quantifier, Term};
pub use rank::{RankFunction, TopNSpec};
pub use recall::RecallSpec;
pub use row_kinds::ApplyKindSpec;
pub(crate) use sink::{PreparedRows, SinkMode, SinkOperator};
pub use sort::{SortKey, SortSpec};
pub use spec::OperatorSpec;
pub use unnest::UnnestSpec;
pub use upserts::UpsertSpec;
pub use window::{
    Firing, FiringAggregateSpec, SessionAggregateSpec, SessionSpec, SlicedAggregateSpec, WindowAggregateSpec,
    WindowAssignSpec, WindowBound, WindowShape, WindowTime,
};

pub use crate::data::Side;
