//! Looking at messages without taking them.

use std::time::Instant;

use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use restante_broker::{Glimpse, Peeked, Progress, Survey, Visitor};

use super::call::Call;
use super::failure::{Failure, Reply};
use super::listing::off_thread;
use super::messages::{PATIENCE, RETRY_INTERVAL};
use super::object::{Object, View, json_reply};
use crate::handle::Stopped;

pub const AT_ONCE: usize = 2;
/// The most messages in one answer.
pub const MOST_MESSAGES: usize = 10_000;

impl Call {
    /// Carries a survey back and forth between the broker's thread and one that may wait for the disk.
    /// When the client hangs up, it ends with its slice.
    pub async fn survey<V: Visitor + Send + 'static>(&self, mut survey: Survey<V>) -> Reply<V::Outcome> {
        let mut progressed = Instant::now();
        loop {
            let turn = self.node.surveys.acquire().await.map_err(|_| Stopped)?;
            let supplied = self.node.broker.read(move |broker| {
                broker.supply(&mut survey);
                survey
            });
            let mut supplied = supplied.await?;
            let progress;
            (progress, survey) = off_thread(move || (supplied.read(), supplied)).await?;
            drop(turn);
            match progress
                .map_err(|why| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "unreadable", why.to_string()))?
            {
                Progress::Done => return Ok(survey.finish()),
                Progress::More => progressed = Instant::now(),
                Progress::Waiting if progressed.elapsed() < PATIENCE => tokio::time::sleep(RETRY_INTERVAL).await,
                Progress::Waiting => return Err(Failure::unavailable("the disk is behind")),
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
    let survey = call.act(move |broker, caller, _| Ok(broker.peek(caller, &name, count, truncate)?)).await?;
    let messages = call.survey(survey).await?;
    let write = move || {
        let mut out = Vec::new();
        view.write_array(&mut out, &view.columns, &messages, |Peeked { glimpse, redelivered }, object| {
            write_glimpse(glimpse, object.put("redelivered", redelivered));
        });
        json_reply(out)
    };
    Ok(off_thread(write).await?)
}

pub fn write_glimpse(glimpse: &Glimpse, object: &mut Object) {
    object.text("exchange", &glimpse.exchange).text("routing_key", &glimpse.routing_key);
    object.put("message_id", glimpse.message_id.as_ref().map(|id| id.to_text())).put("body_bytes", glimpse.body_bytes);
    if let Some(content) = &glimpse.content {
        object.put("exchange_base64", STANDARD.encode(&*glimpse.exchange));
        object.put("routing_key_base64", STANDARD.encode(&*glimpse.routing_key));
        object.put("properties_base64", STANDARD.encode(&content.properties));
        object.put("body_base64", STANDARD.encode(&content.body));
    }
}
