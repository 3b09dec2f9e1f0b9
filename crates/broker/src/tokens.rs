//! Bytes that cannot be guessed, and that one seed repeats.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;

use crate::name::Name;

pub struct Tokens {
    key: hmac::Key,
    counter: u64,
}

impl Tokens {
    pub fn new(seed: &[u8; 32]) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, seed), counter: 0 }
    }

    /// At most 32 bytes.
    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        self.counter += 1;
        let tag = hmac::sign(&self.key, &self.counter.to_le_bytes());
        std::array::from_fn(|index| tag.as_ref()[index])
    }

    pub fn name(&mut self, prefix: &str) -> Name {
        Name::from(&format!("{prefix}{}", URL_SAFE_NO_PAD.encode(self.bytes::<16>())))
    }
}
