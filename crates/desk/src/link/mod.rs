//! The way to a broker: AMQP connections and its management API, wherever it runs.

mod address;
mod api;
mod content;
mod nodes;
mod product;
mod remote;
mod tls;

use std::sync::Arc;
use std::{fmt, io};

pub use address::{AmqpUrl, ManagementUrl};
pub(crate) use api::RESERVED;
pub use api::{Api, ApiError};
use async_trait::async_trait;
use bytes::Bytes;
pub(crate) use content::Content;
pub(crate) use product::{BUILT_IN_NAME, Product};
use remote::Remote;
use restante_amqp::client::{self, Connection, Io, Options};
pub use tls::{TlsError, TlsFiles};

use crate::backup::Cut;

/// The largest reply of the management API that is read.
pub const REPLY_BYTES: usize = 256 << 20;

#[async_trait]
pub trait Link: Send + Sync {
    /// A new stream that speaks AMQP.
    async fn dial(&self) -> io::Result<Box<dyn Io>>;

    /// One request to the management API. Its URI is a path that starts with `/api/`.
    async fn http(&self, request: http::Request<Bytes>) -> io::Result<http::Response<Bytes>>;

    /// A number that changes whenever the broker's topology does, if the link can tell without asking.
    fn revision(&self) -> Option<u64> {
        None
    }

    /// For messages, so it holds no secret.
    fn describe(&self) -> String;

    /// The same for the management API, if it has an address of its own.
    fn describe_api(&self) -> Option<String> {
        None
    }

    /// Fixes the moment of a backup, if the broker's files are in this process's care.
    async fn cut(&self) -> io::Result<Option<Cut>> {
        Ok(None)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// A link, and the desk's own account at the other end.
#[derive(Clone)]
pub struct Broker {
    link: Arc<dyn Link>,
    account: Arc<Credentials>,
    api_account: Arc<Credentials>,
}

impl Broker {
    pub fn new(link: impl Link + 'static, account: Credentials) -> Self {
        let account = Arc::new(account);
        Self { link: Arc::new(link), api_account: account.clone(), account }
    }

    /// Connects to nothing yet. Without `management`, the API is looked for on the AMQP hosts.
    pub fn remote(amqp: &AmqpUrl, management: Option<&ManagementUrl>, tls: &TlsFiles) -> Result<Self, TlsError> {
        let mut broker = Self::new(Remote::new(amqp, management, tls)?, amqp.credentials.clone());
        if let Some(credentials) = management.and_then(|url| url.credentials.clone()) {
            broker.api_account = Arc::new(credentials);
        }
        Ok(broker)
    }

    /// `name` is what the broker lists the connection as.
    pub async fn connect(&self, vhost: &str, name: &str) -> Result<Connection, client::Error> {
        self.connect_as(&self.account, vhost, name).await
    }

    pub async fn connect_as(
        &self,
        account: &Credentials,
        vhost: &str,
        name: &str,
    ) -> Result<Connection, client::Error> {
        let Credentials { user, password } = account.clone();
        let options = Options { user, password, vhost: vhost.into(), name: name.into() };
        Connection::open(self.link.dial().await?, options).await.map_err(|error| match error {
            // RabbitMQ's own text names neither the user nor the likely cause.
            client::Error::Connection { code: 403, text } => {
                let hint = if account.user == "guest" { ", or it is not on the broker's machine" } else { "" };
                let text = format!("the name or password of user '{}' is wrong{hint} ({text})", account.user);
                client::Error::Connection { code: 403, text }
            }
            error => error,
        })
    }

    /// The name under which the desk publishes.
    pub fn user(&self) -> &str {
        &self.account.user
    }

    /// Whether the desk may publish under another's `user_id`. In doubt it may not.
    pub(crate) async fn may_impersonate(&self) -> bool {
        let user = tokio::time::timeout(std::time::Duration::from_secs(2), self.api().whoami()).await;
        matches!(user, Ok(Ok(user)) if user.name == self.user() && user.tags.iter().any(|tag| tag == "impersonator"))
    }

    pub(crate) fn revision(&self) -> Option<u64> {
        self.link.revision()
    }

    pub fn describe(&self) -> String {
        self.link.describe()
    }

    pub(crate) async fn cut(&self) -> io::Result<Option<Cut>> {
        self.link.cut().await
    }

    pub fn api(&self) -> Api {
        self.api_as(&self.api_account)
    }

    pub(crate) fn api_as(&self, account: &Credentials) -> Api {
        Api::new(self.link.clone(), account.clone())
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} as '{}'", self.describe(), self.user())
    }
}
