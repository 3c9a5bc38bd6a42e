//! What is particular to Parquet: the types for Hive, and footers that other writers get wrong.

use std::fs;
use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, StringViewArray};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use tamias_runtime::connector::{Comparison, Condition};
use tamias_runtime::internal::ScanRequestExt;

use super::support::{Table, assert_fails, drain};

fn for_hive(columns: &str) -> Table {
    Table::new("parquet", columns).set("write.int64.timestamp", "false")
}

fn only_file(table: &Table) -> (String, fs::File) {
    let name = table.files().into_iter().exactly_one().unwrap();
    let file = fs::File::open(table.path(&name)).unwrap();
    (name, file)
}

/// Changes each row group in the footer of the table's file.
fn change_footer(table: &Table, change: impl Fn(RowGroupMetaData) -> RowGroupMetaData) {
    let (name, file) = only_file(table);
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
    let groups = footer.row_groups().iter().cloned().map(change).collect();
    let mut bytes = fs::read(table.path(&name)).unwrap();
    // A reader goes by the last footer.
    ParquetMetaDataWriter::new(&mut bytes, &ParquetMetaData::new(footer.file_metadata().clone(), groups))
        .finish()
        .unwrap();
    table.put(&name, bytes);
}

fn six_rows(table: &Table) -> &'static str {
    table.write(&table.batch(&(1..=6).map(|n| format!(r#"{{"n":{n}}}"#)).join(""))).unwrap();
    "+I[1] +I[2] +I[3] +I[4] +I[5] +I[6]"
}

#[test]
fn files_for_hive_have_int96_and_decimals_of_a_fixed_length() {
    let columns = "ts TIMESTAMP(6), all ARRAY<TIMESTAMP_LTZ(9)>, a DECIMAL(2, 1), b DECIMAL(3, 0), c DECIMAL(18, 2), \
        d DECIMAL(38, 0)";
    for version in ["v1", "v2"] {
        let table = for_hive(columns).set("writer.version", version);
        let json = r#"{"ts":"1969-12-31 23:59:59.999","all":["2024-01-01 00:00:00.123Z"],"a":-9.9,"b":999,"c":-1.25,"d":7}"#;
        table.write(&table.batch(json)).unwrap();
        // The crate's reader of records shares no code with the conversions here.
        let reader = SerializedFileReader::new(only_file(&table).1).unwrap();
        let leaves = reader.metadata().file_metadata().schema_descr().columns().to_vec();
        let chunks = reader.metadata().row_group(0).columns();
        assert!(leaves.iter().zip(chunks).all(|(leaf, chunk)| leaf.physical_type() == chunk.column_type()));
        assert!(leaves[..2].iter().all(|leaf| leaf.physical_type() == PhysicalType::INT96));
        assert!(chunks[..2].iter().all(|chunk| chunk.statistics().is_none()));
        assert_eq!(leaves[2..].iter().map(|leaf| leaf.type_length()).collect_vec(), [1, 2, 8, 16]);
        assert_eq!(
            reader.get_row_iter(None).unwrap().next().unwrap().unwrap().to_string(),
            "{ts: 1969-12-31 23:59:59.999 +00:00, all: [2024-01-01 00:00:00.123 +00:00], a: -9.9, b: 999., c: -1.25, d: 7.}"
        );
    }
}

#[test]
fn int96_is_an_instant_in_the_sessions_zone_or_in_utc() {
    let mut table = for_hive("ts TIMESTAMP(0)");
    table.time_zone = "Asia/Shanghai".parse().unwrap();
    table.write(&table.batch(r#"{"ts":"2024-01-01 08:00:00"}"#)).unwrap();
    assert_eq!(table.rows(), "+I[2024-01-01 08:00:00]");
    assert_eq!(table.set("utc-timezone", "true").rows(), "+I[2024-01-01 00:00:00]");
}

#[test]
fn a_timestamp_beyond_the_range_of_nanoseconds_does_not_wrap_around() {
    for is_int64 in ["false", "true"] {
        for time in ["9999-12-31 00:00:00", "0001-01-01 00:00:00"] {
            let table = Table::new("parquet", "ts TIMESTAMP(6), m MAP<STRING, ARRAY<TIMESTAMP(6)>>")
                .set("write.int64.timestamp", is_int64);
            table.write(&table.batch(&format!(r#"{{"ts":"{time}","m":{{"k":["{time}"]}}}}"#))).unwrap();
            assert_eq!(table.declared("ts TIMESTAMP(0)").rows(), format!("+I[{time}]"));
            for columns in ["ts TIMESTAMP(9)", "ts TIMESTAMP_LTZ(7)", "m MAP<STRING, ARRAY<TIMESTAMP(9)>>"] {
                assert_fails(table.declared(columns).try_rows(), &["1677 to 2262", "6 or less"]);
            }
        }
    }
}

#[test]
fn the_row_groups_count_the_rows() {
    let table = Table::new("parquet", "n INT");
    let rows = six_rows(&table);
    let (name, _) = only_file(&table);
    let mut bytes = fs::read(table.path(&name)).unwrap();
    // In Thrift: the count of rows, 6, then the list of one row group.
    let count =
        bytes.windows(4).positions(|window| window == [0x16, 12, 0x19, 0x1C]).exactly_one().unwrap() + 1;
    bytes[count] = 0;
    assert_eq!(table.put(&name, bytes).rows(), rows);

    change_footer(&table, |group| group.into_builder().set_num_rows(8).build().unwrap());
    assert_fails(table.try_rows(), &[&name, "lack 2 of the rows"]);
}

#[test]
fn a_dictionary_offset_that_is_not_before_the_data_means_none() {
    let offsets: [fn(&ColumnChunkMetaData) -> i64; 2] = [|_| 0, |chunk| chunk.data_page_offset() + 9];
    for offset in offsets {
        let table = Table::new("parquet", "n INT").set("enable.dictionary", "false");
        let rows = six_rows(&table);
        change_footer(&table, |mut group| {
            let chunk = &mut group.columns_mut()[0];
            *chunk =
                chunk.clone().into_builder().set_dictionary_page_offset(Some(offset(chunk))).build().unwrap();
            group
        });
        assert_eq!(table.rows(), rows);
    }
}

/// The numbers 1 to 6 and their letters, with two rows to a group. The last group has no letters.
fn three_groups() -> Table {
    let table = Table::new("parquet", "n INT, s STRING");
    let batch =
        table.batch(r#"{"n":1,"s":"a"} {"n":2,"s":"b"} {"n":3,"s":"c"} {"n":4,"s":"d"} {"n":5} {"n":6}"#);
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.rows().schema(), Some(properties)).unwrap();
    writer.write(batch.rows()).unwrap();
    table.put("file", writer.into_inner().unwrap());
    table
}

#[test]
fn row_groups_that_cannot_meet_a_condition_are_not_read() {
    let numbers = |values: &[i64]| -> ArrayRef { Arc::new(Int64Array::from(values.to_vec())) };
    let n = |comparison, value| Condition::Compare("n".into(), comparison, numbers(&[value]));
    let s = |comparison, value| {
        Condition::Compare("s".into(), comparison, Arc::new(StringViewArray::from(vec![value])))
    };
    let read = |table: &Table, condition| {
        let mut scan = table.scan().unwrap();
        scan.conditions.push(condition);
        table.rows_of(&scan).unwrap().matches(char::is_numeric).collect::<String>()
    };
    let cases = [
        (n(Comparison::Equal, 3), "34"),
        (n(Comparison::Less, 3), "12"),
        (n(Comparison::LessOrEqual, 3), "1234"),
        (n(Comparison::Greater, 4), "56"),
        (n(Comparison::GreaterOrEqual, 7), ""),
        (n(Comparison::NotEqual, 3), "123456"),
        (Condition::In("n".into(), numbers(&[2, 5])), "1256"),
        (Condition::Or(vec![n(Comparison::Less, 2), Condition::IsNull("s".into())]), "123456"),
        (Condition::And(vec![n(Comparison::Greater, 2), s(Comparison::Equal, "c")]), "3456"),
    ];
    let table = three_groups();
    for (condition, expected) in cases {
        assert_eq!(read(&table, condition.clone()), expected, "{condition:?}");
    }
}

#[test]
fn readers_share_the_row_groups_of_a_file_only_if_they_may() {
    let table = three_groups();
    for (may_divide, readers) in [(false, 1), (true, 2)] {
        let mut scan = table.scan().unwrap();
        scan.parallelism = 2;
        scan.set_may_divide_splits(may_divide);
        let mut opened = table.source().unwrap().open(&scan, &table.job).unwrap();
        let rows = opened
            .iter_mut()
            .map(|reader| drain(&mut **reader).unwrap().iter().map(|batch| batch.len()).sum::<usize>());
        assert_eq!(rows.filter(|rows| *rows > 0).count(), readers);
        assert_eq!(table.rows_of(&scan).unwrap().matches(char::is_numeric).sorted().join(""), "123456");
    }
}

#[test]
fn statistics_come_from_the_footers() {
    let table = three_groups();
    let statistics = table.source().unwrap().statistics().unwrap();
    assert_eq!((statistics.rows, statistics.is_columnar), (6, true));
    assert_eq!(statistics.ranges, [("n".to_owned(), 1.0..=6.0)].into());
    assert_eq!(table.with("source.report-statistics", "NONE").source().unwrap().statistics(), None);
}

#[test]
fn a_constant_with_fewer_digits_rules_out_no_row_that_meets_it() {
    let table = Table::new("parquet", "price DECIMAL(15, 2)");
    table.write(&table.batch(r#"{"price":10.4}"#)).unwrap();
    let ten = Decimal128Array::from(vec![10]).with_precision_and_scale(38, 0).unwrap();
    let mut scan = table.scan().unwrap();
    scan.conditions.push(Condition::Compare("price".into(), Comparison::Greater, Arc::new(ten)));
    assert_eq!(table.rows_of(&scan).unwrap(), "+I[10.40]");
}
