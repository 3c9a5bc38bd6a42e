//! The jars of a session: those of `ADD JAR` and of `pipeline.jars`.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tamias_runtime::catalog::CatalogFunction;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::{Options, local_path};
use tamias_runtime::{Error, Result};

use crate::options::functions::JARS;

/// How the names of the jars start whose connectors, formats and drivers are built in. Flink's come with and without `sql-`.
const BUILT_IN: &[&str] = &[
    "flink-avro",
    "flink-connector-elasticsearch",
    "flink-connector-files",
    "flink-connector-jdbc",
    "flink-connector-kafka",
    "flink-connector-mysql-cdc",
    "flink-connector-opensearch",
    "flink-connector-postgres-cdc",
    "flink-connector-upsert-kafka",
    "flink-csv",
    "flink-faker",
    "flink-jdbc",
    "flink-json",
    "flink-parquet",
    "flink-s3-fs",
    "flink-shaded-hadoop",
    "kafka-clients",
    "mariadb-java-client",
    "mysql-connector",
    "postgresql-",
    "sqlite-jdbc",
];

/// The jars that `ADD JAR` has named, in that order. A local one has its whole path.
#[derive(Default)]
pub(crate) struct Jars(Mutex<Vec<String>>);

impl Jars {
    pub(crate) fn add(&self, jar: &str) -> Result<()> {
        let path = local_jar(jar);
        if is_built_in(jar) {
            warn(format!(
                "what `{}` has is built in, so that jar is only needed on a Flink cluster",
                file_name(jar)
            ));
        } else if let Ok(path) = &path {
            check_exists(path)?;
        }
        let name = path.map_or_else(|_| jar.to_owned(), |path| path.to_string_lossy().into_owned());
        let mut added = self.0.lock();
        if !added.contains(&name) {
            added.push(name);
        }
        Ok(())
    }

    pub(crate) fn remove(&self, jar: &str) -> Result<()> {
        let name = local_jar(jar).map_or_else(|_| jar.to_owned(), |path| path.to_string_lossy().into_owned());
        let mut added = self.0.lock();
        let position = added.iter().position(|other| *other == name).ok_or_else(|| {
            Error::invalid_query(format!("the jar `{name}` has not been added"))
                .help("SHOW JARS lists those that have")
        })?;
        added.remove(position);
        Ok(())
    }

    /// Adds jars as another session's [`added`](Self::added) has given them.
    pub(crate) fn extend(&self, jars: &[String]) {
        self.0.lock().extend_from_slice(jars);
    }

    pub(crate) fn added(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    /// The added jars that a job takes to a cluster. One that is built in here and absent may be in Flink's `lib`.
    pub(crate) fn for_cluster(&self) -> Vec<String> {
        self.added().into_iter().filter(|jar| !is_built_in_and_absent(jar)).collect()
    }

    /// The files in which the class of `function` is looked for, in that order.
    pub(super) fn for_function(&self, function: &CatalogFunction, options: &Options) -> Result<Vec<PathBuf>> {
        let configured = options.get_optional(&JARS)?.unwrap_or_default();
        let file = |jar: String| {
            let path = local_jar(&jar).map_err(|error| error.context(format!("in the jar `{jar}`")))?;
            check_exists(&path).map(|()| path)
        };
        let jars = function.jars.iter().cloned().chain(self.added()).chain(configured);
        let files: Vec<PathBuf> = jars.filter(|jar| !is_built_in_and_absent(jar)).map(file).try_collect()?;
        Ok(files.into_iter().unique().collect())
    }
}

/// The file that a path or a `file:` URL names.
pub(crate) fn local_jar(jar: &str) -> Result<PathBuf> {
    local_path(&if jar.starts_with("file:") {
        percent_decode_str(jar).decode_utf8_lossy()
    } else {
        jar.into()
    })
}

fn check_exists(path: &Path) -> Result<()> {
    if path.is_file() {
        return Ok(());
    }
    Err(Error::invalid_query(format!("there is no jar `{}`", path.display()))
        .help("give the path of a file on this machine; a relative one starts at the current folder"))
}

fn file_name(jar: &str) -> &str {
    jar.rsplit(['/', '\\']).next().unwrap_or(jar)
}

fn is_built_in(jar: &str) -> bool {
    let name = file_name(jar).to_lowercase().replacen("flink-sql-", "flink-", 1);
    BUILT_IN.iter().any(|start| name.starts_with(start))
}

fn is_built_in_and_absent(jar: &str) -> bool {
    is_built_in(jar) && !local_jar(jar).is_ok_and(|path| path.is_file())
}
