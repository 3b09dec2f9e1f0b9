//! The answers to wrong requests, with RabbitMQ's statuses.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use restante_amqp::ReplyCode;
use serde_json::json;

use crate::handle::Stopped;

pub type Reply<T = Response> = Result<T, Failure>;

const BAD_CREDENTIALS: &str = "not_authorized";

#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    error: &'static str,
    reason: String,
}

impl Failure {
    pub fn new(status: StatusCode, error: &'static str, reason: impl Into<String>) -> Self {
        Self { status, error, reason: reason.into() }
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    pub fn method_not_allowed() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "the Allow header lists this path's methods")
    }

    pub fn bad_credentials() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, BAD_CREDENTIALS, "Not_Authorized")
    }

    /// RabbitMQ spells this one differently from a failed sign-in, and tools tell the two apart by it.
    pub fn forbidden(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }
}

impl From<restante_broker::Error> for Failure {
    fn from(error: restante_broker::Error) -> Self {
        match error.code {
            ReplyCode::NotFound => Self::new(StatusCode::NOT_FOUND, "not_found", error.text),
            ReplyCode::AccessRefused | ReplyCode::NotAllowed => Self::forbidden(error.text),
            _ => Self::bad_request(error.text),
        }
    }
}

impl From<Stopped> for Failure {
    fn from(stopped: Stopped) -> Self {
        Self::unavailable(stopped.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({ "error": self.error, "reason": self.reason }))).into_response();
        if self.error == BAD_CREDENTIALS {
            let challenge = HeaderValue::from_static("Basic realm=\"Restante\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

/// The answer to a `PUT`.
pub fn created(is_new: bool) -> Reply<StatusCode> {
    Ok(if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
}

/// The answer to a `DELETE`.
pub fn deleted(existed: bool) -> Reply<StatusCode> {
    if existed { Ok(StatusCode::NO_CONTENT) } else { Err(Failure::not_found()) }
}
