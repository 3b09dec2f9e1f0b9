//! Who changed what.

use askama::Template;
use axum::Extension;
use restante_desk::AuditEntry;

use super::link::{Link, Pager};
use super::text::{Moment, Number, Sentence};
use super::{Outcome, Screen, Section, Visit};

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit<'a> {
    visit: &'a Visit,
    entries: Vec<AuditEntry>,
    pager: Pager,
}

pub async fn list(Extension(visit): Extension<Visit>) -> Outcome {
    let paging = visit.fields.paging();
    let page = visit.desk.audit.trail(&visit.caller, &paging).await?;
    let pager = Pager::by_key(Link::to("/audit"), paging.after.is_none(), page.next.as_ref());
    Ok(Screen::new(Section::Audit, "Audit", &Audit { visit: &visit, entries: page.items, pager }).live(true))
}
