//! The REST catalog: on SeaweedFS with SigV4, and on a stand-in for what that lacks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tamias_test_support::iceberg::{RestCatalog, other_engine};
use tamias_test_support::s3::{ACCESS_KEY, SECRET_KEY, Server};

use super::{Lake, MAINTAINED, UPSERT, as_sql};

/// A request as its method and target, its `Authorization`, and its body.
type Request = [String; 3];

/// Answers requests on loopback until the tests end. Returns its address, and the requests so far.
fn stand_in(
    mut answer: impl FnMut(&Request) -> (u16, Value) + Send + 'static,
) -> (String, Arc<Mutex<Vec<Request>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut reader = BufReader::new(&client);
            let head: Vec<String> =
                reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let header = |name: &str| {
                head.iter().find_map(|line| {
                    Some(line.split_once(": ").filter(|(own, _)| own.eq_ignore_ascii_case(name))?.1)
                })
            };
            let mut body = vec![0; header("content-length").map_or(0, |size| size.parse().unwrap())];
            reader.read_exact(&mut body).unwrap();
            let request = [
                head[0].trim_end_matches(" HTTP/1.1"),
                header("authorization").unwrap_or_default(),
                str::from_utf8(&body).unwrap(),
            ]
            .map(str::to_owned);
            let (status, body) = answer(&request);
            seen.lock().unwrap().push(request);
            let body = body.to_string();
            write!(
                &client,
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
        }
    });
    (address, requests)
}

fn failure(status: u16, message: &str) -> (u16, Value) {
    (status, json!({ "error": { "message": message, "type": "Any", "code": status } }))
}

#[test]
#[ignore = "needs SeaweedFS"]
fn tables_are_made_altered_written_and_dropped_on_rest_and_pyiceberg_reads_them() {
    let catalog = RestCatalog::start();
    let options = format!("'catalog-type' = 'rest', {}", as_sql(&catalog.options()));
    let lake = Lake::with(&options);
    let inserts: String = (0..8).map(|n| format!("INSERT INTO t VALUES ({}, 'a b', {n});", n % 3)).collect();
    lake.run(&format!(
        "CREATE TABLE t (id INT, p STRING, v INT, PRIMARY KEY (id, p) NOT ENFORCED) PARTITIONED BY (p)
         WITH ({UPSERT}, {MAINTAINED}, 'history.expire.min-snapshots-to-keep' = '2');
         {inserts} ALTER TABLE t ADD more STRING; ALTER TABLE t RENAME v TO w; CREATE TABLE gone AS SELECT 1 AS n; DROP TABLE gone"
    ));
    let rows = ["0,a b,6,null", "1,a b,7,null", "2,a b,5,null"];
    assert_eq!(lake.run("SELECT * FROM t"), rows);
    assert_eq!(lake.run("SHOW TABLES"), ["t"]);
    let for_python: serde_json::Map<_, _> =
        catalog.options().into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect();
    assert_eq!(other_engine(&["rest", &Value::from(for_python).to_string(), "db.t"]), rows);
    lake.assert_fails("SELECT * FROM missing", "there is no table or view `missing`");
}

/// SeaweedFS takes any signature for its catalog. MinIO has no catalog, but says whether a signature is right before it says that.
#[test]
#[ignore = "needs MinIO"]
fn a_signature_is_accepted_on_s3_and_a_wrong_one_is_explained() {
    let server = Server::minio();
    let answer_with = |secret: &str| {
        let lake = Lake::without_database(&format!(
            "'catalog-type' = 'rest', 'uri' = '{}/state', 'warehouse' = 'arn:a b/c', 'rest.auth.type' = 'sigv4', 'rest.signing-name' = 's3',
             'token' = 'also-sent', 'rest.access-key-id' = '{ACCESS_KEY}', 'rest.secret-access-key' = '{secret}'",
            server.endpoint()
        ));
        lake.start("SHOW TABLES").finish().1
    };
    let right = answer_with(SECRET_KEY);
    assert!(right.contains("NoSuchKey"), "{right}");
    let wrong = answer_with("wrong");
    assert!(wrong.contains("SignatureDoesNotMatch") && wrong.contains("keys for SigV4"), "{wrong}");
}

