//! RabbitMQ's management API. `docs/management-api.md` describes it for users.
//!
//! A handler copies plain views out of the broker's thread, and does everything else on its own.

mod bindings;
mod browse;
mod call;
mod connections;
mod definitions;
mod exchanges;
mod failure;
mod fields;
mod health;
mod lists;
mod messages;
mod object;
mod overview;
mod permissions;
mod policies;
mod queues;
mod scheduled;
mod statistics;
mod tables;
mod users;
mod vhosts;
mod waiting;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::routing::{MethodRouter, any, delete, get, post};
pub use definitions::{ImportError, Imported, import_definitions};
use failure::Failure;
pub use fields::LARGE_BODY_BYTES;
use restante_broker::PolicyKind;
use tokio::sync::Semaphore;

use crate::handle::Handle;
use crate::listener::Listener;
use crate::tls::Acceptor;

/// The release whose API this is. Tools choose their requests by it.
const RABBITMQ_VERSION: &str = "4.2.0";
/// The routes of what Restante does not have.
const UNSUPPORTED: [&str; 8] = [
    "parameters",
    "global-parameters",
    "shovels",
    "federation-links",
    "stream",
    "topic-permissions",
    "vhost-limits",
    "user-limits",
];

/// What the API tells of a [`Listener`].
pub struct Listening {
    /// As RabbitMQ names it: `amqp`, `amqp/ssl`, `http` or `https`.
    protocol: &'static str,
    address: SocketAddr,
    tls: Option<Acceptor>,
}

impl Listening {
    pub fn amqp(listener: &Listener) -> Self {
        Self::new(if listener.is_tls() { "amqp/ssl" } else { "amqp" }, listener)
    }

    pub fn http(listener: &Listener) -> Self {
        Self::new(if listener.is_tls() { "https" } else { "http" }, listener)
    }

    fn new(protocol: &'static str, listener: &Listener) -> Self {
        Self { protocol, address: listener.address(), tls: listener.tls.clone() }
    }
}

/// What every request shares.
struct Node {
    broker: Handle,
    name: String,
    listeners: Vec<Listening>,
    started: Instant,
    /// Lets a few scans at a time hold chunk views, slice by slice and in turn.
    scans: Semaphore,
}

/// Each request must carry its [`restante_input::visitor::Visitor`], and for the log its `ConnectInfo<SocketAddr>`.
pub fn router(broker: Handle, listeners: Vec<Listening>) -> Router {
    let name = format!("restante@{}", rustix::system::uname().nodename().to_string_lossy());
    let mut router = Router::new();
    for (path, methods) in routes() {
        router = router.route(&format!("/api/{path}"), methods.clone()).route(&format!("/api/{path}/"), methods);
    }
    for subject in UNSUPPORTED {
        let refuse = any(async move || Failure::bad_request(format!("Restante does not support /api/{subject}")));
        router = router.route(&format!("/api/{subject}"), refuse.clone());
        router = router.route(&format!("/api/{subject}/{{*rest}}"), refuse);
    }
    router
        .fallback(async || Failure::not_found())
        .method_not_allowed_fallback(async || Failure::method_not_allowed())
        .with_state(Arc::new(Node {
            broker,
            name,
            listeners,
            started: Instant::now(),
            scans: Semaphore::new(browse::AT_ONCE),
        }))
}

