//! A connection's life: opening, heartbeats and closing.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use restante_amqp::{Method, ReplyCode, TableBuf, Value, frame};
use restante_store::{Position, Timestamp};

use super::output::Output;
use super::room::Share;
use super::stall::Stall;
use super::{ChannelId, Peer, Sessions, Tls};
use crate::accounts::Caller;
use crate::broker::Broker;
use crate::clock::Time;
use crate::config::limits;
use crate::error::{Error, refusal};
use crate::name::{Name, Shown};
use crate::queue::{ConsumerId, QueueId};
use crate::timers::Timer;

slotmap::new_key_type! {
    pub struct ConnectionId;
}

pub enum Phase {
    ProtocolHeader,
    StartOk,
    /// The sign-in failed, and the answer is kept back for a while.
    Refusing(Error),
    TuneOk,
    Open,
    Running(Rc<Caller>),
    /// One side has sent `connection.close`. We heed only that method and its answer.
    Closing,
    /// Only the output is left.
    Flushing,
    /// The socket is to be closed, whatever is left.
    Dropped,
}

pub struct Connection {
    pub peer: Peer,
    pub phase: Phase,
    pub user: Name,
    pub mechanism: Name,
    pub client_properties: TableBuf,
    /// On the wall clock.
    pub connected_at_ms: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat_seconds: u16,
    pub channels: BTreeMap<u16, ChannelId>,
    pub exclusive_queues: BTreeSet<QueueId>,
    /// What has been received and not yet handled.
    pub(super) input: Vec<u8>,
    pub(super) stall: Option<Stall>,
    pub output: Output,
    /// The consumers that wait for the output to drain.
    pub(super) starved: Vec<ConsumerId>,
    /// Covers all that this connection has changed in the journal.
    pub unsynced: Position,
    /// How many pending moves had begun when this connection began its latest; zero once that is known to be done.
    pub(super) last_move: u64,
    /// The bytes of its half-received messages and open transactions.
    pub(super) unfinished_bytes: usize,
    pub(super) share: Share,
    /// The work that it has caused beyond its turns, and must sit out.
    pub(super) debt: i64,
    /// Until then it counts among those that cause congestion, and so must wait for its end.
    pub(super) busy_until: Timestamp,
    /// How many of its channels still have deliveries on their way back.
    pub(super) returning: usize,
    pub(super) last_heard: Timestamp,
    last_sent: Timestamp,
}

impl Connection {
    pub fn caller(&self) -> Option<&Rc<Caller>> {
        if let Phase::Running(caller) = &self.phase { Some(caller) } else { None }
    }

    pub fn is_held_back(&self) -> bool {
        matches!(self.stall, Some(Stall::Congestion | Stall::Disk))
    }

    pub(super) fn has_capability(&self, name: &str) -> bool {
        let capabilities = self.client_properties.as_table().get("capabilities");
        matches!(capabilities, Some(Value::Table(table)) if table.get(name) == Some(Value::Bool(true)))
    }

    pub(super) fn note_sent(&mut self, now: Timestamp) {
        self.last_sent = now;
        if self.stall == Some(Stall::Output) {
            self.last_heard = now;
        }
    }
}

impl Sessions {
    /// For the caller's connection and all its channels.
    pub fn replace_caller(&mut self, caller: &Rc<Caller>) {
        let Some(connection) = caller.connection.and_then(|id| self.connections.get_mut(id)) else { return };
        connection.phase = Phase::Running(caller.clone());
        connection.channels.values().for_each(|&channel| self.channels[channel].caller = caller.clone());
    }
}

impl Broker {
    pub fn connect(&mut self, peer: Peer, time: Time) -> ConnectionId {
        self.set_time(time);
        let id = self.sessions.connections.insert(Connection {
            peer,
            phase: Phase::ProtocolHeader,
            user: Name::default(),
            mechanism: Name::default(),
            client_properties: TableBuf::new(),
            connected_at_ms: self.clock.wall_millis(),
            received_bytes: 0,
            sent_bytes: 0,
            frame_max: limits::HANDSHAKE_FRAME_MAX,
            channel_max: limits::CHANNEL_MAX,
            heartbeat_seconds: 0,
            channels: BTreeMap::new(),
            exclusive_queues: BTreeSet::new(),
            input: Vec::new(),
            stall: None,
            output: Output::default(),
            starved: Vec::new(),
            unsynced: Position::default(),
            last_move: 0,
            unfinished_bytes: 0,
            share: Share::NONE,
            debt: 0,
            busy_until: Timestamp(0),
            returning: 0,
            last_heard: self.clock.now,
            last_sent: self.clock.now,
        });
        self.meter.churn.connection_created += 1;
        self.timers.set(Timer::Connection(id), self.clock.now.after_millis(limits::HANDSHAKE_MS));
        id
    }

    /// The connection's TLS handshake is over. This comes before any input.
    pub fn handle_tls(&mut self, id: ConnectionId, tls: Tls) {
        self.sessions.connections[id].peer.tls = Some(tls.into());
    }

    /// Whether the connection is there, and its client has not signed in.
    pub fn is_stranger(&self, id: ConnectionId) -> bool {
        self.sessions.connections.get(id).is_some_and(|connection| connection.user.is_empty())
    }

    /// Whether the driver should close the socket and call [`Self::disconnect`].
    pub fn is_finished(&self, id: ConnectionId) -> bool {
        let connection = &self.sessions.connections[id];
        match connection.phase {
            Phase::Flushing => connection.output.unsent() == 0,
            Phase::Dropped => true,
            _ => false,
        }
    }

