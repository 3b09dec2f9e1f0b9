//! A channel's life, and which method goes where.

use std::rc::Rc;

use restante_amqp::{Method, ReplyCode};
use restante_store::Timestamp;

use super::ConnectionId;
use super::confirms::Confirms;
use super::publish::Incoming;
use super::reply_to::ReplyConsumer;
use super::settle::Outcome;
use super::stall::Interrupt;
use super::transaction::Transaction;
use super::unacked::{Delivery, Unacked};
use crate::accounts::Caller;
use crate::broker::Broker;
use crate::config::limits;
use crate::error::{Error, refusal};
use crate::name::Name;
use crate::queue::{ConsumerId, Return};
use crate::rates::Samples;
use crate::timers::Timer;
use crate::traffic::Traffic;

slotmap::new_key_type! {
    pub struct ChannelId;
}

pub enum Mode {
    Plain,
    Confirm(Confirms),
    Transaction(Transaction),
}

pub struct Channel {
    pub connection: ConnectionId,
    pub number: u16,
    pub caller: Rc<Caller>,
    /// We sent `channel.close`, and heed only the answer.
    pub closing: bool,
    pub(super) mode: Mode,
    pub(super) incoming: Incoming,
    pub(super) last_delivery_tag: u64,
    pub(super) unacked: Unacked,
    /// The last tag of a multiple settlement that is partly done.
    pub(super) settling: Option<u64>,
    /// When the consumer timeout is next checked.
    pub(super) timeout_check: Timestamp,
    pub consumers: Vec<ConsumerId>,
    pub(super) reply_consumer: Option<ReplyConsumer>,
    /// For each consumer that starts from now on; zero for no limit.
    pub prefetch: u16,
    /// For all its consumers together, and what they hold now.
    pub global_prefetch: u16,
    pub(super) held_by_consumers: usize,
    /// Whether a consumer sleeps because of a limit of the channel's.
    pub(super) is_limiting: bool,
    /// What an empty queue name stands for.
    pub(super) last_queue: Option<Name>,
    pub traffic: Traffic,
    pub samples: Box<Samples<Traffic>>,
}

/// What a channel has begun and not finished.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub unacknowledged: usize,
    /// In confirm mode.
    pub unconfirmed: Option<u64>,
    /// In a transaction: publishes, and settlements.
    pub uncommitted: Option<(usize, usize)>,
}

impl Channel {
    pub fn load(&self) -> Load {
        let (unconfirmed, uncommitted) = match &self.mode {
            Mode::Plain => (None, None),
            Mode::Confirm(confirms) => (Some(confirms.unanswered()), None),
            Mode::Transaction(open) => (None, Some(open.size())),
        };
        Load { unacknowledged: self.unacked.len(), unconfirmed, uncommitted }
    }

    #[inline]
    pub fn next_delivery_tag(&mut self) -> u64 {
        self.last_delivery_tag += 1;
        self.last_delivery_tag
    }

    /// Returns whether the consumer timeout must now be checked sooner.
    #[inline]
    pub fn hold(&mut self, delivery: Delivery) -> bool {
        self.held_by_consumers += usize::from(delivery.consumer.is_some());
        self.unacked.push(delivery);
        let is_sooner = delivery.timeout < self.timeout_check;
        self.timeout_check = self.timeout_check.min(delivery.timeout);
        is_sooner
    }
}

