//! A job on a Flink cluster, as its launcher reports it.

use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::ChildStdin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::Deserialize;
use serde_json::{Value, json};
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::internal::connector::cluster_path;
use tamias_runtime::internal::options::hide_secrets;
use tamias_runtime::job::JobStatus;
use tamias_runtime::options::Options;
use tamias_runtime::time::{Clock, SystemClock};
use tamias_runtime::{Error, ErrorKind, Result};

use super::launcher::Process;

/// A handle on a remote job. Cloning is cheap, and dropping it leaves the job running.
#[derive(Clone)]
pub(crate) struct RemoteJob(Arc<Shared>);

struct Shared {
    id: String,
    name: String,
    start_time: i64,
    /// The launcher's standard input, or `None` once the launcher is to end.
    commands: Mutex<Option<ChildStdin>>,
    /// Held while a savepoint is awaited, as the launcher's answers do not say what they are to.
    saving: Mutex<()>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_restarting: bool,
    /// Whether it has been asked to stop or to cancel.
    is_ending: bool,
    savepoint: Option<Result<PathBuf>>,
    outcome: Option<Result<()>>,
}

/// A line from the launcher.
#[derive(Deserialize)]
#[serde(tag = "event", content = "text", rename_all = "kebab-case")]
enum Event {
    /// Flink could not plan the job.
    Refused(String),
    /// The cluster did not accept the job.
    Unsubmitted(String),
    /// The cluster has accepted the job under this id.
    Submitted(String),
    Running(String),
    Saved(String),
    Unsaved(String),
    Finished,
    Canceled(String),
    Failed(String),
    /// The cluster no longer answers.
    Lost(String),
}

impl RemoteJob {
    /// `given` are all the options whose secrets are to be kept out of errors.
    pub(super) fn submit(
        mut process: Process,
        name: &str,
        config: &Options,
        statements: &[String],
        given: Vec<Options>,
    ) -> Result<Self> {
        let mut commands = process.child.stdin.take();
        let lines = process.child.stdout.take();
        let lines =
            lines.into_iter().flat_map(|lines| BufReader::new(lines).split(b'\n').map_while(Result::ok));
        // The JVM may print lines of its own to standard output, which are passed over.
        let mut events = lines.filter_map(|line| serde_json::from_slice::<Event>(&line).ok());
        let hidden = move |error: Error| given.iter().fold(error, hide_secrets);

        let config: Value = config.iter().collect();
        send(&mut commands, &json!({ "config": config, "statements": statements }));
        let id = match events.next() {
            Some(Event::Submitted(id)) => Ok(id),
            Some(Event::Refused(why)) => {
                let help = match why.contains("factory") || why.contains("ClassNotFound") {
                    true => {
                        "a connector, format or function needs its jar in `lib` of FLINK_HOME, or in `pipeline.jars`"
                    }
                    false => "nothing has been submitted",
                };
                Err(Error::invalid_query(format!("Flink refuses the job: {why}")).help(help))
            }
            Some(Event::Unsubmitted(why)) => {
                Err(Error::new(ErrorKind::Remote, format!("the job was not accepted: {why}")))
            }
            _ => Err(Error::new(ErrorKind::Io, format!("Flink's client ended: {}", process.error_output()))
                .help("it needs Flink 2 in FLINK_HOME, and a JDK that this Flink runs on")),
        };
        let id = id.map_err(&hidden)?;
        process.remove_files();
        tracing::info!("job `{name}` started on the Flink cluster, with id {id}");

        let job = Self(Arc::new(Shared {
            id,
            name: name.to_owned(),
            start_time: SystemClock.now(),
            commands: Mutex::new(commands),
            saving: Mutex::default(),
            state: Mutex::default(),
            changed: Condvar::new(),
        }));
        let shared = job.0.clone();
        let follow = move || {
            let outcome = events.find_map(|event| shared.take(event, &hidden));
            let outcome = outcome.unwrap_or_else(|| Err(lost("Flink's client ended")));
            match outcome.as_ref().map_err(Error::kind) {
                Ok(()) => tracing::info!("job `{}` finished", shared.name),
                Err(ErrorKind::Cancelled) => tracing::info!("job `{}` was cancelled", shared.name),
                Err(_) => {}
            }
            shared.commands.lock().take();
            shared.state.lock().outcome =
                Some(outcome.map_err(|error| hidden(error.context(format!("in job `{}`", shared.name)))));
            shared.changed.notify_all();
            drop(process);
        };
        let thread = std::thread::Builder::new().name("tamias-remote".to_owned());
        thread.spawn(follow).map(|_| job).map_err(Error::no_thread)
    }

