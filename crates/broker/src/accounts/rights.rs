//! Who is asking, and whether they may.

use std::rc::Rc;

use crate::error::{Error, refusal};
use crate::name::{Name, Resource};
use crate::pattern::Pattern;
use crate::session::ConnectionId;
use crate::topology::VhostId;

/// The name under which permissions know the default exchange.
const DEFAULT_EXCHANGE: &[u8] = b"amq.default";

#[derive(Clone, Copy)]
pub enum Access {
    Configure,
    Write,
    Read,
}

impl Access {
    pub const ALL: [Self; 3] = [Self::Configure, Self::Write, Self::Read];
}

/// One pattern for each kind of [`Access`].
pub struct Rights([Pattern; 3]);

impl Rights {
    pub fn everything() -> Self {
        Self(std::array::from_fn(|_| Pattern::everything()))
    }

    pub fn nothing() -> Self {
        Self::new("", "", "").expect("the empty pattern is valid")
    }

    /// An empty pattern allows nothing.
    pub fn new(configure: &str, write: &str, read: &str) -> Result<Self, Error> {
        let compile = |source: &str| Pattern::new(source, if source.is_empty() { "^$" } else { source });
        Ok(Self([compile(configure)?, compile(write)?, compile(read)?]))
    }

    pub fn source(&self, access: Access) -> &str {
        &self.0[access as usize].source
    }
}

/// A user in a virtual host, over AMQP or HTTP.
#[derive(Clone)]
pub struct Caller {
    pub(crate) user: Name,
    pub(crate) vhost: VhostId,
    pub(crate) vhost_name: Name,
    pub(crate) rights: Rc<Rights>,
    pub(crate) may_impersonate: bool,
    /// Owns the exclusive queues that this caller declares.
    pub(crate) connection: Option<ConnectionId>,
}

impl Caller {
    /// The broker itself.
    pub(crate) fn unrestricted(vhost: VhostId, vhost_name: Name) -> Self {
        let rights = Rights::everything().into();
        Self { user: Name::default(), vhost, vhost_name, rights, may_impersonate: true, connection: None }
    }

    pub(crate) fn queue<'a>(&'a self, name: &'a [u8]) -> Resource<'a> {
        Resource { kind: "queue", name, vhost: &self.vhost_name }
    }

    pub(crate) fn exchange<'a>(&'a self, name: &'a [u8]) -> Resource<'a> {
        Resource { kind: "exchange", name, vhost: &self.vhost_name }
    }

    #[inline]
    pub(crate) fn may(&self, access: Access, mut resource: Resource) -> Result<(), Error> {
        if resource.name.is_empty() && resource.kind == "exchange" {
            resource.name = DEFAULT_EXCHANGE;
        }
        if self.rights.0[access as usize].matches(resource.name) {
            return Ok(());
        }
        let access = ["configure", "write", "read"][access as usize];
        Err(refusal!(AccessRefused, "{access} access to {resource} refused for user '{}'", self.user))
    }
}
