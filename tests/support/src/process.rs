//! A child process that a test watches while it runs.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crate::wait::wait_until;

/// A process whose output is collected as it comes. It is killed when this is dropped.
pub struct Running {
    child: Child,
    said: Arc<Mutex<String>>,
    /// The threads that copy its output into `said`.
    collectors: Vec<JoinHandle<()>>,
}

impl Running {
    /// Starts `command`, and collects both its standard output and its standard error.
    pub fn start(command: &mut Command) -> Self {
        let mut running = Self::start_with_output_unread(command);
        let output = running.child.stdout.take().unwrap();
        running.collect(output);
        running
    }

    /// Starts `command`, and collects only its standard error. The process blocks once the pipe of its standard output
    /// is full, until the test reads [`output_lines`](Self::output_lines).
    pub fn start_with_output_unread(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let errors = child.stderr.take().unwrap();
        let mut running = Self { child, said: Arc::default(), collectors: Vec::new() };
        running.collect(errors);
        running
    }

    /// Takes the standard output that was left unread.
    pub fn output_lines(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.child.stdout.take().unwrap()).lines().map(Result::unwrap)
    }

    /// Its standard input, which the command must have piped.
    pub fn input(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    /// Ends its standard input.
    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// The lines that have been collected so far.
    pub fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }

    /// Waits until `is_so` gives true. The test fails if the process ends before that.
    #[track_caller]
    pub fn until(&mut self, mut is_so: impl FnMut() -> bool) {
        let said = self.said.clone();
        let check = || {
            let has_ended = self.has_ended();
            let is_so = is_so();
            assert!(is_so || !has_ended, "the process has ended:\n{}", self.said());
            is_so
        };
        wait_until(check, || said.lock().unwrap().clone());
    }

    /// Waits until the process has said `text`.
    #[track_caller]
    pub fn until_it_says(&mut self, text: &str) {
        self.until_it_has_said(text, 1);
    }

    /// Waits until the process has said `text` at least so many `times`.
    #[track_caller]
    pub fn until_it_has_said(&mut self, text: &str, times: usize) {
        let said = self.said.clone();
        self.until(|| said.lock().unwrap().matches(text).count() >= times);
    }

    /// Closes its input and waits for its end. Returns its exit status, which is `None` if a signal killed it.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        self.close_input();
        let said = self.said.clone();
        wait_until(|| self.has_ended(), || said.lock().unwrap().clone());
        self.child.wait().unwrap().code()
    }

    /// As [`wait`](Self::wait), and also returns all that it said.
    #[track_caller]
    pub fn finish(mut self) -> (Option<i32>, String) {
        (self.wait(), self.said())
    }

    /// Ends it as a crash would, and returns all that it said.
    pub fn kill(mut self) -> String {
        self.child.kill().unwrap();
        self.finish().1
    }

    /// Sends it a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        send_signal(name, &self.child);
    }

    /// Sends it `TERM`, asserts that it then ends with success, and returns all that it said.
    #[track_caller]
    pub fn stop(self) -> String {
        self.signal("TERM");
        let (status, said) = self.finish();
        assert_eq!(status, Some(0), "{said}");
        said
    }

    fn collect(&mut self, pipe: impl Read + Send + 'static) {
        let said = self.said.clone();
        self.collectors.push(std::thread::spawn(move || {
            for line in BufReader::new(pipe).lines().map_while(Result::ok) {
                *said.lock().unwrap() += &(line + "\n");
            }
        }));
    }

    /// Whether it has ended. Once this gives true, [`said`](Self::said) is complete.
    pub fn has_ended(&mut self) -> bool {
        if self.child.try_wait().unwrap().is_none() {
            return false;
        }
        for collector in self.collectors.drain(..) {
            collector.join().unwrap();
        }
        true
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Sends `child` the signal of that name, such as `TERM`.
pub fn send_signal(name: &str, child: &Child) {
    let id = child.id().to_string();
    assert!(Command::new("sh").args(["-c", "kill -s $0 $1", name, &id]).status().unwrap().success());
}
