//! What a transformation computes, in a form that outlasts edits to the rest of its job.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Origin;
use crate::aggregates::AggregateSpec;
use crate::state::SavedType;

/// The version of the rules by which the planner makes identities and fingerprints. Every checkpoint records it.
pub const IDENTITY_SCHEME: u32 = 1;

/// What the state of a source, an operator or a sink is matched by.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// What it is to a checkpoint.
    pub role: Role,
    /// Its kind, such as `Join`.
    pub kind: String,
    /// What messages say of it, after its kind.
    pub details: String,
    /// What must be equal for its state to carry over, each under a name such as "keys".
    pub facets: BTreeMap<String, Term>,
    /// What may change, and only tells apart those whose facets are equal.
    pub variant: String,
    /// The columns that it keeps of each input.
    pub columns: [Vec<Term>; 2],
    /// The aggregates that it keeps.
    pub aggregates: Vec<Term>,
    /// For a sink, the filters on updating rows before it, which must stay as they are.
    pub filters: Vec<Term>,
    /// For a source, the columns that its table declares. Those that are read have their types. For a sink, what fills its
    /// primary key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub declared: Vec<Term>,
    /// For a sink, a digest of where its table lies. A ledger holds only for that.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub address: String,
    /// For a sink, a digest of the name that its table has there. The same name elsewhere may be the same table, moved.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub outside_name: String,
    /// For a sink, a digest of what decides its rows and is not in the job's fingerprint.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub settings: String,
    /// What people call each of its keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key_names: Vec<String>,
    /// For a ledger, whether its table may have been given rows that it does not know of.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_partial: bool,
}

/// What a transformation has in a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Role {
    /// Its positions.
    Source,
    /// Its declared state.
    Operator,
    /// What it has yet to publish.
    Sink,
}

/// Something that a query computes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Term {
    /// For people. It plays no part in comparisons.
    pub text: String,
    /// Equal only for what is computed in the same way.
    pub digest: String,
    /// Equal also for what differs only in the widths of types, or in `TRY_CAST` for `CAST`. A release may have saved none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub loose_digest: String,
    /// Its type. A list of terms has those of all, and an aggregate those of its arguments and then its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) types: Vec<SavedType>,
    /// For a column in state, why some rows have NULL for want of its value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) gap: Option<Gap>,
    /// For an aggregate, its function and whether it is `DISTINCT`, by which its state can be looked at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) call: Option<serde_json::Value>,
    #[serde(skip)]
    pub(crate) data_type: Option<DataType>,
    #[serde(skip)]
    pub(crate) origin: Option<Arc<Origin>>,
    /// A function that it depends on, and that gives another value each time.
    #[serde(skip)]
    pub volatile_call: Option<String>,
}

/// Why a column has come to a state later than some of its rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Gap {
    /// Its table did not declare it then.
    Added,
    /// Those rows may have had values in it, which the job did not keep.
    Pruned,
}

impl Identity {
    /// One without facets. The other fields can be set afterwards.
    pub fn new(role: Role, kind: &str, details: &str) -> Self {
        Self {
            role,
            kind: kind.to_owned(),
            details: shortened(details),
            facets: BTreeMap::new(),
            variant: String::new(),
            columns: Default::default(),
            aggregates: Vec::new(),
            filters: Vec::new(),
            declared: Vec::new(),
            address: String::new(),
            outside_name: String::new(),
            settings: String::new(),
            key_names: Vec::new(),
            is_partial: false,
        }
    }

    /// All its terms that are compared with saved ones.
    pub fn terms_mut(&mut self) -> impl Iterator<Item = &mut Term> {
        let lists =
            self.columns.iter_mut().chain([&mut self.aggregates, &mut self.filters, &mut self.declared]);
        self.facets.values_mut().chain(lists.flatten())
    }

    /// The text of a facet, or nothing if there is no such facet.
    pub(crate) fn facet(&self, name: &str) -> &str {
        self.facets.get(name).map_or("", |term| &term.text)
    }

    /// The last part of the name of the table that it reads or writes, if it has one.
    pub(crate) fn table(&self) -> Option<&str> {
        self.facets.get("table")?.text.rsplit('.').next()
    }

    /// Whether the table that this saved sink has written may be the one that `new` writes.
    pub(crate) fn may_be_table_of(&self, new: &Self) -> bool {
        self.outside_name.is_empty() || self.outside_name == new.outside_name
    }

    pub(crate) fn describe(&self) -> String {
        format!("{} {}", self.kind, self.details).trim_end().to_owned()
    }
}

impl Term {
    /// A term that is equal to those with the same `parts`.
    pub fn new<S: AsRef<[u8]>>(text: &str, parts: impl IntoIterator<Item = S>) -> Self {
        Self { text: shortened(text), digest: digest(parts), ..Self::default() }
    }

    /// A term whose text says it all.
    pub fn plain(text: &str) -> Self {
        Self::new(text, [text])
    }

    /// Several terms as one.
    pub fn list(terms: &[Self]) -> Self {
        Self {
            types: terms.iter().flat_map(|term| term.types.clone()).collect(),
            volatile_call: terms.iter().find_map(|term| term.volatile_call.clone()),
            ..Self::new(
                &terms.iter().map(|term| &term.text).join(", "),
                terms.iter().map(|term| &term.digest),
            )
        }
    }

    /// Says which type the column that it stands for has.
    pub fn set_type(&mut self, data_type: &DataType) {
        if self.data_type.as_ref() != Some(data_type) {
            self.types = SavedType::of(data_type).into_iter().collect();
            self.data_type = Some(data_type.clone());
        }
    }

    /// The same term as an aggregate of `args`, whose values are in the column with the digest `column`.
    #[must_use]
    pub fn of_aggregate(
        mut self,
        spec: &AggregateSpec,
        args: Vec<Self>,
        filter: Vec<Self>,
        column: String,
    ) -> Self {
        self.set_type(&spec.result.to_arrow());
        self.types.splice(..0, Self::list(&args).types);
        let inputs = [args, filter].concat();
        self.volatile_call = Self::list(&inputs).volatile_call;
        self.call = serde_json::to_value((&spec.function, spec.distinct)).ok();
        self.made_by(Origin::Aggregate { spec: spec.clone(), inputs, column })
    }

    /// Gives it the origin of `other`.
    pub fn share_origin(&mut self, other: &Self) {
        self.origin.clone_from(&other.origin);
        self.volatile_call.clone_from(&other.volatile_call);
    }
}

impl PartialEq for Term {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Term {}

/// 24 hexadecimal digits that stand for `parts`. Checkpoints hold these, so this function never changes.
pub fn digest<S: AsRef<[u8]>>(parts: impl IntoIterator<Item = S>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize()[..12].iter().map(|byte| format!("{byte:02x}")).join("")
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(160) {
        Some((end, _)) => format!("{}..", &text[..end]),
        None => text.to_owned(),
    }
}