    /// The socket is gone, and `id` with it.
    pub fn disconnect(&mut self, id: ConnectionId, time: Time) {
        self.set_time(time);
        let connection = &self.sessions.connections[id];
        if connection.caller().is_some() {
            tracing::debug!("connection from {} ended without connection.close", connection.peer.remote);
        }
        self.wind_up(&[id], || Phase::Dropped);
        self.timers.cancel(Timer::Connection(id));
        if let Some(connection) = self.sessions.connections.remove(id) {
            self.sessions.room.vacate(id, connection.share);
        }
        self.meter.churn.connection_closed += 1;
    }

    /// Closes an open connection with 320, on an operator's word.
    pub fn force_close(&mut self, id: ConnectionId, reason: &[u8]) {
        if self.sessions.connections.get(id).is_some_and(|connection| connection.caller().is_some()) {
            self.fail_connection(id, &refusal!(ConnectionForced, "{}", Shown(reason)), (0, 0));
        }
    }

    /// Closes a connection because of `error`, which the method with these ids caused.
    pub(super) fn fail_connection(&mut self, id: ConnectionId, error: &Error, cause: (u16, u16)) {
        self.wind_up(&[id], || Phase::Closing);
        self.send_close(id, error, cause);
    }

    /// Closes those of the connections that `chosen` picks.
    pub(crate) fn close_connections(&mut self, error: &Error, chosen: impl Fn(&Connection) -> bool) {
        let connections = self.sessions.connections.iter().filter(|(_, connection)| chosen(connection));
        let (mut speaking, mut silent) = (Vec::new(), Vec::new());
        for (id, connection) in connections {
            match connection.phase {
                Phase::ProtocolHeader | Phase::Refusing(_) => silent.push(id),
                Phase::StartOk | Phase::TuneOk | Phase::Open | Phase::Running(_) => speaking.push(id),
                Phase::Closing | Phase::Flushing | Phase::Dropped => {}
            }
        }
        self.wind_up(&silent, || Phase::Dropped);
        self.wind_up(&speaking, || Phase::Closing);
        for id in speaking {
            self.send_close(id, error, (0, 0));
        }
    }

    fn send_close(&mut self, id: ConnectionId, error: &Error, (class, method): (u16, u16)) {
        if error.code != ReplyCode::ConnectionForced {
            let remote = self.sessions.connections[id].peer.remote;
            self.warn_of_client(format_args!("closing the connection from {remote}: {error}"));
        }
        let (code, text) = (error.code as u16, error.reply_text());
        Method::ConnectionClose { code, text: text.as_bytes(), class, method }.write(self.sessions.out(id), 0);
    }

    pub(super) fn end_channels(&mut self, id: ConnectionId) {
        let channels: Vec<_> = std::mem::take(&mut self.sessions.connections[id].channels).into_values().collect();
        self.end_consumers_of(&channels);
        for channel in channels {
            self.release_channel(channel);
            self.forget_channel(channel);
        }
    }

    /// Gives up all that the connections hold, and starts the time that they have to go.
    pub(super) fn wind_up(&mut self, ids: &[ConnectionId], phase: impl Fn() -> Phase) {
        for &id in ids {
            self.end_channels(id);
            for queue in std::mem::take(&mut self.sessions.connections[id].exclusive_queues) {
                self.abandon_queue(queue);
            }
            let connection = &mut self.sessions.connections[id];
            (connection.phase, connection.stall) = (phase(), None);
            self.sessions.outbox.list(id, &mut connection.output);
            self.timers.set(Timer::Connection(id), self.clock.now.after_millis(limits::CLOSE_MS));
        }
    }

    /// Heartbeats go out twice in an interval, and a peer that is silent for two intervals is gone.
    pub(super) fn watch_heartbeats(&mut self, id: ConnectionId) {
        match u64::from(self.sessions.connections[id].heartbeat_seconds) {
            0 => self.timers.cancel(Timer::Connection(id)),
            seconds => {
                // A little early, at a moment that many connections share, so that the broker seldom wakes for them.
                let time = self.clock.now.after_millis(seconds * 500).0;
                let grid = if seconds >= 10 { 1_000_000 } else { 1 };
                self.timers.set(Timer::Connection(id), Timestamp(time - time % grid));
            }
        }
    }

    pub(crate) fn handle_connection_timer(&mut self, id: ConnectionId) {
        let (connection, now) = (&mut self.sessions.connections[id], self.clock.now);
        let (remote, interval_ms) = (connection.peer.remote, u64::from(connection.heartbeat_seconds) * 1000);
        // A peer cannot be heard while we do not read, which is its own doing only if it does not read either.
        if connection.stall.is_some_and(|stall| stall != Stall::Output) {
            connection.last_heard = now;
        }
        match &connection.phase {
            Phase::Running(_) if connection.last_heard.after_millis(2 * interval_ms) > now => {
                if connection.last_sent.after_millis(interval_ms / 4) <= now && connection.output.unsent() == 0 {
                    frame::write_heartbeat(self.sessions.out(id));
                }
                return self.watch_heartbeats(id);
            }
            Phase::Running(_) => tracing::warn!("dropping the connection from {remote}: it missed two heartbeats"),
            Phase::Refusing(error) if connection.has_capability("authentication_failure_close") => {
                let error = error.clone();
                return self.fail_connection(id, &error, (0, 0));
            }
            Phase::StartOk | Phase::TuneOk | Phase::Open => {
                let error =
                    refusal!(ConnectionForced, "the handshake took more than {} s", limits::HANDSHAKE_MS / 1000);
                self.warn_of_client(format_args!("closing the connection from {remote}: {error}"));
                return self.fail_connection(id, &error, (0, 0));
            }
            Phase::ProtocolHeader | Phase::Refusing(_) | Phase::Closing | Phase::Flushing | Phase::Dropped => {}
        }
        self.wind_up(&[id], || Phase::Dropped);
    }
}
