//! The URLs of a broker and of its management API, as people really write them.
//!
//! They are read by hand because they may list several hosts, and passwords are seldom percent-encoded.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use restante_input::account::{self, Account};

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
const ENCODE: &str = "write @ as %40, / as %2F, : as %3A, ? as %3F, # as %23 and % as %25 in a user, password or vhost";

/// It never quotes the URL, any part of which may be a misplaced password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadUrl(String);

fn unclear(what: &str) -> BadUrl {
    BadUrl(format!("{what}; {ENCODE}"))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub is_tls: bool,
    /// A name or an address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Node {
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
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
        let parts = Parts::read_list(text, "amqp", [5672, 5671])?;
        if parts.path.contains('#') || parts.query.contains('#') {
            return Err(unclear("the URL has a # after its host"));
        }
        let vhost = match parts.path.trim_end_matches('/') {
            "" => "/".into(),
            path => decode(path)?,
        };
        let mut tls = TlsFiles::default();
        for parameter in parts.query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let file = match name {
                "cacertfile" => &mut tls.ca,
                "certfile" => &mut tls.certificate,
                "keyfile" => &mut tls.key,
                _ if IGNORED_PARAMETERS.contains(&name) => continue,
                _ => return Err(BadUrl("after its ?, the URL may set only cacertfile, certfile and keyfile".into())),
            };
            *file = Some(decode(value)?.into());
        }
        let guest = || Credentials { user: "guest".into(), password: "guest".into() };
        Ok(Self { credentials: parts.credentials.unwrap_or_else(guest), vhost, nodes: parts.nodes, tls })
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
    /// Where RabbitMQ listens unless it is told otherwise.
    pub fn beside(amqp: &AmqpUrl) -> Self {
        let beside = |node: &Node| Node { port: if node.is_tls { 15671 } else { 15672 }, ..node.clone() };
        let mut nodes: Vec<Node> = amqp.nodes.iter().map(beside).collect();
        nodes.dedup();
        Self { credentials: None, nodes, prefix: String::new() }
    }
}

impl FromStr for ManagementUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let Parts { credentials, nodes, path, .. } = Parts::read_list(text, "http", [80, 443])?;
        // One copied from a browser ends in `#/queues`, and one from a script in `/api`.
        let path = format!("/{}", path.split('#').next().unwrap_or_default());
        let path = path.trim_end_matches('/');
        Ok(Self { credentials, nodes, prefix: path.strip_suffix("/api").unwrap_or(path).into() })
    }
}

struct Parts<'a> {
    credentials: Option<Credentials>,
    nodes: Vec<Node>,
    /// Without its first slash.
    path: &'a str,
    query: &'a str,
}

impl<'a> Parts<'a> {
    /// `ports` are the defaults without TLS and with it.
    fn read_list(text: &'a str, scheme: &str, ports: [u16; 2]) -> Result<Self, BadUrl> {
        let (first, mut rest) = split_list(text, scheme);
        let mut all = Self::read(first, scheme, ports)?;
        while let Some(text) = rest {
            let next;
            (next, rest) = split_list(text, scheme);
            let next = Self::read(next, scheme, ports)?;
            let differ = |a: &str, b: &str| !a.is_empty() && !b.is_empty() && a != b;
            let accounts_differ = all.credentials.as_ref().zip(next.credentials.as_ref()).is_some_and(|(a, b)| a != b);
            if accounts_differ || differ(all.path, next.path) || differ(all.query, next.query) {
                return Err(BadUrl(
                    "the URLs name nodes of one cluster, so only their hosts and ports may differ".into(),
                ));
            }
            all.credentials = all.credentials.or(next.credentials);
            (all.path, all.query) = (all.path.max(next.path), all.query.max(next.query));
            all.nodes.extend(next.nodes);
        }
        Ok(all)
    }

    fn read(url: &'a str, scheme: &str, ports: [u16; 2]) -> Result<Self, BadUrl> {
        let wrong_scheme = || BadUrl(format!("the URL must begin with {scheme}:// or {scheme}s://"));
        let (is_tls, rest) = strip_scheme(url.trim(), scheme).ok_or_else(wrong_scheme)?;
        let (account, rest) = account::split(rest)
            .map_err(|_| unclear("it is not clear where the URL's password ends and its host begins"))?;
        let credentials = account.map(read_account).transpose()?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let nodes = hosts.split(',').map(|host| read_node(host.trim(), is_tls, ports[usize::from(is_tls)]));
        Ok(Self { credentials, nodes: nodes.collect::<Result<_, _>>()?, path, query })
    }
}

/// The first URL, and the others. A comma that no scheme follows is in a password, or between hosts.
fn split_list<'a>(text: &'a str, scheme: &str) -> (&'a str, Option<&'a str>) {
    let mut cuts = text.match_indices(',').map(|(at, _)| (&text[..at], text[at + 1..].trim_start()));
    cuts.find(|(_, rest)| strip_scheme(rest, scheme).is_some())
        .map_or((text, None), |(first, rest)| (first, Some(rest)))
}

/// Whether it is the scheme with TLS, and what follows it.
fn strip_scheme<'a>(url: &'a str, scheme: &str) -> Option<(bool, &'a str)> {
    let (found, rest) = url.split_once("://")?;
    match found.to_ascii_lowercase().strip_prefix(scheme)? {
        "" => Some((false, rest)),
        "s" => Some((true, rest)),
        _ => None,
    }
}

fn read_account((user, password): Account) -> Result<Credentials, BadUrl> {
    Ok(Credentials { user: decode(user)?, password: decode(password)? })
}

fn read_node(text: &str, is_tls: bool, default_port: u16) -> Result<Node, BadUrl> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok().filter(|&port| port != 0)),
        _ => (text, Some(default_port)),
    };
    let port =
        port.ok_or_else(|| unclear("the URL's port is not a number from 1 to 65535, or its @host is missing"))?;
    let is_name = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')?.parse::<Ipv6Addr>().ok());
    match address {
        Some(address) => Ok(Node { is_tls, host: address.to_string(), port }),
        None if is_name => Ok(Node { is_tls, host: host.to_ascii_lowercase(), port }),
        None => Err(BadUrl("the URL's host must be a name, an IPv4 address, or an IPv6 address in [brackets]".into())),
    }
}

fn decode(text: &str) -> Result<String, BadUrl> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| unclear("a % in the URL does not begin the code of a character"))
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
    fn a_management_url_keeps_only_its_prefix() {
        for (path, prefix) in [("", ""), ("/api/", ""), ("/#/queues", ""), ("/mq/", "/mq"), ("/mq/api", "/mq")] {
            assert_eq!(format!("http://mq:15672{path}").parse::<ManagementUrl>().unwrap().prefix, prefix);
        }
    }
}
