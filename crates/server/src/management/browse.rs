//! Looking at messages without taking them, and removing those that were seen.

use axum::body::Body;
use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use restante_broker::{LaneScan, Peeked, Preview, Progress, QueuedId, Visitor};

use super::call::Call;
use super::failure::{Failure, Reply};
use super::fields;
use super::object::{Object, View};
use super::waiting::{Patience, off_thread};
use crate::handle::Stopped;

pub const AT_ONCE: usize = 2;
/// The most messages in one answer.
pub const MOST_MESSAGES: usize = 10_000;

impl Call {
    /// Carries a scan back and forth between the broker's thread and one that may wait for the disk.
    /// When the client hangs up, it ends with its slice.
    pub async fn scan<V: Visitor + Send + 'static>(&self, mut scan: LaneScan<V>) -> Reply<V::Outcome> {
        let mut patience = Patience::begin();
        loop {
            let turn = self.node.scans.acquire().await.map_err(|_| Stopped)?;
            let supplied = self.node.broker.read(move |broker| {
                broker.supply(&mut scan);
                scan
            });
            let mut supplied = supplied.await?;
            let progress;
            (progress, scan) = off_thread(move || (supplied.read(), supplied)).await?;
            drop(turn);
            match progress
                .map_err(|why| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "unreadable", why.to_string()))?
            {
                Progress::Done => return Ok(scan.finish()),
                Progress::More => patience = Patience::begin(),
                Progress::Waiting => patience.wait("the disk is behind").await?,
            }
        }
    }

    /// How much of each body is asked for.
    pub fn truncate(&self) -> Reply<usize> {
        Ok(self.parsed("truncate", "a number of bytes")?.unwrap_or(usize::MAX))
    }
}

pub async fn peek(call: Call) -> Reply {
    let (name, view) = (call.name.clone(), View::of(&call)?);
    let (count, truncate) = (call.count("count", 10, MOST_MESSAGES)?, call.truncate()?);
    let scan = call.act(move |broker, caller, _| Ok(broker.peek(caller, &name, count, truncate)?)).await?;
    let messages = call.scan(scan).await?;
    Ok(off_thread(move || view.reply_array(&messages, write_peeked)).await?)
}

pub async fn remove(call: Call, body: Body) -> Reply {
    #[derive(serde::Deserialize)]
    struct Request {
        ids: Vec<String>,
    }
    let Request { ids } = fields::read(body).await?;
    let ids: Option<Vec<QueuedId>> = ids.iter().map(|id| id.parse().ok()).collect();
    let expected = || Failure::bad_request(format!("ids: expected at most {MOST_MESSAGES} of those that peek gives"));
    let mut ids = ids.filter(|ids| ids.len() <= MOST_MESSAGES).ok_or_else(expected)?;
    let (mut removed, patience) = (0, Patience::begin());
    loop {
        let name = call.name.clone();
        let count;
        (count, ids) = call.act(move |broker, caller, _| Ok(broker.remove_peeked(caller, &name, ids)?)).await?;
        removed += count;
        if ids.is_empty() {
            return call.reply(|object| _ = object.put("removed", removed));
        }
        patience.wait("the disk is behind; some of the messages are still there").await?;
    }
}

fn write_peeked(Peeked { id, expires_in, preview, redelivered }: &Peeked, object: &mut Object) {
    object.put("id", id.to_string()).put("expires_in_ms", expires_in.map(|micros| micros.div_ceil(1000)));
    write_preview(preview, object.put("redelivered", redelivered));
}

pub fn write_preview(preview: &Preview, object: &mut Object) {
    object.text("exchange", &preview.exchange).text("routing_key", &preview.routing_key);
    object.put("message_id", preview.message_id.as_ref().map(|id| id.to_text())).put("body_bytes", preview.body_bytes);
    if let Some(content) = &preview.content {
        object.put("exchange_base64", STANDARD.encode(&*preview.exchange));
        object.put("routing_key_base64", STANDARD.encode(&*preview.routing_key));
        object.put("properties_base64", STANDARD.encode(&content.properties));
        object.put("body_base64", STANDARD.encode(&content.body));
    }
}
