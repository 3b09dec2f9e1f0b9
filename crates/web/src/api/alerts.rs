//! Alerts and their receivers.

use axum::Json;
use restante_desk::Page;
use restante_desk::alerts::Alert;
use restante_desk::alerts::notify::{ReceiverStatus, ReceiverTest};
use utoipa_axum::routes;

use super::Routes;
use super::failure::Reply;
use super::signed_in::SignedIn;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_alerts)).routes(routes!(list_receivers)).routes(routes!(test_receivers))
}

/// The alerts that fire now: the most severe first, and then the oldest.
#[utoipa::path(get, path = "/alerts", tag = "alerts", responses((status = OK, description = "The alerts", body = Page<Alert>)))]
async fn list_alerts(SignedIn { desk, caller }: SignedIn) -> Json<Page<Alert>> {
    Json(Page::whole(desk.alerts.firing(&caller)))
}

/// The receivers, and how deliveries to them have gone. For administrators.
#[utoipa::path(get, path = "/alerts/receivers", tag = "alerts", responses(
    (status = OK, description = "The receivers", body = Page<ReceiverStatus>),
))]
async fn list_receivers(SignedIn { desk, caller }: SignedIn) -> Reply<Page<ReceiverStatus>> {
    Ok(Json(Page::whole(desk.alerts.receivers(&caller)?)))
}

/// Sends a test notice to each receiver, once. For administrators.
#[utoipa::path(post, path = "/alerts/test", tag = "alerts", responses(
    (status = OK, description = "The outcome for each receiver", body = Page<ReceiverTest>),
))]
async fn test_receivers(SignedIn { desk, caller }: SignedIn) -> Reply<Page<ReceiverTest>> {
    Ok(Json(Page::whole(desk.alerts.test_receivers(&caller).await?)))
}