#[test]
fn a_token_is_got_for_a_credential_and_again_when_it_is_refused() {
    let mut tokens = 0;
    let (uri, requests) = stand_in(move |[request, authorization, _]| match request.as_str() {
        "POST /v1/oauth/tokens" => {
            tokens += 1;
            (200, json!({ "access_token": format!("token-{tokens}"), "expires_in": 3600 }))
        }
        "GET /v1/config?warehouse=a%20b" => {
            (200, json!({ "defaults": { "prefix": "unused" }, "overrides": { "prefix": "ws/1" } }))
        }
        _ if authorization != "Bearer token-2" => failure(401, "expired"),
        "GET /v1/ws/1/namespaces/top%1Fdb/tables" => {
            (200, json!({ "identifiers": [{ "name": "a" }], "next-page-token": "x&y" }))
        }
        "GET /v1/ws/1/namespaces/top%1Fdb/tables?pageToken=x%26y" => {
            (200, json!({ "identifiers": [{ "name": "b" }], "next-page-token": null }))
        }
        "GET /v1/ws/1/namespaces/top%1Fdb" => (200, json!({ "properties": { "old": "1" } })),
        "POST /v1/ws/1/namespaces/top%1Fdb/properties" => (200, json!({})),
        _ => failure(404, "missing"),
    });
    let lake = Lake::without_database(&format!(
        "'catalog-type' = 'rest', 'uri' = '{uri}/', 'warehouse' = 'a b', 'base-namespace' = 'top', 'credential' = 'me:s&cret', 'scope' = 'all'"
    ));
    assert_eq!(
        lake.run("ALTER DATABASE db SET ('new' = '2'); DROP TABLE IF EXISTS `a/../b?`; SHOW TABLES"),
        ["a", "b"]
    );
    let requests = requests.lock().unwrap();
    let body_of = |wanted: &str| {
        requests.iter().find(|[request, ..]| request.ends_with(wanted)).map(|[.., body]| body.as_str())
    };
    assert_eq!(
        body_of("/tokens"),
        Some("grant_type=client_credentials&client_id=me&client_secret=s%26cret&scope=all")
    );
    assert_eq!(body_of("/properties"), Some(r#"{"updates":{"new":"2"},"removals":[]}"#));
    assert_eq!(body_of("/tables/a%2F..%2Fb%3F"), Some(""));
}

#[test]
fn a_refused_token_is_not_shown() {
    let (uri, requests) =
        stand_in(|[_, authorization, _]| failure(401, &format!("`{authorization}` is unknown")));
    let lake = Lake::without_database(&format!(
        "'catalog-type' = 'rest', 'uri' = '{uri}', 'token' = 'a-very-secret-token'"
    ));
    let (status, said) = lake.start("SHOW TABLES").finish();
    assert!(
        status == Some(1) && said.contains("check the catalog's `token`") && !said.contains("a-very-secret"),
        "{said}"
    );
    assert_eq!(requests.lock().unwrap()[0][1], "Bearer a-very-secret-token");
}

#[test]
#[ignore = "needs MinIO"]
fn a_table_is_read_with_the_keys_that_its_catalog_lends_on_s3() {
    let server = Server::minio();
    let proxy = server.proxy();
    // The session's options reach a catalog that is declared after them.
    let session: String = server
        .options()
        .iter()
        .map(|option| format!("SET '{}';", option.replacen('=', "' = '", 1)))
        .collect();
    let lake = Lake::new();
    let metadata = lake.run(&format!(
        "{session} CREATE CATALOG bucket WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop', 'warehouse' = 's3://state/w');
         CREATE DATABASE bucket.db; CREATE TABLE bucket.db.t AS SELECT 7 AS n;
         CREATE TEMPORARY TABLE metadata (json STRING)
         WITH ('connector' = 'filesystem', 'path' = 's3://state/w/db/t/metadata/v2.metadata.json', 'format' = 'raw');
         SELECT * FROM metadata"
    ));
    let table = json!({
        "metadata": serde_json::from_str::<Value>(&metadata[0]).unwrap(),
        "config": { "s3.endpoint": proxy.endpoint() },
        "storage-credentials": [{ "prefix": "s3://state/w", "config": { "s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY } }],
    });
    let (uri, _) =
        stand_in(move |[request, ..]| (200, if request.ends_with("/t") { table.clone() } else { json!({}) }));
    let own_keys = format!(
        "'s3.endpoint' = '{}', 's3.access-key-id' = 'wrong', 's3.secret-access-key' = 'wrong'",
        server.endpoint()
    );
    assert_eq!(
        Lake::without_database(&format!("'catalog-type' = 'rest', 'uri' = '{uri}', {own_keys}"))
            .run("SELECT * FROM t"),
        ["7"]
    );
    assert!(!proxy.take_exchanges().is_empty());
}
