//! Rows, and what can be done to them without knowing a job: change batches, helpers for columns, and values as text.

mod change;
pub(crate) mod columns;
mod relayout;
pub(crate) mod text;

pub use change::{ChangeBatch, ChangelogMode, RowKind, Side, record_batch};
pub use relayout::relayout;
