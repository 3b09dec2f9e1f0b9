//! A client of RabbitMQ's management API.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header};
use percent_encoding::utf8_percent_encode;
use restante_input::address::RESERVED;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Account, Credentials};

const REQUEST_TIME: Duration = Duration::from_secs(90);
const REASON_CHARACTERS: usize = 500;

/// Each text is a whole sentence, without a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// No answer came, or none that makes sense. It may go better later.
    #[error("{0}")]
    Unreachable(String),
    /// The name or the password is wrong.
    #[error("{0}")]
    Unauthorized(String),
    /// The user lacks a tag or a permission.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// The request is wrong.
    #[error("{0}")]
    Refused(String),
}

pub(crate) struct User {
    pub name: String,
    pub tags: Vec<String>,
    pub password_hash: Option<String>,
}

/// Acts as one user. A path is the segments after `/api`, not yet encoded.
#[derive(Clone)]
pub struct Api(pub(super) Account);

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<T, ApiError> {
        decode(path, &self.request(Method::GET, path, query, Bytes::new()).await?)
    }

    pub async fn put(&self, path: &[&str], body: &impl Serialize) -> Result<(), ApiError> {
        self.request(Method::PUT, path, &[], encode(body)?).await.map(drop)
    }

    /// An empty reply reads as `null`, which `()` accepts.
    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, ApiError> {
        self.call(Method::POST, path, body).await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        decode(path, &self.request(method, path, &[], encode(body)?).await?)
    }

    pub async fn delete(&self, path: &[&str]) -> Result<(), ApiError> {
        self.request(Method::DELETE, path, &[], Bytes::new()).await.map(drop)
    }

    pub(crate) async fn whoami(&self) -> Result<User, ApiError> {
        self.user(&["whoami"]).await
    }

    pub(crate) async fn user(&self, path: &[&str]) -> Result<User, ApiError> {
        #[derive(Deserialize)]
        struct Reply {
            name: String,
            tags: Tags,
            password_hash: Option<String>,
        }
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Tags {
            List(Vec<String>),
            /// Before RabbitMQ 3.9.
            Joined(String),
        }
        let Reply { name, tags, password_hash } = self.get(path, &[]).await?;
        let tags = match tags {
            Tags::List(tags) => tags,
            Tags::Joined(tags) => tags.split(',').map(|tag| tag.trim().into()).collect(),
        };
        Ok(User { name, tags, password_hash })
    }

    async fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Bytes, ApiError> {
        if self.0.is_read_only && method != Method::GET {
            return Err(ApiError::Refused(format!("this desk only looks, and does not change {}", shown(path))));
        }
        let invalid = |error: http::Error| ApiError::Refused(format!("cannot ask for {}: {error}", shown(path)));
        let Credentials { user, password } = &*self.0.credentials;
        let basic = HeaderValue::try_from(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))));
        let mut basic = basic.map_err(|error| invalid(error.into()))?;
        basic.set_sensitive(true);
        let request = Request::builder().method(method).uri(uri(path, query)?).header(header::AUTHORIZATION, basic);
        let request = request.header(header::CONTENT_TYPE, "application/json").body(body).map_err(invalid)?;

        let why = match timeout(REQUEST_TIME, self.0.link.http(request)).await {
            Ok(Ok(reply)) if reply.status().is_success() => return Ok(reply.into_body()),
            Ok(Ok(reply)) => return Err(self.failure(path, &reply)),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {} s", REQUEST_TIME.as_secs()),
        };
        Err(ApiError::Unreachable(format!("cannot reach the broker's management API: {why}{}", self.advice())))
    }

    /// The API's address is guessed unless it is given, and the guess may lead to another broker.
    fn advice(&self) -> &'static str {
        if self.0.link.describe_api().is_some() { "; check --management" } else { "" }
    }

    fn failure(&self, path: &[&str], reply: &Response<Bytes>) -> ApiError {
        #[derive(Deserialize)]
        struct Body {
            reason: String,
        }
        let (user, path, status) = (&self.0.credentials.user, shown(path), reply.status());
        let reason = serde_json::from_slice(reply.body()).map_or_else(|_| status.to_string(), |body: Body| body.reason);
        let reason: String = reason.trim().chars().take(REASON_CHARACTERS).collect();
        let lacks =
            |what: &str| ApiError::Forbidden(format!("the broker's user '{user}' lacks {what}, which {path} needs"));
        // RabbitMQ answers 401 to both a wrong password and a missing right.
        match (status.as_u16(), reason.as_str()) {
            (401 | 403, "Not management user") => lacks("the `management` tag"),
            (401 | 403, "Not monitor user") => lacks("the `monitoring` tag"),
            (401 | 403, "Not policymaker user") => lacks("the `policymaker` tag"),
            (401 | 403, "Not administrator user") => lacks("the `administrator` tag"),
            (401 | 403, "User not authorised to access virtual host") => lacks("permissions in the virtual host"),
            (401 | 403, "User not authorised to access object") => {
                lacks("the `policymaker` tag or permissions in the virtual host")
            }
            (401, "User can only log in via localhost") => {
                ApiError::Unauthorized(format!("the broker lets user '{user}' in only from its own machine"))
            }
            (401, "Not_Authorized" | "Login failed" | "401 Unauthorized") => ApiError::Unauthorized(format!(
                "the broker's management API{} does not accept the name or password of user '{user}'{}",
                self.0.link.describe_api().map(|address| format!(" at {address}")).unwrap_or_default(),
                self.advice()
            )),
            (401 | 403, _) => ApiError::Forbidden(format!("the broker refuses {path} to user '{user}': {reason}")),
            (404, _) => ApiError::NotFound(format!("the broker's management API has no {path}")),
            (300..=399, _) => ApiError::Unreachable(format!(
                "the management URL redirects ({status}); give the address that it leads to with --management"
            )),
            (429 | 500.., _) => {
                ApiError::Unreachable(format!("the broker's management API failed at {path}: {reason}"))
            }
            _ => ApiError::Refused(format!("the broker refused {path}: {reason}")),
        }
    }
}

