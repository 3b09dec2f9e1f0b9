//! The link to a broker in another process.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use restante_amqp::client::Io;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::address::Node;
use super::nodes::{Nodes, OnTrial};
use super::{AmqpUrl, Link, ManagementUrl, REPLY_BYTES, TlsError, TlsFiles, tls};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// RabbitMQ builds a whole listing before it sends the first byte.
const SILENCE: Duration = Duration::from_secs(30);
/// RabbitMQ closes an idle HTTP connection after 5 s.
const IDLE_TIME: Duration = Duration::from_secs(4);

pub struct Remote {
    description: String,
    amqp: Arc<Nodes>,
    tls: TlsConnector,
    management: Arc<Nodes>,
    is_guessed: bool,
    prefix: String,
    http: reqwest::Client,
}

impl Remote {
    pub fn new(amqp: &AmqpUrl, management: Option<&ManagementUrl>, files: &TlsFiles) -> Result<Self, TlsError> {
        let is_guessed = management.is_none();
        let management = management.cloned().unwrap_or_else(|| ManagementUrl::beside(amqp));
        let is_used = amqp.nodes.iter().chain(&management.nodes).any(|node| node.is_tls);
        let config = files.or(&amqp.tls).load(is_used)?;
        let mut http = reqwest::Client::builder()
            .tls_backend_preconfigured(config.clone())
            .user_agent(concat!("restante/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIME)
            .read_timeout(SILENCE)
            .pool_idle_timeout(IDLE_TIME);
        if management.nodes.iter().any(Node::is_loopback) {
            http = http.no_proxy();
        }
        Ok(Self {
            description: amqp.to_string(),
            amqp: Nodes::new(amqp.nodes.clone()),
            tls: Arc::new(config).into(),
            management: Nodes::new(management.nodes),
            is_guessed,
            prefix: management.prefix,
            http: http.build().map_err(|error| TlsError(format!("cannot set up HTTP: {}", root_cause(&error))))?,
        })
    }

    async fn dial_node(&self, node: &Node) -> io::Result<Box<dyn Io>> {
        let stream = TcpStream::connect((node.host.as_str(), node.port)).await?;
        stream.set_nodelay(true)?;
        if !node.is_tls {
            return Ok(Box::new(stream));
        }
        let name = ServerName::try_from(node.host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(self.tls.connect(name, stream).await?))
    }

    fn api_base(&self, node: &Node) -> String {
        format!("{}{}", node.url("http"), self.prefix)
    }

    /// `None` if the reply is too large.
    async fn ask(&self, base: &str, request: &http::Request<Bytes>) -> reqwest::Result<Option<http::Response<Bytes>>> {
        let sent = self.http.request(request.method().clone(), format!("{base}{}", request.uri()));
        let mut reply = sent.headers(request.headers().clone()).body(request.body().clone()).send().await?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await? {
            if body.len() + chunk.len() > REPLY_BYTES {
                return Ok(None);
            }
            body.extend_from_slice(&chunk);
        }
        let mut response = http::Response::new(body.into());
        *response.status_mut() = reply.status();
        Ok(Some(response))
    }
}

#[async_trait]
impl Link for Remote {
    async fn dial(&self) -> io::Result<Box<dyn Io>> {
        let mut failures = Vec::new();
        for (index, node) in self.amqp.in_turn() {
            let why = match timeout(CONNECT_TIME, self.dial_node(node)).await {
                Ok(Ok(stream)) => return Ok(Box::new(OnTrial::new(stream, &self.amqp, index))),
                Ok(Err(error)) => root_cause(&error),
                Err(_) => format!("no answer within {} s", CONNECT_TIME.as_secs()),
            };
            self.amqp.pass_over(index);
            failures.push(format!("{}: {why}", node.url("amqp")));
        }
        Err(io::Error::other(format!("cannot connect to {}", failures.join("; "))))
    }

    async fn http(&self, request: http::Request<Bytes>) -> io::Result<http::Response<Bytes>> {
        let mut failures = Vec::new();
        for (index, node) in self.management.in_turn() {
            let base = self.api_base(node);
            let mut trial = OnTrial::new((), &self.management, index);
            let (why, was_sent) = match self.ask(&base, &request).await {
                // So says a proxy before a node that is down.
                Ok(Some(reply)) if matches!(reply.status().as_u16(), 502..=504) => (reply.status().to_string(), true),
                Ok(reply) => {
                    trial.answered();
                    let too_large = || io::Error::other(format!("{base} sent more than {} MiB", REPLY_BYTES >> 20));
                    return reply.ok_or_else(too_large);
                }
                Err(error) => (root_cause(&error), !error.is_connect()),
            };
            failures.push(format!("{base}: {why}"));
            if was_sent && !request.method().is_idempotent() {
                break;
            }
        }
        if self.is_guessed {
            failures.push("a hosted broker often has it at https://HOST, on port 443".into());
        }
        Err(io::Error::other(failures.join("; ")))
    }

    fn describe(&self) -> String {
        self.description.clone()
    }

    fn describe_api(&self) -> Option<String> {
        self.management.in_turn().next().map(|(_, node)| self.api_base(node))
    }
}

/// The layers above it say only that a request failed.
fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    // An `io::Error` skips the error that it wraps when it is asked for its source.
    while let Some(inner) = error.downcast_ref::<io::Error>().and_then(|io| Some(io.get_ref()? as _)).or(error.source())
    {
        error = inner;
    }
    error.downcast_ref().map_or_else(|| error.to_string(), tls::explain)
}
