//! The tables and views that an `INSERT` reads, so that another engine can be told of just those.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::catalog::{Identifier, Object, View};
use crate::logical::TableReference;

/// What an `INSERT` has taken from its session.
#[derive(Default)]
pub(crate) struct Uses {
    /// Each after those that it reads.
    pub(crate) objects: IndexMap<Identifier, Object>,
    /// The reads that have an `OPTIONS` hint.
    pub(crate) hinted: Vec<TableReference>,
    /// The views whose queries have other columns by now than when they were created.
    pub(crate) reshaped: BTreeSet<Identifier>,
}

impl Uses {
    /// Whether any of the tables, or any table beneath the views, has taken its columns from outside.
    pub(crate) fn has_inferred_columns(&self) -> bool {
        self.objects.values().any(|object| match object {
            Object::Table(table) => table.inferred.is_some(),
            Object::View(view) => view.is_inferred,
        })
    }

    pub(crate) fn note_view(&mut self, id: &Identifier, view: &Arc<View>) {
        self.objects.insert(id.clone(), Object::View(view.clone()));
    }

    pub(crate) fn note_reshaped(&mut self, view: &Identifier) {
        self.reshaped.insert(view.clone());
    }

    pub(crate) fn note_table(&mut self, table: &TableReference) {
        self.objects.insert(table.id.clone(), Object::Table(table.definition.clone()));
        self.hinted.extend((!table.hinted.is_empty()).then(|| table.clone()));
    }
}
