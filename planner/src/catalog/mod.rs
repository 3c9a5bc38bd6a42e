//! Catalogs, databases, and the tables, views and functions in them. All of it lives in memory.
//!
//! A temporary object belongs to the session rather than to a database, and hides a permanent one of the
//! same name.

mod alter;
mod like;
mod table;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use sqlparser::ast::Ident;
pub(crate) use table::TableDefinition;
use tamias_runtime::types::quote_identifier;
use tamias_runtime::{Error, Result};

use crate::functions::UserFunction;
use crate::parser::{Name, ObjectKind, Properties, PropertyChange, Query, Target};

/// The only type of catalog.
const IN_MEMORY: &str = "generic_in_memory";

#[derive(Clone)]
pub(crate) struct Catalogs {
    catalogs: BTreeMap<String, Catalog>,
    /// By name, and then permanent before temporary.
    objects: BTreeMap<(Identifier, bool), Object>,
    functions: BTreeMap<(Identifier, bool), UserFunction>,
    pub(crate) current: Path,
}

#[derive(Clone)]
pub(crate) struct Catalog {
    pub(crate) properties: Properties,
    pub(crate) databases: BTreeMap<String, Properties>,
    default_database: String,
}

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
    pub(crate) comment: Option<String>,
}

/// A database.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Path {
    pub(crate) catalog: String,
    pub(crate) database: String,
}

/// The full name of a table, view or function.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Identifier {
    pub(crate) path: Path,
    pub(crate) name: String,
}

impl Path {
    /// The object that `name` means from here.
    pub(crate) fn qualify(&self, name: &Name) -> Result<Identifier> {
        match name.0.split_last() {
            Some((last, [])) => Ok(Identifier { path: self.clone(), name: last.value.clone() }),
            Some((last, rest @ ([_] | [_, _]))) => {
                Ok(Identifier { path: self.database(&Name(rest.to_vec()))?, name: last.value.clone() })
            }
            _ => Err(too_many_parts(name, "catalog.database.name")),
        }
    }

    /// The database that `name` means from here.
    pub(crate) fn database(&self, name: &Name) -> Result<Self> {
        match name.0.as_slice() {
            [database] => Ok(Self { catalog: self.catalog.clone(), database: database.value.clone() }),
            [catalog, database] => {
                Ok(Self { catalog: catalog.value.clone(), database: database.value.clone() })
            }
            _ => Err(too_many_parts(name, "catalog.database")),
        }
    }
}

impl Identifier {
    pub(crate) fn parts(&self) -> [&str; 3] {
        [&self.path.catalog, &self.path.database, &self.name]
    }

    /// As SQL text.
    pub(crate) fn quoted(&self) -> String {
        self.parts().map(quote_identifier).join(".")
    }
}

impl Object {
    pub(crate) fn kind(&self) -> ObjectKind {
        match self {
            Self::Table(_) => ObjectKind::Table,
            Self::View(_) => ObjectKind::View,
        }
    }
}

impl Catalogs {
    pub(crate) fn new(catalog: &str, database: &str) -> Self {
        let properties = Properties { comment: None, options: [("type", IN_MEMORY)].into_iter().collect() };
        Self {
            catalogs: BTreeMap::from([(catalog.to_owned(), Catalog::new(properties, database))]),
            objects: BTreeMap::new(),
            functions: BTreeMap::new(),
            current: Path { catalog: catalog.to_owned(), database: database.to_owned() },
        }
    }

    pub(crate) fn catalog_names(&self) -> impl Iterator<Item = &str> {
        self.catalogs.keys().map(String::as_str)
    }

    pub(crate) fn catalog(&self, name: &str) -> Result<&Catalog> {
        let missing = || {
            Error::invalid_query(format!("there is no catalog `{name}`")).suggest(name, self.catalog_names())
        };
        self.catalogs.get(name).ok_or_else(missing)
    }

    pub(crate) fn check_database(&self, path: &Path) -> Result<()> {
        let (Path { catalog, database }, databases) = (path, &self.catalog(&path.catalog)?.databases);
        match databases.contains_key(database) {
            true => Ok(()),
            false => Err(Error::invalid_query(format!("there is no database `{database}` in `{catalog}`"))
                .suggest(database, databases.keys())),
        }
    }

