//! Sending a browser to the OpenID Connect provider, and taking it back.

use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use restante_desk::{Error, Flow, Result};
use url::Url;

use super::fields::Fields;
use super::sign_in::{self, within_site};
use crate::Site;
use crate::over_tls::is_over_tls;

pub const START_PATH: &str = "/oidc/start";
pub const CALLBACK_PATH: &str = "/oidc/callback";
const FLOW_SECONDS: u32 = 900;
/// A longer way back would not fit in a cookie.
const NEXT_BYTES: usize = 2000;

pub async fn start(State(site): State<Site>, request: Parts) -> Response {
    let fields = Fields::of_query(&request.uri);
    let next = within_site(Some(fields.text("next")).filter(|next| next.len() <= NEXT_BYTES).unwrap_or_default());
    let started = async {
        let flow = Flow::new()?;
        let provider = site.desk.single_sign_on.begin(&flow, callback_url(&site)?).await?;
        let value = format!("{}.{}", flow.secret, BASE64_URL_SAFE_NO_PAD.encode(next));
        let cookie = flow_cookie(&site, &request, &flow.state(), &value, FLOW_SECONDS);
        Ok::<_, Error>(([(header::SET_COOKIE, cookie)], Redirect::to(provider.as_str())).into_response())
    };
    started.await.unwrap_or_else(|error| sign_in::failed(&site, "", next, &error))
}

pub async fn finish(State(site): State<Site>, request: Parts) -> Response {
    let fields = Fields::of_query(&request.uri);
    let Some((flow, next)) = flow_of(&request, fields.text("state")) else {
        let why = "this sign-in has expired, or began in another browser or at an address other than the public one; try again";
        return sign_in::failed(&site, "", "/", &Error::Unauthorized(why.into()));
    };
    let session = async {
        if let Some(code) = fields.get("error") {
            let code = String::from_iter(code.chars().filter(|it| it.is_ascii_lowercase() || *it == '_').take(40));
            return Err(Error::Unauthorized(format!("the provider did not sign you in: {code}")));
        }
        let caller = site.desk.single_sign_on.finish(&flow, callback_url(&site)?, fields.text("code")).await?;
        site.desk.sessions.begin(&caller).await
    };
    let mut response = match session.await {
        Ok(session) => sign_in::enter(&site, &request, &session, is_secure(&site, &request), &next).await,
        Err(error) => sign_in::failed(&site, "", &next, &error),
    };
    if let Ok(spent) = HeaderValue::try_from(flow_cookie(&site, &request, &flow.state(), "", 0)) {
        response.headers_mut().append(header::SET_COOKIE, spent);
    }
    response
}

fn callback_url(site: &Site) -> Result<Url> {
    let public = site.desk.alert_settings().public_url.clone();
    let url = public.and_then(|url| format!("{}{CALLBACK_PATH}", url.as_str().trim_end_matches('/')).parse().ok());
    url.ok_or_else(|| Error::Unavailable("set `public_url` in [http], for the provider to send people back to".into()))
}

/// The provider sends the browser to the public URL, with no sign of TLS that a proxy would pass on.
fn is_secure(site: &Site, request: &Parts) -> bool {
    is_over_tls(request) || callback_url(site).is_ok_and(|url| url.scheme() == "https")
}

/// One for each flow, since several tabs may be signing in.
fn cookie_name(state: &str) -> String {
    format!("restante-flow-{}", state.get(..8).unwrap_or_default())
}

fn flow_cookie(site: &Site, request: &Parts, state: &str, value: &str, seconds: u32) -> String {
    let (name, secure) = (cookie_name(state), if is_secure(site, request) { "; Secure" } else { "" });
    format!("{name}={value}; Path={CALLBACK_PATH}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
}

/// With the page that it was begun for.
fn flow_of(request: &Parts, state: &str) -> Option<(Flow, String)> {
    sign_in::cookies(&request.headers, &cookie_name(state)).iter().find_map(|cookie| {
        let (secret, next) = cookie.split_once('.')?;
        let flow = Some(Flow { secret: secret.into() }).filter(|flow| flow.state() == state)?;
        Some((flow, String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(next).ok()?).ok()?))
    })
}
