//! Scheduled messages that cannot be delivered, and become letters.

use restante_amqp::Message;
use restante_amqp::delay::{self, TARGET_HEADER, Unreadable};
use restante_ledger::{Arrival, CauseKey, Origin};

use crate::intake::Received;
use crate::own::{DEAD_LETTERS, OWN_PREFIX};
use crate::{Desk, Reason};

/// Why a message becomes a letter, and is not delivered.
pub struct Trouble {
    /// The word that the built-in broker has for it, if it has one.
    pub unrouted: &'static str,
    /// The same for messages that fail alike.
    pub text: String,
}

impl Desk {
    /// Returns once they are on disk. A replay publishes each to its exchange again.
    pub(super) async fn keep_as_letters(&self, vhost: &str, troubled: Vec<(Message, Trouble)>) {
        if troubled.is_empty() {
            return;
        }
        let arrival = |(message, Trouble { unrouted, text }): (Message, Trouble)| Arrival {
            cause: CauseKey {
                vhost: vhost.into(),
                queue: None,
                reason: Reason::Unroutable,
                text: text.replace('\0', " "),
                taken_from: DEAD_LETTERS.into(),
                unrouted: Some(unrouted.into()),
            },
            origin: Origin { exchange: Some(message.exchange.clone()), routing_key: message.routing_key.clone() },
            died_at: None,
            error: Some(text.replace('\0', " ")),
            framework: None,
            is_source_verified: !message.exchange.is_empty(),
            is_redelivered: false,
            echo: None,
            message,
        };
        let received = troubled.into_iter().map(arrival).map(|arrival| Received { arrival, retried_already: false });
        self.take(received.collect()).await;
    }

    /// The queue that its `x-delay-target` names, if it has one.
    pub(super) fn target_of<'a>(&self, message: &'a Message) -> Result<Option<&'a str>, Trouble> {
        let Some(queue) = delay::target(message.headers())? else { return Ok(None) };
        let is_allowed = |queue: &&str| {
            let is_named = self.settings().scheduled.targets.iter().any(|glob| glob.matches(queue));
            is_named && (1..=255).contains(&queue.len()) && !queue.starts_with(OWN_PREFIX)
        };
        let text = format!("{TARGET_HEADER} names a queue that is not among the targets in [scheduled]");
        str::from_utf8(queue).ok().filter(is_allowed).map(Some).ok_or(Trouble { unrouted: "target_not_allowed", text })
    }
}

impl From<Unreadable<'_>> for Trouble {
    fn from(Unreadable { header, expected, .. }: Unreadable) -> Self {
        Self { unrouted: "unreadable_delay", text: format!("{header} cannot be read: it must be {expected}") }
    }
}
