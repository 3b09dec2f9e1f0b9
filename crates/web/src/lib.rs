//! Restante's HTTP API, web pages and metrics.
//!
//! It only translates: what a caller may see and do is decided by the desk.

mod api;
mod metrics;
mod over_tls;
mod pages;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
pub use metrics::BrokerMetrics;
pub use over_tls::OverTls;
use restante_desk::Desk;

pub struct Options {
    /// Whoever presents it as a bearer token is the owner.
    pub token: String,
    pub broker_metrics: Option<BrokerMetrics>,
}

/// What every request shares.
#[derive(Clone)]
struct Site {
    desk: Desk,
    options: Arc<Options>,
    sessions: Arc<pages::Sessions>,
}

/// Each request must carry its [`restante_input::visitor::Visitor`].
pub fn router(desk: Desk, options: Options) -> Router {
    let site = Site { desk, options: Arc::new(options), sessions: Arc::default() };
    Router::new()
        .nest(api::PREFIX, api::router())
        .route("/metrics", get(metrics::scrape))
        .merge(pages::router(&site))
        .with_state(site)
}
