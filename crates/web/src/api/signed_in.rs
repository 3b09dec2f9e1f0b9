//! Who calls: a broker's user by password, or by a bearer token the owner, a script or someone from the provider.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use restante_desk::link::Credentials;
use restante_desk::{Caller, Desk, TOKEN_PREFIX};
use restante_input::visitor::{self, Visitor};
use subtle::ConstantTimeEq;

use super::Failure;
use crate::Site;

pub struct SignedIn {
    pub desk: Arc<Desk>,
    pub caller: Caller,
}

impl FromRequestParts<Site> for SignedIn {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, site: &Site) -> Result<Self, Failure> {
        if visitor::is_forged(request) {
            return Err(Failure::new(StatusCode::FORBIDDEN, "a page of another site may change nothing here"));
        }
        let refuse = |why| Failure::new(StatusCode::UNAUTHORIZED, why);
        let given = request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let caller = match given.map(|(scheme, secret)| (scheme.to_ascii_lowercase(), secret.trim())) {
            Some((scheme, token)) if scheme == "bearer" => {
                let is_right = !token.is_empty() && bool::from(token.as_bytes().ct_eq(site.options.token.as_bytes()));
                match token {
                    _ if is_right => Caller::owner(),
                    _ if token.starts_with(TOKEN_PREFIX) => site.desk.tokens.check(token).await?,
                    _ => site.desk.single_sign_on.check(token).await?,
                }
            }
            Some((scheme, encoded)) if scheme == "basic" => {
                let credentials = basic(encoded)
                    .ok_or_else(|| refuse("the Authorization header must have user:password in UTF-8, as base64"))?;
                site.desk.sign_in(credentials, Visitor::of(request).is_local()).await?
            }
            _ => return Err(refuse("sign in with your account on the broker, or with a token")),
        };
        Ok(Self { desk: site.desk.clone(), caller })
    }
}

fn basic(encoded: &str) -> Option<Credentials> {
    let text = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| Credentials { user: user.into(), password: password.into() })
}