impl Broker {
    /// Handles a method on a channel that is not open.
    pub(super) fn open_channel(&mut self, id: ConnectionId, number: u16, method: Method) -> Result<(), Error> {
        let connection = &mut self.sessions.connections[id];
        let Some(caller) = connection.caller().cloned() else {
            return Err(refusal!(ChannelError, "{} before the connection is open", method.name()));
        };
        match method {
            Method::ChannelOpen if connection.channels.len() >= connection.channel_max.into() => {
                let most = connection.channel_max;
                return Err(refusal!(
                    NotAllowed,
                    "number of channels opened ({most}) has reached the negotiated channel_max ({most})"
                ));
            }
            Method::ChannelOpen
                if self.sessions.channels.len() >= limits::CHANNELS_IN_ALL
                    && connection.channels.len() >= limits::CHANNEL_ALLOWANCE =>
            {
                let (all, each) = (limits::CHANNELS_IN_ALL, limits::CHANNEL_ALLOWANCE);
                return Err(refusal!(
                    NotAllowed,
                    "the broker has {all} channels, so a connection may have only {each}"
                ));
            }
            Method::ChannelOpen => {}
            Method::ChannelCloseOk => return Ok(()),
            _ => return Err(refusal!(ChannelError, "expected 'channel.open'")),
        }
        let channel = self.sessions.channels.insert(Channel {
            connection: id,
            number,
            caller,
            closing: false,
            mode: Mode::Plain,
            incoming: Incoming::default(),
            last_delivery_tag: 0,
            unacked: Unacked::default(),
            settling: None,
            timeout_check: Timestamp::NEVER,
            consumers: Vec::new(),
            reply_consumer: None,
            prefetch: 0,
            global_prefetch: 0,
            held_by_consumers: 0,
            is_limiting: false,
            last_queue: None,
            traffic: Traffic::default(),
            samples: Box::default(),
        });
        self.meter.churn.channel_created += 1;
        connection.channels.insert(number, channel);
        self.sessions.send(channel, Method::ChannelOpenOk);
        Ok(())
    }

    #[inline]
    pub(super) fn handle_method(&mut self, id: ChannelId, method: Method) -> Result<(), Interrupt> {
        let channel = &self.sessions.channels[id];
        if channel.closing {
            return Ok(());
        }
        channel.incoming.check_idle(&method)?;
        let requeue = |how, requeue| if requeue { Outcome::Requeue(how) } else { Outcome::Reject };
        match method {
            Method::BasicPublish { immediate: true, .. } => Err(refusal!(NotImplemented, "immediate=true"))?,
            Method::BasicPublish { exchange, key, mandatory, .. } => {
                self.sessions.channels[id].incoming.begin(exchange, key, mandatory);
            }
            Method::BasicAck { tag, multiple } => self.settle(id, tag, multiple, Outcome::Ack)?,
            Method::BasicNack { tag, multiple, requeue: flag } => {
                self.settle(id, tag, multiple, requeue(Return::Nacked, flag))?;
            }
            Method::BasicReject { tag, requeue: flag } => self.settle(id, tag, false, requeue(Return::Failed, flag))?,
            _ => self.handle_request(id, method)?,
        }
        Ok(())
    }

