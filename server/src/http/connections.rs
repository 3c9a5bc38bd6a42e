//! Limits on a port's connections, whose file descriptors come from the same supply as those of the jobs.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::serve::Listener;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep};

use super::tls::{Stream, Tls};

/// How much of a port its clients may hold.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// How many connections may be open at once. Others wait in the system's queue, where they take no descriptor.
    pub(crate) connections: usize,
    /// How long a connection stays open after it was accepted or last answered. What the client sends does not extend
    /// this, or a client could hold the connection by sending a byte at a time.
    pub(crate) idle_timeout: Duration,
}

pub(super) struct LimitedListener {
    listener: TcpListener,
    tls: Option<Tls>,
    permits: Arc<Semaphore>,
    idle_timeout: Duration,
}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    deadline: Pin<Box<Sleep>>,
    idle_timeout: Duration,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Limits {
    /// For the console of a script, whose requests are all answered at once.
    pub(crate) const SCRIPT: Self = Self { connections: 64, idle_timeout: Duration::from_secs(5) };
    /// For a server, where a request may wait for a statement.
    pub(crate) const SERVER: Self = Self { connections: 1024, idle_timeout: Duration::from_secs(60) };
}

impl LimitedListener {
    pub(super) fn new(listener: TcpListener, tls: Option<Tls>, limits: Limits) -> Self {
        Self {
            listener,
            tls,
            permits: Arc::new(Semaphore::new(limits.connections)),
            idle_timeout: limits.idle_timeout,
        }
    }

    async fn accept_stream(&mut self) -> (Box<dyn Stream>, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.listener).await;
            // Without this, an answer only takes longer.
            let _ = stream.set_nodelay(true);
            let Some(tls) = &self.tls else { return (Box::new(stream), address) };
            match tls.wrap(stream) {
                Ok(stream) => return (stream, address),
                Err(cause) => tracing::warn!("cannot start TLS with {address}: {cause}"),
            }
        }
    }
}

impl Listener for LimitedListener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let permit = self.permits.clone().acquire_owned().await.ok();
        let (stream, address) = self.accept_stream().await;
        let idle_timeout = self.idle_timeout;
        let deadline = Box::pin(tokio::time::sleep(idle_timeout));
        (Connection { stream, deadline, idle_timeout, _permit: permit }, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl Connection {
    /// Turns a wait into an error once the deadline has passed.
    fn with_deadline<T>(
        &mut self,
        poll: Poll<io::Result<T>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        match poll {
            Poll::Pending => {
                self.deadline.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
            }
            ready => ready,
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.with_deadline(poll, context)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(context, bytes);
        if poll.is_ready() {
            let deadline = Instant::now() + self.idle_timeout;
            self.deadline.as_mut().reset(deadline);
        }
        self.with_deadline(poll, context)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
