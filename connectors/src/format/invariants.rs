//! What must hold of a decoder for any input at all. The fuzz targets and the tests both check it.

#![cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub))]

use std::io::Cursor;
use std::sync::Arc;

use tamias_runtime::connector::{RejectCount, Rejects};
use tamias_runtime::internal::text::{ColumnText, TextStyle};
use tamias_runtime::options::{OptionReader, Options};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangeBatch, Result};

use super::lines::LineReader;
use super::{Author, DecodeRequest, FilePart, FileReader, Input, RecordFormat, file_format, record_format};

/// Decodes `input` in several ways, and panics if they disagree. Its first byte chooses the options.
///
/// Whatever the bytes, a decoder ends without a panic and gives valid Arrow data. Its rows and its counts do
/// not depend on where blocks and batches end, or on the number of threads. `ignore-parse-errors` keeps every row that is read without
/// it, and counts nothing unless the job would have failed.
pub fn check_decoder(format: &str, input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let (columns, options) = table(format, choice);
    let read = |is_lenient: bool, block_size, batch_size, threads| {
        let mut options: Options =
            options.iter().map(|(key, value)| (format!("{format}.{key}"), *value)).collect();
        options.set(format!("{format}.ignore-parse-errors"), is_lenient.to_string());
        let format =
            record_format(format, &OptionReader::new(&options).scoped(&format!("{format}.")), &columns);
        decode(
            &format.expect("the options are valid").into(),
            &columns,
            bytes,
            block_size,
            batch_size,
            threads,
        )
    };
    let strict = read(false, 1 << 16, 1000, 1);
    let lenient = read(true, 1 << 16, 1000, 1);
    let small = 8 + usize::from(choice) % 13;
    assert_eq!(read(false, small, 2, 1), strict);
    assert_eq!(read(true, small, 1, 1), lenient);
    let medium = small.max(bytes.len() / (3 + small % 4));
    assert_eq!(read(false, medium, 2, 2), strict);
    assert_eq!(read(true, medium, 3, 2), lenient);
    assert!(lenient.rows.starts_with(&strict.rows), "{strict:?} {lenient:?}");
    assert_eq!(strict.has_failed, lenient.has_failed || !lenient.counts.is_empty());
}

/// Reads `bytes` as an Avro file, which must give rows or an error, and no panic.
#[cfg(feature = "avro")]
pub fn check_avro(bytes: &[u8]) {
    let columns = table("json", 0).0;
    let options = Options::default();
    let format = file_format("avro", &OptionReader::new(&options), &columns, TimeZone::UTC);
    let input = Input::Stream(Box::new(Cursor::new(bytes.to_vec())));
    let request = request(&columns, Vec::new(), 100);
    if let Ok(mut reader) = format.and_then(|format| format.reader(input, "input", &request)) {
        // A few bytes can rightly hold millions of empty records.
        for batch in (0..100).map_while(|_| reader.next_batch().ok()?) {
            let _ = show(&batch, &columns);
        }
    }
}

#[derive(Debug, PartialEq)]
struct Outcome {
    rows: Vec<String>,
    counts: Vec<RejectCount>,
    has_failed: bool,
}

