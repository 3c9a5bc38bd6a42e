//! The process that hosts Python functions, and where it looks for a module.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::json;
use tamias_runtime::catalog::CatalogFunction;
use tamias_runtime::options::{Options, local_path};
use tamias_runtime::{Error, Result};

use super::function::Code;
use super::process::Program;
use super::version_of;
use crate::options::functions::{PYTHON_CLIENT_EXECUTABLE, PYTHON_EXECUTABLE, PYTHON_FILES, PYTHON_PATH};

/// The script with `main` comes first.
const SOURCES: [(&str, &str); 3] = [
    ("tamias_host.py", include_str!("python/tamias_host.py")),
    ("tamias_columns.py", include_str!("python/tamias_columns.py")),
    ("tamias_functions.py", include_str!("python/tamias_functions.py")),
];

pub(super) fn locate(function: &CatalogFunction, options: &Options) -> Result<(Program, Code)> {
    let files = files(options)?;
    let folders = python_folders(options)?;
    let executable =
        options.get_optional(&PYTHON_EXECUTABLE)?.or(options.get_optional(&PYTHON_CLIENT_EXECUTABLE)?);
    let program = Program {
        language: "Python",
        executable: executable.unwrap_or_else(|| "python3".to_owned()).into(),
        // Output is not buffered, and no `__pycache__` is left beside the user's files.
        flags: vec!["-u".into(), "-B".into()],
        sources: SOURCES.iter().map(|(name, source)| (*name, (*source).to_owned())).collect(),
        arguments: folders.iter().unique().map(|folder| folder.clone().into()).collect(),
        version: version_of(&folders.iter().flat_map(|folder| modules_in(folder)).chain(files).collect_vec()),
        is_shared: false,
        help: "SET 'python.executable' to a Python of version 3.10 or later that has PyFlink (`pip install apache-flink`), or else Tamias's package with pyarrow and NumPy",
    };
    let code = Code {
        class: function.class.clone(),
        location: json!({"class": function.class}),
        if_missing: "SET 'python.files' to its file, or to the folder or archive that has it".to_owned(),
    };
    Ok((program, code))
}

/// Where the modules of `python.files` and `python.pythonpath` are found.
pub fn python_folders(options: &Options) -> Result<Vec<PathBuf>> {
    let mut folders = files(options)?.iter().map(|file| importable(file)).collect_vec();
    let more = options.get_optional(&PYTHON_PATH)?.unwrap_or_default();
    folders.extend(std::env::split_paths(&more).filter(|folder| !folder.as_os_str().is_empty()));
    Ok(folders)
}

fn files(options: &Options) -> Result<Vec<PathBuf>> {
    let key = PYTHON_FILES.key;
    let file = |entry: &str| {
        let path = local_path(entry).map_err(|error| error.context(format!("in `{key}`")))?;
        if !path.exists() {
            return Err(Error::invalid_option(format!(
                "`{key}` names `{}`, which does not exist",
                path.display()
            ))
            .help("give files, folders or archives, with `,` between them"));
        }
        Ok(path)
    };
    let entries = options.get_optional(&PYTHON_FILES)?.unwrap_or_default();
    entries.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(file).collect()
}

/// What Python must search in order to find the modules of `file`.
fn importable(file: &Path) -> PathBuf {
    match file.parent() {
        Some(folder) if file.extension().is_some_and(|end| end == "py") => folder.to_owned(),
        _ => file.to_owned(),
    }
}

/// The modules of a folder, and those of its packages.
fn modules_in(folder: &Path) -> Vec<PathBuf> {
    let of_entry = |entry: DirEntry| {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) && path.join("__init__.py").exists() {
            return modules_in(&path);
        }
        if path.extension().is_some_and(|end| end == "py") { vec![path] } else { Vec::new() }
    };
    folder.read_dir().into_iter().flatten().flatten().flat_map(of_entry).collect()
}
