//! Laravel's queues, through laravel-queue-rabbitmq. It rejects a job that has failed for good, with no error.

use restante_amqp::{Message, Table, TableBuf, Value};

use super::{Framework, Letter};
use crate::cause::{Report, integer_of, json, rewrite, text};

pub(super) static FRAMEWORK: Framework = Framework { rerun, ..Framework::new("laravel", report) };

const HEADER: &str = "laravel";
/// A job's names stand before its data.
const NAMES_WINDOW: usize = 1024;

fn job_name(letter: &Letter) -> Option<String> {
    if letter.headers.table(HEADER).is_none() && !matches!(letter.first_member?, b"uuid" | b"displayName") {
        return None;
    }
    let (mut shown, mut has_handler) = (None, false);
    json::members(text::head(&letter.message.body, NAMES_WINDOW), |name, value| match name {
        "displayName" => shown = json::string(value),
        "job" => has_handler = true,
        _ => {}
    });
    text::line(shown.filter(|_| has_handler || letter.headers.table(HEADER).is_some())?.as_bytes())
}

fn has_attempts(header: Table) -> bool {
    header.get("attempts").and_then(integer_of).is_some_and(|attempts| attempts > 0)
}

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    let (header, subject) = (letter.headers.table(HEADER), job_name(letter));
    let is_job = header.is_some() || subject.is_some();
    is_job.then(|| Report { retried: header.is_some_and(has_attempts), subject, ..FRAMEWORK.recognised() })
}

/// A worker fails a job without running it once its attempts are used or its `retryUntil` has passed. `queue:retry`
/// renews both. Only the job's own code knows a new deadline, so here the job gets none, and its `tries` limit it.
fn rerun(letter: &Letter) -> Option<Message> {
    let renewed = letter.headers.table(HEADER).filter(|header| has_attempts(*header)).map(|header| {
        let renew =
            |(name, value): (&[u8], _)| (name.to_vec(), if name == b"attempts" { Value::I32(0) } else { value });
        let header: TableBuf = header.iter().map(renew).collect();
        rewrite::with_header(letter.message, HEADER, Value::Table(header.as_table()))
    });
    let body = job_name(letter).and_then(|_| json::replace_number(&letter.message.body, &["retryUntil"], "null"));
    let Some(body) = body else { return renewed };
    Some(Message { body: body.into(), ..renewed.unwrap_or_else(|| letter.message.clone()) })
}
