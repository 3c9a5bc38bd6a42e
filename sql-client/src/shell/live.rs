//! Shows a query's table while it changes, drawn over itself below the statement. What stays in the end is the whole
//! result, or after Ctrl-C the part that was in view.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, queue};
use parking_lot::Mutex;
use tamias_table_api::internal::ShellOptions;
use tamias_table_api::{Error, ErrorKind, Result, TableResult};

use crate::screen::{self, Stream, TerminalGuard};
use crate::table::{Table, clipped};
use crate::text::counted;

/// The time between two frames, and before the first.
const FRAME: Duration = Duration::from_millis(100);

/// The lines of a frame that are not rows, and one for the cursor.
const MARGIN: usize = 6;

/// The lines that are printed at once.
const PAGE: usize = 1000;

/// Printing a long result ends early once it `is_interrupted`.
pub(super) fn show(
    result: TableResult,
    options: ShellOptions,
    is_interrupted: impl Fn() -> bool,
) -> Result<()> {
    let job = result.job_client().cloned();
    let updates = !result.changelog_mode().is_insert_only();
    let table = Mutex::new(Table::new(
        result.schema().iter().map(|field| field.name.clone()).collect(),
        updates,
        options,
    ));
    // A table that only grows is followed at its end.
    let mut view = View { first_row: updates.then_some(0), first_column: 0, height: 0, drawn: 0 };
    let (read, watched) = std::thread::scope(|scope| {
        let (is_reading, ended) = channel::<()>();
        let reader = scope.spawn(|| {
            let _is_reading = is_reading;
            read(result, &table)
        });
        let watched = view.watch(&table, &ended);
        if let Some(job) = &job {
            job.cancel();
        }
        (reader.join().unwrap_or_else(|_| Err(Error::internal("reading a result panicked"))), watched)
    });
    let table = table.into_inner();
    let is_cancelled = read.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled);
    let keeps_view = is_cancelled && view.height > 0;
    let rows = if keeps_view { view.rows(&table) } else { 0..table.len() };
    let mut lines = match table.len() {
        0 => Vec::new(),
        _ if keeps_view => {
            let width = usize::from(screen::size().0);
            table.lines(rows.clone(), view.first_column).iter().map(|line| clipped(line, width)).collect()
        }
        _ => table.lines(rows.clone(), 0),
    };
    match (&read, table.len()) {
        (Ok(()), 0) => lines.push("Empty set".to_owned()),
        (Err(_), 0) => {}
        _ => lines.push(format!(
            "{} {}",
            row_count_text(&table, &rows),
            if read.is_ok() { "in set" } else { "so far" }
        )),
    }
    let mut pages = lines.chunks(PAGE).enumerate().take_while(|(page, _)| *page == 0 || !is_interrupted());
    watched
        .and_then(|()| {
            pages.try_for_each(|(_, lines)| {
                screen::write(Stream::Output, (lines.join("\n") + "\n").as_bytes())
            })
        })
        .map_err(|cause| Error::io("cannot show the result", &cause))?;
    read
}

/// Applies a batch at a time, so that no frame shows a `-U` without its `+U`.
fn read(result: TableResult, table: &Mutex<Table>) -> Result<()> {
    let mut rows = result.rows();
    let mut batch = Vec::new();
    while let Some(row) = rows.next().transpose()? {
        batch.push((row.kind(), row.texts().collect()));
        if rows.is_between_batches() {
            let mut table = table.lock();
            for (kind, cells) in batch.drain(..) {
                table.apply(kind, cells);
            }
        }
    }
    Ok(())
}

struct View {
    /// `None` is as far down as there are rows.
    first_row: Option<usize>,
    first_column: usize,
    /// The rows that fit, once a frame has been drawn.
    height: usize,
    /// The lines of the frame that is on the screen.
    drawn: usize,
}

/// While this lives, keys come one by one and are not echoed.
struct RawMode;

impl View {
    /// Returns once the query has `ended`, or the user has had enough, with the last frame wiped.
    fn watch(&mut self, table: &Mutex<Table>, ended: &Receiver<()>) -> io::Result<()> {
        let has_ended = |within| ended.recv_timeout(within) != Err(RecvTimeoutError::Timeout);
        if has_ended(FRAME) {
            return Ok(());
        }
        let _terminal = TerminalGuard::for_shell();
        let _raw_mode = RawMode::enter()?;
        while !has_ended(Duration::ZERO) {
            let frame = self.frame(&table.lock());
            self.draw(&frame)?;
            if event::poll(FRAME)?
                && let Event::Key(key) = event::read()?
                && !self.take_key(key, &table.lock())
            {
                break;
            }
        }
        self.draw(&[])
    }

    fn rows(&self, table: &Table) -> Range<usize> {
        let lowest = table.len().saturating_sub(self.height);
        let first = self.first_row.unwrap_or(lowest).min(lowest);
        first..table.len().min(first + self.height)
    }

    fn frame(&mut self, table: &Table) -> Vec<String> {
        let (width, height) = screen::size();
        self.height = usize::from(height).saturating_sub(MARGIN).max(1);
        let rows = self.rows(table);
        let status = format!("{}. Running; arrows scroll, Ctrl-C cancels.", row_count_text(table, &rows));
        let lines = table.lines(rows, self.first_column).into_iter().chain([status]);
        lines.map(|line| clipped(&line, usize::from(width))).collect()
    }

    /// Replaces the frame on the screen, after any lines that jobs have said.
    fn draw(&mut self, frame: &[String]) -> io::Result<()> {
        let mut out = Vec::new();
        if self.drawn > 0 {
            queue!(out, cursor::MoveUp(self.drawn as u16))?;
        }
        let said = screen::take_held();
        if !said.is_empty() {
            queue!(out, Clear(ClearType::FromCursorDown))?;
        }
        for line in said.iter().chain(frame) {
            queue!(out, Clear(ClearType::CurrentLine))?;
            write!(out, "{line}\r\n")?;
        }
        queue!(out, Clear(ClearType::FromCursorDown))?;
        self.drawn = frame.len();
        io::stdout().write_all(&out).and_then(|()| io::stdout().flush())
    }

    /// Returns whether to go on.
    fn take_key(&mut self, key: KeyEvent, table: &Table) -> bool {
        let first = self.rows(table).start;
        match key.code {
            _ if key.kind == KeyEventKind::Release => {}
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('q') => return false,
            KeyCode::Up => self.first_row = Some(first.saturating_sub(1)),
            KeyCode::Down => self.first_row = Some(first + 1),
            KeyCode::PageUp => self.first_row = Some(first.saturating_sub(self.height)),
            KeyCode::PageDown => self.first_row = Some(first + self.height),
            KeyCode::Home => self.first_row = Some(0),
            KeyCode::End => self.first_row = None,
            KeyCode::Left => self.first_column = self.first_column.saturating_sub(1),
            KeyCode::Right => {
                self.first_column = (self.first_column + 1).min(table.columns().saturating_sub(1))
            }
            _ => {}
        }
        true
    }
}

/// `3 rows`, or `Rows 5 to 20 of 900`. Those that have left the table count too.
fn row_count_text(table: &Table, shown: &Range<usize>) -> String {
    let total = table.len() + table.evicted;
    match shown.len() == total {
        true => counted(total, "row"),
        false => {
            format!("Rows {} to {} of {total}", table.evicted + shown.start + 1, table.evicted + shown.end)
        }
    }
}

impl RawMode {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let raw_mode = Self;
        crossterm::execute!(io::stdout(), cursor::Hide).map(|()| raw_mode)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // The terminal may be gone.
        let _ = crossterm::execute!(io::stdout(), cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}
