//! Where a column comes from. By that, a job which resumes gives its saved rows a column that they lack.

use std::sync::Arc;

use datafusion_physical_expr::PhysicalExprRef;

use super::Term;
use crate::aggregates::AggregateSpec;

/// How a [`Term`] is made. Only a planned job has these, and no checkpoint.
#[derive(Debug)]
pub enum Origin {
    /// A column of a table that is read.
    Column {
        /// The table's full name.
        table: String,
        /// The column's name.
        name: String,
        /// Whether it may be NULL.
        is_nullable: bool,
    },
    /// An expression.
    Computed {
        /// What computes it.
        expr: PhysicalExprRef,
        /// The columns that it reads, each with its position.
        inputs: Vec<(usize, Term)>,
    },
    /// A column of one side of a join.
    Joined {
        /// The side's word in digests.
        side: &'static str,
        /// Whether the join also gives rows with NULL for all of that side.
        is_padded: bool,
        /// The column before the join.
        column: Term,
    },
    /// A column of a union, in each of its branches.
    Union(Vec<Term>),
    /// An aggregate, or the column with its values.
    Aggregate {
        /// The call.
        spec: AggregateSpec,
        /// Its arguments, and its filter.
        inputs: Vec<Term>,
        /// The digest of that column.
        column: String,
    },
    /// A column of a table that is written, in which earlier rows have NULL if it is new.
    Written,
}

impl Term {
    /// The same term, made as `origin` says.
    #[must_use]
    pub fn made_by(self, origin: Origin) -> Self {
        Self { origin: Some(Arc::new(origin)), ..self }
    }

    /// The term as a column of a join. The sides of a join may be one table, and their columns differ all the same.
    #[must_use]
    pub fn joined(&self, side: &'static str, is_padded: bool) -> Self {
        let joined = Self {
            digest: super::digest([side, &self.digest]),
            loose_digest: super::digest([side, &self.loose_digest]),
            ..self.clone()
        };
        joined.made_by(Origin::Joined { side, is_padded, column: self.clone() })
    }

    /// The terms that it is made of.
    pub(crate) fn inputs(&self) -> Vec<&Self> {
        match self.origin.as_deref() {
            Some(Origin::Computed { inputs, .. }) => inputs.iter().map(|(_, input)| input).collect(),
            Some(Origin::Joined { column, .. }) => vec![column],
            Some(Origin::Union(inputs) | Origin::Aggregate { inputs, .. }) => inputs.iter().collect(),
            Some(Origin::Column { .. } | Origin::Written) | None => Vec::new(),
        }
    }

    /// The table and the name of each column that it is made of in the end.
    pub(crate) fn source_columns(&self) -> Vec<(&str, &str)> {
        let mut columns = Vec::new();
        let mut seen = std::collections::HashSet::new();
        let mut open = vec![self];
        while let Some(term) = open.pop() {
            let Some(origin) = term.origin.as_ref().filter(|origin| seen.insert(Arc::as_ptr(origin))) else {
                continue;
            };
            if let Origin::Column { table, name, .. } = &**origin {
                columns.push((table.as_str(), name.as_str()));
            }
            open.extend(term.inputs());
        }
        columns
    }
}
