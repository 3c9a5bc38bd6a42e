//! Finding and reading files.

use std::io::Write;
use std::time::Duration;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::Int32Type;
use tamias_runtime::connector::{PartitionFilter, SourceEvent};

use super::support::{Table, assert_fails, drain, text};

fn table() -> Table {
    Table::new("csv", "n INT")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_glob_picks_visible_files_and_a_real_name_comes_first() {
    let table = table();
    table
        .put("a/1.csv", "1")
        .put("a/2.txt", "2")
        .put("b/c/3.csv", "3")
        .put("_tmp/4.csv", "4")
        .put("a/.5.csv", "5");
    table.put("[a]/6.csv", "6");
    assert_eq!(table.at("*/*.csv").rows(), "+I[6] +I[1]");
    assert_eq!(table.at("b/**/*").rows(), "+I[3]");
    assert_eq!(table.at("a/**").rows(), "+I[1] +I[2]");
    assert_eq!(table.at("_tmp/?.csv").rows(), "+I[4]");
    assert_eq!(table.at("[a]").rows(), "+I[6]");
    assert_eq!(table.at("[a]/*.csv").rows(), "+I[6]");
    assert_fails(table.at("*.json").try_rows(), &["matches no file"]);
    assert_fails(table.at("nowhere").try_rows(), &["nowhere` does not exist"]);
    assert_fails(table.with("path", "hdfs://host/t").try_rows(), &["not supported", "`hdfs`"]);
}

#[cfg(unix)]
#[test]
fn a_link_back_to_the_folder_is_followed_no_further() {
    let table = table();
    table.put("a/1.csv", "1");
    std::os::unix::fs::symlink(table.path(""), table.path("a/up")).unwrap();
    assert_eq!(table.rows(), "+I[1]");
    assert_eq!(table.at("**/*.csv").rows(), "+I[1]");
}

#[test]
fn compressed_files_go_by_extension_and_their_damage_is_never_ignored() {
    let table = table().lenient();
    let zstd = zstd::encode_all(&b"3\n"[..], 1).unwrap();
    table.put("a.csv.GZ", [gzip("1\n"), gzip("2\n")].concat()).put("b.zst", &zstd);
    assert_eq!(table.rows(), "+I[1] +I[2] +I[3]");
    for (name, whole) in [("c.gz", gzip("4\n")), ("c.zst", zstd)] {
        assert_fails(table.put(name, &whole[..whole.len() - 3]).at(name).try_rows(), &["cannot read", name]);
    }
}

#[test]
fn readers_announce_their_share_first_and_finish_each_file() {
    let table = table();
    table.put("a", "1\n").put("b", "2\n".repeat(5)).put("c", "3\n".repeat(3)).put("d", "");
    let mut scan = table.scan().unwrap();
    scan.parallelism = 2;
    let events = table.source().unwrap().open(&scan, &table.job).unwrap().into_iter().map(|mut reader| {
        let events = std::iter::from_fn(move || match reader.poll(Duration::ZERO).unwrap() {
            SourceEvent::SplitsAdded(splits) => Some(format!("+{}", splits.len())),
            SourceEvent::Rows(split, batch) => Some(format!("{}:{}", split.0, batch.len())),
            SourceEvent::SplitFinished(split) => Some(format!("-{}", split.0)),
            _ => None,
        });
        events.collect::<Vec<_>>().join(" ")
    });
    assert_eq!(events.collect::<Vec<_>>(), ["+1 0:5 -0", "+3 0:1 -0 1:3 -1 -2"]);
}

#[test]
fn a_watched_folder_gives_each_new_file_once() {
    let table = table().with("source.monitor-interval", "10 s");
    let source = table.put("a", "1").put("later", "").source().unwrap();
    assert!(!source.is_bounded());
    let mut reader = source.open(&table.scan().unwrap(), &table.job).unwrap().remove(0);
    let mut next = || text(&drain(&mut *reader).unwrap(), &table.columns);
    assert_eq!(next(), "+I[1]");
    table.put("sub/b", "2").put("later", "3").put(".c.tmp", "4");
    assert_eq!(next(), "");
    table.clock.advance(Duration::from_secs(10));
    assert_eq!(next(), "+I[3] +I[2]");
    table.clock.advance(Duration::from_secs(10));
    assert_eq!(next(), "");
}

#[test]
fn partitions_are_typed_and_a_pruned_one_is_not_opened() {
    let table = Table::new("csv", "p INT, n INT").partitioned_by(&["p"]);
    table.put("p=1/a", "1").put("p=2/a", "broken").put("p=__DEFAULT_PARTITION__/deeper/a", "3");
    let mut scan = table.scan().unwrap();
    scan.partition_filter = Some(PartitionFilter::new(|keys| {
        Ok(keys
            .column(0)
            .as_primitive::<arrow::datatypes::Int32Type>()
            .iter()
            .map(|key| Some(key != Some(2)))
            .collect::<BooleanArray>())
    }));
    assert_eq!(table.rows_of(&scan).unwrap(), "+I[1, 1] +I[NULL, 3]");
    assert_fails(table.put("p=x/a", "1").try_rows(), &["'x'", "`p` INT"]);
    assert_fails(table.put("a", "1").try_rows(), &["no folder `p=...`"]);
}

#[test]
fn one_large_file_keeps_its_order_and_its_line_numbers_on_several_threads() {
    let table = Table::new("json", "n INT");
    let padding = "x".repeat(1000);
    let record =
        |n| format!("{{\"n\":{n},{}\"pad\":\"{padding}\"}}\n", if n % 1500 == 0 { "\n" } else { "" });
    let content = (0..4000).map(record).collect::<String>();
    let mut scan = table.put("input", &content).scan().unwrap();
    scan.parallelism = 3;
    assert!(table.rows_of(&scan).unwrap().split(' ').eq((0..4000).map(|n| format!("+I[{n}]"))));
    table.put("input", content.replace("\"n\":3900,", "\"n\":true,"));
    assert_fails(table.rows_of(&scan), &["line 3904"]);
}

/// The chunks are sized by the long records at the start, and then have more rows than another thread may hold.
#[test]
fn a_wide_table_keeps_its_rows_on_several_threads_when_records_get_shorter() {
    let table = Table::new("json", &(0..200).map(|n| format!("c{n} INT")).collect::<Vec<_>>().join(", "));
    let record = |n| format!("{{\"c0\":{n},\"x\":\"{}\"}}\n", "x".repeat(if n < 1200 { 1000 } else { 0 }));
    let mut scan = table.put("input", (0..9000).map(record).collect::<String>()).scan().unwrap();
    scan.parallelism = 2;
    let batches = table.batches(&scan).unwrap();
    let numbers =
        batches.iter().flat_map(|batch| batch.rows().column(0).as_primitive::<Int32Type>().values());
    assert!(numbers.copied().eq(0..9000));
}

/// A table on the named pipe `name`, and the thread that writes `content` into it.
#[cfg(unix)]
fn piped(format: &str, name: &str, content: Vec<u8>) -> (Table, std::thread::JoinHandle<()>) {
    let table = Table::new(format, "n INT").at(name);
    let pipe = table.path(name);
    std::fs::create_dir_all(table.path("")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    (table, std::thread::spawn(move || std::fs::write(pipe, content).unwrap()))
}

#[cfg(unix)]
#[test]
fn a_named_pipe_is_read_although_it_has_no_ranges() {
    let text = "1\n2\n30\n400\n5000\n";
    for (name, content) in [("pipe", text.into()), ("pipe.gz", gzip(text))] {
        let (table, writer) = piped("csv", name, content);
        assert_eq!(table.rows(), "+I[1] +I[2] +I[30] +I[400] +I[5000]");
        writer.join().unwrap();
    }
    let (empty, writer) = piped("csv", "pipe.gz", Vec::new());
    assert_eq!(empty.rows(), "");
    writer.join().unwrap();
}

#[cfg(unix)]
#[test]
fn parquet_in_a_pipe_is_refused_rather_than_taken_for_empty() {
    let (table, writer) = piped("parquet", "pipe", b"PAR1".to_vec());
    assert_fails(table.try_rows(), &["it is a pipe", "save it to a file first"]);
    writer.join().unwrap();
}
