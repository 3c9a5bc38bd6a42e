//! Tables and views, parsed.

use std::sync::Arc;

use super::{Path, TableDefinition};
use crate::parser::{ObjectKind, Query};

#[derive(Debug, Clone)]
pub(crate) enum Object {
    Table(Arc<TableDefinition>),
    View(Arc<View>),
}

/// A query under a name. It is bound anew at each use, so it reads the tables that have its names then.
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
}

impl Object {
    pub(crate) fn kind(&self) -> ObjectKind {
        match self {
            Self::Table(_) => ObjectKind::Table,
            Self::View(_) => ObjectKind::View,
        }
    }
}
