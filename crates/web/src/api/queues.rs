//! Queues as they are in the broker, and sending a message to them.

use axum::Json;
use restante_desk::service::publisher::{SendRequest, SentMessage};
use restante_desk::service::queues::{Peek, PeekRequest, PruneReport, PruneRequest, QueuePage, QueueQuery};
use utoipa_axum::routes;

use super::Routes;
use super::failure::Reply;
use super::input::{Body, Query};
use super::signed_in::SignedIn;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_queues))
        .routes(routes!(peek_queue))
        .routes(routes!(prune_queue))
        .routes(routes!(send))
}

/// The queues of a virtual host, with their figures and the settings in force.
#[utoipa::path(get, path = "/queues", tag = "queues", params(QueueQuery), responses((status = OK, description = "A page", body = QueuePage)))]
async fn list_queues(SignedIn { desk, caller }: SignedIn, Query(query): Query<QueueQuery>) -> Reply<QueuePage> {
    Ok(Json(desk.queues.list(&caller, query).await?))
}

/// The first messages of a queue. On RabbitMQ they are taken and given back, which is why this is no GET. If that can cost
/// a delivery or the order, the answer is 409 unless `force` is set.
#[utoipa::path(post, path = "/queues/peek", tag = "queues", request_body = PeekRequest, responses((status = OK, description = "The messages", body = Peek)))]
async fn peek_queue(SignedIn { desk, caller }: SignedIn, Body(request): Body<PeekRequest>) -> Reply<Peek> {
    Ok(Json(desk.queues.peek(&caller, request).await?))
}

/// Removes a queue's old messages, or with `dry_run` counts them. Either may need `force`, as a peek does.
#[utoipa::path(post, path = "/queues/prune", tag = "queues", request_body = PruneRequest, responses((status = OK, description = "It is done", body = PruneReport)))]
async fn prune_queue(SignedIn { desk, caller }: SignedIn, Body(request): Body<PruneRequest>) -> Reply<PruneReport> {
    Ok(Json(desk.queues.prune(&caller, request).await?))
}

/// Publishes one persistent message, now or later.
#[utoipa::path(post, path = "/send", tag = "queues", request_body = SendRequest, responses((status = OK, description = "The broker has confirmed it", body = SentMessage)))]
async fn send(SignedIn { desk, caller }: SignedIn, Body(request): Body<SendRequest>) -> Reply<SentMessage> {
    Ok(Json(desk.publisher.send(&caller, request).await?))
}
