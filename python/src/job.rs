//! Handles on jobs, and the list of those that the end of the interpreter must see to.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::prelude::*;
use tamias_table_api::internal::{JobClientExt, is_live};
use tamias_table_api::{Engine, JobClient};

use crate::error::OrRaise;
use crate::interpreter::{interruptibly, wait};

/// Each engine that has a session in Python or a job that runs.
static ENGINES: Mutex<Vec<Watched>> = Mutex::new(Vec::new());

struct Watched {
    engine: Engine,
    in_use: Weak<()>,
    /// A child of `fork` has its parent's engines, but none of their threads.
    process: u32,
}

impl Watched {
    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

/// Lists the jobs of an engine in [`live_jobs`]. The engine can start more for as long as the result, or a clone of it, is kept.
pub(crate) fn watch(engine: &Engine) -> Arc<()> {
    let in_use = Arc::new(());
    let mut engines = ENGINES.lock();
    engines.retain(|watched| {
        watched.is_inherited()
            || watched.in_use.strong_count() > 0
            || watched.engine.jobs().iter().any(is_live)
    });
    engines.push(Watched {
        engine: engine.clone(),
        in_use: Arc::downgrade(&in_use),
        process: std::process::id(),
    });
    in_use
}

/// The jobs that run in this process.
#[pyfunction]
pub(crate) fn live_jobs(py: Python<'_>) -> Vec<Job> {
    py.detach(|| {
        let engines = ENGINES.lock();
        let jobs = engines
            .iter()
            .filter(|watched| !watched.is_inherited())
            .flat_map(|watched| watched.engine.jobs());
        jobs.filter(|job| !job.is_remote() && is_live(job)).map(Job).collect()
    })
}

/// A job that has been submitted.
#[pyclass(frozen, module = "tamias._engine")]
pub(crate) struct Job(pub(crate) JobClient);

#[pymethods]
impl Job {
    #[getter]
    fn id(&self) -> &str {
        self.0.id()
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    fn status(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.status().to_string())
    }

    /// Whether all its input is known to end.
    fn is_bounded(&self, py: Python<'_>) -> bool {
        py.detach(|| self.0.is_bounded())
    }

    /// Whether its rows go back to the program, rather than to a table.
    fn is_query(&self) -> bool {
        self.0.is_query()
    }

    /// How long it has run, if it has ended here.
    fn runtime_millis(&self, py: Python<'_>) -> Option<i64> {
        py.detach(|| self.0.history().end_time.map(|end| end - self.0.start_time()))
    }

    /// Returns whether it has ended within `seconds`, and raises the cause if it has failed or been cancelled.
    #[pyo3(signature = (seconds = None))]
    fn wait(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<bool> {
        let deadline = seconds.and_then(|seconds| {
            Instant::now().checked_add(Duration::try_from_secs_f64(seconds.max(0.0)).ok()?)
        });
        let left =
            || deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let outcome = wait(py, |patience| match self.0.wait_timeout(patience.min(left())) {
            Some(outcome) => Poll::Ready(outcome.map(|()| true)),
            None if left().is_zero() => Poll::Ready(Ok(false)),
            None => Poll::Pending,
        });
        outcome?.or_raise(py)
    }

    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.0.cancel());
    }

    fn stop(&self, py: Python<'_>) {
        py.detach(|| self.0.stop());
    }

    /// Takes a savepoint, and returns its folder. If it `stops` the job, that may drain first.
    fn savepoint(
        &self,
        py: Python<'_>,
        folder: Option<PathBuf>,
        stops: bool,
        drains: bool,
    ) -> PyResult<String> {
        let job = self.0.clone();
        interruptibly(py, move || {
            let folder = folder.map_or_else(|| job.savepoint_dir(), Ok)?;
            let path =
                if stops { job.stop_with_savepoint(folder, drains) } else { job.trigger_savepoint(folder) };
            Ok(path?.to_string_lossy().into_owned())
        })
    }
}
