//! One request of someone who is signed in.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use restante_desk::{Caller, Desk, Error};

use super::fields::Fields;
use super::sessions::Session;
use super::{Screen, sign_in};
use crate::{Site, visitor};

/// Room for the largest body that can be edited, however a browser encodes it.
const FORM_BYTES: usize = 8 << 20;
/// The script sets it when it refreshes a page that is open.
const REFRESH_HEADER: &str = "x-restante-refresh";

#[derive(Clone)]
pub struct Visit {
    pub desk: Desk,
    pub caller: Caller,
    pub session: Arc<Session>,
    /// Of the query or, for a POST, of the form.
    pub fields: Arc<Fields>,
}

pub async fn admit(State(site): State<Site>, request: Request, next: Next) -> Response {
    let (mut request, body) = request.into_parts();
    let is_form = !request.method.is_safe();
    let detour = || sign_in::detour((!is_form).then_some(&request.uri));
    if visitor::is_forged(&request) {
        return Screen::failure(StatusCode::FORBIDDEN, "a page of another site may change nothing here").alone();
    }
    let Some(session) = sign_in::session_of(&site, &request.headers) else { return detour() };
    let caller = match site.desk.sign_in(session.credentials.clone(), visitor::is_from_loopback(&request)).await {
        Ok(caller) => caller,
        Err(error @ Error::Unavailable(_)) => return Screen::from(error).alone(),
        Err(_) => {
            site.sessions.end(&session.id);
            return detour();
        }
    };
    let fields = if is_form { Fields::of_form(body, FORM_BYTES).await } else { Ok(Fields::of_query(&request.uri)) };
    let visit = match fields {
        Ok(fields) => Visit { desk: site.desk, caller, session, fields: Arc::new(fields) },
        Err(failure) => return failure.alone(),
    };
    if is_form && !visit.session.issued(visit.fields.text("token")) {
        let why = "this form is from an earlier sign-in, and nothing was done; load its page again";
        return Screen::failure(StatusCode::FORBIDDEN, why).framed(&visit, None).await;
    }

    let is_refresh = request.headers.contains_key(REFRESH_HEADER);
    request.extensions.insert(visit.clone());
    let mut response = next.run(Request::from_parts(request, Default::default())).await;
    let Some(screen) = response.extensions_mut().remove::<Screen>() else { return response };
    let notice = if is_refresh { None } else { visit.session.take_notice() };
    screen.framed(&visit, notice).await
}

impl Visit {
    /// Most desks serve one virtual host, whose name would only be clutter.
    pub fn is_away(&self, vhost: &str) -> bool {
        vhost != self.desk.settings().home_vhost
    }

    pub fn may_change(&self, vhost: &str, queue: &str) -> bool {
        self.caller.may_write(vhost, queue)
    }
}
