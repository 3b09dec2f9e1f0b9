//! A TCP stream, and what is known of its readiness.

use std::io::{self, Read, Write};

use mio::event::Event;
use mio::net::TcpStream;

pub struct Stream {
    socket: TcpStream,
    /// Readiness is reported only when it changes, so it is remembered until a call would block.
    pub readable: bool,
    writable: bool,
    /// The peer has closed its end, which a short read does not show.
    closing: bool,
}

impl Stream {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket, readable: false, writable: true, closing: false }
    }

    pub fn note(&mut self, event: &Event) {
        self.closing |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.closing;
        self.writable |= event.is_writable() || event.is_error();
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Returns how many bytes were there, which may be none. The end of the stream is an error.
    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.socket.read(buffer) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => {
                self.readable = count == buffer.len() || self.closing;
                Ok(count)
            }
            Err(error) => would_block(error, &mut self.readable),
        }
    }

    /// Returns how many bytes the socket took.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut written = 0;
        while self.writable && written < bytes.len() {
            written += self.send_with(|socket| socket.write(&bytes[written..]))?;
        }
        Ok(written)
    }

    pub fn send_with(&mut self, write: impl FnOnce(&mut TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        write(&mut self.socket).or_else(|error| would_block(error, &mut self.writable))
    }
}

fn would_block(error: io::Error, ready: &mut bool) -> io::Result<usize> {
    match error.kind() {
        io::ErrorKind::WouldBlock => *ready = false,
        io::ErrorKind::Interrupted => {}
        _ => return Err(error),
    }
    Ok(0)
}
