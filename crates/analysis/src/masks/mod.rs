//! `[[mask]]`: a message as a viewer may see it. `docs/masks.md` describes it for users.
//!
//! The result is an ordinary message, so whatever shows, searches or counts messages needs no rules of its own. It is
//! made in two passes: the first replaces the masked fields and gathers their values, and the second replaces every copy
//! of those values.

mod fields;
mod names;
mod parts;
mod values;

use std::sync::Arc;

use bytes::Bytes;
use restante_amqp::Message;

use self::parts::Draft;
pub use self::values::Values;
use crate::body::Decoding;
use crate::field::{Part, Path};
use crate::{Glob, Origin};

/// What stands in place of a masked value.
pub const HIDDEN: &str = "***";

#[derive(Clone, Debug)]
pub struct Mask {
    pub fields: Vec<Path>,
    pub queues: Vec<Glob>,
}

/// The configured masks. Fields that are named like a secret are masked besides.
#[derive(Debug, Default)]
pub struct Masks {
    masks: Vec<Mask>,
    decoding: Arc<Decoding>,
}

/// A message with what is known beside it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// The queue that it was published to. If that is not known, every mask applies.
    pub queue: Option<&'a str>,
    /// The queue where it was found.
    pub taken_from: &'a str,
    pub origin: &'a Origin,
    pub message: &'a Message,
    /// As it was before an edit. Its values are masked in the message too.
    pub original: Option<&'a Message>,
    pub error: &'a str,
}

pub struct Masked {
    pub origin: Origin,
    pub message: Message,
    pub original: Option<Message>,
    /// For the texts that may quote the message.
    pub values: Values,
}

impl Mask {
    /// Reads an entry of `fields`.
    pub fn field(text: &str) -> Result<Path, String> {
        let path: Path = text.parse()?;
        if path.part.is_none() { Err("a mask's filter cannot refer to `$`".into()) } else { Ok(path) }
    }
}

impl Masks {
    pub fn new(masks: Vec<Mask>, decoding: Arc<Decoding>) -> Self {
        Self { masks, decoding }
    }

    /// Whether a configured mask applies to a queue.
    pub fn cover(&self, queue: Option<&str>, taken_from: &str) -> bool {
        self.masks.iter().any(|mask| covers(mask, queue, &[taken_from]))
    }

    /// Whether a cause's text could hold a masked value, as far as can be told without one of its letters.
    pub fn may_be_in(&self, text: &str, queue: Option<&str>, taken_from: &str) -> bool {
        self.cover(queue, taken_from) || names::may_name_a_secret(text.as_bytes())
    }

    pub fn apply(&self, subject: Subject) -> Masked {
        let (drafts, origin, values) = self.first_pass(subject);
        let mut messages = drafts.into_iter().map(|draft| draft.finish(&values));
        let (message, original) = (messages.next().unwrap_or_else(|| subject.message.clone()), messages.next());
        let name = |name: &Bytes| values.hide_in_name(name);
        let origin = Origin { exchange: origin.exchange.as_ref().map(name), routing_key: name(&origin.routing_key) };
        Masked { origin, message, original, values }
    }

    pub fn values(&self, subject: Subject) -> Values {
        self.first_pass(subject).2
    }

    /// For intake. It decodes nothing unless a configured mask applies, or the stored bytes name a secret.
    pub fn values_in_passing(&self, subject: Subject) -> Values {
        let Subject { message, error, .. } = subject;
        let is_worth_it = self.cover(subject.queue, subject.taken_from)
            || [&message.properties, &message.body, error.as_bytes()].into_iter().any(names::may_name_a_secret);
        if is_worth_it { self.values(subject) } else { Values::default() }
    }

    fn first_pass<'a>(&self, subject: Subject<'a>) -> (Vec<Draft<'a>>, Origin, Values) {
        let Subject { queue, taken_from, origin, message, original, error } = subject;
        // A message in a retry queue is still that of the queue where it died first.
        let deaths = ["x-first-death-queue", "x-last-death-queue"].map(|name| message.header(name));
        let deaths = deaths.into_iter().filter_map(|queue| str::from_utf8(queue?.as_text()?).ok());
        let others = Vec::from_iter(deaths.chain([taken_from]));
        let masks = self.masks.iter().filter(|mask| covers(mask, queue, &others));
        let (paths, mut found) = (Vec::from_iter(masks.flat_map(|mask| &mask.fields)), Vec::new());

        let read = |message| Draft::of(message, queue, &paths, &self.decoding, &mut found);
        let drafts = Vec::from_iter([message].into_iter().chain(original).map(read));
        let origin = Origin {
            exchange: origin.exchange.as_ref().map(|name| parts::name(name, Part::Exchange, &paths, &mut found)),
            routing_key: parts::name(&origin.routing_key, Part::RoutingKey, &paths, &mut found),
        };
        names::find_assigned(error, false, &mut found);
        (drafts, origin, Values::of(found))
    }
}

fn covers(mask: &Mask, queue: Option<&str>, others: &[&str]) -> bool {
    let is_covered = |name: &str| mask.queues.iter().any(|glob| glob.matches(name));
    queue.is_none_or(is_covered) || others.iter().any(|name| is_covered(name))
}
