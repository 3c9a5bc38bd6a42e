//! Flink's own SQL client and JDBC driver, and dbt's adapter, unchanged.

use std::fs;
use std::process::Command;

use super::{OFTEN, Server, Site, TABLES};

const TOKEN: &str = "0123456789abcdef";

/// The folder that a script in `tests/servers` installs.
fn installed(name: &str) -> String {
    let output =
        Command::new(format!("{}/../tests/servers/{name}", env!("CARGO_MANIFEST_DIR"))).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn serve_with_token(site: &Site) -> Server {
    site.serve_with(&[OFTEN, &format!("-Dtamias.console.token={TOKEN}")])
}

/// All that a client prints.
fn output_of(site: &Site, command: &mut Command) -> String {
    command
        .current_dir(site.path(""))
        .env("HOME", site.path(""))
        .env("FLINK_REST_CLIENT_HEADERS", format!("Authorization:Bearer {TOKEN}"));
    let output = command.output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

#[test]
#[ignore = "needs Flink"]
fn flinks_sql_client_runs_a_script() {
    let site = Site::new();
    site.feed(1);
    let server = serve_with_token(&site);
    fs::write(site.path("init.sql"), format!("SET 'sql-client.execution.result-mode' = 'tableau';{TABLES}"))
        .unwrap();
    let script = "SET 'pipeline.name' = 'both';
        EXECUTE STATEMENT SET BEGIN
        INSERT INTO copies SELECT n FROM numbers;
        INSERT INTO totals SELECT SUM(n) FROM numbers;
        END;
        RESET 'pipeline.name';
        BEGIN STATEMENT SET;
        INSERT INTO copies VALUES (5);
        END;
        SHOW JOBS;
        DESCRIBE totals;
        SET;
        SELECT k, SUM(n) AS total FROM (VALUES ('a', 1), ('a', 2)) AS v (k, n) GROUP BY k;
        SELECT nope FROM numbers;";
    fs::write(site.path("job.sql"), script).unwrap();
    let flink = installed("flink");
    // The distribution on PyPI lacks the gateway's jar, which the client needs.
    let jars = format!(
        "{flink}/lib/*:{flink}/opt/flink-sql-client-2.3.0.jar:{}/flink-sql-gateway.jar",
        installed("gateway")
    );
    let mut client = Command::new("java");
    client.env("FLINK_CONF_DIR", format!("{flink}/conf")).args([
        "-cp",
        &jars,
        "org.apache.flink.table.client.SqlClient",
    ]);
    client.args([
        "gateway",
        "--endpoint",
        &server.gateway,
        "-i",
        "init.sql",
        "-f",
        "job.sql",
        "-hist",
        "history",
    ]);
    let said = output_of(&site, &mut client);
    let squeezed = said.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "Job ID: ",
        "| both | RUNNING |",
        "| total | BIGINT |",
        "| -U | a | 1 | | +U | a | 3 |",
        "invalid query: there is no column `nope`",
    ] {
        assert!(squeezed.contains(expected), "{expected}\n{said}");
    }
    site.until_copies_are(&[1, 5]);
    site.until_total_is(1);
}

#[test]
#[ignore = "needs Flink's JDBC driver"]
fn flinks_jdbc_driver_browses_and_queries() {
    let site = Site::new();
    let server = serve_with_token(&site);
    let mut java = Command::new("java");
    java.args([
        "-cp",
        &format!("{0}/flink-sql-jdbc-driver-bundle.jar:{0}/slf4j-api.jar", installed("gateway")),
    ]);
    java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/flink/Browse.java"))
        .arg(server.gateway.replace("http", "jdbc:flink"));
    let said = output_of(&site, &mut java);
    assert!(said.starts_with(include_str!("flink-2.3-jdbc.txt")), "{said}");
}

#[test]
#[ignore = "needs dbt"]
fn dbt_runs_a_model_and_upgrades_it_through_a_savepoint() {
    let site = Site::new();
    site.feed(1);
    let server = site.serve();
    server.run(TABLES);
    let port = server.gateway.rsplit(':').next().unwrap();
    let profile = format!(
        "config: {{send_anonymous_usage_stats: false}}
shop: {{target: test, outputs: {{test: {{type: flink, host: 127.0.0.1, port: {port}, session_name: test, database: default_catalog, schema: default_database}}}}}}"
    );
    fs::create_dir_all(site.path(".dbt")).unwrap();
    fs::write(site.path(".dbt/profiles.yml"), profile).unwrap();
    fs::write(
        site.path("dbt_project.yml"),
        "{name: shop, version: '1.0.0', config-version: 2, profile: shop}",
    )
    .unwrap();
    fs::create_dir(site.path("models")).unwrap();
    fs::write(site.path("models/small.sql"), "SELECT n FROM (VALUES (1), (2)) AS v (n)").unwrap();
    fs::write(
        site.path("models/schema.yml"),
        "{version: 2, models: [{name: small, columns: [{name: n, tests: [not_null, unique]}]}]}",
    )
    .unwrap();
    let dbt = |action: &str, filter: &str| {
        let model = format!(
            "{{{{ config(materialized='table', type='streaming', upgrade_mode='savepoint', execution_config={{'pipeline.name': 'sums'}},
                connector_properties={{'connector': 'filesystem', 'path': 'totals', 'format': 'canal-json'}}) }}}}
             SELECT SUM(CAST(n AS BIGINT)) AS total FROM numbers {filter}"
        );
        fs::write(site.path("models/sums.sql"), model).unwrap();
        let said = output_of(&site, Command::new(format!("{}/bin/dbt", installed("dbt"))).arg(action));
        assert!(said.contains("PASS=2 WARN=0 ERROR=0"), "{said}");
    };
    dbt("run", "");
    site.until_total_is(1);
    dbt("test", "");
    dbt("run", "WHERE n <> 2");
    site.feed(2);
    site.feed(4);
    site.until_total_is(5);
    assert_eq!(server.jobs(), ["sums RUNNING"]);
}
