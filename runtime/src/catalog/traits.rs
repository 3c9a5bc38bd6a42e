//! The trait of all catalogs.

use super::{CatalogDatabase, CatalogFunction, CatalogObject};
use crate::{Error, Result};

/// Databases, and the tables, views and functions in them. Several sessions may use one catalog at once.
///
/// Any call may fail, as when the catalog's server is away, and its statement then fails with that error. Something that
/// does not exist is `None` or an empty list, and no error. A catalog that is only read implements the five required
/// methods, and refuses all changes by default.
pub trait Catalog: Send + Sync {
    /// The database that `USE CATALOG` leads to.
    fn default_database(&self) -> String;

    /// The names of all databases.
    fn list_databases(&self) -> Result<Vec<String>>;

    /// A database's comment and options.
    fn get_database(&self, database: &str) -> Result<Option<CatalogDatabase>>;

    /// The names of a database's tables and views.
    fn list_tables(&self, database: &str) -> Result<Vec<String>>;

    /// A table or a view. It is asked for each time that a statement names it.
    fn get_table(&self, database: &str, name: &str) -> Result<Option<CatalogObject>>;

    /// The names of a database's views. By default it looks at each table.
    fn list_views(&self, database: &str) -> Result<Vec<String>> {
        let mut views = Vec::new();
        for name in self.list_tables(database)? {
            if let Some(CatalogObject::View(_)) = self.get_table(database, &name)? {
                views.push(name);
            }
        }
        Ok(views)
    }

    /// The names of a database's functions, in lower case.
    fn list_functions(&self, _database: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The function with this name in lower case. It may be asked for any name that a statement calls.
    fn get_function(&self, _database: &str, _name: &str) -> Result<Option<CatalogFunction>> {
        Ok(None)
    }

    /// Adds a database, or fails if its name is taken.
    fn create_database(&self, _name: &str, _database: CatalogDatabase) -> Result<()> {
        Err(refusal("creating a database"))
    }

    /// Replaces a database's comment and options.
    fn alter_database(&self, _name: &str, _database: CatalogDatabase) -> Result<()> {
        Err(refusal("altering a database"))
    }

    /// Removes a database with all that is in it.
    fn drop_database(&self, _name: &str) -> Result<()> {
        Err(refusal("dropping a database"))
    }

    /// Whether [`create_table`](Self::create_table) may be given a database that does not exist, and then makes it or fails by itself.
    fn takes_unknown_databases(&self) -> bool {
        false
    }

    /// Adds a table or a view, or fails if its name is taken.
    fn create_table(&self, _database: &str, _name: &str, _object: CatalogObject) -> Result<()> {
        Err(refusal("creating a table or a view"))
    }

    /// What [`get_table`](Self::get_table) would give once `object` had been created, for a catalog that does not keep a definition as it
    /// is. It touches nothing outside the process. `CREATE TABLE AS` plans its job with this, and then creates it.
    fn preview_table(&self, _database: &str, _name: &str, object: CatalogObject) -> Result<CatalogObject> {
        Ok(object)
    }

    /// Replaces the definition of a table or a view.
    fn alter_table(&self, _database: &str, _name: &str, _object: CatalogObject) -> Result<()> {
        Err(refusal("altering a table or a view"))
    }

    /// Alters a table to `object`, in which the column `from` is called `to`. Only a catalog that holds rows needs to know that.
    fn rename_column(
        &self,
        database: &str,
        name: &str,
        _from: &str,
        _to: &str,
        object: CatalogObject,
    ) -> Result<()> {
        self.alter_table(database, name, object)
    }

    /// Carries out `REPLACE`. By default it alters the table or view; a catalog that holds rows drops them.
    fn replace_table(&self, database: &str, name: &str, object: CatalogObject) -> Result<()> {
        self.alter_table(database, name, object)
    }

    /// Gives a table or a view another name in its database, or fails if that is taken.
    fn rename_table(&self, _database: &str, _name: &str, _new_name: &str) -> Result<()> {
        Err(refusal("renaming a table or a view"))
    }

    /// Removes a table or a view.
    fn drop_table(&self, _database: &str, _name: &str) -> Result<()> {
        Err(refusal("dropping a table or a view"))
    }

    /// Adds a function, or fails if its name is taken.
    fn create_function(&self, _database: &str, _name: &str, _function: CatalogFunction) -> Result<()> {
        Err(refusal("creating a function"))
    }

    /// Removes a function.
    fn drop_function(&self, _database: &str, _name: &str) -> Result<()> {
        Err(refusal("dropping a function"))
    }
}

fn refusal(change: &str) -> Error {
    Error::unsupported(format!("{change} in this catalog"))
        .help("use another catalog; a table, a view or a function may also be TEMPORARY")
}
