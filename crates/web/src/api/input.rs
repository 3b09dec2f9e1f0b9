//! A request's body, query and path, refused in the API's own form when they are wrong.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use restante_desk::{Error, Filter, Paging};
use restante_input::text_file;
use serde::de::DeserializeOwned;

use super::Failure;

/// Room for a 16 MiB body, however it is escaped.
const BODY_BYTES: usize = 100 << 20;
const BODY_TIME: Duration = Duration::from_secs(120);

/// JSON, whatever its content type.
pub struct Body<T>(pub T);

pub struct Query<T>(pub T);

pub struct Path<T>(pub T);

/// A query that holds a filter.
pub struct Filtered(Vec<(String, String)>);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let too_large = format!("the request's body broke off, or is larger than {} MiB", BODY_BYTES >> 20);
        let read = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(request.into_body(), BODY_BYTES)).await;
        let bytes = read.map_err(|_| Failure::invalid("the request's body came too slowly"))?;
        let bytes = bytes.map_err(|_| Failure::new(StatusCode::PAYLOAD_TOO_LARGE, too_large))?;
        let text = text_file::decode(&bytes).map_err(|why| Failure::invalid(format!("the body is not JSON: {why}")))?;
        let json = axum::Json::from_bytes(text.as_bytes());
        json.map(|json| Self(json.0)).map_err(|rejection| Failure::invalid(rejection.body_text()))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = axum::extract::Query::try_from_uri(&request.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| Failure::invalid(rejection.body_text()))
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Failure> {
        let path = axum::extract::Path::from_request_parts(request, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Failure::invalid(rejection.body_text()))
    }
}

impl<S: Sync> FromRequestParts<S> for Filtered {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Failure> {
        Query::from_request_parts(request, state).await.map(|Query(pairs)| Self(pairs))
    }
}

/// The parameters of a query that are not its filter's.
pub struct Others(HashMap<String, String>);

impl Filtered {
    /// Any parameter that is neither the filter's nor one of `others` is refused, so that a mistyped one cannot
    /// widen a filter.
    pub fn with(self, others: &[&str]) -> Result<(Filter, Others), Failure> {
        let mut found = HashMap::new();
        let filter = Filter::from_pairs(self.0, |name, value| {
            found.insert(name.to_owned(), value);
            others.contains(&name)
        })?;
        Ok((filter, Others(found)))
    }
}

impl Others {
    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Failure> {
        self.0.get(name).map(|value| value.parse().map_err(|why| Error::invalid(name, why).into())).transpose()
    }

    pub fn paging(&self) -> Result<Paging, Failure> {
        Ok(Paging { after: self.get("after")?, limit: self.get("limit")? })
    }
}
