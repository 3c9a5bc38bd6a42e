//! Real database servers on loopback, each in a temporary folder. `tests/servers/databases` installs them.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use crate::port::free_port;
use crate::wait::wait_until;
use crate::watchdog::{Watchdog, installed};

/// The account that Tamias logs in with. On MySQL it has `caching_sha2_password`, and on PostgreSQL SCRAM.
pub const USER: &str = "app";
/// The password of [`USER`].
pub const PASSWORD: &str = "w1nter-Acorns";

/// The user `nobody`. PostgreSQL does not run as root.
const UNPRIVILEGED: u32 = 65534;

/// A kind of database server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    /// The system's PostgreSQL.
    Postgres,
    /// The system's MariaDB.
    MariaDb,
    /// A current MySQL.
    MySql,
    /// MySQL 5.7, without TLS: this build speaks no version that clients still take.
    OldMySql,
}

/// A server, which is killed when this is dropped.
///
/// It offers TLS, with a certificate for `localhost` that [`authority`](Self::authority) has signed.
pub struct Server {
    /// What kind of server it is.
    pub engine: Engine,
    /// Its port on 127.0.0.1.
    pub port: u16,
    /// More arguments for the server, from the next [`restart`](Self::restart) on.
    pub arguments: &'static str,
    watchdog: Option<Watchdog>,
    folder: TempDir,
    is_root: bool,
}

impl Server {
    /// A server of the caller's own.
    pub fn start(engine: Engine) -> Self {
        Self::start_with(engine, "")
    }

    /// As [`start`](Self::start), with more [`arguments`](Self::arguments).
    pub fn start_with(engine: Engine, arguments: &'static str) -> Self {
        let folder = tempfile::Builder::new().prefix("tamias-database-").tempdir().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        if is_root && engine == Engine::Postgres {
            std::os::unix::fs::chown(folder.path(), Some(UNPRIVILEGED), Some(UNPRIVILEGED)).unwrap();
        }
        let mut server = Self { engine, port: free_port(), arguments, watchdog: None, folder, is_root };
        server.make_certificates();
        server.initialise();
        server.restart();
        let account = match engine {
            Engine::Postgres => format!("CREATE USER {USER} PASSWORD '{PASSWORD}'"),
            _ => format!("CREATE USER {USER} IDENTIFIED BY '{PASSWORD}'"),
        };
        server.execute(None, &account);
        server
    }