fn uri(path: &[&str], query: &[(&str, &str)]) -> Result<String, ApiError> {
    let mut uri = String::from("/api");
    for segment in path {
        // However they are encoded, these would name another resource.
        if matches!(*segment, "" | "." | "..") {
            return Err(ApiError::Refused(format!("the management API cannot be asked for the name '{segment}'")));
        }
        uri.push('/');
        uri.extend(utf8_percent_encode(segment, RESERVED));
    }
    if !query.is_empty() {
        uri.push('?');
        uri.push_str(&url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish());
    }
    Ok(uri)
}

fn shown(path: &[&str]) -> String {
    path.iter().fold("/api".into(), |shown, segment| format!("{shown}/{}", segment.replace('/', "%2F")))
}

fn encode(body: &impl Serialize) -> Result<Bytes, ApiError> {
    serde_json::to_vec(body).map(Bytes::from).map_err(|error| ApiError::Refused(format!("cannot write JSON: {error}")))
}

fn decode<T: DeserializeOwned>(path: &[&str], body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(if body.is_empty() { b"null" } else { body }).map_err(|error| {
        let path = shown(path);
        ApiError::Unreachable(format!("the reply to {path} is not the management API's ({error}); check --management"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        let encoded = uri(&["queues", "/", "a b/../ü?#%"], &[("name", "a&b=c+"), ("page", "1")]).unwrap();
        assert_eq!(encoded, "/api/queues/%2F/a%20b%2F..%2F%C3%BC%3F%23%25?name=a%26b%3Dc%2B&page=1");
        for name in ["", ".", ".."] {
            assert!(matches!(uri(&["policies", "/", name], &[]), Err(ApiError::Refused(_))));
        }
    }
}
