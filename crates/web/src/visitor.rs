//! Where a request comes from.

use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use axum::http::header;
use axum::http::request::Parts;

/// An extension of each request, which says whether its listener has TLS.
#[derive(Clone, Copy)]
pub struct OverTls(pub bool);

/// Behind a proxy that ends TLS, the origin of a form tells.
pub fn is_over_tls(request: &Parts) -> bool {
    request.extensions.get::<OverTls>().is_some_and(|tls| tls.0)
        || request.headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"))
}

pub fn is_from_loopback(request: &Parts) -> bool {
    let remote = request.extensions.get::<ConnectInfo<SocketAddr>>();
    remote.is_some_and(|remote| remote.0.ip().to_canonical().is_loopback())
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
