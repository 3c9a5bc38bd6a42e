//! `avro-confluent`, against a stand-in for the schema registry. Flink's own client uses it too, in `flink`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use openssl::ssl::SslAcceptor;
use serde_json::{Value, json};
use tamias_test_support::free_port;
use tamias_test_support::kafka::{Broker, record};

use super::{WHOLE, fails, rows, run};

/// It serves until the tests end.
#[derive(Clone)]
pub(super) struct Registry {
    pub(super) port: u16,
    /// The subject and the body of each registration. An id is a position here, from one.
    schemas: Arc<Mutex<Vec<(String, Value)>>>,
    authorization: Option<&'static str>,
    /// How many more requests it answers as a node would that has not heard of the schema yet.
    lag: Arc<AtomicUsize>,
}

impl Registry {
    pub(super) fn start(authorization: Option<&'static str>, tls: Option<SslAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self {
            port: listener.local_addr().unwrap().port(),
            schemas: Arc::default(),
            authorization,
            lag: Arc::default(),
        };
        let server = registry.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                match &tls {
                    Some(tls) => tls.accept(stream).ok().and_then(|stream| server.serve(stream)),
                    None => server.serve(stream),
                };
            }
        });
        registry
    }

    pub(super) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The newest schema of a subject.
    pub(super) fn schema(&self, subject: &str) -> Value {
        let schemas = self.schemas.lock().unwrap();
        let (_, body) = schemas.iter().rfind(|(known, _)| known == subject).unwrap();
        serde_json::from_str(body["schema"].as_str().unwrap()).unwrap()
    }

    pub(super) fn register(&self, subject: &str, body: Value) -> usize {
        let mut schemas = self.schemas.lock().unwrap();
        schemas.push((subject.to_owned(), body));
        schemas.len()
    }

    fn serve(&self, stream: impl Read + Write) -> Option<()> {
        let mut stream = BufReader::new(stream);
        let head: Vec<_> =
            stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| {
            head.iter()
                .filter_map(|line| line.split_once(": "))
                .find(|it| it.0.eq_ignore_ascii_case(name))
                .map(|it| it.1)
        };
        let mut body = vec![0; header("content-length").map_or(0, |len| len.parse().unwrap())];
        stream.read_exact(&mut body).ok()?;
        let path = head.first()?.split([' ', '?']).nth(1)?;
        // The versions of a subject called `deleted` have been deleted softly.
        let is_hidden = path.starts_with("/subjects/deleted/") && !head[0].contains("deleted=true");
        let lags =
            self.lag.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_ok();
        let (status, answer) = match header("authorization") == self.authorization {
            true if lags || is_hidden => not_found(),
            true => self.answer(
                &Vec::from_iter(path.split('/').skip(1)),
                serde_json::from_slice(&body).unwrap_or_default(),
            ),
            false => (401, json!({ "error_code": 401, "message": "Unauthorized" })),
        };
        let answer = answer.to_string();
        let head =
            format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", answer.len());
        stream.get_mut().write_all((head + &answer).as_bytes()).ok()
    }

    fn answer(&self, path: &[&str], body: Value) -> (u16, Value) {
        let schemas = self.schemas.lock().unwrap().clone();
        let known =
            |subject: &str| schemas.iter().position(|it| it.0 == subject && it.1["schema"] == body["schema"]);
        let found = match *path {
            ["subjects", "frozen", "versions"] => {
                return (
                    409,
                    json!({ "error_code": 409, "message": "Schema being registered is incompatible" }),
                );
            }
            ["schemas", "ids", id] => {
                schemas.get(id.parse::<usize>().unwrap().wrapping_sub(1)).map(|it| it.1.clone())
            }
            ["subjects", subject, "versions"] => Some(
                json!({ "id": known(subject).map_or_else(|| self.register(subject, body.clone()), |at| at + 1) }),
            ),
            ["subjects", subject, "versions", "1"] => {
                schemas.iter().find(|it| it.0 == subject).map(|it| it.1.clone())
            }
            ["subjects", subject, "versions", "latest"] => {
                schemas.iter().rfind(|it| it.0 == subject).map(|it| it.1.clone())
            }
            ["subjects", subject] => known(subject).map(|at| json!({ "id": at + 1 })),
            _ => None,
        };
        found.map_or_else(not_found, |found| (200, found))
    }
}

