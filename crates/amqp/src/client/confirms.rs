//! Publishing, and what became of each publish.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::{Channel, Error, short};
use crate::{Message, Method, frame};

/// A return has no sequence number, so it is matched to its publish by this header.
pub const ID_HEADER: &str = "x-restante-id";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Confirmed,
    /// No queue is bound for it.
    Returned,
    /// A queue refused it, because it is full or has failed.
    Nacked,
}

/// It has no time-out: a blocked broker may confirm much later, and only the caller knows how long to wait.
#[must_use = "a publish may fail"]
pub struct Confirmation(oneshot::Receiver<Result<Outcome, Error>>);

impl Future for Confirmation {
    type Output = Result<Outcome, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|outcome| outcome.unwrap_or_else(|_| Err(Error::hung_up())))
    }
}

#[derive(Default)]
pub struct Unconfirmed {
    is_selected: bool,
    last_sequence: u64,
    publishes: BTreeMap<u64, Publish>,
}

struct Publish {
    message: Message,
    is_returned: bool,
    outcome: oneshot::Sender<Result<Outcome, Error>>,
}

impl Unconfirmed {
    pub fn settle(&mut self, sequence: u64, multiple: bool, outcome: Outcome) {
        let first = if multiple { 0 } else { sequence };
        let last = if multiple && sequence == 0 { u64::MAX } else { sequence };
        for (_, publish) in self.publishes.extract_if(first..=last, |_, _| true) {
            publish.outcome.send(Ok(if publish.is_returned { Outcome::Returned } else { outcome })).ok();
        }
    }

    /// A return comes before its confirm.
    pub fn mark_returned(&mut self, returned: &Message) {
        let id = returned.header(ID_HEADER);
        let is_same = |sent: &Message| {
            let is_alike = sent.exchange == returned.exchange && sent.routing_key == returned.routing_key;
            is_alike && sent.header(ID_HEADER) == id && (id.is_some() || sent.body == returned.body)
        };
        let found = self.publishes.values_mut().find(|publish| !publish.is_returned && is_same(&publish.message));
        if let Some(publish) = found {
            publish.is_returned = true;
        }
    }

    pub fn fail(&mut self, error: &Error) {
        for publish in std::mem::take(&mut self.publishes).into_values() {
            publish.outcome.send(Err(error.clone())).ok();
        }
    }
}

impl Channel {
    /// Asks for confirms. The first publish does so too, without waiting for the answer.
    pub async fn confirm(&self) -> Result<(), Error> {
        if self.lock().channel(self.id())?.0.unconfirmed.is_selected {
            return Ok(());
        }
        self.call(Method::ConfirmSelect { no_wait: false }).await?;
        self.lock().channel(self.id())?.0.unconfirmed.is_selected = true;
        Ok(())
    }

    /// Buffers a mandatory publish. The caller bounds memory, by how many it leaves unconfirmed.
    pub fn publish(&self, message: &Message) -> Confirmation {
        self.try_publish(message).unwrap_or_else(|error| {
            let (outcome, confirmation) = oneshot::channel();
            outcome.send(Err(error)).ok();
            Confirmation(confirmation)
        })
    }

    fn try_publish(&self, message: &Message) -> Result<Confirmation, Error> {
        if self.connection().shared().is_read_only {
            return Err(Error::read_only());
        }
        let (exchange, key) = (short(&message.exchange)?, short(&message.routing_key)?);
        let (id, frame_max) = (self.id(), self.connection().frame_max());
        if !self.connection().fits(message) {
            return Err(Error::unsendable(format!(
                "the message's properties and headers take {} bytes, too many for the broker's frame_max of {frame_max}",
                message.properties.len()
            )));
        }
        let mut state = self.lock();
        let (channel, output) = state.channel(id)?;
        let unconfirmed = &mut channel.unconfirmed;
        if !std::mem::replace(&mut unconfirmed.is_selected, true) {
            output.send(id, Method::ConfirmSelect { no_wait: true });
        }
        output.send(id, Method::BasicPublish { exchange, key, mandatory: true, immediate: false });
        let properties = |out: &mut Vec<u8>| out.extend_from_slice(&message.properties);
        frame::write_content(&mut output.bytes, id, frame_max, properties, &message.body);

        let (outcome, confirmation) = oneshot::channel();
        unconfirmed.last_sequence += 1;
        let publish = Publish { message: message.clone(), is_returned: false, outcome };
        unconfirmed.publishes.insert(unconfirmed.last_sequence, publish);
        Ok(Confirmation(confirmation))
    }
}
