//! Which letters an operation is about.

use std::collections::BTreeMap;
use std::fmt::Write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::database::{Dialect, Transaction, list};
use crate::error::Result;
use crate::record::{self, Record};
use crate::search::Sieve;
use crate::{CauseId, Counts, Ledger, LetterId, State, causes};

/// A letter must meet every part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    /// `None` is every cause.
    pub causes: Option<Vec<CauseId>>,
    pub states: Vec<State>,
    pub ids: Option<Vec<LetterId>>,
    /// Bounds on the latest death.
    pub since: Option<Timestamp>,
    pub before: Option<Timestamp>,
    pub unchanged_since: Option<Timestamp>,
    /// Leaves out the letters that have arrived or changed state after [`Ledger::revision`] gave this.
    pub revision: Option<i64>,
    /// Leaves out the letters that first arrived after this one.
    pub last: Option<LetterId>,
    /// Text anywhere in the body, the properties, the routing key or the error, in any case.
    pub search: Option<String>,
    /// Headers that must be there, and with which value.
    pub headers: Vec<(String, Option<String>)>,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            causes: None,
            states: State::ALL.into(),
            ids: None,
            since: None,
            before: None,
            unchanged_since: None,
            revision: None,
            last: None,
            search: None,
            headers: Vec::new(),
        }
    }
}

/// By first arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

impl Ledger {
    pub async fn revision(&self) -> Result<i64> {
        self.read(revision).await
    }

    /// The selected letters of each cause that has any. With a limit, only the oldest that many count.
    pub async fn count(&self, selection: Selection, limit: Option<u64>) -> Result<BTreeMap<CauseId, Counts>> {
        self.read(move |transaction| selection.count(transaction, limit)).await
    }

    /// Up to `limit` of them, from the one that follows `after`.
    pub async fn ids(
        &self,
        selection: Selection,
        order: Order,
        after: Option<LetterId>,
        limit: u64,
    ) -> Result<Vec<LetterId>> {
        self.read(move |transaction| selection.find(transaction, order, after, limit)).await
    }
}

fn revision(transaction: &dyn Transaction) -> Result<i64> {
    Ok(transaction.number("SELECT revision FROM counters", &[])?.unwrap_or_default())
}

impl Selection {
    /// Whether a letter that was found is still as it was found.
    pub(crate) fn still_has(&self, record: &Record) -> bool {
        self.states.contains(&record.state)
            && self.revision.is_none_or(|revision| record.revision <= revision)
            && self.unchanged_since.is_none_or(|time| record.changed_at <= time.as_millisecond())
    }

    pub(crate) fn find(
        &self,
        transaction: &dyn Transaction,
        order: Order,
        after: Option<LetterId>,
        limit: u64,
    ) -> Result<Vec<LetterId>> {
        let mut ids = Vec::new();
        self.visit(transaction, order, after, limit, |id, _, _| ids.push(id))?;
        Ok(ids)
    }

    fn count(&self, transaction: &dyn Transaction, limit: Option<u64>) -> Result<BTreeMap<CauseId, Counts>> {
        let mut counts = BTreeMap::<_, Counts>::new();
        if limit.is_some() || Sieve::of(self)?.is_some() {
            let count = |_, cause, state| *counts.entry(cause).or_default().of_mut(state) += 1;
            self.visit(transaction, Order::OldestFirst, None, limit.unwrap_or(u64::MAX), count)?;
            return Ok(counts);
        }
        let (tallies, _) = self.tallies(transaction)?;
        let is_current = self.revision.is_none() || self.revision >= Some(revision(transaction)?);
        let has_times = self.since.or(self.before).or(self.unchanged_since).is_some();
        if is_current && self.ids.is_none() && self.last.is_none() && !has_times {
            return Ok(tallies);
        }
        let (table, conditions) = (self.table(transaction, true), self.conditions(&tallies));
        let sql = format!("SELECT cause, state, count(*) FROM {table} WHERE {conditions} GROUP BY cause, state");
        transaction.visit(&sql, &[], &mut |mut row| {
            if let (cause, Some(state)) = (row.number(), record::state(row.number())) {
                *counts.entry(cause).or_default().of_mut(state) = row.count();
            }
            Ok(true)
        })?;
        Ok(counts)
    }

