//! Tokens for scripts. People who sign in by OpenID Connect have no password for the command, and make them here.

use askama::Template;
use axum::Extension;
use restante_desk::{Can, CreatedToken, Error, NewToken, Token};

use super::screen::status_of;
use super::text::{Moment, Sentence};
use super::{Outcome, Screen, Section, Visit};

#[derive(Template)]
#[template(path = "tokens.html")]
struct Tokens<'a> {
    visit: &'a Visit,
    tokens: Vec<Token>,
    created: Option<CreatedToken>,
    problem: Option<String>,
}

pub async fn list(Extension(visit): Extension<Visit>) -> Outcome {
    show(&visit, None, None).await
}

pub async fn change(Extension(visit): Extension<Visit>) -> Outcome {
    if let Some(name) = visit.fields.get("revoke") {
        visit.desk.tokens.revoke(&visit.caller, name).await?;
        visit.session.tell("The token is revoked.");
        return show(&visit, None, None).await;
    }
    let can: Can = visit.fields.text("can").parse().map_err(|advice: String| Error::invalid("can", advice))?;
    let [vhost, queue, expires] = ["vhost", "queue", "expires"].map(|name| visit.fields.owned(name));
    let request = NewToken { name: visit.fields.text("name").into(), can, vhost, queue, expires };
    match visit.desk.tokens.create(&visit.caller, request).await {
        Ok(created) => show(&visit, Some(created), None).await,
        Err(error) => Ok(show(&visit, None, Some(error.to_string())).await?.with_status(status_of(&error))),
    }
}

async fn show(visit: &Visit, created: Option<CreatedToken>, problem: Option<String>) -> Outcome {
    let tokens = visit.desk.tokens.list(&visit.caller).await?;
    Ok(Screen::new(Section::Tokens, "Tokens", &Tokens { visit, tokens, created, problem }))
}
