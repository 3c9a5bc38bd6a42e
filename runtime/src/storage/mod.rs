//! Where checkpoints and the files of tables are kept.
//!
//! A [`Storage`] has the few operations that a file system and an object store share, and a [`Location`] is a path in
//! one. [`durable`] has those that only a file system has, such as appending and renaming, and is where tests inject
//! faults. [`ObjectStorage`] has those that only an object store has.

pub mod durable;
mod faults;
mod local;
mod location;
mod object_storage;
mod traits;

pub(crate) use faults::{damaged, unreadable};
pub use local::LocalStorage;
pub use location::Location;
pub use object_storage::ObjectStorage;
pub use traits::{Info, Object, ObjectReader, Storage};
