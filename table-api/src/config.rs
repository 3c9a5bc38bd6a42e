//! How a session is set up, and its configuration as it goes.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tamias_runtime::internal::options::{as_literal, with_environment};
use tamias_runtime::internal::warnings::{record, warn};
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use crate::options::client::{ConsoleOptions, LogOptions, REST_PORT, ShellOptions};
use crate::options::fault_tolerance::SAVEPOINT_DIR;
use crate::options::target::{ADDRESS, TARGET};
use crate::options::{self, Effect, Target, current_name, server, with_current_names};

/// What a [`TableEnvironment`](crate::TableEnvironment) starts with.
#[derive(Debug, Clone)]
pub struct EnvironmentSettings {
    pub(crate) catalog: String,
    pub(crate) database: String,
    pub(crate) config: TableConfig,
}

impl EnvironmentSettings {
    /// Jobs emit changes as their input comes. This is the default.
    pub fn in_streaming_mode() -> Self {
        Self {
            catalog: "default_catalog".to_owned(),
            database: "default_database".to_owned(),
            config: TableConfig::default(),
        }
    }

    /// Jobs read input that ends, and emit only final results.
    pub fn in_batch_mode() -> Self {
        let settings = Self::in_streaming_mode();
        settings.config.set_literally("execution.runtime-mode", "batch");
        settings
    }

    /// Sets an option, which `RESET` then returns to. See [`TableConfig::set`].
    pub fn with_option(self, key: &str, value: &str) -> Result<Self> {
        let config = self.config.fork();
        config.set(key, value)?;
        Ok(Self { config, ..self })
    }

    /// Names the catalog that the session starts in.
    #[must_use]
    pub fn with_built_in_catalog_name(self, name: &str) -> Self {
        Self { catalog: name.to_owned(), ..self }
    }

    /// Names the database that the session starts in.
    #[must_use]
    pub fn with_built_in_database_name(self, name: &str) -> Self {
        Self { database: name.to_owned(), ..self }
    }
}

impl Default for EnvironmentSettings {
    fn default() -> Self {
        Self::in_streaming_mode()
    }
}

/// A session's options, which `SET` changes too. Each statement reads them when it is submitted. Clones
/// share them.
#[derive(Debug, Clone, Default)]
pub struct TableConfig(Arc<Mutex<Layers>>);

#[derive(Debug, Default)]
struct Layers {
    /// The options of the execution environment, which the session's own override.
    root: Option<TableConfig>,
    /// What `RESET` returns to.
    initial: Values,
    current: Values,
    /// The keys that have been said to have no effect.
    noted: BTreeSet<String>,
    /// Whether the program has asked for the console's options, and so serves one.
    has_console: bool,
}

/// Options with each `${env:NAME}` replaced, and the same as they were written.
#[derive(Debug, Clone, Default)]
struct Values {
    resolved: Options,
    written: Options,
}

impl TableConfig {
    /// Sets an option. Each `${env:NAME}` in the value is replaced by that environment variable.
    ///
    /// It is an error if the value is not one that the option takes, if the key looks misspelt, or if it
    /// belongs to a feature that is not built. Any other option that Tamias lacks is accepted with a warning,
    /// unless `execution.target` is `remote` by then.
    pub fn set(&self, key: &str, value: &str) -> Result<&Self> {
        let resolved = with_environment(key, value)?;
        if options::check(key, &resolved, Target::of_session(&self.snapshot())?)? == Effect::None {
            self.warn_of(key, options::without_effect(key));
        }
        self.0.lock().current.set(key, resolved, value);
        Ok(self)
    }

    /// The value that has been set, if one has.
    pub fn get(&self, key: &str) -> Option<String> {
        self.as_set().text(key).map(str::to_owned)
    }

    /// Returns an option to the value that the session started with.
    pub fn reset(&self, key: &str) {
        let Layers { initial, current, .. } = &mut *self.0.lock();
        match initial.resolved.text(key).zip(initial.written.text(key)) {
            Some((resolved, written)) => current.set(key, resolved.to_owned(), written),
            None => current.remove(key),
        }
    }

    /// Sets an option that is known to be sound, and in whose value nothing is replaced.
    pub(crate) fn set_literally(&self, key: &str, value: &str) {
        self.0.lock().current.set(key, value.to_owned(), &as_literal(value));
    }

    pub(crate) fn reset_all(&self) {
        let Layers { initial, current, .. } = &mut *self.0.lock();
        current.clone_from(initial);
    }

    /// All that is set now, under today's names.
    pub(crate) fn snapshot(&self) -> Options {
        self.merged(|values| with_current_names(&values.resolved))
    }

    /// All that is set now, under the names by which it was set.
    pub(crate) fn as_set(&self) -> Options {
        self.merged(|values| values.resolved.clone())
    }

    /// The same, with each `${env:NAME}` as that.
    pub(crate) fn as_written(&self) -> Options {
        self.merged(|values| values.written.clone())
    }

