//! One page of scheduled messages, in order of due time.
//!
//! Each chunk is a sorted run, and memory knows when it starts. They are read in that order, and only until the page
//! is full of messages that are due before the next run starts.

use std::fmt;
use std::ops::{ControlFlow, RangeInclusive};
use std::str::FromStr;

use restante_amqp::search::Matcher;
use restante_store::{ChunkView, StoreError, Timestamp};

use super::shortlist::Shortlist;
use super::{LaneScan, Stretch, Visitor};
use crate::broker::Broker;
use crate::clock::Clock;
use crate::error::Error;
use crate::message::Message;
use crate::name::Name;
use crate::scheduled::{Holder, Scheduled, ScheduledId};

/// A place in the order of all scheduled messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub(crate) deadline: Timestamp,
    pub(crate) holder: u64,
    pub(crate) seq: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}-{}", self.deadline.0, self.holder, self.seq)
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (deadline, place) = text.split_once('-').ok_or(())?;
        let ScheduledId { holder, seq } = place.parse()?;
        Ok(Self { deadline: Timestamp(deadline.parse().map_err(drop)?), holder, seq })
    }
}

/// Times are microseconds since 1970.
#[derive(Clone, Debug, Default)]
pub struct ScheduledQuery {
    pub limit: usize,
    pub after: Option<Cursor>,
    pub due_from: Option<u64>,
    pub due_before: Option<u64>,
    pub message_id: Option<Name>,
    pub search: Option<Matcher>,
    /// Asks for the content, with this much of each body.
    pub truncate: Option<usize>,
}

pub struct Page {
    pub messages: Vec<Scheduled>,
    pub has_more: bool,
}

pub struct ScheduledList {
    query: ScheduledQuery,
    deadlines: RangeInclusive<Timestamp>,
    holders: Vec<Holder>,
    clock: Clock,
    page: Shortlist<Cursor, Scheduled>,
}

impl Broker {
    pub fn list_scheduled(&self, holders: Vec<Holder>, query: ScheduledQuery) -> LaneScan<ScheduledList> {
        let list = ScheduledList::new(holders, query, self.clock);
        let mut stretches = Vec::new();
        for (source, &Holder { lane, .. }) in list.holders.iter().enumerate() {
            let runs = self.store.runs(lane).filter(|run| run.deadlines.end() >= list.deadlines.start());
            stretches.extend(runs.map(|run| Stretch {
                lane,
                source,
                seqs: run.seqs,
                earliest: *run.deadlines.start(),
            }));
        }
        stretches.sort_unstable_by_key(|stretch| list.start_of(stretch));
        LaneScan::new(list, stretches)
    }

    /// `None` if the message is no longer scheduled. The page is empty if it leaves its place before it is read.
    pub fn show_scheduled(
        &self,
        user: &[u8],
        id: ScheduledId,
        truncate: Option<usize>,
    ) -> Result<Option<LaneScan<ScheduledList>>, Error> {
        let Some((holder, place)) = self.find_scheduled(user, id, false)? else { return Ok(None) };
        let stretch = Stretch { lane: place.lane, source: 0, seqs: place.seq..place.seq + 1, earliest: Timestamp(0) };
        let query = ScheduledQuery { limit: 1, truncate, ..ScheduledQuery::default() };
        Ok(Some(LaneScan::new(ScheduledList::new(vec![holder], query, self.clock), vec![stretch])))
    }
}

impl ScheduledList {
    fn new(holders: Vec<Holder>, query: ScheduledQuery, clock: Clock) -> Self {
        let from = query.due_from.map(|micros| clock.at_wall(micros)).max(query.after.map(|after| after.deadline));
        let to = query.due_before.map(|micros| clock.at_wall(micros.saturating_sub(1)));
        let deadlines = from.unwrap_or_default()..=to.unwrap_or(Timestamp::NEVER);
        Self { page: Shortlist::new(query.limit), query, deadlines, holders, clock }
    }

    /// No wanted message of the stretch comes before this.
    fn start_of(&self, stretch: &Stretch) -> Cursor {
        let deadline = stretch.earliest.max(*self.deadlines.start());
        Cursor { deadline, holder: self.holders[stretch.source].key, seq: stretch.seqs.start }
    }
}

impl Visitor for ScheduledList {
    type Outcome = Page;
    const READS_CONTENTS: bool = true;

    fn deadlines(&self, stretch: &Stretch) -> Option<RangeInclusive<Timestamp>> {
        let (start, end) = (self.start_of(stretch), *self.deadlines.end());
        let end = self.page.cutoff().map_or(end, |cutoff| end.min(cutoff.deadline));
        (self.page.admits(start) && start.deadline <= end).then_some(*self.deadlines.start()..=end)
    }

    fn visit(&mut self, stretch: &Stretch, view: &ChunkView) -> Result<(), StoreError> {
        let (holder, query) = (&self.holders[stretch.source], &self.query);
        view.entries(|viewed| {
            let cursor = Cursor { deadline: viewed.entry.deadline, holder: holder.key, seq: viewed.seq };
            if !self.page.admits(cursor) {
                return ControlFlow::Break(());
            }
            let is_wanted = query.after.is_none_or(|after| cursor > after)
                && query.message_id.as_deref().is_none_or(|id| Message::of(viewed.entry).message_id() == Some(id))
                && query.search.as_ref().is_none_or(|matcher| matches(matcher, &Message::of(viewed.entry)));
            if is_wanted {
                let message = Scheduled::of(holder, viewed, &self.clock, query.truncate);
                let bytes = message.preview.content_bytes();
                self.page.insert(cursor, message, bytes);
            }
            ControlFlow::Continue(())
        })
    }

    fn finish(self) -> Page {
        Page { has_more: self.page.cutoff().is_some(), messages: self.page.into_sorted() }
    }
}

fn matches(matcher: &Matcher, message: &Message) -> bool {
    let (exchange, key) = message.route();
    matcher.matches(&[exchange, key], message.envelope.properties, message.envelope.body)
}
