//! Finding where a broken record ends, so that skipping it costs no neighbour.
//!
//! A record ends where its brackets balance, or else with its line. If the next line starts with a key, the
//! record is pretty-printed, and ends before the next bracket that opens a line no deeper than its own.

/// The most indentation that counts.
pub(super) const MAX_INDENT: usize = 64;

/// The search for the end of one broken record. It goes on from block to block, and keeps none of them.
pub(super) struct Recovery {
    /// How far the record's first line is indented.
    indent: usize,
    depth: usize,
    layout: Layout,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// Not JSON at all, so brackets mean nothing.
    Junk,
    Unknown,
    Pretty,
}

#[derive(Clone, Copy)]
enum State {
    Outside,
    InString,
    AfterBackslash,
    Indent(usize),
}

impl Recovery {
    /// For the record that starts at `start`.
    pub(super) fn new(bytes: &[u8], start: usize) -> Self {
        let indent = bytes[..start]
            .iter()
            .rev()
            .take(MAX_INDENT)
            .take_while(|byte| matches!(byte, b' ' | b'\t'))
            .count();
        let layout =
            if matches!(bytes.get(start), Some(b'{' | b'[')) { Layout::Unknown } else { Layout::Junk };
        Self { indent, depth: 0, layout, state: State::Outside }
    }

    /// The offset after the record, or `None` if it goes on beyond `bytes`.
    pub(super) fn find_end(&mut self, bytes: &[u8], from: usize) -> Option<usize> {
        for (at, &byte) in bytes.iter().enumerate().skip(from) {
            let line_start = |indent| at.saturating_sub(indent).max(from);
            self.state = match (self.state, byte) {
                (_, b'\n' | b'\r') if self.layout == Layout::Junk => return Some(at),
                (_, b'\n' | b'\r') => State::Indent(0),
                _ if self.layout == Layout::Junk => continue,
                (State::Indent(indent), b' ' | b'\t') => State::Indent(indent + 1),
                (State::Indent(_), b'"') => {
                    self.layout = Layout::Pretty;
                    State::InString
                }
                (State::Indent(indent), _) if self.layout == Layout::Unknown => {
                    return Some(line_start(indent));
                }
                (State::Indent(indent), b'{' | b'[') if indent <= self.indent => {
                    return Some(line_start(indent));
                }
                (State::InString, b'\\') => State::AfterBackslash,
                (State::InString, b'"') => State::Outside,
                (State::InString | State::AfterBackslash, _) | (State::Outside, b'"') => State::InString,
                (_, b'{' | b'[') => {
                    self.depth += 1;
                    State::Outside
                }
                (_, b'}' | b']') if self.depth <= 1 => return Some(at + 1),
                (_, b'}' | b']') => {
                    self.depth -= 1;
                    State::Outside
                }
                _ => State::Outside,
            };
        }
        None
    }
}
