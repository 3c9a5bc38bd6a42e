//! A thread's own conversation with a host: a thread of the JVM, or a whole Python process.
//!
//! A task is a thread, so tasks run their functions in parallel, and each has instances of its own, as in Flink.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use parking_lot::Mutex;
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::CancelTokenExt;
use tamias_runtime::{Error, ErrorKind, Result};

use super::process::{POLL, Process, Program};

/// How many conversations are kept for the next job, since a Python process takes long to start.
const MOST_IDLE: usize = 2;
/// A host may need this long to start on a busy machine, however short the timeout for its functions is.
const LEAST_START_TIMEOUT: Duration = Duration::from_secs(180);

thread_local! {
    static LANES: RefCell<Vec<Weak<Lane>>> = const { RefCell::new(Vec::new()) };
}

/// The processes of one program.
pub(super) struct Host {
    pub(super) program: Program,
    /// The process of all lanes, if the program has one.
    shared: Mutex<Option<Arc<Process>>>,
    idle: Mutex<Vec<Connection>>,
    is_released: AtomicBool,
}

/// One request at a time goes through it. After a request that was not answered it is of no more use.
pub(super) struct Lane {
    host: Arc<Host>,
    connection: Mutex<Option<Connection>>,
}

struct Connection {
    process: Arc<Process>,
    id: u32,
    replies: Receiver<Vec<u8>>,
}

impl Host {
    pub(super) fn new(program: Program) -> Self {
        Self {
            program,
            shared: Mutex::default(),
            idle: Mutex::default(),
            is_released: AtomicBool::new(false),
        }
    }

    /// The lane of the current thread. A process starts if that needs one.
    pub(super) fn lane(self: &Arc<Self>) -> Result<Arc<Lane>> {
        LANES.with_borrow_mut(|lanes| {
            lanes.retain(|lane| lane.strong_count() > 0);
            let mut open = lanes.iter().filter_map(Weak::upgrade);
            if let Some(lane) = open.find(|lane| Arc::ptr_eq(&lane.host, self) && lane.is_usable()) {
                return Ok(lane);
            }
            let lane = Arc::new(Lane { host: self.clone(), connection: Mutex::new(Some(self.connect()?)) });
            lanes.push(Arc::downgrade(&lane));
            Ok(lane)
        })
    }

    /// Lets go of the processes, each of which ends with its last lane.
    pub(super) fn release(&self) {
        self.is_released.store(true, Ordering::SeqCst);
        self.idle.lock().clear();
        *self.shared.lock() = None;
    }

    fn connect(&self) -> Result<Connection> {
        while let Some(idle) = self.idle.lock().pop() {
            if idle.process.is_alive() {
                return Ok(idle);
            }
        }
        let mut shared = self.shared.lock();
        let process = match shared.as_ref().filter(|process| process.is_alive()) {
            Some(process) => process.clone(),
            None => Arc::new(Process::start(&self.program)?),
        };
        if self.program.is_shared {
            *shared = Some(process.clone());
        }
        let (id, replies) = process.open_lane();
        Ok(Connection { process, id, replies })
    }
}

impl Lane {
    pub(super) fn is_usable(&self) -> bool {
        self.connection.lock().as_ref().is_some_and(|connection| connection.process.is_alive())
    }

    /// The answer to `message`. It fails if the host makes no progress for `timeout`, or the thread's job is cancelled.
    pub(super) fn ask(&self, message: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        self.exchange(message, timeout, CancelToken::check_thread)
    }

    /// As [`ask`](Self::ask), for what is also done after a job has been cancelled.
    pub(super) fn ask_in_any_case(&self, message: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        self.exchange(message, timeout, || Ok(()))
    }

    fn exchange(&self, message: &[u8], timeout: Duration, goes_on: fn() -> Result<()>) -> Result<Vec<u8>> {
        let mut kept = self.connection.lock();
        let language = self.host.program.language;
        let connection = kept.take().ok_or_else(|| {
            Error::new(ErrorKind::Io, format!("the process that runs {language} functions was given up"))
        })?;
        let Connection { process, id, replies } = &connection;
        let allowed = || if process.has_started() { timeout } else { timeout.max(LEAST_START_TIMEOUT) };
        process.send(*id, message, allowed(), goes_on)?;
        let mut last_progress = Instant::now();
        let mut had_started = process.has_started();
        loop {
            match replies.recv_timeout(POLL) {
                Ok(reply) if !reply.is_empty() => {
                    *kept = Some(connection);
                    return Ok(reply);
                }
                Ok(_) => last_progress = Instant::now(),
                Err(RecvTimeoutError::Timeout) if process.is_alive() => {}
                Err(_) => return Err(process.death()),
            }
            goes_on()?;
            if !had_started && process.has_started() {
                had_started = true;
                last_progress = Instant::now();
            }
            if last_progress.elapsed() >= allowed() {
                return Err(process.kill_for_silence(allowed()));
            }
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let mut idle = self.host.idle.lock();
        if idle.len() < MOST_IDLE && !self.host.is_released.load(Ordering::SeqCst) {
            idle.extend(self.connection.get_mut().take());
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.process.is_alive() {
            self.process.close_lane(self.id);
        }
    }
}
