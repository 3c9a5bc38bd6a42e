//! The rows in an event of the log. A row is first cut into its values, and only those that the job reads are decoded.

use mysql_common::io::ParseBuf;
use tamias_runtime::internal::text::write_padded;
use tamias_runtime::{Error, Result};

use super::column::{Kind, Stored, micros_of};
use super::json::Json;
use super::table_map::{Encoding, WireColumn, is_set};
use crate::cdc::database::RemoteRow;
use crate::cdc::value::{MICROS_PER_SECOND, Value};

/// The bytes that a decimal takes for up to nine digits.
const BYTES_OF_DIGITS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// The columns of a table as its events have them.
pub(super) struct Layout {
    pub(super) wire: Vec<WireColumn>,
    /// One for each of `wire`.
    pub(super) kinds: Vec<Kind>,
    /// What the server prints after a double in JSON that is a whole number.
    pub(super) whole_suffix: &'static str,
}

/// One version of a row.
pub(super) struct RowImage<'a> {
    layout: &'a Layout,
    /// The bytes of each value, without any length before them.
    values: Vec<Option<&'a [u8]>>,
    /// The JSON columns whose values are differences, each with the old value.
    patched: Vec<(usize, &'a [u8])>,
    /// The `BINARY` values that have been given their padding back.
    padded: Vec<(usize, Vec<u8>)>,
}

impl<'a> RowImage<'a> {
    pub(super) fn new(layout: &'a Layout) -> Self {
        Self {
            layout,
            values: Vec::with_capacity(layout.wire.len()),
            patched: Vec::new(),
            padded: Vec::new(),
        }
    }

    /// Takes the next row from `input`. It has all columns.
    pub(super) fn read(&mut self, input: &mut ParseBuf<'a>) -> Option<()> {
        self.values.clear();
        self.patched.clear();
        self.padded.clear();
        let nulls = input.checked_eat(self.layout.wire.len().div_ceil(8).max(1))?;
        for (index, column) in self.layout.wire.iter().enumerate() {
            let value = if is_set(nulls, index) { None } else { Some(eat_value(input, column.encoding)?) };
            if let (Encoding::Fixed(len), Kind::Binary, Some(bytes)) =
                (column.encoding, &self.layout.kinds[index], value)
                && bytes.len() < len.into()
            {
                let mut whole = bytes.to_vec();
                whole.resize(len.into(), 0);
                self.padded.push((index, whole));
            }
            self.values.push(value);
        }
        Some(())
    }

    /// As [`read`](Self::read), for the new row of an event in which JSON may be given by how it differs from the `old`.
    pub(super) fn read_partial(&mut self, input: &mut ParseBuf<'a>, old: &Self) -> Option<()> {
        let json_columns = || {
            (0..old.values.len())
                .filter(|index| matches!(old.layout.wire[*index].encoding, Encoding::Json(_)))
        };
        let has_differences = input.checked_eat_lenenc_int()? & 1 == 1;
        let are_differences =
            input.checked_eat(if has_differences { json_columns().count().div_ceil(8) } else { 0 })?;
        self.read(input)?;
        for (_, column) in json_columns().enumerate().filter(|(bit, _)| is_set(are_differences, *bit)) {
            self.patched.extend(old.values[column].map(|old| (column, old)));
        }
        Some(())
    }

