//! Signing in and out, and the cookie that stands for a session.

use std::sync::Arc;
use std::time::Instant;

use askama::Template;
use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use restante_desk::link::Credentials;
use restante_input::visitor::Visitor;

use super::fields::Fields;
use super::link::Link;
use super::screen::status_of;
use super::sessions::Session;
use super::text::Sentence;
use super::visit::Refusal;
use super::{Screen, Section, Visit};
use crate::Site;
use crate::over_tls::is_over_tls;

pub const PATH: &str = "/sign-in";
const FORM_BYTES: usize = 64 << 10;
/// Not `Strict`: a link in an alert should open the page that it names.
const COOKIE_RULES: &str = "Path=/; HttpOnly; SameSite=Lax";

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    user: &'a str,
    next: &'a str,
    problem: Option<String>,
}

pub async fn ask(uri: Uri) -> Response {
    let fields = Fields::of_query(&uri);
    let problem = fields.get("lost").map(|_| "your session had ended, so nothing was done".into());
    form(&fields, problem).alone()
}

pub async fn check(State(site): State<Site>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    if let Err(refusal) = Refusal::if_forged(&request) {
        return refusal.after(body).await;
    }
    let fields = match Fields::of_form(body, FORM_BYTES).await {
        Ok(fields) => fields,
        Err(failure) => return failure.alone(),
    };
    let credentials = Credentials { user: fields.text("user").into(), password: fields.text("password").into() };
    let is_local = Visitor::of(&request).is_local();
    let checked = site.desk.sign_in(credentials.clone(), is_local).await;
    let session = match checked.and_then(|_| site.sessions.begin(credentials, Instant::now())) {
        Ok(session) => session,
        // As both APIs answer. A `Basic` challenge would make the browser open its own dialog.
        Err(error) if fields.text("user") == "guest" && !is_local => {
            let page = form(&fields, Some(error.to_string())).with_status(StatusCode::UNAUTHORIZED).alone();
            return ([(header::WWW_AUTHENTICATE, "Form")], page).into_response();
        }
        Err(error) => return form(&fields, Some(error.to_string())).with_status(status_of(&error)).alone(),
    };
    if let Some(earlier) = session_of(&site, &request.headers) {
        site.sessions.end(&earlier.id);
    }
    let secure = if is_over_tls(&request) { "; Secure" } else { "" };
    let cookie = format!("{}={}; {COOKIE_RULES}{secure}", cookie_name(&request.headers), session.id);
    ([(header::SET_COOKIE, cookie)], Redirect::to(within_site(fields.text("next")))).into_response()
}

pub async fn sign_out(State(site): State<Site>, Extension(visit): Extension<Visit>, headers: HeaderMap) -> Response {
    site.sessions.end(&visit.session.id);
    let cookie = format!("{}=; {COOKIE_RULES}; Max-Age=0", cookie_name(&headers));
    ([(header::SET_COOKIE, cookie)], Redirect::to(PATH)).into_response()
}

/// For a visitor who is not signed in. A page is shown afterwards, but a form is not sent again.
pub fn detour(asked: Option<&Uri>) -> Response {
    let link = match asked.map(|uri| uri.path_and_query().map_or("/", |path| path.as_str())) {
        Some("/") => Link::to(PATH),
        Some(path) => Link::to(PATH).with("next", path),
        None => Link::to(PATH).with("lost", "form"),
    };
    link.redirect().into_response()
}

pub fn session_of(site: &Site, headers: &HeaderMap) -> Option<Arc<Session>> {
    let name = cookie_name(headers);
    // Other programs on this host may have set cookies that are not ASCII.
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let cookies = Vec::from_iter(lines).join(";");
    let mut ids = cookies.split(';').filter_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='));
    ids.find_map(|id| site.sessions.resume(id, Instant::now()))
}

fn form(fields: &Fields, problem: Option<String>) -> Screen {
    let form = SignIn { user: fields.text("user"), next: within_site(fields.text("next")), problem };
    Screen::new(Section::None, "Sign in", &form)
}

/// A browser shares a host's cookies among all its ports.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = || headers.get(header::HOST)?.to_str().ok()?.rsplit_once(':')?.1.parse::<u16>().ok();
    port().map_or("restante".into(), |port| format!("restante-{port}"))
}

/// Browsers read `//host` and `/\host` as another site, and drop tabs and line ends before they do.
pub fn within_site(next: &str) -> &str {
    let is_path = next.starts_with('/') && !next.starts_with("//") && !next.starts_with("/\\");
    if is_path && next.bytes().all(|byte| byte.is_ascii_graphic()) { next } else { "/" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_back_never_leaves_the_site() {
        for next in ["", "https://example.com/", "//example.com", "/\\example.com", "/\t/example.com", "/\r\nX: y"] {
            assert_eq!(within_site(next), "/");
        }
        assert_eq!(within_site("/causes?vhost=%2F&taken_from=dead"), "/causes?vhost=%2F&taken_from=dead");
    }
}
