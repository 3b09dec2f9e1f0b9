//! Where dead letters and delayed messages go, with the doctor's findings.

use askama::Template;
use axum::Extension;
use restante_analysis::doctor::{API_VARIABLE, Finding, Routes, Severity, SubjectType};

use super::link::Link;
use super::route_map::RouteMap;
use super::text::{Number, Sentence};
use super::vhosts::VhostPicker;
use super::{Outcome, Screen, Section, Visit};

#[derive(Template)]
#[template(path = "routes.html")]
struct RoutesPage<'a> {
    vhosts: VhostPicker,
    routes: &'a Routes,
    maps: Vec<RouteMap<'a>>,
}

pub async fn show(Extension(visit): Extension<Visit>) -> Outcome {
    let vhosts = VhostPicker::of(&visit);
    let routes = visit.desk.routes.draw(&visit.caller, Some(&vhosts.chosen), visit.fields.get("queue")).await?;
    Ok(Screen::new(Section::Routes, "Routes", &RoutesPage { vhosts, routes: &routes, maps: RouteMap::all(&routes) }))
}

impl RoutesPage<'_> {
    fn severity(finding: &Finding) -> &'static str {
        if finding.severity == Severity::Error { "error" } else { "warning" }
    }

    fn subject(finding: &Finding) -> &'static str {
        if finding.subject_type == SubjectType::Queue { "Queue" } else { "Exchange" }
    }
}
