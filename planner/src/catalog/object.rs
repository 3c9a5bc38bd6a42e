//! Tables and views, parsed.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Identifier, Path, TableDefinition};
use crate::parser::{ObjectKind, Query};

#[derive(Debug, Clone)]
pub(crate) enum Object {
    Table(Arc<TableDefinition>),
    View(Arc<View>),
}

/// A query under a name. It is bound anew at each use, so unless it is `pinned` it reads the tables that have its names then.
#[derive(Debug, Clone)]
pub(crate) struct View {
    pub(crate) query: Query,
    /// Where its unqualified names are looked up.
    pub(crate) path: Path,
    /// Each column's name in the query and in the view. A `*` does not grow with its table.
    pub(crate) columns: Vec<(String, String)>,
    /// Whether each use has the columns that the query has then, and not `columns`. A job thus sees its own inferred columns.
    pub(crate) is_inferred: bool,
    pub(crate) comment: Option<String>,
    /// Set for a `Table` of the table API, which goes on reading what it was made from.
    pub(crate) pinned: Option<Arc<Pinned>>,
}

/// What the names in a query meant when it was made.
#[derive(Debug)]
pub(crate) struct Pinned {
    /// The tables and views that it names, and those that such views name unless they are pinned themselves.
    pub(crate) objects: BTreeMap<Identifier, Object>,
    /// The rows of a program's table, which are freed with the last query that can read them.
    pub(crate) rows: Option<ProgramRows>,
}

/// Keeps the rows that a program has given a table.
pub type ProgramRows = Arc<dyn Any + Send + Sync>;

impl Object {
    /// Whether both are the very same definition, and not just equal ones.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Table(one), Self::Table(other)) => Arc::ptr_eq(one, other),
            (Self::View(one), Self::View(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    pub(crate) fn kind(&self) -> ObjectKind {
        match self {
            Self::Table(_) => ObjectKind::Table,
            Self::View(_) => ObjectKind::View,
        }
    }
}