fn not_found() -> (u16, Value) {
    (404, json!({ "error_code": 40403, "message": "Schema not found" }))
}

fn format_options(url: &str) -> String {
    format!("'format' = 'avro-confluent', 'avro-confluent.url' = '{url}', {WHOLE}")
}

#[test]
#[ignore = "needs Kafka"]
fn messages_of_any_version_are_matched_to_the_columns_by_name() {
    let (kafka, registry) = (Broker::shared(), Registry::start(None, None));
    kafka.create_topic("evolved", 1);
    let table = |columns: &str, more: &str| {
        kafka.table("evolved", columns, &(format_options(&registry.url()) + more))
    };
    run(&(table("id INT NOT NULL, gone ARRAY<STRING>", "") + "INSERT INTO evolved VALUES (1, ARRAY['x'])"));
    run(&(table("colour STRING, id BIGINT NOT NULL", "") + "INSERT INTO evolved VALUES ('blue', 2)"));
    let colour = json!({ "type": "enum", "name": "shop.Colour", "symbols": ["red", "green"] });
    registry.register("deleted", json!({ "schema": colour.to_string() }));
    let fields = json!([{ "name": "id", "type": "long" }, { "name": "colour", "type": "Colour" }]);
    let schema =
        json!({ "type": "record", "name": "Item", "namespace": "shop", "fields": fields }).to_string();
    let id = registry.register(
        "item",
        json!({ "schema": schema, "references": [{ "subject": "deleted", "version": 1 }] }),
    );
    let messages: [&[u8]; 4] =
        [&[0, 0, 0, 0, id as u8, 6, 2], &[0, 0, 0, 0, 99, 0], b"{}", &[0, 0, 0, 0, 1, 8, 0]];
    kafka.send(messages.map(|message| record("evolved", 0, None, Some(message))));

    let select = |more: &str| table("id BIGINT, colour STRING", more) + "SELECT * FROM evolved";
    fails(&select(""), &["topic `evolved`, partition 0, offset 3", "schema 99", "Schema not found"]);
    let lenient = ", 'avro-confluent.ignore-parse-errors' = 'true'";
    let (found, said) = run(&select(lenient));
    assert!(found == ["1,", "2,blue", "3,green", "4,"] && said.contains("skipped 2"), "{found:?} {said}");
    let fields =
        json!([{ "name": "id", "type": "long" }, { "name": "colour", "type": "string", "default": "none" }]);
    let reader = json!({ "type": "record", "name": "Item", "fields": fields });
    assert_eq!(rows(&select(&format!("{lenient}, 'avro-confluent.schema' = '{reader}'")))[0], "1,none");
}

#[test]
#[ignore = "needs Kafka"]
fn a_registry_that_refuses_or_is_away_is_named() {
    let (kafka, registry) = (Broker::shared(), Registry::start(Some("Basic YWRhOmh1bnRlcjI="), None));
    let insert = |url: &str, more: &str| {
        kafka.table("guarded", "n INT", &(format_options(url) + more)) + "INSERT INTO guarded VALUES (1)"
    };
    let (url, away) = (registry.url(), format!("http://127.0.0.1:{}", free_port()));
    let user = |info: &str| {
        format!(
            ", 'avro-confluent.basic-auth.credentials-source' = 'USER_INFO', 'avro-confluent.basic-auth.user-info' = '{info}'"
        )
    };
    assert!(!fails(&insert(&url, &user("ada:hunter3")), &[&url, "401", "user-info"]).contains("hunter3"));
    assert!(!fails(&insert(&away.replace("//", "//ada:hunter2@"), ""), &[&away]).contains("hunter2"));
    let (ada, known_only) =
        (user("ada:hunter2"), ", 'avro-confluent.properties.auto.register.schemas' = 'false'");
    fails(
        &insert(&url, &format!("{ada}, 'avro-confluent.subject' = 'frozen'")),
        &["`frozen`", "incompatible"],
    );
    fails(&insert(&url, &format!("{ada}{known_only}")), &["`guarded-value`", "Schema not found"]);
    run(&insert(&format!("{away},{url}"), &ada));
    run(&insert(&url.replace("//", "//ada:hunter2@"), known_only));
    assert_eq!(kafka.consume("guarded", "%s"), ["\0\0\0\0\x01\x02\x02"; 2]);
}

