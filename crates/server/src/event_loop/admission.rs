//! Letting new connections in, for as long as there are descriptors for them.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use mio::net::TcpStream;
use mio::{Interest, Token};
use restante_broker::{ConnectionId, Peer};
use slotmap::Key;

use super::EventLoop;
use crate::descriptors;
use crate::listener::ACCEPT_PAUSE;
use crate::socket::Socket;
use crate::stream::Stream;
use crate::tls::{Acceptor, Session};

const ACCEPTS_PER_TURN: usize = 64;
/// When there is no place for a new connection, one that has not signed in within this time gives up its own.
const SIGN_IN_MICROS: u64 = 1_000_000;
const FULL_NOTICE_MICROS: u64 = 60_000_000;

impl EventLoop {
    pub(super) fn accept(&mut self) {
        if self.accept_at.is_some_and(|time| time <= self.clock.now().steady) {
            self.accept_at = (0..self.listeners.len()).filter_map(|index| self.accept_from(index)).min();
        }
    }

    /// Returns when to try again, if a connection may still be waiting.
    fn accept_from(&mut self, index: usize) -> Option<u64> {
        let limit = descriptors::limit();
        for _ in 0..ACCEPTS_PER_TURN {
            let (listener, tls) = &self.listeners[index];
            match listener.accept() {
                Ok((stream, _)) => {
                    self.accept_is_failing = false;
                    let tls = tls.clone();
                    if self.make_place(limit) {
                        // It can fail only for a peer that has gone already.
                        self.admit(stream, tls).ok();
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
                Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::ConnectionAborted) => {
                }
                Err(error) => {
                    if !std::mem::replace(&mut self.accept_is_failing, true) {
                        tracing::error!("cannot accept connections, with {} open: {error}", self.sockets.len());
                    }
                    return Some(self.clock.now().steady + ACCEPT_PAUSE.as_micros() as u64);
                }
            }
        }
        Some(0)
    }

    /// Returns whether there is a place for another connection, given the `limit` on open files.
    fn make_place(&mut self, limit: usize) -> bool {
        let now = self.clock.now().steady;
        while self.arrivals.pop_front_if(|(id, _)| !self.broker.is_stranger(*id)).is_some() {}
        if self.sockets.len() + self.pairs.len() < descriptors::for_amqp(limit) {
            return true;
        }
        if now >= self.full_notice_at {
            self.full_notice_at = now + FULL_NOTICE_MICROS;
            tracing::error!(
                "turning connections away: {} are open, which is all that a limit of {limit} open files leaves room \
                 for. Raise the limit (ulimit -n, or LimitNOFILE under systemd)",
                self.sockets.len()
            );
        }
        self.arrivals.pop_front_if(|(_, came)| *came + SIGN_IN_MICROS <= now).map(|(id, _)| self.close(id)).is_some()
    }

    fn admit(&mut self, stream: TcpStream, tls: Option<Acceptor>) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let (remote, session) = (stream.peer_addr()?, tls.as_ref().map(Session::new).transpose()?);
        let peer = Peer { remote, local: stream.local_addr()?, tls: None };
        let id = self.add_socket(stream, peer, session)?;
        self.arrivals.push_back((id, self.clock.now().steady));
        Ok(())
    }

    /// A connection is named by its addresses and a pair has none, so it is listed as `127.0.0.1:N -> 127.0.0.1:0`.
    pub(super) fn admit_pair(&mut self, stream: UnixStream) -> io::Result<()> {
        self.pair_number = self.pair_number.wrapping_add(1);
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let peer = Peer { remote: loopback(self.pair_number), local: loopback(0), tls: None };
        // From here on it is only read and written, which is the same for every kind of stream socket.
        let id = self.add_socket(TcpStream::from_std(OwnedFd::from(stream).into()), peer, None)?;
        self.pairs.insert(id, ());
        Ok(())
    }

    fn add_socket(&mut self, mut stream: TcpStream, peer: Peer, session: Option<Session>) -> io::Result<ConnectionId> {
        let remote = peer.remote;
        let id = self.broker.connect(peer, self.clock.now());
        let token = Token(id.data().as_ffi() as usize);
        let registered = self.poll.registry().register(&mut stream, token, Interest::READABLE | Interest::WRITABLE);
        self.sockets.insert(id, Socket::new(Stream::new(stream), session, remote));
        registered.inspect_err(|_| self.close(id)).map(|()| id)
    }
}
