//! TLS on one AMQP connection. It keeps nothing back in either direction, so the loop can treat it as a plain stream.

use std::io::{self, Read, Write};

use restante_broker::{ClientCertificate, Tls};
use rustls::{InvalidMessage, ProtocolVersion, ServerConnection};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::Acceptor;
use crate::stream::Stream;

/// More than rustls keeps of a record that has not fully arrived.
const UNFINISHED_BYTES: usize = 64 << 10;

pub struct Session {
    connection: ServerConnection,
    /// How much of the output is encrypted and has not wholly reached the socket.
    encrypted: usize,
    /// The peer has said that it will send no more.
    ended: bool,
}

impl Session {
    pub fn new(acceptor: &Acceptor) -> io::Result<Self> {
        let connection = ServerConnection::new(acceptor.config()).map_err(io::Error::other)?;
        Ok(Self { connection, encrypted: 0, ended: false })
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// Takes only as much from the stream as surely fits in `buffer` once decrypted. Otherwise bytes could be left
    /// here, of which no readiness event would ever tell.
    pub fn read(&mut self, stream: &mut Stream, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ended {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (plain, records) = buffer.split_at_mut((buffer.len() + UNFINISHED_BYTES) / 2);
        let received = stream.receive(records)?;
        let (mut records, mut count) = (&records[..received], 0);
        while !records.is_empty() && !self.ended {
            self.connection.read_tls(&mut records)?;
            let state = self.connection.process_new_packets().map_err(io::Error::other)?;
            let end = count + state.plaintext_bytes_to_read();
            self.connection.reader().read_exact(plain.get_mut(count..end).ok_or(io::ErrorKind::InvalidData)?)?;
            (count, self.ended) = (end, state.peer_has_closed());
        }
        // What came before the end is handled first, and the next read reports the end.
        stream.readable |= self.ended;
        self.flush(stream)?;
        Ok(count)
    }

    /// Counts bytes as written only once their records are in the socket, so the broker never takes a connection for
    /// flushed too soon. Each call's `bytes` must begin with those not yet counted.
    pub fn write(&mut self, stream: &mut Stream, bytes: &[u8]) -> io::Result<usize> {
        let mut written = 0;
        while self.flush(stream)? {
            written += std::mem::take(&mut self.encrypted);
            // rustls takes at most 64 KiB at a time.
            self.encrypted = self.connection.writer().write(&bytes[written..])?;
            if self.encrypted == 0 {
                break;
            }
        }
        Ok(written)
    }

    /// Sends the alert that explains a failure, or `close_notify`, if the socket has room.
    pub fn close(&mut self, stream: &mut Stream) {
        if !self.is_handshaking() {
            self.connection.send_close_notify();
        }
        self.flush(stream).ok();
    }

    /// Returns whether all records are in the socket.
    fn flush(&mut self, stream: &mut Stream) -> io::Result<bool> {
        while self.connection.wants_write() && stream.is_writable() {
            stream.send_with(|socket| self.connection.write_tls(socket))?;
        }
        Ok(!self.connection.wants_write())
    }

    /// What the handshake agreed on.
    pub fn describe(&self) -> Tls {
        let is_older = self.connection.protocol_version() == Some(ProtocolVersion::TLSv1_2);
        let suite = self.connection.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str());
        let certificate = self.connection.peer_certificates().and_then(<[_]>::first);
        Tls {
            protocol: if is_older { "tlsv1.2" } else { "tlsv1.3" },
            cipher_suite: suite.unwrap_or_default().replace("TLS13_", "TLS_"),
            client: certificate.and_then(|der| Certificate::from_der(der).ok()).map(|certificate| {
                let (subject, issuer) =
                    (certificate.tbs_certificate().subject(), certificate.tbs_certificate().issuer());
                let common_name = subject.common_name().ok().flatten().map(String::from);
                ClientCertificate { subject: subject.to_string(), issuer: issuer.to_string(), common_name }
            }),
        }
    }
}

/// Why TLS failed, for the log. `None` if it was the socket that did.
pub fn explain(error: &io::Error) -> Option<String> {
    Some(match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the client does not speak TLS; its URL should start with amqps:// or https://".into()
        }
        rustls::Error::NoCertificatesPresented => "the client sent no certificate, and one is required".into(),
        error => error.to_string(),
    })
}
