//! Brighter, which counts its requeues in a header and then rejects. Its letters carry no error.

use restante_amqp::{Message, Value};

use super::{Framework, Letter};
use crate::cause::{Report, integer_of, rewrite, text};

pub(super) static FRAMEWORK: Framework = Framework { rerun, ..Framework::new("brighter", report) };

const COUNTER: &str = "HandledCount";

fn handled_count(Letter { headers, .. }: &Letter) -> Option<i64> {
    integer_of(headers.get(COUNTER)?).filter(|_| headers.any(&["MessageType", "Topic"]).is_some())
}

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    let retried = handled_count(letter)? > 0;
    // Its `type` property holds a content type, and `MessageType` only tells a command from an event.
    Some(Report { retried, subject: letter.headers.bytes("Topic").and_then(text::line), ..FRAMEWORK.recognised() })
}

fn rerun(letter: &Letter) -> Option<Message> {
    (handled_count(letter)? > 0).then(|| rewrite::with_header(letter.message, COUNTER, Value::I32(0)))
}
