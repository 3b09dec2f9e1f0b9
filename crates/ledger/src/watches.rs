//! Telling the letters that were in a queue before its watch began from those that came after.
//!
//! Many letters do not say when they died. So a queue is counted before the desk first takes from it, and that many
//! are old, unless they say that they died later. What may have overtaken an old letter is not counted off, so the
//! count can be too high until the queue has been emptied, and never too low.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::database::{Transaction, millis, storable, values};
use crate::error::Result;
use crate::{Arrival, Ledger};

/// What a desk has been told to take from, in one virtual host.
pub struct Watched {
    pub vhost: String,
    /// How long ago it was told.
    pub age: Duration,
    /// Each name or pattern, with the queues that it covers now.
    pub watches: BTreeMap<String, Vec<String>>,
    /// False if some are left out, because the queues could not be listed.
    pub is_all: bool,
}

/// The old letters of a queue.
#[derive(Clone, Copy)]
pub struct Counted {
    /// How many there are, the first time.
    pub found: u64,
    /// Whether any are still expected.
    pub has_more: bool,
}

impl Ledger {
    /// What the queues of a watch that is new hold is old, unless they have been taken from before. Other desks may
    /// watch other queues, so only the sole desk of a ledger ends the watches that it no longer has.
    pub async fn record_watches(&self, Watched { vhost, age, watches, is_all }: Watched) -> Result<()> {
        let (vhost, ends_others) = (storable(&vhost), is_all && !self.is_shared());
        self.write(move |transaction| {
            let names = |sql| transaction.rows(sql, values![vhost], |mut row| Ok(row.text().to_owned()));
            let known = BTreeSet::from_iter(names("SELECT pattern FROM watches WHERE vhost = ?1")?);
            for (pattern, queues) in watches.iter().filter(|(pattern, _)| !known.contains(&storable(pattern))) {
                transaction.execute("INSERT INTO watches VALUES (?1, ?2)", values![vhost, storable(pattern)])?;
                for queue in queues {
                    let sql = "INSERT INTO watched_queues VALUES (?1, ?2, ?3, NULL, 0) ON CONFLICT (vhost, queue)
                               DO UPDATE SET since = ?3 WHERE watched_queues.remaining IS NULL";
                    transaction.execute(sql, values![vhost, storable(queue), transaction.now() - millis(age)])?;
                }
            }
            if !ends_others {
                return Ok(());
            }
            for pattern in known.iter().filter(|pattern| !watches.contains_key(*pattern)) {
                transaction
                    .execute("DELETE FROM watches WHERE vhost = ?1 AND pattern = ?2", values![vhost, pattern])?;
            }
            let (covered, taken) =
                (BTreeSet::from_iter(watches.values().flatten()), "SELECT queue FROM watched_queues WHERE vhost = ?1");
            names(taken)?.iter().filter(|queue| !covered.contains(queue)).try_for_each(|queue| {
                transaction.execute("DELETE FROM watched_queues WHERE vhost = ?1 AND queue = ?2", values![vhost, queue])
            })
        })
        .await
    }

    /// Before each consumer, and when one has emptied the queue, with its `ready` messages. If it `is_alone`, there
    /// are no others.
    pub async fn count_backlog(&self, vhost: &str, queue: &str, ready: u64, is_alone: bool) -> Result<Counted> {
        let key = (storable(vhost), storable(queue));
        let count = move |found: Option<Backlog>| match found {
            None => Some((Backlog { remaining: Some(0), ..Backlog::default() }, 0)),
            Some(it @ Backlog { remaining: None, .. }) => Some((Backlog { remaining: Some(ready), ..it }, ready)),
            Some(it) => {
                (is_alone && it.remaining > Some(ready)).then_some((Backlog { remaining: Some(ready), ..it }, 0))
            }
        };
        let known = key.clone();
        let stored = self.read(move |transaction| Backlog::load(transaction, &known)).await?;
        let unchanged = Counted { found: 0, has_more: stored.is_some_and(|it| it.remaining != Some(0)) };
        if count(stored).is_none() {
            return Ok(unchanged);
        }
        self.write(move |transaction| match count(Backlog::load(transaction, &key)?) {
            Some((it, found)) => {
                it.store(transaction, &key).map(|()| Counted { found, has_more: it.remaining > Some(0) })
            }
            None => Ok(unchanged),
        })
        .await
    }

