//! What the escapes in a string stand for.

use crate::format::find::{STRIDE, find_any};

/// What ends a stretch of a string that stands for itself.
pub(super) const STRING_ENDS: [u8; 3] = [b'"', b'\\', b'\n'];

/// The character that a backslash and each other byte stand for, or zero.
const SHORT_ESCAPES: [u8; 256] = {
    let (letters, characters) = (b"\"\\/bfnrt", b"\"\\/\x08\x0C\n\r\t");
    let mut table = [0; 256];
    let mut index = 0;
    while index < letters.len() {
        table[letters[index] as usize] = characters[index];
        index += 1;
    }
    table
};

/// Makes `out` the value of the string that `text` starts within. Gives the offset at which that stops: of a quote, a
/// line feed, an escape that is not valid, or the end of `text`.
#[inline(always)]
pub(super) fn unescape(text: &str, out: &mut String) -> usize {
    out.clear();
    let mut at = 0;
    loop {
        let end = find_any(text.as_bytes(), at, STRING_ENDS);
        push_start(out, &text[at..], end - at);
        match text.as_bytes()[end..] {
            [b'\\', letter, ..] if SHORT_ESCAPES[usize::from(letter)] != 0 => {
                out.push(char::from(SHORT_ESCAPES[usize::from(letter)] & 0x7F));
                at = end + 2;
            }
            _ => at = end,
        }
        while let Some((character, len)) = unicode_escape(&text.as_bytes()[at..]) {
            out.push(character);
            at += len;
        }
        if at == end {
            return end;
        }
    }
}

/// Appends the first `len` bytes of `text`. Copying a fixed number, and dropping the rest, needs no call and no branch.
#[inline(always)]
fn push_start(out: &mut String, text: &str, len: usize) {
    match text.get(..2 * STRIDE).filter(|fixed| len <= fixed.len()) {
        Some(fixed) => {
            let end = out.len() + len;
            out.push_str(fixed);
            out.truncate(end);
        }
        None => out.push_str(&text[..len]),
    }
}

/// The character of the `\u` escape, or the pair of them, that `bytes` start with, and its length there. Half a surrogate
/// pair is `?`, as in Flink.
#[inline(always)]
fn unicode_escape(bytes: &[u8]) -> Option<(char, usize)> {
    let first = code_unit(bytes)?;
    if let Some(character) = char::from_u32(first.into()) {
        return Some((character, 6));
    }
    let pair = code_unit(&bytes[6..]).and_then(|second| char::decode_utf16([first, second]).next()?.ok());
    Some(pair.map_or(('?', 6), |character| (character, 12)))
}

#[inline(always)]
fn code_unit(bytes: &[u8]) -> Option<u16> {
    let [b'\\', b'u', digits @ ..] = bytes.first_chunk::<6>()? else { return None };
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_read_up_to_its_end_or_its_first_fault() {
        let cases = [
            (r#"a\"\\\/\b\f\n\r\t" rest"#, "a\"\\/\u{8}\u{c}\n\r\t", 17),
            (r#"\u00e9\u677E\n\ud83d\udc3f松""#, "é松\n🐿松", 29),
            (r#"\ud83d\u0041\udc3f""#, "?A?", 18),
            (r"a\u+123", "a", 1),
            (r"a\x", "a", 1),
            ("a\\", "a", 1),
        ];
        for ((text, value, end), padding) in itertools::iproduct!(cases, ["", &"松".repeat(30)]) {
            let mut out = "stale".to_owned();
            assert_eq!((unescape(&format!("{text}{padding}"), &mut out), &*out), (end, value), "{text}");
        }
    }
}
