//! Declaring the desk's own exchanges and queues.

use restante_amqp::client::{Channel, Connection, Error};
use restante_amqp::delay::{DELAY_HEADER, TARGET_HEADER, TIME_HEADER};
use restante_amqp::{ReplyCode, Table, TableBuf, Value};
use restante_analysis::own::{DEAD_LETTERS, OWN_ARGUMENT, intake_of, twin_of};

use super::product_of;

pub fn mark() -> TableBuf {
    TableBuf::new().with(OWN_ARGUMENT, Value::Bool(true))
}

/// Where `protect` sends letters.
pub async fn dead_letters(connection: &Connection) -> Result<(), Error> {
    let declare = async {
        let channel = connection.channel().await?;
        channel.declare_exchange(DEAD_LETTERS, "fanout", mark().as_table()).await?;
        queue(&channel, DEAD_LETTERS, mark()).await?;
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

/// The delaying twin `X.delayed` is a headers exchange. What asks to wait goes to a queue of the desk's, and all else
/// goes straight to `X`, its alternate exchange. Each twin has a queue of its own, because a message does not always
/// name the exchange that it came by.
///
/// A binding goes with its queue, and a delayed message would then take the alternate exchange and arrive early. So
/// the twin is also bound to an exchange with the queue's name, which passes such a message to the dead letters.
pub async fn twin(connection: &Connection, exchange: &str) -> Result<(), Error> {
    let (twin, intake) = (twin_of(exchange), intake_of(exchange));
    dead_letters(connection).await?;
    let channel = connection.channel().await?;
    // A message's own `expiration` runs while it is here, and a desk may be away for longer.
    let keeps_all = mark()
        .with("x-dead-letter-exchange", Value::text(DEAD_LETTERS))
        .with("x-dead-letter-strategy", Value::text("at-least-once"))
        .with("x-overflow", Value::text("reject-publish"));
    queue(&channel, &intake, keeps_all).await?;
    let passes_on = |to| mark().with("alternate-exchange", Value::text(to));
    channel.declare_exchange(&intake, "fanout", passes_on(DEAD_LETTERS).as_table()).await?;
    channel.bind_queue(&intake, &intake, "", Table::default()).await?;
    // The twin comes just before its bindings: until they are there, it delays nothing.
    channel.declare_exchange(&twin, "headers", passes_on(exchange).as_table()).await?;
    // A void matches a header with any value.
    let any = TableBuf::new().with("x-match", Value::text("any-with-x"));
    let any = [DELAY_HEADER, TIME_HEADER, TARGET_HEADER].iter().fold(any, |any, name| any.with(name, Value::Void));
    channel.bind_queue(&intake, &twin, "", any.as_table()).await?;
    channel.bind_exchange(&intake, &twin, "", any.as_table()).await
}

/// A direct exchange that passes on to `alternate` whatever matches none of its bindings. It is bound to itself with
/// `guard`, so a message that has this key is never passed on: with no queue bound for it, it is returned.
pub async fn return_exchange(channel: &Channel, name: &str, alternate: &str, guard: &str) -> Result<(), Error> {
    let arguments = mark().with("alternate-exchange", Value::text(alternate));
    channel.declare_exchange(name, "direct", arguments.as_table()).await?;
    channel.bind_exchange(name, name, guard, Table::default()).await
}

/// A quorum queue with no delivery limit, which a crashing desk could otherwise use up.
async fn queue(channel: &Channel, name: &str, arguments: TableBuf) -> Result<(), Error> {
    let mut arguments = arguments.with("x-queue-type", Value::text("quorum"));
    if product_of(channel.connection()).default_delivery_limit().is_some() {
        arguments.push("x-delivery-limit", Value::I64(-1));
    }
    channel.declare_queue(name, arguments.as_table()).await
}
