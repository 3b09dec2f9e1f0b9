//! Taskiq, through taskiq-aio-pika. Its worker acknowledges a failed task, so its letters are those that expired,
//! overflowed or reached a delivery limit.
//!
//! A replay keeps the label `_retries`, which never keeps a task from running.

use super::{Framework, Letter};
use crate::cause::{Report, text};

pub(super) static FRAMEWORK: Framework = Framework::new("taskiq", report);

fn report<'a>(Letter { headers, .. }: &Letter<'a>) -> Option<Report<'a>> {
    Some(Report {
        subject: text::line(headers.bytes("task_name")?),
        // Applications also use the header `task_name`.
        framework: headers.get("task_id").map(|_| &FRAMEWORK),
        retried: headers.is_above("_retries", 0),
        ..Report::default()
    })
}
