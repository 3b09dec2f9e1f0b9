//! Decides what is done with a message that has died: a retry and its wait, a forward, review or discarding.

use std::time::Duration;

use restante_amqp::Message;
use restante_amqp::search::header_text;

use crate::field::{Document, Source};
use crate::own::{FORWARDS_HEADER, behind_return_exchange};
use crate::settings::{Action, Backoff, Match, Rule};
use crate::{CauseKey, Glob, Origin, Reason, Settings, Target, wording};

/// A rule that forwards a message to where it dies again would otherwise do so for ever.
const FORWARDS: i64 = 10;

/// What the rules look at.
#[derive(Clone, Copy)]
pub struct DeadLetter<'a> {
    pub message: &'a Message,
    pub cause: &'a CauseKey,
    pub origin: &'a Origin,
    pub error: Option<&'a str>,
    /// A consumer took it from a queue.
    pub is_from_queue: bool,
}

/// What the ledger knows of a letter, for the rules.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// Its retries so far. `None` if a desk has sent the message before, and its letter is no longer here.
    pub attempts: Option<u32>,
    /// Since its death, or zero if it does not say.
    pub age: Duration,
    /// It was in its queue before the watch began.
    pub was_waiting: bool,
}

#[derive(Clone, Debug)]
pub enum Fate {
    Retry {
        after: Duration,
    },
    Forward(Target),
    /// With why, if it is not what a rule asked for.
    Review(Option<String>),
    Discard,
}

/// The body is decoded only for a rule that asks for a field of it, and whose other parts match.
pub fn action(settings: &Settings, letter: DeadLetter, retried_already: bool) -> Action {
    let source = Source::of(letter.cause.queue.as_deref(), letter.origin);
    let document = Document::of(letter.message, source, &settings.decoding);
    let has_fields = |rule: &&Rule| rule.matches.fields.iter().all(|field| field.holds(&document));
    if let Some(rule) = settings.rules.iter().filter(|rule| rule.matches.covers(letter)).find(has_fields) {
        return rule.action.clone();
    }
    let cause = letter.cause;
    let deserves_retry = cause.reason == Reason::Rejected && cause.unrouted.is_none() && !retried_already;
    if deserves_retry { Action::Retry(Backoff::default()) } else { Action::Keep }
}

/// `chance` is from 0 to 1.
pub fn fate(action: &Action, letter: DeadLetter, Facts { attempts, age, was_waiting }: Facts, chance: f64) -> Fate {
    let review = |why: &str| Fate::Review(Some(why.into()));
    let max_age = if let Action::Retry(backoff) = action { backoff.max_age } else { Backoff::default().max_age };
    match (action, attempts) {
        _ if was_waiting => review("it was already waiting when the watch began"),
        (Action::Keep, _) => Fate::Review(None),
        _ if age > max_age => review(&format!(
            "the desk first saw it more than {} after its death, so no rule was applied",
            wording::duration(max_age)
        )),
        _ if letter.is_from_queue && behind_return_exchange(&letter.message.exchange) == Some(b"") => {
            review("it came to this queue by the desk's own exchange, so no rule was applied")
        }
        (Action::Discard, _) => Fate::Discard,
        (Action::Retry(backoff), _) if attempts.unwrap_or(0) >= backoff.attempts => Fate::Review(None),
        (Action::Retry(_), None) => review("it was sent by a desk before, and its attempts are no longer known"),
        (Action::Retry(_), _) if letter.cause.queue.is_none() && letter.cause.reason != Reason::Unroutable => {
            review("it does not say where it died, so it cannot be retried")
        }
        (Action::Retry(backoff), Some(attempts)) => Fate::Retry { after: backoff.wait(attempts, chance) },
        (Action::Forward { exchange, routing_key }, _) => {
            if forwards(letter.message) >= FORWARDS {
                return review(&format!("it was forwarded {FORWARDS} times, and keeps dying"));
            }
            Fate::Forward(Target::Exchange { exchange: exchange.clone(), routing_key: routing_key.clone() })
        }
    }
}

/// How often rules have forwarded it. It is text for a framework that takes no other kind of header.
pub fn forwards(message: &Message) -> i64 {
    message.header(FORWARDS_HEADER).and_then(|value| header_text(value)?.parse().ok()).unwrap_or(0).max(0)
}

impl Backoff {
    /// After `attempts` retries. `chance` is from 0 to 1.
    fn wait(&self, attempts: u32, chance: f64) -> Duration {
        // A first delay above the default maximum is meant as it is.
        let longest = self.max_delay.max(self.delay).as_secs_f64();
        let plain = (self.delay.as_secs_f64() * self.factor.powf(attempts.min(1000).into()).min(1e15)).min(longest);
        let jittered = plain * (1.0 + self.jitter * (2.0 * chance - 1.0));
        Duration::try_from_secs_f64(jittered.min(longest)).unwrap_or(self.delay)
    }
}

impl Match {
    fn covers(&self, DeadLetter { cause, origin, error, message, .. }: DeadLetter) -> bool {
        let any = |globs: &[Glob], name: &str| globs.is_empty() || globs.iter().any(|glob| glob.matches(name));
        let has_header = |(name, wanted): &(String, Glob)| {
            message.header(name).is_some_and(|value| wanted.matches(&header_text(value).unwrap_or_default()))
        };
        let is_in_error = |part: &Glob| {
            let anywhere = Glob::new(format!("*{}*", part.as_str().to_lowercase()));
            error.is_some_and(|error| anywhere.matches(&error.to_lowercase()))
        };
        self.unrouted == cause.unrouted.is_some()
            && any(&self.vhost, &cause.vhost)
            && (self.queue.is_empty() || cause.queue.as_ref().is_some_and(|queue| any(&self.queue, queue)))
            && (self.reason.is_empty() || self.reason.contains(&cause.reason))
            && any(&self.routing_key, &String::from_utf8_lossy(&origin.routing_key))
            && self.headers.iter().all(has_header)
            && (self.error.is_empty() || self.error.iter().any(is_in_error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_maximum() {
        let backoff = Backoff::default();
        let waits = [0, 1, 2, 8, 9, u32::MAX].map(|attempts| backoff.wait(attempts, 0.5).as_secs());
        assert_eq!(waits, [10, 20, 40, 2560, 3600, 3600]);
    }

    #[test]
    fn jitter_goes_both_ways_and_never_past_the_maximum() {
        let backoff = Backoff { jitter: 0.5, ..Backoff::default() };
        assert_eq!([0.0, 1.0].map(|chance| backoff.wait(0, chance).as_secs()), [5, 15]);
        assert_eq!([0.0, 1.0].map(|chance| backoff.wait(20, chance).as_secs()), [1800, 3600]);
    }

    #[test]
    fn a_first_delay_above_the_maximum_is_kept() {
        let backoff = Backoff { delay: Duration::from_hours(6), jitter: 0.0, ..Backoff::default() };
        assert_eq!(backoff.wait(2, 0.3), Duration::from_hours(6));
    }
}
