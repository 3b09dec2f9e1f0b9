//! HTTP connections: how many there may be, and how long one may take to say what it wants.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::ConnectInfo;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use restante_input::visitor::Visitor;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::descriptors;
use crate::listener::{ACCEPT_PAUSE, Listener};
use crate::tls::{self, Acceptor};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// It also ends a connection that is idle between requests.
const HEADER_TIME: Duration = Duration::from_secs(20);
const HEADER_BYTES: usize = 64 << 10;
/// How much of a body that its handler left unread is skipped to keep the connection, and how long that may take.
const SKIPPED_BYTES: usize = 64 << 10;
const SKIP_TIME: Duration = Duration::from_secs(1);

/// A request's body, which its connection gets back from the handler.
#[derive(Clone)]
struct SharedBody(Arc<Mutex<Incoming>>);

/// Serves `router` on the current runtime until that ends. Each request carries a `ConnectInfo<SocketAddr>` and a
/// [`Visitor`].
pub fn serve_http(listener: Listener, router: Router) -> io::Result<()> {
    tokio::spawn(accept(TcpListener::from_std(listener.socket)?, listener.tls, router));
    Ok(())
}

async fn accept(listener: TcpListener, tls: Option<Acceptor>, router: Router) {
    descriptors::raise_limit();
    // Further clients wait in the listener's backlog.
    let places = Arc::new(Semaphore::new(descriptors::for_http(descriptors::limit())));
    let mut is_failing = false;
    while let Ok(place) = places.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, remote)) => {
                is_failing = false;
                let connection = admit(stream, remote, tls.clone(), router.clone());
                tokio::spawn(async move {
                    if let Some(why) = connection.await.err().as_ref().and_then(tls::explain) {
                        tracing::warn!("TLS with {remote} failed: {why}");
                    }
                    drop(place);
                });
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::error!("cannot accept HTTP connections: {error}");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn admit(stream: TcpStream, remote: SocketAddr, tls: Option<Acceptor>, router: Router) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // Or a peer that vanished in the middle of a request would keep its place for ever.
    SockRef::from(&stream).set_keepalive(true)?;
    let port = stream.local_addr()?.port();
    let Some(tls) = tls else { return answer(stream, remote, port, router).await };
    let handshake = TlsAcceptor::from(tls.config()).accept(stream);
    answer(tokio::time::timeout(HANDSHAKE_TIME, handshake).await??, remote, port, router).await
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    remote: SocketAddr,
    port: u16,
    router: Router,
) -> io::Result<()> {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |request: hyper::Request<Incoming>| {
        let (mut head, body) = request.into_parts();
        let visitor = Visitor::classify(&head, remote.ip(), port);
        head.extensions.insert(visitor);
        head.extensions.insert(ConnectInfo(remote));
        let body = SharedBody(Arc::new(Mutex::new(body)));
        let answer = router.call(hyper::Request::from_parts(head, body.clone()));
        async move {
            let mut answer = answer.await;
            // hyper closes a connection with an unread body and does not say so, which fails the client's next request.
            if !body.skip_rest().await
                && let Ok(response) = answer.as_mut()
            {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            answer
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(HEADER_BYTES);
    builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

impl SharedBody {
    /// Returns whether the body has been read to its end.
    async fn skip_rest(self) -> bool {
        let (has_ended, least) = (self.is_end_stream(), self.size_hint().lower());
        let is_still_in_use = Arc::strong_count(&self.0) > 1;
        if has_ended || is_still_in_use || least > SKIPPED_BYTES as u64 {
            return has_ended;
        }
        let rest = to_bytes(axum::body::Body::new(self), SKIPPED_BYTES);
        matches!(tokio::time::timeout(SKIP_TIME, rest).await, Ok(Ok(_)))
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, Incoming> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Body for SharedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut *self.lock()).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.lock().size_hint()
    }
}
