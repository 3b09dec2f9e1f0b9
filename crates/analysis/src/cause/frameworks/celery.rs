//! Celery, whose letters name their task and carry no error.

use restante_amqp::{Message, Value};

use super::{Framework, Letter};
use crate::cause::{Report, rewrite, text};

pub(super) static FRAMEWORK: Framework =
    Framework { rerun, ignores_routing_key: is_celery, ..Framework::new("celery", report) };

/// Applications also use the header `task`.
fn is_celery(Letter { headers, .. }: &Letter) -> bool {
    headers.bytes("task").is_some() && headers.any(&["id", "retries"]).is_some()
}

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    Some(Report {
        subject: text::line(letter.headers.bytes("task")?),
        framework: is_celery(letter).then_some(&FRAMEWORK),
        retried: letter.headers.is_above("retries", 0),
        ..Report::default()
    })
}

/// A worker acknowledges a task that is past its `expires`, and does not run it.
///
/// `retries` stays. It never keeps a task from running, and the task's own code may depend on it.
fn rerun(letter: &Letter) -> Option<Message> {
    letter.headers.bytes("expires")?;
    is_celery(letter).then(|| rewrite::with_header(letter.message, "expires", Value::Void))
}

/// On quorum queues Celery spells a delay as 28 binary digits before the routing key.
pub fn without_celery_delay(key: &[u8]) -> Option<&[u8]> {
    let (digits, plain) = key.split_at_checked(2 * 28)?;
    digits.chunks(2).all(|word| matches!(word, b"0." | b"1.")).then_some(plain)
}
