//! Listening sockets.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::server::ServerError;
use crate::tls::Acceptor;

/// After a restart every client reconnects at once.
const BACKLOG: i32 = 4096;
/// How long accepting rests after it has failed, as it does when descriptors run out.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    /// It does not block.
    pub(crate) socket: TcpListener,
    pub(crate) tls: Option<Acceptor>,
    protocol: &'static str,
    address: SocketAddr,
}

impl Listener {
    /// `protocol` is `AMQP` or `HTTP`.
    pub fn bind(protocol: &'static str, address: SocketAddr, tls: Option<Acceptor>) -> Result<Self, ServerError> {
        let listen = || -> io::Result<Self> {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            // Or a restart would have to wait for the old connections to time out.
            socket.set_reuse_address(true)?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            let socket = TcpListener::from(socket);
            Ok(Self { address: socket.local_addr()?, socket, tls, protocol })
        };
        listen().map_err(|cause| ServerError::Listen { protocol, address, cause })
    }

    /// With the port that it got, if it asked for any.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn url(&self) -> String {
        format!("{}{}://{}", self.protocol.to_lowercase(), if self.is_tls() { "s" } else { "" }, self.address)
    }
}
