//! The gateway's open sessions. A thread closes those that have been left, and cancels the queries that nobody reads.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use tamias_table_api::internal::ServedEngine;
use tamias_table_api::option::Options;
use tamias_table_api::{Error, ErrorKind, Result};
use uuid::Uuid;

use super::session::{RunningQueries, Session};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Clones share them.
#[derive(Clone)]
pub(crate) struct Sessions(Arc<Shared>);

struct Shared {
    served: ServedEngine,
    open: Mutex<HashMap<Uuid, Arc<Session>>>,
    queries: Arc<RunningQueries>,
}

impl Sessions {
    pub(crate) fn start(served: ServedEngine) -> Result<Self> {
        let queries = Arc::new(RunningQueries::new(served.options().max_queries));
        let shared = Arc::new(Shared { served, open: Mutex::default(), queries });
        let watched = Arc::downgrade(&shared);
        std::thread::Builder::new()
            .name("tamias-sessions".to_owned())
            .spawn(move || watch(&watched))
            .map_err(|cause| Error::io("cannot start a thread", &cause))?;
        Ok(Self(shared))
    }

    pub(super) fn open(&self, properties: Options) -> Result<Uuid> {
        let session = Session::new(self.0.served.create_session(properties)?, self.0.queries.clone());
        let mut open = self.0.open.lock();
        if open.len() >= self.0.served.options().max_sessions {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                format!("the server has {} open sessions", open.len()),
            )
            .help("close one, or raise `sql-gateway.session.max-num`"));
        }
        let handle = Uuid::new_v4();
        open.insert(handle, Arc::new(session));
        Ok(handle)
    }

    /// The session, which is no longer idle.
    pub(super) fn get(&self, handle: Uuid) -> Result<Arc<Session>> {
        self.0
            .open
            .lock()
            .get(&handle)
            .cloned()
            .inspect(|session| session.touch())
            .ok_or_else(|| missing(handle))
    }

    pub(super) fn close(&self, handle: Uuid) -> Result<()> {
        let session = self.0.open.lock().remove(&handle);
        session.map(|session| session.close()).ok_or_else(|| missing(handle))
    }

    pub(crate) fn close_all(&self) {
        let sessions = std::mem::take(&mut *self.0.open.lock());
        sessions.values().for_each(|session| session.close());
    }
}

fn watch(watched: &Weak<Shared>) {
    while let Some(shared) = watched.upgrade() {
        let options = shared.served.options();
        let is_left =
            |session: &Session| options.session_timeout.is_some_and(|timeout| session.idle_time() > timeout);
        let left = shared.open.lock().extract_if(|_, session| is_left(session)).collect_vec();
        left.iter().for_each(|(_, session)| session.close());
        if let Some(timeout) = options.query_timeout {
            let open = shared.open.lock().values().cloned().collect_vec();
            open.iter().for_each(|session| session.abandon_queries(timeout));
        }
        drop(shared);
        std::thread::sleep(SWEEP_INTERVAL);
    }
}

/// Clients look for Flink's words, in order to open another session.
fn missing(handle: Uuid) -> Error {
    Error::invalid_query(format!("Session '{handle}' does not exist"))
        .help("it has been closed, was idle for `sql-gateway.session.idle-timeout`, or ended with the server; open another")
}
