//! The URLs of a broker and of its management API.

use std::fmt;
use std::str::FromStr;

use restante_input::address::{self, Address, BadUrl, decode};
use url::{Host, Url};

use super::{Credentials, TlsFiles};

/// Other clients' settings, which come along when a URL is copied. The desk chooses these itself.
const IGNORED_PARAMETERS: [&str; 8] = [
    "blocked_connection_timeout",
    "channel_max",
    "connection_attempts",
    "connection_timeout",
    "frame_max",
    "heartbeat",
    "retry_delay",
    "socket_timeout",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub is_tls: bool,
    /// A name or an address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Node {
    fn of(url: &Url) -> Result<Self, BadUrl> {
        let is_tls = url.scheme().ends_with('s');
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        let host = match url.host() {
            Some(Host::Domain(name)) if is_name(name) => name.to_ascii_lowercase(),
            Some(Host::Ipv4(address)) => address.to_string(),
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => return Err(BadUrl::bad_host()),
        };
        Ok(Self { is_tls, host, port: url.port_or_known_default().unwrap_or(if is_tls { 5671 } else { 5672 }) })
    }

    pub fn is_loopback(&self) -> bool {
        address::is_loopback(&self.host)
    }

    /// `scheme` is the one without TLS.
    pub fn url(&self, scheme: &str) -> String {
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        format!("{scheme}{}://{open}{}{close}:{}", if self.is_tls { "s" } else { "" }, self.host, self.port)
    }
}

/// `amqp[s]://[user:password@]host[:port][,host[:port]]...[/vhost]`, or several of them with commas between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AmqpUrl {
    pub credentials: Credentials,
    pub vhost: String,
    pub(super) nodes: Vec<Node>,
    /// From the parameters `cacertfile`, `certfile` and `keyfile`.
    pub(super) tls: TlsFiles,
}

impl FromStr for AmqpUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let Address { account, urls } = Address::parse(text, ["amqp", "amqps"])?;
        let (url, nodes) = (&urls[0], urls.iter().map(Node::of).collect::<Result<_, _>>()?);
        if url.fragment().is_some() {
            return Err(BadUrl::with_advice("the URL has a # after its host"));
        }
        let vhost = match url.path().get(1..).unwrap_or_default().trim_end_matches('/') {
            "" => "/".into(),
            path => decode(path)?,
        };
        let mut tls = TlsFiles::default();
        for (name, value) in address::parameters(url) {
            let file = match name.as_str() {
                "cacertfile" => &mut tls.ca,
                "certfile" => &mut tls.certificate,
                "keyfile" => &mut tls.key,
                name if IGNORED_PARAMETERS.contains(&name) => continue,
                _ => return Err(BadUrl("after its ?, the URL may set only cacertfile, certfile and keyfile".into())),
            };
            *file = Some(value.into());
        }
        let (user, password) = account.unwrap_or(("guest".into(), "guest".into()));
        Ok(Self { credentials: Credentials { user, password }, vhost, nodes, tls })
    }
}

/// Without the account.
impl fmt::Display for AmqpUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.nodes.iter().map(|node| node.url("amqp")).collect::<Vec<_>>().join(","))
    }
}

/// `http[s]://[user:password@]host[:port][,host[:port]]...[/prefix]`, or several of them with commas between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManagementUrl {
    pub credentials: Option<Credentials>,
    pub(super) nodes: Vec<Node>,
    /// What comes before `/api`: nothing, or a path that starts with a slash.
    pub(super) prefix: String,
}

impl ManagementUrl {
    /// Where RabbitMQ listens unless it is told otherwise, or where CloudAMQP has it listen.
    pub fn beside(amqp: &AmqpUrl) -> Self {
        let beside = |node: &Node| match node.host.trim_end_matches('.').ends_with(".cloudamqp.com") {
            true => Node { is_tls: true, port: 443, ..node.clone() },
            false => Node { port: if node.is_tls { 15671 } else { 15672 }, ..node.clone() },
        };
        let mut nodes: Vec<Node> = amqp.nodes.iter().map(beside).collect();
        nodes.dedup();
        Self { credentials: None, nodes, prefix: String::new() }
    }
}

