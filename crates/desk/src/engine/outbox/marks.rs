//! Making sure that what the broker has confirmed on a twin has reached the ledger.
//!
//! A mark is a message with the ledger's time, which a desk puts at the end of the twin's queue. Whichever desk reads
//! it has stored all that was confirmed before that time, and says so in the ledger.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use restante_amqp::{Message, Properties, ReplyCode, TableBuf, Value};
use restante_analysis::own::{MARK_HEADER, intake_of};
use restante_ledger::{HeldBack, TwinQueue};
use tokio::time::{Instant, sleep, timeout};

use super::Outbox;
use crate::Result;
use crate::engine::Concern;
use crate::link::{ApiError, Published};
use crate::lock::Lock;

/// A mark that has not been read after this long may be lost.
const MARK_AGAIN: Duration = Duration::from_secs(5);
/// How long a person waits for the marks to be confirmed, and then to be read.
const CONFIRM_TIME: Duration = Duration::from_secs(2);
const READ_TIME: Duration = Duration::from_secs(8);
const AT_ONCE: usize = 16;

/// By virtual host and exchange, the last mark that was sent for the sake of a message that is due.
#[derive(Default)]
pub struct Marks(Lock<BTreeMap<(String, String), Mark>>);

struct Mark {
    time: i64,
    /// `None` while it is being published.
    sent: Option<Instant>,
}

impl Outbox {
    /// Sends the marks that these wait for, unless they are on their way. It holds up no other sending.
    pub(super) fn mark_held_back(self: &Arc<Self>, vhost: &str, held_back: Vec<HeldBack>) {
        for HeldBack { exchange, due, now } in held_back {
            let (key, mut marks) = ((vhost.to_owned(), exchange), self.marks.0.lock());
            if marks.get(&key).is_some_and(|it| it.sent.is_none_or(|sent| it.time > due && sent.elapsed() < MARK_AGAIN))
            {
                continue;
            }
            marks.insert(key.clone(), Mark { time: now, sent: None });
            let outbox = self.clone();
            self.context.tasks.spawn(async move {
                let is_sent = outbox.mark(&key.0, &key.1, now).await;
                if !is_sent {
                    sleep(MARK_AGAIN / 10).await;
                }
                let time = if is_sent { now } else { 0 };
                outbox.marks.0.lock().insert(key.clone(), Mark { time, sent: Some(Instant::now()) });
                // It may have been read before it was confirmed, and later messages may be due by now.
                outbox.wakeups.due_in(&key.0, Duration::ZERO);
            });
        }
    }

    /// Waits until the ledger has all that the broker has confirmed on the twins of the exchanges that are `wanted`.
    /// Returns false if the broker is away, or if that takes long.
    pub async fn catch_up(&self, wanted: impl Fn(&str, &str) -> bool) -> Result<bool> {
        let ledger = &self.context.ledger;
        let mut twins = ledger.twin_queues().await?;
        twins.retain(|it| wanted(&it.vhost, &it.exchange));
        if twins.is_empty() {
            return Ok(true);
        }
        // The clock has whole milliseconds, and a mark from before this call must not count.
        let mut pause = Duration::from_millis(1);
        sleep(pause).await;
        let time = ledger.now().await?.as_millisecond();
        let marks =
            Vec::from_iter(twins.iter().map(|it| timeout(CONFIRM_TIME, self.mark(&it.vhost, &it.exchange, time))));
        let (deadline, mut marks) = (Instant::now() + READ_TIME, stream::iter(marks).buffered(AT_ONCE));
        let mut sent = Vec::new();
        while let Ok(Some(is_sent)) = tokio::time::timeout_at(deadline, marks.next()).await {
            sent.push(is_sent == Ok(true));
        }
        let marked = Vec::from_iter(twins.iter().zip(sent).filter(|(_, is_sent)| *is_sent).map(|(it, _)| it));
        let is_marked =
            |it: &TwinQueue| marked.iter().any(|twin| (&twin.vhost, &twin.exchange) == (&it.vhost, &it.exchange));
        while ledger.twin_queues().await?.iter().any(|it| it.caught_up < time && is_marked(it)) {
            if Instant::now() > deadline {
                return Ok(false);
            }
            sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_millis(100));
        }
        Ok(marked.len() == twins.len())
    }

    /// Returns whether the ledger will learn of it.
    async fn mark(&self, vhost: &str, exchange: &str, time: i64) -> bool {
        let (name, headers, mut properties) =
            (intake_of(exchange), TableBuf::new().with(MARK_HEADER, Value::I64(time)), Vec::new());
        // The lowest priority, so that it overtakes nothing.
        Properties { headers: Some(headers.as_table()), priority: Some(0), ..Properties::default() }
            .write(&mut properties);
        let (routing_key, properties) = (Default::default(), properties.into());
        let mark = Message { exchange: name.clone().into(), routing_key, properties, body: "mark".into() };
        let subject = Concern::Sending.of(vhost, Some(&name));
        let why = match self.connections.publish(vhost, &[mark]).await.pop() {
            Some(Published::Confirmed) => {
                self.context.health.clear(subject);
                return true;
            }
            Some(Published::Refused(why)) => why,
            Some(Published::Returned) => "it has no route".into(),
            _ if self.is_deleted(vhost).await => return self.pass_without_mark(vhost, exchange, time).await,
            _ => return false,
        };
        // What is left of a twin may have been deleted, and then nothing can be on its way.
        let is_empty = match self.context.broker.inspect(vhost, &name).await {
            Ok(counts) => counts.messages == 0 && !why.starts_with("ACCESS_REFUSED"),
            Err(error) => error.is(ReplyCode::NotFound),
        };
        if is_empty {
            return self.pass_without_mark(vhost, exchange, time).await;
        }
        let message = format!("keyed messages wait in the ledger: the desk cannot publish to '{name}': {why}");
        self.context.health.report(subject, message);
        false
    }

    /// For a twin's queue that can hold nothing. Returns true.
    async fn pass_without_mark(&self, vhost: &str, exchange: &str, time: i64) -> bool {
        self.context.health.forget(Concern::Sending.of(vhost, Some(&intake_of(exchange))));
        self.committer.note_marks(vhost, [(exchange.into(), time)].into()).await;
        true
    }

    /// A connection is also refused for lack of permissions, so the management API has to agree.
    async fn is_deleted(&self, vhost: &str) -> bool {
        self.connections.get(vhost).await.is_err_and(|error| error.is(ReplyCode::NotAllowed))
            && matches!(self.context.broker.topology(vhost, Duration::ZERO).await, Err(ApiError::NotFound(_)))
    }
}
