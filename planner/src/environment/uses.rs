//! The tables and views that an `INSERT` reads, so that another engine can be told of just those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::catalog::{Identifier, Object, ProgramRows, View};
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
    /// What each name has meant outside pinned views, as the catalog has it.
    pub(crate) unpinned: BTreeMap<Identifier, Object>,
    /// What each name has meant anywhere.
    meanings: BTreeMap<Identifier, Object>,
    /// The names that have meant two things, since a pinned view has kept an object that has been replaced.
    pub(crate) ambiguous: BTreeSet<Identifier>,
    /// The rows of the program's own tables among them.
    pub(crate) program_rows: Vec<ProgramRows>,
}

impl Uses {
    /// Whether any of the tables, or any table beneath the views, has taken its columns from outside.
    pub(crate) fn has_inferred_columns(&self) -> bool {
        self.objects.values().any(|object| match object {
            Object::Table(table) => table.inferred.is_some(),
            Object::View(view) => view.is_inferred,
        })
    }

    pub(crate) fn note_name(&mut self, id: &Identifier, object: &Object, is_pinned: bool) {
        if self.meanings.insert(id.clone(), object.clone()).is_some_and(|earlier| !earlier.is_same(object)) {
            self.ambiguous.insert(id.clone());
        }
        if !is_pinned {
            self.unpinned.insert(id.clone(), object.clone());
        }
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