    pub(crate) fn id(&self) -> &str {
        &self.0.id
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn start_time(&self) -> i64 {
        self.0.start_time
    }

    pub(crate) fn status(&self) -> JobStatus {
        let state = self.0.state.lock();
        match &state.outcome {
            None if state.is_restarting => JobStatus::Restarting,
            None => JobStatus::Running,
            Some(Ok(())) => JobStatus::Finished,
            Some(Err(error)) if error.kind() == ErrorKind::Cancelled => JobStatus::Canceled,
            Some(Err(_)) => JobStatus::Failed,
        }
    }

    pub(crate) fn wait(&self) -> Result<()> {
        let mut state = self.0.state.lock();
        self.0.changed.wait_while(&mut state, |state| state.outcome.is_none());
        state.outcome.clone().unwrap_or(Ok(()))
    }

    pub(crate) fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        let mut state = self.0.state.lock();
        self.0.changed.wait_while_for(&mut state, |state| state.outcome.is_none(), timeout);
        state.outcome.clone()
    }

    pub(crate) fn cancel(&self) {
        self.0.state.lock().is_ending = true;
        send(&mut self.0.commands.lock(), &json!({ "command": "cancel" }));
    }

    /// Flink has no clean stop without a savepoint.
    pub(crate) fn stop(&self) {
        if !self.0.state.lock().is_ending {
            self.cancel();
        }
    }

    pub(crate) fn stop_with_savepoint(&self, dir: &Path, drains: bool) -> Result<PathBuf> {
        let dir = cluster_path(&dir.to_string_lossy())?;
        self.save(&json!({ "command": "stop", "dir": dir, "drains": drains }), true)
    }

    pub(crate) fn trigger_savepoint(&self, dir: &Path) -> Result<PathBuf> {
        let dir = cluster_path(&dir.to_string_lossy())?;
        self.save(&json!({ "command": "savepoint", "dir": dir }), false)
    }

    /// Sends a command that makes a savepoint, and waits for that; or for the job's end, if the command `stops` it.
    fn save(&self, command: &Value, stops: bool) -> Result<PathBuf> {
        let _turn = self.0.saving.lock();
        let mut state = self.0.state.lock();
        state.savepoint = None;
        state.is_ending |= stops;
        send(&mut self.0.commands.lock(), command);
        self.0.changed.wait_while(&mut state, |state| {
            state.outcome.is_none() && state.savepoint.as_ref().is_none_or(|saved| stops && saved.is_ok())
        });
        state.is_ending &= !stops;
        state.savepoint.take().unwrap_or_else(|| {
            Err(Error::invalid_query(format!(
                "job `{}` has ended already, so it has no state to save",
                self.0.name
            )))
        })
    }
}

impl Shared {
    /// Returns the job's outcome, if `event` is that.
    fn take(&self, event: Event, hidden: impl Fn(Error) -> Error) -> Option<Result<()>> {
        let mut state = self.state.lock();
        match event {
            Event::Running(status) => {
                state.is_restarting = status == "RESTARTING";
                if state.is_restarting {
                    tracing::warn!(
                        "job `{}` has failed, and Flink restarts it; the cause is at /#/job/running/{}/exceptions of the cluster",
                        self.name,
                        self.id
                    );
                }
            }
            Event::Saved(path) => state.savepoint = Some(Ok(path.into())),
            Event::Unsaved(why) => {
                state.savepoint =
                    Some(Err(hidden(Error::new(ErrorKind::Remote, format!("no savepoint was made: {why}")))));
            }
            Event::Finished => return Some(Ok(())),
            Event::Canceled(why) => return Some(Err(Error::new(ErrorKind::Cancelled, why))),
            Event::Failed(why) => return Some(Err(Error::new(ErrorKind::Remote, why))),
            Event::Lost(why) => return Some(Err(lost(&why))),
            Event::Refused(_) | Event::Unsubmitted(_) | Event::Submitted(_) => {}
        }
        self.changed.notify_all();
        None
    }
}

impl fmt::Debug for RemoteJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteJob").field("id", &self.0.id).field("name", &self.0.name).finish()
    }
}

/// If the launcher has gone, the end of its output says so.
fn send(commands: &mut Option<ChildStdin>, line: &Value) {
    if let Some(commands) = commands {
        let _ = commands.write_all(format!("{line}\n").as_bytes());
    }
}

fn lost(why: &str) -> Error {
    Error::new(ErrorKind::Io, format!("lost contact with the job: {why}"))
        .help("it may still be running; look at the cluster")
}