    fn visit(
        &self,
        transaction: &dyn Transaction,
        order: Order,
        after: Option<LetterId>,
        limit: u64,
        mut each: impl FnMut(LetterId, CauseId, State),
    ) -> Result<()> {
        let (tallies, all_letters) = self.tallies(transaction)?;
        let candidates: u64 = tallies.values().map(|counts| counts.total()).sum();
        if candidates == 0 || limit == 0 {
            return Ok(());
        }
        let (direction, follows) = if order == Order::OldestFirst { ("ASC", '>') } else { ("DESC", '<') };
        let mut conditions = self.conditions(&tallies);
        conditions.extend(after.map(|after| format!(" AND id {follows} {}", after.0)));

        let sieve = Sieve::of(self)?;
        let sql = if sieve.is_none() {
            let is_narrow = candidates < all_letters || self.since.or(self.before).is_some();
            let (table, limit) = (self.table(transaction, is_narrow), limit.min(i64::MAX as u64));
            format!("SELECT id, cause, state FROM {table} WHERE {conditions} ORDER BY id {direction} LIMIT {limit}")
        } else {
            // Bodies must come in the table's order: sorting them would take them all into memory.
            if candidates < all_letters / 8 {
                conditions = format!("id IN (SELECT id FROM {} WHERE {conditions})", self.table(transaction, true));
            }
            // PostgreSQL does not infer this, and would read the messages from the first.
            conditions.extend(after.map(|after| format!(" AND letter {follows} {}", after.0)));
            format!(
                "SELECT id, cause, state, error, problem, letters.routing_key, properties, body
                 FROM {} CROSS JOIN messages WHERE letter = id AND {conditions} ORDER BY id {direction}",
                self.table(transaction, false)
            )
        };
        let mut left = limit;
        transaction.scan(&sql, &[], &mut |mut row| {
            let (id, cause, state) = (LetterId(row.number()), row.number(), row.number());
            let passes = |sieve: &Sieve| {
                let notes = [row.text().as_bytes(), row.text().as_bytes(), row.bytes()];
                sieve.passes(notes, row.bytes(), row.bytes())
            };
            if let Some(state) = record::state(state)
                && sieve.as_ref().is_none_or(passes)
            {
                each(id, cause, state);
                left -= 1;
            }
            Ok(left > 0)
        })
    }

    /// The letters of each selected cause in the selected states, and how many letters there are in all.
    fn tallies(&self, transaction: &dyn Transaction) -> Result<(BTreeMap<CauseId, Counts>, u64)> {
        let all = causes::counts(transaction)?;
        let total = all.values().map(|counts| counts.total()).sum();
        let selected = match &self.causes {
            Some(causes) => causes.iter().filter_map(|id| Some((*id, *all.get(id)?))).collect(),
            None => all,
        };
        let in_states = selected.into_iter().map(|(id, counts)| (id, counts.only(&self.states)));
        Ok((in_states.filter(|(_, counts)| counts.total() > 0).collect(), total))
    }

    /// SQLite keeps no statistics here, and is told which way is shorter.
    fn table(&self, transaction: &dyn Transaction, by_cause: bool) -> &'static str {
        match transaction.dialect() {
            Dialect::Sqlite if by_cause && self.ids.is_none() => "letters INDEXED BY letters_by_cause",
            Dialect::Sqlite => "letters NOT INDEXED",
            Dialect::Postgres => "letters",
        }
    }

    /// Only numbers are written into the statement.
    fn conditions(&self, tallies: &BTreeMap<CauseId, Counts>) -> String {
        let (causes, states) = (list(tallies.keys().copied()), list(self.states.iter().map(|&state| state as i64)));
        let mut sql = format!("cause IN ({causes}) AND state IN ({states})");
        let millis = |time: Option<Timestamp>| time.map(Timestamp::as_millisecond);
        for (test, bound) in [
            ("died_at >=", millis(self.since)),
            ("died_at <", millis(self.before)),
            ("changed_at <=", millis(self.unchanged_since)),
            ("revision <=", self.revision),
            ("id <=", self.last.map(|id| id.0)),
        ] {
            bound.inspect(|bound| _ = write!(sql, " AND {test} {bound}"));
        }
        sql.extend(self.ids.as_ref().map(|ids| format!(" AND id IN ({})", list(ids.iter().map(|id| id.0)))));
        sql
    }
}