    /// Decodes a value. That of a decimal or of JSON is written into `buffer`, and the result is `None`.
    #[inline]
    fn stored(&self, column: usize, buffer: &mut String) -> Result<Option<Stored<'_>>> {
        let Some(bytes) = self.values[column] else { return Ok(Some(Stored::Null)) };
        let number = || little_endian(bytes);
        Ok(Some(match self.layout.wire[column].encoding {
            Encoding::Integer(size) if self.layout.kinds[column] == Kind::Signed => {
                Stored::Signed(signed(number(), size))
            }
            Encoding::Integer(_) | Encoding::Enum(_) | Encoding::Set(_) => Stored::Unsigned(number()),
            Encoding::Bit(_) => Stored::Unsigned(big_endian(bytes)),
            Encoding::Year => Stored::Unsigned(if number() == 0 { 0 } else { 1900 + number() }),
            Encoding::Float => Stored::Float(f32::from_bits(number() as u32)),
            Encoding::Double => Stored::Double(f64::from_bits(number())),
            Encoding::Variable(_) | Encoding::Geometry(_) => Stored::Bytes(bytes),
            Encoding::Fixed(_) => Stored::Bytes(
                self.padded.iter().find(|(own, _)| *own == column).map_or(bytes, |(_, whole)| whole),
            ),
            Encoding::Decimal { precision, scale } => {
                return write_decimal(bytes, precision, scale, buffer).map(|()| None).ok_or_else(malformed);
            }
            Encoding::Json(_) => {
                let json = match self.patched.iter().find(|(own, _)| *own == column) {
                    Some((_, old)) => Json::read(old).and_then(|mut json| json.patch(bytes).map(|()| json)),
                    None => Json::read(bytes),
                };
                json.ok_or_else(malformed)?.write(self.layout.whole_suffix, buffer);
                return Ok(None);
            }
            Encoding::Compressed(_) => {
                return Err(Error::unsupported("a column that is COMPRESSED")
                    .help("leave it out of the table's definition"));
            }
            time => decode_time(time, bytes),
        }))
    }
}

impl RemoteRow for RowImage<'_> {
    fn value<'a>(&'a self, column: usize, buffer: &'a mut String) -> Result<Value<'a>> {
        match self.stored(column, buffer)? {
            Some(stored) => {
                self.layout.kinds[column].value(stored, self.layout.wire[column].is_nullable, buffer)
            }
            None => Ok(Value::Text(buffer)),
        }
    }

    fn write_key_part(&self, column: usize, key: &mut String) -> Result<()> {
        if let Some(stored) = self.stored(column, key)? {
            self.layout.kinds[column].write_key_part(stored, key);
        }
        Ok(())
    }
}

pub(super) fn malformed() -> Error {
    Error::bad_data("an event of the log cannot be read")
        .help("check the file with mysqlbinlog --verify-binlog-checksum")
}

#[inline]
fn eat_value<'a>(input: &mut ParseBuf<'a>, encoding: Encoding) -> Option<&'a [u8]> {
    let mut length = |size: u8| input.checked_eat(size.into()).map(|bytes| little_endian(bytes) as usize);
    let len = match encoding {
        Encoding::Integer(size) | Encoding::Bit(size) | Encoding::Enum(size) | Encoding::Set(size) => {
            size.into()
        }
        Encoding::Year => 1,
        Encoding::Date | Encoding::OldTime => 3,
        Encoding::Float | Encoding::OldTimestamp => 4,
        Encoding::Double | Encoding::OldDateTime => 8,
        Encoding::Time(digits) => 3 + usize::from(digits.div_ceil(2)),
        Encoding::Timestamp(digits) => 4 + usize::from(digits.div_ceil(2)),
        Encoding::DateTime(digits) => 5 + usize::from(digits.div_ceil(2)),
        Encoding::Decimal { precision, scale } => bytes_of_digits(precision - scale) + bytes_of_digits(scale),
        Encoding::Fixed(most_bytes) => length(if most_bytes < 256 { 1 } else { 2 })?,
        Encoding::Variable(size)
        | Encoding::Json(size)
        | Encoding::Geometry(size)
        | Encoding::Compressed(size) => length(size)?,
    };
    input.checked_eat(len)
}

