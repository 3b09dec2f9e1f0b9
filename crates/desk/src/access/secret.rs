//! Random secrets, and what is derived from them.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::hmac;

use crate::{Error, Result};

pub fn random_bytes() -> Result<[u8; 32]> {
    let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    Ok(random.map_err(|_| Error::Unavailable("the operating system gave no random bytes".into()))?.expose())
}

/// Like each that [`derive`] returns, it has 43 characters that are safe in a URL and a cookie.
pub fn random() -> Result<String> {
    Ok(BASE64_URL_SAFE_NO_PAD.encode(random_bytes()?))
}

/// It tells nothing about the secret, or about what is derived for another purpose.
pub fn derive(secret: &str, purpose: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, purpose.as_bytes()), secret.as_bytes()))
}
