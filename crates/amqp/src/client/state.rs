//! What a connection's handles share with the task that serves its socket.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use tokio::sync::{oneshot, watch};

use super::confirms::Unconfirmed;
use super::consumer::Inbox;
use super::handshake::Terms;
use super::input::Incoming;
use super::{Budget, Delivery, Error, QueueCounts};
use crate::Method;

/// With no budget, reading rests while deliveries of this size are untaken.
const UNTAKEN_BYTES: usize = 32 << 20;
/// A reply may lie behind deliveries that its caller will take only once it has the reply.
const UNTAKEN_BYTES_BEFORE_A_REPLY: usize = 256 << 20;
const REPLY_SUCCESS: u16 = 200;

pub struct Shared {
    pub terms: Terms,
    pub is_read_only: bool,
    pub state: Mutex<State>,
    /// Whether the socket is closed.
    pub finished: watch::Sender<bool>,
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct State {
    pub output: Output,
    pub channels: BTreeMap<u16, ChannelState>,
    pub blocked: Option<String>,
    /// Why nothing more can be asked. The closing handshake may still be under way.
    pub ended: watch::Sender<Option<Error>>,
    /// Set while reading rests.
    pub reader: Option<Waker>,
    pub budget: Option<Arc<Budget>>,
}

/// Frames that wait for the socket.
#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    /// The socket is to be closed after them.
    pub is_last: bool,
    pub writer: Option<Waker>,
}

impl Output {
    pub fn send(&mut self, channel: u16, method: Method) {
        method.write(&mut self.bytes, channel);
        wake(&mut self.writer);
    }

    pub fn hang_up(&mut self) {
        self.is_last = true;
        wake(&mut self.writer);
    }
}

pub enum Reply {
    Done,
    Counts(QueueCounts),
    Got(Delivery),
}

#[derive(Default)]
pub struct ChannelState {
    pub ended: Option<Error>,
    /// Those who wait for a reply. A channel answers in order.
    pub calls: VecDeque<oneshot::Sender<Result<Reply, Error>>>,
    pub inboxes: Vec<Inbox>,
    pub consumers_made: u64,
    pub last_tag: u64,
    pub unconfirmed: Unconfirmed,
    pub incoming: Option<Incoming>,
    /// From our `channel.close` until its answer, which drops the sender.
    pub closing: Option<watch::Sender<()>>,
    pub is_dropped: bool,
}

impl ChannelState {
    /// Fails all who wait. Untaken deliveries are dropped, because the broker takes them back.
    pub fn end(&mut self, error: &Error) {
        let error = self.ended.get_or_insert_with(|| error.clone());
        for call in self.calls.drain(..) {
            call.send(Err(error.clone())).ok();
        }
        self.inboxes.drain(..).for_each(|mut inbox| wake(&mut inbox.waker));
        self.unconfirmed.fail(error);
        self.incoming = None;
    }
}

impl State {
    /// A channel that is open.
    pub fn channel(&mut self, id: u16) -> Result<(&mut ChannelState, &mut Output), Error> {
        let channel = self.channels.get_mut(&id).expect("a channel is kept until its last handle is dropped");
        match &channel.ended {
            Some(error) => Err(error.clone()),
            None => Ok((channel, &mut self.output)),
        }
    }

    pub fn close_channel(&mut self, id: u16, why: &Error) {
        if let Ok((channel, output)) = self.channel(id) {
            output.send(id, Method::ChannelClose { code: REPLY_SUCCESS, text: b"", class: 0, method: 0 });
            channel.end(why);
            channel.closing = Some(watch::Sender::new(()));
            wake(&mut self.reader);
        }
    }

    /// Frees a channel's number once neither side can use it.
    pub fn release_channel(&mut self, id: u16) {
        if self.channels.get(&id).is_some_and(|channel| channel.is_dropped && channel.closing.is_none()) {
            self.channels.remove(&id);
        }
    }

    pub fn close(&mut self) {
        if self.ended.borrow().is_none() {
            self.output.send(0, Method::ConnectionClose { code: REPLY_SUCCESS, text: b"", class: 0, method: 0 });
            self.end(Error::Lost("the connection was closed".into()));
        }
    }

    /// The first cause is kept.
    pub fn end(&mut self, error: Error) {
        if self.ended.borrow().is_some() {
            return;
        }
        for channel in self.channels.values_mut() {
            channel.end(&error);
            channel.closing = None;
        }
        self.ended.send_replace(Some(error));
        wake(&mut self.reader);
    }

    pub fn has_room(&self) -> bool {
        let untaken: usize = self.channels.values().flat_map(|channel| &channel.inboxes).map(Inbox::bytes).sum();
        let is_awaited = || self.channels.values().any(|channel| !channel.calls.is_empty());
        self.budget.is_some() || untaken < UNTAKEN_BYTES || (untaken < UNTAKEN_BYTES_BEFORE_A_REPLY && is_awaited())
    }
}

pub fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}
