//! Health, status and the audit trail.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use restante_desk::{AuditEntry, AuditFilter, Concern, Page, Paging, Status};
use utoipa_axum::routes;

use super::Routes;
use super::failure::Reply;
use super::input::Query;
use super::signed_in::SignedIn;
use crate::Site;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(live)).routes(routes!(health)).routes(routes!(status)).routes(routes!(audit_trail))
}

#[derive(serde::Serialize, utoipa::ToSchema)]
struct Health {
    /// `ok` or `unavailable`.
    status: &'static str,
}

/// For a liveness probe: 200 while the process works, even without its broker or its ledger. It needs no account.
#[utoipa::path(get, path = "/live", tag = "status", security(()), responses((status = OK, description = "It works", body = Health)))]
async fn live() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Whether the desk reaches its broker and its ledger, and that has room. It needs no account.
#[utoipa::path(get, path = "/health", tag = "status", security(()), responses(
    (status = OK, description = "It does", body = Health),
    (status = SERVICE_UNAVAILABLE, description = "It does not", body = Health),
))]
async fn health(State(site): State<Site>) -> (StatusCode, Json<Health>) {
    let is_vital = |concern| matches!(concern, Concern::Connection | Concern::Ledger | Concern::LedgerFull);
    if site.desk.problems().iter().any(|problem| is_vital(problem.concern)) {
        return (StatusCode::SERVICE_UNAVAILABLE, Json(Health { status: "unavailable" }));
    }
    (StatusCode::OK, Json(Health { status: "ok" }))
}

/// Counts, the queues that are taken, and what is wrong.
#[utoipa::path(get, path = "/status", tag = "status", responses((status = OK, description = "The status", body = Status)))]
async fn status(SignedIn { desk, caller }: SignedIn) -> Json<Status> {
    Json(desk.overview.status(&caller).await)
}

/// Changes, exports and reads, newest first: everyone's for an administrator, else the caller's own.
#[utoipa::path(get, path = "/audit", tag = "status", params(AuditFilter, Paging), responses((status = OK, description = "A page", body = Page<AuditEntry>)))]
async fn audit_trail(
    SignedIn { desk, caller }: SignedIn,
    Query(paging): Query<Paging>,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Reply<Page<AuditEntry>> {
    let filter = AuditFilter::from_pairs(pairs, |name| matches!(name, "after" | "limit"))?;
    Ok(Json(desk.audit.trail(&caller, &filter, &paging).await?))
}
