//! What a thread's searches for groups have found lately. Such a search is many times slower than looking up its text, and the
//! values of a column often repeat.

use std::cell::RefCell;

use hashbrown::HashMap;
use tamias_runtime::Result;

use super::Found;

/// The memory of one thread's memo, and what an entry takes beside its text.
const MAX_BYTES: usize = 2 << 20;
const ENTRY_BYTES: usize = 64;
const LONGEST_TEXT: usize = 512;
/// After a memo has filled up with fewer hits than entries, so many searches do without.
const PAUSE: usize = 1 << 19;

thread_local! {
    static MEMO: RefCell<Memo> = RefCell::default();
}

/// The number of a pattern, and the group that is wanted.
pub(super) type Search = (u64, usize);

#[derive(Default)]
struct Memo {
    found: HashMap<Search, HashMap<Box<str>, Option<Found>>>,
    bytes: usize,
    /// The hits, less the entries.
    gain: i64,
    paused_for: usize,
}

/// The result of `search` in `text`, which `find` gives unless it is remembered.
pub(super) fn remembered(
    search: Search,
    text: &str,
    find: impl FnOnce() -> Result<Option<Found>>,
) -> Result<Option<Found>> {
    MEMO.with_borrow_mut(|memo| {
        if memo.paused_for > 0 || text.len() > LONGEST_TEXT {
            memo.paused_for = memo.paused_for.saturating_sub(1);
            return find();
        }
        let texts = memo.found.entry(search).or_default();
        if let Some(found) = texts.get(text) {
            memo.gain += 1;
            return Ok(found.clone());
        }
        let found = find()?;
        // The first entry of a search also pays for its table.
        memo.bytes += text.len() + ENTRY_BYTES * if texts.is_empty() { 5 } else { 1 };
        memo.gain -= 1;
        texts.insert(text.into(), found.clone());
        if memo.bytes > MAX_BYTES {
            *memo = Memo { paused_for: if memo.gain < 0 { PAUSE } else { 0 }, ..Memo::default() };
        }
        Ok(found)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the search had to be made.
    fn is_searched(search: Search, text: &str) -> bool {
        let mut is_searched = false;
        let found = remembered(search, text, || {
            is_searched = true;
            Ok(Some((search.1..text.len(), None)))
        });
        assert_eq!(found.unwrap(), Some((search.1..text.len(), None)));
        is_searched
    }

    #[test]
    fn a_search_is_made_once_until_texts_stop_repeating() {
        let searches =
            [((0, 1), "a"), ((0, 1), "a"), ((0, 2), "a"), ((1, 1), "a"), ((0, 1), "ab"), ((0, 2), "a")];
        assert_eq!(
            searches.map(|(search, text)| is_searched(search, text)),
            [true, false, true, true, true, false]
        );
        assert!((0..MAX_BYTES / ENTRY_BYTES).all(|number| is_searched((0, 1), &number.to_string())));
        assert!(is_searched((0, 1), "a") && is_searched((0, 1), "a"));
    }
}
