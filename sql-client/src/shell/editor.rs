//! The line editor.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use reedline::{
    Color, ColumnarMenu, EditCommand, Emacs, ExternalOutput, KeyCode, KeyModifiers, MenuBuilder, Prompt,
    PromptEditMode, PromptHistorySearch, Reedline, ReedlineEvent, ReedlineMenu, Signal, ValidationResult,
    Validator, default_emacs_keybindings,
};
use tamias_table_api::{Error, Result, TableEnvironment, split_script};

use super::Command;
use super::history::History;
use super::syntax::{Colours, Completions};
use crate::screen::{self, TerminalGuard};

const MENU: &str = "completions";

pub(super) struct Editor {
    line: Reedline,
    history: History,
}

pub(super) enum Entry {
    Text(String),
    /// Ctrl-D.
    End,
}

impl Editor {
    /// Setting `is_terminated` ends a [`read`](Self::read).
    pub(super) fn new(tables: TableEnvironment, is_terminated: Arc<AtomicBool>) -> Self {
        let mut keys = default_emacs_keybindings();
        let complete =
            ReedlineEvent::UntilFound(vec![ReedlineEvent::Menu(MENU.to_owned()), ReedlineEvent::MenuNext]);
        keys.add_binding(KeyModifiers::NONE, KeyCode::Tab, complete);
        keys.add_binding(KeyModifiers::SHIFT, KeyCode::BackTab, ReedlineEvent::MenuPrevious);
        keys.add_binding(
            KeyModifiers::ALT,
            KeyCode::Enter,
            ReedlineEvent::Edit(vec![EditCommand::InsertNewline]),
        );
        let mut line = Reedline::create()
            .with_edit_mode(Box::new(Emacs::new(keys)))
            .with_validator(Box::new(StatementValidator))
            .with_highlighter(Box::new(Colours))
            .with_ansi_colors(screen::has_colour())
            .with_completer(Box::new(Completions(tables)))
            .with_menu(ReedlineMenu::EngineCompleter(Box::new(
                ColumnarMenu::default().with_name(MENU).with_marker("> "),
            )))
            .with_quick_completions(true)
            .with_partial_completions(true)
            .with_external_printer(HeldLines)
            .with_break_signal(is_terminated)
            .use_bracketed_paste(true);
        let history = History::load(line.history_mut());
        Self { line, history }
    }

    /// Ctrl-C gives an empty text.
    pub(super) fn read(&mut self) -> Result<Entry> {
        let _terminal = TerminalGuard::for_shell();
        Ok(
            match self
                .line
                .read_line(&SqlPrompt)
                .map_err(|cause| Error::io("cannot use the terminal", &cause))?
            {
                Signal::Success(text) => {
                    self.history.add(&text);
                    Entry::Text(text)
                }
                Signal::CtrlD => Entry::End,
                _ => Entry::Text(String::new()),
            },
        )
    }

    pub(super) fn clear_screen(&mut self) -> Result<()> {
        self.line.clear_screen().map_err(|cause| Error::io("cannot use the terminal", &cause))
    }
}

/// Enter runs the text only once its last statement has ended, and otherwise starts a new line.
struct StatementValidator;

impl Validator for StatementValidator {
    fn validate(&self, text: &str) -> ValidationResult {
        let is_open =
            |statement: &str| statement.as_bytes().as_ptr_range().end == text.as_bytes().as_ptr_range().end;
        match split_script(text).last() {
            Some(last) if is_open(last.text) && Command::parse(last.text).is_none() => {
                ValidationResult::Incomplete
            }
            _ => ValidationResult::Complete,
        }
    }
}

/// What jobs say while a statement is being typed goes above it.
struct HeldLines;

impl ExternalOutput for HeldLines {
    fn drain(&mut self) -> std::io::Result<Vec<String>> {
        Ok(screen::take_held())
    }
}

struct SqlPrompt;

impl Prompt for SqlPrompt {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        "tamias".into()
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _: PromptEditMode) -> Cow<'_, str> {
        "> ".into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        "     -> ".into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        format!(" search `{}`> ", search.term).into()
    }

    fn get_prompt_multiline_color(&self) -> Color {
        Color::DarkGray
    }
}
