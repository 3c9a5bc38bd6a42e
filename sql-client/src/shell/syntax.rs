//! Colours and completes SQL as it is being typed.

use reedline::{Color, Completer, CompletionResult, Highlighter, Span, StyledText, Suggestion};
use tamias_server::internal::{Kind, Piece, complete, is_keyword, pieces};
use tamias_table_api::TableEnvironment;

pub(super) struct Completions(pub(super) TableEnvironment);

impl Completer for Completions {
    fn complete(&mut self, sql: &str, cursor: usize) -> CompletionResult {
        let completion = complete(&self.0, sql, cursor);
        let span = Span::new(completion.start, cursor);
        let suggestions = completion.candidates.into_iter().map(|value| Suggestion {
            value,
            span,
            ..Suggestion::default()
        });
        CompletionResult::fresh(suggestions.collect::<Vec<_>>())
    }
}

pub(super) struct Colours;

impl Highlighter for Colours {
    fn highlight(&self, sql: &str, _cursor: usize) -> StyledText {
        let mut styled = StyledText::new();
        for Piece { kind, start, text } in pieces(sql) {
            let style = match kind {
                Kind::Word if is_keyword(text) => Color::Blue.bold(),
                Kind::Word if sql[start + text.len()..].starts_with('(') => Color::Cyan.normal(),
                Kind::Number => Color::Magenta.normal(),
                Kind::Text => Color::Green.normal(),
                Kind::Comment => Color::DarkGray.italic(),
                _ => Color::Default.normal(),
            };
            styled.push((style, text.to_owned()));
        }
        styled
    }
}
