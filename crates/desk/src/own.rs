//! The exchanges, queues and policy that the desk declares for itself. Users' brokers hold them, so no name may change.

use restante_amqp::client::{Channel, Connection, Error};
use restante_amqp::{ReplyCode, Table, TableBuf, Value};

use crate::link::Product;
use crate::topology::{Arguments, ListedPolicy};

/// Marks a queue or an exchange as the desk's own.
pub const OWN_ARGUMENT: &str = "x-restante-own";
/// What the names of the desk's own start with.
pub const OWN_PREFIX: &str = "restante.";
/// The exchange and the queue where `protect` sends dead letters.
pub const DEAD_LETTERS: &str = "restante.dead-letters";
/// The way back to a queue.
pub const RETURN_EXCHANGE: &str = "restante.return";
/// Where the built-in broker keeps the letters that have no route.
pub const UNROUTED_QUEUE: &str = "amq.restante.unrouted";
/// The name of an exchange's delaying twin is its own and this.
pub const TWIN_SUFFIX: &str = ".delayed";
/// The name of a twin's queue is this and that of its exchange.
pub const INTAKE_PREFIX: &str = "restante.delayed.";
/// A pattern for the start of the name of any of the desk's queues.
pub const OWN_QUEUES: &str = r"restante\.(?:dead-letters$|delayed\.)";
pub const SHIELD_POLICY: &str = "restante.own-queues";

pub fn twin_of(exchange: &str) -> String {
    format!("{exchange}{TWIN_SUFFIX}")
}

pub fn intake_of(exchange: &str) -> String {
    format!("{INTAKE_PREFIX}{exchange}")
}

/// Only one policy applies to a queue, so this one, which limits nothing, keeps weaker ones off the desk's queues.
pub fn shield_policy(above_priority: i64) -> ListedPolicy {
    ListedPolicy {
        name: SHIELD_POLICY.into(),
        vhost: None,
        pattern: format!("^{OWN_QUEUES}"),
        apply_to: "queues".into(),
        priority: above_priority.saturating_add(1),
        definition: Arguments([("overflow".into(), "reject-publish".into())].into_iter().collect()),
    }
}

pub fn mark() -> TableBuf {
    TableBuf::new().with(OWN_ARGUMENT, Value::Bool(true))
}

/// Where `protect` sends letters.
pub async fn declare_dead_letters(connection: &Connection) -> Result<(), Error> {
    let declare = async {
        let channel = connection.channel().await?;
        channel.declare_exchange(DEAD_LETTERS, "fanout", mark().as_table()).await?;
        declare_queue(&channel, DEAD_LETTERS, mark()).await?;
        channel.bind_queue(DEAD_LETTERS, DEAD_LETTERS, "", Table::default()).await
    };
    match declare.await {
        // Someone with more rights, or other wishes, may have declared them.
        Err(error) if error.is(ReplyCode::AccessRefused) || error.is(ReplyCode::PreconditionFailed) => {
            connection.channel().await?.inspect_queue(DEAD_LETTERS).await.map(drop).map_err(|_| error)
        }
        declared => declared,
    }
}

/// A quorum queue with no delivery limit, which a crashing desk could otherwise use up.
pub async fn declare_queue(channel: &Channel, name: &str, arguments: TableBuf) -> Result<(), Error> {
    let mut arguments = arguments.with("x-queue-type", Value::text("quorum"));
    if Product::of(channel.connection()).default_delivery_limit().is_some() {
        arguments.push("x-delivery-limit", Value::I64(-1));
    }
    channel.declare_queue(name, arguments.as_table()).await
}