/// `bytes` are as many as [`eat_value`] takes for the encoding.
fn decode_time(encoding: Encoding, bytes: &[u8]) -> Stored<'static> {
    // A fraction has two digits in each of its bytes.
    let to_micros = |fraction: u64, size: usize| fraction as i64 * 100_i64.pow(3 - size as u32);
    let split = |whole: usize| {
        (big_endian(&bytes[..whole]) as i64, to_micros(big_endian(&bytes[whole..]), bytes.len() - whole))
    };
    let of_bits = |time: i64, micros| micros_of(time >> 12, time >> 6 & 63, time & 63, micros);
    let of_digits = |time: i64| micros_of(time / 10_000, time / 100 % 100, time % 100, 0);
    let day = |year: i64, month: i64, day: i64, micros| Stored::Day {
        year: year as u16,
        month: month as u8,
        day: day as u8,
        micros,
    };
    match encoding {
        Encoding::DateTime(_) => {
            let (packed, micros) = split(5);
            let months = packed >> 22 & 0x1_ffff;
            day(months / 13, months % 13, packed >> 17 & 31, of_bits(packed & 0x1_ffff, micros))
        }
        Encoding::Timestamp(_) => {
            let (seconds, micros) = split(4);
            Stored::Micros(seconds * MICROS_PER_SECOND + micros)
        }
        Encoding::Time(_) => {
            // The time and its fraction are one number, offset by half of its range.
            let number = big_endian(bytes) as i64 - (1 << (8 * bytes.len() - 1));
            let size = bytes.len() - 3;
            let micros = to_micros(number.unsigned_abs() & ((1 << (8 * size)) - 1), size);
            Stored::Micros(number.signum() * of_bits(number.abs() >> (8 * size), micros))
        }
        Encoding::OldTime => Stored::Micros(of_digits(signed(little_endian(bytes), 3))),
        Encoding::OldTimestamp => Stored::Micros(little_endian(bytes) as i64 * MICROS_PER_SECOND),
        Encoding::OldDateTime => {
            let digits = little_endian(bytes) as i64;
            let date = digits / 1_000_000;
            day(date / 10_000, date / 100 % 100, date % 100, of_digits(digits % 1_000_000))
        }
        _ => {
            let packed = little_endian(bytes) as i64;
            day(packed >> 9, packed >> 5 & 15, packed & 31, 0)
        }
    }
}

/// Appends a decimal as the server prints it. It is stored in groups of nine digits, with a shorter one at either end.
pub(super) fn write_decimal(stored: &[u8], precision: u8, scale: u8, out: &mut String) -> Option<()> {
    let whole = precision.checked_sub(scale)?;
    if stored.len() != bytes_of_digits(whole) + bytes_of_digits(scale) {
        return None;
    }
    // The first bit is set in a positive number, and a negative one has all its bits inverted.
    let is_negative = stored.first()? & 0x80 == 0;
    let mask = if is_negative { 0xff } else { 0 };
    let mut bytes =
        stored.iter().enumerate().map(|(index, byte)| byte ^ mask ^ if index == 0 { 0x80 } else { 0 });
    let mut group = |digits: u8| {
        bytes
            .by_ref()
            .take(BYTES_OF_DIGITS[usize::from(digits)])
            .fold(0, |sum, byte| sum << 8 | u64::from(byte))
    };
    let nines = |digits: u8| std::iter::repeat_n(9, (digits / 9).into());
    if is_negative {
        out.push('-');
    }
    let start = out.len();
    for digits in [whole % 9].into_iter().chain(nines(whole)) {
        match (group(digits), out.len() == start) {
            (0, true) => {}
            (number, true) => write_padded(out, number, 1),
            (number, false) => write_padded(out, number, 9),
        }
    }
    out.push_str(if out.len() == start { "0" } else { "" });
    out.push_str(if scale > 0 { "." } else { "" });
    for digits in nines(scale).chain([scale % 9]).filter(|digits| *digits > 0) {
        write_padded(out, group(digits), digits.into());
    }
    Some(())
}

fn bytes_of_digits(digits: u8) -> usize {
    usize::from(digits / 9) * 4 + BYTES_OF_DIGITS[usize::from(digits % 9)]
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// The value of an integer of `size` bytes.
fn signed(bits: u64, size: u8) -> i64 {
    let unused = 64 - 8 * u32::from(size);
    (bits << unused).cast_signed() >> unused
}