fn table(format: &str, choice: u8) -> (Vec<Field>, Vec<(&'static str, &'static str)>) {
    let field = |name: &str, kind: TypeKind| Field::new(name, kind.nullable());
    let array = |kind: TypeKind| TypeKind::Array(kind.nullable().into());
    let row = TypeKind::Row([field("k", TypeKind::STRING), field("d", TypeKind::Date)].into());
    let mut columns = vec![field("id", TypeKind::Int), field("s", TypeKind::STRING)];
    columns[0].ty.nullable = choice & 1 == 0;
    if choice & 2 == 0 {
        columns.extend([
            field("n", TypeKind::Decimal(10, 2)),
            field("ts", TypeKind::Timestamp(6)),
            field("at", TypeKind::TimestampLtz(3)),
            field("t", TypeKind::Time(3)),
            field("x", TypeKind::Double),
            field("ok", TypeKind::Boolean),
            field("b", TypeKind::BYTES),
            field("a", array(TypeKind::BigInt)),
            field("r", row.clone()),
        ]);
    }
    let spelling = [
        ("date-pattern", "d MMM yy"),
        ("timestamp-unit", "ms"),
        ("decimal-separator", ","),
        ("grouping-separator", "."),
    ];
    let choices: [&[_]; 5] = match format {
        "raw" => {
            let kinds = [TypeKind::STRING, TypeKind::BYTES, TypeKind::SmallInt, TypeKind::Double];
            columns = vec![field("v", kinds[usize::from(choice & 3)].clone())];
            [
                &[("endianness", "little-endian")],
                &[("charset", "GBK")],
                &[("max-record-size", "40")],
                &[("charset", "UTF-16LE")],
                &[],
            ]
        }
        "csv" => [
            &spelling,
            &[("escape-character", "\\"), ("null-literal", "N")],
            &[("field-delimiter", "，"), ("quote-character", "“")],
            &[("allow-comments", "true"), ("trim-spaces", "true")],
            &[("header", "true")],
        ],
        _ => {
            columns.push(field(
                "m",
                TypeKind::Map(TypeKind::STRING.nullable().into(), array(row).nullable().into()),
            ));
            [
                &spelling,
                &[("max-nesting-depth", "6")],
                &[("table.include", "t.*")],
                &[("schema-include", "true")],
                &[("charset", "GBK")],
            ]
        }
    };
    let chosen = choices.into_iter().enumerate().filter(|(bit, _)| choice >> 2 >> bit & 1 == 1);
    (columns, chosen.flat_map(|(_, options)| options).copied().collect())
}

fn request(columns: &[Field], metadata: Vec<Field>, batch_size: usize) -> DecodeRequest {
    let table = "t".to_owned();
    let columns = columns.to_vec();
    DecodeRequest {
        table,
        columns,
        metadata,
        author: Author::Anyone,
        batch_size,
        rejects: Rejects::default(),
        retraction_needs: Default::default(),
        left_out: Default::default(),
        conditions: Vec::new(),
        part: FilePart::WHOLE,
    }
}

fn decode(
    format: &Arc<dyn RecordFormat>,
    columns: &[Field],
    bytes: &[u8],
    block_size: usize,
    batch_size: usize,
    threads: usize,
) -> Outcome {
    let request = request(columns, format.readable_metadata(), batch_size);
    let fields = [columns, &request.metadata].concat();
    let mut rows = Vec::new();
    let mut read = || -> Result<()> {
        let input = Box::new(Cursor::new(bytes.to_vec()));
        let mut reader = LineReader::new(format, input, "input", &request, (block_size, block_size))?
            .on_threads(threads, &**format, &request)?;
        while let Some(batch) = reader.next_batch()? {
            assert!(batch.len() <= batch_size);
            rows.extend(show(&batch, &fields));
        }
        Ok(())
    };
    let failure = read().err();
    assert!(failure.iter().all(|error| error.kind() != tamias_runtime::ErrorKind::Internal), "{failure:?}");
    Outcome { rows, counts: request.rejects.counts(), has_failed: failure.is_some() }
}

/// Each row as `+I[1, a]`, once the batch has proved to be valid Arrow data.
pub(crate) fn show(batch: &ChangeBatch, fields: &[Field]) -> Vec<String> {
    let columns =
        batch.rows().columns().iter().zip(fields).filter(|_| !batch.is_empty()).map(|(array, field)| {
            array.to_data().validate_full().expect("the array is valid");
            ColumnText::new(array, &field.ty.kind, TimeZone::UTC, TextStyle::Result)
                .expect("the array has its type")
        });
    let columns: Vec<_> = columns.collect();
    let values =
        |row| columns.iter().map(move |column| column.value(row).unwrap_or_else(|| "NULL".to_owned()));
    (0..batch.len())
        .map(|row| format!("{}[{}]", batch.kind(row), values(row).collect::<Vec<_>>().join(", ")))
        .collect()
}
