//! A blocking connection that speaks PostgreSQL's protocol itself: simple queries, whose values are text, and replication.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tamias_runtime::{Error, ErrorKind, Result};
use tokio_postgres::config::{Host, SslMode};

use super::Settings;
use super::errors::refusal;
use super::socket::{READ_BYTES, Socket, open_socket};

/// The protocol's limit on a message.
const LARGEST_MESSAGE: usize = 1 << 30;

pub(crate) struct Wire {
    stream: Box<dyn Stream>,
    /// The socket beneath the stream, whose time limit can be set.
    socket: TcpStream,
    gathers: Arc<AtomicBool>,
    unread: BytesMut,
    read_buffer: Box<[u8]>,
    /// The SQL state of the server's last error.
    last_state: String,
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

/// The values of a row, as text.
pub(crate) type TextRow<'a> = [Option<&'a str>];

impl Wire {
    /// Connects to the first host of `settings`, with `variables` for the session. The one named `replication` chooses that mode.
    pub(crate) fn connect(settings: &Settings, variables: &[(&str, &str)]) -> Result<Self> {
        let config = &settings.config;
        let (Some(Host::Tcp(host)), Some(port)) = (config.get_hosts().first(), config.get_ports().first())
        else {
            return Err(Error::internal("a URL has no host"));
        };
        let timeout = config.get_connect_timeout().copied();
        let socket = open_socket(host, *port, timeout).map_err(lost)?;
        let gathers = Arc::<AtomicBool>::default();
        let mut wire = Self {
            stream: secure(settings, host, socket.try_clone().map_err(lost)?, gathers.clone())?,
            socket,
            gathers,
            unread: BytesMut::new(),
            read_buffer: vec![0; READ_BYTES].into(),
            last_state: String::new(),
        };
        let user = config.get_user().unwrap_or_default();
        let identity = [
            ("user", user),
            ("database", config.get_dbname().unwrap_or(user)),
            ("application_name", config.get_application_name().unwrap_or_default()),
            ("client_encoding", "UTF8"),
        ];
        wire.send(|out| {
            frontend::startup_message(identity.into_iter().chain(variables.iter().copied()), out)
        })?;
        wire.log_in(user, config.get_password().unwrap_or_default())?;
        wire.set_timeout(None).map(|()| wire)
    }

    /// Runs statements, and passes their rows to `on_row` as they arrive. If that fails, the connection is of no more use.
    pub(crate) fn query(
        &mut self,
        sql: &str,
        on_row: &mut dyn FnMut(&TextRow<'_>) -> Result<()>,
    ) -> Result<()> {
        self.send(|out| frontend::query(sql, out))?;
        let mut outcome = Ok(());
        loop {
            match self.receive() {
                Ok((b'D', body)) => on_row(&split_row(&body).ok_or_else(malformed)?)?,
                Ok((b'Z', _)) => return outcome,
                Ok((b'E', body)) => outcome = Err(self.error_in(&body)),
                Ok(_) => {}
                // The server says why before it hangs up.
                Err(error) => return outcome.and(Err(error)),
            }
        }
    }

    /// All rows of some statements. NULL is empty.
    pub(crate) fn rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.query(sql, &mut |row| {
            rows.push(row.iter().map(|value| value.unwrap_or_default().to_owned()).collect());
            Ok(())
        })?;
        Ok(rows)
    }

    /// The first value of the last row, which is empty if there is none.
    pub(crate) fn value(&mut self, sql: &str) -> Result<String> {
        Ok(self.rows(sql)?.pop().and_then(|row| row.into_iter().next()).unwrap_or_default())
    }

    /// The SQL state of the server's last error.
    pub(crate) fn last_state(&self) -> &str {
        &self.last_state
    }

    /// Runs `START_REPLICATION`. From then on, [`receive_copy`](Self::receive_copy) waits no longer than `patience`.
    pub(crate) fn start_copy(&mut self, command: &str, patience: Duration) -> Result<()> {
        self.send(|out| frontend::query(command, out))?;
        loop {
            match self.receive()? {
                (b'W', _) => return self.set_timeout(Some(patience)),
                (b'E', body) => return Err(self.error_in(&body)),
                _ => {}
            }
        }
    }

    /// The next message of the replication, if one has come.
    pub(crate) fn receive_copy(&mut self) -> Result<Option<Bytes>> {
        match self.try_receive()? {
            Some((b'd', body)) => Ok(Some(body.freeze())),
            Some((b'E', body)) => Err(self.error_in(&body)),
            Some((b'c' | b'C' | b'Z', _)) => {
                Err(Error::new(ErrorKind::Io, "the server has ended the replication"))
            }
            _ => Ok(None),
        }
    }

    /// Says whether throughput matters more than a millisecond of delay.
    pub(crate) fn set_catching_up(&self, is_catching_up: bool) {
        self.gathers.store(is_catching_up, Ordering::Relaxed);
    }

    pub(crate) fn send_copy(&mut self, message: &[u8]) -> Result<()> {
        self.send(|out| frontend::CopyData::new(message).map(|data| data.write(out)))
    }

