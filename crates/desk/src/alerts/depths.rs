//! How many messages the dead-letter queues of one virtual host hold now.
//!
//! RabbitMQ's statistics are seconds old, or switched off. A passive declare gives the ready messages at once, so the
//! management API is asked only for those that another consumer holds.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use restante_amqp::ReplyCode;
use restante_amqp::client::{self, QueueCounts};

use super::Monitor;
use super::statistics::Listed;
use crate::link::{ApiError, TOTALS};

const API_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depth {
    pub ready: u64,
    /// With the unacknowledged, unless this desk is the consumer.
    pub total: u64,
}

pub struct Question<'a> {
    pub vhost: &'a str,
    pub queue: &'a str,
    pub may_declare: bool,
    /// This desk consumes from it.
    pub is_consumed: bool,
}

#[derive(Default)]
pub struct Depths {
    /// Queues that the broker will not let us declare, which it would log each time.
    refused: HashSet<String>,
    /// Of the queues that were not empty.
    last: HashMap<String, u64>,
}

impl Depths {
    pub fn was_empty(&self, queue: &str) -> bool {
        !self.last.contains_key(queue)
    }

    /// `None` if the broker does not say.
    pub async fn measure(
        &mut self,
        monitor: &Monitor,
        question: &Question<'_>,
    ) -> Result<Option<Depth>, client::Error> {
        let (queue, last) = (question.queue, self.last.get(question.queue).copied().unwrap_or_default());
        let counts = match question.may_declare && !self.refused.contains(queue) {
            true => self.inspect(monitor, question).await?,
            false => None,
        };
        let depth = match counts {
            // With `basic.get` a client can hold messages and be no consumer, but then fewer are ready than before.
            Some(QueueCounts { messages, consumers })
                if question.is_consumed || (consumers == 0 && u64::from(messages) >= last) =>
            {
                Some(Depth { ready: messages.into(), total: messages.into() })
            }
            Some(counts) => Some(reconcile(counts, ask_api(monitor, question).await.unwrap_or_default())),
            None => ask_api(monitor, question).await,
        };
        match depth {
            Some(Depth { total: 0, .. }) => self.last.remove(queue),
            Some(Depth { total, .. }) => self.last.insert(queue.into(), total),
            None => None,
        };
        Ok(depth)
    }

    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.refused.retain(|queue| exists(queue));
        self.last.retain(|queue, _| exists(queue));
    }

    async fn inspect(
        &mut self,
        monitor: &Monitor,
        question: &Question<'_>,
    ) -> Result<Option<QueueCounts>, client::Error> {
        match monitor.context.broker.inspect(question.vhost, question.queue).await {
            Err(error) if error.is(ReplyCode::AccessRefused) || error.is(ReplyCode::ResourceLocked) => {
                self.refused.insert(question.queue.into());
                Ok(None)
            }
            // Also while the queue's node is down, so only the API can say that it is gone.
            Err(error) if error.is(ReplyCode::NotFound) => Ok(None),
            counts => counts.map(Some),
        }
    }
}

async fn ask_api(monitor: &Monitor, question: &Question<'_>) -> Option<Depth> {
    let (api, path) = (monitor.context.broker.api(), ["queues", question.vhost, question.queue]);
    match tokio::time::timeout(API_TIMEOUT, api.get::<Listed>(&path, &TOTALS)).await.ok()? {
        Err(ApiError::NotFound(_)) if monitor.inventory.queue_names(question.vhost).is_some() => Some(Depth::default()),
        listed => listed.ok()?.depth(question.is_consumed),
    }
}

/// `listed` may be older than `counts`, and no message may be counted in both.
fn reconcile(counts: QueueCounts, listed: Depth) -> Depth {
    let ready = u64::from(counts.messages);
    // What has left the ready messages since then may be with a consumer. With none, it was purged or has expired.
    let held = if counts.consumers > 0 { listed.total } else { listed.total.saturating_sub(listed.ready) };
    Depth { ready, total: listed.total.min(ready.saturating_add(held)).max(ready) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_statistics_count_no_message_twice() {
        for (story, (messages, consumers), (ready, total), expected) in [
            ("both agree", (7, 1), (7, 12), 12),
            ("a consumer died, and its five came back", (12, 0), (7, 12), 12),
            ("a consumer has just taken all", (0, 1), (12, 12), 12),
            ("it was purged", (0, 0), (12, 12), 0),
            ("a client holds five by basic.get", (7, 0), (7, 12), 12),
            ("there are no statistics yet", (12, 1), (0, 0), 12),
        ] {
            assert_eq!(
                reconcile(QueueCounts { messages, consumers }, Depth { ready, total }).total,
                expected,
                "{story}"
            );
        }
    }
}
