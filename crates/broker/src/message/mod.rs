//! A message as it is stored: an envelope that never changes, and a note of what has happened to it since.

mod envelope;
mod headers;
mod note;

pub use envelope::{Envelope, Flags};
pub use note::{Note, Reason, Unrouted, Withheld};
use restante_amqp::{Array, Properties, Table, Value};
use restante_store::Entry;

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub envelope: Envelope<'a>,
    pub note: Note<'a>,
}

impl<'a> Message<'a> {
    #[inline]
    pub fn of(entry: Entry<'a>) -> Self {
        Self { envelope: Envelope::read(entry.payload, entry.weight as usize), note: Note::read(entry.note) }
    }

    /// The exchange that it last came by.
    #[inline]
    pub fn exchange(&self) -> &'a [u8] {
        self.note.history.map_or(self.envelope.exchange, |history| history.exchange)
    }

    #[inline]
    pub fn routing_key(&self) -> &'a [u8] {
        self.replaced_key().unwrap_or(self.envelope.key)
    }

    /// The dead-letter routing key that stands in for all the keys it was published with.
    #[inline]
    fn replaced_key(&self) -> Option<&'a [u8]> {
        self.note.history.and_then(|history| history.key)
    }

    /// Every key that routes it.
    #[inline]
    pub fn routing_keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let copies = self.envelope.flags.has(Flags::COPIES) && self.replaced_key().is_none();
        let (cc, bcc) = if copies { (self.cc(), self.envelope.bcc) } else { Default::default() };
        std::iter::once(self.routing_key()).chain(cc.iter().chain(bcc.iter()).filter_map(Value::as_text))
    }

    fn cc(&self) -> Array<'a> {
        match self.envelope.flags.has(Flags::COPIES).then(|| self.published_headers().get("CC")) {
            Some(Some(Value::Array(keys))) => keys,
            _ => Array::default(),
        }
    }

    pub fn published_headers(&self) -> Table<'a> {
        Properties::trusted(self.envelope.properties).headers.unwrap_or_default()
    }
}