    /// The tables and views of a database, by name, without those that are hidden.
    pub(crate) fn objects_in(&self, path: &Path) -> BTreeMap<&str, &Object> {
        self.objects
            .iter()
            .filter(|((id, _), _)| id.path == *path)
            .map(|((id, _), object)| (id.name.as_str(), object))
            .collect()
    }

    /// The table or view, and whether it is temporary.
    pub(crate) fn find(&self, id: &Identifier) -> Option<(&Object, bool)> {
        [true, false]
            .into_iter()
            .find_map(|is_temporary| Some((self.objects.get(&(id.clone(), is_temporary))?, is_temporary)))
    }

    /// The table or view that `name` means from `path`.
    pub(crate) fn resolve(&self, path: &Path, name: &Name) -> Result<(Identifier, &Object)> {
        let id = path.qualify(name)?;
        match self.find(&id) {
            Some((object, _)) => Ok((id, object)),
            None => Err(self.missing(&id, "table or view").at(name.span())),
        }
    }

    /// The table that `name` means from the current database.
    pub(crate) fn resolve_table(&self, name: &Name) -> Result<(Identifier, &Arc<TableDefinition>)> {
        match self.resolve(&self.current, name)? {
            (id, Object::Table(table)) => Ok((id, table)),
            (id, Object::View(_)) => {
                Err(Error::invalid_query(format!("`{id}` is a view, not a table")).at(name.span()))
            }
        }
    }

    /// Adds a table or view, unless its name is taken and the statement allows for that.
    pub(crate) fn create(&mut self, target: &Target, object: Object) -> Result<()> {
        if let Some(id) = self.vacancy(target)? {
            self.put(id, target.is_temporary, object);
        }
        Ok(())
    }

    /// The full name of a new table or view, or `None` if it is taken and the statement allows for that.
    pub(crate) fn vacancy(&self, target: &Target) -> Result<Option<Identifier>> {
        let id = self.current.qualify(&target.name)?;
        if !target.is_temporary {
            self.check_database(&id.path).map_err(|error| error.at(target.name.span()))?;
        }
        match self.objects.get(&(id.clone(), target.is_temporary)) {
            None => Ok(Some(id)),
            Some(_) if target.is_conditional => Ok(None),
            Some(object) => Err(exists(object.kind(), &id, target)),
        }
    }

    pub(crate) fn put(&mut self, id: Identifier, is_temporary: bool, object: Object) {
        self.objects.insert((id, is_temporary), object);
    }

    /// The table or view that an ALTER or DROP is about, or `None` if it is missing and may be.
    pub(crate) fn existing(&self, kind: ObjectKind, target: &Target) -> Result<Option<(Identifier, Object)>> {
        let id = self.current.qualify(&target.name)?;
        let refusal = |message: String| Err(Error::invalid_query(message).at(target.name.span()));
        match self.find(&id) {
            Some((object, is_temporary)) if is_temporary == target.is_temporary && object.kind() == kind => {
                Ok(Some((id, object.clone())))
            }
            Some((object, true))
                if !target.is_temporary && (object.kind() == kind || !target.is_conditional) =>
            {
                refusal(format!("`{id}` is a temporary {}", object.kind())).map_err(|error| {
                    error.help("a temporary object cannot be altered, and is removed by DROP TEMPORARY")
                })
            }
            _ if target.is_conditional => Ok(None),
            Some((object, _)) if object.kind() != kind => {
                refusal(format!("`{id}` is a {}, not a {kind}", object.kind()))
            }
            Some(_) => refusal(format!("`{id}` is not temporary")),
            None => Err(self.missing(&id, &kind.to_string()).at(target.name.span())),
        }
    }

    pub(crate) fn drop_object(&mut self, kind: ObjectKind, target: &Target) -> Result<()> {
        if let Some((id, _)) = self.existing(kind, target)? {
            self.objects.remove(&(id, target.is_temporary));
        }
        Ok(())
    }

    /// Drops what `CREATE OR REPLACE` would replace.
    pub(crate) fn make_room(&mut self, kind: ObjectKind, target: &Target) -> Result<()> {
        self.drop_object(kind, &Target { is_conditional: true, ..target.clone() })
    }

