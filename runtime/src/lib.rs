//! The streaming runtime of Tamias: change batches, operators, state and tasks.

mod change;
pub mod connector;
mod error;
pub mod options;
pub mod text;
pub mod time;
pub mod types;

pub use change::{ChangeBatch, ChangelogMode, RowKind, record_batch};
pub use error::{Error, ErrorKind, Result, Span};
