//! Scheduled messages that cannot be delivered, and become letters.

use restante_amqp::Message;
use restante_amqp::delay::{self, TARGET_HEADER, Unreadable};
use restante_analysis::own::{DEAD_LETTERS, OWN_PREFIX};
use restante_ledger::{Arrival, CauseKey, Origin};

use super::Received;
use crate::{Reason, Settings};

/// Why a message is not delivered.
pub struct Undeliverable {
    /// The word that the built-in broker has for it, if it has one.
    pub unrouted: &'static str,
    /// The same for messages that fail alike.
    pub text: String,
}

impl Undeliverable {
    /// A replay publishes it to its exchange again, or to the one `queue` that has not had it.
    pub fn letter(self, vhost: &str, queue: Option<&str>, message: Message) -> Received {
        let text = self.text.replace('\0', " ");
        let cause = CauseKey {
            vhost: vhost.into(),
            queue: queue.map(Into::into),
            reason: Reason::Unroutable,
            text: text.clone(),
            signature: String::new(),
            taken_from: DEAD_LETTERS.into(),
            unrouted: Some(self.unrouted.into()),
        };
        let origin = Origin { exchange: Some(message.exchange.clone()), routing_key: message.routing_key.clone() };
        let is_source_verified = !message.exchange.is_empty();
        let arrival = Arrival { error: Some(text), is_source_verified, ..Arrival::new(message, cause, origin) };
        Received { arrival, retried_already: false }
    }
}

impl From<Unreadable<'_>> for Undeliverable {
    fn from(Unreadable { header, expected, .. }: Unreadable) -> Self {
        Self { unrouted: "unreadable_delay", text: format!("{header} cannot be read: it must be {expected}") }
    }
}

/// The queue that its `x-delay-target` names, if it has one.
pub fn target_of<'a>(settings: &Settings, message: &'a Message) -> Result<Option<&'a str>, Undeliverable> {
    let Some(queue) = delay::target(message.headers())? else { return Ok(None) };
    let is_allowed = |queue: &&str| {
        let is_named = settings.scheduled.targets.iter().any(|glob| glob.matches(queue));
        is_named && (1..=255).contains(&queue.len()) && !queue.starts_with(OWN_PREFIX)
    };
    str::from_utf8(queue).ok().filter(is_allowed).map(Some).ok_or_else(|| Undeliverable {
        unrouted: "target_not_allowed",
        text: format!("{TARGET_HEADER} names a queue that is not among the targets in [scheduled]"),
    })
}
