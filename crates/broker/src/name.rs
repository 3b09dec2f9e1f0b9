//! Names that clients choose, which may be any bytes.

use std::borrow::Borrow;
use std::fmt::{self, Write};
use std::ops::Deref;

use restante_amqp::Value;

#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(Box<[u8]>);

impl Name {
    /// For JSON, which cannot hold other bytes.
    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(self).into_owned()
    }

    /// RabbitMQ drops line breaks from the names of queues and exchanges, so that one read from a file works.
    pub fn without_line_breaks(name: &[u8]) -> Self {
        Self(name.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect())
    }
}

impl<T: AsRef<[u8]> + ?Sized> From<&T> for Name {
    fn from(name: &T) -> Self {
        Self(name.as_ref().into())
    }
}

impl Deref for Name {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Name {
    #[inline]
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        Shown(self).fmt(formatter)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "'{self}'")
    }
}

/// Like `==`, which for empty slices is slow on some processors, because their pointers dangle.
#[inline]
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}

/// A client's bytes as text that is safe in a log or a terminal.
pub struct Shown<'a>(pub &'a [u8]);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for chunk in self.0[..self.0.len().min(255)].utf8_chunks() {
            for character in chunk.valid().chars() {
                if character.is_control() {
                    write!(formatter, "{}", character.escape_default())?;
                } else {
                    formatter.write_char(character)?;
                }
            }
            write!(formatter, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// A field's value, for an error text.
pub struct ShownValue<'a>(pub Value<'a>);

impl fmt::Display for ShownValue<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (self.0, self.0.as_integer(), self.0.as_number()) {
            (Value::Text(text) | Value::Bytes(text), ..) => Shown(text).fmt(formatter),
            (Value::Bool(flag), ..) => flag.fmt(formatter),
            (Value::Timestamp(seconds), ..) => seconds.fmt(formatter),
            (_, Some(integer), _) => integer.fmt(formatter),
            (_, _, Some(number)) => write!(formatter, "{number:?}"),
            (other, ..) => formatter.write_str(other.type_name()),
        }
    }
}

/// A queue or an exchange as RabbitMQ's texts name it: `queue 'jobs' in vhost '/'`.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub kind: &'static str,
    pub name: &'a [u8],
    pub vhost: &'a [u8],
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} '{}' in vhost '{}'", self.kind, Shown(self.name), Shown(self.vhost))
    }
}
