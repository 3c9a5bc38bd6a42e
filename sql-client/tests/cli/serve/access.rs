//! Who may use a server, and what its sessions can see of its environment.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tamias_test_support::functions::prelude;

use super::{COPY, OFTEN, OPEN, Server, Site, TABLES, send};
use crate::finish;

const TOKEN: &str = "-Dtamias.console.token=0123456789abcdef";

#[test]
fn a_server_makes_a_private_token_and_answers_nothing_without_it() {
    let site = Site::new();
    let server = site.serve_with(&[]);
    let file = site.path("data/token");
    let token = fs::read_to_string(&file).unwrap().trim().to_owned();
    let bearer = format!("Bearer {token}");
    for url in [
        format!("{}/v1/info", server.gateway),
        format!("{}/console/gateway/v1/info", server.console),
        format!("{}/jobs", server.console),
    ] {
        assert_eq!(send("GET", &url, &[], "").0, 401);
        assert_eq!(send("GET", &url, &[("Authorization", &format!("{bearer}0"))], "").0, 401);
        assert_eq!(send("GET", &url, &[("Authorization", &bearer)], "").0, 200);
    }
    assert!(server.fails(&[], "SELECT 1").contains("needs its token"));
    let (status, out, err) =
        server.submit(&["--token-file", file.to_str().unwrap()], &format!("{TABLES} {COPY} SET"));
    assert!(status == 0 && !out.contains("token"), "{out}{err}");
    let job = fs::read_dir(site.path("data/jobs")).unwrap().next().unwrap().unwrap().path();
    for private in [file, site.path("data/catalog.db"), job] {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{private:?}");
    }
    assert!(!server.process.stop().contains(&token));

    let server = site.serve_with(&[]);
    assert_eq!(
        finish(
            site.tamias(&["--server", &server.gateway, "-e", "SELECT 1"])
                .env("TAMIAS_TOKEN", token)
                .spawn()
                .unwrap()
        )
        .0,
        0
    );
}

#[test]
fn only_a_server_on_loopback_does_without_a_token_and_then_not_for_other_sites_pages() {
    let site = Site::new();
    for option in ["-Drest.bind-address=0.0.0.0", "-Dsql-gateway.endpoint.rest.address=0.0.0.0", TOKEN] {
        let (status, err) = site.refusal(&[OPEN, option]);
        assert!(status == 2 && err.contains("`tamias.server.authentication` is 'none', but"), "{err}");
    }
    assert!(site.refusal(&["-Dtamias.checkpointing.start-afresh=true"]).1.contains("is for one job"));
    let server = site.serve();
    let sessions = format!("{}/v1/sessions", server.gateway);
    assert_eq!(send("POST", &sessions, &[("Origin", "http://elsewhere.example")], "{}").0, 403);
    assert_eq!(send("POST", &sessions, &[("Host", "elsewhere.example")], "{}").0, 403);
}

#[test]
fn with_a_certificate_both_ports_speak_only_https() {
    let site = Site::new();
    for name in ["own", "other"] {
        let mut openssl = Command::new("openssl");
        openssl.current_dir(site.path("")).args([
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=tamias",
        ]);
        openssl.args([
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-keyout",
            &format!("{name}.key"),
            "-out",
            &format!("{name}.pem"),
        ]);
        assert!(openssl.output().unwrap().status.success());
    }
    let certificate = "-Dtamias.console.tls.certificate=own.pem";
    assert!(site.refusal(&[certificate]).1.contains("`tamias.console.tls.key` is missing"));
    assert!(
        site.refusal(&[certificate, "-Dtamias.console.tls.key=other.key"])
            .1
            .contains("other.key`: key values mismatch")
    );
    assert!(
        site.refusal(&[certificate, "-Dtamias.console.tls.key=own.pem"]).1.contains("has no private key")
    );

    let server = site.serve_with(&[OPEN, certificate, "-Dtamias.console.tls.key=own.key"]);
    // A client that never begins its handshake holds no other up.
    let _silent = std::net::TcpStream::connect(server.gateway.strip_prefix("https://").unwrap()).unwrap();
    let query = |url: &str, trusted: &str| {
        finish(
            site.tamias(&["--server", url, "--output", "csv", "-e", "SELECT 1 AS n"])
                .env("SSL_CERT_FILE", site.path(trusted))
                .spawn()
                .unwrap(),
        )
    };
    assert_eq!(query(&server.gateway, "own.pem").1, "n\n1\n");
    assert_eq!(query(&format!("{}/console/gateway", server.console), "own.pem").1, "n\n1\n");
    assert!(query(&server.gateway, "other.pem").2.contains("certificate"));
    assert_eq!(query(&server.gateway.replace("https", "http"), "own.pem").0, 1);
}

