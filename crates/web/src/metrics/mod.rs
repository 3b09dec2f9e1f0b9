//! `/metrics`, for Prometheus.

mod figures;

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use futures_util::future::{BoxFuture, OptionFuture};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::prometheus_text::{CONTENT_TYPE, encode};
use prometheus_client::registry::Registry;
use restante_desk::Tag;
use restante_input::visitor::Visitor;

use self::figures::DeskMetrics;
use crate::Site;
use crate::api::{Failure, SignedIn};

/// Takes a snapshot of the built-in broker, unless that has stopped.
pub type BrokerMetrics = Box<dyn Fn() -> BoxFuture<'static, Option<Box<dyn Collector>>> + Send + Sync>;

pub async fn scrape(State(site): State<Site>, mut request: Parts) -> Result<impl IntoResponse, Failure> {
    let is_open = site.desk.alert_settings().public_metrics.unwrap_or(Visitor::of(&request) != Visitor::Proxied);
    let caller = if is_open { None } else { Some(SignedIn::from_request_parts(&mut request, &site).await?.caller) };
    if let Some(caller) = &caller {
        caller.require_tag(Tag::Monitoring, "read the metrics")?;
    }
    let broker = OptionFuture::from(site.options.broker_metrics.as_ref().map(|snapshot| snapshot()));
    let (desk, broker) = tokio::join!(site.desk.snapshot(), broker);

    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(DeskMetrics { snapshot: desk, caller }));
    if let Some(broker) = broker.flatten() {
        registry.register_collector(broker);
    }
    encode(&mut text, &registry)
        .map_err(|_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the metrics cannot be written"))?;
    // Or a proxy's cache could hand one account's answer to anyone.
    let headers = [
        (header::CONTENT_TYPE, CONTENT_TYPE),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, text))
}
