//! The buttons that pause and resume the desk.

use axum::Extension;
use axum::response::Redirect;
use restante_desk::PauseRequest;

use super::link::Link;
use super::{Outcome, Visit};

pub async fn pause(Extension(visit): Extension<Visit>) -> Outcome<Redirect> {
    visit.desk.control.pause(&visit.caller, &request(&visit)).await?;
    Ok(Link::to("/").redirect())
}

pub async fn resume(Extension(visit): Extension<Visit>) -> Outcome<Redirect> {
    visit.desk.control.resume(&visit.caller, &request(&visit)).await?;
    visit.session.tell("Resumed.");
    Ok(Link::to("/").redirect())
}

fn request(visit: &Visit) -> PauseRequest {
    PauseRequest { queue: Some(visit.fields.text("queue")).filter(|queue| !queue.is_empty()).map(Into::into) }
}
