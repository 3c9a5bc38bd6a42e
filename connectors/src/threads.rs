//! Blocking calls on threads of their own, which a job can leave behind when it is cancelled.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use tamias_runtime::internal::ErrorExt;
use tamias_runtime::{Error, Result};

/// How often a thread that waits looks whether it still should.
pub(crate) const POLL: Duration = Duration::from_millis(50);

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map(drop).map_err(Error::no_thread)
}

/// A thread's next answer, unless `goes_on` fails before that has come.
pub(crate) fn wait_for<T>(answers: &Receiver<T>, goes_on: impl Fn() -> Result<()>) -> Result<T> {
    loop {
        match answers.recv_timeout(POLL) {
            Ok(answer) => return Ok(answer),
            Err(RecvTimeoutError::Timeout) => goes_on()?,
            Err(RecvTimeoutError::Disconnected) => return Err(lost_thread()),
        }
    }
}

pub(crate) fn lost_thread() -> Error {
    Error::internal("the database client has panicked")
}
