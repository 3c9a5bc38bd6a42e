//! A server's catalogs: the one in its folder, and those of `CREATE CATALOG`, whose declarations the folder keeps.

use std::collections::BTreeMap;
use std::path::PathBuf;

use parking_lot::Mutex;
use tamias_planner::internal::{CatalogDeclaration, CatalogRegistry};
use tamias_runtime::Result;
use tamias_runtime::connector::ConnectorRegistry;
use tamias_runtime::internal::options::as_literal;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::Options;

use super::folder::{DataFolder, read_json, write_json};
use super::keeper::on_one_line;

type Declarations = BTreeMap<String, CatalogDeclaration>;

pub(super) struct Catalogs {
    pub(super) registry: CatalogRegistry,
    file: PathBuf,
    /// What the file has.
    saved: Mutex<Declarations>,
    /// Those in the file that this server could not open. They stay there for the next, until they are declared anew.
    unopened: Mutex<Declarations>,
}

impl Catalogs {
    /// `home` is the name of the folder's own catalog, and `config` has the server's options.
    pub(super) fn open(home: &str, folder: &DataFolder, config: &Options) -> Result<Self> {
        let mut types = ConnectorRegistry::default();
        tamias_connectors::register_builtin(&mut types);
        let path = as_literal(&folder.path().to_string_lossy());
        let registry = CatalogRegistry::with_home(
            home,
            &Options::from_iter([("type", "tamias"), ("path", &path)]),
            &types,
        )?;
        let file = folder.catalogs_file();
        let saved: Declarations = read_json(&file)?.unwrap_or_default();
        let mut unopened = Declarations::new();
        for (name, declaration) in &saved {
            if let Err(error) = registry.declare(name, declaration.clone(), &types, config) {
                tracing::error!("the catalog `{name}` is left out: {}", on_one_line(&error));
                unopened.insert(name.clone(), declaration.clone());
            }
        }
        Ok(Self { registry, file, saved: Mutex::new(saved), unopened: Mutex::new(unopened) })
    }

    /// Writes the declarations, if a statement has changed them.
    pub(super) fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock();
        let mut declared = self.registry.declarations();
        let mut unopened = self.unopened.lock();
        unopened.retain(|name, _| !declared.contains_key(name));
        declared.extend(unopened.clone());
        if declared == *saved {
            return Ok(());
        }
        write_json(&self.file, &declared)
            .map_err(|error| error.context("the change to the catalogs holds only until the server ends"))?;
        for (name, _) in
            declared.iter().filter(|(name, new)| new.is_in_memory() && !saved.contains_key(*name))
        {
            warn(format!(
                "the catalog `{name}` is in memory, so it is empty each time that the server starts"
            ));
        }
        *saved = declared;
        Ok(())
    }
}
