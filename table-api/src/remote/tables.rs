//! A table's options in Flink's terms. See [`translate`](super::translate).

use itertools::Itertools;
use tamias_planner::TableUse;
use tamias_runtime::connector::{ConnectorRegistry, TableContext};
use tamias_runtime::options::{Options, local_path};
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{Error, Result};

use super::translate::{Translator, not_in_flink, uri};

/// The options of formats that only Tamias has, and that change what is read or written.
const OWN_FORMAT_OPTIONS: [&str; 9] = [
    "header",
    "charset",
    "date-pattern",
    "timestamp-unit",
    "time-zone",
    "decimal-separator",
    "grouping-separator",
    "ignore-truncate",
    "ignore-parse-errors",
];

/// Those that only bound Tamias's memory.
const OWN_FORMAT_LIMITS: [&str; 2] = ["max-record-size", "max-nesting-depth"];

/// The worst of what each format's page lists under "Differences from Flink".
const READ_DIFFERENTLY: [(&str, &str); 8] = [
    ("csv", "knows no header, and fails on a blank line or an empty number"),
    ("json", "takes one object from each line, and any word but `true` for FALSE"),
    (
        "canal-json",
        "fails on most DDL, and retracts wrong values where an update's rows change different columns",
    ),
    ("debezium-json", "takes no units or scales from a message's schema"),
    ("maxwell-json", "fails on bootstrap and DDL messages"),
    ("parquet", "shifts timestamps by its JVM's zone without `parquet.utc-timezone`"),
    ("avro", "has no TIMESTAMP_LTZ in files"),
    ("raw", "keeps a byte-order mark, and replaces text that is not valid"),
];

/// The properties of librdkafka that Java's client would ignore. Each stands for all that it starts.
const OWN_KAFKA_PROPERTIES: [&str; 13] = [
    "compression.codec",
    "debug",
    "fetch.queue.",
    "fetch.wait.max.ms",
    "message.",
    "queue.",
    "queued.",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "ssl.ca.",
    "ssl.certificate.",
    "ssl.key.location",
];

impl Translator {
    pub(super) fn table(&mut self, TableUse { is_read, mut options, .. }: TableUse) -> Result<Options> {
        self.given.push(options.clone());
        if options.text("connector") == Some(crate::feed::CONNECTOR) {
            return Err(Error::unsupported("a table of this program's batches on a Flink cluster")
                .help("write them to a file or a topic that the cluster can read"));
        }
        for role in ["", "key.", "value."] {
            if let Some(format) = options.text(&format!("{role}format")).map(str::to_owned) {
                translate_format(&format, &format!("{role}{format}."), &mut options)?;
                let difference = READ_DIFFERENTLY.iter().find(|(name, _)| is_read && *name == format);
                self.warnings.extend(
                    difference.map(|(_, how)| format!("Flink reads `{format}` differently: it {how}")),
                );
            }
        }
        match options.text("connector") {
            Some("filesystem") => self.files(is_read, &mut options)?,
            Some("kafka" | "upsert-kafka") => translate_kafka(&mut options)?,
            _ => {}
        }
        Ok(options)
    }

    fn files(&mut self, is_read: bool, options: &mut Options) -> Result<()> {
        if options.text("sink.compression") == Some("none") {
            options.remove("sink.compression");
        }
        let format = options.text("format").unwrap_or_default().to_owned();
        if format == "parquet" {
            // Flink's defaults are INT96, in the zone of its JVM.
            for key in
                ["parquet.write.int64.timestamp", "parquet.utc-timezone"].into_iter().filter(|_| !is_read)
            {
                options.set(key, options.text(key).unwrap_or("true").to_owned());
            }
        } else {
            check_spelling(&format, options)?;
        }
        if !is_read && !self.publishes_files {
            self.warnings
                .insert("without checkpoints, Flink publishes files only when the input ends".to_owned());
        }
        let plain_digits = "csv.write-bigdecimal-in-scientific-notation";
        if !is_read && options.text(plain_digits).is_some_and(|value| value.eq_ignore_ascii_case("false")) {
            self.warnings
                .insert(format!("Flink ignores `{plain_digits}` in files, and writes 100.00 as 1E+2"));
        }
        let Some(path) = options.text("path").map(str::to_owned) else { return Ok(()) };
        if path.contains(['*', '?', '[']) && local_path(&path).is_ok_and(|path| !path.exists()) {
            return Err(Error::unsupported(format!("the glob `{path}` on a Flink cluster"))
                .help("give the folder as `path`, and choose its files by `source.path.regex-pattern`"));
        }
        options.set("path", uri(&path)?);
        let is_changelog = format.ends_with("-json");
        if is_read && is_changelog && local_path(&path).is_ok_and(|path| path.is_dir()) {
            self.warnings.insert(format!("Flink reads the changes in `{path}` in no fixed order of files"));
        }
        Ok(())
    }
}

/// Flink ignores a format's options that it does not know.
fn translate_format(format: &str, prefix: &str, options: &mut Options) -> Result<()> {
    let given = options
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value.to_owned())));
    for (name, value) in given.collect_vec() {
        let is_in_flink = match name.as_str() {
            "charset" => format == "raw",
            "ignore-parse-errors" => !["raw", "avro", "avro-confluent"].contains(&format),
            name => !OWN_FORMAT_OPTIONS.contains(&name) && !OWN_FORMAT_LIMITS.contains(&name),
        };
        let changes_nothing = OWN_FORMAT_LIMITS.contains(&name.as_str())
            || ["false", "UTF-8"].iter().any(|default| value.eq_ignore_ascii_case(default));
        match (is_in_flink, changes_nothing) {
            (true, _) => {}
            (false, true) => options.remove(&format!("{prefix}{name}")),
            (false, false) => return Err(not_in_flink(&format!("{prefix}{name}"))),
        }
    }
    Ok(())
}

/// Flink's files ignore a misspelt option of their format too.
fn check_spelling(format: &str, options: &Options) -> Result<()> {
    let given =
        options.iter().filter(|(key, _)| key.strip_prefix(format).is_some_and(|rest| rest.starts_with('.')));
    let options: Options = given.chain([("path", "/"), ("format", format)]).collect();
    let (mut connectors, columns, config) =
        (ConnectorRegistry::default(), [Field::new("a", TypeKind::STRING.nullable())], Options::default());
    tamias_connectors::register_builtin(&mut connectors);
    let table = TableContext::new("", &columns, &options, &config);
    match connectors.get("filesystem")?.create_source(&table) {
        Ok(_) => table.options.reject_unread(&format!("the `{format}` format")),
        // It may be a format or a value that only Flink has.
        Err(_) => Ok(()),
    }
}

fn translate_kafka(options: &mut Options) -> Result<()> {
    for (key, value) in options.clone().iter() {
        let property = key.strip_prefix("properties.").unwrap_or_default();
        if ["partitioner", "ssl.key.pem"].contains(&property)
            || OWN_KAFKA_PROPERTIES.iter().any(|own| property.starts_with(own))
        {
            return Err(
                not_in_flink(key).help("it is librdkafka's; give the property of Kafka's Java client")
            );
        }
        if key.ends_with("store.location") {
            options.set(key, local_path(value)?.to_string_lossy());
        }
    }
    // Flink's default of an hour is more than a broker allows by default.
    let timeout = "properties.transaction.timeout.ms";
    if options
        .text("sink.delivery-guarantee")
        .is_some_and(|chosen| chosen.eq_ignore_ascii_case("exactly-once"))
        && options.text(timeout).is_none()
    {
        options.set(timeout, "900000");
    }
    Ok(())
}
