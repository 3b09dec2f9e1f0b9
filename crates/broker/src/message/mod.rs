//! A message as it is stored: an envelope that never changes, and a note of what has happened to it since.

mod envelope;
mod headers;
mod note;
mod stored;

pub use envelope::{Envelope, Flags};
pub use headers::DeathHeaders;
pub use note::{Note, Reason, Unrouted, Withheld};
use restante_amqp::{Array, Properties, Table, Value};
use restante_store::Entry;
pub use stored::MESSAGE_CHECK;

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub envelope: Envelope<'a>,
    pub note: Note<'a>,
}

impl<'a> Message<'a> {
    #[inline(always)]
    pub fn of(entry: Entry<'a>) -> Self {
        Self { envelope: Envelope::read(entry.payload, entry.weight as usize), note: Note::read(entry.note) }
    }

    /// The exchange that it last came by, and its routing key there.
    #[inline]
    pub fn route(&self) -> (&'a [u8], &'a [u8]) {
        match self.note.history() {
            None => (self.envelope.exchange, self.envelope.key),
            Some(history) => (history.exchange, history.key.unwrap_or(self.envelope.key)),
        }
    }

    /// Calls `each` with every key that routes it. A dead-letter routing key stands in for all that it was published with.
    #[inline]
    pub fn for_each_key(&self, mut each: impl FnMut(&'a [u8])) {
        let replaced = self.note.history().and_then(|history| history.key);
        each(replaced.unwrap_or(self.envelope.key));
        if self.envelope.flags.has(Flags::COPIES) && replaced.is_none() {
            self.cc().iter().chain(self.envelope.bcc.iter()).filter_map(Value::as_text).for_each(each);
        }
    }

    fn cc(&self) -> Array<'a> {
        match self.envelope.flags.has(Flags::COPIES).then(|| self.published_headers().get("CC")) {
            Some(Some(Value::Array(keys))) => keys,
            _ => Array::default(),
        }
    }

    pub fn message_id(&self) -> Option<&'a [u8]> {
        Properties::trusted(self.envelope.properties).message_id
    }

    pub fn published_headers(&self) -> Table<'a> {
        Properties::trusted(self.envelope.properties).headers.unwrap_or_default()
    }
}

/// The value of an `expiration` that has only digits.
#[inline]
pub fn expiration_ms(digits: &[u8]) -> Option<u64> {
    let push = |number: u64, &digit| number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into());
    digits.iter().try_fold(0, push)
}
