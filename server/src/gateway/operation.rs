//! A statement of a session, from when it is submitted until it is closed.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tamias_table_api::internal::Answer;
use tamias_table_api::{Error, ErrorKind, Result};

use super::pages::{PageRequest, Pages};

/// How long a request for results waits for the statement, before it is told to ask again.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Operation {
    state: Mutex<State>,
    settled: Condvar,
}

#[derive(Default)]
enum State {
    /// It is being executed, or waits for its turn. Flink has `PENDING` for the latter, which some clients take for the end.
    #[default]
    Running,
    /// It has been executed. A query's job may still run.
    Finished(Box<Pages>),
    Failed(Error),
    /// The error says why.
    Cancelled(Error),
}

impl Operation {
    /// Its status, as Flink spells it.
    pub(super) fn status(&self) -> &'static str {
        match *self.state.lock() {
            State::Running => "RUNNING",
            State::Finished(_) => "FINISHED",
            State::Failed(_) => "ERROR",
            State::Cancelled(_) => "CANCELED",
        }
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(*self.state.lock(), State::Running)
    }

    /// Whether forgetting it would end nothing.
    pub(super) fn is_over(&self) -> bool {
        match &*self.state.lock() {
            State::Running => false,
            State::Finished(pages) => !pages.is_computing(),
            State::Failed(_) | State::Cancelled(_) => true,
        }
    }

    /// Takes the statement's outcome, unless it has been cancelled meanwhile.
    pub(super) fn settle(&self, outcome: Result<Answer>) {
        let mut state = self.state.lock();
        if let State::Running = *state {
            *state = outcome
                .map_or_else(State::Failed, |answer| State::Finished(Box::new(Pages::new(answer.result))));
        }
        self.settled.notify_all();
    }

    pub(super) fn wait(&self) -> Result<()> {
        let mut state = self.state.lock();
        self.settled.wait_while(&mut state, |state| matches!(state, State::Running));
        match &*state {
            State::Failed(error) | State::Cancelled(error) => Err(error.clone()),
            State::Running | State::Finished(_) => Ok(()),
        }
    }

    /// The JSON of a page of its result.
    pub(super) fn fetch(&self, request: &PageRequest) -> Result<String> {
        let mut state = self.state.lock();
        self.settled.wait_while_for(&mut state, |state| matches!(state, State::Running), PATIENCE);
        match &mut *state {
            State::Running => Ok(request.not_ready()),
            State::Finished(pages) => pages.fetch(request, PATIENCE),
            State::Failed(error) | State::Cancelled(error) => Err(error.clone()),
        }
    }

    /// Ends a query, or keeps a statement that has not begun from being executed. A job that an `INSERT` has started goes on.
    pub(super) fn cancel(&self) -> Result<()> {
        let state = self.state.lock();
        match &*state {
            State::Cancelled(_) => return Ok(()),
            State::Running => {}
            State::Finished(pages) if pages.has_unread_query() => {}
            State::Finished(_) | State::Failed(_) => {
                return Err(Error::invalid_query("the operation is over, so it cannot be cancelled"));
            }
        }
        drop(state);
        self.close();
        Ok(())
    }

    /// Dropping a query's pages cancels its job.
    pub(super) fn close(&self) {
        *self.state.lock() =
            State::Cancelled(Error::new(ErrorKind::Cancelled, "the operation has been cancelled"));
        self.settled.notify_all();
    }

    /// Cancels a query whose rows nobody has asked for in `timeout`.
    pub(super) fn abandon_after(&self, timeout: Duration) {
        // Whoever has the lock is asking for them.
        let Some(mut state) = self.state.try_lock() else { return };
        if let State::Finished(pages) = &*state
            && pages.has_unread_query()
            && pages.idle_time() > timeout
        {
            let error = Error::new(
                ErrorKind::Cancelled,
                format!("nobody has asked for the query's rows in {timeout:?}"),
            );
            *state = State::Cancelled(
                error.help("fetch them sooner, or raise `tamias.server.query-idle-timeout`"),
            );
        }
    }
}