fn record_of(name: &str, fields: &[&str]) -> Value {
    let fields: Vec<_> = fields.iter().map(|field| json!({ "name": field, "type": "int" })).collect();
    json!({ "type": "record", "name": name, "fields": fields })
}

#[test]
#[ignore = "needs Kafka"]
fn a_schema_that_is_missing_for_a_moment_is_asked_for_again() {
    let (kafka, registry) = (Broker::shared(), Registry::start(None, None));
    kafka.create_topic("early", 1);
    registry.register("early-value", json!({ "schema": record_of("Sale", &["id"]).to_string() }));
    // The wait for schema 99 outlasts the memory of a miss.
    let messages = [[0, 0, 0, 0, 1, 2], [0, 0, 0, 0, 99, 4], [0, 0, 0, 0, 1, 6]];
    kafka.send(messages.iter().map(|message| record("early", 0, None, Some(message))));
    let options = format_options(&registry.url()) + ", 'avro-confluent.ignore-parse-errors' = 'true'";
    // The first message is worth three requests.
    for (lag, expected) in [(2, &["1", "3"][..]), (3, &["3"])] {
        registry.lag.store(lag, Ordering::SeqCst);
        assert_eq!(rows(&(kafka.table("early", "id INT", &options) + "SELECT * FROM early")), expected);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_schema_that_stays_missing_costs_few_requests_and_is_skipped_only_if_all_addresses_answer() {
    let (kafka, registry) = (Broker::shared(), Registry::start(None, None));
    kafka.create_topic("orphans", 1);
    kafka.send((0..500).map(|_| record("orphans", 0, None, Some(&[0, 0, 0, 0, 1, 2]))));
    let select = |url: &str| {
        let options = format_options(url) + ", 'avro-confluent.ignore-parse-errors' = 'true'";
        kafka.table("orphans", "id INT", &options) + "SELECT * FROM orphans"
    };
    registry.lag.store(1000, Ordering::SeqCst);
    let (found, said) = run(&select(&registry.url()));
    let requests = 1000 - registry.lag.load(Ordering::SeqCst);
    assert!(found.is_empty() && said.contains("skipped 500") && requests < 20, "{requests} {said}");

    let away = format!("http://127.0.0.1:{}", free_port());
    fails(&select(&format!("{away},{}", registry.url())), &["cannot reach", &away]);
}

#[test]
#[ignore = "needs Kafka"]
fn each_message_of_a_union_is_judged_by_its_own_branch() {
    let (kafka, registry) = (Broker::shared(), Registry::start(None, None));
    kafka.create_topic("mixed", 1);
    let union =
        json!([record_of("Ping", &["at"]), record_of("Sale", &["id"]), record_of("Refund", &["sale"])]);
    registry.register("mixed-value", json!({ "schema": union.to_string() }));
    let messages = [[0, 0, 0, 0, 1, 2, 2], [0, 0, 0, 0, 1, 0, 4], [0, 0, 0, 0, 1, 4, 6]];
    kafka.send(messages.iter().map(|message| record("mixed", 0, None, Some(message))));
    let select = |more: &str| {
        kafka.table("mixed", "id INT", &(format_options(&registry.url()) + more)) + "SELECT * FROM mixed"
    };
    fails(&select(""), &["offset 1", "branch of schema 1 has none of the table's columns, but `at`"]);
    let lenient = ", 'avro-confluent.ignore-parse-errors' = 'true'";
    assert_eq!(rows(&select(lenient)), ["1"]);
    let refund = json!({ "type": "record", "name": "Refund", "fields": [{ "name": "id", "type": "int", "aliases": ["sale"] }] });
    let reader = json!([record_of("Sale", &["id"]), refund]);
    assert_eq!(rows(&select(&format!("{lenient}, 'avro-confluent.schema' = '{reader}'"))), ["1", "3"]);
}