    /// The methods that are not sent for each message.
    #[inline(never)]
    fn handle_request(&mut self, id: ChannelId, method: Method) -> Result<(), Interrupt> {
        match method {
            Method::BasicGet { queue, no_ack } => self.get(id, queue, no_ack)?,
            Method::BasicQos { prefetch_size, prefetch_count, global } => {
                self.set_prefetch(id, prefetch_size, prefetch_count, global)?;
            }
            Method::BasicConsume { queue, consumer, no_ack, exclusive, no_wait, arguments, .. } => {
                let tag = self.consume(id, queue, consumer, no_ack, exclusive, arguments)?;
                if !no_wait {
                    self.sessions.send(id, Method::BasicConsumeOk { consumer: &tag });
                }
            }
            Method::BasicCancel { consumer, no_wait } => {
                self.cancel(id, consumer);
                self.reply_unless(no_wait, id, Method::BasicCancelOk { consumer });
            }
            // Some clients answer the broker's own cancel, though it asks for no answer.
            Method::BasicCancelOk { .. } | Method::ChannelFlowOk { .. } => {}
            Method::BasicRecover { requeue: false } | Method::BasicRecoverAsync { requeue: false } => {
                Err(refusal!(NotImplemented, "requeue=false"))?;
            }
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                self.return_all(id);
                self.reply_unless(matches!(method, Method::BasicRecoverAsync { .. }), id, Method::BasicRecoverOk);
            }
            Method::ConfirmSelect { no_wait } => {
                self.sessions.channels[id].select_confirms()?;
                self.reply_unless(no_wait, id, Method::ConfirmSelectOk);
            }
            Method::TxSelect => {
                self.sessions.channels[id].select_transactions()?;
                self.reply(id, Method::TxSelectOk);
            }
            Method::TxCommit => self.commit(id)?,
            Method::TxRollback => {
                self.roll_back(id)?;
                self.reply(id, Method::TxRollbackOk);
            }
            Method::ChannelFlow { active: true } => self.reply(id, Method::ChannelFlowOk { active: true }),
            Method::ChannelFlow { active: false } => Err(refusal!(NotImplemented, "active=false"))?,
            Method::AccessRequest { .. } => self.reply(id, Method::AccessRequestOk { ticket: 1 }),
            Method::ChannelOpen => Err(refusal!(ChannelError, "second 'channel.open' seen"))?,
            _ => self.handle_topology_method(id, method)?,
        }
        Ok(())
    }

    /// Answers once all that the connection has done so far is on disk.
    pub(super) fn reply(&mut self, id: ChannelId, method: Method) {
        self.sessions.gate(self.sessions.channels[id].connection, self.store.synced());
        self.sessions.send(id, method);
    }

    pub(super) fn reply_unless(&mut self, no_wait: bool, id: ChannelId, method: Method) {
        if !no_wait {
            self.reply(id, method);
        }
    }

    /// `channel.close`, or the answer to ours.
    pub(super) fn handle_channel_close(&mut self, id: ChannelId, method: Method) -> Result<(), Interrupt> {
        let Channel { connection, number, closing, .. } = self.sessions.channels[id];
        if method != Method::ChannelCloseOk {
            self.release_channel(id);
            self.await_returns(connection)?;
            self.reply(id, Method::ChannelCloseOk);
        }
        // When both sides close at once, the channel lasts until ours has been answered too.
        if closing == (method == Method::ChannelCloseOk) {
            self.forget_channel(id);
            self.sessions.connections[connection].channels.remove(&number);
        }
        Ok(())
    }

    pub(super) fn fail_channel(&mut self, id: ChannelId, error: &Error, (class, method): (u16, u16)) {
        self.release_channel(id);
        let channel = &mut self.sessions.channels[id];
        channel.closing = true;
        // Passive declares that find nothing are how many clients ask whether a queue exists.
        if error.code != ReplyCode::NotFound || class == 60 {
            let (number, remote) = (channel.number, self.sessions.connections[channel.connection].peer.remote);
            self.warn_of_client(format_args!("closing channel {number} of the connection from {remote}: {error}"));
        }
        let text = error.reply_text();
        self.reply(id, Method::ChannelClose { code: error.code as u16, text: text.as_bytes(), class, method });
    }

    /// Its traffic goes on counting toward its virtual host's.
    pub(super) fn forget_channel(&mut self, id: ChannelId) {
        if let Some(channel) = self.sessions.channels.remove(id) {
            self.topology.vhosts[channel.caller.vhost].traffic.add(&channel.traffic);
            self.meter.churn.channel_closed += 1;
        }
    }

    /// Gives up all that the channel holds.
    pub(super) fn release_channel(&mut self, id: ChannelId) {
        self.sessions.flush_confirms(id, self.store.synced());
        self.roll_back(id).ok();
        self.end_reply_consumer(id);
        let channel = &mut self.sessions.channels[id];
        let (connection, charged) = (channel.connection, channel.incoming.abandon());
        self.release_unfinished(connection, charged);
        self.end_consumers_of(&[id]);
        self.return_all(id);
        self.timers.cancel(Timer::ConsumerTimeout(id));
    }
}