impl FromStr for ManagementUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let Address { account, urls } = Address::parse(text, ["http", "https"])?;
        let path = urls[0].path().trim_end_matches('/');
        Ok(Self {
            credentials: account.map(|(user, password)| Credentials { user, password }),
            nodes: urls.iter().map(Node::of).collect::<Result<_, _>>()?,
            // One copied from a script ends in `/api`.
            prefix: path.strip_suffix("/api").unwrap_or(path).into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amqp(text: &str) -> AmqpUrl {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_of_the_default_vhost_means_it() {
        for path in ["", "/", "//", "/%2F", "/%2f", "/?heartbeat=30"] {
            assert_eq!(amqp(&format!("amqp://mq{path}")).vhost, "/", "{path}");
        }
        assert_eq!(amqp("amqp://mq/shop/").vhost, "shop");
        assert_eq!(amqp("amqp://mq/%2Fa%20b").vhost, "/a b");
    }

    #[test]
    fn a_password_need_not_be_encoded() {
        for password in ["p@ss", "a/b", "a#b?c", "a:b,c", "100%", "pä ss", "a/b@c"] {
            let url = amqp(&format!("amqp://ann:{password}@mq:5700/shop"));
            assert_eq!((&*url.credentials.password, &*url.vhost), (password, "shop"));
            assert_eq!(url.to_string(), "amqp://mq:5700");
        }
        assert_eq!(
            amqp("amqp://a%40b:p%2F%25@mq").credentials,
            Credentials { user: "a@b".into(), password: "p/%".into() }
        );
    }

    #[test]
    fn a_url_that_is_wrong_or_unclear_is_refused_without_its_password() {
        let urls = [
            "amqp://ann:secret",
            "amqp://ann:secret@mq/a@b",
            "amqp://ann:12/secret@mq",
            "amqp://ann:secret%ff@mq",
            "amqp://ann:secret@",
            "amqp://ann:secret@mq:0",
            "amqp://ann:secret@mq?verify=verify_none",
            "amqp://ann:secret@a,amqp://ann:other@b",
            "http://ann:secret@mq",
            "ann:secret@mq",
        ];
        for url in urls {
            assert!(!url.parse::<AmqpUrl>().unwrap_err().to_string().contains("secret"), "{url}");
        }
        assert!(!format!("{:?}", amqp("amqp://ann:secret@mq")).contains("secret"));
    }

    #[test]
    fn nodes_are_listed_as_hosts_or_as_urls() {
        let url = amqp("AMQPS://ann:pw@A,b:1,[::1]/shop");
        assert_eq!(url.to_string(), "amqps://a:5671,amqps://b:1,amqps://[::1]:5671");
        assert_eq!(amqp("amqps://ann:pw@a/shop, amqps://b:1,amqps://ann:pw@[::1]:5671/shop"), url);
        assert_eq!(ManagementUrl::beside(&url).nodes[2].url("http"), "https://[::1]:15671");
    }

    #[test]
    fn cloudamqp_has_its_api_on_the_port_of_https() {
        for (url, api) in [
            ("amqps://ann:pw@Fox.rmq.CloudAMQP.com/ann", "https://fox.rmq.cloudamqp.com:443"),
            ("amqp://fox.rmq.cloudamqp.com.:5672", "https://fox.rmq.cloudamqp.com.:443"),
            ("amqp://cloudamqp.com.example", "http://cloudamqp.com.example:15672"),
        ] {
            assert_eq!(ManagementUrl::beside(&amqp(url)).nodes[0].url("http"), api);
        }
    }

    #[test]
    fn a_management_url_keeps_only_its_prefix() {
        for (path, prefix) in [("", ""), ("/api/", ""), ("/#/queues", ""), ("/mq/", "/mq"), ("/mq/api", "/mq")] {
            assert_eq!(format!("http://mq:15672{path}").parse::<ManagementUrl>().unwrap().prefix, prefix);
        }
    }
}
