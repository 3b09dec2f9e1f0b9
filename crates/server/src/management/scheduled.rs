//! Scheduled messages: listing, counting, cancelling and moving them. RabbitMQ has no such routes.

use std::collections::BTreeSet;

use axum::body::Body;
use axum::http::StatusCode;
use jiff::Timestamp;
use restante_broker::{Change, Changed, Holder, Name, Scheduled, ScheduledId, ScheduledQuery};
use restante_input::spelling;
use serde::Deserialize;

use super::browse::{MOST_MESSAGES, write_preview};
use super::call::Call;
use super::failure::{Failure, Reply};
use super::fields;
use super::object::Object;
use super::waiting::{Patience, off_thread};

const MOST_BUCKETS: usize = 1000;
/// A century.
const LONGEST_STEP_SECONDS: usize = 3_155_760_000;

pub async fn list(call: Call) -> Reply {
    let query = ScheduledQuery {
        limit: call.count("limit", 100, MOST_MESSAGES)?,
        after: call.parsed("after", "the cursor of a message")?,
        due_from: time_parameter(&call, "due_from")?,
        due_before: time_parameter(&call, "due_before")?,
        message_id: call.parameter("message_id").map(Name::from),
        search: call.parsed("search", "a shorter text")?,
        truncate: call.flag("content").then_some(call.truncate()?),
    };
    let holders = holders(&call).await?;
    let scan = call.node.broker.read(|broker| broker.list_scheduled(holders, query)).await?;
    let page = call.scan(scan).await?;
    let next = page.messages.last().filter(|_| page.has_more).map(|last| last.cursor.to_string());
    off_thread(move || call.reply(|object| _ = object.put("next", next).array("items", &page.messages, write_message)))
        .await?
}

pub async fn summary(call: Call) -> Reply {
    let (holders, lateness) = (holders(&call).await?, call.node.broker.read(|broker| broker.release_lateness()).await?);
    call.reply(|object| {
        object.array("holders", &holders, |holder, object| {
            write_holder(holder, object);
            object.put("key", holder.key).put("count", holder.count).put("behind_seconds", holder.behind as f64 / 1e6);
        });
        object
            .object("lateness", |late| _ = late.put("counts", lateness.counts).put("sum_micros", lateness.sum_micros));
    })
}

pub async fn histogram(call: Call) -> Reply {
    let from = time_parameter(&call, "from")?.unwrap_or_else(|| micros(Timestamp::now()));
    let step = call.count("step", 3600, LONGEST_STEP_SECONDS)? as u64 * 1_000_000;
    let buckets = call.count("buckets", 24, MOST_BUCKETS)? as u64;
    let edges: Vec<_> = (0..=buckets).map(|bucket| from.saturating_add(bucket * step)).collect();
    let (holders, asked) = (holders(&call).await?, edges.clone());
    let scan = call.node.broker.read(move |broker| broker.count_scheduled(&holders, &asked)).await?;
    let counts = call.scan(scan).await?;
    call.reply(|object| {
        object.put("before", counts.first()).put("after", counts.last());
        object.array("buckets", edges.windows(2).zip(&counts[1..]), |(edges, count), bucket| {
            bucket.put("from", time(edges[0])).put("count", count);
        });
    })
}

pub async fn show(call: Call) -> Reply {
    let (id, truncate) = (id(&call)?, call.truncate()?);
    // A second look tells a message that was moved under the first from one that has gone.
    loop {
        let user = call.visitor.clone();
        let scan = call.node.broker.read(move |broker| broker.show_scheduled(&user, id, Some(truncate))).await??;
        if let Some(message) = call.scan(scan.ok_or_else(|| gone(id))?).await?.messages.pop() {
            return off_thread(move || call.reply(|object| write_message(&message, object))).await?;
        }
    }
}

pub async fn cancel(call: Call) -> Reply {
    change(call, Change::Cancel).await
}

pub async fn reschedule(call: Call, body: Body) -> Reply {
    #[derive(Deserialize)]
    struct Request {
        #[serde(deserialize_with = "spelling::time_field")]
        due: Timestamp,
    }
    let Request { due } = fields::read(body).await?;
    change(call, Change::Move(micros(due))).await
}

async fn change(call: Call, change: Change) -> Reply {
    let (id, patience) = (id(&call)?, Patience::begin());
    loop {
        let user = call.visitor.clone();
        match call.node.broker.write(move |broker| broker.change_scheduled(&user, id, change)).await?? {
            Changed::Done(message) => return call.reply(|object| write_message(&message, object)),
            Changed::Gone => return Err(gone(id)),
            Changed::Busy => patience.wait("the disk is behind; nothing was changed").await?,
        }
    }
}

/// Those that the visitor may read and the query asks for.
async fn holders(call: &Call) -> Reply<Vec<Holder>> {
    let keys =
        call.parameter("holders").map(|keys| keys.split(',').map(str::parse).collect::<Result<BTreeSet<u64>, _>>());
    let keys = keys.transpose().map_err(|_| Failure::bad_request("holders: expected keys with commas between them"))?;
    let user = call.visitor.clone();
    let mut holders = call.node.broker.read(move |broker| broker.holders(&user)).await?;
    let allows = |parameter, name: Option<&Name>| {
        call.parameter(parameter).is_none_or(|asked| name.is_some_and(|name| name.to_text() == asked))
    };
    holders.retain(|holder| {
        allows("vhost", Some(&holder.vhost))
            && allows("exchange", (!holder.is_queue).then_some(&holder.name))
            && allows("queue", holder.is_queue.then_some(&holder.name))
            && keys.as_ref().is_none_or(|keys| keys.contains(&holder.key))
    });
    Ok(holders)
}

fn id(call: &Call) -> Reply<ScheduledId> {
    let unknown =
        |()| Failure::new(StatusCode::NOT_FOUND, "not_found", format!("no scheduled message has the id {}", call.name));
    call.name.to_text().parse().map_err(unknown)
}

fn gone(id: ScheduledId) -> Failure {
    Failure::new(StatusCode::GONE, "gone", format!("message {id} is no longer scheduled: it was released or cancelled"))
}

fn time_parameter(call: &Call, name: &str) -> Reply<Option<u64>> {
    let time = call.parameter(name).map(spelling::time).transpose();
    Ok(time.map_err(|advice| Failure::bad_request(format!("{name}: {advice}")))?.map(|time| micros(time.at)))
}

/// Rounded up, so that nothing is early.
fn micros(time: Timestamp) -> u64 {
    (time.as_nanosecond().max(0) as u128).div_ceil(1000) as u64
}

/// A delay can outlast the calendar.
fn time(micros: u64) -> Timestamp {
    i64::try_from(micros).ok().and_then(|micros| Timestamp::from_microsecond(micros).ok()).unwrap_or(Timestamp::MAX)
}

fn write_holder(holder: &Holder, object: &mut Object) {
    object.text("vhost", &holder.vhost).text("holder", &holder.name);
    object.put("holder_type", if holder.is_queue { "queue" } else { "exchange" });
}

fn write_message(message: &Scheduled, object: &mut Object) {
    object.put("id", message.id.to_string()).put("due", time(message.due)).put("cursor", message.cursor.to_string());
    write_holder(&message.holder, object.put("retry", message.is_retry));
    write_preview(&message.preview, object);
}
