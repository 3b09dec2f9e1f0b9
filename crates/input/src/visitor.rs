//! Where an HTTP request comes from. The pages, the desk's API and the management API all go by this.

use std::net::IpAddr;

use http::request::Parts;
use http::uri::Authority;
use http::{HeaderName, Version, header};

use crate::address::is_loopback;

/// The listener adds it to each request as an extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visitor {
    /// On this machine, and calling it by a loopback address. Only then may `guest` sign in.
    Local,
    /// With no proxy between, but on another machine, or calling this one by another name.
    Direct,
    /// Behind a proxy, and so anywhere.
    Proxied,
}

impl Visitor {
    /// `peer` has connected to `port` of this machine.
    pub fn classify(request: &Parts, peer: IpAddr, port: u16) -> Self {
        let named = request.headers.get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok());
        let mut other_names = named
            .chain(request.uri.authority().cloned().map(Some))
            .filter(|host| !host.as_ref().is_some_and(|host| is_loopback(host.host())))
            .peekable();
        // Unless it is told otherwise, nginx adds no header of its own and rewrites `Host`. Only this gives it away.
        let is_plain_nginx = request.version == Version::HTTP_10
            && request.headers.get(header::CONNECTION).is_some_and(|value| value == "close");
        if is_plain_nginx || request.headers.keys().any(is_added_by_proxies) {
            Self::Proxied
        } else if !peer.to_canonical().is_loopback() {
            Self::Direct
        } else if other_names.peek().is_none() {
            Self::Local
        } else if other_names.all(|host| host.is_some_and(|host| host.port_u16() == Some(port))) {
            Self::Direct
        } else {
            // The client called another port, so something on this machine has passed the request on.
            Self::Proxied
        }
    }

    /// A request that no listener has classified gets the least trust.
    pub fn of(request: &Parts) -> Self {
        request.extensions.get().copied().unwrap_or(Self::Proxied)
    }

    pub fn is_local(self) -> bool {
        self == Self::Local
    }
}

/// Such as `Forwarded`, `X-Forwarded-Proto`, `X-Real-IP` and `CF-Connecting-IP`.
fn is_added_by_proxies(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "via" | "cdn-loop")
        || name.contains("forwarded")
        || name.ends_with("-ip")
        || name.starts_with("x-original-")
        || name.starts_with("x-envoy-")
}

/// Whether a page of another origin made a browser send a request that changes something. The browser would add
/// whatever cookie or password it remembers.
pub fn is_forged(request: &Parts) -> bool {
    let text = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    !request.method.is_safe()
        && match (text("sec-fetch-site"), text(header::ORIGIN.as_str())) {
            (Some(site), _) => !matches!(site, "same-origin" | "none"),
            // Browsers leave the first header out over plain HTTP to another machine.
            (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text(header::HOST.as_str()),
            (None, None) => false,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_machine_is_direct_by_any_name_unless_a_header_shows_a_proxy() {
        for (name, value, expected) in [
            ("host", "localhost:15672", Visitor::Direct),
            ("host", "desk.example:8080", Visitor::Direct),
            ("x-forwarded-for", "192.0.2.9", Visitor::Proxied),
        ] {
            let (request, ()) = http::Request::builder().header(name, value).body(()).unwrap().into_parts();
            assert_eq!(Visitor::classify(&request, [192, 0, 2, 1].into(), 15672), expected, "{name}: {value}");
        }
    }
}
