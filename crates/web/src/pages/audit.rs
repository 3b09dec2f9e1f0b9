//! Who changed or read what.

use askama::Template;
use axum::Extension;
use restante_desk::{AuditEntry, AuditFilter};

use super::filter_bar::Chips;
use super::link::{Link, Pager};
use super::screen::status_of;
use super::text::{Moment, Number, Sentence};
use super::{Outcome, Screen, Section, Visit};

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit<'a> {
    visit: &'a Visit,
    filter: AuditFilter,
    chips: Chips,
    problem: Option<String>,
    entries: Vec<AuditEntry>,
    pager: Pager,
}

pub async fn list(Extension(visit): Extension<Visit>) -> Outcome {
    let (filter, paging) = (visit.fields.audit_filter()?, visit.fields.paging());
    let (pairs, found) = (filter.pairs(), visit.desk.audit.trail(&visit.caller, &filter, &paging).await);
    let (status, problem) = found.as_ref().err().map(|error| (status_of(error), error.to_string())).unzip();
    let (entries, next) = found.map(|page| (page.items, page.next)).unwrap_or_default();
    let first = pairs.iter().fold(Link::to("/audit"), |link, (name, value)| link.with(name, value));
    let pager = Pager::by_key(first, paging.after.is_none(), next.as_ref());
    let audit = Audit { visit: &visit, filter, chips: Chips::new("/audit", &pairs), problem, entries, pager };
    Ok(Screen::new(Section::Audit, "Audit", &audit).with_status(status.unwrap_or_default()).live(status.is_none()))
}
