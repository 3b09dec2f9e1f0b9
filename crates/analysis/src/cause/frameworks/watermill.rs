//! Watermill, which rejects a failed message, or with its poison queue publishes a copy with the error in headers.

use restante_amqp::Message;

use super::{Framework, Letter, queue_name};
use crate::cause::{Report, rewrite, text};

/// It refuses a delivery with a header that is not a string, and by default requeues that without end.
pub(super) static FRAMEWORK: Framework =
    Framework { rerun, takes_only_text_headers: is_watermill, ..Framework::new("watermill", report) };

const REASON: &str = "reason_poisoned";
const TOPIC: &str = "topic_poisoned";
const HANDLER: &str = "handler_poisoned";

fn is_watermill(letter: &Letter) -> bool {
    letter.headers.bytes("_watermill_message_uuid").is_some()
}

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    let headers = is_watermill(letter).then_some(&letter.headers)?;
    Some(Report {
        moves: headers.bytes(REASON).is_some(),
        // By default a topic's queue has the topic's name.
        queue: headers.bytes(TOPIC).and_then(queue_name),
        error: headers.bytes(REASON).and_then(text::summary),
        subject: headers.bytes(HANDLER).and_then(text::line),
        ..FRAMEWORK.recognised()
    })
}

fn rerun(letter: &Letter) -> Option<Message> {
    let message = is_watermill(letter).then_some(letter.message)?;
    rewrite::without_headers(message, |name| matches!(name, REASON | TOPIC | HANDLER | "subscriber_poisoned"))
}
