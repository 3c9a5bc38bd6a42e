//! One client's session: its statements, which are executed in order, and the operations that it has yet to close.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use tamias_table_api::internal::{Answer, STACK_SIZE, ServedSession};
use tamias_table_api::option::Options;
use tamias_table_api::{Error, ErrorKind, JobClient, Result, split_script};
use uuid::Uuid;

use super::operation::Operation;
use crate::completion::pieces::significant;
use crate::monitor::is_live;

/// How many operations a session remembers. Some clients close none, so the oldest that is over makes room for a new one.
const MAX_OPERATIONS: usize = 256;

/// The most text that the `INSERT`s of an open statement set may have, as for any statement.
const MAX_SET_MIB: usize = 8;

/// How often a statement that waits for its job looks whether it still should.
const POLL: Duration = Duration::from_millis(100);

/// The words with which a statement may start that configures a session.
const CONFIGURING: [&str; 9] = ["SET", "RESET", "CREATE", "DROP", "ALTER", "USE", "LOAD", "UNLOAD", "ADD"];

pub(super) struct Session {
    served: ServedSession,
    queries: Arc<RunningQueries>,
    last_request: Mutex<Instant>,
    work: Mutex<Work>,
    /// The `INSERT`s since `BEGIN STATEMENT SET`, until its `END`.
    statement_set: Mutex<Option<Vec<String>>>,
}

#[derive(Default)]
struct Work {
    /// Oldest first.
    operations: VecDeque<(Uuid, Arc<Operation>)>,
    queue: VecDeque<Task>,
    /// Whether a thread is working through the queue.
    has_worker: bool,
    is_closed: bool,
}

struct Task {
    statement: String,
    overrides: Options,
    operation: Arc<Operation>,
}

/// The queries of all sessions.
pub(super) struct RunningQueries {
    most: usize,
    jobs: Mutex<Vec<JobClient>>,
}

impl Session {
    pub(super) fn new(served: ServedSession, queries: Arc<RunningQueries>) -> Self {
        Self {
            served,
            queries,
            last_request: Mutex::new(Instant::now()),
            work: Mutex::default(),
            statement_set: Mutex::default(),
        }
    }

    pub(super) fn served(&self) -> &ServedSession {
        &self.served
    }

    pub(super) fn touch(&self) {
        *self.last_request.lock() = Instant::now();
    }

    pub(super) fn idle_time(&self) -> Duration {
        self.last_request.lock().elapsed()
    }

    /// Queues a statement, and returns the handle of its operation.
    pub(super) fn submit(self: &Arc<Self>, statement: String, overrides: Options) -> Result<Uuid> {
        let mut work = self.work.lock();
        if work.is_closed {
            return Err(Error::invalid_query("the session has been closed"));
        }
        work.make_room()?;
        if !work.has_worker {
            let session = self.clone();
            let thread = std::thread::Builder::new().name("tamias-session".to_owned()).stack_size(STACK_SIZE);
            thread
                .spawn(move || session.work_through_queue())
                .map_err(|cause| Error::io("cannot start a thread", &cause))?;
            work.has_worker = true;
        }
        let handle = Uuid::new_v4();
        let operation = Arc::new(Operation::default());
        work.operations.push_back((handle, operation.clone()));
        work.queue.push_back(Task { statement, overrides, operation });
        Ok(handle)
    }

    /// Executes a statement that has no result, and waits for it.
    pub(super) fn configure(self: &Arc<Self>, statement: String) -> Result<()> {
        if !CONFIGURING.iter().any(|word| starts_with(&statement, &[word])) {
            return Err(Error::invalid_query("this statement does not configure a session")
                .help(format!("those that do start with {}", CONFIGURING.join(", "))));
        }
        let handle = self.submit(statement, Options::default())?;
        let outcome = self.operation(handle)?.wait();
        self.close_operation(handle);
        outcome
    }

    pub(super) fn operation(&self, handle: Uuid) -> Result<Arc<Operation>> {
        let work = self.work.lock();
        let found =
            work.operations.iter().rfind(|(own, _)| *own == handle).map(|(_, operation)| operation.clone());
        found.ok_or_else(|| {
            Error::invalid_query(format!("the session has no operation {handle}")).help(format!(
                "it has been closed, or was over and not among the session's last {MAX_OPERATIONS}"
            ))
        })
    }

    pub(super) fn close_operation(&self, handle: Uuid) {
        let mut work = self.work.lock();
        let position = work.operations.iter().rposition(|(own, _)| *own == handle);
        let Some((_, operation)) = position.and_then(|position| work.operations.remove(position)) else {
            return;
        };
        work.queue.retain(|task| !Arc::ptr_eq(&task.operation, &operation));
        drop(work);
        operation.close();
    }

    /// Cancels the queries whose rows nobody has asked for in `timeout`.
    pub(super) fn abandon_queries(&self, timeout: Duration) {
        let operations =
            self.work.lock().operations.iter().map(|(_, operation)| operation.clone()).collect_vec();
        operations.iter().for_each(|operation| operation.abandon_after(timeout));
    }

