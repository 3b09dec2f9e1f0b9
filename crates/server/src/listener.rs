//! Listening sockets.

use std::io;
use std::net::{SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

use crate::server::ServerError;

/// After a restart every client reconnects at once.
const BACKLOG: i32 = 4096;

/// A listener that does not block. `protocol` names it in the error.
pub fn bind(protocol: &'static str, address: SocketAddr) -> Result<TcpListener, ServerError> {
    let listen = || -> io::Result<TcpListener> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // Or a restart would have to wait for the old connections to time out.
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    listen().map_err(|cause| ServerError::Listen { protocol, address, cause })
}
