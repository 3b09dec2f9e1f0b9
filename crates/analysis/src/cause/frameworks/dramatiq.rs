//! Dramatiq, which keeps the source and the traceback in a JSON body.
//!
//! A replay keeps `options.retries`. Dramatiq's own retry drops all headers, so with a new count a replay that failed
//! again would become another letter, and a canary's death would go unseen.

use memchr::memmem;
use serde_json::value::RawValue;

use super::{BODY_WINDOW, Framework, Letter};
use crate::cause::{Report, json, text};

pub(super) static FRAMEWORK: Framework = Framework { suffixes: &[SUFFIX], ..Framework::new("dramatiq", report) };

const SUFFIX: &str = ".XQ";

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    if !letter.taken_from.ends_with(SUFFIX) && !matches!(letter.first_member?, b"queue_name" | b"actor_name") {
        return None;
    }
    let body = &letter.message.body;
    let (mut queue, mut actor, mut options) = (None, None, None);
    json::members(text::head(body, BODY_WINDOW), |name, value| match name {
        "queue_name" => queue = json::string(value),
        "actor_name" => actor = json::string(value),
        "options" => options = Some(value.get().as_bytes()),
        _ => {}
    });
    let actor = actor?;
    // They follow the arguments, which may be huge.
    let at_the_end = || {
        let end = text::tail(body, BODY_WINDOW);
        memmem::rfind(end, b"\"options\":").map(|at| &end[at + "\"options\":".len()..])
    };
    let (mut traceback, mut retried) = (None, false);
    json::members(options.or_else(at_the_end).unwrap_or_default(), |name, value: &RawValue| match name {
        "traceback" => traceback = json::string(value),
        "retries" => retried = value.get().parse().is_ok_and(|retries: i64| retries > 0),
        _ => {}
    });
    Some(Report {
        queue: queue.filter(|queue| text::as_name(queue.as_bytes()).is_some()),
        error: traceback.as_ref().and_then(|traceback| text::summary(traceback.as_bytes())),
        trace: traceback.map(|traceback| traceback.into_bytes().into()),
        retried,
        subject: text::line(actor.as_bytes()),
        ..FRAMEWORK.recognised()
    })
}
