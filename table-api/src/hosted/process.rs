//! A process that hosts functions, and the socket to it.
//!
//! The socket is the process's standard input, so whatever a function prints goes to the log and cannot disturb it. A frame is the
//! number of its lane and the length of its [message](super::message), each in four little-endian bytes, and then that message. An
//! empty one from the process says that the lane is getting on. An empty one to it says that nobody waits for that lane any more.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use itertools::Itertools;
use parking_lot::Mutex;
use tamias_runtime::internal::options::is_allowed;
use tamias_runtime::{Error, ErrorKind, Result};
use tempfile::TempDir;

use super::columns::offset;

/// How often a thread that waits looks whether it still should.
pub(super) const POLL: Duration = Duration::from_millis(50);
/// How many of its last lines explain a process's death.
const KEPT_LINES: usize = 12;
/// What a function prints without a line's end is logged in pieces of this size.
const LONGEST_LINE: u64 = 1 << 16;

/// The variables that Java and Python need in order to run, which a host has whatever its server's sessions may read.
const BASIC_VARIABLES: &[&str] = &[
    "FLINK_HOME",
    "HOME",
    "JAVA_HOME",
    "JAVA_TOOL_OPTIONS",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LD_LIBRARY_PATH",
    "PATH",
    "PYTHONHOME",
    "PYTHONPATH",
    "TMPDIR",
    "TZ",
    "VIRTUAL_ENV",
];

/// How to start a host.
#[derive(PartialEq)]
pub(super) struct Program {
    pub(super) language: &'static str,
    pub(super) executable: PathBuf,
    /// The arguments before the path of the first source file.
    pub(super) flags: Vec<OsString>,
    /// The host's own files, by name.
    pub(super) sources: Vec<(&'static str, String)>,
    /// The arguments after that path.
    pub(super) arguments: Vec<OsString>,
    /// Changes with the user's files, where a process would not read those again.
    pub(super) version: String,
    /// Whether one process serves all lanes. Otherwise each has its own.
    pub(super) is_shared: bool,
    /// What to do if it does not start.
    pub(super) help: &'static str,
}

/// A running host. It is killed when this is dropped, and ends by itself if Tamias is.
pub(super) struct Process {
    language: &'static str,
    help: &'static str,
    child: Mutex<Child>,
    socket: Mutex<UnixStream>,
    inbox: Arc<Mutex<Inbox>>,
    logger: JoinHandle<()>,
}

/// What the threads that read from a process have for the others.
#[derive(Default)]
struct Inbox {
    lanes: HashMap<u32, Sender<Vec<u8>>>,
    last_lane: u32,
    has_started: bool,
    has_ended: bool,
    last_lines: VecDeque<String>,
}

impl Process {
    pub(super) fn start(program: &Program) -> Result<Self> {
        let unwritable = |cause| Error::io("cannot write to the temporary folder", &cause);
        let folder = tempfile::Builder::new().prefix("tamias-host").tempdir().map_err(unwritable)?;
        for (name, source) in &program.sources {
            std::fs::write(folder.path().join(name), source).map_err(unwritable)?;
        }
        Self::spawn(program, folder).map_err(|cause| {
            Error::io(format_args!("cannot run `{}`", program.executable.display()), &cause)
                .help(program.help)
        })
    }

