//! Real S3 servers on loopback, each in a temporary folder. `tests/servers/s3` installs them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::port::free_port;
use crate::proxy::Proxy;
use crate::wait::wait_until;
use crate::watchdog::{Watchdog, installed};

/// The one bucket of each server.
pub const BUCKET: &str = "state";
/// The id of the key for [`BUCKET`], in the form that Garage asks for.
pub const ACCESS_KEY: &str = "GK0123456789abcdef01234567";
/// The secret of [`ACCESS_KEY`].
pub const SECRET_KEY: &str = "5ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2";

/// Where MinIO keeps its multipart uploads, within the server's folder.
const MINIO_UPLOADS: &str = "data/.minio.sys/multipart";

/// A server, which is killed when this is dropped.
pub struct Server {
    port: u16,
    watchdog: Option<Watchdog>,
    folder: TempDir,
}

impl Server {
    /// Starts MinIO.
    pub fn minio() -> Self {
        let mut server = Self::stopped();
        server.restart_minio();
        fs::create_dir(server.folder.path().join("data").join(BUCKET)).unwrap();
        server
    }

    /// Starts Garage, which ignores conditional puts.
    pub fn garage() -> Self {
        let mut server = Self::stopped();
        let folder = server.folder.path();
        let settings = format!(
            "metadata_dir = '{folder}/meta'\ndata_dir = '{folder}/data'\ndb_engine = 'sqlite'\nreplication_factor = 1\n\
             rpc_bind_addr = '127.0.0.1:{peers}'\nrpc_public_addr = '127.0.0.1:{peers}'\nrpc_secret = '{SECRET_KEY}'\n\
             [s3_api]\ns3_region = 'us-east-1'\napi_bind_addr = '127.0.0.1:{port}'\n",
            folder = folder.display(),
            peers = free_port(),
            port = server.port,
        );
        fs::write(folder.join("garage.toml"), settings).unwrap();
        let command = |program: &Path| {
            let mut command = Command::new(program);
            command.env("GARAGE_CONFIG_FILE", folder.join("garage.toml"));
            command
        };
        let garage = installed("garage").join("garage");
        server.watchdog = Some(Watchdog::start(command(Path::new("sh")), folder, "KILL", &garage, "server"));
        let run = |arguments: &str| command(&garage).args(arguments.split(' ')).output().unwrap();
        wait_until(|| run("status").status.success(), || server.log());
        let node = String::from_utf8(run("node id --quiet").stdout).unwrap();
        for step in [
            &format!("layout assign --zone a --capacity 1G {}", &node[..16]),
            "layout apply --version 1",
            &format!("key import --yes {ACCESS_KEY} {SECRET_KEY}"),
            &format!("bucket create {BUCKET}"),
            &format!("bucket allow --read --write {BUCKET} --key {ACCESS_KEY}"),
        ] {
            let output = run(step);
            assert!(output.status.success(), "{step}: {}", String::from_utf8_lossy(&output.stderr));
        }
        server
    }

    /// Ends the server as a crash would.
    pub fn stop(&mut self) {
        self.watchdog = None;
    }

    /// Stops MinIO if it runs, and starts it on the same port and data. Returns once it answers.
    pub fn restart_minio(&mut self) {
        self.stop();
        let mut shell = Command::new("sh");
        shell
            .current_dir(self.folder.path())
            .envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
        shell.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
        let arguments = format!("server --quiet --certs-dir certs --address 127.0.0.1:{} data", self.port);
        let minio = installed("minio").join("minio");
        self.watchdog = Some(Watchdog::start(shell, self.folder.path(), "KILL", &minio, &arguments));
        wait_until(|| self.minio_is_ready().unwrap_or(false), || self.log());
    }

    /// Its address.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Starts a proxy in front of it.
    pub fn proxy(&self) -> Proxy {
        Proxy::start(self.port)
    }

    /// The options by which Tamias reaches it, each as `key=value`.
    pub fn options(&self) -> Vec<String> {
        vec![
            format!("s3.endpoint={}", self.endpoint()),
            format!("s3.access-key={ACCESS_KEY}"),
            format!("s3.secret-key={SECRET_KEY}"),
        ]
    }

    /// The keys of the objects that MinIO has in [`BUCKET`].
    pub fn objects(&self) -> Vec<String> {
        objects_within(&self.folder.path().join("data").join(BUCKET))
    }

    /// How many multipart uploads MinIO has that are neither completed nor aborted.
    pub fn open_uploads(&self) -> usize {
        objects_within(&self.folder.path().join(MINIO_UPLOADS)).len()
    }

    /// Has MinIO lose those uploads, as it does once they are stale.
    pub fn expire_uploads(&self) {
        for upload in fs::read_dir(self.folder.path().join(MINIO_UPLOADS)).unwrap() {
            fs::remove_dir_all(upload.unwrap().path()).unwrap();
        }
    }

    fn stopped() -> Self {
        let folder = tempfile::Builder::new().prefix("tamias-s3-").tempdir().unwrap();
        Self { port: free_port(), watchdog: None, folder }
    }

    fn minio_is_ready(&self) -> std::io::Result<bool> {
        let mut connection = TcpStream::connect(("127.0.0.1", self.port))?;
        connection.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")?;
        let mut status = [0; 12];
        connection.read_exact(&mut status).map(|()| status.ends_with(b"200"))
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

/// The paths within one of MinIO's folders at which it keeps an object, sorted.
fn objects_within(root: &Path) -> Vec<String> {
    let mut folders = vec![root.to_owned()];
    let mut keys = Vec::new();
    while let Some(folder) = folders.pop() {
        if folder.join("xl.meta").exists() {
            keys.push(folder.strip_prefix(root).unwrap().display().to_string());
        }
        folders.extend(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    }
    keys.sort();
    keys
}
