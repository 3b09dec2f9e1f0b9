//! TTLs, and the queues that use them to delay messages.

use serde_json::json;

use super::fix::{Change, Fix, derived_name};
use super::{Check, Examination, Finding};
use crate::own::{TWIN_SUFFIX, twin_of};
use crate::topology::{DAY_MS, DELAYED_TYPE, Destination, Queue, Role};
use crate::wording;

const SHORT_MS: i64 = 1000;
const LONG_MS: i64 = 30 * DAY_MS;
/// What the fixes set in their place.
const LONGER_MS: i64 = 60_000;
const SHORTER_MS: i64 = 7 * DAY_MS;
/// By how much a fix lets a delay queue outlast its messages.
const MARGIN_MS: i64 = 60_000;

impl Examination<'_> {
    /// Letters show a delay queue that has no TTL of its own: they expired there, and went on to die elsewhere.
    fn is_for_waiting(&self, queue: &Queue) -> bool {
        self.role(queue) == Role::Delay
            || (!queue.has_consumers() && self.signs(queue).is_some_and(|signs| signs.was_passed_through))
    }

    pub(super) fn short_ttl(&self, queue: &Queue) -> Option<Finding> {
        let of_messages = self.signs(queue).and_then(|signs| signs.ttls_ms).map(|(shortest, _)| shortest);
        let harm = "so one that is not taken at once dies unread, as all do while its consumers restart";
        self.odd_ttl(Check::ShortTtl, queue, of_messages, |ttl| ttl <= SHORT_MS, harm, LONGER_MS)
    }

    pub(super) fn long_ttl(&self, queue: &Queue) -> Option<Finding> {
        let of_messages = self.signs(queue).and_then(|signs| signs.ttls_ms).map(|(_, longest)| longest);
        // The shorter of the two applies.
        let of_messages = of_messages.filter(|_| queue.message_ttl_ms.is_none());
        let harm = "so those that nobody takes pile up for that long before anyone hears of them";
        self.odd_ttl(Check::LongTtl, queue, of_messages, |ttl| ttl >= LONG_MS, harm, SHORTER_MS)
    }

    fn odd_ttl(
        &self,
        check: Check,
        queue: &Queue,
        of_messages: Option<i64>,
        is_odd: impl Fn(i64) -> bool,
        harm: &str,
        better_ms: i64,
    ) -> Option<Finding> {
        let (of_queue, of_messages) =
            (queue.message_ttl_ms.filter(|ttl| is_odd(ttl.value)), of_messages.filter(|&ttl| is_odd(ttl)));
        if of_queue.is_none() && of_messages.is_none() || self.is_for_waiting(queue) {
            return None;
        }
        let change = || self.change(queue, &[Change::new("message-ttl", of_queue.as_ref(), better_ms)]);
        let set = format!("TTLs are in milliseconds. The fix sets {}; choose your own.", duration(better_ms));
        let (problem, fix) = match of_queue {
            Some(ttl) => {
                (format!("Its messages live for {}, {harm}.", duration(ttl.value)), Fix::saying(set).then(change()))
            }
            None => (
                format!("Its letters show messages with an `expiration` of {}, {harm}.", duration(of_messages?)),
                match check {
                    Check::LongTtl => Fix::saying(set).then(change()),
                    _ => self.list_letters(queue, "Only the publisher can raise it; it is in milliseconds."),
                },
            ),
        };
        self.finding(check, queue, problem, fix)
    }

    fn list_letters(&self, queue: &Queue, advice: &str) -> Fix {
        let command = self.restante("letters list --queue", &queue.name).unwrap_or("restante letters list".into());
        Fix::new(format!("{advice} The command lists the letters, which show who that is."), command)
    }

    pub(super) fn delay_queue_expires(&self, queue: &Queue) -> Option<Finding> {
        let (ttl, expires) = (queue.message_ttl_ms?, queue.expires_ms?);
        if expires.value > ttl.value || self.role(queue) != Role::Delay {
            return None;
        }
        let problem = format!(
            "Its messages wait for {}, but the queue is deleted {} after it was last declared, for publishing does not \
             count as use. What is still waiting is deleted with it, and not dead-lettered.",
            duration(ttl.value),
            duration(expires.value)
        );
        let longer = Change::new("expires", Some(&expires), ttl.value.saturating_add(MARGIN_MS));
        let fix = Fix::saying("The fix lets it outlast its messages, if it is declared before each publish.");
        self.finding(Check::DelayQueueExpires, queue, problem, fix.then(self.change(queue, &[longer])))
    }

    pub(super) fn early_release(&self, queue: &Queue) -> Option<Finding> {
        let signs = self.signs(queue).filter(|_| !queue.has_consumers() && queue.dead_letter_exchange.is_some())?;
        let ttl = queue.message_ttl_ms.map(|ttl| ttl.value);
        let by_delay =
            signs.longest_delay_ms.zip(ttl).map(|(asked, ttl)| asked.saturating_sub(ttl)).filter(|&early| early > 0);
        let (header, early) = match signs.earliest_ms {
            Some(early) => ("x-scheduled-time", early),
            None => ("x-delay", by_delay?),
        };
        let problem = format!(
            "Messages leave it up to {} before the time in their {header} header. A queue does not read that header: \
             they leave when their TTL is over.",
            duration(early)
        );
        self.finding(Check::EarlyRelease, queue, problem, self.delay_by_exchange(queue))
    }

    /// The built-in broker expires each message on time, wherever it stands.
    pub(super) fn mixed_delays(&self, queue: &Queue) -> Option<Finding> {
        let (shortest, longest) = self.signs(queue)?.waits_ms?;
        let longest = queue.message_ttl_ms.map_or(longest, |ttl| ttl.value.min(longest));
        if self.product.is_built_in() || queue.has_consumers() || shortest >= longest {
            return None;
        }
        let problem = format!(
            "Messages wait in it with TTLs from {} to {}. RabbitMQ expires only the message at the front, so a short \
             delay waits behind a long one.",
            duration(shortest),
            duration(longest)
        );
        self.finding(Check::MixedDelays, queue, problem, self.delay_by_exchange(queue))
    }

    /// Makes an exchange that holds each message for its own time, and then sends it where the queue would.
    fn delay_by_exchange(&self, queue: &Queue) -> Fix {
        let (name, entrance, declared, enabled) = if self.product.is_built_in() {
            let name = derived_name(&queue.name, TWIN_SUFFIX);
            let declared = self.declare_exchange(&name, DELAYED_TYPE, json!({"x-delayed-type": "fanout"}));
            (name.clone(), name, declared, None)
        } else {
            let name = derived_name(&queue.name, ".due");
            let (declared, enabled) =
                (self.declare_exchange(&name, "fanout", json!({})), self.restante("delay enable", &name));
            (name.clone(), twin_of(&name), declared, enabled)
        };
        let targets: Vec<_> = match self.topology.dead_letter_exchange(queue) {
            Some(exit) if queue.dead_letter_key.is_none() && !exit.name.is_empty() => {
                vec![Destination::Exchange(exit.id)]
            }
            _ => {
                let reach = queue.outlets.first().map(|outlet| &self.topology[outlet.route].reach.queues);
                reach.into_iter().flatten().map(|&target| Destination::Queue(target)).collect()
            }
        };
        let advice = format!(
            "The fix makes the exchange '{entrance}', which holds each message for its own x-delay or until its \
             x-scheduled-time. Publish there instead."
        );
        let mut fix =
            targets.into_iter().map(|to| self.bind(&name, "", to)).fold(Fix::saying(advice).then(declared), Fix::then);
        fix.commands.extend(enabled);
        fix
    }
}

fn duration(millis: i64) -> String {
    wording::milliseconds(millis.try_into().unwrap_or(0))
}
