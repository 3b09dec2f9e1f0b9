//! An invoice worker that leaves reconnecting to lapin. It prints a line for each thing that it does.
//!
//! It files each invoice with a confirmed publish, rejects those that are not text, and ends at one that says `stop`.

use std::time::Duration;

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicRejectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};

const PERSISTENT: u8 = 2;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("give the broker's URL")?;
    let properties = ConnectionProperties::default()
        .enable_auto_recover()
        .configure_backoff(|backoff| backoff.with_max_delay(Duration::from_secs(1)).with_max_times(60));
    let connection = Connection::connect(&url, properties).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    channel.basic_qos(1, Default::default()).await?;
    declare(&channel).await?;

    let mut invoices =
        channel.basic_consume("invoices".into(), "filer".into(), Default::default(), Default::default()).await?;
    println!("consuming");
    while let Some(delivery) = invoices.next().await {
        let outcome = match delivery {
            Ok(invoice) if invoice.data == b"stop" => {
                invoice.ack(BasicAckOptions::default()).await?;
                return Ok(connection.close(200, "done".into()).await?);
            }
            Ok(invoice) => file(&channel, invoice).await,
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            channel.wait_for_recovery(error).await?;
        }
    }
    Err("the consumer was cancelled".into())
}

async fn declare(channel: &Channel) -> lapin::Result<()> {
    let mut dead_letters = FieldTable::default();
    dead_letters.insert("x-dead-letter-exchange".into(), AMQPValue::LongString("".into()));
    dead_letters.insert("x-dead-letter-routing-key".into(), AMQPValue::LongString("invoices.dead".into()));
    for queue in ["invoices.dead", "invoices.filed"] {
        channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), FieldTable::default()).await?;
    }
    channel.queue_declare("invoices".into(), QueueDeclareOptions::durable(), dead_letters).await.map(drop)
}

async fn file(channel: &Channel, invoice: Delivery) -> lapin::Result<()> {
    let Ok(text) = str::from_utf8(&invoice.data) else {
        return invoice.reject(BasicRejectOptions { requeue: false }).await.map(drop);
    };
    let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
    let confirm =
        channel.basic_publish("".into(), "invoices.filed".into(), Default::default(), &invoice.data, properties);
    if confirm.await?.await?.is_ack() {
        invoice.ack(BasicAckOptions::default()).await?;
        println!("filed {text}");
    } else {
        invoice.reject(BasicRejectOptions { requeue: true }).await?;
    }
    Ok(())
}
