//! A job's `INSERT`s with all that they have taken from their session, so that another session can bind them again.
//!
//! Servers store this, so its serialized form is part of their folder's format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tamias_runtime::catalog::{CatalogDatabase, CatalogObject};
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use super::older_tables::without_key_of_query;
use super::{Insert, Planner};
use crate::catalog::{Identifier, Object, Path};

/// What a job computes, whatever becomes of the catalogs. Its options are as they were written.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobDefinition {
    inserts: Vec<WrittenInsert>,
    objects: Vec<NamedObject>,
    /// A `CREATE TEMPORARY FUNCTION` for each function that the job calls.
    functions: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct WrittenInsert {
    /// The database that was the current one.
    catalog: String,
    database: String,
    sql: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct NamedObject {
    catalog: String,
    database: String,
    name: String,
    /// Whether the job reads it, rather than only writes it.
    is_read: bool,
    definition: CatalogObject,
}

impl JobDefinition {
    /// The definition of the job of `inserts`, which one statement has bound.
    pub fn of(inserts: &[Insert]) -> Result<Self> {
        let mut written = Vec::new();
        let mut objects = BTreeMap::new();
        let mut functions = BTreeSet::new();
        for insert in inserts {
            let (Some(text), Some(sink)) = (insert.written.as_deref(), insert.table()) else {
                return Err(Error::unsupported("keeping a query whose rows go back to the caller"));
            };
            for (name, declaration) in &text.calls {
                let unkept =
                    || Error::unsupported(format!("keeping a job that calls the Rust function `{name}`"));
                functions.insert(declaration.as_deref().ok_or_else(unkept)?.to_owned());
            }
            for (id, object) in &text.uses.objects {
                objects.insert(id, NamedObject::new(id, object, true));
            }
            let table = Object::Table(without_key_of_query(&sink.definition));
            objects.entry(&sink.id).or_insert_with(|| NamedObject::new(&sink.id, &table, false));
            let Path { catalog, database } = text.path.clone();
            written.push(WrittenInsert { catalog, database, sql: text.text.clone() });
        }
        Ok(Self { inserts: written, objects: objects.into_values().collect(), functions })
    }

    /// The full names of the tables that the job reads.
    pub fn sources(&self) -> BTreeSet<String> {
        let is_source =
            |object: &&NamedObject| object.is_read && matches!(object.definition, CatalogObject::Table(_));
        self.objects.iter().filter(is_source).map(|object| object.id().to_string()).collect()
    }

    /// The text of its `INSERT`s and its views.
    pub fn queries(&self) -> impl Iterator<Item = &str> {
        let views = self.objects.iter().filter_map(|object| match &object.definition {
            CatalogObject::View(view) => Some(view.query.as_str()),
            _ => None,
        });
        self.inserts.iter().map(|insert| insert.sql.as_str()).chain(views)
    }

    /// The full name and the options of each of its tables.
    pub fn tables(&self) -> impl Iterator<Item = (String, &Options)> {
        self.objects.iter().filter_map(|object| match &object.definition {
            CatalogObject::Table(table) => Some((object.id().to_string(), &table.options)),
            _ => None,
        })
    }
}

impl NamedObject {
    fn new(id: &Identifier, object: &Object, is_read: bool) -> Self {
        let mut definition = object.to_stored();
        // The table has its columns by now, and is not to take others from a model.
        if let CatalogObject::Table(table) = &mut definition {
            table.like.clear();
        }
        let Path { catalog, database } = id.path.clone();
        Self { catalog, database, name: id.name.clone(), is_read, definition }
    }

    fn id(&self) -> Identifier {
        let path = Path { catalog: self.catalog.clone(), database: self.database.clone() };
        Identifier { path, name: self.name.clone() }
    }
}

impl Planner {
    /// See [`PlannerExt::bind_definition`](super::PlannerExt::bind_definition).
    pub(super) fn bind(&mut self, job: &JobDefinition, options: &Options) -> Result<Vec<Insert>> {
        for object in &job.objects {
            let id = object.id();
            let parsed = Object::from_stored(&object.definition)
                .map_err(|error| error.context(format!("in the job's definition of `{id}`")))?;
            if let Object::View(view) = &parsed {
                self.ensure_database(&view.path)?;
            }
            self.ensure_database(&id.path)?;
            self.catalogs.add_temporary(id, parsed);
        }
        for declaration in &job.functions {
            self.prepare(declaration, options)?;
        }
        let mut inserts = Vec::new();
        for WrittenInsert { catalog, database, sql } in &job.inserts {
            let path = Path { catalog: catalog.clone(), database: database.clone() };
            self.ensure_database(&path)?;
            self.catalogs.current = path;
            inserts.extend(self.prepare_inserts(sql, options)?);
        }
        Ok(inserts)
    }

    fn ensure_database(&self, Path { catalog, database }: &Path) -> Result<()> {
        self.catalogs.registry.add_in_memory(catalog, database);
        self.catalogs.registry.ask(catalog, |catalog| match catalog.get_database(database)? {
            Some(_) => Ok(()),
            None => catalog.create_database(database, CatalogDatabase::default()),
        })
    }
}
