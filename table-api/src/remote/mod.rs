//! Running a job on an Apache Flink cluster instead of in this process.
//!
//! The planner restates the job as SQL, `translate` and `tables` put its options into Flink's terms, and `Launcher.java` has the
//! user's own Flink plan and submit it. That JVM then stays as the job's client, so that TLS and high availability
//! work as the user's Flink is set up for them.

mod job;
mod launcher;
pub(crate) mod options;
mod tables;
mod translate;

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

pub(crate) use job::RemoteJob;
use tamias_planner::{Insert, Planner};
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use self::launcher::Launcher;
use self::options::{ADDRESS, IS_REMOTE};
use self::translate::Translator;
use crate::client::REST_PORT;

const DEFAULT_PORT: u16 = 8081;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A job in Flink's terms.
pub(crate) struct Parcel {
    name: String,
    address: (String, u16),
    config: Options,
    statements: Vec<String>,
    translator: Translator,
}

/// Whether `inserts` are for a cluster. The rows of a query are not.
pub(crate) fn takes(inserts: &[Insert], options: &Options) -> Result<bool> {
    Ok(options.get(&IS_REMOTE)? && inserts.iter().all(|insert| insert.table_name().is_some()))
}

impl Parcel {
    pub(crate) fn new(planner: &Planner, inserts: &[Insert], name: &str, options: &Options) -> Result<Self> {
        let mut translator = Translator::default();
        let config = translator.session(options, name)?;
        let statements = planner.restate(inserts, |table| translator.table(table))?;
        let address = (options.get(&ADDRESS)?, options.get_optional(&REST_PORT)?.unwrap_or(DEFAULT_PORT));
        Ok(Self { name: name.to_owned(), address, config, statements, translator })
    }

    /// Returns once the cluster has accepted the job.
    pub(crate) fn submit(mut self) -> Result<RemoteJob> {
        let (launcher, (host, port)) = (Launcher::find()?, &self.address);
        check_reachable(host, *port)?;
        self.config.set(REST_PORT.key, port.to_string());
        self.translator.warn(&self.name);
        tracing::info!("job `{}` is being planned by Flink, for the cluster at {host}:{port}", self.name);
        RemoteJob::submit(
            launcher.start()?,
            &self.name,
            &self.config,
            &self.statements,
            self.translator.given,
        )
    }
}

/// Flink's own client would try for a minute, and then not say where.
fn check_reachable(host: &str, port: u16) -> Result<()> {
    let connect = || {
        let mut outcome = Err(std::io::ErrorKind::NotFound.into());
        for address in (host, port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        outcome
    };
    connect().map(drop).map_err(|cause| {
        Error::io(format_args!("cannot reach a Flink cluster at {host}:{port}"), &cause)
            .help("`rest.address` and `rest.port` are those of its web interface")
    })
}
