//! Making requests from blocking code. Each is handed to a runtime that all buckets share.
//!
//! The client repeats a request for a few seconds by itself. Those of a job's tables are repeated here for longer, since a job
//! without checkpoints would lose all its work to an outage.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use object_store::ClientOptions;
use object_store::aws::AmazonS3;
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::CancelTokenExt;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};
use tokio::runtime::{Builder, Runtime};

use super::options::RETRY_TIMEOUT;
use super::{client, faults};

const CANCEL_INTERVAL: Duration = Duration::from_millis(100);
/// How often a request is made again whose answer has broken off. The client does that only for an object's bytes, and
/// not if they have stalled for long.
const BODY_RETRIES: u32 = 2;
/// The wait before a job's request is made again.
const PAUSE: Duration = Duration::from_millis(500);

/// The client of one bucket.
pub(super) struct Requests {
    bucket: String,
    pub(super) store: AmazonS3,
    /// How `store` connects.
    connection: ClientOptions,
    plain_client: OnceLock<object_store::Result<HttpClient>>,
    secrets: Vec<String>,
    runtime: &'static Runtime,
    job: Option<JobRetries>,
}

struct JobRetries {
    cancel: CancelToken,
    timeout: Duration,
    /// A store that has never answered most likely has another address, so it is not waited for.
    has_answered: AtomicBool,
    /// Whether the user has been told of the present outage.
    has_warned: AtomicBool,
}

/// A request that is under way.
pub(super) type Request<T> = mpsc::Receiver<object_store::Result<T>>;

pub(super) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(2).thread_name("tamias-s3").enable_all().build()
    });
    RUNTIME.as_ref().map_err(|cause| Error::io("cannot start a thread", cause))
}

impl Requests {
    pub(super) fn new(bucket: &str, options: &Options, cancel: Option<&CancelToken>) -> Result<Self> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let builder = client::configure(bucket, options, variables)?;
        let secrets = client::secrets_of(&builder);
        let connection = client::connection_of(&builder);
        let store = builder.build().map_err(|cause| {
            Error::invalid_option(format!(
                "cannot use the bucket `{bucket}`: {}",
                faults::describe(&cause, &secrets)
            ))
        })?;
        let runtime = runtime()?;
        let timeout = options.get(&RETRY_TIMEOUT)?;
        let job = cancel.map(|cancel| JobRetries {
            cancel: cancel.clone(),
            timeout,
            has_answered: AtomicBool::new(false),
            has_warned: AtomicBool::new(false),
        });
        Ok(Self {
            bucket: bucket.to_owned(),
            store,
            connection,
            plain_client: OnceLock::new(),
            secrets,
            runtime,
            job,
        })
    }

    /// A client for the requests that `store` can only sign.
    pub(super) fn plain_client(&self) -> io::Result<&HttpClient> {
        let client = self.plain_client.get_or_init(|| ReqwestConnector::default().connect(&self.connection));
        client.as_ref().map_err(|error| faults::describe(error, &self.secrets))
    }

    /// Makes a request and waits for its answer. A job's is made again while the store is out.
    pub(super) fn ask<T, F>(&self, request: impl Fn(AmazonS3) -> F) -> io::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let start = Instant::now();
        let mut body_retries = 0;
        loop {
            self.check_not_cancelled()?;
            let error = match self.answer_to(&self.start(request(self.store.clone())))? {
                Ok(answer) => return Ok(answer),
                Err(error) if faults::broke_off(&error) && body_retries < BODY_RETRIES => {
                    body_retries += 1;
                    std::thread::sleep(client::FIRST_BACKOFF);
                    continue;
                }
                Err(error) => error,
            };
            let cause = faults::describe(&error, &self.secrets);
            let Some(job) = &self.job else { return Err(cause) };
            let may_come_back = job.has_answered.load(Ordering::Relaxed) && faults::may_pass(&error);
            if !may_come_back || start.elapsed() >= job.timeout {
                return Err(cause);
            }
            if !job.has_warned.swap(true, Ordering::Relaxed) {
                warn(format!("waiting up to {:?} for the bucket `{}`: {cause}", job.timeout, self.bucket));
            }
            job.cancel.sleep(PAUSE).map_err(|error| given_up(&error))?;
        }
    }

    /// Starts a request, and does not wait.
    pub(super) fn start<T: Send + 'static>(
        &self,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Request<T> {
        let (sender, answer) = mpsc::channel();
        self.runtime.spawn(async move { _ = sender.send(request.await) });
        answer
    }

    /// Waits for the answer, unless the job is cancelled first.
    pub(super) fn wait<T>(&self, request: Request<T>) -> io::Result<T> {
        self.answer_to(&request)?.map_err(|error| faults::describe(&error, &self.secrets))
    }

    fn answer_to<T>(&self, request: &Request<T>) -> io::Result<object_store::Result<T>> {
        let answer = loop {
            self.check_not_cancelled()?;
            match request.recv_timeout(CANCEL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                answer => break answer.map_err(io::Error::other)?,
            }
        };
        if let (Some(job), Ok(_)) = (&self.job, &answer) {
            job.has_answered.store(true, Ordering::Relaxed);
            job.has_warned.store(false, Ordering::Relaxed);
        }
        Ok(answer)
    }

    fn check_not_cancelled(&self) -> io::Result<()> {
        let outcome = self.job.as_ref().map_or_else(CancelToken::check_thread, |job| job.cancel.check());
        outcome.map_err(|error| given_up(&error))
    }
}

fn given_up(cancellation: &Error) -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, cancellation.message())
}
