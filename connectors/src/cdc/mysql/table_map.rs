//! The event that precedes a table's rows, and says how its columns are encoded.

use mysql_common::io::ParseBuf;

use super::column::Kind;

/// The entry of the optional metadata that has the columns' names. It is there if `binlog_row_metadata` is `FULL`.
const COLUMN_NAMES: u8 = 4;

#[derive(Debug)]
pub(super) struct TableMap {
    pub(super) columns: Vec<WireColumn>,
    pub(super) names: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct WireColumn {
    pub(super) encoding: Encoding,
    pub(super) is_nullable: bool,
}

/// How a value lies in a row. A bare number is a count of bytes, or for a time the digits of its fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Integer(u8),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit(u8),
    Year,
    Date,
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// These three are of tables that were made before MySQL 5.6.
    OldTime,
    OldDateTime,
    OldTimestamp,
    /// A `CHAR` or a `BINARY` of at most so many bytes, without its padding.
    Fixed(u16),
    /// These have the size of the length that precedes their bytes.
    Variable(u8),
    Json(u8),
    Geometry(u8),
    /// A column of MariaDB's that is declared `COMPRESSED`.
    Compressed(u8),
    Enum(u8),
    Set(u8),
}

/// The number by which the rows' events refer to the table, and the rest of either kind of event after its flags.
pub(super) fn split_table_number(event: &[u8]) -> Option<(u64, &[u8])> {
    let mut input = ParseBuf(event);
    let number = input.checked_eat_u48_le()?;
    input.checked_eat_u16_le()?;
    Some((number, input.0))
}

/// The names of the database and the table, and the rest for [`TableMap::parse`].
pub(super) fn split_names(body: &[u8]) -> Option<(&str, &str, &[u8])> {
    let mut input = ParseBuf(body);
    let mut name = || {
        let name = str::from_utf8(input.checked_eat_u8_str()?).ok()?;
        input.checked_eat_u8().map(|_| name)
    };
    Some((name()?, name()?, input.0))
}

impl TableMap {
    pub(super) fn parse(description: &[u8]) -> Option<Self> {
        let mut input = ParseBuf(description);
        let types = input.checked_eat_lenenc_str()?;
        let mut metadata = ParseBuf(input.checked_eat_lenenc_str()?);
        let nullable = input.checked_eat(types.len().div_ceil(8))?;
        let column = |(index, code): (usize, &u8)| {
            Some(WireColumn {
                encoding: Encoding::read(*code, &mut metadata)?,
                is_nullable: is_set(nullable, index),
            })
        };
        let columns: Vec<_> = types.iter().enumerate().map(column).collect::<Option<_>>()?;
        let mut names = None;
        while let Some((entry, value)) = input.checked_eat_u8().zip(input.checked_eat_lenenc_str()) {
            if entry == COLUMN_NAMES {
                let mut value = ParseBuf(value);
                let name = |_| Some(String::from_utf8_lossy(value.checked_eat_lenenc_str()?).into_owned());
                names = columns.iter().map(name).collect();
            }
        }
        Some(Self { columns, names })
    }
}

impl Encoding {
    fn read(code: u8, metadata: &mut ParseBuf<'_>) -> Option<Self> {
        let mut byte = || metadata.checked_eat_u8();
        let length_size = |most_bytes: u16| if most_bytes < 256 { 1 } else { 2 };
        let at_most = |most: u8, value: u8| (value <= most).then_some(value);
        Some(match code {
            1 | 2 => Self::Integer(code),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            4 => byte().map(|_| Self::Float)?,
            5 => byte().map(|_| Self::Double)?,
            246 => {
                let precision = byte()?;
                Self::Decimal { precision, scale: at_most(precision, byte()?)? }
            }
            16 => {
                let odd_bits = byte()?;
                Self::Bit(at_most(8, byte()?.checked_add(odd_bits.min(1))?)?)
            }
            13 => Self::Year,
            10 | 14 => Self::Date,
            19 => Self::Time(at_most(6, byte()?)?),
            18 => Self::DateTime(at_most(6, byte()?)?),
            17 => Self::Timestamp(at_most(6, byte()?)?),
            11 => Self::OldTime,
            12 => Self::OldDateTime,
            7 => Self::OldTimestamp,
            15 | 253 => Self::Variable(length_size(u16::from_le_bytes([byte()?, byte()?]))),
            141 => Self::Compressed(length_size(u16::from_le_bytes([byte()?, byte()?]))),
            // The first of these is a vector.
            242 | 252 => Self::Variable(at_most(4, byte()?)?),
            245 => Self::Json(at_most(4, byte()?)?),
            255 => Self::Geometry(at_most(4, byte()?)?),
            140 => Self::Compressed(at_most(4, byte()?)?),
            254 => match (byte()?, byte()?) {
                (247, size) => Self::Enum(at_most(8, size)?),
                (248, size) => Self::Set(at_most(8, size)?),
                // Two bits of the real type's code are the high bits of the length, inverted.
                (real_type, low) => Self::Fixed(u16::from(!real_type & 0x30) << 4 | u16::from(low)),
            },
            _ => return None,
        })
    }

    /// Whether a column of `kind` can be encoded so.
    pub(super) fn fits(self, kind: &Kind) -> bool {
        match (self, kind) {
            (Self::Decimal { scale: own, .. }, Kind::Decimal(digits))
            | (Self::Time(own), Kind::Time(digits))
            | (Self::DateTime(own), Kind::DateTime(digits))
            | (Self::Timestamp(own), Kind::Timestamp(digits)) => own == *digits,
            (Self::Integer(_), Kind::Signed | Kind::Unsigned)
            | (Self::Float | Self::Double, Kind::Float | Kind::Double)
            | (Self::Bit(_), Kind::Bit(_))
            | (Self::Year, Kind::Year)
            | (Self::Date, Kind::Date)
            | (Self::OldTime, Kind::Time(0))
            | (Self::OldDateTime, Kind::DateTime(0))
            | (Self::OldTimestamp, Kind::Timestamp(0))
            | (Self::Fixed(_) | Self::Variable(_) | Self::Compressed(_), Kind::Text(_) | Kind::Binary)
            | (Self::Fixed(_), Kind::Uuid | Kind::Inet4 | Kind::Inet6)
            // In MariaDB, JSON is text.
            | (Self::Json(_) | Self::Variable(_), Kind::Json)
            | (Self::Geometry(_), Kind::Geometry)
            | (Self::Enum(_), Kind::Enum(_))
            | (Self::Set(_), Kind::Set(_)) => true,
            _ => false,
        }
    }
}

pub(super) fn is_set(bitmap: &[u8], bit: usize) -> bool {
    bitmap.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
}
