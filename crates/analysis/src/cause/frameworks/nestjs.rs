//! NestJS's microservices, whose JSON body starts with the pattern that chooses the handler. It rejects, with no error.

use super::{Framework, Letter};
use crate::cause::{Report, json, text};

pub(super) static FRAMEWORK: Framework = Framework::new("nestjs", report);

/// The pattern stands before the data.
const PATTERN_WINDOW: usize = 1024;

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    letter.first_member.filter(|name| *name == b"pattern")?;
    let (mut pattern, mut is_packet) = (None, true);
    json::members(text::head(&letter.message.body, PATTERN_WINDOW), |name, value| match name {
        // A pattern can also be an object, as in `{"cmd":"sum"}`.
        "pattern" => pattern = Some(json::string(value).unwrap_or_else(|| value.get().into())),
        _ => is_packet &= matches!(name, "data" | "id"),
    });
    Some(Report { subject: text::line(pattern.filter(|_| is_packet)?.as_bytes()), ..FRAMEWORK.recognised() })
}
