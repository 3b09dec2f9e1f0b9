//! Downloading letters.

use askama::Template;
use axum::Extension;
use axum::response::IntoResponse;
use restante_desk::Error;

use super::batch::Chosen;
use super::text::Number;
use super::{Outcome, Screen, Section, Visit};

#[derive(Template)]
#[template(path = "export.html")]
struct Question {
    chosen: Chosen,
    count: u64,
}

pub async fn plan(Extension(visit): Extension<Visit>) -> Outcome {
    let chosen = Chosen::read(&visit, &[]).await?;
    let count = visit.desk.letters.count(&visit.caller, &chosen.filter).await?.total();
    Ok(Screen::new(Section::Letters, "Export", &Question { chosen, count }))
}

pub async fn download(Extension(visit): Extension<Visit>) -> Outcome<impl IntoResponse> {
    let format = visit.fields.get("format").map(str::parse).transpose();
    let format = format.map_err(|advice| Error::invalid("format", advice))?.unwrap_or_default();
    let filter = visit.fields.filter(&["format"])?;
    Ok(crate::api::letters_file(&visit.desk, &visit.caller, &filter, format, None).await?)
}