    pub(crate) fn rename(&mut self, kind: ObjectKind, target: &Target, to: &Name) -> Result<()> {
        let Some((id, object)) = self.existing(kind, target)? else { return Ok(()) };
        // An object stays in its database, whatever the new name's qualifier.
        let parts =
            [&id.path.catalog, &id.path.database].map(Ident::new).into_iter().chain(to.0.last().cloned());
        self.create(
            &Target { name: Name(parts.collect()), is_temporary: target.is_temporary, is_conditional: false },
            object,
        )?;
        self.objects.remove(&(id, target.is_temporary));
        Ok(())
    }

    pub(crate) fn create_catalog(&mut self, target: &Target, properties: &Properties) -> Result<()> {
        let name = single_part(&target.name)?;
        if self.catalogs.contains_key(name) {
            return if target.is_conditional {
                Ok(())
            } else {
                Err(exists(ObjectKind::Catalog, &name, target))
            };
        }
        check_catalog_options(properties)?;
        let database = properties.options.text("default-database").unwrap_or("default");
        self.catalogs.insert(name.to_owned(), Catalog::new(properties.clone(), database));
        Ok(())
    }

    pub(crate) fn create_database(&mut self, target: &Target, properties: &Properties) -> Result<()> {
        let path = self.current.database(&target.name)?;
        if self.check_database(&path).is_ok() {
            return if target.is_conditional {
                Ok(())
            } else {
                Err(exists(ObjectKind::Database, &path, target))
            };
        }
        self.catalog_mut(&path.catalog)?.databases.insert(path.database, properties.clone());
        Ok(())
    }

    pub(crate) fn drop_catalog(&mut self, target: &Target) -> Result<()> {
        let name = single_part(&target.name)?;
        if let Err(missing) = self.catalog(name) {
            return if target.is_conditional { Ok(()) } else { Err(missing) };
        }
        if name == self.current.catalog {
            return Err(Error::invalid_query(format!("cannot drop the catalog `{name}` while it is in use"))
                .help("USE CATALOG another first"));
        }
        self.catalogs.remove(name);
        self.drop_contents(|path| path.catalog == name);
        Ok(())
    }

    pub(crate) fn drop_database(&mut self, target: &Target, cascade: bool) -> Result<()> {
        let path = self.current.database(&target.name)?;
        if let Err(missing) = self.check_database(&path) {
            return if target.is_conditional { Ok(()) } else { Err(missing) };
        }
        if path == self.current {
            return Err(Error::invalid_query(format!(
                "cannot drop the database `{path}` while it is in use"
            ))
            .help("USE another first"));
        }
        if !cascade
            && self
                .objects
                .keys()
                .chain(self.functions.keys())
                .any(|(id, is_temporary)| id.path == path && !is_temporary)
        {
            return Err(Error::invalid_query(format!("the database `{path}` is not empty"))
                .help("add CASCADE to drop all that is in it"));
        }
        self.catalog_mut(&path.catalog)?.databases.remove(&path.database);
        self.drop_contents(|other| *other == path);
        Ok(())
    }

    pub(crate) fn alter_properties(
        &mut self,
        kind: ObjectKind,
        name: &Name,
        change: &PropertyChange,
    ) -> Result<()> {
        if kind == ObjectKind::Catalog {
            let catalog = self.catalog_mut(single_part(name)?)?;
            let mut properties = catalog.properties.clone();
            change.apply(&mut properties);
            check_catalog_options(&properties)?;
            if let Some(database) = properties.options.text("default-database") {
                catalog.databases.entry(database.to_owned()).or_default();
                database.clone_into(&mut catalog.default_database);
            }
            catalog.properties = properties;
        } else {
            let path = self.current.database(name)?;
            self.check_database(&path)?;
            change.apply(self.catalog_mut(&path.catalog)?.databases.entry(path.database).or_default());
        }
        Ok(())
    }

    pub(crate) fn use_catalog(&mut self, name: &Name) -> Result<()> {
        let catalog = single_part(name)?.to_owned();
        if catalog != self.current.catalog {
            self.current = Path { database: self.catalog(&catalog)?.default_database.clone(), catalog };
        }
        Ok(())
    }

    pub(crate) fn use_database(&mut self, name: &Name) -> Result<()> {
        let path = self.current.database(name)?;
        self.check_database(&path)?;
        self.current = path;
        Ok(())
    }

