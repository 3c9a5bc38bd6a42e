//! A connection that comes back after an outage, and that a job never has to wait for.
//!
//! The clients block, and some cannot be interrupted. So each connection lives on a thread of its own, which is simply left
//! behind when the job is cancelled. It commits only when it is told to, so one that is left behind changes nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tamias_runtime::connector::JobContext;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use super::JdbcTable;
use super::database::Connection;
use super::layout::{Layout, WantedColumns};
use crate::db::{Access, timed_out};
use crate::threads::wait_for;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Session {
    pub(super) table: Arc<JdbcTable>,
    pub(super) job: JobContext,
    access: Access,
    wanted: WantedColumns,
    worker: Option<Worker>,
}

type Task = Box<dyn FnOnce(&mut dyn Connection, &Layout) + Send>;

struct Worker {
    tasks: Sender<Task>,
    thread: JoinHandle<()>,
    is_busy: bool,
}

impl Session {
    /// Connects, and finds the `wanted` columns.
    pub(super) fn open(
        table: &Arc<JdbcTable>,
        access: Access,
        wanted: WantedColumns,
        job: &JobContext,
    ) -> Result<Self> {
        let mut session = Self { table: table.clone(), job: job.clone(), access, wanted, worker: None };
        session.worker = Some(session.connect().map_err(|error| session.explain(error))?);
        Ok(session)
    }

    /// Runs `task` on the connection, after making a new one if the last has failed.
    pub(super) fn run<T: Send + 'static>(
        &mut self,
        task: impl FnOnce(&mut dyn Connection, &Layout) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, answer) = channel();
        self.start(move |connection, layout| drop(sender.send(task(connection, layout))))?;
        let outcome = self.wait(&answer, None).flatten();
        self.end(outcome)
    }

    /// Starts `task`, which reports for itself. [`end`](Self::end) must follow.
    pub(super) fn start(
        &mut self,
        task: impl FnOnce(&mut dyn Connection, &Layout) + Send + 'static,
    ) -> Result<()> {
        let worker =
            self.worker.take().map_or_else(|| self.connect(), Ok).map_err(|error| self.explain(error))?;
        // If the thread is gone, so is the task with its channel, which the caller notices.
        let _ = worker.tasks.send(Box::new(task));
        self.worker = Some(Worker { is_busy: true, ..worker });
        Ok(())
    }

    /// Learns how the task has ended. A failure is the end of the connection.
    pub(super) fn end<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.worker = None;
        } else if let Some(worker) = &mut self.worker {
            worker.is_busy = false;
        }
        outcome.map_err(|error| self.explain(error))
    }

    /// Gives the connection up, so that the next task has a new one.
    pub(super) fn disconnect(&mut self) {
        self.worker = None;
    }

    /// Pauses before the retry that `retries` counts, or gives `error` back if there is to be none.
    pub(super) fn before_retry(&self, error: Error, retries: &mut u32, most: u32) -> Result<()> {
        if error.kind() != ErrorKind::Io || *retries >= most {
            return Err(error);
        }
        *retries += 1;
        let job = &self.job.name;
        let table = &self.table.name;
        warn(format!(
            "job `{job}`: table `{table}` is tried again, {retries} of {most}: {}",
            error.message()
        ));
        self.job.cancel.sleep(FIRST_PAUSE.saturating_mul(retries.saturating_pow(2)).min(LONGEST_PAUSE))
    }

    /// The first connection must succeed at once. Later ones wait for the database to come back.
    fn connect(&self) -> Result<Worker> {
        let start = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let error = match self.spawn() {
                Err(error) if error.kind() == ErrorKind::Io => error,
                other => return other.inspect(|_| self.table.has_connected.store(true, Ordering::Relaxed)),
            };
            let message = format!("cannot connect to {}: {}", self.table.database.address(), error.message());
            // This kind also keeps the job from being restarted for ever.
            if !self.table.has_connected.load(Ordering::Relaxed) {
                return Err(
                    Error::invalid_option(message).help("check `url`, and that the database is running")
                );
            }
            if start.elapsed() >= self.table.options.max_retry_timeout {
                return Err(Error::new(ErrorKind::Io, message).help(
                    "to outlast a longer outage, raise `connection.max-retry-timeout` or take checkpoints",
                ));
            }
            if pause == FIRST_PAUSE {
                warn(format!(
                    "job `{}`: table `{}` waits for its database: {message}",
                    self.job.name, self.table.name
                ));
            }
            self.job.cancel.sleep(pause)?;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn spawn(&self) -> Result<Worker> {
        let (tasks, inbox) = channel::<Task>();
        let (report, reports) = channel();
        let table = self.table.clone();
        let wanted = self.wanted.clone();
        let access = self.access;
        let serve = move || -> Result<()> {
            let link = || {
                let mut connection = table.database.connect(access)?;
                let _ = report.send(Ok(()));
                let remote = connection.describe(&table.remote)?;
                let layout = Layout::new(table.dialect, table.remote.clone(), remote, &wanted)?;
                connection.adapt(&layout).map(|()| (connection, layout))
            };
            let (mut connection, layout) =
                link().inspect_err(|error| drop(report.send(Err(error.clone()))))?;
            let _ = report.send(Ok(()));
            for task in inbox {
                task(connection.as_mut(), &layout);
            }
            Ok(())
        };
        let thread = std::thread::Builder::new().name("jdbc".to_owned()).spawn(move || drop(serve()));
        let thread = thread.map_err(Error::no_thread)?;
        // Describing the table has no time limit, as it may wait for a lock.
        for timeout in [self.table.database.connect_timeout(), None] {
            self.wait(&reports, timeout)??;
        }
        Ok(Worker { tasks, thread, is_busy: false })
    }

    fn wait<T>(&self, answer: &Receiver<T>, timeout: Option<Duration>) -> Result<T> {
        let start = Instant::now();
        wait_for(answer, || {
            self.job.cancel.check()?;
            match timeout.filter(|timeout| start.elapsed() >= *timeout) {
                Some(timeout) => Err(timed_out(timeout)),
                None => Ok(()),
            }
        })
    }

    fn explain(&self, error: Error) -> Error {
        let JdbcTable { name, dialect, database, options, .. } = &*self.table;
        match error.kind() {
            ErrorKind::Cancelled => error,
            _ => error.context(format!(
                "in table `{name}`, which is `{}` of {dialect} at {}",
                options.table_name,
                database.address()
            )),
        }
    }
}

impl Drop for Session {
    /// Waits for an idle connection to be closed properly, since the process may end right after this.
    fn drop(&mut self) {
        if let Some(Worker { tasks, thread, is_busy: false }) = self.worker.take() {
            drop(tasks);
            let _ = thread.join();
        }
    }
}