    fn spawn(program: &Program, folder: TempDir) -> io::Result<Self> {
        let (socket, its_socket) = UnixStream::pair()?;
        socket.set_write_timeout(Some(POLL))?;
        let (output, its_output) = io::pipe()?;
        let child = Command::new(&program.executable)
            .args(&program.flags)
            .args(program.sources.first().map(|(name, _)| folder.path().join(name)))
            .args(&program.arguments)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| is_inherited(&name.to_string_lossy())))
            .stdin(OwnedFd::from(its_socket))
            .stdout(its_output.try_clone()?)
            .stderr(its_output)
            // Ctrl-C is for Tamias, whose jobs need their functions in order to stop cleanly.
            .process_group(0)
            .spawn()?;
        let inbox = Arc::new(Mutex::new(Inbox::default()));
        let language = program.language;
        let frames = socket.try_clone()?;
        let for_frames = inbox.clone();
        thread::Builder::new().name("tamias-host".to_owned()).spawn(move || {
            // The socket's end is the process's, whatever the error.
            let _ = deliver_frames(frames, folder, &for_frames);
            let mut inbox = for_frames.lock();
            inbox.has_ended = true;
            inbox.lanes.clear();
        })?;
        let for_lines = inbox.clone();
        let logger = thread::Builder::new()
            .name("tamias-host-log".to_owned())
            .spawn(move || log_lines(language, output, &for_lines))?;
        Ok(Self {
            language,
            help: program.help,
            child: Mutex::new(child),
            socket: Mutex::new(socket),
            inbox,
            logger,
        })
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.inbox.lock().has_ended && matches!(self.child.lock().try_wait(), Ok(None))
    }

    pub(super) fn has_started(&self) -> bool {
        self.inbox.lock().has_started
    }

    /// A new lane's number, and where its messages arrive until the process ends.
    pub(super) fn open_lane(&self) -> (u32, Receiver<Vec<u8>>) {
        let (sender, receiver) = unbounded();
        let mut inbox = self.inbox.lock();
        inbox.last_lane += 1;
        let lane = inbox.last_lane;
        if !inbox.has_ended {
            inbox.lanes.insert(lane, sender);
        }
        (lane, receiver)
    }

    pub(super) fn close_lane(&self, lane: u32) {
        self.inbox.lock().lanes.remove(&lane);
        // A process that does not take this has been ended by the attempt.
        let _ = self.send(lane, &[], Duration::from_secs(5), || Ok(()));
    }

    /// Sends a frame. Half a frame would garble all lanes, so the process is killed if it takes nothing for `timeout`, or if
    /// `goes_on` fails while it takes nothing.
    pub(super) fn send(
        &self,
        lane: u32,
        message: &[u8],
        timeout: Duration,
        goes_on: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let head = [lane.to_le_bytes(), offset(message.len())?.to_le_bytes()].concat();
        let mut socket = self.socket.lock();
        for mut rest in [head.as_slice(), message] {
            let mut last_progress = Instant::now();
            while !rest.is_empty() {
                match socket.write(rest) {
                    Ok(written) => {
                        rest = &rest[written..];
                        last_progress = Instant::now();
                    }
                    Err(cause)
                        if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                    {
                        let waited = last_progress.elapsed();
                        if waited >= timeout {
                            return Err(self.kill_for_silence(timeout));
                        }
                        // A healthy host reads again within a pause of its garbage collector.
                        if waited >= Duration::from_secs(5) {
                            goes_on().inspect_err(|_| self.kill())?;
                        }
                    }
                    Err(_) => return Err(self.death()),
                }
            }
        }
        Ok(())
    }

    /// Kills a process that has not got on for `timeout`, which is the only way to stop a function that loops.
    pub(super) fn kill_for_silence(&self, timeout: Duration) -> Error {
        self.kill();
        let message =
            format!("a {} function has not answered for {} s", self.language, timeout.as_secs_f64());
        Error::new(ErrorKind::Io, message)
            .help("if one call of it may take that long, raise `tamias.functions.timeout`")
    }

    /// The error for a process that has gone, with its last words.
    pub(super) fn death(&self) -> Error {
        let deadline = Instant::now() + Duration::from_secs(1);
        while !self.logger.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        self.kill();
        let status =
            self.child.lock().wait().map_or_else(|cause| cause.to_string(), |status| status.to_string());
        let inbox = self.inbox.lock();
        let error = if inbox.has_started {
            Error::new(
                ErrorKind::Io,
                format!("the process that runs {} functions has ended, with {status}", self.language),
            )
        } else {
            Error::invalid_option(format!(
                "the process for {} functions did not start, with {status}",
                self.language
            ))
            .help(self.help)
        };
        if inbox.last_lines.is_empty() {
            return error;
        }
        let error = match inbox.last_lines.iter().any(|line| line.contains("OutOfMemoryError")) {
            true => error.help("raise `-Xmx` in JAVA_TOOL_OPTIONS, or lower `tamias.state.memory-limit`"),
            false => error,
        };
        error.context(format!("its last output was:\n    {}", inbox.last_lines.iter().join("\n    ")))
    }

    fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill().and_then(|()| child.wait());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The executable may be a script, whose own child only the socket's end reaches.
        let _ = self.socket.lock().shutdown(Shutdown::Both);
        self.kill();
    }
}

/// Hands each frame to its lane. The `folder` of the sources is deleted with the first, as the host has read them by then.
fn deliver_frames(socket: UnixStream, folder: TempDir, inbox: &Mutex<Inbox>) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    let mut folder = Some(folder);
    loop {
        let mut number = || {
            let mut bytes = [0; 4];
            socket.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
        };
        let lane = number()?;
        let mut message = vec![0; number()? as usize];
        socket.read_exact(&mut message)?;
        drop(folder.take());
        let mut inbox = inbox.lock();
        inbox.has_started = true;
        if let Some(lane) = inbox.lanes.get(&lane) {
            let _ = lane.send(message);
        }
    }
}

/// Logs what functions print. What a host prints before it has started is only kept, to explain why it did not.
fn log_lines(language: &str, output: PipeReader, inbox: &Mutex<Inbox>) {
    let mut output = BufReader::new(output);
    let mut bytes = Vec::new();
    while output.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes).is_ok_and(|read| read > 0) {
        let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        bytes.clear();
        let mut inbox = inbox.lock();
        if inbox.last_lines.len() == KEPT_LINES {
            inbox.last_lines.pop_front();
        }
        let has_started = inbox.has_started;
        inbox.last_lines.push_back(line.clone());
        drop(inbox);
        if has_started {
            tracing::info!("{language}: {line}");
        }
    }
}

fn is_inherited(variable: &str) -> bool {
    is_allowed(variable) || BASIC_VARIABLES.contains(&variable)
}
