//! Date spellings such as `dd/MM/yyyy`, in Java's letters.

use itertools::Itertools;
use tamias_runtime::time::CivilDate;

use super::temporal::take_number;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// The order of a date's parts, and the text between them.
#[derive(Debug, Clone)]
pub(crate) struct DatePattern(Vec<Part>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Part {
    Year,
    /// Two digits, of a year from 2000 to 2099 as in Java.
    ShortYear,
    Month,
    MonthName,
    Day,
    Literal(u8),
}

impl DatePattern {
    /// Parses the option; the error says what was expected.
    pub(crate) fn new(pattern: &str) -> Result<Self, String> {
        let expected = || {
            "a date pattern with one each of d, M and y, such as 'dd/MM/yyyy'; the time needs none".to_owned()
        };
        let mut parts = Vec::new();
        for (count, byte) in pattern.bytes().dedup_with_count() {
            match (byte, count) {
                (b'y' | b'u', 2) => parts.push(Part::ShortYear),
                (b'y' | b'u', 1 | 4) => parts.push(Part::Year),
                (b'M', 1 | 2) => parts.push(Part::Month),
                (b'M', 3 | 4) => parts.push(Part::MonthName),
                (b'd', 1 | 2) => parts.push(Part::Day),
                _ if byte.is_ascii_alphabetic() => return Err(expected()),
                _ => parts.extend(std::iter::repeat_n(Part::Literal(byte), count)),
            }
        }
        let has_one = |wanted: &[Part]| parts.iter().filter(|part| wanted.contains(part)).count() == 1;
        let is_whole = has_one(&[Part::Year, Part::ShortYear])
            && has_one(&[Part::Month, Part::MonthName])
            && has_one(&[Part::Day]);
        if is_whole { Ok(Self(parts)) } else { Err(expected()) }
    }

    /// The date that `text` starts with, which may not exist, and the text after it.
    pub(super) fn parse<'a>(&self, mut text: &'a [u8]) -> Option<(CivilDate, &'a [u8])> {
        let is_packed = !self.0.iter().any(|part| matches!(part, Part::Literal(_) | Part::MonthName));
        let min_digits = if is_packed { 2 } else { 1 };
        let (mut year, mut month, mut day) = (0, 0, 0);
        for part in &self.0 {
            match part {
                Part::Year => (year, text) = take_number(text, 4, 4)?,
                Part::ShortYear => {
                    (year, text) = take_number(text, 2, 2).map(|(year, rest)| (2000 + year, rest))?
                }
                Part::Month => (month, text) = take_number(text, min_digits, 2)?,
                Part::MonthName => (month, text) = take_month(text)?,
                Part::Day => (day, text) = take_number(text, min_digits, 2)?,
                Part::Literal(byte) => text = text.strip_prefix(&[*byte])?,
            }
        }
        Some((CivilDate { year: year.cast_signed(), month, day }, text))
    }
}

/// An English month, in full or cut to three letters or more.
fn take_month(text: &[u8]) -> Option<(u32, &[u8])> {
    let (word, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
    let is_start_of =
        |name: &str| name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    (1..).zip(MONTHS).find(|(_, name)| word.len() >= 3 && is_start_of(name)).map(|(month, _)| (month, rest))
}
