//! Publishing with confirms, so that a message that the broker refuses takes no other with it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use restante_amqp::client::{Confirmation, Connection, Error, Outcome};
use restante_amqp::{Message, ReplyCode};

use super::Connections;

/// A broker that is not blocked, and confirms nothing for this long, is given up on.
const CONFIRM_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Published {
    Confirmed,
    /// No queue is bound for it.
    Returned,
    /// A queue is full, or has failed.
    Nacked,
    /// The broker will not take this message, for this reason.
    Refused(String),
    /// It may or may not have arrived.
    Unknown,
}

impl Connections {
    /// Each message must have its own `x-restante-id`. Those for one exchange keep their order.
    pub async fn publish(&self, vhost: &str, messages: &[Message]) -> Vec<Published> {
        // A refusal closes the channel, and most are about the exchange.
        let mut by_exchange = BTreeMap::<&Bytes, Vec<usize>>::new();
        (0..).zip(messages).for_each(|(index, message)| by_exchange.entry(&message.exchange).or_default().push(index));
        let mut results = vec![Published::Unknown; messages.len()];
        for indexes in by_exchange.into_values() {
            let together = self.publish_together(vhost, indexes.iter().map(|&index| &messages[index]).collect()).await;
            for (&index, mut result) in indexes.iter().zip(together) {
                // Only a message that is sent alone is surely the one that was refused.
                if indexes.len() > 1 && matches!(result, Published::Refused(_)) {
                    result = self.publish_together(vhost, vec![&messages[index]]).await.pop().unwrap_or(result);
                }
                results[index] = result;
            }
        }
        results
    }

    async fn publish_together(&self, vhost: &str, messages: Vec<&Message>) -> Vec<Published> {
        let open = async {
            let channel = self.channel(vhost).await?;
            channel.confirm().await.map(|()| channel)
        };
        let Ok(channel) = open.await else { return vec![Published::Unknown; messages.len()] };
        let confirmations: Vec<_> = messages.into_iter().map(|message| channel.publish(message)).collect();
        let mut results = Vec::with_capacity(confirmations.len());
        for confirmation in confirmations {
            results.push(settled(confirmation, channel.connection()).await);
        }
        self.put_back(vhost, channel);
        results
    }
}

async fn settled(mut confirmation: Confirmation, connection: &Connection) -> Published {
    let mut was_blocked = false;
    let outcome = loop {
        match tokio::time::timeout(CONFIRM_TIME, &mut confirmation).await {
            Ok(outcome) => break outcome,
            Err(_) if connection.blocked().is_some() => was_blocked = true,
            Err(_) if std::mem::take(&mut was_blocked) => {}
            Err(_) => {
                connection.close().await;
                return Published::Unknown;
            }
        }
    };
    match outcome {
        Ok(Outcome::Confirmed) => Published::Confirmed,
        Ok(Outcome::Returned) => Published::Returned,
        Ok(Outcome::Nacked) => Published::Nacked,
        Err(error) if matches!(error, Error::Lost(_)) || error.is(ReplyCode::ConnectionForced) => Published::Unknown,
        Err(error) => Published::Refused(error.to_string()),
    }
}