    /// As [`as_written`](Self::as_written), but under today's names and without the options of its root.
    pub(crate) fn own(&self) -> Options {
        with_current_names(&self.0.lock().current.written)
    }

    /// A configuration of its own, which starts as this one is now.
    pub(crate) fn fork(&self) -> Self {
        let layers = self.0.lock();
        let current = layers.current.clone();
        Self(Arc::new(Mutex::new(Layers {
            root: layers.root.as_ref().map(Self::fork),
            initial: current.clone(),
            current,
            noted: layers.noted.clone(),
            has_console: false,
        })))
    }

    /// A fork with only those of its own options that `is_kept` holds for. It is given today's name of each.
    pub(crate) fn filtered(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let fork = self.fork();
        let written = self.0.lock().current.written.clone();
        for (key, _) in written.iter().filter(|(key, _)| !is_kept(current_name(key))) {
            fork.0.lock().current.remove(key);
        }
        fork.fork()
    }

    /// An empty configuration, whose options override those of this one.
    pub(crate) fn child(&self) -> Self {
        let child = Self::default();
        child.set_root(self.clone());
        child
    }

    fn merged(&self, part: impl Fn(&Values) -> Options + Copy) -> Options {
        let layers = self.0.lock();
        let mut options = layers.root.as_ref().map(|root| root.merged(part)).unwrap_or_default();
        options.extend(part(&layers.current).iter());
        options
    }

    /// Warns of the options of a console or of a cluster that have no effect on a session whose jobs run here.
    pub(crate) fn warn_of_unused(&self, options: &Options) {
        if Target::of_session(options) != Ok(Target::Local) {
            return;
        }
        if options.text(REST_PORT.key).is_some() && !self.0.lock().has_console {
            let key = REST_PORT.key;
            self.warn_of(
                key,
                format!("the option `{key}` has no effect here: only the `tamias` command has a console"),
            );
        }
        for key in server::OPTIONS.iter().map(|option| option.key()).filter(|key| options.text(key).is_some())
        {
            self.warn_of(
                key,
                format!("the option `{key}` has no effect here: give it to `tamias serve` with -D"),
            );
        }
        if options.text(ADDRESS.key).is_some() {
            let key = ADDRESS.key;
            self.warn_of(
                key,
                format!(
                    "jobs run in this process: `{key}` has no effect unless `{}` is `remote`",
                    TARGET.key
                ),
            );
        }
    }

    /// The warning about each key is logged only once.
    fn warn_of(&self, key: &str, warning: String) {
        let is_new = self.0.lock().noted.insert(key.to_owned());
        if is_new { warn(warning) } else { record(warning) }
    }

    pub(crate) fn set_root(&self, root: Self) {
        self.0.lock().root = Some(root);
    }
}

impl Values {
    fn set(&mut self, key: &str, resolved: String, written: &str) {
        self.resolved.set(key, resolved);
        self.written.set(key, written);
    }

    fn remove(&mut self, key: &str) {
        self.resolved.remove(key);
        self.written.remove(key);
    }
}

/// The options that the console and the shell honour, rather than the session.
pub trait TableConfigExt {
    /// The console that the options ask for, if `rest.port` is set and is not a cluster's. It is for the caller to serve.
    fn console(&self) -> Result<Option<ConsoleOptions>>;

    /// `execution.checkpointing.savepoint-dir`. It is an error if that is not set.
    fn savepoint_dir(&self) -> Result<PathBuf>;

    /// How a shell is to show a query.
    fn shell(&self) -> Result<ShellOptions>;

    /// What is logged, and how.
    fn log(&self) -> Result<LogOptions>;
}

impl TableConfigExt for TableConfig {
    fn console(&self) -> Result<Option<ConsoleOptions>> {
        self.0.lock().has_console = true;
        let options = self.snapshot();
        match Target::of_session(&options)? {
            Target::Local => ConsoleOptions::read(&options),
            Target::Cluster => Ok(None),
        }
    }

    fn savepoint_dir(&self) -> Result<PathBuf> {
        savepoint_dir(&self.snapshot())
    }

    fn shell(&self) -> Result<ShellOptions> {
        ShellOptions::read(&self.snapshot())
    }

    fn log(&self) -> Result<LogOptions> {
        LogOptions::read(&self.snapshot())
    }
}

/// See [`TableConfigExt::savepoint_dir`].
pub(crate) fn savepoint_dir(options: &Options) -> Result<PathBuf> {
    let dir = match Target::of_session(options)? {
        Target::Local => options.get_optional(&SAVEPOINT_DIR)?,
        // The folder is on the cluster, and may be any URI.
        Target::Cluster => options.text(SAVEPOINT_DIR.key).map(PathBuf::from),
    };
    dir.ok_or_else(|| {
        Error::invalid_option("there is no folder for the savepoint")
            .help(format!("SET '{}' = '..'", SAVEPOINT_DIR.key))
    })
}
