//! Imports point one way, within each crate as between them.
//!
//! A module's imports are all paths in its code and in that of the modules below it, apart from tests. A path that goes
//! through a re-export counts for the module that defines the item. The files within one top module may use each
//! other, as those of a recursive grammar must.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The root of each crate, and its top modules, lowest first. A module imports only from the layers before its own.
const LAYERS: [(&str, &str); 7] = [
    (
        "runtime/src/lib.rs",
        "secrets warnings memory < error < time < types < options < data < storage < catalog < connector < state \
         < aggregates < operators < graph < task < checkpoint < job < internal",
    ),
    (
        "planner/src/lib.rs",
        "limits < config < parser < catalog < expr < functions < logical < environment < binder < stream < batch \
         < identity < session < internal",
    ),
    (
        "connectors/src/lib.rs",
        "options pattern http keystore migration threads < format < db generated s3 \
         < blackhole cdc datagen document elasticsearch faker filesystem folder_catalog iceberg jdbc kafka print < internal",
    ),
    (
        "table-api/src/lib.rs",
        "options batch dormant foreign < flink_home < hosted < config fault_tolerance program_table remote < job < result engine < session \
         < check served testing < internal",
    ),
    ("server/src/lib.rs", "http monitor < completion < gateway < console < service"),
    (
        "sql-client/src/lib.rs",
        "allocator exit stdio text < screen signal table < log < interrupt output progress < args < input session \
         < check script serve shell submit test < state < command < internal",
    ),
    (
        "python/src/lib.rs",
        "error < interpreter types < output values < columns < current_rows job < stream < functions result < feed < session \
         < testing < _engine",
    ),
];

#[test]
fn each_top_module_imports_only_from_lower_layers() {
    let faults = LAYERS
        .iter()
        .flat_map(|(root, layers)| faults(&Path::new(WORKSPACE).join(root), layers))
        .collect_vec();
    assert!(faults.is_empty(), "these imports do not point downwards:\n{}", faults.join("\n"));
}

#[test]
fn an_import_is_found_through_re_exports_and_macros_but_not_in_tests() {
    let folder = tempfile::tempdir().unwrap();
    let count_faults = |low: &str| {
        fs::write(folder.path().join("lib.rs"), "mod high; mod low; pub use high::{A as Renamed};").unwrap();
        fs::write(folder.path().join("high.rs"), "use crate::low::{self}; pub struct A;").unwrap();
        fs::write(folder.path().join("low.rs"), low).unwrap();
        faults(&folder.path().join("lib.rs"), "low < high").len()
    };
    assert_eq!(count_faults("use crate::Renamed;"), 1);
    assert_eq!(count_faults("fn f() { vec![super::high::A]; }"), 1);
    assert_eq!(count_faults("#[cfg(test)] mod tests { use crate::high::A; }"), 0);
}

/// A line for each import in the crate at `root` that does not come from a lower layer or from its own top module.
fn faults(root: &Path, layers: &str) -> Vec<String> {
    let layer_of = |module: &str| {
        let found = layers.split('<').position(|layer| layer.split_whitespace().contains(&module));
        found.unwrap_or_else(|| panic!("give the module `{module}` of {} a layer", root.display()))
    };
    let mut krate = Crate::default();
    krate.read_module(Vec::new(), root, root.parent().unwrap());
    let mut faults = Vec::new();
    for (names, module) in &krate.modules {
        let Some(user) = names.first() else { continue };
        let own_layer = layer_of(user);
        for path in &module.paths {
            let definer = krate.resolve(names, path).unwrap_or_default();
            if definer.first().is_some_and(|definer| definer != user && layer_of(definer) >= own_layer) {
                faults.push(format!("{}: {}", module.file.display(), path.join("::")));
            }
        }
    }
    faults
}

/// The names that lead to a module or an item.
type Names = Vec<String>;

#[derive(Default)]
struct Crate {
    modules: BTreeMap<Names, Module>,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// The path that each `use` binds to a name.
    bindings: BTreeMap<String, Names>,
    /// All paths in its code.
    paths: Vec<Names>,
    /// The modules that it declares with `mod name;`.
    children: Vec<String>,
}

impl Crate {
    fn read_module(&mut self, names: Names, file: &Path, folder: &Path) {
        let mut module = Module { file: file.to_owned(), ..Module::default() };
        module.visit_file(&syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap());
        for child in &module.children {
            let folder = folder.join(child);
            let file = if folder.join("mod.rs").exists() {
                folder.join("mod.rs")
            } else {
                folder.with_extension("rs")
            };
            self.read_module([names.as_slice(), std::slice::from_ref(child)].concat(), &file, &folder);
        }
        self.modules.insert(names, module);
    }

    /// The module that defines what `path` means in `start`. Another crate's items have none.
    fn resolve(&self, start: &[String], path: &[String]) -> Option<Names> {
        let mut at = start.to_vec();
        for (index, name) in path.iter().enumerate() {
            let module = &self.modules[&at];
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if module.children.contains(name) => at.push(name.clone()),
                _ => {
                    return match module.bindings.get(name) {
                        Some(bound) if bound[0] != *name => {
                            self.resolve(&at, &[bound, &path[index + 1..]].concat())
                        }
                        _ => (index > 0).then_some(at),
                    };
                }
            }
        }
        Some(at)
    }
}

impl Module {
    fn add_use(&mut self, mut path: Names, tree: &syn::UseTree) {
        let (last, alias) = match tree {
            syn::UseTree::Path(next) => {
                path.push(next.ident.to_string());
                return self.add_use(path, &next.tree);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            syn::UseTree::Glob(_) => return self.paths.push(path),
            syn::UseTree::Name(name) => (&name.ident, None),
            syn::UseTree::Rename(renamed) => (&renamed.ident, Some(renamed.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        self.bindings.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone());
        self.paths.push(path);
    }
}

impl<'ast> Visit<'ast> for Module {
    fn visit_item_mod(&mut self, item: &'ast syn::ItemMod) {
        // A module that is written in place is a test or a list of re-exports.
        if item.content.is_none() && !is_for_tests(&item.attrs) {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.add_use(Vec::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// The path in `pub(in ..)` imports nothing.
    fn visit_visibility(&mut self, _: &'ast syn::Visibility) {}

    fn visit_macro(&mut self, call: &'ast syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<syn::Expr, syn::Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
    }
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    let is_test =
        |attribute: &syn::Attribute| attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test");
    attributes.iter().any(|attribute| attribute.path().is_ident("cfg") && is_test(attribute))
}