    /// How many old letters went to review, by virtual host and queue.
    pub async fn old_letters(&self) -> Result<BTreeMap<Key, u64>> {
        let sql = "SELECT vhost, queue, kept FROM watched_queues WHERE kept > 0";
        let rows =
            self.read(|it| it.rows(sql, &[], |mut row| Ok(((row.text().into(), row.text().into()), row.count()))));
        Ok(rows.await?.into_iter().collect())
    }
}

pub fn forget_all(transaction: &dyn Transaction) -> Result<()> {
    ["DELETE FROM watches", "DELETE FROM watched_queues"].iter().try_for_each(|sql| transaction.execute(sql, &[]))
}

/// All that the queue holds when it is next taken from is old, unless it died after now.
pub fn begin_anew(transaction: &dyn Transaction, vhost: &str, queue: &str) -> Result<()> {
    Backlog { since: transaction.now(), ..Backlog::default() }.store(transaction, &(vhost.into(), queue.into()))
}

type Key = (String, String);

/// The schema explains the fields.
#[derive(Clone, Copy, Default, PartialEq)]
struct Backlog {
    since: i64,
    remaining: Option<u64>,
    kept: u64,
}

impl Backlog {
    fn load(transaction: &dyn Transaction, (vhost, queue): &Key) -> Result<Option<Self>> {
        let sql = "SELECT since, remaining, kept FROM watched_queues WHERE vhost = ?1 AND queue = ?2";
        transaction.row(sql, values![vhost, queue], |mut row| {
            Ok(Self { since: row.number(), remaining: row.optional_number().map(|it| it as u64), kept: row.count() })
        })
    }

    fn store(&self, transaction: &dyn Transaction, (vhost, queue): &Key) -> Result<()> {
        let sql = "INSERT INTO watched_queues VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT (vhost, queue) DO UPDATE SET since = ?3, remaining = ?4, kept = ?5";
        transaction.execute(sql, values![vhost, queue, self.since, self.remaining, self.kept])
    }

    /// `is_repeat` says that it is probably stored, and so counted, already.
    fn count(&mut self, arrival: &Arrival, is_repeat: bool) -> bool {
        let is_later = arrival.died_at.is_some_and(|died| died.as_millisecond() > self.since);
        let is_among_first = self.remaining.is_none_or(|remaining| remaining > 0);
        // Another consumer may have held it when the queue was counted. `x-death` has whole seconds.
        let is_surely_earlier = arrival.died_at.is_some_and(|died| died.as_millisecond() + 1000 <= self.since);
        let was_held = arrival.is_redelivered && (is_surely_earlier || (is_repeat && self.kept > 0));
        let is_old = self.since > 0 && !is_later && (is_among_first || was_held);
        // A new letter overtakes by its priority, or by way of another desk.
        let may_be_new = || !is_surely_earlier && arrival.message.properties().priority > Some(0);
        if is_old && !is_repeat && !may_be_new() {
            self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(1));
        }
        self.kept += u64::from(is_old);
        is_old
    }
}

/// Those of the queues that a batch came from, each as it was and as it is.
#[derive(Default)]
pub struct Backlogs(Vec<(Key, [Backlog; 2])>);

impl Backlogs {
    pub fn is_old(&mut self, transaction: &dyn Transaction, arrival: &Arrival, is_repeat: bool) -> Result<bool> {
        let (vhost, queue) = (&arrival.cause.vhost, &arrival.cause.taken_from);
        if !arrival.is_from_queue {
            return Ok(false);
        }
        if let Some((_, [_, backlog])) = self.0.iter_mut().rfind(|(key, _)| (&key.0, &key.1) == (vhost, queue)) {
            return Ok(backlog.count(arrival, is_repeat));
        }
        let key = (vhost.clone(), queue.clone());
        let found = Backlog::load(transaction, &key)?.unwrap_or_default();
        self.0.push((key, [found; 2]));
        self.is_old(transaction, arrival, is_repeat)
    }

    pub fn store(self, transaction: &dyn Transaction) -> Result<()> {
        self.0.iter().filter(|(_, [was, is])| was != is).try_for_each(|(key, [_, is])| is.store(transaction, key))
    }
}
