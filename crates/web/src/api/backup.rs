//! A copy of the data directory, and a check of the ledger. Only for administrators.

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use restante_desk::jobs::backup::Checked;
use utoipa_axum::routes;

use super::Routes;
use super::failure::Failure;
use super::signed_in::SignedIn;

const CONTENT_TYPE: &str = "application/octet-stream";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(make_backup)).routes(routes!(check_ledger))
}

/// The built-in broker's files and the SQLite ledger, as they stood at one moment.
///
/// The first line is `{"version": 1, "files": [{"path": …, "bytes": …}]}`, and the files' bytes follow in that order.
/// A stream that is shorter was broken off, and is no backup.
#[utoipa::path(post, path = "/backup", tag = "backup",
    responses((status = OK, description = "The files", content_type = "application/octet-stream")))]
async fn make_backup(SignedIn { desk, caller }: SignedIn) -> Result<impl IntoResponse, Failure> {
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], Body::from_stream(desk.backups.make(&caller).await?)))
}

/// Checks every letter and scheduled message against its checksum, and changes nothing.
#[utoipa::path(post, path = "/ledger/check", tag = "backup",
    responses((status = OK, description = "What it has found", body = Checked)))]
async fn check_ledger(SignedIn { desk, caller }: SignedIn) -> Result<Json<Checked>, Failure> {
    Ok(Json(desk.backups.check_ledger(&caller).await?))
}
