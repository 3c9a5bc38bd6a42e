//! The views that a run of `CREATE VIEW` statements has bound.
//!
//! Each such statement binds its query, to check it and to learn its columns' names. Without this, each view of a stack would bind
//! all those beneath it again. No job is planned from what is kept here.

use std::collections::HashMap;

use parking_lot::Mutex;
use tamias_runtime::Result;

use super::Relation;
use crate::catalog::{Identifier, View};
use crate::limits::{Budget, QueryCount};

#[derive(Default)]
pub(crate) struct BoundViews(Mutex<HashMap<Identifier, BoundView>>);

#[derive(Clone)]
struct BoundView {
    text: String,
    relation: Relation,
    count: QueryCount,
}

impl BoundViews {
    /// The relation of `view`, as it was last bound or else as `bind` gives it. It counts against `budget` either way.
    pub(super) fn get_or_bind(
        &self,
        id: &Identifier,
        view: &View,
        budget: &Budget,
        bind: impl FnOnce() -> Result<Relation>,
    ) -> Result<Relation> {
        let known = self.0.lock().get(id).filter(|known| known.text == view.query.text).cloned();
        if let Some(BoundView { relation, count, .. }) = known {
            return budget.charge(count).map(|()| relation);
        }
        let (relation, count) = budget.count_queries(bind);
        let relation = relation?;
        self.0.lock().insert(
            id.clone(),
            BoundView { text: view.query.text.clone(), relation: relation.clone(), count },
        );
        Ok(relation)
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}