    fn log_in(&mut self, user: &str, password: &[u8]) -> Result<()> {
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        let mut is_unproven = false;
        loop {
            let (tag, mut body) = self.receive()?;
            match (tag, body.try_get_u32().ok()) {
                (b'R', Some(0)) | (b'Z', _) if is_unproven => return Err(malformed()),
                (b'R', Some(0)) => {}
                (b'R', Some(3)) => self.send(|out| frontend::password_message(password, out))?,
                (b'R', Some(5)) => {
                    let hash =
                        md5_hash(user.as_bytes(), password, *body.first_chunk().ok_or_else(malformed)?);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (b'R', Some(10)) => {
                    is_unproven = true;
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))?;
                }
                (b'R', Some(11)) => {
                    scram.update(&body).map_err(lost)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                (b'R', Some(12)) => is_unproven = scram.finish(&body).map(|()| false).map_err(lost)?,
                (b'R', _) => {
                    return Err(Error::unsupported("the way of logging in that the server asks for")
                        .help("give the user scram-sha-256, md5, password or cert in pg_hba.conf"));
                }
                (b'E', Some(start)) => return Err(self.error_in(&[&start.to_be_bytes()[..], &body].concat())),
                (b'Z', _) => return Ok(()),
                _ => {}
            }
        }
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(|cause| {
            Error::invalid_option(format!("a name cannot be sent to the server: {cause}"))
        })?;
        self.stream.write_all(&message).map_err(lost)
    }

    fn receive(&mut self) -> Result<(u8, BytesMut)> {
        self.try_receive()?.ok_or_else(|| Error::new(ErrorKind::Io, "the server has not answered in time"))
    }

    /// The tag and the body of the next message, unless the socket's time limit passes.
    fn try_receive(&mut self) -> Result<Option<(u8, BytesMut)>> {
        loop {
            if let Some(&[tag, a, b, c, d]) = self.unread.first_chunk() {
                let len = (u32::from_be_bytes([a, b, c, d]) as usize)
                    .checked_sub(4)
                    .filter(|len| *len <= LARGEST_MESSAGE);
                let len = len.ok_or_else(malformed)?;
                if self.unread.len() >= 5 + len {
                    self.unread.advance(5);
                    return Ok(Some((tag, self.unread.split_to(len))));
                }
            }
            match self.stream.read(&mut self.read_buffer) {
                Ok(0) => return Err(Error::new(ErrorKind::Io, "the server has closed the connection")),
                Ok(len) => self.unread.extend_from_slice(&self.read_buffer[..len]),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(lost(cause)),
            }
        }
    }

    fn set_timeout(&self, timeout: Option<Duration>) -> Result<()> {
        self.socket.set_read_timeout(timeout).map_err(lost)
    }

    fn error_in(&mut self, body: &[u8]) -> Error {
        let fields = String::from_utf8_lossy(body);
        let field = |tag: char| fields.split('\0').find_map(|field| field.strip_prefix(tag));
        self.last_state = field('C').unwrap_or_default().to_owned();
        refusal(&self.last_state, field('M').unwrap_or_default(), field('D'))
    }
}

impl Drop for Wire {
    /// The server logs an error for a connection that ends without this.
    fn drop(&mut self) {
        _ = self.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
    }
}

/// Turns TLS on, as far as the settings and the server allow.
fn secure(
    settings: &Settings,
    host: &str,
    mut socket: TcpStream,
    gathers: Arc<AtomicBool>,
) -> Result<Box<dyn Stream>> {
    if settings.tls.mode == SslMode::Disable {
        return Ok(Box::new(Socket::new(socket, gathers)));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    let mut answer = [0];
    socket.write_all(&request).and_then(|()| socket.read_exact(&mut answer)).map_err(lost)?;
    match &answer {
        b"S" => match settings.tls.blocking_connector()?.connect(host, Socket::new(socket, gathers)) {
            Ok(stream) => Ok(Box::new(stream)),
            Err(cause) => Err(Error::new(ErrorKind::Io, format!("TLS has failed: {cause}"))),
        },
        b"N" if settings.tls.mode == SslMode::Prefer => Ok(Box::new(Socket::new(socket, gathers))),
        b"N" => Err(Error::invalid_option("TLS is asked for, which the server does not offer")),
        _ => Err(malformed()),
    }
}

fn split_row(mut body: &[u8]) -> Option<Vec<Option<&str>>> {
    let count = body.try_get_u16().ok()?;
    let mut values = Vec::with_capacity(count.into());
    for _ in 0..count {
        // A negative length stands for NULL.
        values.push(match usize::try_from(body.try_get_i32().ok()?) {
            Ok(len) => Some(simdutf8::basic::from_utf8(body.split_off(..len)?).ok()?),
            Err(_) => None,
        });
    }
    Some(values)
}

fn lost(cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, cause.to_string())
}

fn malformed() -> Error {
    Error::new(ErrorKind::Io, "the server's answer is not in PostgreSQL's protocol")
}