#[test]
fn sessions_read_only_the_variables_that_are_allowed_and_the_folder_keeps_references() {
    let site = Site::new();
    site.feed(1);
    let serve = || {
        let mut command = site.command(&[
            OPEN,
            OFTEN,
            "-Dtamias.server.environment=JOB_*",
            "-Dtable.exec.state.ttl=${env:PRIVATE}",
        ]);
        Server::start(command.envs([("JOB_FORMAT", "csv"), ("JOB_BATCH", "4711"), ("PRIVATE", "4712 d")]))
    };
    let server = serve();
    for script in [
        "SET 'job.name' = '${env:PRIVATE}'",
        "CREATE TEMPORARY TABLE t (n INT) WITH ('connector' = '${env:PRIVATE}'); SELECT * FROM t",
        "CREATE TEMPORARY TABLE t (n INT) WITH ('connector' = 'datagen'); SELECT * FROM t /*+ OPTIONS('rows-per-second' = '${env:PRIVATE}') */",
        "CREATE CATALOG c WITH ('type' = 'tamias', 'path' = '${env:PRIVATE}')",
    ] {
        assert!(
            server.fails(&[], script).contains("`PRIVATE`, which this server lets no session read"),
            "{script}"
        );
    }
    assert!(server.fails(&["-Djob.name=${env:PRIVATE}"], "SET").contains("lets no session read"));
    let tables = TABLES.replace("'csv'", "'${env:JOB_FORMAT}'");
    let id = server.start_job(&format!("{tables} SET 'tamias.batch-size' = '${{env:JOB_BATCH}}'; {COPY}"));
    assert!(server.run("SET").contains("table.exec.state.ttl,${env:PRIVATE}\n"));
    site.until_copies_are(&[1]);
    server.process.kill();

    let record = fs::read_to_string(site.path(&format!("data/jobs/{id}.json"))).unwrap();
    assert!(
        ["JOB_FORMAT", "JOB_BATCH", "PRIVATE"]
            .iter()
            .all(|name| record.contains(&format!("${{env:{name}}}"))),
        "{record}"
    );
    assert!(!["\"csv", "\"4711", "\"4712"].iter().any(|value| record.contains(value)), "{record}");
    site.feed(2);
    let _server = serve();
    site.until_copies_are(&[1, 2]);
}

#[test]
fn a_failure_is_kept_with_references_too() {
    let site = Site::new();
    fs::write(site.path("unspeakable"), "x\n").unwrap();
    let server =
        Server::start(site.command(&[OPEN, "-Dtamias.server.environment=FILE"]).env("FILE", "unspeakable"));
    let id = server.start_job(&format!(
        "{TABLES} INSERT INTO drain SELECT * FROM numbers /*+ OPTIONS('path' = '${{env:FILE}}') */"
    ));
    server.until_status_is(&id, "FAILED");
    let record = fs::read_to_string(site.path(&format!("data/jobs/{id}.json"))).unwrap();
    assert!(record.contains("bad-data") && !record.contains("unspeakable"), "{record}");
}

#[test]
#[ignore = "needs PyFlink"]
fn a_function_has_only_those_variables_too() {
    let site = Site::new();
    let module = "import os\nfrom pyflink.table.udf import udf\nread = udf(lambda name: os.environ.get(name), result_type='STRING')\n";
    fs::write(site.path("variables.py"), module).unwrap();
    let server = Server::start(
        site.command(&[OPEN, "-Dtamias.server.environment=OPEN"]).envs([("OPEN", "a"), ("PRIVATE", "b")]),
    );
    let script =
        "SET 'python.files' = 'variables.py'; CREATE FUNCTION variable AS 'variables.read' LANGUAGE PYTHON;
        SELECT variable('OPEN') AS a, variable('PRIVATE') AS b";
    assert_eq!(server.run(&format!("{} {script}", prelude())), "a,b\na,\n");
}
