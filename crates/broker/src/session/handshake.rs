//! The methods of channel 0.

use std::rc::Rc;

use restante_amqp::frame::PROTOCOL_HEADER;
use restante_amqp::{Method, Table, TableBuf, Value};

use super::ConnectionId;
use super::connection::Phase;
use super::stall::Interrupt;
use crate::accounts::Caller;
use crate::broker::Broker;
use crate::config::limits;
use crate::error::{Error, refusal};
use crate::name::{Name, Shown};
use crate::timers::Timer;

/// What clients of AMQP 0-9 send, which is the same protocol to RabbitMQ.
const OLDER_HEADER: [u8; 8] = *b"AMQP\x01\x01\x00\x09";
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

impl Broker {
    pub(super) fn handle_protocol_header(&mut self, id: ConnectionId, header: [u8; 8]) {
        if header != PROTOCOL_HEADER && header != OLDER_HEADER {
            let remote = self.sessions.connections[id].peer.remote;
            let sent = header.escape_ascii();
            self.warn_of_client(format_args!(
                "refusing {remote}: it sent '{sent}', and Restante speaks only AMQP 0-9-1"
            ));
            self.sessions.out(id).extend_from_slice(&PROTOCOL_HEADER);
            return self.wind_up(&[id], || Phase::Flushing);
        }
        let capabilities: TableBuf = CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let properties = TableBuf::new()
            .with("capabilities", Value::Table(capabilities.as_table()))
            .with("platform", Value::text("Rust"))
            .with("product", Value::text("Restante"))
            .with("version", Value::text(env!("CARGO_PKG_VERSION")));
        let mechanisms: &[u8] =
            if self.certified_user(id).is_some() { b"PLAIN AMQPLAIN EXTERNAL" } else { b"PLAIN AMQPLAIN" };
        let (properties, locales) = (properties.as_table(), b"en_US");
        Method::ConnectionStart { major: 0, minor: 9, properties, mechanisms, locales }.write(self.sessions.out(id), 0);
        self.sessions.connections[id].phase = Phase::StartOk;
    }

    pub(super) fn handle_connection_method(&mut self, id: ConnectionId, method: Method) -> Result<(), Interrupt> {
        let connection = &mut self.sessions.connections[id];
        match (&connection.phase, method) {
            (_, Method::ConnectionClose { .. }) => {
                self.end_channels(id);
                self.await_returns(id)?;
                // As on RabbitMQ, the client closes the socket: its other threads may still be writing, or closing too.
                self.wind_up(&[id], || Phase::Closing);
                self.sessions.gate(id, self.store.synced());
                Method::ConnectionCloseOk.write(self.sessions.out(id), 0);
            }
            (Phase::StartOk, Method::ConnectionStartOk { properties, mechanism, response, .. }) => {
                connection.client_properties = properties.to_buf();
                connection.mechanism = mechanism.into();
                self.authenticate(id, mechanism, response)?;
            }
            (Phase::TuneOk, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                check_tuned("frame_max", frame_max, limits::FRAME_MIN, limits::FRAME_MAX)?;
                check_tuned("channel_max", channel_max.into(), 1, limits::CHANNEL_MAX.into())?;
                (connection.frame_max, connection.channel_max) = (frame_max, channel_max);
                (connection.heartbeat_seconds, connection.phase) = (heartbeat, Phase::Open);
            }
            (Phase::Open, Method::ConnectionOpen { vhost, .. }) => {
                let caller = self.caller(&self.sessions.connections[id].user, vhost)?;
                let connection = &mut self.sessions.connections[id];
                tracing::debug!(
                    "'{}' connected to vhost '{}' from {}",
                    caller.user,
                    Shown(vhost),
                    connection.peer.remote
                );
                connection.phase = Phase::Running(Rc::new(Caller { connection: Some(id), ..caller }));
                Method::ConnectionOpenOk.write(self.sessions.out(id), 0);
                self.watch_heartbeats(id);
            }
            // A password does not expire, so there is nothing to renew.
            (Phase::Running(_), Method::ConnectionUpdateSecret { .. }) => {
                Method::ConnectionUpdateSecretOk.write(self.sessions.out(id), 0);
            }
            _ => Err(refusal!(ChannelError, "unexpected method {} on channel 0", method.name()))?,
        }
        Ok(())
    }

    /// Who the client is by its certificate, if it may sign in that way.
    fn certified_user(&self, id: ConnectionId) -> Option<Name> {
        let tls = self.sessions.connections[id].peer.tls.as_ref().filter(|_| self.config.certificate_sign_in)?;
        tls.client.as_ref()?.common_name.as_ref().map(Name::from)
    }

    fn authenticate(&mut self, id: ConnectionId, mechanism: &[u8], response: &[u8]) -> Result<(), Error> {
        let peer = &self.sessions.connections[id].peer;
        let certified = self.certified_user(id).filter(|_| mechanism == b"EXTERNAL");
        let (user, outcome) = match certified.as_deref() {
            Some(user) => (user, self.user_for_sign_in(user, peer.is_loopback()).map(drop)),
            None => {
                let (user, password) = credentials(mechanism, response)?;
                (user, self.sign_in(user, password, peer.is_loopback()).map(drop))
            }
        };
        if let Err(why) = outcome {
            tracing::warn!("refusing user '{}' from {}: {why}", Shown(user), peer.remote);
            let error =
                refusal!(AccessRefused, "Login was refused using authentication mechanism {}: {why}", Shown(mechanism));
            self.sessions.connections[id].phase = Phase::Refusing(error);
            self.timers.set(Timer::Connection(id), self.clock.now.after_millis(limits::FAILED_SIGN_IN_MS));
            return Ok(());
        }
        let connection = &mut self.sessions.connections[id];
        (connection.user, connection.phase) = (user.into(), Phase::TuneOk);
        let (channel_max, frame_max, heartbeat) = (limits::CHANNEL_MAX, limits::FRAME_MAX, limits::HEARTBEAT_SECONDS);
        Method::ConnectionTune { channel_max, frame_max, heartbeat }.write(self.sessions.out(id), 0);
        Ok(())
    }
}

/// The user and the password. An error never quotes the response, which may hold both.
fn credentials<'a>(mechanism: &[u8], response: &'a [u8]) -> Result<(&'a [u8], &'a [u8]), Error> {
    let found = match mechanism {
        b"PLAIN" => {
            let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
            parts.next().zip(parts.next())
        }
        b"AMQPLAIN" => {
            let field = |name| Table::parse(response).ok()?.get(name)?.as_text();
            field("LOGIN").zip(field("PASSWORD"))
        }
        _ => return Err(refusal!(CommandInvalid, "unknown authentication mechanism '{}'", Shown(mechanism))),
    };
    found.ok_or_else(|| refusal!(SyntaxError, "the {} response lacks a user or a password", Shown(mechanism)))
}

/// Zero asks for no limit, which is more than was offered.
fn check_tuned(name: &str, value: u32, least: u32, most: u32) -> Result<(), Error> {
    if (least..=most).contains(&value) {
        return Ok(());
    }
    Err(refusal!(NotAllowed, "negotiated {name} = {value} is outside the range from {least} to {most}"))
}
