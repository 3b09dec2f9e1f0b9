//! The doctor, the drawing of routes, and `protect`.

use axum::Json;
use restante_analysis::doctor::{self, Report};
use restante_analysis::protect::{ProtectRequest, Protection};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use super::failure::Reply;
use super::input::{Body, Query};
use super::signed_in::SignedIn;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(examine)).routes(routes!(draw_routes)).routes(routes!(protect))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Examined {
    /// By default all that the desk serves.
    vhost: Option<String>,
}

/// Reads the topology afresh, and reports on the queues and exchanges that the caller may read.
#[utoipa::path(get, path = "/doctor", tag = "doctor", params(Examined), responses((status = OK, description = "The findings", body = Report)))]
async fn examine(SignedIn { desk, caller }: SignedIn, Query(query): Query<Examined>) -> Reply<Report> {
    Ok(Json(desk.routes.doctor(&caller, query.vhost.as_deref()).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Neighbourhood {
    /// By default the desk's own.
    vhost: Option<String>,
    /// A queue: the routes from it and to it.
    around: Option<String>,
}

/// Where dead letters and delayed messages go, as of at most 10 seconds ago, in about 80 nodes at most.
#[utoipa::path(get, path = "/routes", tag = "doctor", params(Neighbourhood), responses((status = OK, description = "Nodes and edges", body = doctor::Routes)))]
async fn draw_routes(SignedIn { desk, caller }: SignedIn, Query(query): Query<Neighbourhood>) -> Reply<doctor::Routes> {
    Ok(Json(desk.routes.draw(&caller, query.vhost.as_deref(), query.around.as_deref()).await?))
}

/// Sends the dead letters of matching queues to the desk, by policy, or undoes that. It needs the `policymaker` tag.
#[utoipa::path(post, path = "/protect", tag = "doctor", request_body = ProtectRequest, responses((status = OK, description = "What was done, or would be", body = Protection)))]
async fn protect(SignedIn { desk, caller }: SignedIn, Body(request): Body<ProtectRequest>) -> Reply<Protection> {
    Ok(Json(desk.routes.protect(&caller, request).await?))
}
