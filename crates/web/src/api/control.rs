//! Pausing, resuming and leaving.

use axum::Json;
use restante_desk::{Departure, LeaveRequest, PauseRequest, Pauses};
use utoipa_axum::routes;

use super::Routes;
use super::failure::Reply;
use super::input::Body;
use super::signed_in::SignedIn;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(pause_desk)).routes(routes!(resume_desk)).routes(routes!(leave))
}

/// Holds back every retry, forward and replay, on all desks of the ledger. For more than one queue it needs an administrator.
#[utoipa::path(post, path = "/pause", tag = "status", request_body = PauseRequest,
    responses((status = OK, description = "The pauses that hold now", body = Pauses)))]
async fn pause_desk(SignedIn { desk, caller }: SignedIn, Body(request): Body<PauseRequest>) -> Reply<Pauses> {
    Ok(Json(desk.control.pause(&caller, &request).await?))
}

/// Ends the pause with just that `queue`, or every pause.
#[utoipa::path(post, path = "/resume", tag = "status", request_body = PauseRequest,
    responses((status = OK, description = "The pauses that hold now", body = Pauses)))]
async fn resume_desk(SignedIn { desk, caller }: SignedIn, Body(request): Body<PauseRequest>) -> Reply<Pauses> {
    Ok(Json(desk.control.resume(&caller, &request).await?))
}

/// Puts open letters back in their queues, and removes all that the desk has declared. It needs an administrator.
#[utoipa::path(post, path = "/leave", tag = "status", request_body = LeaveRequest,
    responses((status = OK, description = "What was done, or would be", body = Departure)))]
async fn leave(SignedIn { desk, caller }: SignedIn, Body(request): Body<LeaveRequest>) -> Reply<Departure> {
    Ok(Json(desk.control.leave(&caller, request).await?))
}