    /// All catalog functions, each permanent one before a temporary one that hides it.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (&Identifier, &UserFunction)> {
        self.functions.iter().map(|((id, _), function)| (id, function))
    }

    pub(crate) fn create_function(&mut self, target: &Target, function: UserFunction) -> Result<()> {
        let key = self.function_key(target)?;
        if !target.is_temporary {
            self.check_database(&key.0.path)?;
        }
        if self.functions.contains_key(&key) {
            return if target.is_conditional {
                Ok(())
            } else {
                Err(exists(ObjectKind::Function, &key.0, target))
            };
        }
        self.functions.insert(key, function);
        Ok(())
    }

    pub(crate) fn drop_function(&mut self, target: &Target) -> Result<()> {
        let key = self.function_key(target)?;
        match self.functions.remove(&key).is_some() || target.is_conditional {
            true => Ok(()),
            false => Err(Error::invalid_query(format!(
                "there is no {}function `{}`",
                if key.1 { "temporary " } else { "" },
                key.0
            ))),
        }
    }

    fn function_key(&self, target: &Target) -> Result<(Identifier, bool)> {
        let id = self.current.qualify(&target.name)?;
        Ok((Identifier { name: id.name.to_lowercase(), ..id }, target.is_temporary))
    }

    fn catalog_mut(&mut self, name: &str) -> Result<&mut Catalog> {
        self.catalog(name)?;
        self.catalogs.get_mut(name).ok_or_else(|| Error::internal("a catalog vanished"))
    }

    fn drop_contents(&mut self, is_dropped: impl Fn(&Path) -> bool) {
        self.objects.retain(|(id, is_temporary), _| *is_temporary || !is_dropped(&id.path));
        self.functions.retain(|(id, is_temporary), _| *is_temporary || !is_dropped(&id.path));
    }

    fn missing(&self, id: &Identifier, kind: &str) -> Error {
        self.check_database(&id.path).err().unwrap_or_else(|| {
            let error = Error::invalid_query(format!("there is no {kind} `{}` in `{}`", id.name, id.path));
            match self.objects.keys().find(|(other, _)| other.name == id.name) {
                Some((other, _)) => error.help(format!("did you mean `{other}`?")),
                None => error.suggest(&id.name, self.objects_in(&id.path).into_keys()),
            }
        })
    }
}

impl Catalog {
    fn new(properties: Properties, database: &str) -> Self {
        let databases = BTreeMap::from([(database.to_owned(), Properties::default())]);
        Self { properties, databases, default_database: database.to_owned() }
    }
}

impl PropertyChange {
    fn apply(&self, properties: &mut Properties) {
        match self {
            Self::Set(options) => properties.options.extend(options.iter()),
            Self::Reset(keys) => keys.iter().for_each(|key| properties.options.remove(key)),
            Self::Comment(comment) => properties.comment = Some(comment.clone()),
        }
    }
}

fn check_catalog_options(properties: &Properties) -> Result<()> {
    let help = format!("the only type of catalog is 'type' = '{IN_MEMORY}'");
    match properties.options.text("type") {
        Some(IN_MEMORY) => {}
        Some(other) => return Err(Error::unsupported(format!("the catalog type `{other}`")).help(help)),
        None => return Err(Error::invalid_option("the required option `type` is missing").help(help)),
    }
    let known = ["type", "default-database", "property-version"];
    match properties.options.iter().find(|(key, _)| !known.contains(key)) {
        Some((key, _)) => {
            Err(Error::invalid_option(format!("a catalog has no option `{key}`")).suggest(key, known))
        }
        None => Ok(()),
    }
}

pub(crate) fn single_part(name: &Name) -> Result<&str> {
    if name.0.len() == 1 { Ok(name.last()) } else { Err(too_many_parts(name, "name")) }
}

fn too_many_parts(name: &Name, form: &str) -> Error {
    Error::invalid_query(format!("`{name}` has too many parts"))
        .at(name.span())
        .help(format!("the longest form here is {form}"))
}

fn exists(kind: ObjectKind, name: &dyn Display, target: &Target) -> Error {
    Error::invalid_query(format!("the {kind} `{name}` already exists"))
        .at(target.name.span())
        .help("drop it first, or use IF NOT EXISTS")
}

impl Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.catalog, self.database)
    }
}

impl Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.path, self.name)
    }
}
