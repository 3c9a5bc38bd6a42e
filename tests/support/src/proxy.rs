//! An HTTP proxy on loopback that records requests, and has those fail that a test chooses.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::wait::wait_until;

/// What becomes of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// The server answers it.
    Served,
    /// It is answered as S3 does when it throttles, and the server never sees it.
    Throttled,
    /// The connection is closed, and the server never sees it.
    Dropped,
    /// The server carries it out, and then the connection is closed.
    AnswerLost,
    /// The answer breaks off in the middle of its body.
    AnswerCut,
}

/// A request that the server has answered.
#[derive(Debug, Clone)]
pub struct Exchange {
    /// The method and the target, as in `GET /bucket/key?query`.
    pub request: String,
    /// The size of the answer's body.
    pub answer_size: usize,
}

/// It stops listening when it is dropped.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

type Rule = Box<dyn FnMut(&str) -> Fate + Send>;

struct Shared {
    server_port: u16,
    rule: Mutex<Rule>,
    exchanges: Mutex<Vec<Exchange>>,
    open_connections: AtomicUsize,
    is_dropped: AtomicBool,
}

impl Proxy {
    /// Starts one in front of the server at this port of loopback. It serves every request at first.
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            server_port,
            rule: Mutex::new(Box::new(|_| Fate::Served)),
            exchanges: Mutex::default(),
            open_connections: AtomicUsize::new(0),
            is_dropped: AtomicBool::new(false),
        });
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: shared.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.is_dropped.load(Ordering::SeqCst) {
                    break;
                }
                shared.open_connections.fetch_add(1, Ordering::SeqCst);
                let shared = shared.clone();
                thread::spawn(move || {
                    // A client that is killed, or a server that is down, ends the connection.
                    _ = shared.relay(client);
                    shared.open_connections.fetch_sub(1, Ordering::SeqCst);
                });
            }
        });
        proxy
    }

    /// Its address.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Has `rule` decide the fate of each request from now on, by its method and target.
    pub fn set_rule(&self, rule: impl FnMut(&str) -> Fate + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    /// Returns once no request is under way.
    pub fn drain(&self) {
        let is_idle = || self.shared.open_connections.load(Ordering::SeqCst) == 0;
        wait_until(is_idle, || "the proxy still has connections".to_owned());
    }

    /// The requests that the server has answered since the last call.
    pub fn take_exchanges(&self) -> Vec<Exchange> {
        std::mem::take(&mut self.shared.exchanges.lock().unwrap())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Ordering::SeqCst);
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Shared {
    /// Handles one request. Each answer closes its connection.
    fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        let (head, body) = read_request(&client)?;
        let request = head.split(" HTTP/").next().unwrap_or_default().to_owned();
        let fate = self.rule.lock().unwrap()(&request);
        match fate {
            Fate::Dropped => return Ok(()),
            Fate::Throttled => return client.write_all(slow_down(&request).as_bytes()),
            Fate::Served | Fate::AnswerLost | Fate::AnswerCut => {}
        }
        let mut server = TcpStream::connect(("127.0.0.1", self.server_port))?;
        server.write_all(&[head.as_bytes(), b"Connection: close\r\n\r\n", &body].concat())?;
        let answer = read_answer(server, &request)?;
        let head_size = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").map_or(0, |at| at + 4);
        let answer_size = answer.len() - head_size;
        self.exchanges.lock().unwrap().push(Exchange { request, answer_size });
        match fate {
            Fate::AnswerLost => Ok(()),
            Fate::AnswerCut => client.write_all(&answer[..head_size + answer_size / 2]),
            _ => client.write_all(&answer),
        }
    }
}

/// The head of a request without its empty line, and its body.
fn read_request(client: &TcpStream) -> io::Result<(String, Vec<u8>)> {
    let mut reader = BufReader::new(client);
    let mut head = String::new();
    let mut body = Vec::new();
    loop {
        let mut line = String::new();
        if reader.read_line(&mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if line == "\r\n" {
            return reader.read_exact(&mut body).map(|()| (head, body));
        }
        if let Some(size) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            body.resize(size.trim().parse().unwrap(), 0);
        }
        head += &line;
    }
}

/// A whole answer. Some servers leave the connection open after it, although they were asked to close it.
fn read_answer(mut server: TcpStream, request: &str) -> io::Result<Vec<u8>> {
    let mut answer = Vec::new();
    let mut buffer = vec![0; 64 << 10];
    loop {
        let size = server.read(&mut buffer)?;
        answer.extend(&buffer[..size]);
        let head_size = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").map_or(0, |at| at + 4);
        let head = String::from_utf8_lossy(&answer[..head_size]).to_ascii_lowercase();
        let is_whole = match head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse::<usize>().ok())
        {
            _ if head.is_empty() => false,
            _ if request.starts_with("HEAD") || head.starts_with("http/1.1 204") => true,
            Some(length) => answer.len() >= head_size + length,
            None => answer.ends_with(b"\r\n0\r\n\r\n"),
        };
        if size == 0 || is_whole {
            return Ok(answer);
        }
    }
}

fn slow_down(request: &str) -> String {
    let xml = "<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>";
    let body = if request.starts_with("HEAD") { "" } else { xml };
    format!("HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}
