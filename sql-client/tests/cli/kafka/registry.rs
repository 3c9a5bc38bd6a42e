//! `avro-confluent`, against a stand-in for the schema registry. Flink's own client uses it too, in `flink`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use openssl::ssl::SslAcceptor;
use serde_json::{Value, json};

use super::broker::{Broker, free_port, record};
use super::{WHOLE, fails, rows, run};

/// It serves until the tests end.
#[derive(Clone)]
pub(super) struct Registry {
    pub(super) port: u16,
    /// The subject and the body of each registration. An id is a position here, from one.
    schemas: Arc<Mutex<Vec<(String, Value)>>>,
    authorization: Option<&'static str>,
}

impl Registry {
    pub(super) fn start(authorization: Option<&'static str>, tls: Option<SslAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry =
            Self { port: listener.local_addr().unwrap().port(), schemas: Arc::default(), authorization };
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

    fn register(&self, subject: &str, body: Value) -> usize {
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
        let (status, answer) = match header("authorization") == self.authorization {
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
            ["subjects", subject] => known(subject).map(|at| json!({ "id": at + 1 })),
            _ => None,
        };
        found.map_or((404, json!({ "error_code": 40403, "message": "Schema not found" })), |found| {
            (200, found)
        })
    }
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
    registry.register("colour", json!({ "schema": colour.to_string() }));
    let fields = json!([{ "name": "id", "type": "long" }, { "name": "colour", "type": "Colour" }]);
    let schema =
        json!({ "type": "record", "name": "Item", "namespace": "shop", "fields": fields }).to_string();
    let id = registry
        .register("item", json!({ "schema": schema, "references": [{ "subject": "colour", "version": 1 }] }));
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
