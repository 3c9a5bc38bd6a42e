//! Java and Python functions, which run in other processes.
//!
//! An engine has one JVM, and on a server each session and each job has its own. It uses Flink's own classes to type and convert, and a Python process for each thread that
//! calls Python. None starts before a statement calls such a function, and each ends with this process. They keep nothing that a
//! checkpoint needs, so a job that restarts simply gets a new one.
//!
//! `process` carries the messages, `lane` gives each thread its share of a process, and `function` says what the messages mean.

mod call;
mod columns;
mod function;
mod instances;
mod jars;
mod java;
mod lane;
mod message;
mod process;
mod python;
mod replay;
mod types;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tamias_planner::internal::hosted::{FunctionLoader, HostedFunction};
use tamias_runtime::Result;
use tamias_runtime::catalog::{CatalogFunction, FunctionLanguage};
use tamias_runtime::options::Options;

pub use self::instances::{CallFailure, PerThread, RowsCall};
pub(crate) use self::jars::{Jars, local_jar};
use self::lane::Host;
use self::process::Program;
pub use self::python::python_folders;

/// For how many programs the processes are kept, after the jobs that used them have ended.
const KEPT_HOSTS: usize = 4;

/// An engine's hosts, the last to be used last.
#[derive(Default)]
pub(crate) struct Hosts(Mutex<Vec<Arc<Host>>>);

/// Loads the functions of one session.
pub(crate) struct SessionFunctions {
    hosts: Arc<Hosts>,
    pub(crate) jars: Jars,
}

impl Hosts {
    /// Ends the processes that are only kept for later.
    pub(crate) fn release(&self) {
        self.0.lock().drain(..).for_each(|host| host.release());
    }

    fn host(&self, program: Program) -> Arc<Host> {
        let mut hosts = self.0.lock();
        let known = hosts.iter().position(|host| host.program == program);
        let host = known.map_or_else(|| Arc::new(Host::new(program)), |position| hosts.remove(position));
        if hosts.len() == KEPT_HOSTS {
            hosts.remove(0);
        }
        hosts.push(host.clone());
        host
    }
}

impl SessionFunctions {
    pub(crate) fn new(hosts: Arc<Hosts>) -> Self {
        Self { hosts, jars: Jars::default() }
    }
}

impl FunctionLoader for SessionFunctions {
    fn load(&self, function: &CatalogFunction, options: &Options) -> Result<HostedFunction> {
        let load = || {
            let (program, code) = if function.language == FunctionLanguage::Python {
                python::locate(function, options)?
            } else {
                java::locate(function, &self.jars, options)?
            };
            function::load(self.hosts.host(program), code, options)
        };
        load().map_err(|error| error.context(format!("in loading `{}`", function.class)))
    }
}

/// What changes when one of `paths` is written, so that a shell sees a jar that has been built again.
fn version_of(paths: &[PathBuf]) -> String {
    let written = |path: &PathBuf| {
        let time = path.metadata().and_then(|file| file.modified()).ok()?;
        Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos())
    };
    paths.iter().filter_map(written).sum::<u128>().to_string()
}
