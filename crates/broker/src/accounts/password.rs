//! Passwords, hashed as RabbitMQ hashes them so that users can move between the two.

use md5::{Digest, Md5};
use ring::digest;
use subtle::ConstantTimeEq;

const SALT_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Sha256,
    Sha512,
    Md5,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "rabbit_password_hashing_sha256",
            Self::Sha512 => "rabbit_password_hashing_sha512",
            Self::Md5 => "rabbit_password_hashing_md5",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Sha256, Self::Sha512, Self::Md5].into_iter().find(|algorithm| algorithm.name() == name)
    }

    fn salted_hash(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        let salted = [salt, password].concat();
        match self {
            Self::Sha256 => [salt, digest::digest(&digest::SHA256, &salted).as_ref()].concat(),
            Self::Sha512 => [salt, digest::digest(&digest::SHA512, &salted).as_ref()].concat(),
            Self::Md5 => [salt, &Md5::digest(&salted)].concat(),
        }
    }
}

#[derive(Clone)]
pub struct Password {
    pub algorithm: Algorithm,
    /// The salt and then the digest. Empty for a user who has no password. One of a wrong length matches nothing.
    pub hash: Vec<u8>,
}

impl Password {
    pub fn new(password: &[u8], salt: [u8; SALT_BYTES]) -> Self {
        Self { algorithm: Algorithm::Sha256, hash: Algorithm::Sha256.salted_hash(&salt, password) }
    }

    /// An empty password never matches, as on RabbitMQ.
    pub fn matches(&self, password: &[u8]) -> bool {
        let salt = self.hash.get(..SALT_BYTES).filter(|_| !password.is_empty());
        salt.is_some_and(|salt| self.algorithm.salted_hash(salt, password).ct_eq(&self.hash).into())
    }
}
