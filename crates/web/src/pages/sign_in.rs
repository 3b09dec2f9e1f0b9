//! Signing in and out, and the cookie that stands for a session.

use askama::Template;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use restante_desk::Error;
use restante_desk::link::Credentials;
use restante_input::visitor::Visitor;

use super::fields::Fields;
use super::link::Link;
use super::screen::status_of;
use super::text::Sentence;
use super::visit::Refusal;
use super::{Screen, Section, oidc};
use crate::Site;
use crate::over_tls::is_over_tls;

pub const PATH: &str = "/sign-in";
const FORM_BYTES: usize = 64 << 10;
/// Of one name. A browser has several only if they are for different paths.
const MOST_COOKIES: usize = 4;
/// Not `Strict`: a link in an alert should open the page that it names.
const COOKIE_RULES: &str = "Path=/; HttpOnly; SameSite=Lax";

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    user: &'a str,
    next: &'a str,
    problem: Option<String>,
    /// Where sign-in by OpenID Connect begins, if there is any.
    provider: Option<Link>,
}

pub async fn ask(State(site): State<Site>, uri: Uri) -> Response {
    let fields = Fields::of_query(&uri);
    let problem = fields.get("lost").map(|_| "your session had ended, so nothing was done".into());
    form(&site, fields.text("user"), fields.text("next"), problem).alone()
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
    let (user, next, is_local) = (fields.text("user"), fields.text("next"), Visitor::of(&request).is_local());
    let credentials = Credentials { user: user.into(), password: fields.text("password").into() };
    match site.desk.sessions.begin_with_password(credentials, is_local).await {
        Ok(session) => enter(&site, &request, &session, is_over_tls(&request), next).await,
        // As both APIs answer.
        Err(error) if user == "guest" && !is_local => failed(&site, user, next, &error),
        Err(error) => form(&site, user, next, Some(error.to_string())).with_status(status_of(&error)).alone(),
    }
}

/// Gives the browser a new session in place of any that it has, and sends it on.
pub async fn enter(site: &Site, request: &Parts, session: &str, is_secure: bool, next: &str) -> Response {
    end_sessions(site, &request.headers).await;
    let secure = if is_secure { "; Secure" } else { "" };
    let cookie = format!("{}={session}; {COOKIE_RULES}{secure}", cookie_name(&request.headers));
    ([(header::SET_COOKIE, cookie)], Redirect::to(within_site(next))).into_response()
}

/// The form again, with the reason.
pub fn failed(site: &Site, user: &str, next: &str, error: &Error) -> Response {
    let page = form(site, user, next, Some(error.to_string()));
    match error {
        // A `Basic` challenge would make the browser open its own dialog.
        Error::Unauthorized(_) => {
            ([(header::WWW_AUTHENTICATE, "Form")], page.with_status(StatusCode::UNAUTHORIZED).alone()).into_response()
        }
        _ => page.with_status(status_of(error)).alone(),
    }
}

/// It needs no form's token, so that a page from an earlier sign-in can sign out too.
pub async fn sign_out(State(site): State<Site>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    if let Err(refusal) = Refusal::if_forged(&request) {
        return refusal.after(body).await;
    }
    Fields::of_form(body, FORM_BYTES).await.ok();
    end_sessions(&site, &request.headers).await;
    let cookie = format!("{}=; {COOKIE_RULES}; Max-Age=0", cookie_name(&request.headers));
    ([(header::SET_COOKIE, cookie)], Redirect::to(PATH)).into_response()
}

async fn end_sessions(site: &Site, headers: &HeaderMap) {
    for cookie in session_cookies(headers) {
        site.desk.sessions.end(&cookie).await;
    }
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

pub fn session_cookies(headers: &HeaderMap) -> Vec<String> {
    cookies(headers, &cookie_name(headers))
}

pub fn cookies(headers: &HeaderMap, name: &str) -> Vec<String> {
    // Other programs on this host may have set cookies that are not ASCII.
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let all = Vec::from_iter(lines).join(";");
    let values = all.split(';').filter_map(|cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='));
    values.take(MOST_COOKIES).map(Into::into).collect()
}

fn form(site: &Site, user: &str, next: &str, problem: Option<String>) -> Screen {
    let next = within_site(next);
    let provider = site.desk.settings().oidc.is_some().then(|| Link::to(oidc::START_PATH).with("next", next));
    Screen::new(Section::None, "Sign in", &SignIn { user, next, problem, provider })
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
