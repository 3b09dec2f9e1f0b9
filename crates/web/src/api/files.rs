//! Exporting and importing letters.

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use restante_desk::service::files::{ExportFormat, ExportedLetter, Imported};
use restante_desk::{Caller, Desk, Filter};
use utoipa_axum::routes;

use super::Routes;
use super::failure::{Failure, Reply};
use super::input::{Filtered, Query};
use super::signed_in::SignedIn;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(export_letters)).routes(routes!(import_letters))
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Destination {
    /// Puts every letter in this virtual host, and not in the one that it names or, for a dump, the desk's own.
    vhost: Option<String>,
}

/// Whole letters, oldest first, as a stream. If it cannot be finished, the connection is broken off.
#[utoipa::path(get, path = "/letters/export", tag = "letters",
    params(
        Filter,
        ("format" = Option<String>, Query, description = "`jsonl`, the default, or `csv`"),
        ("limit" = Option<u64>, Query, description = "Only the oldest this many"),
    ),
    responses((status = OK, description = "The file", content((ExportedLetter = "application/jsonl"), (String = "text/csv")))))]
async fn export_letters(SignedIn { desk, caller }: SignedIn, query: Filtered) -> Result<impl IntoResponse, Failure> {
    let (filter, others) = query.with(&["format", "limit"])?;
    let format: ExportFormat = others.get("format")?.unwrap_or_default();
    Ok(letters_file(&desk, &caller, &filter, format, others.get("limit")?).await?)
}

pub async fn letters_file(
    desk: &Desk,
    caller: &Caller,
    filter: &Filter,
    format: ExportFormat,
    limit: Option<u64>,
) -> restante_desk::Result<impl IntoResponse + use<>> {
    let file = desk.files.export(caller, filter, format, limit).await?;
    let headers = [
        (header::CONTENT_TYPE, format.content_type().to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"letters.{}\"", format.as_str())),
    ];
    Ok((headers, Body::from_stream(file.inspect_err(|error| tracing::warn!("an export was broken off: {error}")))))
}

/// Takes every letter of an export in JSON Lines or of another tool's dump, or none. Those that are there already stay as they are.
#[utoipa::path(post, path = "/letters/import", tag = "letters", params(Destination),
    request_body(description = "An export, or the JSON that the management API's get, rabbitmqadmin or rabtap wrote",
        content((ExportedLetter = "application/jsonl"), (serde_json::Value = "application/json"))),
    responses((status = OK, description = "They are stored", body = Imported)))]
async fn import_letters(
    SignedIn { desk, caller }: SignedIn,
    Query(Destination { vhost }): Query<Destination>,
    file: Body,
) -> Reply<Imported> {
    Ok(Json(desk.files.import(&caller, vhost, file.into_data_stream().map_err(std::io::Error::other)).await?))
}