    /// Cancels its queries, and the statements that have not begun. Its other jobs go on.
    pub(super) fn close(&self) {
        let work = std::mem::replace(&mut *self.work.lock(), Work { is_closed: true, ..Work::default() });
        work.operations.iter().for_each(|(_, operation)| operation.close());
    }

    fn work_through_queue(&self) {
        loop {
            let mut work = self.work.lock();
            let Some(Task { statement, overrides, operation }) = work.queue.pop_front() else {
                work.has_worker = false;
                return;
            };
            drop(work);
            if operation.is_running() {
                let answer = catch_unwind(AssertUnwindSafe(|| self.execute(&statement, &overrides)));
                let answer = answer.unwrap_or_else(|_| {
                    Err(Error::internal("the statement has caused a panic, which the server has logged"))
                });
                operation.settle(answer.and_then(|answer| self.see_through(answer, &operation)));
            }
        }
    }

    /// A client may send a statement set whole, or else statement by statement.
    fn execute(&self, statement: &str, overrides: &Options) -> Result<Answer> {
        let mut set = self.statement_set.lock();
        let is_only = |words: &[&str]| {
            starts_with(statement, words)
                && significant(statement).skip(words.len()).all(|piece| piece.text == ";")
        };
        match &mut *set {
            None if is_only(&["BEGIN", "STATEMENT", "SET"]) => *set = Some(Vec::new()),
            None if is_only(&["END"]) => {
                return Err(Error::invalid_query("there is no statement set to END")
                    .help("BEGIN STATEMENT SET opens one"));
            }
            None if is_unclosed_set(statement) => {
                // Flink's client sends each line that ends in a semicolon, and waits for more if it finds these words.
                return Err(Error::syntax("Encountered \"<EOF>\" before the END of the statement set"));
            }
            None => return self.served.execute(statement, overrides),
            Some(inserts) if is_only(&["END"]) => {
                let whole = (!inserts.is_empty())
                    .then(|| format!("EXECUTE STATEMENT SET BEGIN\n{}END", inserts.concat()));
                *set = None;
                if let Some(whole) = whole {
                    return self.served.execute(&whole, overrides);
                }
            }
            Some(inserts) => {
                self.served
                    .check_insert(statement, overrides)
                    .map_err(|error| error.context("in a statement set, which END closes"))?;
                if inserts.iter().map(String::len).sum::<usize>() + statement.len() > MAX_SET_MIB << 20 {
                    return Err(Error::new(
                        ErrorKind::LimitExceeded,
                        format!("the statement set has more than {MAX_SET_MIB} MiB of text"),
                    ));
                }
                inserts.extend(split_script(statement).iter().map(|insert| format!("{}\n;\n", insert.text)));
            }
        }
        self.served.ok()
    }

    /// Counts a query against the server's limit, and waits for the job of an `INSERT` under `table.dml-sync`.
    fn see_through(&self, answer: Answer, operation: &Operation) -> Result<Answer> {
        if let Some(job) = answer.result.job_client().filter(|_| answer.result.is_query()) {
            self.queries.admit(job)?;
        }
        while let Some(job) = answer.awaited.as_ref().filter(|_| operation.is_running()) {
            if let Some(outcome) = job.wait_timeout(POLL) {
                return outcome.map(|()| answer);
            }
        }
        Ok(answer)
    }
}

impl Work {
    fn make_room(&mut self) -> Result<()> {
        if self.operations.len() < MAX_OPERATIONS {
            return Ok(());
        }
        let oldest =
            self.operations.iter().position(|(_, operation)| operation.is_over()).ok_or_else(|| {
                Error::new(
                    ErrorKind::LimitExceeded,
                    format!("the session has {MAX_OPERATIONS} statements that wait or run"),
                )
                .help("wait for some of them, or close them")
            })?;
        self.operations.remove(oldest);
        self.queue.retain(|task| task.operation.is_running());
        Ok(())
    }
}

impl RunningQueries {
    pub(super) fn new(most: usize) -> Self {
        Self { most, jobs: Mutex::default() }
    }

    fn admit(&self, job: &JobClient) -> Result<()> {
        let mut jobs = self.jobs.lock();
        jobs.retain(is_live);
        if jobs.len() >= self.most {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                format!("the server is running as many queries as it may, which is {}", self.most),
            )
            .help("close one, or raise `tamias.server.max-queries`"));
        }
        jobs.push(job.clone());
        Ok(())
    }
}

fn starts_with(statement: &str, words: &[&str]) -> bool {
    let mut pieces = significant(statement);
    words.iter().all(|word| pieces.next().is_some_and(|piece| piece.text.eq_ignore_ascii_case(word)))
}

/// Only within a statement set is a semicolon a part of its statement.
fn is_unclosed_set(statement: &str) -> bool {
    matches!(split_script(statement)[..], [only] if significant(only.text).last().is_some_and(|last| last.text == ";"))
}