    /// The server of all tests that do not stop theirs.
    pub fn shared(engine: Engine) -> &'static Self {
        static SERVERS: [OnceLock<Server>; 4] = [const { OnceLock::new() }; 4];
        SERVERS[engine as usize].get_or_init(|| Self::start(engine))
    }

    /// Ends the server as a crash would.
    pub fn stop(&mut self) {
        self.watchdog = None;
    }

    /// Stops the server if it runs, and starts it on the same port and data. Returns once it answers.
    pub fn restart(&mut self) {
        self.stop();
        let folder = self.folder.path().display();
        let port = self.port;
        let network = format!(
            "--port={port} --bind-address=127.0.0.1 --socket={folder}/socket --pid-file={folder}/pid --skip-name-resolve \
             --loose-mysqlx=OFF --character-set-server=utf8mb4 --secure-file-priv={folder} {}",
            self.arguments
        );
        let (signal, program, settings) = match self.engine {
            Engine::Postgres => (
                "QUIT",
                "postgres",
                format!(
                    "-D data -p {port} -h 127.0.0.1 -k {folder} -c fsync=off -c dynamic_shared_memory_type=mmap -c ssl=on \
                     -c ssl_cert_file={folder}/server.pem -c ssl_key_file={folder}/server.key -c ssl_ca_file={folder}/ca.pem {}",
                    self.arguments
                ),
            ),
            Engine::OldMySql => ("KILL", "mysqld", format!("{} {network} --skip-ssl", self.mysql_settings())),
            engine => (
                "KILL",
                if engine == Engine::MySql { "mysqld" } else { "mariadbd" },
                format!(
                    "{} {network} --ssl-cert={folder}/server.pem --ssl-key={folder}/server.key --ssl-ca={folder}/ca.pem",
                    self.mysql_settings()
                ),
            ),
        };
        let shell = self.command(Path::new("sh"));
        self.watchdog =
            Some(Watchdog::start(shell, self.folder.path(), signal, &self.find(program), &settings));
        let log = || std::fs::read_to_string(self.file("log")).unwrap_or_default();
        wait_until(
            || self.client(None, "SELECT 1").status.success(),
            || format!("{:?} does not start:\n{}", self.engine, log()),
        );
    }

    /// Makes an empty database in which [`USER`] may do anything, and returns its name.
    pub fn create_database(&self) -> String {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("shop{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let create = match self.engine {
            Engine::Postgres => format!("CREATE DATABASE {name} OWNER {USER}"),
            _ => format!("CREATE DATABASE {name}; GRANT ALL ON {name}.* TO {USER}"),
        };
        self.execute(None, &create);
        name
    }

    /// The JDBC URL of a database, without parameters.
    pub fn url(&self, database: &str) -> String {
        let scheme = ["postgresql", "mariadb", "mysql", "mysql"][self.engine as usize];
        format!("jdbc:{scheme}://127.0.0.1:{}/{database}", self.port)
    }

    /// Runs statements in the server's own client, and returns the rows with `|` between their values, and NULL as `NULL`.
    /// Without a database it runs them as the administrator.
    pub fn execute(&self, database: Option<&str>, sql: &str) -> Vec<String> {
        let output = self.client(database, sql);
        assert!(output.status.success(), "{sql}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().map(|line| line.replace('\t', "|")).collect()
    }

    /// The PEM file of the authority that the server trusts, and that has signed its certificate.
    pub fn authority(&self) -> PathBuf {
        self.file("ca.pem")
    }

    /// A file in the server's folder. `client.pem` and `client.key` are a certificate for the user `holder`, and
    /// `client.p12` is both under the password [`PASSWORD`].
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn client(&self, database: Option<&str>, sql: &str) -> Output {
        let mut command =
            Command::new(self.find(if self.engine == Engine::Postgres { "psql" } else { "mariadb" }));
        if self.engine == Engine::Postgres {
            command.args(["-XqAt", "-P", "null=NULL", "-v", "ON_ERROR_STOP=1", "-h"]).arg(self.folder.path());
            command.args(["-p", &self.port.to_string(), "-U", database.map_or("postgres", |_| USER)]);
            command.args(["-d", database.unwrap_or("postgres"), "-c", sql]).env("PGCLIENTENCODING", "UTF8");
        } else {
            command.args(["--no-defaults", "-BNr", "--default-character-set=utf8mb4", "-uroot", "-S"]);
            command.arg(self.file("socket")).args(["-e", sql]).args(database);
        }
        command.output().unwrap()
    }

    fn mysql_settings(&self) -> String {
        let folder = self.folder.path().display();
        let user = if self.is_root { "--user=root" } else { "" };
        // That build looks for its error messages in the wrong folder.
        let messages = match self.engine {
            Engine::OldMySql => format!(
                "--lc-messages-dir={}",
                self.find("mysqld").with_file_name("../share/mysql").display()
            ),
            _ => String::new(),
        };
        // A commit need outlast only the process, so nothing waits for the disk.
        format!(
            "--no-defaults {user} {messages} --datadir={folder}/data --tmpdir={folder} --performance-schema=OFF --skip-log-bin \
             --innodb-flush-log-at-trx-commit=2 --innodb-doublewrite=OFF --innodb-buffer-pool-size=64M"
        )
    }

    fn initialise(&self) {
        match self.engine {
            Engine::Postgres => {
                self.run("initdb", "-D data -U postgres -E UTF8 --no-locale --no-sync");
                let access =
                    "local all all trust\nhostssl all holder all cert\nhost all all all scram-sha-256\n";
                std::fs::write(self.file("data/pg_hba.conf"), access).unwrap();
            }
            Engine::MariaDb => self.run(
                "mariadb-install-db",
                &format!("{} --auth-root-authentication-method=normal --skip-test-db", self.mysql_settings()),
            ),
            Engine::MySql | Engine::OldMySql => {
                self.run("mysqld", &format!("{} --initialize-insecure", self.mysql_settings()))
            }
        }
    }

    fn make_certificates(&self) {
        let new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
        self.run("openssl", &format!("{new} -subj /CN=authority -keyout ca.key -out ca.pem"));
        for (file, name) in [("server", "localhost"), ("client", "holder")] {
            let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
            let subject = format!("-subj /CN={name} -addext subjectAltName=DNS:{name}");
            self.run("openssl", &format!("{new} {signed} {subject} -keyout {file}.key -out {file}.pem"));
        }
        let bundle = "pkcs12 -export -in client.pem -inkey client.key -out client.p12";
        self.run("openssl", &format!("{bundle} -passout pass:{PASSWORD}"));
    }

    fn run(&self, program: &str, arguments: &str) {
        let Output { status, stdout, stderr } =
            self.command(&self.find(program)).args(arguments.split_whitespace()).output().unwrap();
        assert!(status.success(), "{program}: {}", String::from_utf8_lossy(&[stdout, stderr].concat()));
    }

    fn find(&self, program: &str) -> PathBuf {
        find(program, if self.engine == Engine::OldMySql { "mysql-5.7" } else { "mysql" })
    }

    /// A command in the server's folder, for the user who owns that.
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if self.is_root && self.engine == Engine::Postgres {
            command.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
        }
        command.current_dir(self.folder.path());
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

/// `mysql` is the folder of the cache that `mysqld` is taken from.
fn find(program: &str, mysql: &str) -> PathBuf {
    let mut folders = vec![installed(mysql)];
    // MariaDB installs a `mysqld` too.
    if program != "mysqld" {
        let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        folders = versions.map(|version| version.path().join("bin")).max().into_iter().collect();
        folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()).chain(["/usr/sbin".into()]));
    }
    let found = folders.into_iter().map(|folder| folder.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("`{program}` is missing; tests/servers/databases installs it"))
}
