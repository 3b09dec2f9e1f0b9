//! Whether an entry from the disk is a message. The store asks before it lets one in, so that no later step has to.

use restante_amqp::Properties;
use restante_store::EntryCheck;

use super::{Envelope, Flags, Note, expiration_ms};

/// What a start applies, and so what a verification or a repair of the broker's store must.
pub const MESSAGE_CHECK: EntryCheck = EntryCheck { payload: is_envelope, note: |note| Note::check(note).is_ok() };

fn is_envelope(payload: &[u8], body_bytes: u32) -> bool {
    let Ok(envelope) = Envelope::try_read(payload, body_bytes as usize) else { return false };
    let expiration = envelope.flags.has(Flags::TERMS).then(|| Properties::trusted(envelope.properties).expiration);
    expiration.flatten().is_none_or(|digits| expiration_ms(digits).is_some())
}
