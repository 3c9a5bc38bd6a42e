//! A line on the terminal for each of a script's running jobs: a bar if its input ends, and else its rates.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use crossterm::terminal::{Clear, ClearType};
use crossterm::{Command, QueueableCommand, cursor};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle, TermLike};
use parking_lot::Mutex;
use tamias_server::internal::{Activity, Monitor, is_live};
use tamias_table_api::{JobClient, JobStatus, TableEnvironment};

use crate::screen::{self, TerminalGuard};
use crate::text::{compact, printable};

const REFRESH: Duration = Duration::from_millis(200);

/// How long a job runs before it gets a line, so that a short one does not flicker.
const DELAY: Duration = Duration::from_millis(400);

const STEPS: u64 = 1000;

/// Shows the lines until it is dropped.
pub(crate) struct Progress(Option<(Sender<()>, JoinHandle<()>)>);

impl Progress {
    /// Starts to draw the lines, unless standard error is not a terminal.
    pub(crate) fn start(tables: TableEnvironment, monitor: Monitor) -> Self {
        Self(screen::can_draw().then(|| {
            let (alive, dropped) = channel();
            let draw = move || {
                let bars = MultiProgress::with_draw_target(ProgressDrawTarget::term_like(Box::new(
                    BufferedTerminal::default(),
                )));
                let mut lines = HashMap::<String, ProgressBar>::new();
                let _terminal = TerminalGuard::for_bars(bars.clone());
                while dropped.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                    for job in tables.jobs() {
                        let activity = (is_live(&job) && !job.is_remote()).then(|| monitor.activity(&job));
                        if let Some(activity) = activity
                            && activity.elapsed >= DELAY
                        {
                            let line = lines.entry(job.id().to_owned());
                            update(line.or_insert_with(|| bars.add(new_line(&job))), &job, activity);
                        } else if let Some(line) = lines.remove(job.id()) {
                            line.finish_and_clear();
                        }
                    }
                }
                lines.values().for_each(ProgressBar::finish_and_clear);
            };
            (alive, std::thread::spawn(draw))
        }))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            let _ = thread.join();
        }
    }
}

fn style(job: &JobClient) -> ProgressStyle {
    let template = match job.progress() {
        Some(_) => "{prefix} {bar:24.cyan/blue} {percent:>3}% {wide_msg}",
        None => "{prefix} {spinner:.cyan} {wide_msg}",
    };
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

fn new_line(job: &JobClient) -> ProgressBar {
    // A name that is made from a sink's ends in the part that tells it apart.
    let name: Vec<char> = printable(job.name(), false).chars().collect();
    let name: String = match name.len().checked_sub(24) {
        Some(cut @ 1..) => std::iter::once('…').chain(name[cut + 1..].iter().copied()).collect(),
        _ => name.into_iter().collect(),
    };
    ProgressBar::hidden().with_style(style(job)).with_prefix(name)
}

fn update(line: &ProgressBar, job: &JobClient, activity: Activity) {
    let seconds = activity.elapsed.as_secs();
    let read = compact(activity.rows_read as f64);
    let read_rate = compact(activity.read_per_second);
    let written = compact(activity.rows_written as f64);
    let written_rate = compact(activity.written_per_second);
    let state = match job.status() {
        JobStatus::Restarting => "restarting, ",
        _ if job.is_rebuilding() => "rebuilding, ",
        _ => "",
    };
    // The bar of a rebuild gives way to the rates of a job without an end.
    line.set_style(style(job));
    line.update(|bar| {
        bar.set_len(STEPS);
        bar.set_pos((job.progress().unwrap_or(0.0) * STEPS as f64) as u64);
    });
    line.set_message(format!(
        "{state}{}:{:02}  read {read} ({read_rate}/s)  written {written} ({written_rate}/s)",
        seconds / 60,
        seconds % 60
    ));
}

/// Standard error, written a frame at a time. The cursor rests at the start of the last line rather than at its end,
/// where the echo of Ctrl-C would wrap, and leave that line behind.
#[derive(Debug, Default)]
struct BufferedTerminal(Mutex<Vec<u8>>);

impl BufferedTerminal {
    /// To a terminal, a move by zero is a move by one.
    fn go<C: Command>(&self, by: usize, command: fn(u16) -> C) -> io::Result<()> {
        if by == 0 { Ok(()) } else { self.0.lock().queue(command(by as u16)).map(drop) }
    }
}

impl TermLike for BufferedTerminal {
    fn width(&self) -> u16 {
        screen::size().0
    }

    fn height(&self) -> u16 {
        screen::size().1
    }

    fn move_cursor_up(&self, by: usize) -> io::Result<()> {
        self.go(by, cursor::MoveUp)
    }

    fn move_cursor_down(&self, by: usize) -> io::Result<()> {
        self.go(by, cursor::MoveDown)
    }

    fn move_cursor_right(&self, by: usize) -> io::Result<()> {
        self.go(by, cursor::MoveRight)
    }

    fn move_cursor_left(&self, by: usize) -> io::Result<()> {
        self.go(by, cursor::MoveLeft)
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        writeln!(self.0.lock(), "{text}")
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        write!(self.0.lock(), "{text}")
    }

    fn clear_line(&self) -> io::Result<()> {
        self.0.lock().queue(cursor::MoveToColumn(0))?.queue(Clear(ClearType::CurrentLine)).map(drop)
    }

    fn flush(&self) -> io::Result<()> {
        let frame = std::mem::take(&mut *self.0.lock());
        if frame.is_empty() { Ok(()) } else { io::stderr().write_all(&[&frame[..], b"\r"].concat()) }
    }
}
