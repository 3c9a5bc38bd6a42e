//! `tamias serve`: runs a data folder's jobs, and serves the console and the SQL gateway, until a signal comes.

use std::time::Duration;

use tamias_server::internal::Service;
use tamias_table_api::internal::ServedEngine;
use tamias_table_api::{EnvironmentSettings, Error, ErrorKind};

use crate::allocator;
use crate::args::{ServeArgs, wrong_usage};
use crate::exit::Exit;
use crate::log::{self, report};
use crate::signal::Signal;

/// How long the log waits for jobs that are slow to come back, before it says that the server is ready.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) fn run(args: &ServeArgs) -> Exit {
    allocator::keep_to_small_pages();
    log::start(&args.define);
    let signal = Signal::listen();
    let start = || {
        let settings = args
            .define
            .iter()
            .try_fold(EnvironmentSettings::in_streaming_mode(), |settings, (key, value)| {
                settings.with_option(key, value)
            })?;
        let served = ServedEngine::open(&args.data, &settings)?;
        Ok::<_, Error>((Service::start(&served)?, served))
    };
    let (service, served) = match start() {
        Ok(started) => started,
        Err(error) if error.kind() == ErrorKind::InvalidOption => return wrong_usage(&error),
        Err(error) => {
            report(&error);
            return Exit::Failure;
        }
    };
    served.bring_jobs_back(PATIENCE);
    tracing::info!("the server is ready");
    signal.wait();
    tracing::info!("the server is stopping its jobs, which come back when it starts again");
    let failures = served.close();
    service.stop();
    failures.iter().for_each(report);
    if failures.is_empty() { Exit::Success } else { Exit::Failure }
}
