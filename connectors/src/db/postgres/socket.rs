//! The socket beneath a [`Wire`](super::wire::Wire).

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

/// The most bytes that one call reads.
pub(super) const READ_BYTES: usize = 256 << 10;

/// How long a socket that gathers waits, after a read that has found little.
const GATHERING_TIME: Duration = Duration::from_millis(1);

/// A socket with a buffer, since TLS would read it twice for each record.
#[derive(Debug)]
pub(super) struct Socket {
    reader: BufReader<TcpStream>,
    /// Whether it lets bytes gather before it reads them. The server sends each change by itself, and is several times as
    /// fast if it need not wake a reader for each.
    gathers: Arc<AtomicBool>,
    was_last_read_short: bool,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, gathers: Arc<AtomicBool>) -> Self {
        Self { reader: BufReader::with_capacity(READ_BYTES, stream), gathers, was_last_read_short: false }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.reader.buffer().is_empty() {
            return self.reader.read(buffer);
        }
        if self.was_last_read_short && self.gathers.load(Ordering::Relaxed) {
            std::thread::sleep(GATHERING_TIME);
        }
        let len = self.reader.read(buffer)?;
        self.was_last_read_short = len + self.reader.buffer().len() < READ_BYTES / 2;
        Ok(len)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.reader.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.reader.get_mut().flush()
    }
}

pub(super) fn open_socket(host: &str, port: u16, timeout: Option<Duration>) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| match timeout {
            Some(timeout) => TcpStream::connect_timeout(&address, timeout),
            None => TcpStream::connect(address),
        });
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(timeout)?;
    socket.set_write_timeout(timeout)?;
    // A host that has gone without a word is noticed within two minutes.
    let keepalive =
        TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    Ok(socket)
}
