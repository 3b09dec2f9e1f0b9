//! `restante send`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use anyhow::{Context, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use restante_desk::service::publisher::{SendRequest, SentMessage};
use restante_input::spelling::{self, Time};
use restante_input::text_file;

use super::Global;
use super::exit::Usage;
use super::vhost::VhostFlag;
use crate::terminal::{json_lines, note, say, text};
use crate::values;

/// What a broker takes unless it is told otherwise.
const BODY_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Command {
    /// The message, or - to read it from standard input
    body: OsString,
    /// The exchange [default: the one that takes --key for a queue's name]
    #[arg(long, value_name = "X")]
    exchange: Option<String>,
    /// The routing key
    #[arg(long, value_name = "K")]
    key: String,
    /// Deliver it after this long, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = spelling::duration, conflicts_with = "at")]
    delay: Option<Duration>,
    /// Deliver it at this time, such as 2027-01-31T09:30:00Z or "2027-01-31 09:30"
    #[arg(long, value_name = "TIME", value_parser = spelling::time)]
    at: Option<Time>,
    /// Let it expire after this long in a queue
    #[arg(long, value_name = "DURATION", value_parser = spelling::duration)]
    ttl: Option<Duration>,
    /// A header, whose value is sent as text. It may be repeated
    #[arg(long, value_name = "K=V", value_parser = values::header)]
    header: Vec<(String, String)>,
    /// Its content type, such as application/json
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// Its message_id, by which it can be moved or cancelled while it waits [default: a random one]
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    #[command(flatten)]
    vhost: VhostFlag,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let mut headers = BTreeMap::new();
        for (name, value) in self.header {
            if headers.insert(name.clone(), value).is_some() {
                bail!(Usage(format!("the header '{}' is given twice", text::line(&name))));
            }
        }
        let (client, is_timed) = (global.client()?, self.delay.is_some() || self.at.is_some());
        let request = SendRequest {
            vhost: self.vhost.vhost,
            exchange: self.exchange.unwrap_or_default(),
            routing_key: self.key,
            body: None,
            body_base64: Some(BASE64_STANDARD.encode(read_body(self.body)?)),
            headers,
            content_type: self.content_type,
            message_id: self.message_id,
            delay: self.delay.map(spelling::spelled),
            at: self.at.map(|at| text::echoed("--at", &at)),
            ttl: self.ttl.map(spelling::spelled),
        };
        let sent: SentMessage = client.post("send", &request).await?;
        if is_timed && sent.due.is_none() {
            note!("Its time has come already, so it did not wait.");
        }
        let id = text::line(&sent.message_id);
        match sent.due {
            _ if global.json => json_lines([&sent])?,
            Some(due) => say!("Scheduled message {id} for {}, {}.", text::time(due), text::relative(due)),
            None => say!("Sent message {id}."),
        }
        Ok(())
    }
}

fn read_body(argument: OsString) -> anyhow::Result<Vec<u8>> {
    if argument != "-" {
        return Ok(argument.into_vec());
    }
    text_file::read_at_most(io::stdin(), BODY_BYTES).context("cannot read the body, so nothing was sent")
}
