//! A whole message that owns its bytes.

use bytes::Bytes;

use crate::properties::Properties;
use crate::table::{Table, Value};

/// As it is published or delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub exchange: Bytes,
    pub routing_key: Bytes,
    /// The flags and fields of its header frame. They need not be valid.
    pub properties: Bytes,
    pub body: Bytes,
}

impl Message {
    /// Properties that cannot be read count as none, and headers end at their first fault.
    pub fn properties(&self) -> Properties<'_> {
        Properties::trusted(&self.properties)
    }

    pub fn headers(&self) -> Table<'_> {
        self.properties().headers.unwrap_or_default()
    }

    pub fn header(&self, name: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.headers().get(name)
    }
}
