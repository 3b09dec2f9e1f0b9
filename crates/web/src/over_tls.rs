//! Whether a request came over TLS.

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
