//! Spring Cloud Stream. With `republishToDlq` it writes Spring AMQP's headers, and publishes a failed message to
//! `<destination>.<group>.dlq` with its queue's name as the key. It is shown, and replayed, as Spring AMQP is.

use super::{Framework, Letter, spring};
use crate::cause::{Report, text};

pub(super) static FRAMEWORK: Framework = Framework::new("spring", report);

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    let (group, queue) = (letter.taken_from.strip_suffix(".dlq")?, text::as_name(&letter.message.routing_key)?);
    // A group's partitions are `<group>-0` and so on, and share its dead-letter queue.
    let is_partition = |end: &str| end.strip_prefix('-').is_some_and(|index| index.parse::<u32>().is_ok());
    queue.strip_prefix(group).filter(|end| end.is_empty() || is_partition(end))?;
    Some(Report { queue: Some(queue.into()), is_named: true, ..spring::republished(letter)? })
}
