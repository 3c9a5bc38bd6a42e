//! A real Iceberg REST catalog on loopback, and other engines that read and write Iceberg. `tests/servers/iceberg` installs them.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::port::free_port;
use crate::proxy::Proxy;
use crate::s3::{ACCESS_KEY, SECRET_KEY};
use crate::wait::wait_until;
use crate::watchdog::{Watchdog, installed};

/// The flags of SeaweedFS for its ports.
const PORTS: [&str; 9] = [
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
    "s3.port",
    "s3.port.grpc",
    "s3.port.iceberg",
];

/// SeaweedFS, which is both the catalog and its S3 server. It is killed when this is dropped.
pub struct RestCatalog {
    /// One for each of [`PORTS`].
    ports: [u16; PORTS.len()],
    watchdog: Option<Watchdog>,
    folder: TempDir,
}

impl RestCatalog {
    /// Starts it, with an empty warehouse.
    pub fn start() -> Self {
        let folder = tempfile::Builder::new().prefix("tamias-iceberg-").tempdir().unwrap();
        let keys = format!(r#"{{"accessKey": "{ACCESS_KEY}", "secretKey": "{SECRET_KEY}"}}"#);
        let user = format!(r#"{{"name": "tamias", "credentials": [{keys}], "actions": ["Admin"]}}"#);
        fs::write(folder.path().join("users.json"), format!(r#"{{"identities": [{user}]}}"#)).unwrap();
        let mut catalog = Self { ports: PORTS.map(|_| free_port()), watchdog: None, folder };
        catalog.restart();

        let address = |role: &str| {
            let [port, grpc] = ["port", "port.grpc"].map(|flag| catalog.port(&format!("{role}.{flag}")));
            format!("-{role}=127.0.0.1:{port}.{grpc}")
        };
        let mut shell = Command::new(installed("seaweedfs").join("weed"));
        shell.args(["shell", &address("master"), &address("filer")]).current_dir(catalog.folder.path());
        let mut shell =
            shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        writeln!(shell.stdin.take().unwrap(), "s3tables.bucket -create -name lake -account admin").unwrap();
        let said = String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap();
        assert!(said.contains("bucket/lake"), "{said}\n{}", catalog.log());
        catalog
    }

    /// Kills it if it runs, and starts it on the same ports and data. Returns once it listens.
    pub fn restart(&mut self) {
        self.watchdog = None;
        let ports: String =
            PORTS.iter().zip(self.ports).map(|(flag, port)| format!(" -{flag}={port}")).collect();
        let arguments = format!(
            "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=256 \
             -volume.max=100 -volume.minFreeSpace=0 -s3 -s3.config=users.json{ports}"
        );
        let mut shell = Command::new("sh");
        shell.current_dir(self.folder.path());
        let weed = installed("seaweedfs").join("weed");
        self.watchdog = Some(Watchdog::start(shell, self.folder.path(), "KILL", &weed, &arguments));
        let listens = |flag: &&str| TcpStream::connect(("127.0.0.1", self.port(flag))).is_ok();
        wait_until(|| ["s3.port", "s3.port.iceberg"].iter().all(listens), || self.log());
    }

    /// Starts a proxy in front of the catalog. Requests for files do not pass it.
    pub fn proxy(&self) -> Proxy {
        Proxy::start(self.port("s3.port.iceberg"))
    }

    /// The options of a catalog that reaches it, which pyiceberg understands too.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let url = |flag| format!("http://127.0.0.1:{}", self.port(flag));
        let fixed = [
            ("prefix", "lake"),
            ("rest.sigv4-enabled", "true"),
            ("rest.signing-name", "s3"),
            ("rest.signing-region", "us-east-1"),
            ("client.region", "us-east-1"),
            ("s3.access-key-id", ACCESS_KEY),
            ("s3.secret-access-key", SECRET_KEY),
        ];
        let addresses = [("uri", url("s3.port.iceberg")), ("s3.endpoint", url("s3.port"))];
        addresses.into_iter().chain(fixed.map(|(key, value)| (key, value.to_owned()))).collect()
    }

    fn port(&self, flag: &str) -> u16 {
        self.ports[PORTS.iter().position(|known| *known == flag).unwrap()]
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

/// Runs `tests/iceberg/engines.py`, and returns the lines that it prints.
#[track_caller]
pub fn other_engine(arguments: &[&str]) -> Vec<String> {
    let mut python = Command::new(installed("iceberg-readers").join("python"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../iceberg/engines.py")).args(arguments);
    python.envs([
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let output = python.env("PYTHONUTF8", "1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}
