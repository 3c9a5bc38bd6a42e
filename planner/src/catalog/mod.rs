//! A session's view of the catalogs: names, temporary objects, and what each DDL statement does.
//!
//! A [`CatalogRegistry`] has the catalogs, which sessions may share. Each session has a [`CatalogManager`] on top of it.
//! A temporary object belongs to the session rather than to a database, and hides a permanent one of the same name.

mod alter;
mod databases;
mod functions;
mod inferred;
mod like;
mod manager;
mod names;
mod object;
mod partitions;
mod redeclare;
mod registry;
mod rehearsal;
mod stored;
mod table;
mod tables;

pub(crate) use databases::CatalogTypes;
pub(crate) use functions::{DeclaredFunction, FunctionLookup};
pub(crate) use manager::CatalogManager;
pub(crate) use names::{Identifier, Path, single_part};
pub use object::ProgramRows;
pub(crate) use object::{Object, Pinned, View};
pub use registry::{CatalogDeclaration, CatalogRegistry};
pub use rehearsal::Rehearsal;
pub(crate) use table::TableDefinition;
pub(crate) use tables::IfTaken;
