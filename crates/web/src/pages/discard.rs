//! Discarding letters.

use askama::Template;
use axum::Extension;
use axum::response::Redirect;
use restante_analysis::wording;
use restante_desk::{Batch, Plan, Verb};

use super::batch::{Chosen, none_left, shortfall};
use super::text::Number;
use super::{Outcome, Screen, Section, Visit};

#[derive(Template)]
#[template(path = "discard.html")]
struct Question<'a> {
    visit: &'a Visit,
    chosen: Chosen,
    plan: Plan,
    /// How long discarded letters stay, unless that is for ever.
    kept: Option<String>,
}

pub async fn plan(Extension(visit): Extension<Visit>) -> Outcome {
    let chosen = Chosen::read(&visit, &[]).await?;
    let letters = Batch { filter: chosen.filter.clone(), limit: None };
    let plan = visit.desk.letters.plan(&visit.caller, Verb::Discard, &letters).await?;
    let kept = visit.desk.settings().keep_closed.map(wording::duration);
    Ok(Screen::new(Section::Letters, "Discard", &Question { visit: &visit, chosen, plan, kept }))
}

pub async fn carry_out(Extension(visit): Extension<Visit>) -> Outcome<Redirect> {
    let chosen = Chosen::read(&visit, &[]).await?;
    let (Visit { desk, caller, .. }, letters) = (visit.clone(), Batch { filter: chosen.filter.clone(), limit: None });
    let discard = async move {
        if desk.letters.plan(&caller, Verb::Discard, &letters).await?.count == 0 {
            return Err(none_left());
        }
        desk.letters.discard(&caller, &letters).await
    };
    let done = chosen.once(&visit, discard).await?.done;
    visit.session.tell(format!("Discarded {}.{}", done.counted("letter"), shortfall(&visit, done)));
    Ok(chosen.page().redirect())
}
