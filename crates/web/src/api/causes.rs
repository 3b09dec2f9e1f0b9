//! Causes: their statuses, notes and merges.

use axum::Json;
use restante_desk::{CauseDetail, CauseStatus, CauseSummary, MergeRequest, MuteRequest, NoteRequest, Page, Paging};
use utoipa_axum::routes;

use super::Routes;
use super::failure::Reply;
use super::input::{Body, Path, Query};
use super::signed_in::SignedIn;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_causes))
        .routes(routes!(show_cause))
        .routes(routes!(note_cause))
        .routes(routes!(mute_cause))
        .routes(routes!(mark_cause_fixed))
        .routes(routes!(reopen_cause))
        .routes(routes!(merge_causes))
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Which {
    #[param(inline)]
    status: Option<CauseStatus>,
    /// The `next` of the page before.
    after: Option<String>,
    /// From 1 to 1,000. The default is 100.
    limit: Option<u64>,
}

/// Every cause that the ledger knows, the oldest first.
#[utoipa::path(get, path = "/causes", tag = "causes", params(Which), responses((status = OK, description = "A page", body = Page<CauseSummary>)))]
async fn list_causes(SignedIn { desk, caller }: SignedIn, Query(which): Query<Which>) -> Reply<Page<CauseSummary>> {
    let Which { status, after, limit } = which;
    Ok(Json(desk.causes.list(&caller, status, &Paging { after, limit }).await?))
}

/// A cause with its first and last letter and its history.
#[utoipa::path(get, path = "/causes/{id}", tag = "causes", params(("id" = String, Path)),
    responses((status = OK, description = "The cause", body = CauseDetail)))]
async fn show_cause(SignedIn { desk, caller }: SignedIn, Path(id): Path<String>) -> Reply<CauseDetail> {
    Ok(Json(desk.causes.get(&caller, &id).await?))
}

/// Replaces a cause's note.
#[utoipa::path(post, path = "/causes/{id}/note", tag = "causes", params(("id" = String, Path)), request_body = NoteRequest,
    responses((status = OK, description = "The cause as it is now", body = CauseDetail)))]
async fn note_cause(
    SignedIn { desk, caller }: SignedIn,
    Path(id): Path<String>,
    Body(request): Body<NoteRequest>,
) -> Reply<CauseDetail> {
    Ok(Json(desk.causes.note(&caller, &id, &request).await?))
}

/// Keeps a cause out of every alert, for a time or until it grows tenfold.
#[utoipa::path(post, path = "/causes/{id}/mute", tag = "causes", params(("id" = String, Path)), request_body = MuteRequest,
    responses((status = OK, description = "The cause as it is now", body = CauseDetail)))]
async fn mute_cause(
    SignedIn { desk, caller }: SignedIn,
    Path(id): Path<String>,
    Body(request): Body<MuteRequest>,
) -> Reply<CauseDetail> {
    Ok(Json(desk.causes.mute(&caller, &id, &request).await?))
}

/// Marks a cause as fixed. The next letter that dies of it makes it regressed.
#[utoipa::path(post, path = "/causes/{id}/fixed", tag = "causes", params(("id" = String, Path)),
    responses((status = OK, description = "The cause as it is now", body = CauseDetail)))]
async fn mark_cause_fixed(SignedIn { desk, caller }: SignedIn, Path(id): Path<String>) -> Reply<CauseDetail> {
    Ok(Json(desk.causes.mark_fixed(&caller, &id).await?))
}

/// Makes a muted, fixed or regressed cause open.
#[utoipa::path(post, path = "/causes/{id}/reopen", tag = "causes", params(("id" = String, Path)),
    responses((status = OK, description = "The cause as it is now", body = CauseDetail)))]
async fn reopen_cause(SignedIn { desk, caller }: SignedIn, Path(id): Path<String>) -> Reply<CauseDetail> {
    Ok(Json(desk.causes.reopen(&caller, &id).await?))
}

/// Merges other causes into this one, for good. They take its text and status.
#[utoipa::path(post, path = "/causes/{id}/merge", tag = "causes", params(("id" = String, Path)), request_body = MergeRequest,
    responses((status = OK, description = "The merged cause", body = CauseDetail)))]
async fn merge_causes(
    SignedIn { desk, caller }: SignedIn,
    Path(id): Path<String>,
    Body(request): Body<MergeRequest>,
) -> Reply<CauseDetail> {
    Ok(Json(desk.causes.merge(&caller, &id, &request).await?))
}
