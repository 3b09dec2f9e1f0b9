//! The exchanges and queues that the desk declares for itself.

use restante_amqp::client::{Channel, Connection, Error};
use restante_amqp::{ReplyCode, Table, TableBuf, Value};

use crate::topology::{DEAD_LETTERS, OWN_ARGUMENT};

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
    // RabbitMQ 3 has no limit unless one is given, and would take -1 as one that every message has passed.
    let connection = channel.connection();
    let has_default_limit = connection.product() != "RabbitMQ" || !connection.version().starts_with("3.");
    let mut arguments = arguments.with("x-queue-type", Value::text("quorum"));
    if has_default_limit {
        arguments.push("x-delivery-limit", Value::I64(-1));
    }
    channel.declare_queue(name, arguments.as_table()).await
}