fn routes() -> Vec<(&'static str, MethodRouter<Arc<Node>>)> {
    let policies = |kind| get(move |call| policies::list(call, kind));
    let policy = |kind| {
        get(move |call| policies::show(call, kind))
            .put(move |call, body| policies::put(call, body, kind))
            .delete(move |call| policies::delete(call, kind))
    };
    vec![
        ("overview", get(overview::show)),
        ("version", get(overview::version)),
        ("feature-flags", get(overview::feature_flags)),
        ("cluster-name", get(overview::cluster_name).put(overview::set_cluster_name)),
        ("nodes", get(overview::nodes)),
        ("nodes/{name}", get(overview::node)),
        ("whoami", get(users::whoami)),
        ("aliveness-test/{vhost}", get(health::responds)),
        ("healthchecks/node", get(health::responds)),
        ("health/checks/{name}", get(health::named)),
        ("health/checks/port-listener/{name}", get(health::port)),
        ("health/checks/protocol-listener/{name}", get(health::protocols)),
        ("health/checks/certificate-expiration/{name}/{kind}", get(health::certificates)),
        ("health/checks/metadata-store/initialized", get(health::responds)),
        ("health/checks/metadata-store/initialized/with-data", get(health::responds)),
        ("queues", get(queues::list)),
        ("queues/detailed", get(queues::list)),
        ("queues/{vhost}", get(queues::list)),
        ("queues/{vhost}/{name}", get(queues::show).put(queues::put).delete(queues::delete)),
        ("queues/{vhost}/{name}/contents", delete(queues::purge)),
        ("queues/{vhost}/{name}/get", post(messages::get)),
        ("queues/{vhost}/{name}/peek", get(browse::peek)),
        ("queues/{vhost}/{name}/remove", post(browse::remove)),
        ("queues/{vhost}/{name}/bindings", get(bindings::of_queue)),
        ("exchanges", get(exchanges::list)),
        ("exchanges/{vhost}", get(exchanges::list)),
        ("exchanges/{vhost}/{name}", get(exchanges::show).put(exchanges::put).delete(exchanges::delete)),
        ("exchanges/{vhost}/{name}/publish", post(messages::publish)),
        // How rabbitmqadmin names the default exchange.
        ("exchanges/{vhost}//publish", post(messages::publish)),
        ("exchanges/{vhost}/{name}/bindings/source", get(bindings::from_exchange)),
        ("exchanges/{vhost}/{name}/bindings/destination", get(bindings::to_exchange)),
        ("bindings", get(bindings::list)),
        ("bindings/{vhost}", get(bindings::list)),
        ("bindings/{vhost}/e/{source}/{kind}/{name}", get(bindings::between).post(bindings::create)),
        ("bindings/{vhost}/e/{source}/{kind}/{name}/{properties}", get(bindings::show).delete(bindings::delete)),
        ("scheduled", get(scheduled::list)),
        ("scheduled/summary", get(scheduled::summary)),
        ("scheduled/histogram", get(scheduled::histogram)),
        ("scheduled/{name}", get(scheduled::show).patch(scheduled::reschedule).delete(scheduled::cancel)),
        ("connections", get(connections::list)),
        ("connections/{name}", get(connections::show).delete(connections::close)),
        ("connections/{name}/channels", get(connections::channels_of)),
        ("connections/username/{user}", get(connections::list).delete(connections::close)),
        ("channels", get(connections::channels)),
        ("channels/{name}", get(connections::channel)),
        ("consumers", get(connections::consumers)),
        ("consumers/{vhost}", get(connections::consumers)),
        ("vhosts", get(vhosts::list)),
        ("vhosts/{vhost}", get(vhosts::show).put(vhosts::put).delete(vhosts::delete)),
        ("vhosts/{vhost}/permissions", get(permissions::list)),
        ("vhosts/{vhost}/connections", get(connections::list)),
        ("vhosts/{vhost}/channels", get(connections::channels)),
        ("users", get(users::list)),
        ("users/without-permissions", get(users::without_permissions)),
        ("users/bulk-delete", post(users::delete_many)),
        ("users/{user}", get(users::show).put(users::put).delete(users::delete)),
        ("users/{user}/permissions", get(permissions::list)),
        ("permissions", get(permissions::list)),
        ("permissions/{vhost}/{user}", get(permissions::show).put(permissions::put).delete(permissions::delete)),
        ("policies", policies(PolicyKind::Regular)),
        ("policies/{vhost}", policies(PolicyKind::Regular)),
        ("policies/{vhost}/{name}", policy(PolicyKind::Regular)),
        ("operator-policies", policies(PolicyKind::Operator)),
        ("operator-policies/{vhost}", policies(PolicyKind::Operator)),
        ("operator-policies/{vhost}/{name}", policy(PolicyKind::Operator)),
        ("definitions", get(definitions::export).post(definitions::import)),
        ("definitions/{vhost}", get(definitions::export).post(definitions::import)),
    ]
}
