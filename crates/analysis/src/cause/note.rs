//! Error notes: a consumer's reason for a reject, which comes apart from the letter.

use restante_amqp::Message;
use serde::Deserialize;

use super::{bytes_of, grouping, masked_signature, text};
use crate::masks::{Masks, Subject};
use crate::own::{CELERY_EVENTS, ERROR_NOTES};
use crate::{CauseKey, Origin};

/// A longer note keeps both ends.
const NOTE_BYTES: usize = 16 << 10;
/// Of one message with Celery's events.
const EVENTS_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorNote {
    pub vhost: String,
    /// `None` for a Celery task, whose id alone names it.
    pub queue: Option<String>,
    /// The message's `message_id`, or the task's id.
    pub id: String,
    /// An error or a whole stack trace. It is printable, and not empty.
    pub text: String,
}

#[derive(Deserialize)]
struct CeleryEvent {
    #[serde(rename = "type")]
    kind: String,
    uuid: Option<String>,
    exception: Option<String>,
    traceback: Option<String>,
}

impl ErrorNote {
    /// The notes in a message from the desk's queue. One that came there by another exchange has none, because its
    /// publisher may lack the right to write notes.
    pub fn read(vhost: &str, message: &Message, celery_events: bool) -> Vec<Self> {
        let note = |queue: Option<&str>, id: &[u8], text: &[u8]| {
            let (id, text) = (text::as_name(id)?.into(), text::both_ends(text, NOTE_BYTES));
            text::summary(text.as_bytes()).map(|_| Self { vhost: vhost.into(), queue: queue.map(Into::into), id, text })
        };
        if message.exchange == ERROR_NOTES {
            let named = text::as_name(&message.routing_key).zip(message.properties().correlation_id);
            return Vec::from_iter(named.and_then(|(queue, id)| note(Some(queue), id, &message.body)));
        }
        if !celery_events || message.exchange != CELERY_EVENTS || message.body.len() > EVENTS_BYTES {
            return Vec::new();
        }
        // A worker sends one event, or a list of those that it has gathered.
        let events = serde_json::from_slice::<Vec<CeleryEvent>>(&message.body)
            .or_else(|_| serde_json::from_slice(&message.body).map(|event| vec![event]));
        let failures = events.into_iter().flatten().filter(|event| event.kind == "task-failed");
        let of_failure = |event: CeleryEvent| {
            let text = event.traceback.filter(|trace| !trace.is_empty()).or(event.exception)?;
            note(None, event.uuid?.as_bytes(), text.as_bytes())
        };
        failures.filter_map(of_failure).collect()
    }
}

/// The id by which Celery's events name the task in a message.
pub fn task_id(message: &Message) -> Option<&str> {
    text::as_name(bytes_of(message.header("task").and(message.header("id"))?)?)
}

/// Gives the cause of a letter the text and the signature of a note, and returns the letter's error.
pub fn apply(note: &str, message: &Message, origin: &Origin, cause: &mut CauseKey, masks: &Masks) -> Option<String> {
    let error = text::summary(note.as_bytes())?;
    let (queue, taken_from) = (cause.queue.as_deref(), &cause.taken_from);
    let subject = Subject { queue, taken_from, origin, message, original: None, error: &error };
    cause.signature = masked_signature(masks, subject, note.contains('\n').then_some(note.as_bytes()));
    cause.text = grouping::text_of(&cause.signature);
    Some(error)
}
