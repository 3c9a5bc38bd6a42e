//! The pages that are open, so that each can be given the last state of a process that exits.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};
use tamias_table_api::Error;

use super::error_text;

/// A page asks once a second. One that has not asked for this long is taken to be closed.
const ABSENCE: Duration = Duration::from_millis(2500);

/// The most pages that are waited for.
const MAX_VIEWERS: usize = 64;

#[derive(Default)]
pub(super) struct Viewers {
    state: Mutex<State>,
    has_visited: Condvar,
}

#[derive(Default)]
struct State {
    /// When each page last asked, by the query that it puts on its requests. A page that knows of the exit is left out.
    last_visits: HashMap<String, Instant>,
    failures: Vec<String>,
    is_exiting: bool,
}

impl Viewers {
    /// Notes a request of the page `viewer`, and returns what that is to know of the process. The caller reads the jobs after
    /// this, so an answer that tells of the exit has their last state.
    pub(super) fn visit(&self, viewer: Option<String>) -> Value {
        let mut state = self.state.lock();
        state.last_visits.retain(|_, time| time.elapsed() < ABSENCE);
        if let Some(viewer) = viewer {
            state.last_visits.remove(&viewer);
            if !state.is_exiting && state.last_visits.len() < MAX_VIEWERS {
                state.last_visits.insert(viewer, Instant::now());
            }
            self.has_visited.notify_all();
        }
        json!({ "isExiting": state.is_exiting, "failures": state.failures })
    }

    pub(super) fn show_failure(&self, errors: &[Error]) {
        self.state.lock().failures = errors.iter().map(error_text).collect();
    }

    /// Returns once each open page has asked again. That is at once if none is open.
    pub(super) fn announce_exit(&self) {
        let mut state = self.state.lock();
        state.is_exiting = true;
        while let Some(deadline) = state.last_visits.values().max().map(|time| *time + ABSENCE) {
            if self.has_visited.wait_until(&mut state, deadline).timed_out() {
                break;
            }
        }
    }
}
