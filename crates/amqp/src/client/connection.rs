//! A connection, as its users hold it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::BytesMut;
use tokio::sync::watch;
use tokio::time::timeout;

use super::state::{ChannelState, Shared, State};
use super::{Channel, Error, Io, Options, handshake, socket};
use crate::{Message, frame};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// The class, the weight and the body's size.
const HEADER_FIELDS: usize = 12;

/// Closed when its last clone, and its last channel, is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Owner>);

struct Owner(Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.lock().close();
    }
}

impl Connection {
    pub async fn open(mut io: Box<dyn Io>, options: Options) -> Result<Self, Error> {
        let mut input = BytesMut::with_capacity(4096);
        let slow = |_| Error::Lost(format!("the broker did not answer within {} s", HANDSHAKE_TIME.as_secs()));
        let terms =
            timeout(HANDSHAKE_TIME, handshake::perform(&mut io, &mut input, &options)).await.map_err(slow)??;
        let Options { is_read_only, budget, .. } = options;
        let state = Mutex::new(State { budget, ..State::default() });
        let shared = Arc::new(Shared { terms, is_read_only, state, finished: watch::Sender::new(false) });
        socket::spawn(io, input, shared.clone());
        Ok(Self(Arc::new(Owner(shared))))
    }

    pub async fn channel(&self) -> Result<Channel, Error> {
        Channel::open(self.clone(), self.reserve_channel()?).await
    }

    fn reserve_channel(&self) -> Result<u16, Error> {
        let (mut state, most) = (self.shared().lock(), self.shared().terms.channel_max);
        if let Some(error) = state.ended.borrow().clone() {
            return Err(error);
        }
        let id = (1..=most).find(|id| !state.channels.contains_key(id));
        let id = id.ok_or_else(|| Error::Lost(format!("the broker allows a connection only {most} channels")))?;
        state.channels.insert(id, ChannelState::default());
        Ok(id)
    }

    /// Whether the broker allows it no further channel.
    pub fn is_full(&self) -> bool {
        self.shared().lock().channels.len() >= self.shared().terms.channel_max.into()
    }

    pub fn frame_max(&self) -> u32 {
        self.shared().terms.frame_max
    }

    /// Whether the message's properties fit in a frame, as they must to be published.
    pub fn fits(&self, message: &Message) -> bool {
        message.properties.len() <= self.room()
    }

    /// The most bytes that a message's properties may take.
    pub fn room(&self) -> usize {
        (self.frame_max() as usize).saturating_sub(HEADER_FIELDS + frame::OVERHEAD)
    }

    /// What the broker calls itself, such as `RabbitMQ`.
    pub fn product(&self) -> &str {
        &self.shared().terms.product
    }

    pub fn version(&self) -> &str {
        &self.shared().terms.version
    }

    /// Whether the broker is Restante's own.
    pub fn is_built_in(&self) -> bool {
        self.product() == "Restante"
    }

    /// The broker's reason, while it takes no publishes.
    pub fn blocked(&self) -> Option<String> {
        self.shared().lock().blocked.clone()
    }

    pub fn is_closed(&self) -> bool {
        self.shared().lock().ended.borrow().is_some()
    }

    /// Waits until the connection has ended, and says why.
    pub async fn closed(&self) -> Error {
        let mut ended = self.shared().lock().ended.subscribe();
        let error = ended.wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
        error.unwrap_or_else(Error::hung_up)
    }

    /// Sends what is buffered, and waits a few seconds at most for the broker's answer.
    pub async fn close(&self) {
        self.shared().lock().close();
        self.shared().finished.subscribe().wait_for(|&is_finished| is_finished).await.ok();
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.0.0
    }
}
