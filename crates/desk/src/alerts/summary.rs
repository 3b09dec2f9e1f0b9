//! The ledger's causes, summed up by queue.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use restante_ledger::{Cause, CauseId, Counts, Reason};

/// The names of source queues come from headers, which anyone can write, so only so many get a label.
const MAX_SOURCES: usize = 2000;
const OTHER_SOURCES: &str = "(other)";

#[derive(Default)]
pub struct LedgerSummary {
    /// By virtual host, the queue where they died and the reason. The queue is empty if it is unknown.
    pub sources: BTreeMap<(String, String, Reason), Totals>,
    /// By virtual host and the queue that they were taken from.
    pub taken: BTreeMap<(String, String), Taken>,
    /// When the letter that has been in review for longest arrived.
    pub oldest_in_review: Option<Timestamp>,
    pub(crate) causes: Vec<Cause>,
}

/// They never fall, though the ledger forgets old causes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub deaths: u64,
    pub retries: u64,
    pub replays: u64,
}

#[derive(Default)]
pub struct Taken {
    pub letters: Counts,
    /// Since this desk started.
    pub(crate) deaths: u64,
    /// Places in [`LedgerSummary::causes`].
    causes: Vec<usize>,
}

impl LedgerSummary {
    /// `before` is the summary of the last reading, if there was one.
    pub(crate) fn new(before: Option<&Self>, causes: Vec<Cause>, oldest_in_review: Option<Timestamp>) -> Self {
        let mut summary = Self { oldest_in_review, ..Self::default() };
        let mut seen: HashMap<CauseId, &Cause> = HashMap::new();
        if let Some(before) = before {
            seen.extend(before.causes.iter().map(|cause| (cause.id, cause)));
            summary.sources = before.sources.clone();
            let deaths = |(queue, taken): (&(String, String), &Taken)| {
                (queue.clone(), Taken { deaths: taken.deaths, ..Taken::default() })
            };
            summary.taken = before.taken.iter().map(deaths).collect();
        }
        for (place, cause) in causes.iter().enumerate() {
            let (key, seen) = (&cause.key, seen.get(&cause.id));
            // A late error note moves a death from one cause of a queue to another.
            let gain = |count: fn(&Cause) -> u64| count(cause) as i64 - seen.map_or(0, |seen| count(seen)) as i64;
            let add = |total: &mut u64, gain| *total = total.saturating_add_signed(gain);

            let mut source = (key.vhost.clone(), key.queue.clone().unwrap_or_default(), key.reason);
            if summary.sources.len() >= MAX_SOURCES && !summary.sources.contains_key(&source) {
                source.1 = OTHER_SOURCES.into();
            }
            let totals = summary.sources.entry(source).or_default();
            add(&mut totals.deaths, gain(|cause| cause.deaths));
            add(&mut totals.retries, gain(|cause| cause.retries));
            add(&mut totals.replays, gain(|cause| cause.replays));

            let taken = summary.taken.entry((key.vhost.clone(), key.taken_from.clone())).or_default();
            taken.letters += cause.letters;
            add(&mut taken.deaths, if before.is_some() { gain(|cause| cause.deaths) } else { 0 });
            taken.causes.push(place);
        }
        Self { causes, ..summary }
    }

    /// The causes of the letters in review that had no route.
    pub fn unrouted(&self) -> impl Iterator<Item = &Cause> {
        let had_no_route = |cause: &&Cause| cause.key.unrouted.is_some() || cause.key.reason == Reason::Unroutable;
        self.causes.iter().filter(|cause| cause.letters.review > 0).filter(had_no_route)
    }

    pub(crate) fn row(&self, id: CauseId) -> Option<&Cause> {
        self.causes.get(self.causes.binary_search_by_key(&id, |cause| cause.id).ok()?)
    }

    /// The rows of a group.
    pub(crate) fn group(&self, id: CauseId) -> impl Iterator<Item = &Cause> {
        self.causes.iter().filter(move |cause| cause.group.id == id)
    }

    pub(crate) fn of(&self, vhost: &str, queue: &str) -> Option<&Taken> {
        self.taken.get(&(vhost.into(), queue.into()))
    }

    pub(crate) fn causes_of(&self, vhost: &str, queue: &str) -> impl Iterator<Item = &Cause> {
        self.of(vhost, queue).into_iter().flat_map(|taken| &taken.causes).filter_map(|&place| self.causes.get(place))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use restante_ledger::{CauseGroup, CauseKey};

    use super::*;

    /// With all its letters in review.
    pub fn cause(id: CauseId, queue: &str, deaths: u64) -> Cause {
        let (vhost, text, taken_from) = ("/".into(), format!("error {id}"), "dead".into());
        Cause {
            id,
            group: CauseGroup::alone(id, &text),
            key: CauseKey {
                vhost,
                queue: Some(queue.into()),
                reason: Reason::Rejected,
                text,
                signature: String::new(),
                taken_from,
                unrouted: None,
            },
            first_seen: Timestamp::UNIX_EPOCH,
            last_seen: Timestamp::UNIX_EPOCH,
            letters: Counts { review: deaths, ..Counts::default() },
            deaths,
            retries: 0,
            replays: 0,
            new_letters: 0,
            marking: None,
            note: None,
        }
    }

    #[test]
    fn a_counter_does_not_fall_when_a_cause_is_forgotten() {
        let first = LedgerSummary::new(None, vec![cause(1, "jobs", 40), cause(2, "jobs", 2)], None);
        let second = LedgerSummary::new(Some(&first), vec![cause(2, "jobs", 5), cause(3, "jobs", 1)], None);
        assert_eq!(Vec::from_iter(second.sources.values().map(|totals| totals.deaths)), [46]);
        let taken = second.of("/", "dead").unwrap();
        assert_eq!((taken.deaths, taken.letters.review), (4, 6));
    }

    #[test]
    fn forged_sources_cannot_make_labels_without_end() {
        let summary =
            LedgerSummary::new(None, (0..3000).map(|id| cause(id, &format!("queue {id}"), 1)).collect(), None);
        assert_eq!(summary.sources.len(), MAX_SOURCES + 1);
        assert_eq!(summary.sources[&("/".into(), OTHER_SOURCES.into(), Reason::Rejected)].deaths, 1000);
    }
}
