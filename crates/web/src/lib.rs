//! Restante's HTTP API, web pages and metrics.
//!
//! It only translates: what a caller may see and do is decided by the desk.

mod api;
mod metrics;
mod over_tls;
mod pages;
mod public_path;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::FutureExt;
pub use metrics::BrokerMetrics;
pub use over_tls::OverTls;
pub use public_path::{below_public_path, check_public_path};
use restante_desk::Desk;

pub struct Options {
    /// Whoever presents it as a bearer token is the owner.
    pub token: String,
    pub broker_metrics: Option<BrokerMetrics>,
}

/// What every request shares.
#[derive(Clone)]
struct Site {
    desk: Arc<Desk>,
    options: Arc<Options>,
}

/// Each request must carry its [`restante_input::visitor::Visitor`].
pub fn router(desk: Arc<Desk>, options: Options) -> Router {
    let site = Site { desk, options: Arc::new(options) };
    Router::new()
        .nest(api::PREFIX, api::router())
        .route("/metrics", get(metrics::scrape))
        .merge(pages::router(&site))
        .layer(axum::middleware::from_fn(survive_panic))
        .with_state(site)
}

async fn survive_panic(request: Request, next: Next) -> Response {
    AssertUnwindSafe(next.run(request)).catch_unwind().await.unwrap_or_else(|_| {
        let why = "a bug in Restante has failed this request; its log says where";
        api::Failure::new(StatusCode::INTERNAL_SERVER_ERROR, why).into_response()
    })
}
