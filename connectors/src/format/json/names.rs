//! Which field of a row each key of an object fills.
//!
//! A key fills the field of exactly its name. Failing that, it fills the only field whose name differs from it just in
//! letter case, unless the same object also has another spelling of that name. The fields that a query does not read take
//! part in this, so that a column has the same values in every query.

use hashbrown::HashMap;
use tamias_runtime::types::Field;

use super::cursor::Member;

/// The names of a row's fields. Each leads to the field's position among those that are read, if it is read.
#[derive(Default)]
pub(crate) struct FieldNames {
    exact: HashMap<String, Option<usize>>,
    /// A name that several fields share leads to none of them.
    lower_case: HashMap<String, Option<usize>>,
}

impl FieldNames {
    pub(crate) fn new<'a>(read: impl Iterator<Item = &'a str>, declared: &[Field]) -> Self {
        let mut exact: HashMap<_, _> = declared.iter().map(|field| (field.name.clone(), None)).collect();
        exact.extend(read.enumerate().map(|(position, name)| (name.to_owned(), Some(position))));
        let mut lower_case = HashMap::new();
        for (name, position) in &exact {
            lower_case.entry(name.to_lowercase()).and_modify(|shared| *shared = None).or_insert(*position);
        }
        Self { exact, lower_case }
    }

    /// Whether `key` is the name of a field, in any case.
    pub(crate) fn contains(&self, key: &str) -> bool {
        self.lower_case.contains_key(&key.to_lowercase())
    }

    /// The field of exactly this name, if it is read.
    pub(crate) fn exact(&self, key: &str) -> Option<usize> {
        *self.exact.get(key)?
    }

    /// The field that `key` fills if the object lacks that field's exact name.
    pub(crate) fn in_other_case(&self, key: &str) -> Option<usize> {
        if self.lower_case.is_empty() || self.exact.contains_key(key) {
            return None;
        }
        *self.lower_case.get(&key.to_lowercase())?
    }

    /// The field that each of an object's members fills.
    pub(crate) fn fields_of(&self, members: &[Member<'_>]) -> Vec<Option<usize>> {
        // For each field, this holds the object's one spelling of the field's name.
        let mut spellings: HashMap<usize, Option<&str>> = HashMap::new();
        for key in members.iter().map(|member| &*member.key) {
            if let Some(field) = self.exact(key).or_else(|| self.in_other_case(key)) {
                spellings.entry(field).or_insert(Some(key)).take_if(|other| *other != key);
            }
        }
        let only_spelling = |key| self.in_other_case(key).filter(|field| spellings[field].is_some());
        members.iter().map(|member| self.exact(&member.key).or_else(|| only_spelling(&member.key))).collect()
    }
}
